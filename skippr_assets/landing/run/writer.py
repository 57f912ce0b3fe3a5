"""`Writer`: all that a source delivers for one table. It plans each batch, commits it, and retries a lost race."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from skippr_assets.contract import tokens
from skippr_assets.contract.changes import THIS_BATCH, Changes, Checkpoint, Reject, Truncate
from skippr_assets.contract.errors import BadRows, Overtaken, Refused, counted, refusal, together
from skippr_assets.contract.events import Alteration, Event
from skippr_assets.contract.state import State, now
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing.batch import admission, sharing
from skippr_assets.landing.batch.plan import Plan, plan
from skippr_assets.landing.maintenance import concealment, rebuild, renaming
from skippr_assets.landing.maintenance.reshaping import Reshaper
from skippr_assets.landing.ownership import ConfigWatch
from skippr_assets.landing.run.mending import mended
from skippr_assets.landing.run.receipt import COUNTS, REASONS, Receipt
from skippr_assets.landing.target import retrying_conflicts
from skippr_assets.sources.source import LiveSource
from skippr_assets.warehouses.warehouse import HIDDEN_BILLS, Stored, Warehouse

_FOR_GOOD = (
    "An append table follows no update, so correcting the row would not get past it. "
    "Set `on_bad_row: set_aside`, or declare the column as text under `columns`."
)
_IN_THE_LOG = " If it still stops once the row is right, set `on_bad_row: set_aside` to get past this change."
_RETURNED = (
    "%s: %s landed again, by a change that is later than the erasure. "
    "If that is the same person, run `skippr-assets erase` with --forever."
)

log = logging.getLogger(__name__)


class Writer:
    """Lands changes in one table. `receipt` covers what has committed, also after a failure."""

    def __init__(
        self,
        warehouse: Warehouse,
        spec: TableSpec,
        run_id: str | None = None,
        source: LiveSource | None = None,
        watch: ConfigWatch | None = None,
    ) -> None:
        """A live `source` is asked for the current value of a cell that cannot land."""
        self.warehouse, self.spec, self.run_id, self.source = warehouse, spec, run_id, source
        self.receipt, self.reshaper = Receipt(spec.name), Reshaper(warehouse)
        self._watch = watch or ConfigWatch()
        self._shared: State | None = None
        """The state after its last batch, while other workers may land ranges of the same copy."""

    def land(self, events: Iterable[Event]) -> Receipt:
        """Commit one input, batch by batch. For a snapshot table it is the whole table."""
        if self.spec.snapshot:
            self._land_snapshot(batch for batch in events if isinstance(batch, Changes))
        else:
            self._land_each(events)
        if self.receipt.state is None and not self.source:
            self.apply(Changes.none())
        return self.receipt

    def apply(self, changes: Changes) -> State:
        """Commit the batch whole or not at all. Safe to repeat after a crash."""
        apply_together({self: changes})
        assert self.receipt.state is not None
        return self.receipt.state

    def conceal(self) -> None:
        """Apply a change of `exclude` or `hash` to what is stored."""
        self.receipt.state = concealment.conceal(self.warehouse, self.spec)

    def plan(self, changes: Changes) -> Plan:
        """A value that cannot land is read again from a live source. If that does not help, `on_bad_row` decides."""
        spec, asked = self.reshaper.placed(self.spec), set[tuple[int | None, str | None]]()
        of_other_columns: Sequence[Refused] = ()
        while True:
            if self.source and (new := [one for one in changes.rejects if (one.row, one.column) not in asked]):
                changes = mended(self.source, spec, changes, new)
                asked |= {(one.row, one.column) for one in new}
            if changes.rejects and spec.on_bad_row == "stop":
                firsts = {(one.column, *one.texts): one for one in reversed(changes.rejects)}.values()
                in_order = sorted(firsts, key=changes.rejects.index)
                is_logged = self.source is not None and not changes.order.whole_table
                raise together(
                    [
                        *(refusal(spec.name, one.cause, _fix(spec, one, is_logged)) for one in in_order),
                        *of_other_columns,
                    ]
                )
            try:
                planned = plan(self.warehouse, spec, changes, self._stored(spec, changes), self.reshaper.pairing)
                break
            except BadRows as error:
                rejected = {reject.row for reject in changes.rejects}
                if rejected >= set(error.rows) or (spec.on_bad_row == "stop" and not self._may_mend(error, asked)):
                    raise
                causes = ((row, error.cause_of(row, changes.origin.locate([row]))) for row in error.rows)
                rejects = (
                    Reject(cause, error.fix, row, column=error.column) for row, cause in causes if row not in rejected
                )
                changes, of_other_columns = replace(changes, rejects=(*changes.rejects, *rejects)), error.others
        if planned.commit is None:
            return replace(planned, state=replace(planned.state, last_sync=now(), error=None, synced_by=self.run_id))
        draft = replace(planned.commit.draft, run_id=self.run_id, synced_by=self.run_id)
        return replace(planned, commit=replace(planned.commit, draft=draft))

    def record(self, planned: Plan, state: State) -> None:
        self.receipt.state = state
        if planned.commit is None:
            return
        batch, previous = planned.commit.batch, planned.commit.previous
        moved = (previous.source_position, previous.watermark) != (state.source_position, state.watermark)
        if batch.received or planned.left_out or moved or state.deleted:
            self.receipt.add(state)
        if self._shared and self._shared.table_id == previous.table_id:
            set_aside_before = state.set_aside - planned.left_out["set_aside"]
            self.receipt.add_between(self._shared, replace(previous, set_aside=set_aside_before))
        self._shared = state if state.memory.ranges else None
        self.receipt.left_out += planned.left_out
        counts = ", ".join(f"{getattr(state, name):,} {name}" for name in COUNTS)
        log.info("%s: batch %d: %s.", self.spec.name, state.sequence, counts)
        for reason, count in planned.left_out.items():
            log.warning("%s: %s %s.", self.spec.name, counted(count, "change"), REASONS[reason])
        if planned.returned:
            self.receipt.returned += planned.returned
            log.warning(_RETURNED, self.spec.name, counted(planned.returned, "erased key"))

    @contextmanager
    def metered(self, share: int = 1) -> Iterator[None]:
        """Put on the receipt what the warehouse charges meanwhile, or one of so many equal shares of it."""
        before = dict(self.warehouse.usage())
        try:
            yield
        finally:
            for name, total in self.warehouse.usage().items():
                used = total - before.get(name, 0)
                own = used if name == HIDDEN_BILLS else type(used)(used / share)
                self.receipt.usage[name] = self.receipt.usage.get(name, 0) + own

    def _stored(self, spec: TableSpec, changes: Changes) -> Stored:
        stored = self.warehouse.describe(spec.place)
        sharing.refuse_outdated(spec, changes, stored.state)
        if not spec.shadow:
            self._watch.refuse_outdated(spec, stored.state)
        if stored.state and stored.state.memory.rebuilding:
            rebuild.settle(self.warehouse, spec.name)
            stored = self.warehouse.describe(spec.place)
        state = stored.state if stored.columns is not None and stored.tombstones else None
        if state and renaming.is_due(spec, state):
            self.receipt.state = self.reshaper.rename(self.spec) or self.receipt.state
            stored = self.warehouse.describe(spec.place)
        if state and concealment.is_due(spec, state):
            self.conceal()
            stored = self.warehouse.describe(spec.place)
        if changes.checkpoint.follows not in (None, (stored.state and stored.state.source_position) or ""):
            raise Overtaken(f"{spec.name}: another sync landed these changes first.")
        return stored

    def _may_mend(self, error: BadRows, asked: set[tuple[int | None, str | None]]) -> bool:
        return self.source is not None and not asked >= {(row, error.column) for row in error.rows}

    def _land_each(self, events: Iterable[Event]) -> None:
        for event in events:
            self._reshape(event)
            if not isinstance(event, Changes):
                continue
            try:
                self.apply(event)
            except Refused:
                if len(event.checkpoint.cuts) < 2:
                    raise
                self._land_each(_inputs(event))
            for end in (truncate for truncate in event.order.truncates if truncate.ends_snapshot):
                with self.metered():
                    self.receipt.state = self.reshaper.end_copy(self.spec, end) or self.receipt.state

    def _reshape(self, event: Event) -> None:
        with self.metered():
            if state := self.reshaper.follow(self.spec, event):
                self.receipt.state = state
                self.receipt.batches += isinstance(event, Alteration)

    def _land_snapshot(self, batches: Iterable[Changes]) -> None:
        """Every row lands at one token. The older rows go, and the source's position moves, once all have."""
        token: str | None = None
        last: Changes | None = None
        position = follows = None
        for changes in batches:
            follows = changes.checkpoint.follows if last is None else follows
            position = changes.checkpoint.position or position
            last = changes if len(changes) or last is None else last
            if changes.rejects or len(changes):
                changes = admission.at_one_token(self.spec, changes, token)
                order = replace(changes.order, whole_table=True)
                token = (
                    self.apply(replace(changes, order=order, checkpoint=Checkpoint(follows=follows))).last_token
                    or token
                )
        if last is None:
            return
        if token is None and not self.spec.allow_empty:
            cause = f"the snapshot in {last.origin} is empty, and would remove every row"
            raise refusal(self.spec.name, cause, "If the table really is empty, set allow_empty.")
        # Without a token of its own, an empty snapshot takes the next arrival token.
        end, complete = (
            Changes.none() if token else last,
            Truncate(token or THIS_BATCH, last.order.latest_time, ends_snapshot=True),
        )
        order = replace(end.order, scheme=last.order.scheme or tokens.ARRIVAL, truncates=(complete,), whole_table=True)
        self.apply(replace(end, order=order, checkpoint=Checkpoint(position, follows, cumulative=True)))


