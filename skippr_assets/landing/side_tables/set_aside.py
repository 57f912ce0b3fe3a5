"""`on_bad_row: set_aside`: records that cannot land wait in a side table, until a later change of their key."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, tokens, types
from skippr_assets.contract.batch import SideWrite, Statement
from skippr_assets.contract.changes import Changes, Reject
from skippr_assets.contract.errors import Refused, refusal
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.refusals import unfit
from skippr_assets.contract.state import now
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Inexact, Mask, blank, by_name, exact, mask, no_rows, python_values
from skippr_assets.landing.columns import apply_options, field_mask, hashed_text
from skippr_assets.landing.keys import texts as key_texts
from skippr_assets.landing.side_tables.erased import ErasedKeys
from skippr_assets.landing.side_tables.scopes import LowWatermarks
from skippr_assets.landing.target import Target
from skippr_assets.landing.timeline import Timeline, at, distinct, find

ID, CAUSE, RECORD, TIME = "_skippr_id", "_skippr_cause", "_skippr_content", "_skippr_set_aside_at"
MOST = 100_000
"""With more bad rows than this, the fault is not theirs, and the table stops."""

_WITHHELD = "It could not land. The cause is no longer kept, since it may have quoted a value that is now private."
_ABOUT = {ID: types.TEXT, CAUSE: types.TEXT, RECORD: types.TEXT, TIME: types.TIMESTAMPTZ}


def without_rejects(changes: Changes) -> tuple[Changes, list[int]]:
    """The changes that can land, and where each stood. Of a key change that cannot, the delete still does."""
    rejected = np.zeros(len(changes), np.bool_)
    rejected[[reject.row for reject in changes.rejects if reject.row is not None]] = True
    changes, previous = replace(changes, rejects=()), changes.previous_key
    if previous is not None and rejected.any():
        columns = by_name(changes.rows)
        known = np.logical_and.reduce([mask(column.is_valid()) for column in previous.columns])
        differs = [~mask(pc.equal(previous[name], columns[name])) for name in previous.column_names]
        moved = rejected & known & np.logical_or.reduce(differs) & ~changes.deleted
        columns |= {name: pc.if_else(moved, previous[name], columns[name]) for name in previous.column_names}
        changes, rejected = replace(changes.with_columns(columns), deleted=changes.deleted | moved), rejected & ~moved
    kept = np.flatnonzero(~rejected)
    return changes.take(kept) if rejected.any() else changes, kept.tolist()


@dataclass
class SetAside:
    """The side table's rows, and those that a batch would add."""

    target: Target
    stored: pa.Table
    added: pa.Table

    @classmethod
    def of(cls, target: Target, changes: Changes, erased: ErasedKeys) -> "SetAside":
        """`changes` are as the source sent them, with their rejects."""
        columns, side = target.keyed(_ABOUT), names.set_aside(target.place)
        stored = no_rows(columns)
        if target.state.set_aside:
            target.keep_side(side, columns)
            stored = target.warehouse.scan(side, columns.names)
        if len(stored) + len(changes.rejects) > MOST:
            cause = f"more than {MOST:,} records would be set aside, the last since {changes.rejects[-1].cause}"
            raise refusal(target.name, cause, changes.rejects[-1].fix)
        added = pa.concat_tables([no_rows(columns), *(_row(target, changes, reject) for reject in changes.rejects)])
        added = added.filter(~erased.keeps_out(added.select(target.key)))
        added = _without_mentions(target, added, erased.stored) if len(erased) and len(added) else added
        return cls(target, stored, added.take(np.unique(find(added.select([ID]), added))))

    def refuse_partial_rows(self, changes: Changes, timeline: Timeline) -> None:
        """A gap would be filled from the row before the one that was set aside, and so with an old value."""
        rows = self._by_token(pa.concat_tables([self.stored, self.added]))
        places = find(timeline.keys, rows)
        places[timeline.moved] = places[np.flatnonzero(timeline.moved) - 1]
        mended = set()
        later = mask(pc.greater_equal(timeline.tokens, at(rows[TOKEN], places)))
        for line in timeline.order[later[timeline.order]]:
            row, content = int(timeline.source[line]), json.loads(rows[RECORD][places[line]].as_py() or "{}")
            for name in () if timeline.deleted[line] or places[line] in mended else self.target.values:
                unsent, omitted = (
                    cells[name][row] if name in cells else False
                    for cells in (changes.gaps.unsent, changes.gaps.omitted)
                )
                if unsent or (omitted and names.spelling(name, content)):
                    cause = "is left out, and the change before it was set aside"
                    raise unfit(self.target.spec, changes, name, [row], cause, "Send the whole row again.")
            if not timeline.deleted[line]:
                mended.add(places[line])

    def write(self, timeline: Timeline, low: LowWatermarks) -> tuple[SideWrite, int]:
        """What becomes of the side table, and how many rows it then has."""
        target, newest = self.target, timeline.newest()
        landed = timeline.keys.append_column(TOKEN, timeline.tokens).take(newest)

        def is_replaced(rows: pa.Table, by: pa.Table, tie: bool = False) -> np.ndarray:
            compare = pc.less_equal if tie else pc.less
            return mask(compare(rows[TOKEN], at(by[TOKEN], find(rows.select(target.key), by))))

        def is_truncated(rows: pa.Table) -> np.ndarray:
            return mask(pc.less(rows[TOKEN], low.after(rows)))

        cleared = is_replaced(self.stored, landed, tie=True) | is_truncated(self.stored)
        keys = distinct(self.added.select(target.key).drop_null())
        stale = is_truncated(self.added) | (find(self.added.select([ID]), self.stored) >= 0)
        for newer in (landed, target.rows(keys), target.tombstones(keys)):
            stale |= is_replaced(self.added, newer)
        write = SideWrite(
            names.set_aside(target.place), self.stored.select([ID]).filter(cleared), self.added.filter(~stale)
        )
        return write, int((~cleared).sum() + (~stale).sum())

    @staticmethod
    def _by_token(rows: pa.Table) -> pa.Table:
        return rows.take(pc.sort_indices(rows[TOKEN]))


