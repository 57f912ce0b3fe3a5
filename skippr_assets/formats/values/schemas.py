"""Values whose type a schema states: Kafka Connect's, or Avro's in Connect's words."""

import binascii
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, Inexact, among, blank, each_distinct, exact, mask, with_infinity
from skippr_assets.formats import numbers
from skippr_assets.formats.decoded import Typed
from skippr_assets.formats.records import bytewise
from skippr_assets.formats.records import cells as json_cells
from skippr_assets.formats.records.records import Field
from skippr_assets.formats.values import conversions, nested

FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, Inexact, pa.ArrowException)
"""What is raised for a value, or a schema, that is not what it claims to be."""

_PRIMITIVES = {
    "boolean": pa.bool_(),
    **dict.fromkeys(["int8", "int16"], pa.int16()),
    "int32": pa.int32(),
    "int64": pa.int64(),
    **dict.fromkeys(["float", "float32", "double", "float64"], pa.float64()),
    "string": types.TEXT,
    "null": pa.null(),
}
_UNITS = {"": "ms", "Micro": "us", "Nano": "ns"}
_AVRO_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_COUNTED = {
    **dict.fromkeys(["Date", "date"], pa.date32()),
    **{f"{prefix}Timestamp": pa.timestamp(unit) for prefix, unit in _UNITS.items()},
    **{f"{prefix}Time": pa.duration(unit) for prefix, unit in _UNITS.items()},
    **{f"timestamp-{word}": pa.timestamp(unit, "UTC") for word, unit in _AVRO_UNITS.items()},
    **{f"local-timestamp-{word}": pa.timestamp(unit) for word, unit in _AVRO_UNITS.items()},
    **{f"time-{word}": pa.duration(unit) for word, unit in _AVRO_UNITS.items()},
    "time-interval-micros": pa.duration("us"),
}
_SPELT = {
    "ZonedTimestamp": types.TIMESTAMPTZ,
    "IsoTimestamp": types.TIMESTAMP,
    "IsoDate": pa.date32(),
    "IsoTime": pa.time64("us"),
}
_TIME_RECORDS = {
    "datetime": {"date", "time"},
    "timestampTz": {"timestamp", "offset"},
    "calendarDate": {"year", "month", "day"},
}
_INFINITY_AS_CAST = rf"^<value out of range: (-?)(?:{2**31 - 1}|{2**63 - 1})>$"
_INFINITE = 9_223_372_036_800_000_000
# Debezium counts the days to infinity in 32 bits, which wrap: one way in a snapshot and another in the log.
_INFINITE_DAYS = (-2_147_472_692, *range(-622_191_236, -622_191_231))
_MINUS_INFINITE_DAYS = (-2_147_472_691, *range(622_191_230, 622_191_236))
_EARLIEST_DAY = -2_440_588


def from_json(cells: Column, field: Field, origin: Origin) -> Typed:
    """Values as Connect's JSON converter writes them."""
    kind, logical = field["type"], _logical(field)
    if kind == "array":
        lists = json_cells.items(cells)
        if lists.null_count != cells.null_count:
            raise ValueError("not an array")
        items = from_json(lists.values, field["items"], origin[pc.list_parent_indices(lists).to_numpy()])

        def listed(values: Column) -> Column:
            return pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())

        return Typed(listed(items.values), None if items.as_sent is None else listed(items.as_sent))
    if kind in ("struct", "map", "union"):
        return Typed(_scalar_record(cells, field)) if _is_scalar_record(field) else _document(cells, field, origin)
    text = json_cells.plain(cells)
    if logical == "Decimal" and (bytewise.first_bytes(cells) % ord('"')).any():  # decimal.format=numeric
        packed = bytewise.first_bytes(cells) == ord('"')
        scale, target = _decimal_type(field)
        unpacked = exact(decimals(from_base64(blank(text, ~packed)), scale), target)
        return Typed(pc.if_else(packed, unpacked, exact(blank(text, packed), target)))
    return from_native(from_base64(text) if kind == "bytes" else text, field)


def from_json_schema(cells: Column, field: Field, origin: Origin) -> Column:
    """A JSON Schema is kept only as far as its logical types, so an array stays a document like an object."""
    return (_document if field["type"] == "array" else from_json)(cells, field, origin).values


