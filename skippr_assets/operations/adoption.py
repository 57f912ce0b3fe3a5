"""`adopt`: take over a table that another program made, or accept the rows of one of ours as they are."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa

from skippr_assets.contract import names, tokens, types
from skippr_assets.contract.batch import Growth
from skippr_assets.contract.errors import ConfigError, Refused, listing, suggestion
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.naming import SYSTEM_COLUMNS, Naming, letters
from skippr_assets.contract.refusals import refuse_collisions
from skippr_assets.contract.state import State, new_id
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import python_rows
from skippr_assets.landing import layouts
from skippr_assets.landing.maintenance import renaming
from skippr_assets.landing.side_tables import feed
from skippr_assets.landing.target import Target, retrying_conflicts
from skippr_assets.warehouses.warehouse import Stored, Warehouse


@dataclass(frozen=True)
class Plan:
    """What adopting a table would change. Columns have their stored names."""

    table: str
    business_key: tuple[str, ...]
    rows: int
    marked_deleted: int = 0
    """Rows that the other tool kept after their deletion. They become tombstones."""
    renamed_columns: Mapping[str, str] = field(default_factory=dict)
    """By the source's name, where the stored one differs."""
    new_columns: Sequence[str] = ()
    unfilled_columns: Sequence[str] = ()
    """Stored ones that the source will not fill."""
    other_types: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The stored type and the source's."""
    unfit_columns: Sequence[str] = ()
    """Those of them whose stored type cannot take a database's values."""
    required_columns: Sequence[str] = ()
    """Those outside the key that take no null."""
    differing_rows: int | None = None
    """How many differ from a database's, if they were compared."""

    @property
    def obstacle(self) -> str | None:
        if not self.unfit_columns:
            return None
        fix = "Declare one that is stored as text so under `columns`, and give any other the source's type."
        return f"{self.table}: the stored type of {listing(self.unfit_columns, 50)} cannot take the source's. {fix}"

    @property
    def warnings(self) -> list[str]:
        found = []
        if unfilled := self.unfilled_columns:
            tools = [tool for tool, own in SYSTEM_COLUMNS.items() if set(own).intersection(unfilled)]
            fix = f"Set `layout: {tools[0]}` first." if tools else "If the source calls it otherwise, set `rename`."
            found.append(f"the source will not fill {listing(unfilled, 50)}, which will be null in new rows. {fix}")
        if required := self.required_columns:
            found.append(f"a null in {listing(required, 50)} would stop it. If the source may have one, allow it here.")
        return [f"{self.table}: {finding}" for finding in found]


