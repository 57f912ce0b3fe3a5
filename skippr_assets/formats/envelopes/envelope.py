"""What every envelope does, and the steps that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, types
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, Inexact, Mask, Rows, blank, exact, mask
from skippr_assets.formats.block import UNNAMED
from skippr_assets.formats.decoded import Decoded, Keying, Kind, Kinds, Typed
from skippr_assets.formats.faults import bad_records, refuse
from skippr_assets.formats.records.records import Image, Records
from skippr_assets.formats.values import columns

OTHER = 255
"""In place of a kind, for a record that changes no row."""

Keys = Callable[[Rows], Records | None]
"""Reads the Kafka keys of these records, if they have any. Most envelopes never need them."""

_YEAR_9999 = 253_402_300_800_000


@dataclass(frozen=True)
class Envelope(ABC):
    """One tool's way of wrapping a change. It works on JSON and Avro alike, from a file or from a topic."""

    lands_key_fields: ClassVar[bool] = False
    """Whether the fields of its record keys are columns of the row."""

    @classmethod
    @abstractmethod
    def recognise(cls, record: Mapping[str, Any]) -> Self | None:
        """The envelope, if this record is clearly in it."""

    @abstractmethod
    def route(self, records: Records) -> dict[str, Rows]:
        """For each qualified table name, the records that change it. An unknown kind of record is refused."""

    @abstractmethod
    def decode(self, spec: TableSpec, records: Records, keys: Keys) -> list[tuple[Rows, Decoded]]:
        """One table's records in parts, each with the record that each of its changes came from."""

    def key(self, records: Records) -> tuple[str, ...]:
        """The key's columns, if the records name them."""
        return ()


def kinds_of(words: Column, known: Mapping[str, int]) -> Kinds:
    """The kind that each word stands for, in any letter case, or `OTHER`."""
    coded = words.fill_null("").dictionary_encode()
    codes = np.array([known.get(word.strip().lower(), OTHER) for word in coded.dictionary.to_pylist()], np.uint8)
    kinds: Kinds = codes[coded.indices.to_numpy()]
    return kinds


def by_table(changes: Mask, *parts: Column) -> dict[str, Rows]:
    """Each qualified name with its changes. The last part is the table, and any part may be null."""
    rows = np.flatnonzero(changes)
    if len(rows) > 1 and all(part[1:].equals(part[:-1]) for part in parts):
        return dict.fromkeys(by_table(changes[rows[:1]], *(part[:1] for part in parts)), rows)
    named = [part.fill_null("") for part in parts]
    coded = pc.if_else(parts[-1].is_null(), UNNAMED, pc.binary_join_element_wise(*named, ".")).dictionary_encode()
    codes, tables = coded.indices.to_numpy()[rows], dict[str, Rows]()
    for code in np.unique(codes).tolist():
        name = ".".join(filter(None, coded.dictionary[code].as_py().split(".")))
        tables[name] = np.union1d(tables[name], rows[codes == code]) if name in tables else rows[codes == code]
    return tables


def listed_key(records: Records, path: str) -> tuple[str, ...]:
    listed = records.elements(path).drop_null()
    return tuple(listed[0].as_py()) if len(listed) else ()


def integers(text: Column, name: str, origin: Origin) -> Rows:
    """A field as integers, with 0 where it is missing or negative."""
    try:
        return np.maximum(np.asarray(exact(text, pa.int64()).fill_null(0), np.int64), 0)
    except Inexact as error:
        raise bad_records(origin, error.rows, f'"{name}" is not an integer') from error


def times_of(millis: Rows) -> Column:
    unknown = (millis == 0) | (millis >= _YEAR_9999)
    return pa.array(np.where(unknown, 0, millis) * 1000, types.TIMESTAMPTZ, mask=unknown)


def key_names(spec: TableSpec) -> set[str]:
    return {name.lower() for name in spec.business_key}


def naming_columns(spec: TableSpec) -> set[str] | None:
    """What counts of a delete: its key and its order. None, for everything, where there is no key."""
    return (
        None
        if spec.append or not spec.business_key
        else {name.lower() for path in spec.business_key + spec.order_by for name in (path, path.partition(".")[0])}
        | {names.TOKEN}
    )


