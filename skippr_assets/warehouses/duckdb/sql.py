"""Every statement that lands a batch in DuckDB or MotherDuck, in the order they run.

A guarded DELETE and an INSERT are several times faster here than MERGE. Arguments are names that are already quoted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from skippr_assets.contract import names
from skippr_assets.contract.batch import Batch
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.state import COMPANION, NOTED

DELETED = "_skippr_deleted"
_LIVE, _DEAD = f"NOT staged.{DELETED}", f"staged.{DELETED}"
FEW_ROWS = 2048
WIDTHS = """SELECT table_name, column_count FROM duckdb_tables()
    WHERE database_name = current_database() AND lower(schema_name) = lower($1)"""
REQUIRED = """SELECT column_name FROM duckdb_columns()
    WHERE database_name = current_database() AND lower(schema_name) = lower($1) AND lower(table_name) = lower($2)
    AND NOT is_nullable AND coalesce(column_default, 'NULL') = 'NULL'"""
VIEWS = """SELECT lower(view_name) FROM duckdb_views()
    WHERE database_name = current_database() AND lower(schema_name) = lower($1) AND NOT internal"""


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _same_key(key: Sequence[str]) -> str:
    return " AND ".join(f"stored.{name} = staged.{name}" for name in key)


def _same_values(columns: Sequence[str]) -> str:
    return " AND ".join(["TRUE", *(f"stored.{name} IS NOT DISTINCT FROM staged.{name}" for name in columns)])


def describe(table: str, tombstones: str, companion: str) -> str:
    """The newest companion row, after two null structs whose types are the columns of the table and the tombstones."""
    shapes = (f"(SELECT _skippr_row FROM {place} AS _skippr_row LIMIT 0)" for place in (table, tombstones))
    return f"SELECT {', '.join(shapes)}, * FROM {companion} WHERE newest"


def describe_all(objects: Sequence[Sequence[str]]) -> str:
    """One row, with three columns for each table: the two null structs of `describe`, and a list of newest rows."""
    return "SELECT " + ", ".join(
        f"""(SELECT _skippr_row FROM {table} AS _skippr_row LIMIT 0) AS table_{n},
            (SELECT _skippr_row FROM {tombstones} AS _skippr_row LIMIT 0) AS tombstones_{n},
            (SELECT list(_skippr_row) FROM {companion} AS _skippr_row WHERE newest) AS newest_{n}"""
        for n, (table, tombstones, companion) in enumerate(objects)
    )


def newest(companions: Mapping[int, str]) -> str:
    return " UNION ALL ".join(f"SELECT {n} AS number, * FROM {place} WHERE newest" for n, place in companions.items())


def newest_as_json(companions: Sequence[str]) -> str:
    return " UNION ALL ".join(
        f"SELECT {n}, to_json(_skippr_row) FROM {place} AS _skippr_row WHERE newest"
        for n, place in enumerate(companions)
    )


def any_row(place: str) -> str:
    return f"SELECT 1 FROM {place} LIMIT 1"


def claim(companion: str) -> str:
    """Of two writers that both run this, one conflicts or changes no row."""
    return f"UPDATE {companion} SET newest = false WHERE newest AND batch_id = $1"


@dataclass(frozen=True)
class Merge:
    """The statements that write one batch, each with the name of what it counts."""

    batch: Batch
    schema: str
    upserts: str
    deletes: str | None
    """The names under which the batch's Arrow data is registered."""
    remote: bool
    """Temporary tables live on the client, so a remote engine stages in real ones, inside the transaction."""
    has_tombstones: bool = True

    def __iter__(self) -> Iterator[tuple[str, str]]:
        batch = self.batch
        table, tombstones = (f"{self.schema}.{quote(name)}" for name in (batch.table, names.tombstones(batch.table)))
        key = [*map(quote, batch.key)]
        same_key, same_values = _same_key(key), _same_values([*map(quote, batch.compared)])
        scratch: list[str] = []

        def create(select: str) -> tuple[str, str]:
            name = f"{self.schema}." * self.remote + names.scratch(names.STAGING)
            scratch.append(name)
            return name, f"CREATE {'' if self.remote else 'TEMP '}TABLE {name} AS {select}"

        # Stage. An embedded engine reads a large batch where it lies. For a small one, each such read costs more
        # than a copy does.
        staged = f"SELECT *, false AS {DELETED} FROM {self.upserts}"
        if self.deletes:
            staged += f" UNION ALL BY NAME SELECT *, true AS {DELETED} FROM {self.deletes}"
        winners = f"({staged})"
        is_copied = self.remote or len(batch.upserts) + len(batch.deletes) < FEW_ROWS
        if is_copied:
            winners, statement = create(staged)
            yield "staged", statement

        # Guard. At an equal token a delete beats a row and, where ties win, so does a row that differs.
        if batch.guarded and not batch.new_keys:
            keys = ", ".join(f"staged.{name}" for name in key)
            tie_loses = same_values if batch.ties_win else "TRUE"
            stays_deleted = _DEAD if batch.revives else "TRUE"
            beaten = f"""
                SELECT {keys} FROM {table} AS stored JOIN {winners} AS staged ON {same_key}
                WHERE CASE WHEN stored.{TOKEN} = staged.{TOKEN} THEN {_LIVE} AND {tie_loses}
                           ELSE stored.{TOKEN} > staged.{TOKEN} END
                UNION ALL
                SELECT {keys} FROM {tombstones} AS stored JOIN {winners} AS staged ON {same_key}
                WHERE stored.{TOKEN} > staged.{TOKEN} OR (stored.{TOKEN} = staged.{TOKEN} AND {stays_deleted})"""
            if is_copied:
                yield "beaten", remove(winners, f"({beaten})", key)
            else:
                losers, statement = create(beaten)
                yield "beaten", statement
                winners = f"(SELECT * FROM {winners} AS stored ANTI JOIN {losers} AS staged ON {same_key})"

        # Read what is needed of the rows that are about to go.
        if batch.ties_win and not batch.new_keys:
            yield (
                "unchanged",
                f"""
                SELECT count(*) FILTER ({same_values})
                FROM {winners} AS staged JOIN {table} AS stored ON {same_key} WHERE {_LIVE}""",
            )
        if batch.kept:
            winners, statement = create(
                f"""SELECT staged.*, {", ".join(f"stored.{quote(name)}" for name in batch.kept)}
                    FROM {winners} AS staged LEFT JOIN {table} AS stored ON {same_key}""",
            )
            yield "widened", statement

        yield from writes(batch, self.schema, winners, self.has_tombstones)
        for name in reversed(scratch):
            yield "dropped", f"DROP TABLE {name}"