@dataclass(frozen=True)
class Adoption:
    warehouse: Warehouse
    spec: TableSpec
    """With the key and the naming that the table is to have."""
    stored: Stored
    plan: Plan

    @classmethod
    def of(cls, warehouse: Warehouse, spec: TableSpec, sent: Mapping[str, pa.DataType] | None = None) -> "Adoption":
        """`sent` are the source's columns, if known. This writes nothing, and raises what stands in the way."""
        table, stored = spec.name, warehouse.describe(spec.name)
        stored = replace(stored, state=None) if is_foreign(stored.state) else stored
        if (columns := stored.columns) is None:
            raise ConfigError(f"{table}: it is not in {warehouse.address}.{suggestion(table, warehouse.tables())}")
        if TOKEN in columns.names and columns.field(TOKEN).type != types.TEXT:
            raise _not_adopted(table, f"its {TOKEN} is not text", "If Skippr writes it, use `mode: observe`.")
        spec = spec.remembering(stored.state.memory.naming if stored.state else _naming(spec, columns, sent or {}))
        key = _spelt_key(spec, columns, stored.state)
        marked = marked_deleted(spec, stored)
        _refuse_bad_keys(warehouse, table, key, marked)
        counts = f"COUNT(CASE WHEN NOT {marked} THEN 1 END) AS live, COUNT(CASE WHEN {marked} THEN 1 END) AS dead"
        (row,) = warehouse.query(f"SELECT {counts} FROM {warehouse.qualified(table)} AS _skippr_stored").to_pylist()
        plan = Plan(table, key, row["live"], row["dead"])
        if stored.state is None:
            _refuse_private(spec, columns, sent or {})
            plan = _with_required(warehouse, _with_columns(warehouse, plan, spec, columns, sent))
        return cls(warehouse, spec, stored, plan)

    def carry_out(self) -> State:
        """Its rows become older than any change. Safe to repeat."""
        warehouse, table, key, state = self.warehouse, self.plan.table, self.plan.business_key, self.stored.state
        columns = self.stored.columns
        assert columns is not None
        if TOKEN not in columns.names:
            warehouse.alter(table, key, Growth({TOKEN: types.TEXT}, {}))
            columns = columns.append(pa.field(TOKEN, types.TEXT))
        if coarse := [name for name in columns.names if name not in key and columns.field(name).type in types.COARSE]:
            warehouse.alter(table, key, Growth({}, dict.fromkeys(coarse, types.TIMESTAMP)))
        # Tokens without a companion follow an unknown scheme, so they cannot be compared with those to come.
        unknown = "TRUE"
        if state and state.watermark:
            unknown = f"{TOKEN} IS NULL OR LENGTH({TOKEN}) {f'<> {state.token_width}' if state.token_width else '< 16'}"
        for part in warehouse.slices(table):
            warehouse.execute(
                f"UPDATE {warehouse.qualified(table)} SET {TOKEN} = '{tokens.ADOPTED}' WHERE ({unknown}) AND {part}"
            )
        if state is None:
            warehouse.drop([names.tombstones(table)])
        warehouse.create(TableSpec(name=table), columns, state or State(key, expected_rows=self.plan.rows))
        self._bury_marked_rows()
        return self._record()

    def _bury_marked_rows(self) -> None:
        warehouse, table = self.warehouse, self.warehouse.qualified(self.plan.table)
        tombstones, marked = (
            warehouse.qualified(names.tombstones(self.plan.table)),
            marked_deleted(self.spec, self.stored),
        )
        key = [*map(warehouse.quote, self.plan.business_key)]
        if self.plan.marked_deleted and self.plan.rows:  # an empty table's first batch looks for no tombstone
            whole = " AND ".join(f"{name} IS NOT NULL" for name in key)
            listed = ", ".join([*key, TOKEN])
            stamped = f"SELECT DISTINCT {listed} FROM {table} AS _skippr_stored WHERE {marked} AND {whole}"
            warehouse.execute(f"DELETE FROM {tombstones} WHERE {TOKEN} = '{tokens.ADOPTED}'")
            warehouse.execute(f"INSERT INTO {tombstones} ({listed}) {stamped}")
        for part in warehouse.slices(self.plan.table) if self.plan.marked_deleted else ():
            warehouse.execute(f"DELETE FROM {table} WHERE {marked} AND {part}")
        same_key = " AND ".join(f"live.{name} = dead.{name}" for name in key)
        warehouse.execute(
            f"DELETE FROM {tombstones} AS dead WHERE EXISTS "
            f"(SELECT 1 FROM {table} AS live WHERE {same_key} AND live.{TOKEN} = '{tokens.ADOPTED}')"
        )

    @retrying_conflicts
    def _record(self) -> State:
        target = Target.open(self.warehouse, self.spec)
        target.upgrade()
        filling = []
        if self.stored.state is None:
            renaming.remember(target, self.spec.column_names)
            filling = layouts.take_up(target)
            target.remember(owner=self.spec.owner, source=self.spec.source_name, generation=_generation(target))
        target.remember(first_copy=None)
        return target.commit(
            target.batch([*filling, *feed.starting_again(target)]),
            expected_rows=target.count(),
            changed_sequence=target.state.sequence + 1,
            table_id=new_id(),
        )


def is_foreign(state: State | None) -> bool:
    """Also after an adoption that was cut short."""
    return state is None or not (state.sequence or state.last_sync)


def marked_deleted(spec: TableSpec, stored: Stored) -> str:
    """SQL that is true of the rows which the table's earlier tool has marked so, and false of the others."""
    layout = spec.column_names.layout
    column, test = layouts.MARKED_DELETED[layout] if layout else ("", "")
    return f"({column} {test})" if stored.columns is not None and column in stored.columns.names else "FALSE"


def _naming(spec: TableSpec, stored: pa.Schema, sent: Mapping[str, pa.DataType]) -> Naming:
    """Under a layout, a column keeps the name that the other tool gave it, by whichever of its rules that was."""
    refuse_collisions(spec, list(sent), "the source's table")
    naming, origins = spec.column_names, dict[str, str]()
    landing = {name: names.spelling(naming.asked(name), stored.names) for name in sent}
    unclaimed = [own for own in stored.names if own not in landing.values()]
    for name in (name for name in sent if not landing[name]) if naming.layout else ():
        alike = [own for own in unclaimed if letters(own) == letters(name) and own not in origins]
        origins |= {alike[0]: name} if len(alike) == 1 and not names.spelling(name, naming.rename) else {}
    return naming._replace(origins=origins).knowing(sent)


