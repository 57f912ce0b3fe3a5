"""Connections to Postgres, its errors as ours, and COPY in bulk."""

import selectors
import socket
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar, cast

import psycopg
from psycopg import errors, pq, sql
from psycopg.abc import PQGen
from psycopg.pq.abc import PGresult
from psycopg.rows import namedtuple_row

from skippr_assets.contract.errors import Boundary, SkipprError, SourceError
from skippr_assets.sources.database.passwords import password
from skippr_assets.sources.postgres.settings import PostgresSettings
from skippr_assets.sources.postgres.silence import ACTIVITY, Silence, Stall, stall_of, unanswered

T = TypeVar("T")

CHUNK_BYTES = 64 * 2**20
_POLL_SECONDS, _CANCEL_SECONDS = 0.25, 2
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # epoll takes longer to set up
_FIRST_LINE = b"-\n"  # it shields a leading U+FEFF from the CSV reader

# Values travel as text, in the snapshot and in the log, so their spelling must not depend on the server's defaults.
_SESSION = {
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "row_security": "off",  # fail, where a policy would hide rows from the snapshot
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "wal_sender_timeout": "0",  # the log is not read while a batch lands, so TCP's keepalives watch the line
    "tcp_keepalives_idle": "60",
    "jit": "off",
}
_LATER_TIMEOUTS = {"idle_session_timeout": 140000, "transaction_timeout": 170000}


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """No wait for the server outlasts the source's timeout, unless the server is at work."""

    settings: PostgresSettings
    pid: int | None = None
    """Of its server process. Without one, any silence is a stall."""

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        """Every statement of psycopg's waits here."""
        try:
            return super().wait(self._watched(gen), *args, **options)
        except Stall:
            with suppress(psycopg.Error):  # a process that waits for a standby would not notice that we have gone
                self.cancel_safe(timeout=_CANCEL_SECONDS)
            self.close()
            raise

    def silence(self) -> Silence:
        return Silence(self.settings.timeout, self._find_stall)

    def start(self, statement: str) -> PGresult:
        """Send a statement past psycopg, and give its first result."""
        self.pgconn.send_query(statement.encode())
        silence = self.silence()
        while self.pgconn.flush():
            self._await(selectors.EVENT_WRITE, silence)
        while self.pgconn.is_busy():
            self.receive()
        result = self.pgconn.get_result()
        assert result is not None
        if result.status not in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH):
            self.finish()
        return result

    def finish(self) -> PGresult | None:
        """Read what is left of a statement that was started, and give its last result."""
        last = None
        while True:
            while self.pgconn.is_busy():
                self.receive()
            if (result := self.pgconn.get_result()) is None:
                return last
            last = result

    def receive(self) -> None:
        self._await(selectors.EVENT_READ, self.silence())
        self.pgconn.consume_input()

    def interrupt(self) -> None:
        """Make another thread's wait fail. Closing would free memory that it uses."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(self.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)

    def _await(self, event: int, silence: Silence) -> None:
        with _Selector() as selector:
            selector.register(self.fileno(), event)
            while not selector.select(_POLL_SECONDS):
                silence.check()

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes these whenever the socket is ready, and ten times a second while it is not."""
        silence = self.silence()
        try:
            awaited = next(steps)
            while True:
                if ready := (yield awaited):
                    silence.end()
                else:
                    silence.check()
                awaited = steps.send(ready)
        except StopIteration as end:
            return cast(T, end.value)

    def _find_stall(self) -> Stall | None:
        if self.pid is None:
            return unanswered()
        try:
            with closing(_open(self.settings, replication=False)) as observer:
                return stall_of(next(iter(fetch(observer, ACTIVITY, pid=self.pid)), None))
        except (errors.ConnectionTimeout, Stall):
            return unanswered()
        except (psycopg.Error, SkipprError):  # a refusal, as of one connection too many, says nothing of this one
            return None


def address(settings: PostgresSettings) -> str:
    return f"Postgres at {settings.host}:{settings.port}/{settings.database}"


@contextmanager
def connect(settings: PostgresSettings, replication: bool = False) -> Iterator[Connection]:
    """An autocommit connection. Within the block, the driver's errors become `SourceError`."""
    with explained(settings), closing(_open(settings, replication)) as connection:
        for name, since in _LATER_TIMEOUTS.items():
            if connection.info.server_version >= since:
                connection.execute(f"SET {name} = 0".encode())
        connection.pid = fetch(connection, "SELECT pg_backend_pid() AS pid")[0].pid  # a proxy tells libpq another
        yield connection


