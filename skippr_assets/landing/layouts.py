"""The option `layout`: the system columns of Fivetran and of Airbyte, which are stamps on each row that is written."""

import base64
import hashlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, types
from skippr_assets.contract.batch import Growth, Statement
from skippr_assets.contract.changes import Order
from skippr_assets.contract.naming import Layout
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, exact, python_values
from skippr_assets.landing.target import Target
from skippr_assets.landing.timeline import at, find
from skippr_assets.sources.database import tokens as log_tokens

WRITTEN_AT = ("_fivetran_synced", "_airbyte_extracted_at", "_airbyte_loaded_at")
MARKED_DELETED: dict[Layout, tuple[str, str]] = {
    "fivetran": ("_fivetran_deleted", "IS TRUE"),
    "airbyte": ("_ab_cdc_deleted_at", "IS NOT NULL"),
}
"""The column and the test by which each tool marks a row that its source has deleted."""
_ID = "_fivetran_id"


def columns(spec: TableSpec) -> dict[str, pa.DataType]:
    """Those that a new table gets. An adopted one keeps its own types, and any others of `SYSTEM_COLUMNS`."""
    match spec.column_names.layout:
        case "fivetran":
            own = {"_fivetran_synced": types.TIMESTAMPTZ, "_fivetran_deleted": pa.bool_()}
            return own | ({_ID: types.TEXT} if spec.append else {})
        case "airbyte":
            own = {"_airbyte_raw_id": types.TEXT, "_airbyte_extracted_at": types.TIMESTAMPTZ}
            own |= {"_airbyte_meta": types.JSON, "_airbyte_generation_id": pa.int64()}
            of_logs = {"_ab_cdc_updated_at": types.TEXT, "_ab_cdc_deleted_at": types.TEXT}
            return own | (of_logs if spec.is_from_database else {})
    return {}


def take_up(target: Target) -> list[Statement]:
    """Give a table that has rows the columns that it lacks. The statements put a value in each row."""
    warehouse, wanted = target.warehouse, columns(target.spec)
    if lacking := {name: kind for name, kind in wanted.items() if name not in target.columns.names}:
        warehouse.alter(target.place, target.key, Growth(lacking, {}))
        target.columns = pa.schema([*target.columns, *lacking.items()])
    first = {
        **dict.fromkeys(WRITTEN_AT, "CURRENT_TIMESTAMP"),
        **dict.fromkeys([_ID, "_airbyte_raw_id"], warehouse.random_uuid),
        "_fivetran_deleted": "FALSE",
        "_airbyte_generation_id": "0",
        "_airbyte_meta": f"JSON '{_meta(0)}'",
    }
    fillable = [name for name in wanted if name in first and target.columns.field(name).type == wanted[name]]
    filled = {name: f"COALESCE({name}, {first[name]})" for name in fillable}
    return target.updating(target.place, filled, " OR ".join(f"{name} IS NULL" for name in fillable))


def values(target: Target, upserts: pa.Table, order: Order, time: datetime) -> dict[str, Column]:
    """For each system column that the table has, in its type there."""
    written = _Written(target, upserts, order, time)
    present = [name for name in target.spec.column_names.system_columns if name in target.columns.names]
    return {name: _as(_VALUES.get(name, _nulls)(written), target.columns.field(name).type) for name in present}


@dataclass(frozen=True)
class _Written:
    target: Target
    rows: pa.Table
    order: Order
    time: datetime

    def each(self, value: object, kind: pa.DataType | None = None) -> Column:
        return pa.repeat(pa.scalar(value, kind), len(self.rows))


def _nulls(written: _Written) -> Column:
    return pa.nulls(len(written.rows))


def _changed_at(written: _Written) -> Column:
    """By the source's clock. A copy's rows have the time of their writing."""
    order, now = written.order, pa.scalar(written.time, types.TIMESTAMPTZ)
    if order.times is None:
        return written.each(written.time, types.TIMESTAMPTZ)
    places = find(written.rows.select([names.TOKEN]), pa.table({names.TOKEN: order.tokens}))
    return at(order.times, places).fill_null(now)


def _lsn(written: _Written) -> Column:
    if not (written.order.scheme and written.order.scheme.name == "postgres"):
        return _nulls(written)
    return pa.array([log_tokens.parts(token)[1] for token in written.rows[names.TOKEN].to_pylist()], pa.int64())


def _surrogate_key(written: _Written) -> Column:
    keys = zip(*(python_values(written.rows[name]) for name in written.target.key), strict=True)
    return pa.array([base64.b64encode(hashlib.sha1(repr(key).encode()).digest()).decode() for key in keys], types.TEXT)


def _meta(sync: int) -> str:
    return json.dumps({"changes": [], "sync_id": sync}, separators=(",", ":"))


_VALUES: dict[str, Callable[[_Written], Column]] = {
    **dict.fromkeys(WRITTEN_AT, lambda written: written.each(written.time, types.TIMESTAMPTZ)),
    "_fivetran_deleted": lambda written: written.each(False),
    "_fivetran_index": lambda written: pa.array(np.arange(len(written.rows))),
    _ID: _surrogate_key,
    "_airbyte_raw_id": lambda written: pa.array([str(uuid.uuid4()) for _ in range(len(written.rows))], types.TEXT),
    # Seconds, so that it goes on rising from the last of Airbyte's own.
    "_airbyte_meta": lambda written: written.each(_meta(int(written.time.timestamp())), types.TEXT),
    "_airbyte_generation_id": lambda written: written.each(written.target.state.memory.generation),
    "_ab_cdc_updated_at": _changed_at,
    "_ab_cdc_lsn": _lsn,
    "_ab_cdc_cursor": lambda written: pa.array(int(written.time.timestamp() * 10**8) + np.arange(len(written.rows))),
}


def _as(column: Column, kind: pa.DataType) -> Column:
    """Times are in UTC, also where the column has no zone or is text."""
    if column.type == types.TIMESTAMPTZ and kind == types.TEXT:
        return pc.strftime(column.cast(types.TIMESTAMP), "%Y-%m-%dT%H:%M:%SZ").cast(kind)
    return column.cast(kind) if column.type == types.TIMESTAMPTZ else exact(column, kind)
