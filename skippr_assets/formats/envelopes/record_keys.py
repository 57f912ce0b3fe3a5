"""What a record's key adds to its change: the fields that the value lacks, and whether it is the business key."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, types
from skippr_assets.contract.errors import listing
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, Inexact, Mask, Rows, mask, single
from skippr_assets.formats import block, joining
from skippr_assets.formats.decoded import Decoded, Keying, Kind, Typed
from skippr_assets.formats.envelopes import envelope, mongodb
from skippr_assets.formats.faults import BadInput, refuse
from skippr_assets.formats.records import bytewise, cells, json
from skippr_assets.formats.records.records import Cells, Image, Records
from skippr_assets.formats.values import conversions

SHARD = "__dbz__physicalTableIdentifier"
"""What Debezium's router adds to the keys of the tables that it sends to one topic."""

_MOST_ATTEMPTS = 5


def typed(spec: TableSpec, keys: Iterable[tuple[Rows, Records]], has_key: Mask, origin: Origin) -> Decoded:
    """A row for each record, of its key's fields. A key that has no names takes those of the business key.

    In `keying`, a key is `OWN` or `BORROWED` if it is just the business key: by its names, or for want of any.
    """
    parts = [(rows[own], part) for rows, records in keys for own, part in _typed(spec, records)]
    unread = np.ones(len(has_key), np.bool_)
    for rows, _ in parts:
        unread[rows] = False
    if len(rows := np.flatnonzero(unread)):
        keying = np.where(has_key[rows], Keying.FOREIGN, Keying.ABSENT).astype(np.uint8)
        parts.append((rows, Decoded({}, np.zeros(len(rows), np.uint8), origin[rows], keying=keying)))
    return joining.interleaved(parts)


def null_values(spec: TableSpec, keys: Decoded) -> Decoded:
    """Deletes that have nothing but their key."""
    assert keys.keying is not None
    names_row = np.isin(keys.keying, (Keying.OWN, Keying.BORROWED))
    return Decoded(
        {name: column for name, column in keys.columns.items() if _identifies(spec, name)},
        np.full(len(keys), Kind.NULL_VALUE, np.uint8),
        keys.origin,
        keying=np.where(names_row, Keying.BORROWED, Keying.FOREIGN).astype(np.uint8),
    )


def completed(spec: TableSpec, decoded: Decoded, keys: Decoded, *, lands: bool) -> Decoded:
    """The changes, with how each is keyed. With `lands`, they also take the fields that only their keys have."""
    assert keys.keying is not None
    columns, omitted, previous = dict(decoded.columns), dict(decoded.omitted), dict(decoded.previous_key)
    differs, has_more, is_filled = np.zeros((3, len(decoded)), np.bool_)
    for name, column in keys.columns.items():
        in_key = ~keys.omitted.get(name, np.zeros(len(keys), np.bool_))
        spelt, is_business_key = names.spelling(name, columns), names.spelling(name, spec.business_key)
        lacking = _lacking(decoded, spelt)
        if is_business_key and spelt:
            differs |= in_key & ~lacking & ~_same(columns[spelt], column)
        has_more |= in_key & (not _identifies(spec, name))
        if lands and (filled := lacking & in_key).any():
            columns[spelt or name] = _either(filled, column, columns[spelt], decoded.origin) if spelt else column
            omitted[spelt or name] = lacking & ~in_key & ~decoded.deleted & ~decoded.truncates
            is_filled |= filled & bool(is_business_key)
    if previous:  # the rest of a changed key is what the record key says
        previous |= {
            name: columns[name] for name in columns if name not in previous and names.spelling(name, spec.business_key)
        }
    if lands and spec.business_key and not spec.append:
        _refuse_unread_keys(spec, replace(decoded, columns=columns), keys)
    is_guess = (keys.keying == Keying.BORROWED) & is_filled
    keying = np.select(
        [(differs | has_more) & lands, differs | (keys.keying == Keying.FOREIGN), is_guess],
        [Keying.CONTRARY, Keying.FOREIGN, Keying.BORROWED],
        Keying.OWN,
    )
    if decoded.keying is not None:
        keying = np.where(decoded.keying == Keying.OWN, keying, decoded.keying)
    omitted = {name: cells for name, cells in omitted.items() if cells.any()}
    return replace(decoded, columns=columns, omitted=omitted, previous_key=previous, keying=keying.astype(np.uint8))


def _refuse_unread_keys(spec: TableSpec, decoded: Decoded, keys: Decoded) -> None:
    """Those of records that have no other word of their row."""
    is_needed = np.asarray(keys.keying == Keying.FOREIGN)
    for name in spec.business_key:
        is_needed &= _lacking(decoded, names.spelling(name, decoded.columns))
    for name in keys.columns:
        is_needed &= keys.omitted.get(name, False)
    problem = f"a value lacks the business key {listing(spec.business_key)}, and its record key cannot be read as that,"
    fix = (
        "Correct business_key, or say how keys are written with key_format. Name each field of a Struct{} key in "
        "business_key or `columns` or, if its values hold commas, keep it whole with key_format: text."
    )
    refuse(decoded.origin, is_needed, problem, fix)


