"""`status`: whether all is well, from the companions' newest rows and the source's own figures. No table is scanned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from skippr_assets.contract.errors import SkipprError, command
from skippr_assets.contract.state import State, now
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing.ownership import is_anothers
from skippr_assets.landing.run.ledger import WarehouseLedger
from skippr_assets.sources.source import Backlog, Source
from skippr_assets.warehouses.warehouse import Warehouse

STUCK_AFTER = timedelta(hours=1)
"""Without `fresh_within`: how long changes may wait with no sync."""
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class TableStatus:
    table: str
    state: Literal["current", "following", "behind", "copying", "stuck", "gone", "retired"]
    rows: int | None = None
    last_batch: datetime | None = None
    last_sync: datetime | None = None
    source_time: datetime | None = None
    lag_seconds: float | None = None
    set_aside: int = 0
    error: str | None = None
    mended: int = 0
    """How many rows its syncs have mended in all."""
    copied: float | None = None
    """The share of its ranges that have landed, while it is copied by ranges."""


@dataclass(frozen=True)
class Status:
    tables: list[TableStatus]
    source: Mapping[str, int | float] = field(default_factory=dict)
    source_error: str | None = None

    @property
    def passed(self) -> bool:
        return self.source_error is None and all(table.state not in ("stuck", "gone") for table in self.tables)


def status(warehouse: Warehouse, source: Source, specs: Sequence[TableSpec]) -> Status:
    ledger = WarehouseLedger(warehouse)
    ledger.load([spec.name for spec in specs])
    warehouse.release()  # a follower need not wait while the source answers
    for _ in range(3):
        try:
            backlog, error = source.backlog(specs, ledger), None
        except SkipprError as failure:
            backlog, error = None, str(failure)
        seen = dict(ledger.states)
        if not (backlog and backlog.errors):
            break
        ledger.load(list(seen))  # a sync that moved meanwhile would look like a gap in the log
        warehouse.release()
        if all(ledger.state(name) == seen[name] for name in backlog.errors):
            break
    tables = [table_status(spec, seen[spec.name], backlog) for spec in specs]
    return Status(tables, backlog.figures if backlog else {}, error)


def table_status(spec: TableSpec, state: State | None, backlog: Backlog | None) -> TableStatus:
    """Without a backlog the source is out of reach, and so the lag is not known."""
    name = spec.name
    error = (backlog and backlog.errors.get(name)) or (state and state.failure)
    is_copying = backlog is not None and name in backlog.copies
    if state is None:
        return TableStatus(
            name, "stuck", error=str(error or "It has not landed yet, or its companion is gone or was edited.")
        )
    if is_anothers(spec, state):
        return TableStatus(name, "stuck", error=f"It belongs to {state.memory.owner}.")
    if name in backlog.gone if backlog else state.memory.departure:
        is_retired = state.memory.departure == "retired"
        advice = (
            None
            if is_retired
            else f"It has left the source. If that is as it should be, run {command('retire', name)}."
        )
        facts = state.expected_rows, state.committed_at, state.last_sync, state.source_time
        return TableStatus(name, "retired" if is_retired else "gone", *facts, set_aside=state.set_aside, error=advice)
    is_pending = backlog is None or name in backlog.pending or bool(error) or state.needs_a_sync(spec)
    oldest = backlog.pending.get(name) if backlog else None
    waiting = now() - max(filter(None, [oldest, state.last_sync or state.committed_at]))
    if is_pending and not error and waiting > (spec.fresh_within or STUCK_AFTER):
        error = SkipprError(f"No sync has landed what is pending for {timedelta(seconds=waiting // _SECOND)}.")
    if not error and state.memory.healing.failure:
        error = SkipprError(state.memory.healing.failure)
    flowing: Literal["current", "following", "behind"] = "behind" if is_pending else "current"
    return TableStatus(
        name,
        "stuck" if error else "copying" if is_copying else "following" if state.is_followed else flowing,
        state.expected_rows,
        state.committed_at,
        state.last_sync,
        state.source_time,
        None if backlog is None else lag(state, oldest) if is_pending else 0.0,
        state.set_aside,
        str(error) if error else None,
        state.memory.healing.mended,
        state.memory.ranges.progress if state.memory.ranges else None,
    )


def lag(state: State, oldest_pending: datetime | None) -> float:
    """At most how old the oldest change is that has yet to land."""
    if oldest_pending is not None:
        since = max(oldest_pending, state.source_time or oldest_pending)
    elif state.source_time and state.last_token and (state.last_sync or now()) - state.committed_at < _SECOND / 2:
        since = state.source_time  # the last sign of life is a batch, which may be one of many in a backlog
    else:
        since = state.last_sync or state.committed_at
    return round(max((now() - since).total_seconds(), 0), 1)
