"""What a source may ask the warehouse."""

from collections.abc import Sequence
from datetime import timedelta

from skippr_assets.contract import names
from skippr_assets.contract.errors import Refused
from skippr_assets.contract.phases import Phases
from skippr_assets.contract.state import State, now
from skippr_assets.landing.ownership import ConfigWatch
from skippr_assets.warehouses.warehouse import Warehouse


class WarehouseLedger:
    """It answers from `states` for the tables that were loaded into it, and else from the warehouse."""

    def __init__(self, warehouse: Warehouse, trusted_for: timedelta = timedelta()) -> None:
        """A state that is out of date does no harm, since each batch is checked against the stored position."""
        self.warehouse, self.trusted_for = warehouse, trusted_for
        self.states: dict[str, State | None] = {}
        self.phases, self.watch = Phases(), ConfigWatch()
        self.shadows: dict[str, tuple[str, State | None]] = {}
        """For each table that is being built anew, its shadow's name and state."""
        self._idle: dict[str, tuple[object, str | None]] = {}
        self._loaded_at = now()

    def load(self, tables: Sequence[str]) -> None:
        self.states, self._loaded_at = {}, now()
        try:
            self.states = self.warehouse.states(tables) if tables else {}
        except Refused:
            self.states = {table: self.committed(table) for table in tables}

    def refresh(self, tables: Sequence[str]) -> None:
        """A table that has just taken a batch is not read again."""
        if now() - self._loaded_at >= self.trusted_for or not self.states.keys() >= set(tables):
            busy = {table: state for table in tables if (state := self.states.get(table)) and self._is_recent(state)}
            self.load([table for table in tables if table not in busy])
            self.states |= busy

    def reload(self, tables: Sequence[str]) -> None:
        self.states |= self.warehouse.states(tables)

    def release(self) -> None:
        self.warehouse.release()

    @property
    def identity(self) -> str:
        return self.warehouse.identity

    def has_moved_from(self, identity: str) -> bool:
        return self.warehouse.has_moved_from(identity)

    def state(self, table: str) -> State | None:
        return self.shadows[table][1] if table in self.shadows else self.committed(table)

    def committed(self, table: str) -> State | None:
        if table in self.states:
            return self.states[table]
        try:
            return self.warehouse.describe(table).state
        except Refused:  # the writer refuses this table by itself, which leaves the source's other tables going
            return None

    def positions(self, table: str) -> list[str]:
        if self.state(table) is None:
            return []
        place = self.shadows[table][0] if table in self.shadows else table
        rows = self.warehouse.scan(names.companion(place), ["source_position", "sequence"])
        newest_first = rows.sort_by([("sequence", "descending")]).column(0).drop_null().to_pylist()
        return list(dict.fromkeys(newest_first))[::-1]

    def position(self, table: str) -> str | None:
        state = self.state(table)
        known_for, position = self._idle.get(table, (None, None))
        if position and known_for == _identity(state):
            return position
        return state.source_position if state else None

    def record(self, table: str, shadow: str | None, state: State | None) -> None:
        """What has just been written, to the table or to its shadow."""
        if shadow:
            self.shadows[table] = shadow, state
        else:
            self.shadows.pop(table, None)
            self.states[table] = state

    def forget(self, table: str) -> None:
        """Its shadow is gone, with all that was known of it."""
        for known in (self.shadows, self.states, self._idle):
            known.pop(table, None)

    def pass_over(self, table: str, position: str | None) -> None:
        """The table has no change up to here. That is stored later, for all idle tables at once."""
        self._idle[table] = _identity(self.state(table)), position

    def _is_recent(self, state: State) -> bool:
        return timedelta() <= now() - state.committed_at < self.trusted_for


def _identity(state: State | None) -> object:
    return state and (state.table_id, state.source_position)