def _open(settings: PostgresSettings, replication: bool) -> Connection:
    seconds = max(round(settings.timeout.total_seconds()), 1)
    connection = Connection.connect(
        host=settings.host,
        port=settings.port,
        user=settings.user,
        password=password(settings),
        dbname=settings.database,
        sslmode=settings.sslmode,
        replication="database" if replication else None,
        application_name="skippr-assets",
        client_encoding="UTF8",
        connect_timeout=seconds,
        keepalives_idle=seconds,
        keepalives_interval=10,
        tcp_user_timeout=0 if replication else 2000 * seconds,
        options=" ".join(f"-c {name}={value}" for name, value in {**_SESSION, "lock_timeout": f"{seconds}s"}.items()),
        autocommit=True,
        prepare_threshold=None,
    )
    connection.settings = settings
    return connection


@contextmanager
def explained(settings: PostgresSettings) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        text = " ".join(str(error).split())
        boundary, fix = _diagnosis(error, text)
        raise SourceError(f"{address(settings)}: {text}\n{fix}", boundary) from error


def _diagnosis(error: psycopg.Error, text: str) -> tuple[Boundary, str]:
    if isinstance(error, Stall):
        return "source", f"Nothing is lost. {error.fix}"
    # A failure to connect carries no SQLSTATE, so only its text tells.
    if any(sign in text for sign in ("authentication failed", "no password supplied", "pg_hba.conf", 'role "')):
        return "credentials", "Correct the source's user and password, or the server's pg_hba.conf."
    if 'database "' in text and "does not exist" in text:
        return "location", "Correct the source's database."
    if isinstance(error, errors.InsufficientPrivilege):
        return "permissions", "Grant that to the source's user. Row security needs ALTER ROLE ... BYPASSRLS."
    if isinstance(error, errors.LockNotAvailable):
        return (
            "source",
            "An open transaction is in the way: find it in pg_stat_activity, or raise the source's timeout.",
        )
    if isinstance(error, errors.CharacterNotInRepertoire | errors.UntranslatableCharacter):
        return "source", "A value has no Unicode form. Correct it, and run `skippr-assets sync --resnapshot`."
    if isinstance(error, errors.ConfigurationLimitExceeded) and "slots" in text:
        return "source", "Drop a slot that is not used, or raise max_replication_slots and restart."
    if "max_wal_senders" in text:
        return "source", "Raise max_wal_senders and restart. A sync uses up to three."
    if error.sqlstate is None or error.sqlstate.startswith(("08", "57P")):
        return "network", "Nothing is lost. Check that the server is up and in reach, and sync again."
    return "source", "Nothing is lost. Mend that, and sync again."


def passes_bytes(connection: Connection) -> bool:
    """Whether the database stores text unchecked. It would fail to send any that is not UTF-8 as UTF-8."""
    return connection.info.parameter_status("server_encoding") == "SQL_ASCII"


def read_unchecked(connection: Connection) -> None:
    """For a connection that is from now on used through libpq alone."""
    if passes_bytes(connection):
        connection.start("SET client_encoding = 'SQL_ASCII'")


def copy_out(connection: Connection, statement: str, most: int) -> Generator[tuple[bytearray, bool], None, None]:
    """The rows of a COPY TO, about `most` bytes at a time, after a line of ours. Read all, or close the connection.

    With each comes whether it is the last, which is given only once the server has said that all went well.
    This goes straight to libpq, since psycopg's own loop costs several times as much for each row.
    """
    read_unchecked(connection)
    result = connection.start(statement)
    data = bytearray(_FIRST_LINE)
    if result.status == pq.ExecStatus.COPY_OUT:
        read = connection.pgconn.get_copy_data
        while True:
            size, row = read(1)
            if size == 0:  # libpq takes 16 KB at a time, so more has often come already
                connection.pgconn.consume_input()
                size, row = read(1)
            if size > 0:
                data += row
                if len(data) > most:
                    yield data, False
                    data = bytearray(_FIRST_LINE)
            elif size == 0:
                connection.receive()
            else:
                break
        result = connection.finish() or result
    if result.status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(result)
    yield data, True


def fetch(connection: Connection, query: str, **parameters: object) -> list[Any]:
    with connection.cursor(row_factory=namedtuple_row) as cursor:
        return cursor.execute(query, parameters or None).fetchall()


def quote(*parts: str) -> str:
    return sql.Identifier(*parts).as_string()
