"""`sync --follow`: a round of landing at every tick, until it is told to stop."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from threading import Event

from skippr_assets.contract.errors import ConfigError, SkipprError, WarehouseError
from skippr_assets.contract.phases import SLOWEST_RECONNECT, backoff
from skippr_assets.contract.state import follower_name
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing.run import heartbeat
from skippr_assets.landing.run.heartbeat import NOTE_EVERY, Heartbeat
from skippr_assets.landing.run.ledger import WarehouseLedger
from skippr_assets.landing.run.sync import Heal, Outcome, Sync
from skippr_assets.sources.source import Source
from skippr_assets.warehouses.warehouse import Warehouse

DISCOVER_SECONDS = 10.0
_LISTING_SECONDS = 0.04
"""For each table, so that listing thousands takes a small part of the time."""
_LONGEST_IDLE_SESSION, _LOOK_FOR_OTHERS_SECONDS = 30.0, 5.0
_SHORTEST_PAUSE = 0.1
"""Left to readers of an embedded file, however far behind the tables are."""

log = logging.getLogger(__name__)


class _Stopped(BaseException):
    """No failure, so nothing on its way is to handle it."""


@dataclass
class Follower:
    warehouse: Warehouse
    list_tables: Callable[[], Sequence[TableSpec]]
    open_source: Callable[[], Source]
    """For the tables that were last listed."""
    every: timedelta
    report: Callable[[Outcome], None]
    stop: Event
    heal: Heal = lambda sync: None
    _specs: Sequence[TableSpec] = ()
    _silence: timedelta | None = None
    """How long idle tables go without a note, if that is longer than usual."""
    _rounds: int = 0
    _failures: int = 0

    def run(self) -> None:
        """It rides out every failure but a config that was wrong from the start."""
        self._ledger = WarehouseLedger(self.warehouse)
        self._name = follower_name(self.every)
        source = None
        while not self.stop.is_set():
            try:
                specs = self.list_tables()
                if source is None or specs != self._specs:
                    self._specs, source = specs, self.open_source()
                    self._take_up_tables()
                sync = Sync(self._ledger, source, self._specs, self._name, self.heal)
                with suppress(_Stopped), sync.session():
                    pause = self._follow(sync)
            except SkipprError as error:
                if isinstance(error, ConfigError) and not self._rounds:
                    raise
                self._failures += 1
                pause = backoff(self._failures, SLOWEST_RECONNECT)
                log.warning("%s\nTrying again in %g s.", error, pause)
                if source is not None:
                    self.warehouse.close()
                    errors = dict.fromkeys((spec.name for spec in self._specs), error)
                    Sync(self._ledger, source, self._specs, self._name).note_errors(errors)
                self.warehouse.close()
            if not self.stop.is_set():
                self.stop.wait(pause)

    def _take_up_tables(self) -> None:
        if obstacle := self.warehouse.obstacle_to_pace(self._specs, self.every):
            log.warning("%s", obstacle)
        choose = heartbeat.interval if self.warehouse.sleeps else heartbeat.pause_for_many
        self._silence = choose(self._specs, self.every)
        self._name = follower_name(max(self.every, self._silence or self.every))  # it tells readers what to expect
        self._ledger.trusted_for = timedelta.max if self.warehouse.sleeps else self._silence or NOTE_EVERY

    def _follow(self, sync: Sync) -> float:
        """Rounds in one session. Gives the seconds until the next is due."""
        list_at, source = time.monotonic() + DISCOVER_SECONDS, sync.source
        self._ledger.load([spec.name for spec in self._specs])
        beat = Heartbeat(self._silence) if self._silence else None
        while True:
            started = time.monotonic()
            self._round(sync, beat)
            ended, is_busy = time.monotonic(), source.has_more()
            due = max(0 if is_busy else started + self.every.total_seconds(), ended + _SHORTEST_PAUSE)
            if (pause := self.warehouse.quota_pause()) > due - ended:
                log.warning("Waiting %.0f s, to stay within the daily quotas of %s.", pause, self.warehouse.address)
                due = ended + pause
            is_long_wait = due - ended > _LONGEST_IDLE_SESSION and not beat  # a new session would wake the warehouse
            if not is_busy and (is_long_wait or source.is_wanted()):
                return due - ended
            if not is_busy and started > list_at:
                if self.list_tables() != self._specs:
                    return due - ended
                list_at = started + max(DISCOVER_SECONDS, _LISTING_SECONDS * len(self._specs))
            while not is_busy and due - time.monotonic() > _LONGEST_IDLE_SESSION:
                if self.stop.wait(_LOOK_FOR_OTHERS_SECONDS) or source.is_wanted():
                    return due - time.monotonic()
            if self.stop.wait(due - time.monotonic()):
                return 0

    def _round(self, sync: Sync, beat: Heartbeat | None) -> None:
        sync.phases.retry()
        try:
            sync.step(self._stop_if_told)
            sync.settle(beat.fresh_for() if beat else NOTE_EVERY)
        finally:
            outcome = sync.report()
            sync.note_errors(outcome.errors)
            self.warehouse.release()
            self.report(outcome)
        self._rounds, self._failures = self._rounds + 1, 0
        if beat:
            beat.observe(outcome.figures)
        if any(isinstance(error, WarehouseError) for error in outcome.errors.values()):
            self.warehouse.close()

    def _stop_if_told(self, done: int, total: int | None) -> None:
        if self.stop.is_set():
            raise _Stopped
