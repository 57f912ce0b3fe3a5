"""Values as Kafka Connect's JSON converter writes them, decoded by the field's schema."""

import base64
import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.values import Column, Inexact, blank, exact, mask
from skippr_assets.sources.files import json_cells, numbers
from skippr_assets.sources.files.records import Numbers

Field = Mapping[str, Any]

FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, Inexact, pa.ArrowException)
"""What `decode` raises for a value, or a schema, that is not what it claims to be."""

_PRIMITIVES = {
    "boolean": pa.bool_(),
    "int8": pa.int16(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float": pa.float64(),
    "float32": pa.float64(),
    "double": pa.float64(),
    "float64": pa.float64(),
    "string": types.TEXT,
}
_UNITS = {"": "ms", "Micro": "us", "Nano": "ns"}
_COUNTED = {
    "Date": pa.date32(),
    **{f"{prefix}Timestamp": pa.timestamp(unit) for prefix, unit in _UNITS.items()},
    **{f"{prefix}Time": pa.duration(unit) for prefix, unit in _UNITS.items()},
}
_SPELT = {
    "ZonedTimestamp": types.TIMESTAMPTZ,
    "IsoTimestamp": types.TIMESTAMP,
    "IsoDate": pa.date32(),
    "IsoTime": pa.time64("us"),
}
_INFINITE = 9_223_372_036_800_000_000


def decode(cells: Column, field: Field, where: Numbers) -> Column:
    kind, logical = field["type"], str(field.get("name")).rpartition(".")[2]
    if kind == "array":
        lists = json_cells.items(cells)
        if lists.null_count != cells.null_count:
            raise ValueError("not an array")
        values = decode(lists.values, field["items"], where[pc.list_parent_indices(lists).to_numpy()])
        return pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
    if logical == "VariableScaleDecimal":
        return numbers.fixed(_each(cells, _variable_scale, types.TEXT))
    if kind in ("struct", "map"):
        return json_cells.documents(cells, where)
    text = json_cells.plain(cells)
    if logical == "Decimal":
        options = field.get("parameters", {})
        scale, precision = int(options.get("scale", 0)), int(options.get("connect.decimal.precision", 38))
        return exact(_decimal_text(cells, scale), types.numeric(precision, scale))
    if kind == "bytes":
        return _bytes(text)
    if logical in _COUNTED and kind != "string":
        return _counted(text.cast(pa.int64()), _COUNTED[logical])
    if logical in _SPELT:
        return _spelt(text if logical == "ZonedTimestamp" else pc.utf8_rtrim(text, "Z"), _SPELT[logical])
    if logical == "Json":
        return exact(text, types.JSON)
    return text.cast(_PRIMITIVES[kind])


def decode_as(cells: Column, target: pa.DataType) -> Column | None:
    """Values that came with no schema, by their declared type. None where there is nothing to decode."""
    kinds = set(json_cells.first_bytes(cells).tolist()) - {0}
    text = json_cells.plain(cells)
    if pa.types.is_decimal(target) and kinds == set(b"{"):
        return _each(cells, _variable_scale, types.TEXT)
    if pa.types.is_decimal(target) and kinds == set(b'"'):
        # Four digits are also base64. A column of nothing but numerals is `decimal.handling.mode=string`.
        numerals = pc.all(pc.match_substring_regex(text, r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$")).as_py()
        return text if numerals else _decimal_text(cells, target.scale)
    if target == pa.binary() and kinds == set(b'"'):
        return _bytes(text)
    if not pa.types.is_temporal(target) or not kinds or not kinds <= set(b"-0123456789"):
        return None
    counts = text.cast(pa.int64())
    if target == pa.date32():
        return _counted(counts, target)
    if pa.types.is_time(target):
        return _counted(counts, pa.duration("us"))
    return _by_magnitude(counts).cast(pa.timestamp("us", target.tz)) if target.unit == "us" else counts.cast(target)


def _by_magnitude(counts: Column) -> Column:
    """Microseconds, from counts in the one unit that puts the largest between 1973 and 5138."""
    largest = pc.max(pc.abs_checked(counts)).as_py()
    if 0 < largest < 10**11:
        raise ValueError("the unit would be a guess")
    unit = "ms" if largest < 10**14 or largest // 10**6 == 253_402_300 else "us"
    if largest >= 10**17 and largest // 10**9 != 253_402_300:  # 9999-12-31 is a common stand-in for "never"
        unit = "ns"
    return counts.cast(pa.timestamp(unit)).cast(types.TIMESTAMP)


def _counted(counts: Column, kind: pa.DataType) -> Column:
    if kind == pa.date32():
        return counts.cast(pa.int32()).cast(kind)
    if pa.types.is_timestamp(kind):
        if pc.any(pc.greater(pc.abs(counts), _INFINITE)).as_py():
            raise ValueError("infinity is no timestamp")
        return counts.cast(kind)
    micros = counts.cast(kind).cast(pa.duration("us")).cast(pa.int64())
    if mask(pc.or_(pc.less(micros, 0), pc.greater_equal(micros, types.MICROSECONDS_A_DAY))).any():
        raise ValueError("not a time of day")
    return micros.cast(pa.time64("us"))


def _spelt(text: Column, kind: pa.DataType) -> Column:
    return exact(pc.replace_substring_regex(text, r"(\.\d{6})0+", r"\1"), kind)


def _decimal_text(cells: Column, scale: int) -> Column:
    """A decimal is the base64 of its unscaled value or, under `decimal.format=numeric`, a plain number."""
    text, packed = json_cells.plain(cells), json_cells.first_bytes(cells) == ord('"')
    unpacked = _each(blank(text, ~packed), lambda value: _unscaled(value, scale), types.TEXT)
    return pc.if_else(np.asarray(packed), unpacked, text)


def _variable_scale(cell: str) -> str:
    parts = json.loads(cell)
    return _unscaled(parts["value"], int(parts["scale"]))


def _unscaled(value: str, scale: int) -> str:
    if abs(scale) > 2**17:
        raise ValueError("no database has such a scale")
    return f"{Decimal(f'{int.from_bytes(base64.b64decode(value, validate=True), signed=True)}e{-scale}'):f}"


def _bytes(text: Column) -> Column:
    return _each(text, lambda value: base64.b64decode(value, validate=True), pa.binary())


def _each(text: Column, change: Callable[[str], object], kind: pa.DataType) -> Column:
    """Arrow has no kernel for base64, so each distinct value is decoded once."""
    coded = text.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), kind).take(coded.indices)
