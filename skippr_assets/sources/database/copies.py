"""A copy never replaces the log: what the log holds from before the copy's snapshot lands first."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from threading import Event
from typing import Any

from skippr_assets.contract.changes import Changes, HistoryGap, Truncate
from skippr_assets.contract.errors import Refused, SkipprError
from skippr_assets.contract.events import CopyStart
from skippr_assets.contract.phases import Copying, Flowing
from skippr_assets.sources.database import adoption
from skippr_assets.sources.database.assessment import Stale
from skippr_assets.sources.database.conforming import conformed
from skippr_assets.sources.database.copier import Copied, Copier
from skippr_assets.sources.database.delivering import checkpoint, copied, logged
from skippr_assets.sources.database.lineage import CUT_SHORT, Lineage
from skippr_assets.sources.database.parts import (
    Altered,
    End,
    LogReader,
    Lost,
    Position,
    Snapshot,
    Snapshotter,
    Split,
    Splitter,
    Subscription,
    TableCopy,
)
from skippr_assets.sources.database.ranges import planning
from skippr_assets.sources.database.ranges.leading import Lead
from skippr_assets.sources.database.ranges.progress import Gauge
from skippr_assets.sources.source import Delivery, Ledger, Reading

_SLICE_SECONDS = 0.05
"""Streams and ranges take turns of this length."""

log = logging.getLogger(__name__)


def drain(
    reader: LogReader, tables: Sequence[Subscription], until: Any, ledger: Ledger, optional: Sequence[str]
) -> Generator[Delivery, None, tuple[dict[str, Subscription], dict[str, End]]]:
    """Land each table's log as far as it can be read. Gives where each then stands, and what ended those cut short.

    An `optional` table's log also ends at a batch that is refused.
    """
    reached, ends = {one.spec.name: one for one in tables}, dict[str, End]()
    with closing(reader.read(tables, until)) as segments:
        for segment in segments:
            for name, stretch in segment.tables.items():
                if name in ends or ledger.phases.has_stopped(name):
                    continue
                table, refusals = reached[name], list[Refused]()
                stretch = conformed(table, stretch)
                position = table.position if stretch.end else stretch.position
                if table.lineage.is_partial:  # its copy cannot resume once the log has left something open
                    gap = table.lineage.gap or (CUT_SHORT if stretch.doubt or stretch.unlogged else None)
                    table = replace(table, lineage=replace(table.lineage, gap=gap))
                    position = position.with_lineage(table.lineage)
                if stretch.parts:
                    changes = logged(table, stretch.parts, position, ledger)
                    yield Delivery(table.spec, [changes], refusals if name in optional else None)
                reached[name] = replace(table, position=position)
                if end := Lost("a change in its log was refused") if refusals else stretch.end:
                    ends[name] = end
    return reached, ends


class CopyRun:
    """The tables that are being copied, from the first snapshot to the last batch."""

    def __init__(
        self, reader: LogReader, snapshotter: Snapshotter, tables: Sequence[Stale], ledger: Ledger, reading: Reading
    ) -> None:
        self._reader, self._ledger = reader, ledger
        self._tables = {one.spec.name: one for one in tables}
        self._subscriptions = {name: one.subscription for name, one in self._tables.items() if one.subscription}
        self._gaps = {name: one.lineage.gap for name, one in self._subscriptions.items() if one.lineage.gap}
        states = {name: ledger.committed(name) for name in self._tables}
        self._adopted = {one.spec.name for one in tables if adoption.spares_a_copy(one, states[one.spec.name])}

        splitter = snapshotter.splitter
        sizes = splitter.sizes([one.table for one in tables]) if splitter else {}
        self._counts = self._range_counts(splitter, sizes, reading.workers) if splitter else {}
        self._gaps |= {name: CUT_SHORT for name in self._tables if self._resumes(name) and name not in self._counts}
        self.gauge, self._ended = Gauge(sizes), Event()
        self._lead = Lead(splitter, reader.scheme, reading, ledger, self.gauge) if splitter and self._counts else None

        for name, one in self._tables.items():
            log.info("%s: copying it, since %s.", name, one.due.reason)
            ledger.phases[name] = Copying(one.due)
        order = sorted(self._tables, key=lambda name: name not in self._counts)  # so that other workers start early
        copies = snapshotter.copy([self._tables[name].table for name in order], states)
        if splitter and self._counts:
            copies = planning.splitting(copies, splitter, self._counts, order[-1], self._ended)
        self._copier = Copier(adoption.without_rows(copies, self._adopted))

    @property
    def is_done(self) -> bool:
        has_ended = self._copier.is_done and not (self._lead and self._lead.is_busy)
        return has_ended or not any(map(self._is_copying, reversed(self._tables)))

    def close(self) -> None:
        """A table whose copy has not ended is due again."""
        self._ended.set()
        self._copier.close()
        for name in filter(self._is_copying, self._tables):
            self._ledger.phases[name] = self._tables[name].due
        if self._lead:
            self._lead.close()

    def land(self, seconds: float) -> Iterator[Delivery]:
        """What the snapshotter gives within this time."""
        deadline = time.monotonic() + seconds
        try:
            while not self.is_done and time.monotonic() < deadline:
                has_arrivals = yield from self._land_arrivals()
                if self._lead and self._lead.is_busy:
                    if not has_arrivals:
                        self._ledger.release()
                    yield from self._lead.step()
                    for copy, ranges in self._lead.whole():
                        yield from self._end(copy, ranges.first_token)
        except SkipprError as error:
            for name in filter(self._is_copying, self._tables):
                yield Delivery.failing(self._tables[name].spec, error)
        self.gauge.tell()

    def _range_counts(self, splitter: Splitter, sizes: Mapping[str, int], workers: int) -> dict[str, int]:
        """Only the leading sync can land in a shadow."""
        counts = {}
        for name, one in self._tables.items():
            state = self._ledger.state(name)
            is_in_place = state == self._ledger.committed(name) and name not in self._adopted
            if is_in_place and planning.may_split(splitter, one.spec, state):
                count = planning.range_count(sizes.get(name, 0), workers, self._is_first(name))
                counts[name] = max(count, self._resumes(name))
        return {name: count for name, count in counts.items() if count}

    def _is_first(self, table: str) -> bool:
        """Whether it has a key, and holds nothing from before this copy. Only such a copy can resume."""
        return not self._tables[table].spec.append and planning.is_empty(self._ledger.state(table))

    def _resumes(self, table: str) -> bool:
        return (
            table in self._subscriptions and self._subscriptions[table].lineage.is_partial and table not in self._gaps
        )

    def _land_arrivals(self) -> Generator[Delivery, None, bool]:
        """Says whether there were any."""
        arrival = None
        for arrival in self._copier.take(_SLICE_SECONDS):
            match arrival:
                case Snapshot():
                    yield from self._drain(arrival)
                case Copied() if self._is_copying(arrival.copy.table.spec.name):
                    yield from self._land(arrival)
                case Split() if self._is_copying(arrival.copy.table.spec.name):
                    yield from self._split(arrival)
                case (str(name), SkipprError() as error) if self._is_copying(name):
                    yield Delivery.failing(self._tables[name].spec, error)
            for name in [arrival.copy.table.spec.name] if isinstance(arrival, Copied | Split) else self._tables:
                if not self._is_copying(name):
                    self._copier.abandon(name)
            if self.is_done:
                break
        return arrival is not None

    def _is_copying(self, table: str) -> bool:
        return isinstance(self._ledger.phases[table], Copying)

    def _drain(self, snapshot: Snapshot) -> Iterator[Delivery]:
        wanted = [self._subscriptions[name] for name in snapshot.tables if self._needs_its_log(name)]
        if not wanted:
            return
        asked = [
            name for name, one in self._tables.items() if one.due.request or name in self._gaps or self._resumes(name)
        ]
        reached, ends = yield from drain(self._reader, wanted, snapshot.mark, self._ledger, asked)
        self._subscriptions |= reached
        self._gaps |= {name: one.lineage.gap for name, one in reached.items() if one.lineage.gap}
        for name, end in ends.items():
            if not isinstance(end, Altered):
                self._gaps[name] = end.cause
            elif self._is_copying(name):
                self._ledger.phases[name] = self._tables[name].due

    def _needs_its_log(self, table: str) -> bool:
        """It keeps more than the present rows, not all of them are read again, or an erased one may have moved."""
        state, spec = self._ledger.state(table), self._tables[table].spec
        if not (state and self._is_copying(table) and table in self._subscriptions):
            return False
        if table in self._gaps:
            return self._gaps[table] == CUT_SHORT and bool(state.erased) and not spec.append
        return state.needs_every_change(spec) or self._resumes(table)

    def _land(self, batch: Copied) -> Iterator[Delivery]:
        copy, ledger = batch.copy, self._ledger
        table, name = copy.table, copy.table.spec.name
        if batch.rows is None and batch.is_first:
            self._start_again(name)
        elif name in self._adopted:
            yield adoption.beginning(copy, self._whole(copy), self._reader.scheme, ledger)
            self._flow(name)
        elif batch.rows is None:
            yield from self._end(copy, copy.position.token)
        else:
            begun = copy.position.with_lineage(self._unfinished(copy))
            if batch.is_first:
                yield from self._start(copy, begun)
            changes = copied(table, batch.rows, self._reader.scheme, begun.token, copy.time)
            yield Delivery(table.spec, [replace(changes, checkpoint=checkpoint(name, begun, ledger))])
            self.gauge.add(name, changes.rows.nbytes)

    def _split(self, split: Split) -> Iterator[Delivery]:
        copy, name = split.copy, split.copy.table.spec.name
        if split.bounds is None:
            self._start_again(name)
            return
        state = self._ledger.state(name)
        earlier = state.memory.ranges if state and self._resumes(name) else None
        lineage = self._unfinished(copy)
        begun = copy.position.with_lineage(
            replace(lineage, is_partial=True, gap=None) if earlier or self._is_first(name) else lineage
        )
        if earlier:
            log.info("%s: its copy resumes, with %d of %d ranges left.", name, len(earlier.remaining), earlier.count)
        yield from self._start(copy, begun)
        assert self._lead is not None
        yield from self._lead.begin(split, begun, earlier)

    def _end(self, copy: TableCopy, first_token: str) -> Iterator[Delivery]:
        table, name = copy.table, copy.table.spec.name
        nothing = copied(table, Changes.none(), self._reader.scheme, first_token, copy.time)
        order = replace(nothing.order, tokens=None, truncates=(Truncate(first_token, copy.time, ends_snapshot=True),))
        at = checkpoint(name, copy.position.with_lineage(self._whole(copy)), self._ledger)
        yield Delivery(table.spec, [replace(nothing, order=order, checkpoint=at)])
        self.gauge.reach(name, 1)
        self._flow(name)

    def _flow(self, table: str) -> None:
        if self._is_copying(table):
            self._ledger.phases[table] = Flowing()

    def _start_again(self, table: str) -> None:
        log.info("%s: it was altered as its copy began, so that starts again.", table)
        self._ledger.phases[table] = self._tables[table].due

    def _whole(self, copy: TableCopy) -> Lineage:
        table = copy.table
        lineage = Lineage.of(self._tables[table.spec.name].spec, table, table.numbers)
        return replace(lineage, read_at=copy.time.timestamp())

    def _unfinished(self, copy: TableCopy) -> Lineage:
        """The lineage while the copy lands. After a kill, the log is of use only if the table had been whole."""
        name = copy.table.spec.name
        earlier = self._subscriptions.get(name)
        gap = CUT_SHORT if earlier is None or name in self._gaps else None
        may_lack_rows = earlier is None or earlier.lineage.may_lack_rows
        return replace(self._whole(copy), copy_due="its last copy did not finish", may_lack_rows=may_lack_rows, gap=gap)

    def _start(self, copy: TableCopy, begun: Position) -> Iterator[Delivery]:
        """Tell a table that has landed before that a copy is about to replace its rows."""
        table, name = copy.table, copy.table.spec.name
        if name not in self._subscriptions:
            return
        lineage, state, gap = self._subscriptions[name].lineage, self._ledger.state(name), None
        if state and (name in self._gaps or lineage.is_partial):
            read_at = datetime.fromtimestamp(lineage.read_at, UTC) if lineage.read_at else None
            logged_until = None if lineage.is_partial or lineage.gap == CUT_SHORT else state.source_time
            since = max(filter(None, [read_at, logged_until]), default=state.known_until)
            gap = HistoryGap(since, copy.time, self._gaps.get(name, CUT_SHORT))
            if state.needs_every_change(table.spec):
                log.warning("%s: its changes are not known %s.", name, gap)
        key = table.primary_key if table.spec.append else table.key
        at, may_lack_rows = checkpoint(name, begun, self._ledger), lineage.may_lack_rows or bool(gap)
        yield Delivery(table.spec, [CopyStart(copy.time, at, table.columns, key, may_lack_rows, gap)])
