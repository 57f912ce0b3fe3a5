"""Read, commit, acknowledge: the loop that Dagster, the command line and the follower share."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from threading import Lock

from skippr_assets.contract.changes import Changes
from skippr_assets.contract.errors import ConfigError, Overtaken, Refused, SkipprError, WarehouseError
from skippr_assets.contract.phases import Due, Flowing, Gone, Phase, Stopped
from skippr_assets.contract.state import FORMAT_VERSION, State, now
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing.maintenance import concealment, predecessors, pruning, rebuild, renaming, succession
from skippr_assets.landing.ownership import is_anothers, refuse_another_owner
from skippr_assets.landing.run.gathering import gathered, sole_batch
from skippr_assets.landing.run.ledger import WarehouseLedger
from skippr_assets.landing.run.receipt import Receipt
from skippr_assets.landing.run.writer import Writer, apply_together
from skippr_assets.landing.target import retrying_conflicts
from skippr_assets.sources.source import Delivery, LiveSource, Moment, Progress, Source
from skippr_assets.warehouses.threads import at_once
from skippr_assets.warehouses.warehouse import Warehouse

Heal = Callable[["Sync"], None]
"""Mends what the source's log has left out. It is handed in, since comparing lies above this layer."""

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    receipts: dict[str, Receipt]
    """For every table, also one that failed part-way."""
    errors: dict[str, SkipprError] = field(default_factory=dict)
    figures: dict[str, int | float] = field(default_factory=dict)
    """What the source reports of itself, such as its lag."""


