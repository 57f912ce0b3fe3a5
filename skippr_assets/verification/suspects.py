"""The keys whose rows may differ from a live source's, found by digests so that equal rows stay where they are.

Both sides sum their rows' digests by ranges of the key. Only the ranges whose sums differ send a digest for each row,
and where those are many, they are split and summed again first.
"""

import hashlib
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, types
from skippr_assets.contract.changes import Changes, Scope
from skippr_assets.contract.condition import tested_by
from skippr_assets.contract.digests import Dialect
from skippr_assets.contract.healing import Bound, Within
from skippr_assets.landing.timeline import find
from skippr_assets.sources.database.ahead import in_thread
from skippr_assets.sources.source import LiveSource, LiveTable
from skippr_assets.verification.scratch import unequal_keys
from skippr_assets.verification.stored_form import as_read_back, stored_form
from skippr_assets.warehouses.warehouse import Warehouse

SHARES = 2**40
"""How many values a digest can have."""
_DIGEST, _RANGE = "_skippr_digest", "_skippr_range"
_EXPECTED_DIFFERENCES = 100
_FEW_ROWS, _LEAST_TO_SPLIT = 50_000, 50
"""Differing ranges are split again unless they hold fewer rows than these: in all, and each."""
_MOST_SPANS = 500
_OF_NO_COLUMNS = int(hashlib.sha256(b"").hexdigest()[:10], 16)


@dataclass(frozen=True)
class Suspects:
    keys: pa.Table
    """As the table holds them."""
    source_keys: pa.Table
    """The same, as the source does. Null for one that the source was seen not to have."""
    source_rows: int = 0
    fetched: int = 0
    """How many digests of ranges and of rows the source sent."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """With each key once, as the first part to have it gives it. The counts are the first's too."""
        first, *others = [part for part in parts if len(part.keys)] or [cls(pa.table({}), pa.table({}))]
        keys, source_keys = first.keys, first.source_keys
        for part in others:
            is_new = find(part.keys, keys) < 0
            keys = pa.concat_tables([keys, part.keys.filter(is_new).cast(keys.schema)])
            source_keys = pa.concat_tables([source_keys, part.source_keys.filter(is_new).cast(source_keys.schema)])
        return replace(parts[0] if parts else first, keys=keys, source_keys=source_keys)


@dataclass(frozen=True)
class Share:
    """The rows whose key has a digest from `start`, and below `end`."""

    start: int
    end: int


@dataclass(frozen=True)
class _Side:
    """The SQL of one side."""

    place: str
    dialect: Dialect
    column: Callable[[str], str]
    kind: Callable[[str], pa.DataType]
    canonical: Callable[[str], str | None]
    literal: Callable[[int], str] = str
    one_of: Callable[[str, Sequence[int]], str] = lambda value, numbers: f"{value} IN ({', '.join(map(str, numbers))})"

    def digest(self, columns: Sequence[str]) -> str:
        return self.dialect.digest([(self.kind(name), self.canonical(name) or "") for name in columns])


