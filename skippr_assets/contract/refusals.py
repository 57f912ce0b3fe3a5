"""Refusals that sources and the writer both make."""

from collections.abc import Sequence

import pyarrow as pa

from skippr_assets.contract import names
from skippr_assets.contract.changes import Changes
from skippr_assets.contract.errors import BadRows, Refused, command, listing, rebuild_command, refusal, suggestion
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, python_values


def unfit(spec: TableSpec, changes: Changes, name: str, rows: Sequence[int], cause: str, fix: str) -> Refused:
    """The refusal of a value, which names its column, record and key."""
    key = {
        column: "(hashed)" if spec.hides(column) else python_values(changes.rows[column].slice(row, 1))[0]
        for row in rows[:1]
        for column in changes.rows.column_names
        if names.spelling(column, spec.business_key) and not pa.types.is_temporal(changes.rows[column].type)
    }
    shown = f" (key {', '.join(f'{column}={value}' for column, value in key.items())})" if key else ""
    fault = f'column "{name}" {cause}'
    return _naming(refusal(spec.name, f"{fault}, in {changes.origin.locate(rows)}{shown}", fix, rows=rows), fault, name)


def bad_rows(spec: TableSpec, changes: Changes, rows: Sequence[int], fault: str, fix: str) -> Refused:
    return _naming(refusal(spec.name, f"{fault} in {changes.origin.locate(rows)}", fix, rows=rows), fault)


def uncast_number(spec: TableSpec, column: str) -> Refused:
    cause = f'where compares "{column}", a number that lands as text, so the comparison would not be the source\'s'
    fix = "Declare it under `columns` as a decimal, such as decimal(38,9), or cast it in where."
    return refusal(spec.name, cause, fix, "config")


def changed_setting(spec: TableSpec, cause: str) -> Refused:
    return refusal(spec.name, cause, f"Put back the earlier setting, or {anew(spec)}.", "config")


def mixed_hashes(spec: TableSpec, columns: Sequence[str]) -> Refused:
    quoted = listing([f'"{name}"' for name in columns], len(columns))
    return changed_setting(spec, f"column {quoted} would mix values, since `hash` or its salt has changed")


def anew(spec: TableSpec) -> str:
    """Advice to start a table over. Only a config's source can be read again."""
    if spec.owner:
        return f"build the table anew with {rebuild_command(spec.name)}"
    return f"start the table again with {command('reset', spec.name)}"


def _naming(error: Refused, fault: str, column: str | None = None) -> Refused:
    if isinstance(error, BadRows):
        error.fault, error.column = fault, column
    return error


def refuse_collisions(spec: TableSpec, columns: Sequence[str], origin: Origin | str) -> None:
    """No two may share a name, in the source or in the table."""
    seen: dict[str, str] = {}
    naming = spec.column_names
    for name in columns:
        for spelt in dict.fromkeys([name.lower(), naming.lands_as(name).lower()]):
            if spelt in seen:
                cause = f'{origin} has the columns "{seen[spelt]}" and "{name}", which would be one column'
                fix = "Give one of them another name under `rename`." if naming.renames else "Rename one of them."
                raise refusal(spec.name, cause, fix)
            seen[spelt] = name


def required(spec: TableSpec, rows: pa.Table, origin: Origin, name: str, option: str) -> Column:
    """The column that an option names, in any letter case."""
    spelt = names.spelling(name, rows.column_names)
    if spelt is None:
        cause = f'{option} names "{name}", but {origin} has the columns {listing(rows.column_names, 12)}'
        raise refusal(spec.name, cause, f"Correct {option}.{suggestion(name, rows.column_names)}")
    return rows[spelt]