def sync(
    warehouse: Warehouse,
    source: Source,
    specs: Sequence[TableSpec],
    run_id: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Outcome:
    """Land what the source has pending. A table that fails stops alone; a source that fails raises."""
    return Sync(WarehouseLedger(warehouse), source, specs, run_id).run(progress)


class Sync:
    """Landing within one session of a source. Each table's phase is in the ledger, which may outlive the session."""

    def __init__(
        self,
        ledger: WarehouseLedger,
        source: Source,
        specs: Sequence[TableSpec],
        run_id: str | None = None,
        heal: Heal = lambda sync: None,
    ) -> None:
        self._heal = heal
        self.ledger, self.source, self.specs, self.run_id = ledger, source, specs, run_id
        self.warehouse, self.phases = ledger.warehouse, ledger.phases
        self._live = source if isinstance(source, LiveSource) else None
        self.writers = {spec.name: Writer(self.warehouse, spec, run_id, self._live, ledger.watch) for spec in specs}
        self.phases.track(self.writers)
        self.phases.together = source.commits_together
        self._reported: dict[str, Phase] = {name: self.phases[name] for name in self.phases.those(Stopped, Gone)}
        self._figures: dict[str, int | float] = {}
        self._open_transaction: dict[str, list[Changes]] = {}
        self._bookkeeping = Lock()
        self._is_group_checked = not source.commits_together

    def run(self, progress: Progress = lambda done, total: None) -> Outcome:
        with self.session():
            self.catch_up(progress)
            self.settle()
        return self.report()

    @contextmanager
    def session(self) -> Iterator[None]:
        """A copy or a rebuild that has not ended with it starts again in the next."""
        with self.source.session(self.warehouse.close):
            try:
                yield
            except SkipprError:
                raise
            except Exception as error:  # its text may quote a row, and so is not stored
                fault = f"The sync ended in an unexpected {type(error).__name__}.\nIts output tells where."
                self.note_errors(dict.fromkeys(self.writers, SkipprError(fault)))
                raise
            finally:
                self.phases.abandon_copies()
                for table in self.writers:
                    self._abandon(table)

    def catch_up(self, progress: Progress) -> None:
        self.step(progress)
        while self.source.has_more():
            self.step(progress)

    def step(self, progress: Progress = lambda done, total: None) -> None:
        """Land what one read of the source gives."""
        if not (self.source.has_more() and self.ledger.states):  # a copy keeps the lock, and knows what it has written
            self.ledger.refresh(list(self.writers))
        self._check_group()
        while True:  # a further round means that another sync has committed, so this ends
            self._open_transaction.clear()
            with closing(self.source.read(self._ready(), self.ledger, progress)) as deliveries:
                for work in gathered(deliveries) if self.warehouse.remote and not self._live else deliveries:
                    if isinstance(work, Moment):
                        self._land_moment(work)
                    elif isinstance(work, Delivery):
                        self._land(work)
                    else:
                        self._land_side_by_side(work)
            if not self.phases.retry(Overtaken):
                return
            self.ledger.load(list(self.writers))

    def settle(self, fresh_for: timedelta = timedelta()) -> None:
        """Heal the tables, record that they were synced, prune them, and let the source forget what has landed.

        A table with nothing to record, whose last sync is no older than `fresh_for`, is left as it is.
        """
        self._conceal()
        self._heal(self)
        moving = [spec for spec in self.specs if self._is_moving(spec.name)]
        self._note({spec.name: note for spec in moving if (note := self._settled(spec, fresh_for))})
        due = [spec for spec in moving if (state := self.ledger.state(spec.name)) and pruning.is_due(spec, state)]
        at_once([partial(self._prune, spec) for spec in due], 1 if self.phases.together else self.warehouse.concurrency)
        self.phases.forgive()
        self._figures = self.source.acknowledge(self.ledger)

    def report(self) -> Outcome:
        """What has happened since the last report."""
        news = [name for name in self.phases.those(Stopped, Gone) if self.phases[name] != self._reported.get(name)]
        errors = {name: error for name in news if (error := self.phases.error(name))}
        outcome = Outcome({name: writer.receipt for name, writer in self.writers.items()}, errors, self._figures)
        self._reported = {name: self.phases[name] for name in self.writers}
        for name, writer in self.writers.items():
            writer.receipt = Receipt(name)
        return outcome

    def note_errors(self, errors: Mapping[str, SkipprError]) -> None:
        """Leave word in the tables, so that `status` and the checks know that they are stuck."""
        if not errors or any(
            error.boundary == "network" and isinstance(error, WarehouseError) for error in errors.values()
        ):
            return
        with suppress(WarehouseError):
            self.ledger.load(list(self.writers))
            own = {name: self._own_state(name) for name in errors}
            states = {name: state for name, state in own.items() if state and not state.memory.departure}
            for name in [name for name, state in states.items() if state.format_version < 2]:  # it has no such column
                del states[name]
                with suppress(Refused):
                    states[name] = Writer(self.warehouse, self.writers[name].spec).apply(Changes.none())
            texts = {name: f"{errors[name].boundary}: {errors[name]}"[:4000] for name in states}
            self._note(
                {name: replace(state, error=texts[name], synced_by=self.run_id) for name, state in states.items()}
            )

    @contextmanager
    def writing(self, table: str) -> Iterator[Writer]:
        """The ledger learns what this block writes. A failure in it stops the table, with its group."""
        writer = self.writers[table]
        before = writer.receipt.state
        try:
            yield writer
        except SkipprError as error:
            with self._bookkeeping:
                self._stop(table, error)
        if writer.receipt.state is not None and writer.receipt.state is not before:
            with self._bookkeeping:
                self._record(writer)

    def _check_group(self) -> None:
        """Before a first copy, and not once all of its tables happen to be busy. One that has landed may carry on."""
        if not self._is_group_checked and (obstacle := self.warehouse.obstacle_to_committing_together(self.specs)):
            if not all(self.ledger.committed(spec.name) for spec in self.specs):
                raise ConfigError(f"{obstacle} Nothing was written.")
            log.warning("%s", obstacle)
        self._is_group_checked = True

    def _prune(self, spec: TableSpec) -> None:
        if self._is_moving(spec.name):
            with self.writing(spec.name) as writer, writer.metered():
                writer.receipt.state = pruning.prune(self.warehouse, spec, self.source.needed_positions)

    def _ready(self) -> list[TableSpec]:
        """The tables to read: those that have not stopped, are this config's, and have no rebuild left half done."""
        self._stop_outdated_tables()
        for spec in self.specs:
            state = self.ledger.committed(spec.name)
            if state and not self.phases.has_stopped(spec.name):
                with self.writing(spec.name) as writer:
                    refuse_another_owner(spec, state)
                    left = state.memory.rebuilding
                    if left and not writer.reshaper.rebuild and (left.is_whole or self._live):
                        writer.receipt.state = rebuild.settle(self.warehouse, spec.name)
            if state is None and spec.listed_as and not self.phases.has_stopped(spec.name):
                with self.writing(spec.name):
                    succession.refuse_new_name(spec, self.ledger.committed(spec.listed_as))
            if succession.is_due(spec, state) and isinstance(self.phases[spec.name], Flowing | Due):
                with self.writing(spec.name) as writer:
                    if not writer.reshaper.rebuild:
                        writer.receipt.state = succession.succeed(self.warehouse, spec, state)
        return [spec for spec in self.specs if not self.phases.has_stopped(spec.name)]

    def _stop_outdated_tables(self) -> None:
        """Those that have landed come first, since they tell whether there is a newer config."""
        for spec in sorted(self.specs, key=lambda spec: self.ledger.committed(spec.name) is None):
            if not self.phases.has_stopped(spec.name):
                with self.writing(spec.name):
                    self.ledger.watch.refuse_outdated(spec, self._own_state(spec.name))

    def _settled(self, spec: TableSpec, fresh_for: timedelta) -> State | None:
        """The state to note for a table, if that is due. One that is not set up commits an empty batch instead."""
        name, state = spec.name, self.ledger.state(spec.name)
        position, receipt = self.ledger.position(name), self.writers[name].receipt
        if (state is None or not self._is_set_up(spec, state)) and isinstance(self.phases[name], Flowing):
            if state or not self.source.has_more():
                with self.writing(name) as writer:  # a table with nothing new is still created
                    writer.apply(Changes.none(position))
            return None
        if state is None:
            return None
        is_stale = state.error or not state.last_sync or now() - state.last_sync >= fresh_for
        is_noted = receipt.state is state and position == state.source_position and not state.error
        is_due = is_stale and (not is_noted or fresh_for)
        note = replace(state, source_position=position, last_sync=now(), error=None, synced_by=self.run_id)
        receipt.state = note if is_due else state
        return note if is_due else None

    def _conceal(self) -> None:
        """Apply later privacy options to each table, and then to the rows that it left under earlier names."""
        for spec in filter(self._has_to_conceal, self.specs):
            with self.writing(spec.name) as writer, writer.metered():
                writer.conceal()
        for spec in (spec for spec in self.specs if (spec.exclude or spec.hash) and self._is_moving(spec.name)):
            if state := self._own_state(spec.name):
                with self.writing(spec.name):
                    for earlier in predecessors.earlier_tables(spec, state, self.ledger.committed):
                        concealed = predecessors.conceal(self.warehouse, spec.name, earlier)
                        self.ledger.record(earlier.link.table, None, concealed)

    def _has_to_conceal(self, spec: TableSpec) -> bool:
        """A database's table must first have followed its source, where the options' names may mean other columns."""
        state = self._own_state(spec.name)
        has_followed = not self._live or isinstance(self.phases[spec.name], Flowing | Gone)
        is_due = state is not None and concealment.is_due(spec, state)
        is_due = is_due and not self.ledger.watch.is_outdated(spec.name)
        return is_due and has_followed and not self.writers[spec.name].reshaper.rebuild

    def _is_moving(self, table: str) -> bool:
        return not (isinstance(self.phases[table], Stopped | Gone) or self.writers[table].reshaper.rebuild)

    def _is_set_up(self, spec: TableSpec, state: State) -> bool:
        memory = state.memory
        is_claimed = spec.owner is None or (memory.owner, memory.source) == (spec.owner, spec.source_name)
        is_current = state.format_version == FORMAT_VERSION and state.last_sync is not None
        has_its_sides = (state.keeps_history(spec), state.keeps_feed(spec)) == (memory.history, bool(memory.feed))
        has_new_options = renaming.is_due(spec, state) or state.outlives_its_where(spec)
        return is_current and is_claimed and has_its_sides and not has_new_options

    def _own_state(self, table: str) -> State | None:
        state = self.ledger.committed(table)
        return None if state and is_anothers(self.writers[table].spec, state) else state

    def _note(self, states: dict[str, State]) -> None:
        if not states or retrying_conflicts(self.warehouse.note)(states):
            self.ledger.states |= states
        else:  # a note is lost if another writer has committed
            self.ledger.load(list(self.writers))

    def _land(self, delivery: Delivery) -> None:
        if not self.phases.has_stopped(delivery.spec.name):
            with self.writing(delivery.spec.name) as writer:
                writer.spec = delivery.spec
                try:
                    writer.land(delivery.batches)
                except Refused as error:
                    if delivery.refusals is None or error.boundary != "source":
                        raise
                    delivery.refusals.append(error)

    def _land_moment(self, moment: Moment) -> None:
        batches = {}
        for spec, changes in moment.changes:
            self.writers[spec.name].spec = spec
            if self.phases.together:
                self._open_transaction.setdefault(spec.name, []).append(changes)
            else:
                batches[spec.name] = changes
        if self.phases.together and moment.ends_transaction:
            batches = {name: Changes.joined(parts) for name, parts in self._open_transaction.items()}
            self._open_transaction.clear()
        batches = {name: changes for name, changes in batches.items() if not self.phases.has_stopped(name)}
        busy = {name: changes for name, changes in batches.items() if _has_work(changes)}
        if self.phases.together:
            self._land_together(busy)
        else:
            self._land_side_by_side([Delivery(self.writers[name].spec, [changes]) for name, changes in busy.items()])
        for name, changes in batches.items():
            if name not in busy and not self.phases.has_stopped(name):
                self.ledger.pass_over(name, changes.checkpoint.position)

    def _land_side_by_side(self, deliveries: Sequence[Delivery]) -> None:
        """Each is of another table. One transaction is cheaper than one for each, but if it fails each tries alone.

        Where a failed transaction would be billed, they take one each, at the same time.
        """
        alone = {one.spec.name: one for one in deliveries if not self.phases.has_stopped(one.spec.name)}
        batches = {name: changes for name, one in alone.items() if (changes := self._sole_batch(one)) is not None}
        if len(batches) > 1 and not self.warehouse.metered:
            for name in batches:
                self.writers[name].spec = alone[name].spec
            with suppress(SkipprError):
                self._commit(batches)
                alone = {name: one for name, one in alone.items() if name not in batches}
        at_once([partial(self._land, one) for one in alone.values()], self.warehouse.concurrency)

    def _sole_batch(self, delivery: Delivery) -> Changes | None:
        """A rebuild from files or topics has more to do between its batches."""
        is_plain = self._live or not self.writers[delivery.spec.name].reshaper.rebuild
        return sole_batch(delivery) if is_plain else None

    def _land_together(self, batches: dict[str, Changes]) -> None:
        try:
            if batches:
                self._commit(batches)
        except SkipprError as error:
            self._stop(next(iter(batches)), error)

    def _commit(self, batches: dict[str, Changes]) -> None:
        apply_together({self.writers[name]: changes for name, changes in batches.items()})
        for name in batches:
            self._record(self.writers[name])

    def _record(self, writer: Writer) -> None:
        rebuilding = writer.reshaper.rebuild
        self.ledger.record(writer.spec.name, rebuilding.shadow if rebuilding else None, writer.receipt.state)

    def _stop(self, table: str, error: SkipprError) -> None:
        self.phases.stop(table, error)
        for name in self.phases.those(Stopped):
            self._abandon(name)

    def _abandon(self, table: str) -> None:
        writer = self.writers[table]
        had_shadow = writer.reshaper.rebuild is not None
        writer.reshaper.abandon(table)
        if had_shadow:
            writer.receipt = Receipt(table, usage=writer.receipt.usage)
            self.ledger.forget(table)


def _has_work(changes: Changes) -> bool:
    return bool(len(changes) or changes.order.truncates or changes.rejects)