def writes(batch: Batch, schema: str, winners: str, has_tombstones: bool) -> Iterator[tuple[str, str]]:
    """The end of a `Merge`, for staged changes that are known to win."""
    table, tombstones = (f"{schema}.{quote(name)}" for name in (batch.table, names.tombstones(batch.table)))
    key, columns = [*map(quote, batch.key)], [*map(quote, (*batch.upserts.column_names, *batch.kept))]
    if len(batch.deletes) and not batch.new_keys:
        yield "deleted", remove(table, winners, key, _DEAD)
    if not batch.new_keys:
        yield "updated", remove(table, winners, key, _LIVE)
    if not batch.new_keys and has_tombstones:
        yield "revived", remove(tombstones, winners, key)
    yield "upserted", add(table, winners, columns, _LIVE)
    if len(batch.deletes):
        yield "buried", add(tombstones, winners, [*key, TOKEN], _DEAD)


def meetings(
    number: int, table: str, tombstones: str, staged: str, key: Sequence[str], compared: Sequence[str] | None
) -> str:
    """One row that counts the stored rows and tombstones which these changes meet."""
    is_unchanged = "FALSE" if compared is None else _same_values(compared)
    return f"""
        SELECT {number} AS number, count(*) FILTER (NOT staged.{DELETED}) AS updated,
               count(*) FILTER (staged.{DELETED}) AS deleted,
               count(*) FILTER (NOT staged.{DELETED} AND {is_unchanged}) AS unchanged,
               (SELECT count(*) FROM {tombstones} AS stored JOIN {staged} AS staged ON {_same_key(key)}) AS tombstones
        FROM {table} AS stored JOIN {staged} AS staged ON {_same_key(key)}"""