def columns_of(target: Target) -> pa.Schema:
    return target.keyed(_ABOUT)


def concealing(target: Target, were_hashed: Sequence[str]) -> list[SideWrite]:
    """The waiting records, as they would have been set aside under today's `exclude` and `hash`."""
    spec, side = target.spec, names.set_aside(target.place)
    if not (target.state.set_aside and (spec.exclude or spec.hash)):
        return []
    target.keep_side(side, columns_of(target))
    stored = target.warehouse.scan(side, columns_of(target).names)
    about = stored.select([TOKEN, ID, CAUSE, RECORD]).to_pylist()
    for one in (one for one in about if one[RECORD] is not None):
        content = None if one[TOKEN] is None else _content(spec, json.loads(one[RECORD]), were_hashed)
        if content != one[RECORD]:
            identity = one[ID] if content is None else _identity(one[TOKEN], content, False)
            one.update({ID: identity, CAUSE: _WITHHELD, RECORD: content})
    rewritten = {name: pa.array([one[name] for one in about], types.TEXT) for name in (ID, CAUSE, RECORD)}
    return [SideWrite(side, distinct(stored.select([ID])), pa.table(by_name(stored) | rewritten))]


def forgetting(target: Target, keys: pa.Table) -> list[SideWrite]:
    """For an erasure of these keys. The records that have them go by another write."""
    if not target.state.set_aside:
        return []
    side = names.set_aside(target.place)
    stored = target.warehouse.scan(side, columns_of(target).names)
    keyless = stored.filter(_is_keyless(target, stored))
    return [SideWrite(side, distinct(keyless.select([ID])), _without_mentions(target, keyless, keys))]


