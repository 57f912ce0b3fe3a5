"""Rule 8: a value that a change leaves out is that of the row before it, in the batch or in the table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, types
from skippr_assets.contract.changes import Changes
from skippr_assets.contract.condition import tested_by
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.values import Mask, Rows, by_name, mask
from skippr_assets.landing.side_tables import last_deleted
from skippr_assets.landing.side_tables.scopes import LowWatermarks
from skippr_assets.landing.target import Target
from skippr_assets.landing.timeline import Timeline, at, distinct, find


@dataclass(frozen=True)
class Inherited:
    """A timeline's rows, with their gaps filled."""

    rows: pa.Table
    late: Mask
    """Changes with gaps that are no newer than what is stored. Their gaps are still null."""
    orphans: Mapping[str, Mask] = field(default_factory=dict)
    """The gaps that nothing can fill."""
    unsent: Mapping[str, Mask] = field(default_factory=dict)
    """The gaps whose value is in their own key's stored row, and stays there."""


def inherit(target: Target, changes: Changes, timeline: Timeline, rows: pa.Table, low: LowWatermarks) -> Inherited:
    """A parent or a donor is a change by its place in the timeline, a stored row by its place after those, or -1."""
    count, nothing = len(timeline), np.zeros(len(changes), np.bool_)
    unsent, omitted = changes.gaps.unsent, changes.gaps.omitted
    gaps = {name: unsent.get(name, nothing) | omitted.get(name, nothing) for name in rows.column_names}
    gaps = {name: cells[timeline.source] & ~timeline.deleted for name, cells in gaps.items()}
    gaps = {name: cells for name, cells in gaps.items() if cells.any()}
    staying = [name for name in gaps if name in unsent and _can_stay(target, timeline, name)]
    keys = distinct(timeline.keys)
    stored, tombstones = target.rows(keys, [name for name in gaps if name not in staying]), target.tombstones(keys)
    stored_at = find(timeline.keys, stored)
    own_row = np.where(stored_at >= 0, count + stored_at, -1)

    # Replays are no parents: an old full row must not fill the gap of a new partial one.
    replayed = _replayed(timeline, at(stored[TOKEN], stored_at), tombstones, low)
    parent = _parents(timeline, ~replayed, own_row)
    parent_token = at(_joined(timeline.tokens, stored[TOKEN]), parent)
    cuts = [truncate.token for truncate in changes.order.truncates if not truncate.scope]
    if low.sent:
        cuts.append(low.sent.first_after(timeline.keys.append_column(TOKEN, parent_token))[TOKEN])
    for cut in cuts:  # a snapshot's rows have its token, and go on from the stored ones
        parent[mask(pc.and_(pc.greater(timeline.tokens, cut), pc.less(parent_token, cut)))] = -1
    waiting, heirs = last_deleted.waiting(target, timeline)
    parent[heirs & (parent < 0)] = count + len(stored)
    donors = {name: _donors(cells, parent, len(stored) + len(waiting)) for name, cells in gaps.items()}

    at_home = (own_row >= 0) & ~last_deleted.of_last_key(timeline)
    stays = {name: at_home & (donors[name] == own_row) for name in staying}
    stored = _with_values(target, stored, {name: donors[name][~cells] - count for name, cells in stays.items()})
    columns = by_name(rows)
    columns |= {name: at(_joined(rows[name], stored[name], waiting[name]), donors[name]) for name in gaps}
    was_filtered = _was_filtered(target, timeline, tombstones)
    orphans = {
        name: cells & ~replayed & (donors[name] < 0) & (unsent.get(name, nothing)[timeline.source] | was_filtered)
        for name, cells in gaps.items()
    }
    late = replayed & np.logical_or.reduce([np.zeros(count, np.bool_), *gaps.values()])
    return Inherited(pa.table(columns), late, orphans, stays)


def _can_stay(target: Target, timeline: Timeline, column: str) -> bool:
    """Unsent values are large, so they are read only for history, for `where`, or to settle a tie.

    They are also read beside an interval, since DuckDB skips an update in place from one month to 30 days.
    """
    if types.INTERVAL in target.columns.types:
        return False
    return not (target.keeps_history or timeline.scheme.clock or target.spec.spelling(column, tested_by(target.spec)))


def _replayed(timeline: Timeline, row_tokens: pa.ChunkedArray, tombstones: pa.Table, low: LowWatermarks) -> Mask:
    stored = pc.coalesce(row_tokens, at(tombstones[TOKEN], find(timeline.keys, tombstones)))
    has_row, scheme = mask(row_tokens.is_valid()), timeline.scheme
    tie_counts = np.where(has_row, timeline.deleted | scheme.clock, ~timeline.deleted & scheme.revives)
    replayed = mask(pc.less(timeline.tokens, stored)) | (mask(pc.equal(timeline.tokens, stored)) & ~tie_counts)
    return replayed | mask(pc.less(timeline.tokens, low.before(timeline.keys)))


def _donors(gaps: Mask, parent: Rows, stored_rows: int) -> Rows:
    """Follow each gap to its parent, doubling the stride. The last entry stands for "no earlier row"."""
    count = len(gaps)
    donor = np.concatenate([np.where(gaps, parent, np.arange(count)), count + np.arange(stored_rows), [-1]])
    for _ in range(count.bit_length() + 1):
        donor = donor[donor]
    return donor[:count]


def _with_values(target: Target, stored: pa.Table, wanted: Mapping[str, Rows]) -> pa.Table:
    """With these columns, read only for the wanted rows, such as those whose key changes."""
    keys = stored.select(target.key)
    places = np.concatenate([np.zeros(0, np.int64), *wanted.values()])
    values = target.rows(keys.filter(np.isin(np.arange(len(stored)), places)), list(wanted))
    for name in wanted:
        stored = stored.append_column(name, at(values[name], find(keys, values)))
    return stored


def _parents(timeline: Timeline, counted: Mask, stored: Rows) -> Rows:
    """For each counted change, the row it inherits from: a change, a stored row as in `stored`, or -1."""
    by_key, _ = timeline.by_key()
    by_key = by_key[counted[by_key]]
    first, earlier = np.diff(timeline.codes[by_key], prepend=-1) != 0, np.roll(by_key, 1)
    before = np.where(first, stored[by_key], np.where(timeline.deleted[earlier], -1, earlier))
    # A key change sent twice deletes twice, and both deletes must see the row that was there before the first.
    same_token = mask(pc.equal(timeline.tokens.take(by_key), timeline.tokens.take(earlier)))
    repeated = ~first & timeline.deleted[by_key] & timeline.deleted[earlier] & same_token
    parent = np.full(len(timeline), -1)
    parent[by_key] = before[np.maximum.accumulate(np.where(repeated, 0, np.arange(len(by_key))))]
    moved = np.flatnonzero(timeline.moved)
    parent[moved] = parent[moved - 1]
    return parent


def _was_filtered(target: Target, timeline: Timeline, tombstones: pa.Table) -> Mask:
    """The changes to keys that `where` took out. Their earlier values are not null, but unknown."""
    side = names.filtered(target.place)
    if not (len(tombstones) and target.has_side(side)):
        return np.zeros(len(timeline), np.bool_)
    filtered = target.warehouse.matching(side, tombstones, [])
    was_filtered = find(timeline.keys, filtered) >= 0
    moved = np.flatnonzero(timeline.moved)
    was_filtered[moved] = was_filtered[moved - 1]
    return was_filtered


def _joined(*columns: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    parts: Sequence[pa.Array] = [part for column in columns for part in getattr(column, "chunks", [column])]
    return pa.chunked_array(parts, columns[0].type)
