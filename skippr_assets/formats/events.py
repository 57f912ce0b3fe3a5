"""Blocks of JSON or Avro records in an envelope, with their Kafka keys where there are any."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, Mask, Rows, blank, mask, matching
from skippr_assets.formats import joining, key_formats
from skippr_assets.formats.block import UNNAMED, Block
from skippr_assets.formats.caching import unlocked_cached_property
from skippr_assets.formats.decoded import Decoded
from skippr_assets.formats.envelopes import record_keys
from skippr_assets.formats.envelopes.debezium import Debezium
from skippr_assets.formats.envelopes.envelope import Envelope
from skippr_assets.formats.envelopes.flat import Flat
from skippr_assets.formats.faults import refuse
from skippr_assets.formats.records import avro_binary, bytewise, cells, json, lines
from skippr_assets.formats.records.avro import AvroRecords
from skippr_assets.formats.records.avro_schema import Node
from skippr_assets.formats.records.records import Field, Records

NULL = (
    r'(?i)\s*(null)?\s*|\s*\{\s*("schema"\s*:\s*null\s*,\s*)?"payload"\s*:\s*null\s*(,\s*"schema"\s*:\s*null\s*)?\}\s*'
)


@dataclass(frozen=True)
class Group:
    """Records of one schema, with their places in the block."""

    rows: Rows
    records: Records
    envelope: Envelope


class EventBlock(Block):
    @abstractmethod
    def groups(self) -> Sequence[Group]:
        """Every record but the null ones."""

    def has_key(self, rows: Rows) -> Mask:
        return np.zeros(len(rows), np.bool_)

    def key_parts(self, rows: Rows, spec: TableSpec | None = None) -> list[tuple[Rows, Records]]:
        """Those Kafka keys of these records that can be read, apart for each schema."""
        return []

    def keys(self, rows: Rows) -> Records | None:
        """The same as one run of records, under the last schema. Keys of several schemas become JSON for that."""
        parts = self.key_parts(rows)
        if not parts or len(parts[0][0]) == len(rows):
            return parts[0][1] if parts else None
        documents = pa.concat_arrays([_as_json(records) for _, records in parts] + [pa.nulls(1, types.TEXT)])
        places = np.full(len(rows), len(documents) - 1)
        places[np.concatenate([own for own, _ in parts])] = np.arange(len(documents) - 1)
        return json.JsonRecords(documents.take(places), self.origin[rows], parts[-1][1].whole().field)

    def null_values(self, spec: TableSpec, rows: Rows) -> Decoded:
        return record_keys.null_values(spec, self._typed_keys(spec, rows))

    @unlocked_cached_property
    def _routes(self) -> dict[str, list[tuple[Group, Rows]]]:
        routes: dict[str, list[tuple[Group, Rows]]] = {}
        for group in self.groups():
            for table, rows in group.envelope.route(group.records).items():
                routes.setdefault(table, []).append((group, rows))
        return routes

    @property
    def tables(self) -> Collection[str]:
        return self._routes.keys()

    def key(self, table: str) -> tuple[str, ...]:
        if table not in self._routes:
            return ()
        group, rows = self._routes[table][0]
        if isinstance(group.envelope, Debezium) and group.envelope.connector == "mongodb":
            return ("_id",)
        if stated := group.envelope.key(group.records.take(rows)):
            return stated
        keys = self.keys(group.rows[rows[-1:]]) if group.envelope.lands_key_fields else None
        sample = keys.sample(0) if keys else None
        return tuple(sample) if isinstance(sample, dict) else ()

    def decode(self, spec: TableSpec, table: str) -> Decoded:
        return joining.interleaved(self.parts(spec, table))

    def parts(self, spec: TableSpec, table: str) -> list[tuple[Rows, Decoded]]:
        """The table's changes, each with the place of its record in the block."""
        parts = []
        for group, rows in self._routes.get(table, ()):
            places = group.rows[rows]
            keys = partial(self._keys_among, places)
            for own, part in group.envelope.decode(spec, group.records.take(rows), keys):
                if self.has_key(places[own]).any():
                    lands = group.envelope.lands_key_fields and not part.whole_rows
                    part = record_keys.completed(spec, part, self._typed_keys(spec, places[own]), lands=lands)
                parts.append((places[own], part))
        return parts

    def _typed_keys(self, spec: TableSpec, rows: Rows) -> Decoded:
        return record_keys.typed(spec, self.key_parts(rows, spec), self.has_key(rows), self.origin[rows])

    def _keys_among(self, places: Rows, rows: Rows) -> Records | None:
        return self.keys(places[rows])