def with_deleted(row: Image, old: Image, deleted: Mask) -> Image:
    """`row`, but for the deletes `old`."""
    if not deleted.any():
        return row
    merged, absent = dict(row.columns), dict(row.absent)
    for name, cells in old.columns.items():
        if spelt := names.spelling(name, merged):
            merged[spelt] = replace(merged[spelt], values=pc.if_else(deleted, cells.values, merged[spelt].values))
        else:
            merged[name], absent[name] = replace(cells, values=blank(cells.values, ~deleted)), ~deleted
    return Image(merged, np.where(deleted, old.present, row.present), absent)


def decoded_rows(
    spec: TableSpec,
    row: Image,
    kinds: Kinds,
    origin: Origin,
    writer: columns.Writer = "json",
    old: Image | None = None,
) -> Decoded:
    """Changes with no position yet. `old` is the row before an update, which may reveal a new key."""
    has_row, deleted = kinds < Kind.DELETE, (kinds == Kind.DELETE) | (kinds == Kind.NULL_VALUE)
    refuse(origin, (kinds != Kind.TRUNCATE) & (not row.columns), "a row has no fields")
    spec = spec.among(row.columns)
    naming, old_key = naming_columns(spec), _changed_key(spec, row, old, kinds == Kind.UPDATE)
    typed: dict[str, Typed] = {}
    previous: dict[str, Typed] = {}
    count = len(kinds)
    for name, cells in row.columns.items():
        ignored = ~has_row & ~(deleted & (naming is None or name.lower() in naming))
        if cells.values.null_count < count and (ignored := ignored & mask(cells.values.is_valid())).any():
            cells = replace(cells, values=blank(cells.values, ignored))
        if name in old_key:  # typed together, so that both have one type
            both = replace(cells, values=pa.concat_arrays([cells.values, old_key[name]]))
            column = columns.typed(spec, name, both, origin[np.tile(np.arange(count), 2)], writer)
            typed[name], previous[name] = column.take(np.arange(count)), column.take(np.arange(count, 2 * count))
        else:
            typed[name] = columns.typed(spec, name, cells, origin, writer)
    omitted = {name: gaps for name, absent in row.absent.items() if name in typed and (gaps := absent & has_row).any()}
    return Decoded(typed, kinds, origin, previous_key=previous, omitted=omitted)


def from_keys(spec: TableSpec, keys: Records) -> Decoded:
    """Delete events that have nothing but their Kafka key."""
    kinds = np.full(len(keys), Kind.DELETE, np.uint8)
    keying = None
    if isinstance(keys.sample(0), dict) or len(spec.business_key) != 1:
        row = keys.image("")
    else:
        keying = np.full(len(keys), Keying.BORROWED, np.uint8)
        row = Image({spec.business_key[0]: keys.whole()}, np.ones(len(keys), np.bool_), {})
    lacking = [name for name in spec.business_key if not spec.append and not names.spelling(name, row.columns)]
    fix = "Make business_key the columns of the record key, or have the source log the key of deleted rows."
    refuse(keys.origin, ~row.present | bool(lacking), "a delete names no business key", fix)
    return replace(decoded_rows(spec, row, kinds, keys.origin, "connect"), keying=keying)


def whole(decoded: Decoded) -> list[tuple[Rows, Decoded]]:
    return [(np.arange(len(decoded)), decoded)]


def _changed_key(spec: TableSpec, row: Image, old: Image | None, updates: Mask) -> dict[str, Column]:
    """The key's cells before each update that changed them, and null for every other record.

    A column of the key that the row lacks, such as its shard, is added later.
    """
    key = [names.spelling(name, row.columns) for name in spec.business_key]
    if old is None or not any(key) or not (updates := updates & old.present).any():
        return {}
    moved, before = np.zeros_like(updates), {}
    for name in filter(None, key):
        now, spelt = row.columns[name].values, names.spelling(name, old.columns)
        before[name] = pc.coalesce(old.columns[spelt].values, now) if spelt else now
        moved |= mask(pc.not_equal(before[name], now))
    moved &= updates
    return {name: blank(cells, ~moved) for name, cells in before.items()} if moved.any() else {}
