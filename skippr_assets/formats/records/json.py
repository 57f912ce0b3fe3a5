"""JSON records, with or without Kafka Connect's `schema` around them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, Mask, Rows, blank, mask
from skippr_assets.formats.faults import BadInput, bad_records, limit_columns, refuse
from skippr_assets.formats.records import cells, digits
from skippr_assets.formats.records.records import Cells, Field, Image, Records

_MOST_CELLS = 200_000_000
_PAYLOAD = '"payload":'


@dataclass
class JsonRecords(Records):
    documents: Column
    origin: Origin
    schema: Field | None = None
    _cells: dict[str, Column] = field(default_factory=dict)
    _objects: dict[str, Column] = field(default_factory=dict)
    _texts: dict[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.documents)

    def take(self, rows: Rows) -> Self:
        if len(rows) == len(self):
            return self

        def taken(columns: Mapping[str, Column]) -> dict[str, Column]:
            return {path: column.take(rows) for path, column in list(columns.items())}

        return replace(
            self,
            documents=self.documents.take(rows),
            origin=self.origin[rows],
            _cells=taken(self._cells),
            _objects=taken(self._objects),
            _texts={},
        )

    def sample(self, row: int) -> Any:
        try:
            return json.loads(self.documents[row].as_py() or "null", parse_int=str)
        except (ValueError, RecursionError):
            return None

    def prefetch(self, texts: Sequence[str], images: Sequence[str] = ()) -> None:
        wanted = {path: cells.CELL for path in texts if path not in self._cells}
        wanted |= {path: cells.OBJECT for path in images if path not in self._objects}
        for path, column in (cells.extract(self.documents, wanted, self.origin) if wanted else {}).items():
            (self._cells if wanted[path] == cells.CELL else self._objects)[path] = column

    def _at(self, path: str) -> Column:
        self.prefetch([path])
        return self._cells[path]

    def text(self, path: str) -> Column:
        if path not in self._texts:
            self._texts[path] = cells.plain(self._at(path))
        return self._texts[path]

    def whole(self) -> Cells:
        return Cells(cells.extract(self.documents, {"": cells.CELL}, self.origin)[""], self.schema)

    def elements(self, path: str) -> Column:
        lists = cells.items(self._at(path))
        return pa.ListArray.from_arrays(lists.offsets, cells.plain(lists.values), mask=lists.is_null())

    def image(self, path: str, only: Collection[str] | None = None) -> Image:
        self.prefetch([], [path])
        maps, count = self._objects[path], len(self)
        present = mask(maps.is_valid())
        if not path:
            refuse(self.origin, ~present & mask(self.documents.is_valid()), "a row is not a JSON object")
        fields, places = self._fields(path), _places(maps, only, self.origin)
        values = maps.items
        return Image(
            {
                name: Cells(values.take(pa.array(rows, mask=rows < 0)), fields.get(name))
                for name, rows in places.items()
            },
            present,
            {name: rows < 0 for name, rows in places.items() if count and rows.min() < 0},
        )

    def _fields(self, path: str) -> dict[str, Field]:
        def inner(schema: Field) -> dict[str, Field]:
            return {part["field"]: part for part in schema.get("fields", ())}

        try:
            return inner(
                reduce(
                    lambda schema, name: inner(schema).get(name, {}), filter(None, path.split(".")), self.schema or {}
                )
            )
        except (LookupError, TypeError, AttributeError) as error:
            raise bad_records(self.origin, np.arange(len(self)), '"schema" is not a Kafka Connect schema') from error


def bare(documents: Column, origin: Origin) -> JsonRecords:
    return JsonRecords(digits.keeping_digits(documents), origin)


def by_schema(documents: Column, origin: Origin) -> list[tuple[Rows, JsonRecords]]:
    """The payloads of `{schema, payload}` records, apart for each schema. Other records stay as they are."""
    wrapped = _is_wrapped(documents)
    if not wrapped.any():
        return [(np.arange(len(documents)), bare(documents, origin))]
    schemas, payloads = _unwrapped(documents, wrapped, origin)
    coded = schemas.fill_null("null").dictionary_encode()
    codes, groups = coded.indices.to_numpy(), []
    for code, schema in enumerate(coded.dictionary.to_pylist()):
        rows = np.flatnonzero(codes == code)
        own = payloads if len(rows) == len(codes) else payloads.take(rows)
        try:
            groups.append((rows, replace(bare(own, origin[rows]), schema=json.loads(schema))))
        except (ValueError, RecursionError) as error:
            raise bad_records(origin, rows, '"schema" is not a Kafka Connect schema') from error
    return groups


def _is_wrapped(documents: Column) -> Mask:
    """A look at the first bytes spares most blocks the slower pattern."""
    starts = pc.unique(pc.binary_slice(documents.view(pa.binary()), 0, 4)).drop_null().to_pylist()
    if all(start[:2] == b'{"' and start[2:] not in (b"sc", b"pa") for start in starts):
        return np.zeros(len(documents), np.bool_)
    return mask(pc.match_substring_regex(documents, r'^\s*\{\s*"(schema|payload)"\s*:'))


def _unwrapped(documents: Column, wrapped: Mask, origin: Origin) -> tuple[Column, Column]:
    """Each record's schema and payload. A schema that comes first is read once, and not again in every record."""
    parts = pc.split_pattern(documents.fill_null(""), _PAYLOAD, max_splits=1)
    heads = pc.list_element(parts, 0).dictionary_encode()
    schemas = pa.array(map(_schema_in, heads.dictionary.to_pylist()), types.TEXT).take(heads.indices)
    tails = pc.ascii_trim_whitespace(parts.values.take(parts.offsets.to_numpy()[1:] - 1))
    quick = wrapped & mask(schemas.is_valid()) & (np.diff(parts.offsets) == 2) & mask(pc.ends_with(tails, "}"))
    payloads = pc.binary_slice(blank(tails, ~quick).view(pa.binary()), 0, -1).view(types.TEXT)
    if quick.all():
        return schemas, payloads
    schemas, payloads = blank(schemas, ~quick), pc.if_else(quick, payloads, documents)
    if (slow := wrapped & ~quick).any():
        image = bare(blank(documents, ~slow), origin).image("")
        slow &= ~image.absent.get("payload", np.full(len(slow), "payload" not in image.columns))
        for name in image.columns.keys() - {"schema", "payload"}:
            slow &= image.absent.get(name, np.zeros_like(slow))
        if slow.any():
            payloads = pc.if_else(slow, image.columns["payload"].values.fill_null("null"), payloads)
            schemas = (
                pc.if_else(slow, image.columns["schema"].values, schemas) if "schema" in image.columns else schemas
            )
    return schemas, payloads


