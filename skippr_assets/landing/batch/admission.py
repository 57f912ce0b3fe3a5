"""Whether a batch may enter a table: its key, its scheme and its place in the source's log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import names, tokens, types
from skippr_assets.contract.changes import THIS_BATCH, Changes
from skippr_assets.contract.errors import ConfigError, listing, refusal
from skippr_assets.contract.refusals import anew, bad_rows, changed_setting, mixed_hashes, refuse_collisions, required
from skippr_assets.contract.state import State
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import by_name, mask
from skippr_assets.landing.columns import covering, refuse_escaping_columns, salt_fingerprints
from skippr_assets.landing.side_tables.set_aside import without_rejects
from skippr_assets.landing.target import Target
from skippr_assets.landing.timeline import Timeline, at, distinct, find
from skippr_assets.warehouses.warehouse import Stored

_SECOND = 10**6
_LONG_TRANSACTION = 600 * _SECOND


@dataclass(frozen=True)
class Admitted:
    """A batch that belongs in its table, under the table's names and with a token for every change."""

    spec: TableSpec
    sent: Changes
    """With its rejects."""
    changes: Changes
    """Without them."""
    places: Sequence[int]
    """Where each of `changes` stands in `sent`."""


def admit(address: str, spec: TableSpec, changes: Changes, stored: Stored) -> Admitted:
    _refuse_foreign_or_broken(address, spec.name, stored)
    seen = (*stored.state.memory.private, *stored.state.hashed_columns) if stored.state else ()
    spec, changes = in_table_names(spec, changes, stored.state)
    spec = covering(spec.among([*changes.rows.column_names, *seen]), stored.state, changes.former)
    spec, sent = _as_the_table_spells(
        spec, changes, stored.state, [] if stored.columns is None else stored.columns.names
    )
    changes, places = without_rejects(sent) if sent.rejects else (sent, range(len(sent)))
    return Admitted(spec, sent, changes, places)


def in_table_names(spec: TableSpec, changes: Changes, state: State | None) -> tuple[TableSpec, Changes]:
    """From here on, columns have the names that `rename` and `naming` give them. The spec knows both."""
    spec = spec.remembering(state.memory.naming) if state and (state.sequence or state.last_sync) else spec
    naming, sent = spec.column_names, [name for name in changes.rows.column_names if name not in changes.former]
    earlier = () if spec.is_from_database else (one for one in naming.origins.values() if not names.spelling(one, sent))
    refuse_collisions(spec, [*earlier, *sent], changes.origin)
    naming = naming.knowing(sent)
    return spec.remembering(naming), changes.renamed(naming.lands_as)


def _refuse_foreign_or_broken(address: str, table: str, stored: Stored) -> None:
    state = stored.state
    if state is None and stored.columns is not None:
        cause = f"{address} has a table of this name that skippr-assets did not create"
        fix = "Take it over with `skippr-assets adopt`, or land under another name."
    elif state is None and stored.tombstones is not None:
        cause, fix = "its tombstones are there, but the table is gone", "Start it again with `skippr-assets reset`."
    elif state is None or (state.sequence == 0 and state.last_sync is None):
        return  # not created yet, or its creation was cut short
    elif stored.columns is None:
        cause = "its order-token companion is there, but the table is gone"
        fix = "Restore the table, or start it again with `skippr-assets reset`."
    elif stored.tombstones is None or names.TOKEN not in stored.columns.names:
        cause = "its tombstone table or its token column is gone, so a replay could no longer be recognised"
        fix = "Restore it, or accept the loss with `skippr-assets adopt`."
    else:
        return
    raise refusal(table, cause, fix, "contract")