def from_native(values: Column, field: Field) -> Typed:
    """Scalars as Avro holds them, or as text."""
    kind, logical = field["type"], _logical(field)
    if logical in ("Decimal", "decimal") and kind == "bytes":
        scale, target = _decimal_type(field)
        return Typed(exact(decimals(values, scale), target))
    if logical == "Bits" and kind == "bytes":
        length = int(field.get("parameters", {}).get("length", 0))
        width = length if length < 2**16 else 0  # a bit string of varying length has the greatest
        return Typed(
            each_distinct(values, lambda bits: f"{int.from_bytes(bits, 'little'):0{width}b}", types.TEXT), values
        )
    if kind == "bytes":
        return Typed(values)
    if logical in _COUNTED and kind != "string":
        return Typed(counted(values.cast(pa.int64()), _COUNTED[logical]))
    if logical == "MicroDuration" and kind == "int64":
        micros = values.cast(pa.int64())
        return Typed(exact(micros.cast(pa.duration("us")), types.INTERVAL), micros)
    if logical in _SPELT:
        return Typed(_spelt(values if logical == "ZonedTimestamp" else pc.utf8_rtrim(values, "Z"), _SPELT[logical]))
    if logical in ("Json", "json"):
        return Typed(exact(values, types.JSON))
    if logical == "digits" and kind == "string":
        return Typed(numbers.fixed(values), values, inferred=True)
    if logical == "number" and kind == "string":
        return Typed(numbers.whole(values), values, inferred=True)
    if values.type == pa.float32():  # it stands for its shortest spelling, as it does in JSON
        values = values.cast(types.TEXT)
    return Typed(values if values.type == _PRIMITIVES[kind] else values.cast(_PRIMITIVES[kind]))


def counted(counts: Column, kind: pa.DataType) -> Column:
    """Days or fractions of a second. Infinity is the greatest number that the type holds, as in DuckDB."""
    if kind == pa.date32():
        for sign, days in ((1, _INFINITE_DAYS), (-1, _MINUS_INFINITE_DAYS)):
            counts = pc.if_else(pc.is_in(counts, pa.array(days)), sign * (2**31 - 1), counts)
        if mask(pc.and_(pc.less(counts, _EARLIEST_DAY), pc.not_equal(counts, 1 - 2**31))).any():
            raise ValueError("no database has such a date")
        return counts.cast(pa.int32()).cast(kind)
    if pa.types.is_timestamp(kind):
        endless = mask(pc.or_(pc.greater(counts, _INFINITE), pc.less(counts, -_INFINITE)))
        if not endless.any() and kind.unit == "ns":
            return counts.cast(kind)
        micros = blank(counts, endless).cast(kind).cast(types.normal(kind))
        return with_infinity(micros, endless, mask(pc.less(counts, 0)))
    spans = counts.cast(kind)
    if mask(pc.or_(pc.less(spans, timedelta(0)), pc.greater_equal(spans, timedelta(days=1)))).any():
        return conversions.clock_text(spans.cast(pa.duration("us")).cast(pa.int64()))
    return (
        counts.cast(pa.time64("ns"))
        if kind.unit == "ns"
        else spans.cast(pa.duration("us")).cast(pa.int64()).cast(pa.time64("us"))
    )


def decimals(unscaled: Column, scale: int) -> Column:
    """Big-endian two's complement integers as decimals, or as their text where they are very long."""
    offsets, data = bytewise.buffers(unscaled)
    lengths = np.diff(offsets)
    if not 0 <= scale <= 38 or lengths.max(initial=0) > 15 or not len(data):
        return each_distinct(unscaled, lambda value: _decimal_text(value, scale), types.TEXT)
    negative = (data.take(offsets[:-1], mode="clip") > 127) & (lengths > 0)
    words = np.repeat(negative.astype(np.uint8) * np.uint8(255), 16).reshape(-1, 16)
    for place in range(lengths.max(initial=0)):
        rows = np.flatnonzero(lengths > place)
        words[rows, place] = data[offsets[rows + 1] - 1 - place]
    validity = unscaled.is_valid().buffers()[1]
    return pa.Array.from_buffers(pa.decimal128(38, scale), len(unscaled), [validity, pa.py_buffer(words.tobytes())])


def variable_scale(cells: Column) -> Column:
    """`{scale, value}` objects as the text of their numbers."""

    def spell(cell: str) -> str:
        parts = json.loads(cell)
        return _decimal_text(binascii.a2b_base64(parts["value"], strict_mode=True), int(parts["scale"]))

    return each_distinct(cells, spell, types.TEXT)


def from_base64(text: Column) -> Column:
    return each_distinct(text, lambda value: binascii.a2b_base64(value, strict_mode=True), pa.binary())


def _logical(field: Field) -> str:
    return str(field.get("name")).rpartition(".")[2]


def _decimal_type(field: Field) -> tuple[int, pa.DataType]:
    options = field.get("parameters", {})
    scale = int(options.get("scale", 0))
    return scale, types.numeric(int(options.get("connect.decimal.precision", 38)), scale)