def blanking(target: Target) -> list[Statement]:
    """For where it is not known under which names the records have their private values."""
    warehouse, side = target.warehouse, names.set_aside(target.place)
    sql = f"UPDATE {warehouse.qualified(side)} SET {RECORD} = NULL, {CAUSE} = {warehouse.literal(_WITHHELD)} WHERE TRUE"
    return [Statement("update", side, sql)] if target.has_side(side) else []


def _is_keyless(target: Target, records: pa.Table) -> Mask:
    return np.asarray(np.logical_or.reduce([mask(records[name].is_null()) for name in target.key]), np.bool_)


def _without_mentions(target: Target, records: pa.Table, keys: pa.Table) -> pa.Table:
    """A record whose key could not be read loses its content if one of these keys stands anywhere in that."""
    parts = (text for name in target.key if name in keys.column_names for text in key_texts(keys[name]) if text)
    mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, parts)) or '(?!)'})(?!\w)")
    is_suspect = np.array([bool(mention.search(text or "")) for text in records[RECORD].to_pylist()], np.bool_)
    content = blank(records[RECORD], is_suspect & _is_keyless(target, records))
    return pa.table(by_name(records) | {RECORD: content})


def _content(spec: TableSpec, texts: Mapping[str, str | None], were_hashed: Sequence[str] = ()) -> str:
    def shown(name: str, text: str | None) -> str | None:
        is_clear = text is not None and spec.hashes(name) and not spec.lists(were_hashed, name)
        if text and spec.masks(name, types.JSON):  # a value that does not fit may have fields, whatever its column
            return field_mask(spec).text(text, spec.column_names.origin(name))
        return hashed_text(spec, text or "") if is_clear else text

    kept = {name: shown(name, text) for name, text in texts.items() if not spec.drops(name)}
    return json.dumps(kept, ensure_ascii=False)


def _identity(token: str | None, content: str | None, cause: str | bool) -> str:
    """`cause` is False for a record that has a token."""
    return hashlib.sha256(repr([token, content, cause]).encode()).hexdigest()[:32]


def _row(target: Target, changes: Changes, reject: Reject) -> pa.Table:
    """Under `exclude` and `hash`. A record that could not be taken apart is kept only if nothing in it is private."""
    spec, token, key = target.spec, None, {}
    content = None if spec.exclude or spec.hash or spec.include else reject.raw
    if reject.row is not None:
        one = changes.take(np.array([reject.row]))
        token, key = tokens.span(one.order.tokens)[0], _key(target, one)
        left_out = {name for name, cells in (*one.gaps.unsent.items(), *one.gaps.omitted.items()) if cells[0]}
        texts = {name: _text(one, name) for name in one.rows.column_names if name not in left_out} | dict(reject.texts)
        content = _content(spec, texts)
    identity = _identity(token, content, reject.row is None and reject.cause)
    about = {TOKEN: token, ID: identity, CAUSE: f"{reject.cause}. {reject.fix}", RECORD: content, TIME: now()}
    schema = columns_of(target)
    columns = {field.name: pa.array([about.get(field.name)], field.type) for field in schema}
    return pa.table(columns | key, schema)


def _key(target: Target, one: Changes) -> dict[str, pa.Array]:
    """In the table's types, or nothing if the key is what is wrong."""
    try:
        keys = apply_options(
            target.spec, replace(one.with_columns({n: one.rows[n] for n in target.key}), previous_key=None)
        )
        return {name: exact(keys.rows[name], target.columns.field(name).type) for name in target.key}
    except (Refused, Inexact, KeyError):
        return {}


def _text(one: Changes, name: str) -> str | None:
    column = one.inference.texts.get(name, one.rows[name])
    try:
        text: str | None = exact(column, types.TEXT)[0].as_py()
    except Inexact:
        (value,) = python_values(column)
        return value.hex() if isinstance(value, bytes) else str(value)
    return text
