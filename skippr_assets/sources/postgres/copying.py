"""A table's rows in bulk, by COPY: from a snapshot, or as they are now."""

import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa
from psycopg import errors, sql
from pyarrow import csv

from skippr_assets.contract import types
from skippr_assets.contract.changes import Changes, Inference
from skippr_assets.contract.errors import ConfigError, listing, refusal
from skippr_assets.contract.origin import Origin
from skippr_assets.sources.database.ahead import ahead
from skippr_assets.sources.database.table import Parse, Parser
from skippr_assets.sources.postgres import connection as postgres
from skippr_assets.sources.postgres import values
from skippr_assets.sources.postgres.catalog import Catalog
from skippr_assets.sources.postgres.connection import Connection, connect, copy_out, passes_bytes, quote
from skippr_assets.sources.postgres.table import Table

_PIECE_BYTES_A_COLUMN = 2**17

log = logging.getLogger(__name__)


def parser_for(connection: Connection) -> Parse:
    return values.parse_unchecked if passes_bytes(connection) else values.parse


@contextmanager
def in_snapshot(catalog: Catalog, table: Table, view: str | None) -> Iterator[Connection | None]:
    """A connection that reads an exported snapshot. None if the table is no longer as it was surveyed."""
    with connect(catalog.connection.settings) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        connection.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(view))
        yield connection if _lock_as_surveyed(connection, catalog, table) else None


def vet(connection: Connection, table: Table) -> None:
    """Before a copy's first row lands."""
    if table.generated:
        generated = listing(list(table.generated))
        log.warning("%s: generated columns are not in the log, so %s will not land.", table.spec.name, generated)
    if not table.is_unique:
        _refuse_repeated_keys(connection, table)


def _lock_as_surveyed(connection: Connection, catalog: Catalog, table: Table) -> bool:
    """Keep ALTER TABLE out. A table that was rewritten or truncated since the snapshot would look empty in it."""
    try:
        connection.execute(f"SELECT FROM {table.name} LIMIT 0".encode())  # LOCK TABLE needs a grant on all columns
        named = connection.execute("SELECT to_regclass(%s)::oid", [table.label]).fetchall()[0][0]
        return bool(named == table.oid and catalog.table(table.spec) == table.unpublished())
    except (errors.UndefinedTable, errors.InvalidSchemaName, ConfigError):
        return False


def select_rows(
    connection: Connection, table: Table, columns: Sequence[str], where: str, computed: Mapping[str, str]
) -> Generator[Changes, None, None]:
    with closing(select_batches(connection, table, columns, where, computed)) as batches:
        yield from (rows for rows, _ in batches)


def select_batches(
    connection: Connection, table: Table, columns: Sequence[str], where: str, computed: Mapping[str, str]
) -> Generator[tuple[Changes, bool], None, None]:
    """With each, whether it is the last."""
    listed = ", ".join([*map(quote, columns), *computed.values()])
    statement = f"COPY (SELECT {listed} FROM {table.name} WHERE {where}) TO STDOUT (FORMAT csv)"
    parser, inference, first = (
        Parser(table.spec, table.columns, parser_for(connection)),
        Inference(padded=table.padded),
        1,
    )
    # The server sends while a chunk is typed.
    with closing(ahead(_text_chunks(connection, statement, [*columns, *computed]), connection.interrupt)) as chunks:
        for rows, is_last in chunks:
            origin = Origin(f"the snapshot of {table.label}", numbers=first)
            yield parser.typed(Changes(rows, np.zeros(rows.num_rows, np.bool_), origin, inference=inference)), is_last
            first += rows.num_rows


def _refuse_repeated_keys(connection: Connection, table: Table) -> None:
    key = ", ".join(map(quote, table.key))
    if connection.execute(f"SELECT FROM {table.name} GROUP BY {key} HAVING count(*) > 1 LIMIT 1".encode()).rowcount:
        cause = f"several rows of {table.label} share a business key ({listing(table.key)}), and would become one"
        raise refusal(table.spec.name, cause, "Correct business_key, or set `append: true`.", "config")


def _text_chunks(
    connection: Connection, statement: str, columns: list[str]
) -> Generator[tuple[pa.Table, bool], None, None]:
    """With each, whether it is the last. Small pieces stay in the processor's cache, and parse twice as fast."""
    most, pieces, size = postgres.CHUNK_BYTES, list[pa.Table](), 0
    with closing(copy_out(connection, statement, min(most, _PIECE_BYTES_A_COLUMN * len(columns)))) as rows:
        for piece, is_last in rows:
            pieces.append(_text_columns(piece, columns))
            if (size := size + len(piece)) > most or is_last:
                chunk, pieces, size = pa.concat_tables(pieces), [], 0
                yield chunk, is_last


def _text_columns(data: bytearray, columns: list[str]) -> pa.Table:
    """COPY writes null as nothing and empty text as two quotes."""
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=columns, skip_rows=1, block_size=len(data), use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(columns, types.TEXT),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