def _decimal_text(unscaled: bytes, scale: int) -> str:
    if abs(scale) > 2**17:
        raise ValueError("no database has such a scale")
    return f"{Decimal(f'{int.from_bytes(unscaled, signed=True)}e{-scale}'):f}"


def _is_scalar_record(field: Field) -> bool:
    """A record that stands for one value: Debezium's decimal of any scale, and Datastream's times."""
    logical, inner = _logical(field), {part.get("field") for part in field.get("fields", ())}
    return field.get("type") == "struct" and (logical == "VariableScaleDecimal" or inner == _TIME_RECORDS.get(logical))


def _scalar_record(cells: Column, field: Field) -> Column:
    match _logical(field):
        case "VariableScaleDecimal":
            return numbers.fixed(variable_scale(cells))
        case "datetime":
            return _from_parts(
                cells, lambda parts: parts["date"] * types.MICROSECONDS_A_DAY + parts["time"], types.TIMESTAMP
            )
        case "timestampTz":
            return _from_parts(cells, lambda parts: parts["timestamp"], types.TIMESTAMPTZ)
        case _:
            return _from_parts(cells, lambda parts: date(**parts), pa.date32())


def _document(cells: Column, field: Field, origin: Origin) -> Typed:
    """JSON has no decimals and no times, so those within it become text. A union of scalars is text as a whole."""
    documents = json_cells.documents(cells, origin)
    as_sent, has_unions = documents.storage, nested.has(field, nested.is_union)
    if not nested.has(field, _is_encoded) and not has_unions:
        return Typed(documents)
    rewriter = nested.Rewriter(_is_encoded, lambda inner, own: _as_texts(inner, own, origin))
    decoded = rewriter.rewrite(as_sent, field)
    if nested.is_union(field) and not any(branch["type"] in ("struct", "array", "map") for branch in field["fields"]):
        return Typed(json_cells.plain(decoded))
    if has_unions:
        as_sent = replace(rewriter, is_encoded=lambda _: False).rewrite(as_sent, field)
    return Typed(pa.ExtensionArray.from_storage(types.JSON, decoded), as_sent)


def _is_encoded(field: Field) -> bool:
    """Whether JSON shows it as bytes or as a count, which mean nothing without the schema."""
    kind, logical = field.get("type"), _logical(field)
    if kind == "bytes":
        return logical in ("Decimal", "decimal")
    return logical in _COUNTED if kind in ("int32", "int64") else _is_scalar_record(field)


def _as_texts(cells: Column, field: Field, origin: Origin) -> list[str]:
    """Each as it would be spelt alone, with no exponent and no zeros that end a fraction of a second."""
    values = (
        variable_scale(cells) if _logical(field) == "VariableScaleDecimal" else from_json(cells, field, origin).values
    )
    if pa.types.is_decimal(values.type):
        return [f"{value:f}" for value in values.to_pylist()]
    return list((_time_texts(values) if pa.types.is_temporal(values.type) else values).to_pylist())


def _time_texts(times: Column) -> Column:
    is_zoned = pa.types.is_timestamp(times.type) and times.type.tz is not None
    # With a zone, Arrow would spell a time that is out of its range as another.
    texts = (times.cast(pa.timestamp(times.type.unit)) if is_zoned else times).cast(types.TEXT)
    texts = pc.replace_substring_regex(texts, r"(?:\.0+|(\.\d*[1-9])0+)$", r"\1")
    texts = pc.replace_substring_regex(texts, _INFINITY_AS_CAST, r"\1infinity")
    if mask(pc.starts_with(texts, "<")).any():
        raise ValueError("no calendar has such a time")
    return pc.replace_substring_regex(texts, r"(\d)$", r"\1Z") if is_zoned else texts


def _from_parts(cells: Column, value: Callable[[Mapping[str, Any]], object], kind: pa.DataType) -> Column:
    return each_distinct(cells, lambda cell: value(json.loads(cell)), kind)


def _spelt(text: Column, kind: pa.DataType) -> Column:
    endless = among(text, "infinity", "-infinity")
    finite = pc.replace_substring_regex(blank(text, endless), r"(\.\d{6})0+(\D|$)", r"\1\2")
    if mask(pc.match_substring_regex(finite, r"\.\d{7}")).any():
        finer = pa.time64("ns") if pa.types.is_time(kind) else pa.timestamp("ns", kind.tz)
        return (
            pc.binary_join_element_wise("1970-01-01", finite, " ").cast(pa.timestamp("ns")).cast(finer)
            if pa.types.is_time(kind)
            else finite.cast(finer)
        )
    return with_infinity(exact(finite, kind), endless, mask(pc.starts_with(text, "-")))
