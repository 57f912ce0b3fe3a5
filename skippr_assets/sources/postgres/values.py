"""Postgres's text for a value, as the Arrow value. The snapshot and the log both come through here."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.errors import redacted
from skippr_assets.contract.values import Column, Inexact, exact, failing_rows, moments

_BY_NAME = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "oid": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": types.TIMESTAMP,
    "timestamptz": types.TIMESTAMPTZ,
    "interval": types.INTERVAL,
    "json": types.JSON,
    "jsonb": types.JSON,
}
_ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)', re.DOTALL)
_INTERVAL = (
    r"^P(?:(?P<years>-?\d+)Y)?(?:(?P<months>-?\d+)M)?(?:(?P<days>-?\d+)D)?"
    r"(?:T(?:(?P<hours>-?\d+)H)?(?:(?P<minutes>-?\d+)M)?(?:(?P<seconds>-?[\d.]+)S)?)?$"
)


def arrow_type(name: str, modifier: int) -> pa.DataType:
    """For a type that is not an array. All that Arrow has no match for, a numeric without a precision too, is text."""
    if name == "numeric" and modifier >= 4:
        precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 1024) - 1024
        return types.numeric(precision, scale)
    return _BY_NAME.get(name, types.TEXT)


def parse(text: Column, kind: pa.DataType) -> Column:
    """Raises `Inexact` for a value that the type cannot hold, such as a numeric NaN or an array of arrays."""
    try:
        return _parse(text, kind)
    except ValueError as error:
        raise Inexact(failing_rows(text, lambda part: _parse(part, kind))) from redacted(error)


def parse_unchecked(text: Column, kind: pa.DataType) -> Column:
    """`parse` for text that need not be UTF-8."""
    if rows := failing_rows(text, lambda part: part.validate(full=True)):
        raise Inexact(rows)
    return parse(text, kind)


def array_text(column: Column) -> str:
    """The literal of an array of the column's distinct values."""
    distinct = texts(pc.unique(column).drop_null())
    return "{" + ",".join('"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"' for text in distinct) + "}"


def texts(column: Column) -> list[str]:
    """Values that are not null, as Postgres reads them."""
    if column.type == pa.binary():
        return [f"\\x{value.hex()}" for value in column.to_pylist()]
    if types.is_moment(column.type):  # which may be infinite
        return list(exact(column, types.TEXT).to_pylist())
    return list(column.cast(types.TEXT).to_pylist())


def _parse(text: Column, kind: pa.DataType) -> Column:
    if isinstance(text, pa.ChunkedArray):
        return pa.chunked_array([_parse(chunk, kind) for chunk in text.chunks], kind)
    if pa.types.is_list(kind):
        items = pa.array(
            [None if array is None else elements(array) for array in text.to_pylist()], pa.list_(types.TEXT)
        )
        return pa.ListArray.from_arrays(items.offsets, _parse(items.values, kind.value_type), mask=items.is_null())
    if types.is_moment(kind):
        return moments(text, kind)
    special = _SPECIAL.get(str(kind))
    try:
        return special(text) if special else exact(text, kind)
    except Inexact as error:
        raise ValueError("inexact") from error


def elements(array: str) -> list[str | None]:
    if not array.startswith("{") or array.startswith("{{"):
        raise ValueError("it has several dimensions, or does not start at 1")
    items = _ELEMENT.findall(array[1:-1])
    return [None if bare == "NULL" else bare or re.sub(r"(?s)\\(.)", r"\1", quoted) for quoted, bare in items]


def _bytes(text: Column) -> Column:
    return pa.array([None if spelt is None else bytes.fromhex(spelt[2:]) for spelt in text.to_pylist()], pa.binary())


def _intervals(text: Column) -> Column:
    parts = pc.extract_regex(text.fill_null("PT0S"), _INTERVAL)
    if parts.null_count:
        raise ValueError("it is infinite")
    years, months, days, hours, minutes, seconds = (
        pc.if_else(pc.equal(part, ""), "0", part) for part in parts.flatten()
    )
    nanos = pc.multiply(seconds.cast(pa.decimal128(18, 6)), pa.scalar(10**9, pa.decimal128(10, 0))).cast(pa.int64())
    for count, size in ((hours, 3600 * 10**9), (minutes, 60 * 10**9)):
        nanos = pc.add_checked(nanos, pc.multiply_checked(count.cast(pa.int64()), size))
    packed = np.empty(len(text), [("months", "i4"), ("days", "i4"), ("nanos", "i8")])
    packed["months"] = 12 * np.asarray(years.cast(pa.int64())) + np.asarray(months.cast(pa.int64()))
    packed["days"], packed["nanos"] = days.cast(pa.int32()), nanos
    return pa.Array.from_buffers(
        types.INTERVAL, len(text), [text.is_valid().buffers()[1], pa.py_buffer(packed.tobytes())]
    )


_SPECIAL: dict[str, Callable[[Column], Column]] = {
    str(pa.bool_()): lambda text: pc.equal(text, "t"),
    str(pa.binary()): _bytes,
    str(types.INTERVAL): _intervals,
    str(types.JSON): lambda text: pa.ExtensionArray.from_storage(types.JSON, text),
}
