"""Canonical text in GoogleSQL. BigQuery respells JSON, so that has none."""

import pyarrow as pa

from skippr_assets.contract import types
from skippr_assets.contract.digests import Dialect

DIALECT = Dialect(
    "CAST({} AS STRING)",
    "CAST({} AS INT64)",
    "CAST(CONCAT('0x', SUBSTR(TO_HEX(SHA256({})), 1, 10)) AS INT64)",
    "ARRAY_TO_STRING([{}], ',')",
)


def canonical(value: str, kind: pa.DataType) -> str | None:
    text = DIALECT.text.format
    if pa.types.is_decimal(kind):
        return DIALECT.decimal(text(value))
    return {
        types.TEXT: value,
        pa.int64(): text(value),
        pa.float64(): DIALECT.floating(value),
        pa.bool_(): DIALECT.number(value),
        pa.binary(): f"TO_HEX({value})",
        pa.date32(): text(f"UNIX_DATE({value})"),
        pa.time64("us"): text(f"TIME_DIFF({value}, TIME '00:00:00', MICROSECOND)"),
        types.TIMESTAMP: text(f"UNIX_MICROS(TIMESTAMP({value}))"),
        types.TIMESTAMPTZ: text(f"UNIX_MICROS({value})"),
    }.get(kind)
