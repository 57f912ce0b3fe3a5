"""Arrow types to DuckDB's and back."""

from typing import cast

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from skippr_assets.contract import types
from skippr_assets.warehouses.duckdb.sql import quote

_NAMES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": types.TEXT,
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": types.TIMESTAMP,
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMP WITH TIME ZONE": types.TIMESTAMPTZ,
    "INTERVAL": types.INTERVAL,
    "JSON": types.JSON,
}


def storable(kind: pa.DataType) -> pa.DataType:
    kind = types.map_leaves(kind, lambda leaf: types.TEXT if pa.types.is_decimal256(leaf) else leaf)
    to_sql(kind)
    return kind


def to_sql(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_map(kind):
        return f"MAP({to_sql(kind.key_type)}, {to_sql(kind.item_type)})"
    if pa.types.is_list(kind):
        return f"{to_sql(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        if len({name.lower() for name in kind.names if name}) < max(len(kind), 1):
            raise TypeError("a DuckDB struct needs fields, with names that differ in more than letter case")
        return f"STRUCT({', '.join(f'{quote(field.name)} {to_sql(field.type)}' for field in kind)})"
    for name, known in _NAMES.items():
        if known == kind:
            return name
    raise TypeError("DuckDB has no such type")


def from_result(theirs: DuckDBPyType, exported: pa.DataType) -> pa.DataType:
    """The normal type of a result column. DuckDB's Arrow export alone shows JSON as plain text."""
    if theirs.id == "list":
        return pa.list_(from_result(theirs.child, exported.value_type))
    if theirs.id == "struct":
        parts = zip(theirs.children, exported, strict=True)
        return pa.struct(
            [(field.name, from_result(cast(DuckDBPyType, child), field.type)) for (_, child), field in parts]
        )
    named = _NAMES.get(str(theirs))
    return types.normal(exported) if named is None else named