def _as_the_table_spells(
    spec: TableSpec, changes: Changes, state: State | None, columns: Sequence[str]
) -> tuple[TableSpec, Changes]:
    stored = {name.lower(): name for name in columns}
    changes = changes.renamed(lambda name: stored.get(name.lower(), name))
    key = spec.business_key or (state.business_key if state else ())
    of_tenants = [names.SOURCE] if names.SOURCE in key and spec.is_from_database else []
    key = (*of_tenants, names.RECORD) if spec.append else key
    if not key:
        raise ConfigError(f"{spec.name}: it has no business_key. Name the columns that identify a row.")
    known = [*columns, *changes.rows.column_names]
    key = tuple(spec.spelling(name, known) or spec.column_names.lands_as(name) for name in key)
    spec = spec.model_copy(update={"business_key": key})
    for name in filter(spec.excludes, key):
        cause = f'its key "{name}" fits exclude, and a key cannot be left out'
        raise refusal(spec.name, cause, f'Add "{name}" to hash, or correct exclude.', "config")
    for name in changes.rows.column_names:
        if name in spec.column_names.system_columns and not spec.excludes(name):
            raise refusal(spec.name, f'{changes.origin} has "{name}", a column that `layout` writes', "Exclude it.")
        if name.lower().startswith(names.PREFIX) and not (spec.excludes(name) or name in of_tenants):
            cause = f'column "{name}" of {changes.origin} starts with {names.PREFIX}, which is reserved'
            raise refusal(spec.name, cause, "Rename or exclude it.")
    refuse_escaping_columns(spec, changes, state, columns, changes.rows.column_names)
    if state:
        _refuse_another_table(spec, changes, state, columns)
    sequence = state.sequence + 1 if state else 1
    changes = _with_tokens(changes, sequence)
    return spec, _with_record_ids(changes, sequence) if spec.append else changes


def at_one_token(spec: TableSpec, changes: Changes, token: str | None) -> Changes:
    """A batch of a snapshot, whose earlier batches landed at `token`."""
    order = changes.order
    if order.tokens is None or not len(changes):
        return (
            changes if token is None else replace(changes, order=replace(order, tokens=pa.repeat(token, len(changes))))
        )
    others = np.flatnonzero(mask(pc.not_equal(order.tokens, token or order.tokens[0].as_py())))
    if len(others):
        cause = f"a snapshot lands at one token, but the token differs in {changes.origin.locate(others.tolist())}"
        fix = "Order snapshots by a column with one value, such as the time of the export, or by nothing."
        raise refusal(spec.name, cause, fix)
    return changes


def with_whole_keys(spec: TableSpec, changes: Changes) -> Changes:
    if not len(changes):
        missing = {name: pa.nulls(0) for name in spec.business_key if name not in changes.rows.column_names}
        return changes.with_columns(missing | by_name(changes.rows))
    for name in spec.business_key:
        column = required(spec, changes.rows, changes.origin, name, "business_key")
        plain = not pa.types.is_nested(column.type) and types.normal(column.type) not in (types.JSON, types.INTERVAL)
        if not (plain or spec.spelling(name, spec.columns) or spec.hashes(name)):
            cause = f'business key "{name}" is {types.name(column.type)} in {changes.origin}'
            raise refusal(spec.name, cause, "A key is made of plain values: declare it as text under `columns`.")
        if null := np.flatnonzero(mask(column.is_null(nan_is_null=True))).tolist():
            fix = "Fix those records, or correct business_key."
            raise bad_rows(spec, changes, null, f'business key "{name}" is null', fix)
    if changes.order.tokens is not None and changes.order.tokens.null_count:
        null = np.flatnonzero(mask(changes.order.tokens.is_null())).tolist()
        raise bad_rows(spec, changes, null, f"{names.TOKEN} is null", "Fix those records.")
    if spec.append and changes.deleted.any():
        deletes = np.flatnonzero(changes.deleted).tolist()
        raise bad_rows(spec, changes, deletes, "a delete has no row to remove under `append`", "Set business_key.")
    return changes