def _typed(spec: TableSpec, keys: Records) -> Iterator[tuple[Rows, Decoded]]:
    """Keys that do not fit their columns are left out."""
    spec = spec.model_copy(update={"on_bad_row": "stop"})
    for rows in _by_shape(keys):
        for _ in range(_MOST_ATTEMPTS):
            own = keys.take(rows)
            try:
                if (decoded := _of_one_shape(spec, own)) is not None:
                    yield rows, decoded
                break
            except BadInput as fault:
                bad = block.at_fault(own.origin[np.arange(len(rows))], fault)
                if bad.all() or not bad.any():
                    break
                rows = rows[~bad]


def _by_shape(keys: Records) -> list[Rows]:
    if not isinstance(keys, json.JsonRecords):
        return [np.arange(len(keys))]
    firsts = bytewise.first_bytes(pc.ascii_ltrim_whitespace(keys.documents))
    shapes = np.where(np.isin(firsts, list(b"{[")), firsts, 0)
    return [np.flatnonzero(shapes == shape) for shape in np.unique(shapes)]


def _of_one_shape(spec: TableSpec, keys: Records) -> Decoded | None:
    sample, kinds = keys.sample(0), np.zeros(len(keys), np.uint8)
    if isinstance(sample, dict) and spec.business_key == ("_id",) and list(sample) == ["id"]:
        decoded = mongodb.decoded_documents(spec, mongodb.key_documents(keys), kinds, keys.origin)
        return replace(decoded, whole_rows=False, keying=np.full(len(keys), Keying.OWN, np.uint8))
    row = keys.image("") if isinstance(sample, dict) else _unnamed(spec, keys, is_list=isinstance(sample, list))
    if row is None:
        return None
    decoded = envelope.decoded_rows(spec, row, kinds, keys.origin, "connect")
    is_business_key = row.present & all(names.spelling(name, row.columns) for name in spec.business_key)
    for name, column in row.columns.items():
        if names.spelling(name, spec.business_key):
            is_business_key &= mask(column.values.is_valid())
        elif name != SHARD:
            is_business_key &= row.absent.get(name, False)
    keying = np.where(is_business_key, Keying.OWN if isinstance(sample, dict) else Keying.BORROWED, Keying.FOREIGN)
    return replace(decoded, keying=keying.astype(np.uint8))


def _unnamed(spec: TableSpec, keys: Records, *, is_list: bool) -> Image | None:
    key, whole = spec.business_key, keys.whole()
    if spec.append or not key or (len(key) > 1 and not is_list):
        return None
    if not is_list:
        return Image({key[0]: whole}, np.ones(len(keys), np.bool_), {})
    lists = cells.items(whole.values)
    fits, starts = mask(pc.equal(pc.list_value_length(lists), len(key))), lists.offsets.to_numpy()[:-1]
    columns = {name: Cells(lists.values.take(pa.array(starts + place, mask=~fits))) for place, name in enumerate(key)}
    return Image(columns, fits, dict.fromkeys(key, ~fits))


def _identifies(spec: TableSpec, name: str) -> bool:
    return bool(names.spelling(name, spec.business_key)) or name == SHARD


def _lacking(decoded: Decoded, name: str | None) -> Mask:
    """A row may hold a null on purpose. A delete's null is only a value that it does not carry."""
    if name is None:
        return ~decoded.truncates
    lacking: Mask = decoded.deleted & mask(decoded.columns[name].values.is_null()) | decoded.omitted.get(name, False)
    return lacking


def _same(one: Typed, other: Typed) -> Mask:
    """By value or by spelling, since a key may be text, or lack its value's schema. A null passes."""
    same = mask(one.values.is_null())
    if one.values.type == other.values.type and not (
        pa.types.is_nested(one.values.type) or one.values.type in (types.JSON, pa.null())
    ):
        return same | mask(pc.equal(one.values, other.values))
    for own in _spellings(one):
        for others in _spellings(other):
            same |= mask(pc.equal(own, others))
    return same


def _spellings(column: Typed) -> Iterator[Column]:
    for form in (column.values, column.as_sent):
        try:
            if form is not None:
                yield conversions.as_text(Typed(form))
        except Inexact:
            continue


def _either(chosen: Mask, one: Typed, other: Typed, origin: Origin) -> Typed:
    """`one` where chosen, in a type that holds both."""
    count = len(chosen)
    both = joining.joined([Decoded({"": column}, np.zeros(count, np.uint8), origin) for column in (one, other)])
    column = both.columns[""].take(np.arange(count) + np.where(chosen, 0, count))
    return replace(column, values=single(column.values))