@retrying_conflicts
def apply_together(batches: Mapping[Writer, Changes]) -> None:
    """Commit one batch for each of several tables of one warehouse, all or none."""
    plans, warehouse = {}, next(iter(batches)).warehouse
    with warehouse.describing([writer.reshaper.placed(writer.spec).place for writer in batches]):
        for writer, changes in batches.items():
            with writer.metered():
                plans[writer] = writer.plan(changes)
    commits = {writer: planned.commit for writer, planned in plans.items() if planned.commit}
    states = {writer: planned.state for writer, planned in plans.items()}
    with ExitStack() as meters:
        for writer in batches:
            meters.enter_context(writer.metered(len(batches)))
        if commits:
            states |= zip(commits, warehouse.commit(list(commits.values())), strict=True)
        if idle := {
            writer.reshaper.placed(writer.spec).place: state
            for writer, state in states.items()
            if writer not in commits
        }:
            warehouse.note(idle)
    for writer, planned in plans.items():
        writer.record(planned, states[writer])


def _fix(spec: TableSpec, reject: Reject, is_logged: bool) -> str:
    """A change in a database's log stays as it is, and the row's later values cannot always stand in for its own."""
    if not is_logged:
        return reject.fix
    return _FOR_GOOD if spec.append else reject.fix + _IN_THE_LOG


def _inputs(changes: Changes) -> Iterator[Changes]:
    start, follows = 0, changes.checkpoint.follows
    for number, cut in enumerate(changes.checkpoint.cuts):
        part = changes.take(np.arange(start, cut.rows))
        order = replace(part.order, truncates=()) if number else part.order
        yield replace(part, order=order, checkpoint=replace(part.checkpoint, position=cut.position, follows=follows))
        start, follows = cut.rows, follows if follows is None else cut.position