@dataclass(frozen=True)
class _Ranges:
    """An integer key is cut into ranges of one width. Any other is spread by its hash, which no collation affects."""

    key: Sequence[str]
    count: int
    width: int | None

    def split(self, parts: int) -> Self:
        return replace(self, count=self.count * parts, width=self.width and max(self.width // parts, 1))

    def of(self, side: _Side) -> str:
        first = side.column(self.key[0])
        number = (
            f"{first} - MOD({first}, {self.width})" if self.width else f"MOD({side.digest(self.key)}, {self.count})"
        )
        return side.dialect.integer.format(number)

    def among(self, side: _Side, ranges: Sequence[int]) -> str:
        listed = side.one_of(self.of(side), ranges)
        if self.width is None:
            return listed
        # Constant bounds let each engine use its index or its clustering. MOD rounds towards zero.
        step, reach = math.ceil(len(ranges) / _MOST_SPANS), self.width - 1
        spans = ((ranges[at], ranges[at : at + step][-1]) for at in range(0, len(ranges), step))
        bounds = (
            f"{side.column(self.key[0])} BETWEEN {side.literal(max(low - reach * (low <= 0), 1 - 2**63))} "
            f"AND {side.literal(min(high + reach * (high >= 0), 2**63 - 1))}"
            for low, high in spans
        )
        return f"({' OR '.join(bounds)}) AND {listed}"


class Search:
    def __init__(self, warehouse: Warehouse, source: LiveSource, table: LiveTable, stored: pa.Schema) -> None:
        self.warehouse, self.source, self.table, self.stored = warehouse, source, table, stored
        self.spec, self.key = table.spec, table.spec.business_key
        self.spelt = {name: spelt for name in table.columns if (spelt := self.spec.spelling(name, stored.names))}
        self.digester = source.digester if table.has_sql else None
        dialect = table.dialect if table.has_sql else warehouse.dialect
        self.theirs = _Side(table.name, dialect, table.quote, table.columns.__getitem__, table.canonical)
        self.ours = _Side(
            f"{warehouse.qualified(self.spec.name)} AS stored",
            warehouse.dialect,
            lambda name: f"stored.{warehouse.quote(self.spelt[name])}",
            self._kind,
            lambda name: warehouse.canonical(self.ours.column(name), self._kind(name)),
            warehouse.literal,
            warehouse.one_of,
        )
        landing = [name for name in table.columns if not self.spec.drops(name)]
        self.digested = [name for name in landing if self.digester and self._can_digest(name)]
        self.moved = [name for name in landing if name not in self.digested]
        """Columns that only this process can compare, as it must for hashed ones."""

    @property
    def can_ask(self) -> bool:
        """Whether a stored key tells the source's. A hashed one does not, nor does 7 if '007' was declared a number."""
        kinds = {name: self.table.columns[name] for name in self.key}
        return not any(map(self.spec.hides, kinds)) and all(
            self.spec.declared_type(name) in (None, kind) or pa.types.is_integer(kind) for name, kind in kinds.items()
        )

    @property
    def can_share(self) -> bool:
        return set(self.key) <= set(self.digested)

    def can_bound(self, column: str) -> bool:
        """A key that cannot be asked for is taken to be gone, so its row must be in bounds on both sides or neither."""
        if column not in self.digested or not (column in self.key or self.can_ask):
            return False
        kinds = self._kind(column), self.table.columns[column]
        return kinds[0] == kinds[1] or all(map(pa.types.is_integer, kinds))

    def suspects(self, among: Within | Share | Scope | None = None) -> Suspects:
        """Among all rows, if the two sides cannot be narrowed alike."""
        if isinstance(among, Scope):
            tenant = Search(self.warehouse, self.source, self.table.within(among), self.stored)
            return tenant._rows_of(f"{self.ours.column(among.column)} = {self.warehouse.literal(str(among.value))}", "")
        our_part, their_part = self._part(self.ours, among), self._part(self.theirs, among)
        if self.moved or self.spec.where or self.digester is None:
            return self._rows_of(our_part, their_part)
        ranges, source_rows, fetched = self._ranges(our_part), None, 0
        while True:
            differing, theirs = self._differing(ranges, our_part, their_part)
            rows = pc.sum(theirs.column(1), min_count=0).as_py()
            source_rows, fetched = rows if source_rows is None else source_rows, fetched + len(theirs)
            if not differing or 2 * len(differing) > len(theirs):
                break
            our_part += f" AND {ranges.among(self.ours, differing)}"
            their_part += f" AND {ranges.among(self.theirs, differing)}"
            rows_a_range = rows // len(theirs)
            if rows_a_range * len(differing) < _FEW_ROWS or rows_a_range < _LEAST_TO_SPLIT or ranges.width == 1:
                break
            ranges = ranges.split(math.isqrt(rows_a_range))
        suspects = self._rows_of(our_part, their_part) if differing else Suspects(pa.table({}), pa.table({}))
        return replace(suspects, source_rows=source_rows, fetched=suspects.fetched + fetched)

    def _differing(self, ranges: _Ranges, our_part: str, their_part: str) -> tuple[list[int], pa.Table]:
        """The ranges whose sums differ, and the source's sums."""
        assert self.digester is not None
        summing = in_thread(partial(self.digester.integers, self._sums(self.theirs, ranges, their_part)))
        ours = self.warehouse.query(self._sums(self.ours, ranges, our_part))
        theirs = summing.result()
        sums = [set(zip(*(column.to_pylist() for column in side.columns), strict=True)) for side in (ours, theirs)]
        return sorted({number for number, _, _ in sums[0] ^ sums[1] if number is not None}), theirs

    def _part(self, side: _Side, among: Within | Share | None) -> str:
        if isinstance(among, Share) and self.can_share:
            return f"{side.digest(self.key)} BETWEEN {among.start} AND {among.end - 1}"
        if not (isinstance(among, Within) and self.can_bound(among.column)):
            return "TRUE"
        column = side.column(among.column)
        tests = [_in_range(column, *bounds) for bounds in among.ranges]
        return f"({' OR '.join(tests if among.column in self.key else [*tests, f'{column} IS NULL']) or 'FALSE'})"

    def _kind(self, name: str) -> pa.DataType:
        return self.stored.field(self.spelt[name]).type

    def _can_digest(self, name: str) -> bool:
        if name not in self.spelt or self.spec.hides(name):
            return False
        theirs, ours = self.table.columns[name], self._kind(name)
        is_exact = pa.types.is_floating(theirs) == pa.types.is_floating(ours) and types.wider(theirs, ours) is not None
        return is_exact and bool(self.theirs.canonical(name) and self.ours.canonical(name))

    def _ranges(self, where: str) -> _Ranges:
        """As many as keep the sums, and the rows of the ranges that differ, equally few."""
        first = self.ours.column(self.key[0])
        is_number = len(self.key) == 1 and pa.types.is_signed_integer(self.table.columns[self.key[0]])
        bounds = f", MIN({first}) AS least, MAX({first}) AS greatest" if is_number else ""
        (size,) = self.warehouse.query(f"SELECT COUNT(*) AS n{bounds} FROM {self.ours.place} WHERE {where}").to_pylist()
        count = math.isqrt(size["n"] * _EXPECTED_DIFFERENCES) + 1
        span = int(size["greatest"] - size["least"]) if is_number and size["least"] is not None else math.inf
        return _Ranges(self.key, count, int(span // count) + 1 if span < 100 * size["n"] else None)

    def _sums(self, side: _Side, ranges: _Ranges, where: str) -> str:
        return (
            f"SELECT {_RANGE}, COUNT(*) AS n, {side.dialect.integer.format(f'SUM({_DIGEST})')} AS total "
            f"FROM (SELECT {ranges.of(side)} AS {_RANGE}, {side.digest(self.digested)} AS {_DIGEST} "
            f"FROM {side.place} WHERE {where}) AS digests GROUP BY {_RANGE}"
        )

    def _rows_of(self, ours: str, theirs: str) -> Suspects:
        keys, raw = ([f"{letter}{number}" for number in range(len(self.key))] for letter in "kr")
        differing, count = unequal_keys(self._our_rows(ours), self._their_rows(theirs), keys, raw)
        stored = {self.spelt[name]: differing[k].cast(self._kind(name)) for name, k in zip(self.key, keys, strict=True)}
        source_keys = {name: differing[r].cast(self.table.columns[name]) for name, r in zip(self.key, raw, strict=True)}
        return Suspects(pa.table(stored), pa.table(source_keys), count, count)

    def _our_rows(self, where: str) -> Iterator[pa.Table]:
        columns = [name for name in dict.fromkeys([*self.key, *self.moved]) if name in self.spelt]
        listed = ", ".join([*map(self.ours.column, columns), f"{self.ours.digest(self.digested)} AS {_DIGEST}"])
        reader = self.warehouse.stream(f"SELECT {listed} FROM {self.ours.place} WHERE {where}")
        yield self._numbered(pa.table({field.name: pa.nulls(0, field.type) for field in reader.schema}), None)
        yield from (self._numbered(pa.table(batch), None) for batch in reader)

    def _their_rows(self, where: str) -> Iterator[pa.Table]:
        tested = tested_by(self.spec)
        columns = [name for name in self.table.columns if names.spelling(name, [*self.key, *self.moved, *tested])]
        with closing(self._with_digests(columns, where)) as rows:
            for changes in rows:
                form = stored_form(self.spec, changes.without([_DIGEST]), self.stored)
                digests = pc.if_else(form.bad, -1, changes.rows[_DIGEST])
                numbered = self._numbered(form.rows.append_column(_DIGEST, digests), changes.rows.select(self.key))
                yield numbered.filter(form.wanted)

    def _with_digests(self, columns: Sequence[str], where: str) -> Generator[Changes, None, None]:
        if self.digester:
            yield from self.digester.select(self.table, columns, where, {_DIGEST: self.theirs.digest(self.digested)})
            return
        with closing(self.source.rows(self.table, columns)) as batches:
            for changes in batches:
                yield replace(
                    changes, rows=changes.rows.append_column(_DIGEST, pa.repeat(_OF_NO_COLUMNS, len(changes)))
                )

    def _numbered(self, rows: pa.Table, source_keys: pa.Table | None) -> pa.Table:
        """Columns are known by number in the scratch file, so that no name becomes SQL."""
        columns = {f"k{number}": rows[self.spelt[name]] for number, name in enumerate(self.key)}
        if source_keys is not None:
            columns |= {f"r{number}": column for number, column in enumerate(source_keys.columns)}
        for number, name in enumerate([_DIGEST, *self.moved]):
            spelt = self.spelt.get(name, name)
            column = rows[spelt] if spelt in rows.column_names else pa.nulls(len(rows), types.TEXT)
            columns[f"v{number}"] = as_read_back(self.warehouse, column)
        too_wide = [name for name, column in columns.items() if pa.types.is_decimal256(column.type)]
        return pa.table(columns | {name: columns[name].cast(types.TEXT) for name in too_wide})


def _in_range(column: str, start: Bound, end: Bound) -> str:
    """Every engine reads a bound's text as the column's own type."""
    tests = [f"{column} {test} {bound!r}" for test, bound in ((">=", start), ("<", end)) if bound is not None]
    return f"({' AND '.join(tests) or 'TRUE'})"
