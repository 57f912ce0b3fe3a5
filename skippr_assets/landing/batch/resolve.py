"""The third stage: changes become whole rows, and those a `Batch`, with one change for each key.

The option `where` is decided here, once, so that each engine's SQL only guards and writes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, tokens, types
from skippr_assets.contract.batch import Batch, SideWrite
from skippr_assets.contract.changes import Changes
from skippr_assets.contract.condition import Undecided, parse_condition, tested_by
from skippr_assets.contract.errors import listing, refusal, suggestion
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.refusals import unfit
from skippr_assets.contract.values import Mask, mask
from skippr_assets.landing.batch import screening
from skippr_assets.landing.batch.admission import refuse_restarted_log
from skippr_assets.landing.batch.inheritance import Inherited, inherit
from skippr_assets.landing.batch.migration import Migrated
from skippr_assets.landing.batch.sequencing import sequence
from skippr_assets.landing.side_tables.erased import ErasedKeys
from skippr_assets.landing.side_tables.scopes import LowWatermarks
from skippr_assets.landing.side_tables.set_aside import SetAside
from skippr_assets.landing.target import Target
from skippr_assets.landing.timeline import Timeline, ascending


@dataclass(frozen=True)
class WholeRows:
    """Changes with a row each. Those that `where` does not match have become deletes."""

    timeline: Timeline
    rows: pa.Table
    filtered: Mask
    late: Mask
    """Changes with gaps that are no newer than what is stored. Their gaps are still null."""
    unsent: Mapping[str, Mask]
    """See `Batch.unsent`."""


@dataclass(frozen=True)
class Resolved:
    target: Target
    changes: Changes
    whole: WholeRows
    batch: Batch
    aside: SetAside | None
    screened: screening.Screened
    low: LowWatermarks


def resolve(migrated: Migrated) -> Resolved:
    target, changes = migrated.target, migrated.changes
    erased = ErasedKeys.of(target)
    aside = SetAside.of(target, migrated.sent, erased) if migrated.sent.rejects or target.state.set_aside else None
    changes, nowhere = sequence(target, changes, (aside.stored, aside.added) if aside else ())
    received = Timeline.of(changes, target.key)
    received = received.filter(~nowhere[received.source])
    refuse_restarted_log(target, changes, received)
    screened = screening.screen(target, changes, received, erased)
    if _needs_absent_columns(migrated, received):
        changes = _with_absent_columns(target, changes)
    changes = _with_former_gaps(target, changes)

    if aside:
        aside.refuse_partial_rows(changes, screened.timeline)
    low = LowWatermarks.of(target, changes)
    whole = _whole_rows(target, changes, screened.timeline, migrated.tested, low)
    batch = _knowing_new_keys(target, changes, _as_batch(target, changes, whole, low, len(received)))
    return Resolved(target, changes, whole, batch, aside, screened, low)


def _needs_absent_columns(migrated: Migrated, timeline: Timeline) -> bool:
    """An engine keeps an absent column by key. That will not do where a whole row is needed, or a key's row changes."""
    target, changes = migrated.target, migrated.changes
    if set(target.values) <= set(changes.rows.column_names):
        return False
    reads_rows = target.keeps_history or target.spec.where or target.state.set_aside or migrated.sent.rejects
    if changes.gaps.whole_rows or reads_rows:
        return True
    return bool(changes.order.truncates or timeline.moved.any() or timeline.revives())


def _with_absent_columns(target: Target, changes: Changes) -> Changes:
    """The table's columns that the batch lacks, as gaps."""
    rows, present = changes.rows, set(changes.rows.column_names)
    absent = [target.columns.field(name) for name in target.values if name not in present]
    for field in absent:
        rows = rows.append_column(field.name, pa.nulls(len(changes), field.type))
    everywhere = {field.name: ~changes.deleted for field in absent if field.name not in target.state.memory.cleared}
    omitted = changes.gaps.omitted if changes.gaps.whole_rows else {**changes.gaps.omitted, **everywhere}
    return replace(changes, rows=rows, gaps=replace(changes.gaps, omitted=omitted))


def _with_former_gaps(target: Target, changes: Changes) -> Changes:
    """A value that was not sent may be in the column that keeps its earlier type."""
    gaps, kept_apart = changes.gaps, target.state.memory.former
    omitted = {
        name: gaps.unsent[origin] | gaps.omitted.get(name, False)
        for name, origin in kept_apart.items()
        if origin in gaps.unsent and name in changes.rows.column_names and name not in target.state.memory.leaving
    }
    return replace(changes, gaps=replace(gaps, omitted={**gaps.omitted, **omitted})) if omitted else changes


def _whole_rows(
    target: Target, changes: Changes, timeline: Timeline, tested: pa.Table | None, low: LowWatermarks
) -> WholeRows:
    nothing = np.zeros(len(timeline), np.bool_)
    split = len(timeline) > 1 and not (np.diff(timeline.source) > 0).all()
    rows = changes.rows.take(timeline.source) if split else ascending(changes.rows, timeline.source)
    inherited = inherit(target, changes, timeline, rows, low) if changes.gaps else Inherited(rows, nothing)
    rows, late, orphans, filtered = inherited.rows, inherited.late, inherited.orphans, nothing
    if tested is not None:
        unknown = {name: cells for name, cells in orphans.items() if target.spec.spelling(name, tested_by(target.spec))}
        _refuse_orphans(target, changes, timeline, unknown)
        filtered = _unmatched(target, changes, timeline, rows, tested, ~timeline.deleted & ~late)
        timeline = replace(timeline, deleted=timeline.deleted | filtered)
    if orphans:  # a change that a later one replaces needs no values, unless history is to show it
        needed = np.full(len(timeline), target.keeps_history)
        needed[timeline.newest()] = True
        _refuse_orphans(target, changes, timeline, {name: cells & needed for name, cells in orphans.items()})
    return WholeRows(timeline, rows, filtered, late, inherited.unsent)