def _with_columns(
    warehouse: Warehouse, plan: Plan, spec: TableSpec, stored: pa.Schema, sent: Mapping[str, pa.DataType] | None
) -> Plan:
    """Where the source's columns are not known, it is still sure not to send another tool's."""
    naming = spec.column_names
    own = [name for name in stored.names if not name.startswith(names.PREFIX) and name not in naming.system_columns]
    if sent is None:
        of_tools = [name for columns in SYSTEM_COLUMNS.values() for name in columns]
        return replace(plan, unfilled_columns=[name for name in own if name in of_tools])
    landing = {name: spec.spelling(name, own) for name in sent if spec.reads(name)}
    landing = {
        name: spelt for name, spelt in landing.items() if not (spec.is_from_database and sent[name] == pa.null())
    }
    kinds = {
        spelt: (stored.field(spelt).type, types.TEXT if spec.hashes(name) else spec.declared_type(name) or sent[name])
        for name, spelt in landing.items()
        if spelt
    }
    return replace(
        plan,
        renamed_columns={name: spelt for name, spelt in landing.items() if spelt and spelt != name},
        new_columns=[naming.lands_as(name) for name, spelt in landing.items() if not spelt],
        unfilled_columns=[name for name in own if name not in kinds],
        other_types={name: (types.name(old), types.name(new)) for name, (old, new) in kinds.items() if old != new},
        unfit_columns=[
            name
            for name, (old, new) in kinds.items()
            if spec.is_from_database and not spec.hashes(name) and not _takes(warehouse, old, new)
        ],
    )


def _takes(warehouse: Warehouse, stored: pa.DataType, sent: pa.DataType) -> bool:
    """Numbers of two kinds may, so there each value is judged as it comes."""
    with suppress(TypeError):
        sent = warehouse.storable(sent)
    are_numbers = types.is_number(stored) and types.is_number(sent)
    return stored in (sent, types.JSON) or are_numbers or types.wider(stored, sent) is not None


def _generation(target: Target) -> int:
    column, table = "_airbyte_generation_id", target.warehouse.qualified(target.place)
    if column not in target.stamps:
        return 0
    return int(
        target.warehouse.query(f"SELECT MAX(CAST({column} AS INT64)) AS n FROM {table}").column(0)[0].as_py() or 0
    )


def _spelt_key(spec: TableSpec, columns: pa.Schema, state: State | None) -> tuple[str, ...]:
    table, key = spec.name, spec.business_key or (state.business_key if state else ())
    if not key:
        raise ConfigError(f"{table}: name its business key with --key.")
    for name in key:
        if not spec.spelling(name, columns.names):
            raise ConfigError(f'{table}: it has no column "{name}".{suggestion(name, columns.names)}')
    spelt = tuple(spec.spelling(name, columns.names) or name for name in key)
    if state and sorted(spelt) != sorted(state.business_key):
        finding = f"its business key is {listing(state.business_key)}"
        raise _not_adopted(table, finding, "Only `sync --rebuild` or `reset` changes a key.")
    return spelt


def _refuse_bad_keys(warehouse: Warehouse, table: str, key: Sequence[str], marked: str) -> None:
    quoted = [warehouse.quote(name) for name in key]
    null = " OR ".join(f"{name} IS NULL" for name in quoted)
    bad = warehouse.query(
        f"SELECT {', '.join(quoted)} FROM {warehouse.qualified(table)} AS _skippr_stored WHERE NOT {marked} "
        f"GROUP BY {', '.join(quoted)} HAVING COUNT(*) > 1 OR {null} LIMIT 5"
    )
    if bad.num_rows:
        finding = f"its business key is null or repeated, as in {listing(python_rows(bad))}"
        raise _not_adopted(table, finding, "Remove those rows, or name another key.")


def _refuse_private(spec: TableSpec, stored: pa.Schema, sent: Mapping[str, pa.DataType]) -> None:
    """A private column that is stored under another spelling would stay in the clear."""
    entries = spec.exclude + spec.hash
    private = {letters(name): name for name in (*spec.named(entries), *sent) if spec.lists(entries, name)}
    filled = {spec.spelling(name, stored.names) for name in sent}
    for own in (own for own in stored.names if letters(own) in private and own not in filled and not spec.hides(own)):
        name = private[letters(own)]
        finding = f'its column "{own}" may be "{name}", which exclude or hash names'
        raise _not_adopted(spec.name, finding, f"If it is, set `rename: {{{name}: {own}}}`. Or else drop that column.")


def _with_required(warehouse: Warehouse, plan: Plan) -> Plan:
    required = [name for name in warehouse.required_columns(plan.table) if name not in plan.business_key]
    if unfilled := [name for name in required if name in plan.unfilled_columns]:
        finding = f"it takes no null in {listing(unfilled, len(unfilled))}, which the source will not fill"
        raise _not_adopted(plan.table, finding, "Set `layout` or `rename`, or let the column be null.")
    return replace(plan, required_columns=[name for name in required if not name.startswith(("_fivetran", "_airbyte"))])


def _not_adopted(table: str, finding: str, fix: str) -> Refused:
    return Refused(f"{table}: {finding}.\nThe table was left as it is. {fix}", "contract")
