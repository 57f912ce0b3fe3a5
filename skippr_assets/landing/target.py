"""`Target`: a table as it stands while one batch, or one piece of upkeep, is planned for it."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import tenacity

from skippr_assets.contract import names, types
from skippr_assets.contract.batch import Batch, Commit, Growth, SideWrite, Statement
from skippr_assets.contract.errors import ConfigError, Conflict, suggestion
from skippr_assets.contract.state import ADDED_IN_FORMAT_2, FORMAT_VERSION, State
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import no_rows
from skippr_assets.warehouses.warehouse import Warehouse

log = logging.getLogger(__name__)

retrying_conflicts = tenacity.retry(
    retry=tenacity.retry_if_exception_type(Conflict),
    wait=tenacity.wait_random_exponential(multiplier=0.02, max=5),
    stop=tenacity.stop_after_delay(600),
    before_sleep=lambda attempt: log.info("%s Trying again.", attempt.outcome and attempt.outcome.exception()),
    reraise=True,
)


@dataclass
class Target:
    warehouse: Warehouse
    spec: TableSpec
    """With the business key as the table spells it."""
    state: State
    """The companion's newest row, with what has been remembered since. The next commit stores that."""
    columns: pa.Schema
    exists: bool = True

    @classmethod
    def open(cls, warehouse: Warehouse, spec: TableSpec) -> Self:
        """A table that has landed."""
        stored = warehouse.describe(spec.place)
        if stored.state is None or stored.columns is None:
            known = (name for name in warehouse.tables() if not name.startswith(names.PREFIX))
            raise ConfigError(f"{spec.name}: it has not landed in {warehouse.address}.{suggestion(spec.name, known)}")
        spec = spec.model_copy(
            update={"business_key": stored.state.business_key, "remembered": stored.state.memory.naming}
        )
        spec = spec.among([*stored.columns.names, *stored.state.memory.private])
        return cls(warehouse, spec, stored.state, stored.columns)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def place(self) -> str:
        return self.spec.place

    @property
    def keeps_history(self) -> bool:
        return self.state.keeps_history(self.spec)

    @property
    def key(self) -> tuple[str, ...]:
        return self.spec.business_key

    @property
    def has_tenants(self) -> bool:
        return names.SOURCE in self.key

    @property
    def values(self) -> list[str]:
        """The source's columns outside the key."""
        others = {*self.key, names.TOKEN, *self.stamps}
        return [name for name in self.columns.names if name not in others]

    @property
    def stamps(self) -> list[str]:
        """The columns that tell of a row's last writing. See `landing/stamps.py`."""
        of_layout = self.spec.column_names.system_columns
        return [name for name in (names.LOADED_AT, names.BATCH, *of_layout) if name in self.columns.names]

    @property
    def next_batch(self) -> int:
        """The change feed's number for the next commit."""
        assert self.state.memory.feed is not None
        return self.state.memory.feed.base + self.state.sequence + 1

    def exposed(self) -> list[str]:
        """The columns that may still hold what `exclude` or `hash` now keeps out."""
        spec, state, columns = self.spec, self.state, (*self.key, *self.values)
        retired = (*state.memory.cleared, *state.memory.former)
        has_rows = bool(state.watermark or state.expected_rows)
        clear = [name for name in columns if spec.hashes(name) and name.lower() not in state.hashed_columns]
        clear = [name for name in clear if has_rows and spec.reads(name) and name not in retired]
        new = state.unapplied(spec)
        clear += [name for name in self.values if new and has_rows and spec.masks(name, self.columns.field(name).type)]
        return [name for name in columns if name in clear or (spec.excludes(name) and spec.lists(new, name))]

    def keyed(self, more: Mapping[str, pa.DataType] | None = None) -> pa.Schema:
        """The columns of a side table: the key, the token, and these."""
        return pa.schema([*map(self.columns.field, self.key), (names.TOKEN, types.TEXT), *(more or {}).items()])

    def listed(self, columns: Sequence[str]) -> str:
        return ", ".join(map(self.warehouse.quote, columns))

    def same_key(self, one: str, other: str) -> str:
        """A join condition between two aliases."""
        return " AND ".join(f"{one}.{name} = {other}.{name}" for name in map(self.warehouse.quote, self.key))

    def rows(self, keys: pa.Table, columns: Sequence[str] = ()) -> pa.Table:
        """The stored rows of these distinct keys: the key, `columns` and the token."""
        if not (self.exists and len(keys)):
            return no_rows(map(self.columns.field, (*self.key, *columns, names.TOKEN)))
        return self.warehouse.matching(self.place, keys, [*columns, names.TOKEN])

    def tombstones(self, keys: pa.Table) -> pa.Table:
        if not (self.exists and len(keys)):
            return no_rows(self.keyed())
        return self.warehouse.matching(names.tombstones(self.place), keys, [names.TOKEN])

    def count(self) -> int:
        counted = self.warehouse.query(f"SELECT COUNT(*) AS n FROM {self.warehouse.qualified(self.place)}")
        return int(counted.column(0)[0].as_py())

    def remember(self, **fields: Any) -> None:
        self.state = replace(self.state, memory=replace(self.state.memory, **fields))

    def columns_of(self, side: str) -> pa.Schema:
        """Those that a side table has. It may keep some that the table no longer does."""
        return self.warehouse.describe(side).columns or pa.schema([])

    def has_side(self, table: str) -> bool:
        return table in self.state.memory.sides

    def keep_side(self, table: str, columns: pa.Schema) -> bool:
        """Create a side table, or let it follow the table's growth. Says whether there was anything to do."""
        sides, shape = self.state.memory.sides, digest(columns)
        if sides.get(table) == shape:
            return False
        self.warehouse.create_side(table, columns, self.key)
        stored = {field.name: field.type for field in self.columns_of(table)}
        growth = Growth(
            add={field.name: field.type for field in columns if field.name not in stored},
            retype={field.name: field.type for field in columns if stored.get(field.name, field.type) != field.type},
        )
        if growth:
            self.warehouse.alter(table, (), growth)
        self.remember(sides={**sides, table: shape})
        return True

    def updating(
        self, place: str, assignments: Mapping[str, str], rows: str = "TRUE", alias: str = ""
    ) -> list[Statement]:
        """The statements that set these columns, to SQL, in the table or a side table."""
        warehouse = self.warehouse
        table = warehouse.qualified(place) + f" AS {alias}" * bool(alias)
        changes = ", ".join(f"{warehouse.quote(name)} = {value}" for name, value in assignments.items())
        return [
            Statement("update", place, f"UPDATE {table} SET {changes} WHERE ({rows}) AND {part}")
            for part in (warehouse.slices(place, assignments) if assignments else ())
        ]

    def batch(self, statements: Sequence[Statement] = (), side: Sequence[SideWrite] = ()) -> Batch:
        """Work that is no change of a key."""
        nothing = no_rows(self.keyed())
        return Batch(self.place, self.key, nothing, nothing, statements=tuple(statements), side=tuple(side))

    def prepare(self, batch: Batch, **changed: Any) -> Commit:
        """Every write to a table is made here. `changed` are fields of the new state."""
        counted_from = {name: changed[name] for name in ("expected_rows", "changed_sequence") if name in changed}
        return Commit(batch, replace(self.state, **counted_from), replace(self.state.next(), **changed))

    def commit(self, batch: Batch | None = None, **changed: Any) -> State:
        (self.state,) = self.warehouse.commit([self.prepare(batch or self.batch(), **changed)])
        return self.state

    def upgrade(self) -> None:
        """A companion in an earlier format gains the columns that it lacks, and a row that says so."""
        if self.state.format_version < 2:
            self.warehouse.alter(names.companion(self.place), (), Growth(ADDED_IN_FORMAT_2, {}))
        if self.state.format_version < FORMAT_VERSION:
            self.commit(format_version=FORMAT_VERSION)


def digest(columns: pa.Schema) -> str:
    return hashlib.sha256(repr([(field.name, str(field.type)) for field in columns]).encode()).hexdigest()[:12]
