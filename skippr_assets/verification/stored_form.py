"""A source's rows as landing would store them."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.changes import Changes
from skippr_assets.contract.condition import Undecided, parse_condition
from skippr_assets.contract.errors import BadRows, command, refusal
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, Inexact, Mask, blank, exact, mask
from skippr_assets.landing.columns import apply_options, tested_columns
from skippr_assets.warehouses.warehouse import Warehouse


@dataclass(frozen=True)
class StoredForm:
    rows: pa.Table
    """Under the table's names and in its types, but for columns that it lacks."""
    bad: Mask
    """Rows with a value that cannot land, which is null here."""
    wanted: Mask
    """Rows that have a whole key, and meet `where`."""


def stored_form(spec: TableSpec, changes: Changes, stored: pa.Schema) -> StoredForm:
    bad = np.isin(np.arange(len(changes)), [reject.row for reject in changes.rejects if reject.row is not None])
    changes, columns = replace(changes, rejects=(), previous_key=None), {}
    for name in changes.rows.column_names:
        spelt, column = spec.spelling(name, stored.names), changes.rows[name]
        while not spec.drops(name) and (spelt or name) not in columns:
            try:
                prepared = apply_options(spec, changes.with_columns({name: column})).rows[name]
                columns[spelt or name] = _as_stored(spec, prepared, stored.field(spelt)) if spelt else prepared
            except (BadRows, Inexact) as error:
                unfit = np.isin(np.arange(len(changes)), error.rows) if error.rows else mask(column.is_valid())
                column, bad = blank(column, unfit), bad | unfit
    rows = pa.table(columns)
    wanted = np.logical_and.reduce([mask(_column(spec, rows, name).is_valid()) for name in spec.business_key])
    return StoredForm(rows, bad, wanted & _meets_condition(spec, changes, rows, bad))


def as_read_back(warehouse: Warehouse, column: Column) -> Column:
    """Without the differences that this warehouse does not keep."""
    if column.type == types.JSON and warehouse.canonical("", types.JSON) is None:
        documents = column.cast(types.TEXT).to_pylist()
        return pa.array([text and json.dumps(json.loads(text), sort_keys=True) for text in documents], types.TEXT)
    if pa.types.is_list(column.type) and not warehouse.keeps_null_lists:
        return column.take(pa.array(np.arange(len(column)), mask=np.asarray(pc.list_value_length(column)) == 0))
    return column


def _as_stored(spec: TableSpec, column: Column, stored: pa.Field) -> Column:
    """A key for which a batch would widen the table must not pass for none, or its row would be missed."""
    try:
        return exact(column, stored.type)
    except Inexact as error:
        if spec.spelling(stored.name, spec.business_key) and types.wider(stored.type, column.type):
            cause = f'its key "{stored.name}" is {types.name(stored.type)}, which is too narrow for some of its keys'
            fix = f"To widen it, run {command('sync', '--resnapshot', '--table', spec.name)}."
            raise refusal(spec.name, cause, fix) from error
        raise


def _meets_condition(spec: TableSpec, changes: Changes, rows: pa.Table, bad: Mask) -> Mask:
    """A row that cannot be tested becomes a bad one."""
    meets = np.ones(len(rows), np.bool_)
    while spec.where:
        places = np.flatnonzero(~bad)
        try:
            hidden, condition = tested_columns(spec, changes.take(places)), parse_condition(spec.name, spec.where)
            assert hidden is not None
            tested = {
                name: _column(spec, hidden if spec.spelling(name, hidden.column_names) else rows.take(places), name)
                for name in condition.columns
            }
            meets[places] = condition.holds(pa.table(tested), changes.inference.padded)
            break
        except (BadRows, Undecided) as error:
            bad[places[error.rows]] = True
    return meets


def _column(spec: TableSpec, rows: pa.Table, name: str) -> Column:
    return rows[spec.spelling(name, rows.column_names) or name]
