"""Embedded DuckDB: a file that one process at a time may hold."""

import json
import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import tenacity

from skippr_assets.contract import names
from skippr_assets.contract.batch import Batch, Commit
from skippr_assets.contract.errors import SkipprError, WarehouseError
from skippr_assets.contract.state import COMPANION, State
from skippr_assets.warehouses.duckdb import small_batches, sql
from skippr_assets.warehouses.duckdb.sql import literal, quote
from skippr_assets.warehouses.duckdb.warehouse import FILE_NAME, DuckDBWarehouse
from skippr_assets.warehouses.warehouse import Stored

LOCK_TIMEOUT = timedelta(minutes=10)
_LOCKED = ("Could not set lock on file", "being used by another process", "already open in")
_FULL = ("No space left on device", "Disk quota exceeded", "File too large", "not enough space on the disk")
_HEADER_BYTES = 3 * 4096
REOPEN_BYTES = 64 * 2**20
"""DuckDB caches all that it writes, up to 80% of the machine's memory. Closing the file frees that."""
_NEW_FILE: dict[str, Any] = {
    # Even one new row takes a block for each column. At the default 256 KiB, that is a third of a small batch's time.
    "default_block_size": 64 * 2**10,
    # The default is that of DuckDB 1.0, in which a checkpoint of many small tables takes nearly twice as long.
    "storage_compatibility_version": "v1.3.0",
}
_STORAGE = """SELECT block_size, tags['storage_version'] FROM pragma_database_size() JOIN duckdb_databases()
    USING (database_name) WHERE database_name = current_database()"""
_TELL_AGAIN_SECONDS = 60
_SCHEMA = ", schema "
_TIMES = [column.name for column in COMPANION if pa.types.is_timestamp(column.type)]

log = logging.getLogger(__name__)


def _is_locked(error: BaseException) -> bool:
    """By another process, or by another thread that is just closing it."""
    is_closing = isinstance(error, duckdb.BinderException) and "Unique file handle conflict" in str(error)
    return is_closing or (isinstance(error, duckdb.IOException) and any(sign in str(error) for sign in _LOCKED))


def _holder(error: BaseException | None) -> str:
    return str(error).partition("Conflicting lock is held in ")[2].partition(". ")[0] or str(error)


def _companion_row(text: str) -> dict[str, Any]:
    row: dict[str, Any] = json.loads(text)
    return row | {name: datetime.fromisoformat(row[name]) for name in _TIMES if row.get(name)}