def _knowing_new_keys(target: Target, changes: Changes, batch: Batch) -> Batch:
    """Tell the engine where it need not look for stored rows, as in a table's first copy."""
    state, order = target.state, changes.order
    if state.watermark is None and not state.expected_rows and not state.erased:
        if order.whole_table and len(changes):
            target.remember(first_copy=tokens.span(order.tokens)[0])
        return replace(batch, new_keys=True, low_watermark=None, scoped_watermarks=())
    first_copy = state.memory.first_copy
    if first_copy is not None and state.watermark == first_copy:
        if batch.low_watermark == first_copy:
            return replace(batch, low_watermark=None)
        if order.distinct_keys and len(changes) and tokens.span(order.tokens)[0] == first_copy:
            return replace(batch, new_keys=_has_distinct_keys(target, changes))
    return replace(batch, new_keys=target.spec.append and not (batch.guarded or changes.gaps.omitted))


def _has_distinct_keys(target: Target, changes: Changes) -> bool:
    """As a database vouches for its copy. A declared type could make two of its keys one."""
    return changes.order.distinct_keys and not any(map(target.spec.declared_type, target.key))


def _as_batch(target: Target, changes: Changes, resolved: WholeRows, low: LowWatermarks, received: int) -> Batch:
    state, timeline = target.state, resolved.timeline
    counted = ~resolved.late
    if changes.order.whole_table:  # its end removes the rows that it lacks, so those need no tombstone
        counted &= ~resolved.filtered
    if low:
        counted &= mask(pc.greater_equal(timeline.tokens, low.after(timeline.keys)))
    winners = np.flatnonzero(counted)
    if not _has_distinct_keys(target, changes):
        winners = winners[timeline.filter(counted).newest()]
    gone, live = winners[timeline.deleted[winners]], winners[~timeline.deleted[winners]]
    is_old = state.watermark is not None and bool(pc.any(pc.less_equal(timeline.tokens, state.watermark)).as_py())
    stamped = timeline.keys.append_column(TOKEN, timeline.tokens)
    side = low.writes()
    if len(left := gone[resolved.filtered[gone]]):
        keys = ascending(stamped, left)
        side.append(SideWrite(names.filtered(target.place), keys.select(target.key), keys))
    written = {*resolved.rows.column_names, TOKEN}
    return Batch(
        table=target.place,
        key=target.key,
        upserts=ascending(resolved.rows, live).append_column(TOKEN, ascending(timeline.tokens, live)),
        deletes=ascending(stamped, gone),
        kept=tuple(name for name in target.columns.names if name not in written),
        unsent={name: cells[live] for name, cells in resolved.unsent.items() if cells[live].any()},
        received=received,
        guarded=is_old and not changes.order.overrides,
        ties_win=timeline.scheme.clock,
        revives=timeline.scheme.revives,
        low_watermark=low.of_table if low.of_table != state.low_watermark else None,
        scoped_watermarks=tuple(rows.select([0, 1]) for rows in low.rising()),
        side=tuple(side),
    )


def _unmatched(
    target: Target, changes: Changes, timeline: Timeline, rows: pa.Table, tested: pa.Table, asked: Mask
) -> Mask:
    condition = parse_condition(target.name, target.spec.where or "")
    unmatched, places = np.zeros(len(timeline), np.bool_), np.flatnonzero(asked)
    if not len(places):
        return unmatched
    columns = {}
    for name in condition.columns:
        if spelt := target.spec.spelling(name, tested.column_names):
            columns[name] = tested[spelt].take(timeline.source[places])
        elif spelt := target.spec.spelling(name, rows.column_names):
            columns[name] = ascending(rows[spelt], places)
        else:
            cause = f'where names "{name}", but {changes.origin} has the columns {listing(rows.column_names, 12)}'
            raise refusal(target.name, cause, f"Correct where.{suggestion(name, rows.column_names)}", "config")
    padded = frozenset(name for name in columns if target.spec.spelling(name, changes.inference.padded))
    for name, column in columns.items():
        if column.type == types.TEXT and column.null_count == len(column):  # it may only be waiting as text
            columns[name] = pa.nulls(len(column))
    try:
        unmatched[places] = ~condition.holds(pa.table(columns), padded)
    except Undecided as error:
        records = timeline.source[places[error.rows]].tolist()
        fix = "Fix those records, or use TRY_CAST in where."
        raise unfit(
            target.spec,
            changes,
            target.spec.column_names.lands_as(next(iter(columns))),
            records,
            "makes `where` fail",
            fix,
        ) from error
    return unmatched


def _refuse_orphans(target: Target, changes: Changes, timeline: Timeline, orphans: Mapping[str, Mask]) -> None:
    for name, cells in orphans.items():
        if records := timeline.source[cells & ~timeline.deleted].tolist():
            cause = "was left out as unchanged, but no earlier row has its value"
            fix = "Land the changes before it first, or have the source send whole rows."
            raise unfit(target.spec, changes, name, records, cause, fix)
