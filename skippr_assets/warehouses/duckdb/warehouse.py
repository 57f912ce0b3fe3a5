"""The warehouse interface on a DuckDB connection, whether that leads to a file or to MotherDuck."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import ClassVar

import duckdb
import pyarrow as pa

from skippr_assets.contract import names
from skippr_assets.contract.batch import Batch
from skippr_assets.contract.errors import Conflict, WarehouseError
from skippr_assets.contract.schema import Growth
from skippr_assets.contract.state import COMPANION, State
from skippr_assets.warehouses.duckdb import sql
from skippr_assets.warehouses.duckdb import types as duckdb_types
from skippr_assets.warehouses.duckdb.sql import DELETED, quote
from skippr_assets.warehouses.warehouse import Stored, Unstorable, Warehouse

_ROWS_A_CHUNK = 122_880  # one row group
_RACES = ("conflict", "altered", "another transaction")


class DuckDBWarehouse(Warehouse):
    remote: ClassVar[bool]
    """Temporary tables live on the client, so a remote engine stages in a real table, inside the transaction."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._database = ""

    @abstractmethod
    def _connect(self) -> duckdb.DuckDBPyConnection: ...

    @abstractmethod
    def _explain(self, error: duckdb.Error) -> WarehouseError: ...

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def quote(self, name: str) -> str:
        return quote(name)

    def qualified(self, table: str) -> str:
        return f"{self._schema_name()}.{quote(table)}"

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

    def describe(self, table: str) -> Stored:
        objects = [*map(self.qualified, names.objects(table))]
        with self._errors():
            whole = self._select(sql.describe(*objects))
        if whole is not None:
            rows = whole.select(range(2, whole.num_columns)).to_pylist()
            return Stored(pa.schema(whole.field(0).type), pa.schema(whole.field(1).type), State.from_rows(table, rows))
        with self._transaction():  # so that a table being created is seen whole or not at all
            columns, tombstones = self._columns(table), self._columns(names.tombstones(table))
            newest = self._select(f"SELECT * FROM {objects[2]} WHERE newest")
        return Stored(columns, tombstones, None if newest is None else State.from_rows(table, newest.to_pylist()))

    def stream(self, sql: str) -> pa.RecordBatchReader:
        with self._errors():
            return self._result(self._run(sql))

    def lookup(self, table: str, keys: pa.Table, columns: Sequence[str]) -> tuple[pa.Table, pa.Table]:
        key, wanted = [*map(quote, keys.column_names)], [*map(quote, columns)]
        with self._transaction(), self._registered(keys) as given:
            rows = self.query(sql.lookup(self.qualified(table), given, key, wanted))
            return rows, self.query(sql.lookup(self.qualified(names.tombstones(table)), given, key, []))

    def execute(self, sql: str) -> None:
        with self._transaction():
            self._create_schema()
            self._run(sql)

    def create(self, table: str, columns: pa.Schema, state: State) -> None:
        key = pa.schema([columns.field(name) for name in (*state.business_key, names.TOKEN)])
        with self._transaction():
            self._create_schema()
            is_new = self._columns(names.companion(table)) is None
            for name, schema in ((names.companion(table), COMPANION), (table, columns), (names.tombstones(table), key)):
                fields = ", ".join(f"{quote(field.name)} {duckdb_types.to_sql(field.type)}" for field in schema)
                self._run(f"CREATE TABLE IF NOT EXISTS {self.qualified(name)} ({fields})")
            if is_new:
                self._record(table, state)

    def alter(self, table: str, key: Sequence[str], growth: Growth) -> None:
        with self._transaction():
            for name, kind in growth.add.items():
                column = f"{quote(name)} {duckdb_types.to_sql(kind)}"
                self._run(f"ALTER TABLE {self.qualified(table)} ADD COLUMN IF NOT EXISTS {column}")
            for name, kind in growth.retype.items():
                for place in [table, names.tombstones(table)] if name in key else [table]:
                    self._run(
                        f"ALTER TABLE {self.qualified(place)} ALTER {quote(name)} TYPE {duckdb_types.to_sql(kind)}"
                    )

    def commit(self, batch: Batch, previous: State, draft: State) -> State:
        table, tombstones = self.qualified(batch.table), self.qualified(names.tombstones(batch.table))
        with self._transaction():
            if self._count(sql.claim(self.qualified(names.companion(batch.table))), previous.batch_id) != 1:
                raise Conflict(f"{batch.table}: other writers kept going first.")
            upserted = updated = unchanged = buried = deleted = 0
            if batch.upserts.num_rows or batch.deletes.num_rows:
                upserted, updated, unchanged, buried, deleted = self._write(batch, table, tombstones)
            if batch.floor is not None:
                deleted += self._count(sql.remove_below(table, batch.floor))
                self._run(sql.remove_below(tombstones, batch.floor))
            state = replace(
                draft,
                inserted=upserted - updated,
                updated=updated,
                deleted=deleted,
                ignored=batch.received - upserted - buried,
                expected_rows=previous.expected_rows + upserted - updated - deleted,
                changed_sequence=draft.sequence if upserted > unchanged or deleted else previous.changed_sequence,
            )
            self._record(batch.table, state)
        return state

    def touch(self, table: str, time: datetime) -> None:
        with self._errors():
            self._run(f"UPDATE {self.qualified(names.companion(table))} SET last_sync = $1 WHERE newest", time)

    def drop(self, tables: Sequence[str]) -> None:
        with self._transaction():
            for table in tables:
                self._run(f"DROP TABLE IF EXISTS {self.qualified(table)}")

    def _write(self, batch: Batch, table: str, tombstones: str) -> tuple[int, int, int, int, int]:
        """Counts of upserts that won, those that updated a row, those that left it as it was, deletes that won, and
        rows that they removed."""
        key, compared = [*map(quote, batch.key)], [*map(quote, batch.compared)]
        columns = [*map(quote, (*batch.upserts.column_names, *batch.kept))]
        with self._registered(batch.upserts) as upserts, self._registered(batch.deletes) as deletes:
            # An embedded engine reads the Arrow data where it lies.
            kind, staging = self._staging(view=True)
            made = [(kind, staging)]
            self._run(sql.stage(kind, staging, upserts, deletes))
            beaten = sql.beaten(staging, table, tombstones, key, compared if batch.ties_win else None)
            if batch.guarded and self.remote:
                self._run(sql.remove(staging, f"({beaten})", key, "TRUE"))
            elif batch.guarded:
                kind, losers = self._staging(view=False)
                made.append((kind, losers))
                if self._count(f"CREATE {kind} {losers} AS {beaten}"):
                    staging = sql.without(staging, losers, key)
            unchanged = self._count(sql.count_unchanged(staging, table, key, compared)) if batch.ties_win else 0
            if batch.kept:
                made.append(self._staging(view=False))
                self._run(sql.keep_columns(*made[-1], staging, table, key, [*map(quote, batch.kept)]))
                staging = made[-1][1]
            dead, live = f"staged.{DELETED}", f"NOT staged.{DELETED}"
            deleted = self._count(sql.remove(table, staging, key, dead)) if batch.deletes.num_rows else 0
            updated = self._count(sql.remove(table, staging, key, live))
            upserted = self._count(sql.add(table, staging, columns, live))
            self._run(sql.remove(tombstones, staging, key, "TRUE"))
            buried = (
                self._count(sql.add(tombstones, staging, [*key, names.TOKEN], dead)) if batch.deletes.num_rows else 0
            )
            for kind, name in reversed(made):
                self._run(f"DROP {kind.removeprefix('TEMP ')} {name}")
        return upserted, updated, unchanged, buried, deleted

    def _staging(self, view: bool) -> tuple[str, str]:
        name = names.scratch(names.STAGING)
        return ("TABLE", self.qualified(name)) if self.remote else ("TEMP VIEW" if view else "TEMP TABLE", name)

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
        found = self._select(f"SELECT * FROM {self.qualified(table)} LIMIT 0")
        return None if found is None else found.schema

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
                self._connection = self._connect()
                self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                (self._database,) = self._connection.execute("SELECT current_database()").fetchall()[0]
        return self._connection

    def _run(self, statement: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        """Every statement passes through here."""
        return self._connected().execute(statement, parameters)

    def _count(self, statement: str, *parameters: object) -> int:
        return int(self._run(statement, *parameters).fetchall()[0][0])

    @contextmanager
    def _registered(self, data: pa.Table) -> Iterator[str]:
        name = names.scratch("_skippr_arrow_")
        connection = self._connected()
        # Each chunk becomes a row group, and a checkpoint rewrites those that are under three quarters full.
        chunks = [data.slice(at, _ROWS_A_CHUNK).combine_chunks() for at in range(0, len(data), _ROWS_A_CHUNK)]
        connection.register(name, pa.concat_tables(chunks or [data]))
        yield name
        connection.unregister(name)  # after a failure, the rollback removes it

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
                raise Conflict(f"{self.address}: other writers kept going first. {error}") from None
            raise self._explain(error) from None