def _schema_in(head: str) -> str | None:
    if not head.rstrip().endswith(","):
        return None
    try:
        record = json.loads(f"{head}{_PAYLOAD}0}}")
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.keys() != {"schema", "payload"}:
        return None
    return json.dumps(record["schema"]) if isinstance(record["schema"], dict | None) else None


def _shared_keys(keys: Column, sizes: Rows) -> list[str] | None:
    """The keys of objects of these sizes, if all that have any have the same ones, in one order and each once."""
    width = int(sizes.max(initial=0))
    if not 0 < width * len(sizes) <= _MOST_CELLS:
        return None
    if not (np.isin(sizes, (0, width)).all() and keys[width:].equals(keys[:-width])):
        return None
    shared: list[str] = keys[:width].to_pylist()
    return shared if len({name.lower() for name in shared}) == width else None


def _places(maps: Column, only: Collection[str] | None, origin: Origin) -> dict[str, Rows]:
    """For each field, where each record has it among the maps' items, or -1. Names match in any letter case."""
    count, sizes = len(maps), np.diff(maps.offsets)
    if (shared := _shared_keys(maps.keys, sizes)) is not None:
        wanted = {name: number for number, name in enumerate(shared) if only is None or name.lower() in only}
        limit_columns(len(wanted), origin)
        firsts = np.cumsum(sizes, dtype=np.int32) - sizes
        return {name: np.where(sizes > 0, firsts + number, -1) for name, number in wanted.items()}
    keys = maps.keys.dictionary_encode()
    spellings: dict[str, str] = {}
    for name in keys.dictionary.to_pylist():
        if only is None or name.lower() in only:
            spellings.setdefault(name.lower(), name)
    limit_columns(len(spellings), origin)
    if len(spellings) * count > _MOST_CELLS:
        raise BadInput(f"the records of {origin} share too few of their fields", "Keep such data in one JSON column.")
    numbers = {name: number for number, name in enumerate(spellings)}
    codes = np.array([numbers.get(name.lower(), len(numbers)) for name in keys.dictionary.to_pylist()], np.int32)
    places = np.full((len(numbers) + 1, count), -1, np.int32)
    places[codes[keys.indices.to_numpy()], np.repeat(np.arange(count), sizes)] = np.arange(len(keys))
    if only is None:
        refuse(origin, (places >= 0).sum(axis=0) != sizes, cells.TWICE, "Remove one of them.")
    return dict(zip(spellings.values(), places, strict=False))
