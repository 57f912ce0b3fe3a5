"""The versions that a batch adds to its table's history."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, tokens, types
from skippr_assets.contract.batch import SideWrite
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.state import now
from skippr_assets.contract.values import Column, Mask, Rows, among, by_name, mask
from skippr_assets.landing.batch.resolve import Resolved
from skippr_assets.landing.equality import same_rows
from skippr_assets.landing.side_tables.history import BATCH, CAUSE, CHANGES, IN_ORDER, KIND, ORDINAL, TIME
from skippr_assets.landing.side_tables.scopes import ENDS_SNAPSHOT
from skippr_assets.landing.timeline import Timeline, ascending, at, distinct, find, key_codes


class Versions:
    """The versions that one batch adds."""

    def __init__(self, resolved: Resolved) -> None:
        self.target, self.changes, self.batch, self.whole = (
            resolved.target,
            resolved.changes,
            resolved.batch,
            resolved.whole,
        )
        self.timeline, self.rows, self.time = self.whole.timeline, self.whole.rows, self.changes.order.taken_at or now()
        self.low = resolved.low
        present = set(self.rows.column_names)
        self.compared = [name for name in self.target.values if name in present]

    def writes(self) -> list[SideWrite]:
        timeline, extra = self.timeline, list[pa.Table]()
        new = ~self._repeated()
        if self.changes.order.whole_table:
            new &= ~self.whole.filtered
        if self.target.exists and not self.batch.new_keys:
            if self.batch.guarded:
                new, extra = self._beside_stored(new)
            new &= ~self._unchanged(new)
        rank = np.empty(len(timeline), np.int64)
        rank[timeline.order] = np.arange(len(timeline))
        times = self._times()
        for kind, rows, wanted in (
            ("upsert", self.rows, ~timeline.deleted),
            ("delete", timeline.keys, timeline.deleted),
        ):
            places = np.flatnonzero(new & wanted)
            stamped = ascending(rows, places).append_column(TOKEN, ascending(timeline.tokens, places))
            extra.append(self._dated(stamped, kind, ascending(times, places), rank[places]))
        writes = [rows for rows in (*extra, *self._truncates(), *self._ends_in_scopes(extra)) if len(rows)]
        side = names.versions(self.target.place)
        return [SideWrite(side, add=pa.concat_tables(writes, promote_options="default"))] if writes else []

    def _repeated(self) -> Mask:
        """Changes that the batch holds twice. The later of the two stays."""
        timeline, repeated = self.timeline, np.zeros(len(self.timeline), np.bool_)
        if not len(timeline) or timeline.codes.max() + 1 == len(timeline):
            return repeated
        by_key, first = timeline.by_key()
        later, earlier = by_key[~first], np.roll(by_key, 1)[~first]
        tied = mask(pc.equal(timeline.tokens.take(later), timeline.tokens.take(earlier)))
        later, earlier = later[tied], earlier[tied]
        deletes = timeline.deleted[later]
        alike = (deletes == timeline.deleted[earlier]) & (deletes | self._same(self.rows.take(later), earlier))
        repeated[earlier[alike]] = True
        return repeated

    def _unchanged(self, new: Mask) -> Mask:
        """A snapshot's rows that are as they were. In arrival order every row may be a replay, and counts as one."""
        timeline, snapshot = self.timeline, self.changes.order.snapshot
        by_arrival = timeline.scheme.name in (tokens.ARRIVAL.name, tokens.PARTITION.name)
        states = np.full(len(timeline), by_arrival or self.changes.order.whole_table)
        states |= False if snapshot is None else snapshot[timeline.source]
        unchanged = np.zeros(len(timeline), np.bool_)
        states &= ~self.low.sent.truncates.covers(timeline.keys)
        if not (states & new).any() or any(
            not (cut.ends_snapshot or cut.scope) for cut in self.changes.order.truncates
        ):
            return unchanged
        by_key, first = timeline.by_key()
        places = by_key[first & (states & new & ~timeline.deleted)[by_key]]
        stored = self.target.rows(timeline.keys.take(places), self.compared)
        stored = at(stored, find(timeline.keys.take(places), stored))
        unchanged[places] = mask(pc.less_equal(stored[TOKEN], timeline.tokens.take(places))) & self._same(
            stored, places
        )
        return unchanged

    def _beside_stored(self, new: Mask) -> tuple[Mask, list[pa.Table]]:
        """Leave out replays, and put late changes in their place. Also gives the versions that must close those."""
        target, timeline = self.target, self.timeline
        is_old = mask(pc.less_equal(timeline.tokens, target.state.watermark))
        keys = distinct(timeline.keys.filter(is_old))  # nothing that is stored can tie with or beat any other
        versions, stamped = self._stored_versions(keys, ()), timeline.keys.append_column(TOKEN, timeline.tokens)

        # At a stored version's token, only what would also replace it in the table is new.
        twin_at = find(stamped, versions)
        twin, last_of_tie = at(versions, twin_at), np.zeros(len(timeline), np.bool_)
        last_of_tie[timeline.order[find(stamped, stamped.take(timeline.order))]] = True
        is_compared = timeline.scheme.clock & (twin_at >= 0) & ~self.whole.late
        differs, needs_values = np.zeros(len(timeline), np.bool_), is_compared | self.whole.late
        if needs_values.any():
            whole_versions = self._stored_versions(distinct(timeline.keys.filter(needs_values)), self.compared)
            differs = is_compared & ~self._same(
                at(whole_versions, find(stamped, whole_versions)), np.arange(len(timeline))
            )
        follows_row = mask(pc.equal(twin[KIND], "upsert"))
        replaces = np.where(follows_row, timeline.deleted | differs, ~timeline.deleted & timeline.scheme.revives)
        new = new & ((twin_at < 0) | (last_of_tie & replaces))

        rows, tombstones = target.rows(keys), target.tombstones(keys)
        row_at = find(timeline.keys, rows)
        current = pc.coalesce(at(rows[TOKEN], row_at), at(tombstones[TOKEN], find(timeline.keys, tombstones)))
        current = pc.coalesce(current, self.low.before(timeline.keys))
        beaten = mask(pc.less(timeline.tokens, current))
        # A snapshot's row that added no version is no more new when it comes again.
        again = (row_at >= 0) & mask(pc.equal(timeline.tokens, current)) & ~timeline.deleted & (twin_at < 0)
        new &= ~(again & (not timeline.scheme.clock))
        new &= ~(beaten & mask(pc.less_equal(timeline.tokens, target.state.memory.history_from or "")))
        if (new & self.whole.late).any():
            self._fill_late(whole_versions)

        # The table's row or tombstone may have no version of its own, and would not end a late one.
        ended = at(versions[TOKEN], find(timeline.keys, versions)).fill_null("")
        places = np.flatnonzero(new & beaten & ~timeline.deleted & mask(pc.greater_equal(timeline.tokens, ended)))
        places = places[np.unique(timeline.codes[places], return_index=True)[1]]
        gone = places[row_at[places] < 0]
        return new, [
            self._dated(target.rows(timeline.keys.take(places[row_at[places] >= 0]), self.compared), "upsert"),
            self._dated(timeline.keys.take(gone).append_column(TOKEN, current.take(gone)), "delete"),
        ]

    def _stored_versions(self, keys: pa.Table, values: Sequence[str]) -> pa.Table:
        """The changes of these keys, in order. Values are read only where they are needed, since they may be billed."""
        side = names.versions(self.target.place)
        versions = self.target.warehouse.matching(side, keys, [*values, TOKEN, KIND, BATCH, ORDINAL])
        versions = versions.filter(among(versions[KIND], *CHANGES))
        return versions.take(pc.sort_indices(versions, [(name, "ascending") for name in IN_ORDER]))

    def _fill_late(self, versions: pa.Table) -> None:
        """A late change's gaps take the values of the version before it."""
        timeline, gaps = self.timeline, self.changes.gaps
        both = Timeline(
            timeline.scheme,
            pa.concat_tables([versions.select(self.target.key), timeline.keys]),
            pa.concat_tables([versions.select([TOKEN]), pa.table({TOKEN: timeline.tokens})])[TOKEN],
            np.concatenate([mask(pc.equal(versions[KIND], "delete")), timeline.deleted]),
            np.arange(len(versions) + len(timeline)),
            np.zeros(len(versions) + len(timeline), np.bool_),
        )
        by_key, first = both.by_key()
        for name in {*gaps.unsent, *gaps.omitted}:
            cells = np.logical_or.reduce([part[name] for part in (gaps.unsent, gaps.omitted) if name in part])
            open_ = np.concatenate([np.zeros(len(versions), np.bool_), cells[timeline.source] & self.whole.late])
            donor = np.empty(len(both), np.int64)
            donor[by_key] = by_key[np.maximum.accumulate(np.where(open_[by_key] & ~first, 0, np.arange(len(both))))]
            values = pa.chunked_array([*versions[name].chunks, *self.rows[name].chunks], self.rows[name].type)
            filled = at(values, np.where(both.deleted[donor], -1, donor)[len(versions) :])
            self.rows = self.rows.set_column(self.rows.column_names.index(name), name, filled)

    def _truncates(self) -> list[pa.Table]:
        """A truncate is one row with no key. A snapshot's end is a delete of each row that it lacks."""
        target, truncates = self.target, self.changes.order.truncates
        cuts = [truncate for truncate in truncates if not (truncate.ends_snapshot or truncate.scope)]
        if cuts and target.exists and min(cut.token for cut in cuts) <= (target.state.watermark or ""):
            versions = target.warehouse.qualified(names.versions(target.place))
            known = target.warehouse.query(f"SELECT {TOKEN} FROM {versions} WHERE {KIND} = 'truncate'")
            cuts = [cut for cut in cuts if cut.token not in known[TOKEN].to_pylist()]
        marks = pa.table({TOKEN: pa.array([cut.token for cut in cuts], types.TEXT)})
        rows = [self._dated(marks, "truncate", pa.array([cut.time or self.time for cut in cuts], types.TIMESTAMPTZ))]
        for end in truncates:
            if end.ends_snapshot and not end.scope and end.token == self.batch.low_watermark and target.exists:
                table, token = target.warehouse.qualified(target.place), target.warehouse.literal(end.token)
                keys = f"{target.listed(target.key)}, {token} AS {TOKEN}"
                lacking = target.warehouse.query(f"SELECT {keys} FROM {table} AS stored WHERE stored.{TOKEN} < {token}")
                lacking = lacking.filter(find(lacking.select(target.key), self.timeline.keys) < 0)
                rows.append(self._dated(lacking, "delete", self._repeat(end.time or self.time, len(lacking))))
        for ends in self.low.rising() if target.exists else ():
            ends = ends.filter(ends[ENDS_SNAPSHOT])
            stored = self._in_scopes(target.place, ends, [TOKEN])
            end = ends.take(find(stored.select([ends.column_names[0]]), ends))
            lacks = mask(pc.less(stored[TOKEN], end[TOKEN])) & (find(stored.select(target.key), self.timeline.keys) < 0)
            rows.append(self._ended(stored.filter(lacks), end.filter(lacks)))
        return rows

    def _ends_in_scopes(self, added: Sequence[pa.Table]) -> list[pa.Table]:
        """A scope's truncate is a delete of each version that it ends, so the views need not know of scopes."""
        cuts = (self.low.stored + self.low.sent).truncates
        if not cuts:
            return []
        target, side, about = self.target, names.versions(self.target.place), [*IN_ORDER, KIND, CAUSE]
        new = pa.concat_tables([rows.select([*target.key, *IN_ORDER, KIND]) for rows in added])
        new = new.append_column(CAUSE, pa.nulls(len(new), types.TEXT))
        late = distinct(new.select(target.key).filter(cuts.first_after(new)[TOKEN].is_valid()))
        parts = [new.filter(self.low.sent.truncates.covers(new) | (find(new.select(target.key), late) >= 0))]
        if target.exists:
            parts += [
                self._in_scopes(side, rows.select([name]), about) for name, rows in self.low.sent.truncates.latest()
            ]
            parts += [target.warehouse.matching(side, late, about)] if len(late) else []
        versions = pa.concat_tables([rows.select(new.column_names).cast(new.schema) for rows in parts])
        versions = distinct(versions.filter(among(versions[KIND], *CHANGES)))
        versions = versions.sort_by([(name, "ascending") for name in (*target.key, *IN_ORDER)])

        codes = key_codes(versions.select(target.key))
        following = at(versions, np.where(np.diff(codes, append=-1) == 0, np.arange(1, len(versions) + 1), -1))
        cut = cuts.first_after(versions)
        is_ended = mask(pc.less(following[TOKEN], cut[TOKEN]))
        is_ended |= mask(pc.equal(following[TOKEN], cut[TOKEN])) & mask(following[CAUSE].is_valid())
        ends = mask(pc.equal(versions[KIND], "upsert")) & mask(cut[TOKEN].is_valid()) & ~is_ended
        deletes = self._ended(versions.filter(ends), cut.filter(ends), ordinal=-1)
        return [deletes.append_column(CAUSE, pa.repeat("truncate", len(deletes)))]

    def _in_scopes(self, table: str, scopes: pa.Table, columns: Sequence[str]) -> pa.Table:
        """The key and these columns of the stored rows in these scopes, whose values are in the first column."""
        others = [name for name in self.target.key if name != scopes.column_names[0]]
        return self.target.warehouse.matching(table, scopes.select([0]), [*others, *columns])

    def _ended(self, keys: pa.Table, cuts: pa.Table, ordinal: int = 0) -> pa.Table:
        """A delete of each key, at the token and the time of its cut."""
        times = cuts[TIME].fill_null(pa.scalar(self.time, types.TIMESTAMPTZ))
        stamped = keys.select(self.target.key).append_column(TOKEN, cuts[TOKEN])
        return self._dated(stamped, "delete", times, np.full(len(keys), ordinal))

    def _times(self) -> Column:
        """The source's, where it has them. Otherwise the batch's own."""
        times = self.changes.order.times
        if times is None:
            return self._repeat(self.time, len(self.timeline))
        return times.take(self.timeline.source).fill_null(pa.scalar(self.time, types.TIMESTAMPTZ))

    def _dated(self, rows: pa.Table, kind: str, times: Column | None = None, ordinals: Rows | None = None) -> pa.Table:
        about = {
            KIND: pa.repeat(kind, len(rows)),
            TIME: self._repeat(self.time, len(rows)) if times is None else times,
            BATCH: pa.repeat(self.target.state.sequence + 1, len(rows)),
            ORDINAL: np.zeros(len(rows), np.int64) if ordinals is None else ordinals,
        }
        return pa.table(by_name(rows) | about)

    def _same(self, others: pa.Table, places: Rows) -> Mask:
        warehouse, rows = self.target.warehouse, self.rows.take(places)
        if warehouse.keeps_json_text:
            rows, others = _json_as_text(rows), _json_as_text(others)
        return same_rows(rows, others, self.compared, warehouse.keeps_null_lists)

    @staticmethod
    def _repeat(time: datetime, count: int) -> Column:
        return pa.repeat(pa.scalar(time, types.TIMESTAMPTZ), count)


def _json_as_text(rows: pa.Table) -> pa.Table:
    columns = by_name(rows).items()
    return pa.table({name: one.cast(types.TEXT) if one.type == types.JSON else one for name, one in columns})
