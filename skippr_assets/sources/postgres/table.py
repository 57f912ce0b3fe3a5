"""A configured table as Postgres has it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pyarrow as pa

from skippr_assets.contract import types
from skippr_assets.contract.digests import Dialect
from skippr_assets.contract.values import Column
from skippr_assets.sources.database import table
from skippr_assets.sources.postgres import values
from skippr_assets.sources.postgres.connection import quote


class ColumnType(NamedTuple):
    """A column's type as the catalog and the log both give it, and the built-in type that it comes down to."""

    oid: int
    modifier: int
    base: str
    base_modifier: int
    is_array: bool

    def arrow(self, declared: pa.DataType | None) -> pa.DataType:
        """Postgres spells a value that is declared as text itself."""
        kind = values.arrow_type(self.base, self.base_modifier)
        return types.TEXT if declared == types.TEXT else pa.list_(kind) if self.is_array else kind


@dataclass(frozen=True)
class Partition:
    """One that stands directly under the table."""

    oid: int
    version: str
    """Changes when it, or any partition of its own, is attached or truncated."""
    leaves: frozenset[int]
    bounds: str
    """As SQL spells them."""
    is_unused: bool = field(compare=False)
    """It has no rows, and was never truncated."""


class Label(NamedTuple):
    """Of an enum."""

    type: int
    text: str
    version: str
    """Changes when it is renamed."""
    is_whole_value: bool
    """The column holds the enum itself, and not an array, a range or a composite of it."""


@dataclass(frozen=True)
class Table(table.Table):
    """Its `numbers` are of the columns that are in the log."""

    oid: int
    column_types: Mapping[str, ColumnType]
    highest: int
    """The highest number that a column has had, dropped ones included."""
    generated: Mapping[str, int]
    identity: frozenset[str] | None
    """The columns of its replica identity. None where that is FULL, or each partition has its own."""
    is_partitioned: bool
    is_owned: bool
    ancestors: tuple[int, ...]
    missing_values: Mapping[str, set[str | None]]
    """For a column that was added with a default, what the older rows of each partition hold, as an array's text."""
    altered: str
    files: str
    """One changes when a column is altered, the other when the files are replaced. Both: the rows were rewritten."""
    problems: tuple[str, ...]
    missing_grants: tuple[str, ...]
    """The statements that would let the user read it."""
    hides_rows: bool
    """Row security applies to the user."""
    partitions: tuple[Partition, ...]
    range_column: str | None
    """The one column by whose ranges it is partitioned, if it is."""
    labels: Mapping[str, tuple[Label, ...]]
    """For each column that is read and can hold any."""
    entry: str | None = None
    """Its entry in the publication. A table that left and came back has another, and a gap in its log."""
    publication: str | None = None
    """Changes with the publication's options."""
    shape: str | None = None
    """What the formats before 3 stored of its columns and its entry."""

    dialect = Dialect(
        text="({})::text",
        integer="({})::bigint",
        hash="('x' || encode(substr(sha256(textsend({})), 1, 5), 'hex'))::bit(40)::bigint",
    )

    @property
    def unlogged_columns(self) -> list[str]:
        return list(self.generated)

    @property
    def lasting_id(self) -> int:
        return self.oid

    @property
    def storage(self) -> str:
        partitions = [(one.oid, one.version) for one in self.partitions]
        return digest(self.oid, self.files, self.altered, partitions, sorted(self.labels.items()))

    @property
    def padded(self) -> frozenset[str]:
        return frozenset(
            name for name, kind in self.column_types.items() if kind.base == "bpchar" and not kind.is_array
        )

    def published(self, entry: int, publication: str) -> Self:
        read = [(self.numbers[n], n, *self.column_types[n][:2], kind == types.TEXT) for n, kind in self.columns.items()]
        shape = digest(digest(self.oid, read), entry)
        return replace(self, shape=shape, entry=digest(self.oid, entry), publication=publication)

    def unpublished(self) -> Self:
        return replace(self, shape=None, entry=None, publication=None)

    def fingerprint(self, column: str) -> str:
        landing = self.spec.declared_type(column), self.spec.hides(column)
        return digest(self.column_types[column].oid, str(self.columns[column]), *map(str, landing))[:6]

    def constant(self, column: str, text: str | None) -> Column:
        return values.parse(pa.array([text], types.TEXT), self.columns[column])

    def quote(self, column: str) -> str:
        return quote(column)

    def canonical(self, column: str) -> str | None:
        kind, value, dialect = self.columns[column], quote(column), self.dialect
        # The type's own output, which a cast to text is not. IS NULL would also hold for a composite of nulls.
        text = f'CASE num_nulls({value}) WHEN 0 THEN concat({value}) END COLLATE "C"'
        own = self.column_types[column]
        if pa.types.is_integer(kind) or (own.base in ("text", "varchar") and not own.is_array):
            return f'{value}::text COLLATE "C"'  # the same text, sooner
        if kind in (types.TEXT, types.JSON):
            return text
        if pa.types.is_decimal(kind):
            return f"trim_scale({value})::text"
        if pa.types.is_floating(kind):
            return dialect.floating(f"{value}::float8")
        if pa.types.is_date(kind):
            return f"CASE WHEN isfinite({value}) THEN ({value} - DATE '1970-01-01')::text ELSE {text} END"
        micros = dialect.number(f"extract(epoch FROM {value}) * 1000000")
        # In these years a double has room for every microsecond, and is far quicker than a numeric.
        quick = dialect.number(f"date_part('epoch', {value}) * 1000000")
        moment = (
            f"CASE WHEN {value} BETWEEN '1900-01-01' AND '2040-01-01' THEN {quick} "
            f"WHEN isfinite({value}) THEN {micros} ELSE {text} END"
        )
        return {
            pa.bool_(): f"{value}::int::text",
            pa.binary(): f"encode({value}, 'hex')",
            pa.time64("us"): micros,
            **dict.fromkeys([types.TIMESTAMP, types.TIMESTAMPTZ], moment),
        }.get(kind)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
