"""The ways in which a Kafka key is written. Each becomes records: of named fields, of a list, or of one bare value."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.errors import ConfigError
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.table import KeyFormat, TableSpec
from skippr_assets.contract.values import Column, Mask, Rows, blank, each_distinct, json_text, mask, matching
from skippr_assets.formats import framing
from skippr_assets.formats.envelopes.record_keys import SHARD
from skippr_assets.formats.faults import BadInput
from skippr_assets.formats.framing import Schemas, Text
from skippr_assets.formats.records import bytewise
from skippr_assets.formats.records import json as json_records
from skippr_assets.formats.records.records import Field, Records

_INTEGER = r"(0|-?[1-9]\d*)"
_STRUCT = r"(?s)Struct\{[^=,]+=.*\}"
_NEXT_FIELD = re.compile(r",(?=[^\W\d][\w.]*=)")
_NO_FIELDS = "[]"
"""Fits no business key, and so stands for a key that cannot be read."""
_PRINTABLE = r"^[^\x00-\x08\x0b\x0c\x0e-\x1f]*$"
_LEAST_DOUBLE = 2**61
"""Read as an integer, the eight bytes of any ordinary double are larger than this."""


def decode(
    raw: Column, origin: Origin, schemas: Schemas, key_format: KeyFormat | None, spec: TableSpec | None
) -> Iterator[tuple[Rows, Records]]:
    """The keys that can be read, in parts. One that cannot is no fault until something needs it."""
    sizes = np.asarray(pc.binary_length(raw).fill_null(0))
    if key_format == "integer":
        yield from _integers(raw, origin, np.isin(sizes, (1, 2, 4, 8)))
        return
    parts: list[tuple[Rows, Records]] = []
    unread = mask(raw.is_valid())
    for rows, prefix in framing.by_framing(raw):
        if key_format and bool(prefix) != (key_format in ("avro", "protobuf")) and key_format != "json":
            continue
        try:
            own = list(_framed(raw.take(rows), prefix, origin[rows], schemas, key_format, spec))
        except (BadInput, ConfigError):
            if key_format:
                raise
            if (sizes[rows] == 8).all():  # they are integers, whose every million would look like another schema
                break
            continue
        parts += [(rows[places], records) for places, records in own]
    for rows, _ in parts:
        unread[rows] = False
    if key_format or not unread.any() or not np.isin(sizes[unread], (4, 8)).all():
        yield from parts
    elif not parts:  # beside keys of another kind, either kind may be misread
        yield from _integers(raw, origin, unread, _LEAST_DOUBLE)
    else:
        yield from ((rows, records) for rows, records in parts if not np.isin(sizes[rows], sizes[unread]).all())


def from_text(
    keys: Column,
    origin: Origin,
    spec: TableSpec | None,
    key_format: KeyFormat | None = None,
    schema: Field | None = None,
) -> Records:
    """A key that is no JSON is Connect's `Struct{id=1}`, or else a string as Kafka's string serializer writes it."""
    if key_format == "text":
        return json_records.bare(each_distinct(keys, json_text, keys.type), origin)
    if key_format != "json" and not (bytewise.first_bytes(keys) == ord("{")).all():
        is_json = matching(keys, rf'(?s)\s*\{{.*|\[["\d-].*\]|{_INTEGER}|"([^"\\]|\\.)*"')
        keys = pc.coalesce(each_distinct(blank(keys, is_json), partial(_as_json, spec), keys.type), keys)
    groups = json_records.by_schema(keys, origin)
    records = groups[-1][1]
    if len(groups) > 1:
        order = np.argsort(np.concatenate([rows for rows, _ in groups]))
        documents = pa.concat_arrays([one.documents for _, one in groups]).take(order)
        records = replace(records, documents=documents, origin=origin)
    return replace(records, schema=schema) if schema else records


def styles(raw: Column) -> npt.NDArray[np.str_]:
    """How each key that is one bare value seems to be written. Empty for any other key."""
    is_framed = mask(pc.match_substring_regex(raw, r"^\x00")) & ~mask(pc.match_substring_regex(raw, r"^\x00{5}"))
    sizes, is_printable = (
        np.asarray(pc.binary_length(raw).fill_null(0)),
        mask(pc.match_substring_regex(raw, _PRINTABLE)),
    )
    is_text = is_printable.copy()
    doubtful = np.flatnonzero(is_printable & np.isin(sizes, (4, 8)))
    is_text[doubtful] = _is_text(raw.take(doubtful), None)
    is_binary = ~is_text & ((sizes == 4) | ((sizes == 8) & ~is_framed))
    is_quoted = is_text & mask(pc.match_substring_regex(raw, r'(?s)^".*"$'))
    is_plain = is_text & ~mask(pc.match_substring_regex(raw, r'^(\s*\{|\[["\d-]|Struct\{)'))
    return np.select([is_binary, is_quoted, is_plain], ["binary", "quoted", "plain"], "")


def _framed(
    raw: Column, prefix: bytes, origin: Origin, schemas: Schemas, key_format: KeyFormat | None, spec: TableSpec | None
) -> Iterator[tuple[Rows, Records]]:
    rows = np.arange(len(raw)) if prefix else np.flatnonzero(_is_text(raw, key_format))
    for own, keys in framing.decoded(raw.take(rows), prefix, origin[rows], schemas, "key") if len(rows) else ():
        if isinstance(keys, Text):
            keys = from_text(keys.values, origin[rows[own]], spec, "json" if prefix else key_format, keys.schema)
        yield rows[own], keys


def _is_text(raw: Column, key_format: KeyFormat | None) -> Mask:
    try:
        text = raw.cast(types.TEXT)
    except pa.ArrowInvalid:
        text = pa.array(map(_utf8, raw.to_pylist()), types.TEXT)
    return matching(text, _STRUCT) if key_format == "struct" else mask(pc.match_substring_regex(text, _PRINTABLE))


def _utf8(key: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        return key.decode()
    return None


def _integers(raw: Column, origin: Origin, wanted: Mask, limit: int = 2**64) -> Iterator[tuple[Rows, Records]]:
    """Big-endian and signed, as Kafka's integer serializers write them."""
    rows = np.flatnonzero(wanted)
    numbers = [int.from_bytes(key, signed=True) for key in raw.take(rows).to_pylist()]
    if numbers and max(map(abs, numbers)) < limit:
        yield rows, json_records.bare(pa.array(numbers, pa.int64()).cast(types.TEXT), origin[rows])