def remove(place: str, staging: str, key: Sequence[str], where: str = "TRUE") -> str:
    """IN is faster than USING, but casts nothing by itself, and an adopted table's key may be a UUID or an ENUM."""
    typed = ", ".join(f"cast_to_type({name}, (SELECT {name} FROM {place} LIMIT 0))" for name in key)
    return f"DELETE FROM {place} WHERE ({', '.join(key)}) IN (SELECT {typed} FROM {staging} AS staged WHERE {where})"


def add(place: str, staging: str, columns: Sequence[str], where: str = "TRUE") -> str:
    return f"INSERT INTO {place} BY NAME SELECT {', '.join(columns)} FROM {staging} AS staged WHERE {where}"


def update(place: str, staging: str, key: Sequence[str], columns: Sequence[str]) -> str:
    """In place, which leaves the other columns unread."""
    changes = ", ".join(f"{name} = staged.{name}" for name in columns if name not in key)
    return f"UPDATE {place} AS stored SET {changes} FROM {staging} AS staged WHERE {_same_key(key)}"


def remove_below(place: str, low_watermark: str) -> str:
    return f"DELETE FROM {place} WHERE {TOKEN} < {literal(low_watermark)}"


def remove_below_in_scopes(place: str, staging: str, column: str) -> str:
    in_scope = f"stored.{column} = cast_to_type(staged.{column}, stored.{column})"
    return (
        f"DELETE FROM {place} AS stored USING {staging} AS staged WHERE {in_scope} AND stored.{TOKEN} < staged.{TOKEN}"
    )


def touch(companion: str) -> str:
    """It changes nothing, and conflicts with every batch that commits meanwhile."""
    return f"UPDATE {companion} SET newest = true WHERE newest"


def retype(place: str, kinds: Mapping[str, str]) -> str:
    casts = ", ".join(f"CAST(stored.{name} AS {kind}) AS {name}" for name, kind in kinds.items())
    return f"CREATE OR REPLACE TABLE {place} AS SELECT * REPLACE ({casts}) FROM {place} AS stored"


def record(companion: str) -> str:
    """SELECT is planned faster than VALUES."""
    columns = ", ".join(map(quote, COMPANION.names))
    return f"INSERT INTO {companion} ({columns}) SELECT {', '.join('?' * len(COMPANION))}"


def claim_and_record(companion: str) -> str:
    """`claim` and `record` in one. It changes two rows, unless another writer has gone first."""
    columns = ", ".join(map(quote, COMPANION.names))
    return f"""
        MERGE INTO {companion} AS stored USING (SELECT ? AS batch_id UNION ALL SELECT NULL) AS claimed
        ON stored.newest AND stored.batch_id = claimed.batch_id
        WHEN MATCHED THEN UPDATE SET newest = false
        WHEN NOT MATCHED AND claimed.batch_id IS NULL THEN
          INSERT ({columns}) VALUES ({", ".join("?" * len(COMPANION))})"""


def note(companion: str) -> str:
    return f"UPDATE {companion} SET {', '.join(f'{name} = ?' for name in NOTED)} WHERE newest AND batch_id = ?"


def matching(place: str, keys: str, key: Sequence[str], columns: Sequence[str]) -> str:
    wanted = ", ".join(f"stored.{name}" for name in (*key, *columns))
    return f"SELECT {wanted} FROM {place} AS stored SEMI JOIN {keys} AS staged ON {_same_key(key)}"