def refuse_restarted_log(target: Target, changes: Changes, timeline: Timeline) -> None:
    """A replay has an old position and an old time. An old position with a time later than any comes from another log.

    For one key a second is proof. Between keys, a long transaction can make it look so.
    """
    state, times = target.state, changes.order.times
    if times is None or timeline.scheme.clock or changes.order.checked or not len(timeline):
        return
    if (np.diff(timeline.order) > 0).all() and timeline.tokens[0].as_py() >= (state.watermark or ""):
        return
    micros = np.asarray(times.take(timeline.source).cast(pa.int64()).fill_null(0))
    stored_time = pa.scalar(state.source_time, types.TIMESTAMPTZ).value or 0
    latest = np.maximum.accumulate(np.concatenate([[stored_time], micros[:-1]]))
    ahead = np.where(latest > 0, micros - latest, 0)

    rank = np.empty(len(timeline), np.int64)
    rank[timeline.order] = np.arange(len(timeline))
    below = (rank < np.maximum.accumulate(rank)) | mask(pc.less(timeline.tokens, state.watermark or ""))
    restarted = below & (ahead > _LONG_TRANSACTION)
    if (suspects := below & (ahead > _SECOND)).any():
        winner = timeline.newest()[find(timeline.keys, timeline.keys.take(timeline.newest()))]
        restarted |= suspects & (winner < np.arange(len(timeline)))
        keys = distinct(timeline.keys.filter(suspects))
        for stored in (target.rows(keys), target.tombstones(keys)):
            restarted |= suspects & mask(pc.less(timeline.tokens, at(stored[names.TOKEN], find(timeline.keys, stored))))
    if rows := timeline.source[restarted].tolist():
        cause = (
            f"the changes in {changes.origin.locate(rows)} are later than any before them, yet their log position is "
            "behind: the source's log has started again, as after a failover or a restore"
        )
        fix = f"They would be ignored as replays. From a new snapshot of the source, {anew(target.spec)}."
        raise refusal(target.name, cause, fix)


def _with_tokens(changes: Changes, sequence: int) -> Changes:
    order = changes.order
    arrival = order.prefix + tokens.encode_one((sequence, 8))
    order = replace(
        order,
        tokens=pa.repeat(arrival, len(changes)) if order.tokens is None else order.tokens,
        scheme=order.scheme or tokens.ARRIVAL,
        truncates=tuple(replace(one, token=arrival) if one.token == THIS_BATCH else one for one in order.truncates),
    )
    return replace(changes, order=order)


def _with_record_ids(changes: Changes, sequence: int) -> Changes:
    """A key for each record: its token if no other has it, and else its batch and its place there."""
    order, count = changes.order, len(changes)
    assert order.scheme is not None
    ids = tokens.encode((np.full(count, sequence), 8), (np.arange(count), 4))
    ids = pc.binary_join_element_wise(order.tokens, ids, "-")
    if order.scheme.unique and not order.whole_table:
        ids = order.tokens if order.snapshot is None else pc.if_else(order.snapshot, ids, order.tokens)
    columns = by_name(changes.rows)
    return replace(changes.with_columns(columns | {names.RECORD: ids}), previous_key=None)


def _refuse_another_table(spec: TableSpec, changes: Changes, state: State, columns: Sequence[str]) -> None:
    if sorted(map(str.lower, spec.business_key)) != sorted(map(str.lower, state.business_key)):
        cause = f"its business key is {listing(state.business_key)}, not {listing(spec.business_key)}"
        raise refusal(spec.name, cause, f"Correct business_key, or {anew(spec)}.", "config")
    order = changes.order
    scheme = order.scheme.name if order.scheme and (len(changes) or order.truncates) else None
    if scheme and state.token_scheme not in (None, scheme):
        cause = (
            f'its tokens follow the scheme "{state.token_scheme}", and those in {changes.origin} follow '
            f'"{scheme}", so the two cannot be compared'
        )
        fix = f"Order these changes as the earlier ones were (text tokens need one width), or {anew(spec)}."
        raise refusal(spec.name, cause, fix, "config")
    adds_to_rows = len(changes) and state.watermark and not order.whole_table
    if (adds_to_rows and spec.where != state.memory.where) or state.outlives_its_where(spec):
        cause = "`where` has changed, and the stored rows were chosen by the earlier one"
        raise changed_setting(spec, cause)
    salts, retired = salt_fingerprints(spec, columns), (*state.memory.cleared, *state.memory.former)
    mixed = [
        name
        for name in (columns if state.watermark or state.expected_rows else ())
        if salts.get(name.lower()) != state.hashed_columns.get(name.lower())
        and spec.reads(name)
        and name not in retired
    ]
    if mixed:
        raise mixed_hashes(spec, mixed)