def json_groups(
    documents: Column, origin: Origin, rows: Rows, envelope: Envelope, schema: Field | None = None
) -> list[Group]:
    """`schema` is the one that a registry has for them."""
    if schema or isinstance(envelope, Flat):
        return [Group(rows, replace(json.bare(documents, origin), schema=schema), envelope)]
    groups = []
    for own, records in json.by_schema(documents, origin):
        if (bytewise.first_bytes(records.documents) != ord("{")).any():
            kept = np.flatnonzero(~matching(records.documents, NULL))
            own, records = own[kept], records.take(kept)
        groups += [Group(rows[own], records, envelope)] if len(own) else []
    return groups


def _as_json(records: Records) -> Column:
    return avro_binary.as_json(records.values) if isinstance(records, AvroRecords) else records.whole().values


@dataclass(frozen=True)
class JsonLines(EventBlock):
    """One record on each line, alone or after its Kafka key and a tab."""

    raw_lines: Column
    origin: Origin
    envelope: Envelope
    keyed: bool = False

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        origin = Origin.joined([(block.origin, len(block.raw_lines)) for block in blocks])
        return replace(blocks[0], raw_lines=pa.concat_arrays([block.raw_lines for block in blocks]), origin=origin)

    def take(self, rows: Rows) -> Self:
        return replace(self, raw_lines=self.raw_lines.take(rows), origin=self.origin[rows])

    def raw(self, row: int) -> str:
        return str(self.raw_lines[row].as_py().decode(errors="replace").rstrip("\r\n"))

    def groups(self) -> Sequence[Group]:
        _, values, null = self._lines
        rows = np.flatnonzero(~null)
        documents = values.filter(~null) if null.any() else values
        return json_groups(documents, self.origin[rows], rows, self.envelope) if len(rows) else []

    def has_key(self, rows: Rows) -> Mask:
        if not self.keyed:
            return super().has_key(rows)
        keys = self._lines[0].take(rows)
        return mask(keys.is_valid()) & ~matching(keys, NULL)

    def key_parts(self, rows: Rows, spec: TableSpec | None = None) -> list[tuple[Rows, Records]]:
        own = np.flatnonzero(self.has_key(rows))
        keys, origin = self._lines[0].take(rows[own]), self.origin[rows[own]]
        return [(own, key_formats.from_text(keys, origin, spec))] if len(own) else []

    @property
    def tables(self) -> Collection[str]:
        return super().tables or ([UNNAMED] if len(self._deletes) else [])

    def parts(self, spec: TableSpec, table: str) -> list[tuple[Rows, Decoded]]:
        """Where events mark their deletes, a null value only repeats one. Otherwise it is all there is of it."""
        parts = super().parts(spec, table)
        if len(self._deletes):
            fix = "Set the transform's delete.tombstone.handling.mode to rewrite, or read the topic as a Kafka source."
            placed = np.full(len(self._deletes), len(self.tables) > 1 or any(part.log for _, part in parts))
            refuse(
                self.origin[self._deletes],
                placed,
                "a tombstone, which has no position, is the only sign of a delete",
                fix,
            )
            parts.append((self._deletes, self.null_values(spec, self._deletes)))
        return parts

    @unlocked_cached_property
    def _deletes(self) -> Rows:
        marked = not isinstance(self.envelope, Debezium) or self.envelope.marks_deletes
        if marked or not self.keyed:
            return np.zeros(0, np.int64)
        keys, _, null = self._lines
        return np.flatnonzero(null & ~matching(keys, NULL))

    @unlocked_cached_property
    def _lines(self) -> tuple[Column, Column, Mask]:
        """Keys, values, and which values are null."""
        text = lines.decoded(self.raw_lines, self.origin)
        plain = (bytewise.first_bytes(text) == ord("{")).all()
        text = text if plain else pc.utf8_ltrim(text, "\ufeff")
        if not self.keyed:
            return text, text, np.zeros(len(text), np.bool_) if plain else matching(text, NULL)
        parts = pc.split_pattern(text, "\t", max_splits=1)
        keys, values = pc.list_element(parts, 0), parts.values.take(parts.offsets.to_numpy()[1:] - 1)
        alone = np.diff(parts.offsets) == 1  # a key whose value is null, or a value that has no key
        cells.refuse_invalid(blank(values, ~alone | ~mask(pc.match_substring_regex(values, r"^\s*\{"))), self.origin)
        event = mask(pc.match_substring_regex(blank(values, ~alone), r'"(__)?op"\s*:'))
        return blank(pc.ascii_trim_whitespace(keys), event), values, matching(values, NULL) | (alone & ~event)


@dataclass(frozen=True)
class AvroBlock(EventBlock):
    encoded: Column
    origin: Origin
    schema: Node
    envelope: Envelope

    def take(self, rows: Rows) -> Self:
        return replace(self, encoded=self.encoded.take(rows), origin=self.origin[rows])

    def groups(self) -> Sequence[Group]:
        records = AvroRecords.of(self.encoded, self.origin, self.schema)
        return [Group(np.arange(len(records)), records, self.envelope)] if len(records) else []