def _as_json(spec: TableSpec | None, key: str) -> str:
    if not re.fullmatch(_STRUCT, key):
        return json_text(key)
    parts = (field.partition("=") for field in _NEXT_FIELD.split(key.removeprefix("Struct{")[:-1]))
    fields = [(name, value) for name, _, value in parts]
    is_sure = all(_starts_a_field(spec, name, *before) for before, (name, _) in pairwise(fields))
    if not is_sure or len(dict(fields)) < len(fields):
        return _NO_FIELDS
    spelt = (
        f"{json.dumps(name)}:{value if re.fullmatch(_INTEGER, value) else json_text(value)}" for name, value in fields
    )
    return f"{{{','.join(spelt)}}}"


def _starts_a_field(spec: TableSpec | None, name: str, earlier_name: str, earlier_value: str) -> bool:
    """Connect escapes nothing, so `,name=` may as well lie inside the earlier field's text."""
    named = [*spec.business_key, *spec.columns, *spec.exclude, *spec.hash] if spec else []
    if name == SHARD or (spec and spec.spelling(name, named)):
        return True
    is_at_stake = spec is not None and (spec.hides(earlier_name) or spec.spelling(earlier_name, spec.business_key))
    return not is_at_stake and re.fullmatch(_INTEGER, earlier_value) is not None
