"""The warehouse interface on a DuckDB connection, whether that leads to a file or to MotherDuck."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, fields, replace
from typing import Any, ClassVar

import duckdb
import numpy as np
import pyarrow as pa

from skippr_assets.contract import names
from skippr_assets.contract.batch import Batch, Commit, Growth, Replacement, Tally
from skippr_assets.contract.errors import Conflict, SkipprError, WarehouseError
from skippr_assets.contract.state import COMPANION, NOTED, State
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, column_by_column
from skippr_assets.warehouses.duckdb import digests, moves, small_batches, sql
from skippr_assets.warehouses.duckdb import types as duckdb_types
from skippr_assets.warehouses.duckdb.moves import Move
from skippr_assets.warehouses.duckdb.sql import quote
from skippr_assets.warehouses.warehouse import Stored, Unstorable, Warehouse

_ROWS_A_CHUNK = 122_880  # one row group
_COMPANIONS_A_QUERY = 25  # each takes buffers of its own
_SMALL_TABLE_ROWS = 1_000_000
_RACES = ("conflict", "altered", "another transaction", "concurrent transaction")
FILE_NAME = re.compile(
    r"(^|\.)([ct]sv|jsonl?|ndjson|parquet|d?db|duckdb|xlsx|avro|shp|gpkg|fgb)(\.gz|\.zst)?($|\?)", re.IGNORECASE
)
"""Where no table has such a name, DuckDB takes `database.schema.name` for a file, and tries to read that."""


class DuckDBWarehouse(Warehouse):
    """Where it is `remote`, statements run out of reach of temporary tables and Arrow data."""

    companion_options: ClassVar[str] = ""
    dialect = digests.DIALECT

    def __init__(self, schema: str) -> None:
        self.schema = schema
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._database = ""
        self._is_writable = self._is_moving = False
        self._described: dict[str, Stored] = {}
        """What `describing` has fetched. Each is given out once, and none after a write."""

    @abstractmethod
    def _connect(self) -> duckdb.DuckDBPyConnection: ...

    @abstractmethod
    def _explain(self, error: duckdb.Error) -> WarehouseError: ...

    def _cause(self, error: duckdb.Error) -> BaseException:
        """The driver's error, without any secret."""
        return error

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def require_writable(self) -> None:
        if self._is_moving or (self._is_writable and self._connection is not None):
            return
        for move in self.moves():
            move.refuse_writing(self.address)
        self._is_writable = True

    def has_moved_from(self, identity: str) -> bool:
        move = self.move_with(identity)
        return move is not None and move.phase == "arrived"

    def moves(self) -> list[Move]:
        with self._errors():
            stored = self._select(f"SELECT * FROM {self.qualified(moves.TABLE)}")
        return [] if stored is None else [Move(**row) for row in stored.to_pylist()]

    def move_with(self, identity: str) -> Move | None:
        return next((move for move in self.moves() if move.other == identity), None)

    def record_move(self, move: Move) -> None:
        others = [earlier for earlier in self.moves() if earlier.other != move.other]
        with self._writing():
            self._create_schema()
            self._create_table(moves.TABLE, moves.COLUMNS)
            self._run(f"DELETE FROM {self.qualified(moves.TABLE)}")
            self._insert(moves.TABLE, pa.Table.from_pylist([*map(asdict, (*others, move))], moves.COLUMNS))

    @contextmanager
    def moving(self) -> Iterator[None]:
        """In this block, writing is not refused on account of a move."""
        self._is_moving = True
        try:
            yield
        finally:
            self._is_writable = self._is_moving = False

    def append(self, table: str, rows: pa.Table) -> None:
        """Insert rows as they are, with no batch. Not safe to repeat."""
        with self._writing():
            self._insert(table, rows)

    def quote(self, name: str) -> str:
        return quote(name)

    def qualified(self, table: str) -> str:
        return f"{self._schema_name()}.{quote(table)}"

    def canonical(self, value: str, kind: pa.DataType) -> str | None:
        return digests.canonical(value, kind)

    def row_text(self, values: Sequence[str]) -> str:
        return f"CAST(row({', '.join(values)}) AS VARCHAR)"

    def storable(self, kind: pa.DataType) -> pa.DataType:
        return duckdb_types.storable(kind)

    def validate(self, table: str, key: Sequence[str], rows: pa.Table) -> None:
        if "\0" in table:
            raise Unstorable("its name holds a NUL character")
        for name in rows.column_names:
            if not name or "\0" in name:
                raise Unstorable("has a name that is empty or holds a NUL character", name)

    def tables(self) -> list[str]:
        return [name for database, schema, name in self._catalog() if self._is_here(database, schema)]

    def find(self, table: str) -> list[str]:
        places = self._catalog(table)
        return [f"{database}.{schema}" for database, schema, _ in places if not self._is_here(database, schema)]

    @contextmanager
    def describing(self, tables: Sequence[str]) -> Iterator[None]:
        tables = [table for table in tables if not FILE_NAME.search(table)]
        try:
            for start in range(0, len(tables), _COMPANIONS_A_QUERY) if len(tables) > 1 else ():
                self._described |= self._describe_all(tables[start : start + _COMPANIONS_A_QUERY])
            yield
        finally:
            self._described = {}

    def describe(self, table: str) -> Stored:
        if table in self._described:
            return self._described.pop(table)
        objects = [*map(self.qualified, names.objects(table))]
        with self._errors():
            whole = None if FILE_NAME.search(table) else self._select(sql.describe(*objects))
        if whole is not None:
            rows = whole.select(range(2, whole.num_columns)).to_pylist()
            return Stored(pa.schema(whole.field(0).type), pa.schema(whole.field(1).type), State.from_rows(table, rows))
        with self._transaction():  # so that a table being created is seen whole or not at all
            columns, tombstones = self._columns(table), self._columns(names.tombstones(table))
            is_new = self._would_be_a_file(names.companion(table))
            newest = None if is_new else self._select(f"SELECT * FROM {objects[2]} WHERE newest")
        return Stored(columns, tombstones, None if newest is None else State.from_rows(table, newest.to_pylist()))

    def required_columns(self, table: str) -> list[str]:
        with self._errors():
            return [name for (name,) in self._run(sql.REQUIRED, self.schema, table).fetchall()]

    def states(self, tables: Sequence[str]) -> dict[str, State | None]:
        """Those in the current format are read many at once."""
        with self._errors():
            widths = dict(self._run(sql.WIDTHS, self.schema).fetchall())
        current = {name for name, width in widths.items() if width == len(COMPANION)}
        existing = set(map(str.lower, widths))
        places = [(n, self.qualified(name)) for n, name in enumerate(map(names.companion, tables)) if name in current]
        newest: dict[int, list[dict[str, Any]]] = {number: [] for number, _ in places}
        for start in range(0, len(places), _COMPANIONS_A_QUERY):
            for row in self.query(sql.newest(dict(places[start : start + _COMPANIONS_A_QUERY]))).to_pylist():
                newest[row["number"]].append(row)
        states: dict[str, State | None] = dict.fromkeys(tables)
        for number, table in enumerate(tables):
            if number in newest:
                states[table] = State.from_rows(table, newest[number])
            elif self.remote or names.companion(table).lower() in existing:  # a remote catalog may lag
                states[table] = self.describe(table).state
        return states

    def stream(self, sql: str) -> pa.RecordBatchReader:
        with self._errors():
            return self._result(self._run(sql))

    def matching(self, table: str, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        with self._transaction(), self._registered(keys) as staging:
            key = [*map(quote, keys.column_names)]
            return self.query(sql.matching(self.qualified(table), staging, key, [*map(quote, columns)]))

    def execute(self, sql: str) -> None:
        with self._writing():
            self._create_schema()
            self._run(sql)

    def create(self, spec: TableSpec, columns: pa.Schema, state: State) -> None:
        table = spec.place
        key = pa.schema([columns.field(name) for name in (*state.business_key, names.TOKEN)])
        with self._writing():
            self._create_schema()
            is_new = self._columns(names.companion(table)) is None
            self._create_table(names.companion(table), COMPANION, self.companion_options)
            self._create_table(table, columns)
            self._create_table(names.tombstones(table), key)
            if is_new:
                self._record(table, state)

    def alter(self, table: str, key: Sequence[str], growth: Growth) -> None:
        with self._writing():
            for name, kind in growth.add.items():
                column = f"{quote(name)} {duckdb_types.to_sql(kind)}"
                self._run(f"ALTER TABLE {self.qualified(table)} ADD COLUMN IF NOT EXISTS {column}")
            for name, kind in growth.retype.items():
                for place in [table, names.tombstones(table)] if name in key else [table]:
                    self._run(
                        f"ALTER TABLE {self.qualified(place)} ALTER {quote(name)} TYPE {duckdb_types.to_sql(kind)}"
                    )

    def create_side(self, table: str, columns: pa.Schema, key: Sequence[str]) -> None:
        with self._writing():
            self._create_table(table, columns)

    def commit(self, commits: Sequence[Commit]) -> list[State]:
        with self._writing():
            small = self._staged_together(commits)
            states: dict[str, State] = {}
            for start in range(0, len(small), small_batches.TABLES_AT_ONCE):
                states |= self._write_small(small[start : start + small_batches.TABLES_AT_ONCE])
            return [states.get(commit.batch.table) or self._write(commit) for commit in commits]

    def replace(self, replacements: Sequence[Replacement], views: Sequence[str], commit: Commit) -> State:
        with self._writing():
            for one in replacements:
                table, built = self.qualified(one.table), self._columns(one.shadow) or pa.schema([])
                self._run(f"DROP TABLE IF EXISTS {table}")
                self._run(f"ALTER TABLE {self.qualified(one.shadow)} RENAME TO {quote(one.table)}")
                for name in (name for name in built.names if name not in one.columns):
                    self._run(f"ALTER TABLE {table} DROP COLUMN {quote(name)}")
            for statement in views:
                self._run(statement)
            return self._write(commit)

    def note(self, states: Mapping[str, State]) -> bool:
        with self._writing():
            noted = 0
            for table, state in states.items():
                values = (getattr(state, name) for name in NOTED)
                noted += self._count(sql.note(self.qualified(names.companion(table))), *values, state.batch_id)
        return noted == len(states)

    def drop(self, tables: Sequence[str]) -> None:
        with self._writing():
            views = self._run(sql.VIEWS, self.schema).fetchall()
            for table in tables:
                self._run(f"DROP {'VIEW' if (table.lower(),) in views else 'TABLE'} IF EXISTS {self.qualified(table)}")

    def _write(self, commit: Commit) -> State:
        batch = commit.batch
        self._claim(commit)
        for declared in batch.statements:
            self._run(declared.sql)
        counts: Counter[str] = Counter()
        batch, partial_rows = _split_by_unsent(batch)
        for rows in partial_rows:
            with self._registered(rows) as staging:
                key, columns = [*map(quote, batch.key)], [*map(quote, rows.column_names)]
                updated = self._count(sql.update(self.qualified(batch.table), staging, key, columns))
            counts.update(upserted=updated, updated=updated)
        if batch.upserts.num_rows or batch.deletes.num_rows:
            any_deletes = self._registered(batch.deletes) if batch.deletes.num_rows else nullcontext()
            with self._registered(batch.upserts) as upserts, any_deletes as deletes:
                merge = sql.Merge(
                    batch, self._schema_name(), upserts, deletes, self.remote, self._has_tombstones(batch)
                )
                for counted, statement in merge:
                    counts[counted] += self._count(statement)
        counts["deleted"] += self._remove_below(batch.table, batch)
        self._remove_below(names.tombstones(batch.table), batch)
        return self._conclude(commit, counts)

    def _claim(self, commit: Commit) -> None:
        table = commit.batch.table
        if self._count(sql.claim(self.qualified(names.companion(table))), commit.previous.batch_id) != 1:
            raise Conflict(f"{table}: other writers kept going first.")

    def _conclude(self, commit: Commit, counts: Mapping[str, int]) -> State:
        self._write_sides(commit.batch)
        state = commit.counted(Tally(**{field.name: counts.get(field.name, 0) for field in fields(Tally)}))
        self._record(commit.batch.table, state)
        return state

    def _staged_together(self, commits: Sequence[Commit]) -> list[Commit]:
        return [commit for commit in commits if self.remote and small_batches.fits(commit.batch)]

    def _write_small(self, commits: Sequence[Commit]) -> dict[str, State]:
        staging, states = self.qualified(names.scratch(names.STAGING)), {}
        rows, shares = small_batches.stage([commit.batch for commit in commits], self._schema_name(), staging)
        with self._registered(rows) as arrow:
            self._run(f"CREATE TABLE {staging} AS SELECT * FROM {arrow}")
        meetings = self._result(self._run(" UNION ALL ".join(share.meetings() for share in shares))).read_all()
        for commit, share, met in zip(commits, shares, meetings.sort_by("number").to_pylist(), strict=True):
            table, state = commit.batch.table, commit.counted(share.tally(met))
            recording = sql.claim_and_record(self.qualified(names.companion(table)))
            if self._count(recording, commit.previous.batch_id, *state.to_row().values()) != 2:
                raise Conflict(f"{table}: other writers kept going first.")
            for statement in share.statements(met):
                self._run(statement)
            self._write_sides(commit.batch)
            states[table] = state
        self._run(f"DROP TABLE {staging}")
        return states

    def _write_sides(self, batch: Batch) -> None:
        for write in batch.side:
            for rows, spell in ((write.remove, sql.remove), (write.add, sql.add)):
                if rows is not None and rows.num_rows:
                    with self._registered(rows) as staging:
                        self._run(spell(self.qualified(write.table), staging, [*map(quote, rows.column_names)]))

    def _describe_all(self, tables: Sequence[str]) -> dict[str, Stored]:
        """Nothing, if one of them is missing or at fault. `describe` then tells which."""
        if not self.remote:
            return {}
        with suppress(SkipprError), self._errors():
            whole = self._select(sql.describe_all([[*map(self.qualified, names.objects(table))] for table in tables]))
            return {
                table: Stored(
                    pa.schema(whole.field(f"table_{n}").type),
                    pa.schema(whole.field(f"tombstones_{n}").type),
                    State.from_rows(table, whole[f"newest_{n}"][0].as_py() or []),
                )
                for n, table in enumerate(tables)
                if whole is not None
            }
        return {}

    def _remove_below(self, table: str, batch: Batch) -> int:
        place = self.qualified(table)
        removed = 0 if batch.low_watermark is None else self._count(sql.remove_below(place, batch.low_watermark))
        for scopes in batch.scoped_watermarks:
            with self._registered(scopes) as staging:
                removed += self._count(sql.remove_below_in_scopes(place, staging, quote(scopes.column_names[0])))
        return removed

    def _has_tombstones(self, batch: Batch) -> bool:
        """False only if that is known, and cheaper to know than to look."""
        return True

    def _insert(self, table: str, rows: pa.Table) -> None:
        with self._registered(rows) as staging:
            self._run(sql.add(self.qualified(table), staging, [*map(quote, rows.column_names)]))

    def _retype_by_copy(self, table: str, key: Sequence[str], retype: Mapping[str, pa.DataType]) -> None:
        """For DuckLake, which changes few types in place, and then judges old files by bounds in the old type."""
        in_key = {name: kind for name, kind in retype.items() if name in key}
        with self._writing():
            self._exclude_batches(names.owner(table))
            for name, changes in ((table, retype), (names.tombstones(table), in_key)):
                if changes:
                    kinds = {quote(column): duckdb_types.to_sql(kind) for column, kind in changes.items()}
                    self._run(sql.retype(self.qualified(name), kinds))

    def _exclude_batches(self, table: str) -> None:
        """Until this transaction ends, so that none commits rows which a copy of the table would lack."""
        if self._columns(names.companion(table)) is not None:
            self._run(sql.touch(self.qualified(names.companion(table))))

    def _create_table(self, table: str, columns: pa.Schema, options: str = "") -> None:
        fields = ", ".join(f"{quote(field.name)} {duckdb_types.to_sql(field.type)} {options}" for field in columns)
        self._run(f"CREATE TABLE IF NOT EXISTS {self.qualified(table)} ({fields})")

    def _record(self, table: str, state: State) -> None:
        self._run(sql.record(self.qualified(names.companion(table))), *state.to_row().values())

    def _create_schema(self) -> None:
        self._run(f"CREATE SCHEMA IF NOT EXISTS {self._schema_name()}")

    def _schema_name(self) -> str:
        self._connected()
        return f"{quote(self._database)}.{quote(self.schema)}"

    def _is_here(self, database: str, schema: str) -> bool:
        return database == self._database and schema.lower() == self.schema.lower()

    def _catalog(self, table: str | None = None) -> list[tuple[str, str, str]]:
        with self._errors():
            return self._run(
                "SELECT database_name, schema_name, table_name FROM duckdb_tables() "
                "WHERE NOT temporary AND coalesce(lower(table_name) = lower($1), true) ORDER BY ALL",
                table,
            ).fetchall()

    def _columns(self, table: str) -> pa.Schema | None:
        if self._would_be_a_file(table):
            return None
        empty = self._select(f"SELECT * FROM {self.qualified(table)} LIMIT 0")
        return None if empty is None else empty.schema

    def _would_be_a_file(self, table: str) -> bool:
        return bool(FILE_NAME.search(table)) and not any(self._is_here(*place[:2]) for place in self._catalog(table))

    def _select(self, statement: str) -> pa.Table | None:
        """The result, or None if the table is missing. That error leaves a transaction usable."""
        try:
            return self._result(self._run(statement)).read_all()
        except duckdb.CatalogException:
            return None

    def _result(self, cursor: duckdb.DuckDBPyConnection) -> pa.RecordBatchReader:
        theirs = [column[1] for column in cursor.description]
        reader = cursor.to_arrow_reader(_ROWS_A_CHUNK)
        fields = zip(theirs, reader.schema, strict=True)
        return reader.cast(
            pa.schema([(field.name, duckdb_types.from_result(kind, field.type)) for kind, field in fields])
        )

    def _connected(self) -> duckdb.DuckDBPyConnection:
        if self._connection is None:
            with self._errors():
                self._connection, self._is_writable = self._connect(), False
                self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                # Or a table that does not exist yet would be taken for a Python variable of its name.
                self._connection.execute("SET python_enable_replacements = false")
                (self._database,) = self._connection.execute("SELECT current_database()").fetchall()[0]
        return self._connection

    def _run(self, statement: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        """Every statement passes through here."""
        return self._connected().execute(statement, parameters)

    def _count(self, statement: str, *parameters: object) -> int:
        return sum(count for (count,) in self._run(statement, *parameters).fetchall())

    @contextmanager
    def _registered(self, data: pa.Table) -> Iterator[str]:
        name = names.scratch("_skippr_arrow_")
        connection = self._connected()
        is_one_group = len(data) <= _ROWS_A_CHUNK
        connection.register(name, data.combine_chunks() if is_one_group else column_by_column(_in_row_groups, data))
        yield name
        connection.unregister(name)  # after a failure, the rollback removes it

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._described = {}
        self.require_writable()
        with self._transaction():
            yield

    def _one_thread_if_small(self, commits: Sequence[Commit]) -> AbstractContextManager[None]:
        stored, received = sum(c.previous.expected_rows for c in commits), sum(c.batch.received for c in commits)
        is_small = stored < _SMALL_TABLE_ROWS * len(commits) and received < sql.FEW_ROWS * len(commits)
        return self._one_thread() if is_small and len(commits) > 1 else nullcontext()

    @contextmanager
    def _one_thread(self) -> Iterator[None]:
        """For statements so short that handing them between threads takes a third of the time."""
        with self._errors():
            threads = self._count("SELECT current_setting('threads')")
            self._run("SET threads = 1")
        try:
            yield
        finally:
            with suppress(duckdb.Error):  # after a fatal error the connection takes no statement
                self._run(f"SET threads = {threads}")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._errors():
            try:
                self._run("BEGIN")
                yield
                self._run("COMMIT")
            except BaseException:
                if self._connection is not None:
                    with suppress(duckdb.Error):  # a failed COMMIT has already rolled back
                        self._connection.rollback()
                raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            if isinstance(error, duckdb.TransactionException) and any(sign in str(error).lower() for sign in _RACES):
                raise Conflict(f"{self.address}: other writers kept going first. {error}") from error
            raise self._explain(error) from self._cause(error)


def _in_row_groups(column: Column) -> Column:
    """Each chunk becomes a row group, and a checkpoint rewrites those that are under three quarters full."""
    rows = pa.table({"values": column})  # unlike a column, it can join more than 2 GiB of text
    groups = [rows.slice(at, _ROWS_A_CHUNK).combine_chunks() for at in range(0, len(rows), _ROWS_A_CHUNK)]
    return pa.concat_tables(groups).column(0)


def _split_by_unsent(batch: Batch) -> tuple[Batch, list[pa.Table]]:
    """The batch with its whole rows alone, and the others by the columns that they have."""
    if not batch.unsent:
        return batch, []
    cells, columns = np.column_stack(list(batch.unsent.values())), np.array(list(batch.unsent))
    partial = cells.any(axis=1)
    parts = [
        batch.upserts.drop_columns(columns[pattern].tolist()).filter((cells == pattern).all(axis=1))
        for pattern in np.unique(cells[partial], axis=0)
    ]
    return replace(batch, upserts=batch.upserts.filter(~partial), unsent={}), parts
