"""A later `exclude` or `hash`, applied to all that is stored. It needs no source, and no change of a row."""

import logging
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from skippr_assets.contract import names, tokens, types
from skippr_assets.contract.batch import Statement
from skippr_assets.contract.errors import listing, rebuild_command, refusal
from skippr_assets.contract.state import State, now
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing import stamps
from skippr_assets.landing.columns import covering, privacy
from skippr_assets.landing.maintenance.column_map import ColumnMap, stored_types, unmasked
from skippr_assets.landing.maintenance.messages import forgetting_errors, without_message
from skippr_assets.landing.maintenance.rebuild import Rebuild, open_for_writing
from skippr_assets.landing.side_tables import set_aside
from skippr_assets.landing.side_tables.erased import ErasedKeys
from skippr_assets.landing.target import Target, retrying_conflicts
from skippr_assets.warehouses.warehouse import Warehouse

log = logging.getLogger(__name__)


def is_due(spec: TableSpec, state: State) -> bool:
    return _to_remember(spec, state) != privacy(state.memory) and not spec.shadow


@retrying_conflicts
def conceal(warehouse: Warehouse, spec: TableSpec) -> State:
    """Columns are hashed in a shadow, so that readers see the table whole. Safe to repeat after a crash."""
    table = open_for_writing(warehouse, spec)
    table.spec = covering(table.spec, table.state, {})
    stored, memory = stored_types(table), table.state.memory
    _refuse_half_a_column(table)
    exposed = [] if memory.departure else warn_of_exposure(table, memory.private)
    forgotten = [name for name in stored if table.spec.excludes(name) and name not in (*table.key, *memory.cleared)]
    hashed = [name for name in stored if name not in forgotten and _can_hash(table, name, stored[name])]
    were_hashed = (*memory.hash, *table.state.hashed_columns)
    _warn_of_old_values(table, [name for name in forgotten if name.lower() not in memory.private], hashed)
    if spec.include != memory.include and not spec.is_from_database:
        _warn_of_kept_values(table)
    if set(spec.exclude) - set(memory.exclude) or set(spec.hash) - set(memory.hash):
        table.commit(table.batch([forgetting_errors(table)]), error=without_message(table.state))

    masked = unmasked(table)
    target, rebuild = table, Rebuild(table, "carried") if hashed or masked else None
    if rebuild:
        columns = ColumnMap(kinds=dict.fromkeys(hashed, types.TEXT), former=memory.former, hashed=hashed, masked=masked)
        target = rebuild.carry(table, columns, table.key, True, now())
    writes = [*set_aside.concealing(target, were_hashed), *ErasedKeys.of(target).concealing()]
    gone = {name.lower() for name in forgotten}
    private = tuple(sorted(gone.union(memory.private).difference(exposed)))
    target.remember(**_to_remember(spec, table.state), private=private)
    if forgotten:  # a copy that resumed would not bring them back
        target.remember(ranges=None)
    state = target.commit(
        target.batch(_forgetting(target, forgotten), writes),
        hashed_columns={name: salt for name, salt in target.state.hashed_columns.items() if name not in gone},
        changed_sequence=target.state.sequence + 1 if forgotten else target.state.changed_sequence,
    )
    return rebuild.swap(spec) if rebuild else state


def warn_of_exposure(target: Target, private: Iterable[str]) -> list[str]:
    """Of columns that were private, those that the options no longer keep so."""
    if exposed := [name for name in private if not target.spec.hides(name)]:
        fix = "If that is a mistake, put the option back: the next sync removes the values again."
        log.warning("%s: no exclude or hash covers %s now, so it will land. %s", target.name, listing(exposed), fix)
    return exposed


def warn_of_old_copies(target: Target, private: Sequence[str]) -> None:
    where = target.warehouse.old_copies
    log.warning("%s: what %s held can still be found here: %s", target.name, listing(private), where)


def _refuse_half_a_column(target: Target) -> None:
    """While tenants are at different migrations, one column has two names."""
    spec, memory = target.spec, target.state.memory
    present = [name for name in target.values if name not in memory.cleared]
    for old, new in memory.synonyms.items():
        for private, other in ((old, new), (new, old)):
            is_open = names.spelling(other, present) and not (spec.hides(other) or spec.declared_type(other))
            if is_open and spec.lists(spec.exclude + spec.hash, private):
                cause = f'a tenant has renamed "{old}" to "{new}", and exclude or hash names only "{private}"'
                fix = f'Add "{other}" to that option. If it may land as it is, declare it under `columns`.'
                raise refusal(spec.name, cause, fix, "config")


def _to_remember(spec: TableSpec, state: State) -> dict[str, tuple[str, ...]]:
    """A table that has left its source loses no option, since its rows may yet turn up under another name."""
    if not state.memory.departure:
        return privacy(spec)
    earlier = privacy(state.memory)
    return {option: tuple(dict.fromkeys((*earlier[option], *entries))) for option, entries in privacy(spec).items()}


def _can_hash(target: Target, name: str, kind: pa.DataType) -> bool:
    """Whether it is in the clear and should not be. What is left so is refused by the next batch."""
    if not target.spec.hashes(name) or name.lower() in target.state.hashed_columns:
        return False
    if name in target.key and not _hashes_as_sent(target, name, kind):
        return False
    if kind != types.TEXT or name not in target.columns.names:
        return True
    warehouse = target.warehouse  # of an adopted row, nobody recorded whether it holds a hash already
    doubtful = f"{names.TOKEN} = '{tokens.ADOPTED}' AND LENGTH(stored.{warehouse.quote(name)}) = 64"
    select = f"SELECT 1 AS n FROM {warehouse.qualified(target.place)} AS stored WHERE {doubtful} LIMIT 1"
    return not len(warehouse.query(select))


def _hashes_as_sent(target: Target, name: str, kind: pa.DataType) -> bool:
    """A file's value is hashed as it was written, and a stored 1.5 may have been written as 1.50."""
    is_spelt_one_way = kind in (types.TEXT, pa.binary(), pa.null()) or pa.types.is_integer(kind)
    return target.spec.is_from_database or is_spelt_one_way or target.spec.declared_type(name) is not None


def _warn_of_old_values(target: Target, forgotten: Collection[str], hashed: Collection[str]) -> None:
    stored = stored_types(target)
    if private := [*hashed, *forgotten]:
        warn_of_old_copies(target, private)
    if unsure := [name for name in hashed if not _hashes_as_sent(target, name, stored[name])]:
        fix = f"For one hash of each value, run {rebuild_command(target.name)}."
        log.warning("%s: the source may spell %s otherwise than it was stored. %s", target.name, listing(unsure), fix)


def _warn_of_kept_values(target: Target) -> None:
    """Files and topics may not have them any more, so only `exclude` removes them."""
    if kept := [name for name in target.values if target.spec.drops(name) and not target.spec.excludes(name)]:
        warning = "%s: include leaves out %s, but the values that have landed stay. Only exclude removes them."
        log.warning(warning, target.name, listing(kept))


def _forgetting(target: Target, columns: Collection[str]) -> list[Statement]:
    sides = filter(target.has_side, [names.versions(target.place), names.last_deleted(target.place)])
    statements = []
    for place in (target.place, *sides) if columns else ():
        if names_there := [name for name in target.columns_of(place).names if name in columns]:
            values = dict.fromkeys(names_there, "NULL") | (stamps.assignments(target) if place == target.place else {})
            held = " OR ".join(f"stored.{target.warehouse.quote(name)} IS NOT NULL" for name in names_there)
            statements += target.updating(place, values, held, alias="stored")
    return statements