class LocalDuckDB(DuckDBWarehouse):
    kind = "duckdb"
    remote = False
    old_copies = "Blocks of the DuckDB file that were freed, until they are used again, and backups of the file."
    # Each checkpoint writes a companion again, and choosing its compression would take most of that time.
    companion_options = "USING COMPRESSION uncompressed"

    def __init__(
        self,
        path: str | Path,
        schema: str = "main",
        lock_timeout: timedelta = LOCK_TIMEOUT,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(schema)
        self.path, self.lock_timeout, self.config = Path(path), lock_timeout, dict(config or {})
        self.address = f"{path}, schema {schema}"
        self._written = 0
        self._patience = "raise lock_timeout"
        self._told: dict[str, float] = {}
        self._schemas: dict[str, pa.Schema | None] = {}

    def commit(self, commits: Sequence[Commit]) -> list[State]:
        with self._one_thread_if_small(commits):
            states = super().commit(commits)
        self._written += sum(commit.batch.upserts.nbytes + commit.batch.deletes.nbytes for commit in commits)
        if self._written > REOPEN_BYTES:
            self._written = 0
            self.close()
        return states

    def describe(self, table: str) -> Stored:
        """Here a statement is no round trip, and these few take less time than the one that asks for all."""
        if table in self._described or FILE_NAME.search(table):
            return super().describe(table)
        with self._transaction():
            try:
                return self._stored([table])[table]
            except duckdb.CatalogException:
                return Stored(self._columns(table), self._columns(names.tombstones(table)), None)

    @property
    def identity(self) -> str:
        return f"{self.path.resolve()}{_SCHEMA}{self.schema}"

    def has_moved_from(self, identity: str) -> bool:
        path, _, schema = identity.rpartition(_SCHEMA)
        return schema == self.schema and Path(path).is_absolute() and not Path(path).exists()

    def has(self, table: str) -> bool:
        """To list the tables, DuckDB spells out the definition of each."""
        with self._errors():
            return self._columns(table) is not None

    def release(self) -> None:
        self.close()

    def wait_at_most(self, limit: timedelta) -> None:
        self.lock_timeout, self._patience = min(self.lock_timeout, limit), "try again later"

    def purge(self, tables: Sequence[str]) -> None:
        """No statement clears a freed block, so a copy of the whole file takes its place. Both are held throughout."""
        file = self.path.resolve()
        copy = file.with_name(f"{file.name}.purging")
        try:
            with self._errors():
                self._copy_to(copy)
                shutil.copymode(file, copy)
                copy.replace(file)
                self._run(f"USE _skippr_purged; DETACH {quote(self._database)}")  # while none can write a new log
        except OSError as error:
            fix = "The file is as it was. Give the runner write access to its folder."
            raise WarehouseError(f"{self.path} cannot be purged: {error}\n{fix}", "permissions") from error
        finally:
            self.close()

    def verify(self, create: bool = True) -> Iterator[tuple[str, str | None]]:
        yield "credentials", None
        if not create and not self.path.exists():
            raise WarehouseError(f"{self.path} does not exist.\nCorrect the warehouse's path.", "location")
        self._connected()
        yield "reachable", f"opened {self.path}"
        yield "location", self.address

    def _describe_all(self, tables: Sequence[str]) -> dict[str, Stored]:
        self._connected()  # or a file that is held would be waited for twice
        with suppress(SkipprError), self._one_thread(), self._transaction():
            return self._stored(tables)
        return {}

    def _stored(self, tables: Sequence[str]) -> dict[str, Stored]:
        """Of tables that have a companion."""
        newest = self._run(sql.newest_as_json([self.qualified(names.companion(table)) for table in tables])).fetchall()
        return {
            table: Stored(
                self._columns(table),
                self._columns(names.tombstones(table)),
                State.from_rows(table, [_companion_row(text) for owner, text in newest if owner == number]),
            )
            for number, table in enumerate(tables)
        }

    def _columns(self, table: str) -> pa.Schema | None:
        """Binding a query is quicker than running it, and tells whether its columns have been seen before."""
        if self._would_be_a_file(table):
            return None
        try:
            shape = str(self._connected().sql(f"SELECT * FROM {self.qualified(table)}").description)
        except duckdb.CatalogException:
            return None
        if shape not in self._schemas:
            self._schemas[shape] = super()._columns(table)
        return self._schemas[shape]

    def _staged_together(self, commits: Sequence[Commit]) -> list[Commit]:
        """Where ties win, a batch has more to count."""
        small = [one for one in commits if small_batches.fits(one.batch) and not one.batch.ties_win]
        return small if len(small) > 1 else []

    def _write_small(self, commits: Sequence[Commit]) -> dict[str, State]:
        staging, states = names.scratch(names.STAGING), {}
        rows, shares = small_batches.stage([commit.batch for commit in commits], self._schema_name(), staging)
        with self._registered(rows) as arrow:
            self._run(f"CREATE TEMP TABLE {staging} AS SELECT * FROM {arrow}")
        for commit, share in zip(commits, shares, strict=True):
            self._claim(commit)
            writes = sql.writes(commit.batch, share.schema, share.changes, self._has_tombstones(commit.batch))
            counts = {counted: self._count(statement) for counted, statement in writes}
            states[commit.batch.table] = self._conclude(commit, counts)
        self._run(f"DROP TABLE {staging}")
        return states

    def _has_tombstones(self, batch: Batch) -> bool:
        return bool(self._count(sql.any_row(self.qualified(names.tombstones(batch.table)))))

    def _copy_to(self, copy: Path) -> None:
        self._run("CHECKPOINT")
        ((block_size, version),) = self._run(_STORAGE).fetchall()
        copy.unlink(missing_ok=True)
        Path(f"{copy}.wal").unlink(missing_ok=True)
        options = f"BLOCK_SIZE {block_size}, STORAGE_VERSION {literal(version.removesuffix('+').split()[0])}"
        self._run(f"ATTACH {literal(str(copy))} AS _skippr_purged ({options})")
        try:
            self._run(f"COPY FROM DATABASE {quote(self._database)} TO _skippr_purged")
            self._run("CHECKPOINT _skippr_purged")
        except duckdb.Error:
            copy.unlink(missing_ok=True)
            raise

    def _connect(self) -> duckdb.DuckDBPyConnection:
        waiting = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_locked),
            wait=tenacity.wait_random_exponential(0.01, 0.25, exp_base=1.3),
            stop=tenacity.stop_after_delay(self.lock_timeout),
            before_sleep=self._tell_of_waiting,
            reraise=True,
        )
        return waiting(self._open)

    def _open(self) -> duckdb.DuckDBPyConnection:
        if not self.path.exists():  # apart, since all of a process's connections to a file must have one config
            self._create()
        connection = duckdb.connect(self.path, config=self.config)
        # A table that has yet to land is missed a dozen times, and each time DuckDB would search all names for a hint.
        connection.execute("SET catalog_error_max_schemas = 0")
        return connection

    def _create(self) -> None:
        """DuckDB never opens a file whose headers it could not finish, so none is left."""
        try:
            duckdb.connect(self.path, config=_NEW_FILE | self.config).close()
        except duckdb.Error as error:
            with suppress(OSError):
                if not _is_locked(error) and self.path.stat().st_size < _HEADER_BYTES:
                    self.path.unlink()
            raise

    def _tell_of_waiting(self, attempts: tenacity.RetryCallState) -> None:
        """At once, but of one holder only every minute, since a follower opens the file for each round."""
        holder, now = _holder(attempts.outcome.exception() if attempts.outcome else None), time.monotonic()
        self._told = {other: at for other, at in self._told.items() if now - at < _TELL_AGAIN_SECONDS}
        if holder not in self._told:
            self._told[holder] = now
            log.warning("Waiting for %s, which is held by %s.", self.path, holder)

    def _explain(self, error: duckdb.Error) -> WarehouseError:
        text = str(error)
        if _is_locked(error):
            return WarehouseError(
                f"{self.path} is held by {_holder(error)}, and stayed so for {self.lock_timeout.total_seconds():g} s.\n"
                f"A DuckDB file has one writer or only readers. Close that process, or {self._patience}. A DuckLake "
                "can be read while it syncs: stop the syncs, and run `skippr-assets move --to ducklake:FILE.sqlite`.",
                "network",
            )
        if any(sign in text for sign in _FULL):
            fix = "What was committed is kept. Free some space on its disk, and sync again."
            return WarehouseError(f"{self.path} has no room to grow: {text}\n{fix}", "location")
        if "Permission denied" in text or "read-only" in text.lower():
            return WarehouseError(
                f"{self.path} cannot be written: {text}\nGive the runner write access.", "permissions"
            )
        if "Cannot change the type of a column that has a UNIQUE" in text:
            fix = "A value needs a wider type there. Make the table again without that constraint, and sync."
            return WarehouseError(f"{self.address}: {text}\n{fix}")
        if "different configuration" in text:
            fix = "Close that connection, or give its DuckDBResource to the IO manager as `duckdb`."
            return WarehouseError(f"This process already has {self.path} open with other settings.\n{fix}", "config")
        if self._connection is None:
            return WarehouseError(f"{self.path} cannot be opened: {text}\nCorrect the warehouse's path.", "location")
        return WarehouseError(f"{self.address}: {text}")
