"""The types of JSON that has no schema, told from every value."""

import base64
import uuid
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, blank, each_distinct, mask, matching
from skippr_assets.formats import numbers
from skippr_assets.formats.decoded import Typed
from skippr_assets.formats.records import bytewise
from skippr_assets.formats.records import cells as json_cells
from skippr_assets.formats.values import text

_NUMBER = frozenset(b"-0123456789NI")
_WRAPPED = (
    r'^\{"\$(?:oid|uuid|symbol)":("[^"]*")\}$',
    r'^\{"\$number(?:Long|Int|Double|Decimal)":"(-?\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3})?|NaN|-?Infinity)"\}$',
)
_DATE = r'^\{"\$date":(?:(?:\{"\$numberLong":")?(?P<millis>-?\d{1,15})(?:"\})?|"(?P<iso>[^"]+)")\}$'
_BINARY = r'^\{"\$binary":"(?P<data>[^"]*)","\$type":"(?P<kind>[0-9a-fA-F]{1,2})"\}$'


def infer(cells: Column, origin: Origin) -> Typed:
    """Scalars of several kinds are all text. Beside an object or an array they are JSON."""
    kinds = set(np.flatnonzero(np.bincount(bytewise.first_bytes(cells))).tolist()) - {0}
    if not kinds:
        return Typed(pa.nulls(len(cells)), inferred=True)
    if kinds & set(b"[{"):
        documents = json_cells.documents(cells, origin)
        mixed = not kinds <= set(b"[{")
        return Typed(documents, json_cells.plain(cells) if mixed else documents.storage, True, mixed)
    spelt = json_cells.plain(cells)
    if kinds <= set(b"tf"):
        return Typed(pc.equal(spelt, "true"), spelt, True)
    if kinds <= _NUMBER:
        column = numbers.floating(spelt) if bytewise.holds(spelt, b".eENI") else numbers.whole(spelt)
        return Typed(column, None if column.type == types.TEXT else spelt, True)
    return Typed(spelt, inferred=True, mixed=kinds != set(b'"'))


def is_extended(cells: Column) -> bool:
    return bytewise.holds(cells, b"$") and bool(mask(pc.starts_with(cells, '{"$')).any())


def infer_extended(cells: Column, origin: Origin) -> Typed:
    """MongoDB's extended JSON, in which an object such as `{"$oid": ...}` states a value's type."""
    cells = unwrapped(cells)
    if (times := _dates(cells)) is not None:
        return Typed(times)
    parts = pc.extract_regex(cells, _BINARY)
    if parts.null_count < len(cells):
        data, kinds = parts.flatten()
        spelt = each_distinct(pc.binary_join_element_wise(kinds, data, " "), _binary_text, types.TEXT)
        cells = pc.coalesce(spelt, cells)
    return infer(cells, origin)


def unwrapped(cells: Column) -> Column:
    """Identifiers and numbers without their wrappers, and binary values in the older of their two spellings."""
    for pattern in _WRAPPED:
        cells = pc.replace_substring_regex(cells, pattern, r"\1")
    newer = r'^\{"\$binary":\{"base64":("[^"]*"),"subType":("\w*")\}\}$'
    return pc.replace_substring_regex(cells, newer, r'{"$binary":\1,"$type":\2}')


def _dates(cells: Column) -> Column | None:
    parts = pc.extract_regex(cells, _DATE)
    if parts.null_count != cells.null_count or parts.null_count == len(cells):
        return None
    millis, spelt = (blank(part, matching(part, "")) for part in parts.flatten())
    counted = millis.cast(pa.int64()).cast(pa.timestamp("ms", "UTC")).cast(types.TIMESTAMPTZ)
    if spelt.null_count == len(spelt):
        return counted
    times = text.iso(spelt)
    return pc.coalesce(counted, times) if times is not None and times.type == types.TIMESTAMPTZ else None


def _binary_text(value: str) -> str:
    kind, data = value.split(" ", 1)
    with suppress(ValueError):
        if int(kind, 16) == 4:
            return f'"{uuid.UUID(bytes=base64.b64decode(data))}"'
    return f'"{data}"'
