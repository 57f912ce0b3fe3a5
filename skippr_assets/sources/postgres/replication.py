"""The server's side of replication: its settings, the publication and the slot."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tenacity
from psycopg import errors, sql

from skippr_assets.sources.postgres.catalog import Table, fetch
from skippr_assets.sources.postgres.connection import Connection, connect
from skippr_assets.sources.postgres.settings import PostgresSettings

_SERVER = """
    SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS standby,
           current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS free_slots,
           rolsuper OR rolreplication OR EXISTS (
               SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) AS replicates,
           has_database_privilege(current_database(), 'CREATE') AS creates,
           quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
           (SELECT system_identifier::text FROM pg_control_system()) AS system
    FROM pg_roles WHERE rolname = current_user"""

_SLOT = """
    SELECT database = current_database() AND plugin = 'pgoutput' AS fits, database, wal_status = 'lost' AS lost,
           (confirmed_flush_lsn - '0/0')::bigint AS confirmed,
           (pg_current_wal_flush_lsn() - confirmed_flush_lsn)::bigint AS lag,
           (pg_current_wal_flush_lsn() - restart_lsn)::bigint AS retained
    FROM pg_replication_slots WHERE slot_name = %(slot)s"""

_PUBLICATION = """
    SELECT oid, pubinsert AND pubupdate AND pubdelete AND pubtruncate AS whole, pubviaroot AS via_root,
           pg_has_role(pubowner, 'USAGE') AS owned
    FROM pg_publication WHERE pubname = %(name)s"""

# Row filters and column lists exist from version 15, so they are read in a way that older servers accept.
_MEMBERS = """
    SELECT c.oid, coalesce(r.oid, p.oid) AS entry,
           coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL AS filtered
    FROM pg_publication p
    JOIN pg_class c ON c.oid IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid
                                 UNION SELECT relid FROM pg_get_publication_tables(p.pubname))
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
    WHERE p.pubname = %(name)s"""


@dataclass(frozen=True)
class Export:
    """A snapshot that holds exactly the transactions that committed before `position`."""

    name: str
    position: int


def spelt(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


class Replication:
    def __init__(self, settings: PostgresSettings, connection: Connection) -> None:
        self.settings, self.connection = settings, connection
        self.publication_name = settings.publication or settings.slot
        (self.server,) = fetch(connection, _SERVER)
        # The server frees the slot of a killed sync only once it notices.
        self.patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((errors.ObjectInUse, errors.LockNotAvailable)),
            wait=tenacity.wait_fixed(0.5),
            stop=tenacity.stop_after_delay(settings.timeout),
            reraise=True,
        )

    def slot(self) -> Any:
        return next(iter(fetch(self.connection, _SLOT, slot=self.settings.slot)), None)

    def publication(self) -> Any:
        return next(iter(fetch(self.connection, _PUBLICATION, name=self.publication_name)), None)

    def members(self) -> dict[int, Any]:
        return {member.oid: member for member in fetch(self.connection, _MEMBERS, name=self.publication_name)}

    def is_usable(self) -> bool:
        """Whether the log can be read. A slot cannot read past a time when its publication did not exist."""
        slot = self.slot()
        return slot is not None and not slot.lost and slot.confirmed is not None and self.publication() is not None

    def flushed(self) -> int:
        return int(fetch(self.connection, "SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint AS lsn")[0].lsn)

    def flush(self) -> int:
        """A position past every commit that can be seen now, also one that did not wait for the disk."""
        with self.connection.transaction():  # a commit that has written to the log flushes all before it
            self.connection.execute("SET LOCAL synchronous_commit = local")
            self.connection.execute("SELECT pg_logical_emit_message(true, 'skippr-assets', '')")
        return self.flushed()

    def server_problems(self) -> list[str]:
        server, name = self.server, self.publication_name
        if server.standby:
            return ["This server is a standby. Point the source at the primary."]
        slot, publication = self.slot(), self.publication()
        problems = {
            f"wal_level is {server.wal_level}. Run ALTER SYSTEM SET wal_level = logical; and restart Postgres.": (
                server.wal_level != "logical"
            ),
            f"The user may not replicate. Run ALTER ROLE {server.role} REPLICATION;": not server.replicates,
            "No replication slot is free. Drop one that is not used, or raise max_replication_slots and restart.": (
                slot is None and server.free_slots < 1
            ),
            f'The slot "{self.settings.slot}" belongs to another database or program. Set another `slot`.': (
                slot is not None and not slot.fits
            ),
            f"The user may not publish. Run GRANT CREATE ON DATABASE {server.database} TO {server.role};": (
                publication is None and not server.creates
            ),
            f"The publication leaves out changes. Run ALTER PUBLICATION {name} SET (publish = "
            "'insert, update, delete, truncate');": publication is not None and not publication.whole,
        }
        return [problem for problem, is_there in problems.items() if is_there]

    def table_problems(self, tables: Sequence[Table]) -> dict[str, list[str]]:
        publication, members, name = self.publication(), self.members(), self.publication_name
        found = {}
        for table in tables:
            member, problems = members.get(table.oid), []
            if member is None and not (table.is_owned and (publication is None or publication.owned)):
                statement = f"ALTER PUBLICATION {name} ADD" if publication else f"CREATE PUBLICATION {name} FOR"
                options = "" if publication else " WITH (publish_via_partition_root)"
                problems.append(
                    f"only its owner may publish it. As the owner, run {statement} TABLE {table.spelt}{options};"
                )
            if member is not None and member.filtered:
                problems.append("the publication filters its rows or columns. Publish it whole, and use `exclude`.")
            if table.is_partitioned and publication and not publication.via_root:
                problems.append(f"it is partitioned. Run ALTER PUBLICATION {name} SET (publish_via_partition_root);")
            found[table.spec.name] = [*table.problems, *(f"{table.spec.name}: {problem}" for problem in problems)]
        return found

    def publish(self, tables: Sequence[Table]) -> None:
        name = sql.Identifier(self.publication_name)
        if self.publication() is None:
            self.connection.execute(sql.SQL("CREATE PUBLICATION {} WITH (publish_via_partition_root)").format(name))
        members = self.members()
        for table in {table.oid: table for table in tables if table.oid not in members}.values():
            self.patiently(self._add, name, table)

    def _add(self, publication: sql.Identifier, table: Table) -> None:
        """A writer that is under way could leave its changes out of the log, so none may be.

        The application queues behind a lock that waits, so each try is short.
        """
        with self.connection.transaction():
            self.connection.execute("SET LOCAL lock_timeout = '200ms'")
            self.connection.execute(sql.SQL("LOCK TABLE {} IN SHARE MODE").format(table.identifier))
            self.connection.execute(sql.SQL("ALTER PUBLICATION {} ADD TABLE {}").format(publication, table.identifier))

    @contextmanager
    def export(self) -> Iterator[Export]:
        """A snapshot from the slot as it is created or, if it is there already, from a temporary one."""
        name = self.settings.slot
        slot = f'"{name}_{secrets.token_hex(4)}" TEMPORARY' if self.slot() else f'"{name}"'
        with connect(self.settings, replication=True) as connection:  # the snapshot lasts until its next command
            created = connection.execute(f"CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT".encode())
            _, position, snapshot, _ = created.fetchall()[0]
            high, low = position.split("/")
            yield Export(snapshot, int(high, 16) << 32 | int(low, 16))

    def advance(self, position: int) -> None:
        statement = "SELECT pg_replication_slot_advance(%s, %s)"
        self.patiently(self.connection.execute, statement, [self.settings.slot, spelt(position)])

    def peek(self, upto: int | None, changes: int | None = None) -> sql.Composed:
        """The messages after the slot's position, which stays where it is. A transaction is never cut short."""
        return sql.SQL(
            "SELECT data FROM pg_logical_slot_peek_binary_changes("
            "{}, {}, {}, 'proto_version', '1', 'publication_names', {})"
        ).format(self.settings.slot, upto and spelt(upto), changes, self.publication_name)

    def drop_slot(self) -> bool:
        statement = """SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = %s AND database = current_database() AND plugin = 'pgoutput'"""
        return bool(self.patiently(self.connection.execute, statement, [self.settings.slot]).fetchall())

    def drop_publication(self) -> bool:
        existed = self.publication() is not None
        self.connection.execute(sql.SQL("DROP PUBLICATION IF EXISTS {}").format(sql.Identifier(self.publication_name)))
        return existed
