"""Every statement that lands a batch in DuckDB or MotherDuck, in the order they run.

A guarded DELETE and an INSERT are several times faster here than MERGE. Arguments are names that are already quoted.
"""

from collections.abc import Sequence

from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.state import COMPANION

DELETED = "_skippr_deleted"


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


def claim(companion: str) -> str:
    """Of two writers that both run this, one conflicts or changes no row."""
    return f"UPDATE {companion} SET newest = false WHERE newest AND batch_id = $1"


def stage(kind: str, staging: str, upserts: str, deletes: str) -> str:
    return f"""
        CREATE {kind} {staging} AS
        SELECT *, false AS {DELETED} FROM {upserts}
        UNION ALL BY NAME
        SELECT *, true AS {DELETED} FROM {deletes}"""


def beaten(staging: str, table: str, tombstones: str, key: Sequence[str], tie_columns: Sequence[str] | None) -> str:
    """The keys whose change loses to what is stored.

    At an equal token a delete beats a row and, where ties win, so does a row that differs in `tie_columns`.
    """
    tie_loses = "TRUE" if tie_columns is None else _same_values(tie_columns)
    keys = ", ".join(f"staged.{name}" for name in key)
    return f"""
        SELECT {keys} FROM {table} AS stored JOIN {staging} AS staged ON {_same_key(key)}
        WHERE CASE WHEN stored.{TOKEN} = staged.{TOKEN} THEN NOT staged.{DELETED} AND {tie_loses}
                   ELSE stored.{TOKEN} > staged.{TOKEN} END
        UNION ALL
        SELECT {keys} FROM {tombstones} AS stored JOIN {staging} AS staged ON {_same_key(key)}
        WHERE stored.{TOKEN} >= staged.{TOKEN}"""


def without(staging: str, losers: str, key: Sequence[str]) -> str:
    return f"(SELECT * FROM {staging} AS stored ANTI JOIN {losers} AS staged ON {_same_key(key)})"


def count_unchanged(staging: str, table: str, key: Sequence[str], columns: Sequence[str]) -> str:
    return f"""
        SELECT count(*) FILTER ({_same_values(columns)})
        FROM {staging} AS staged JOIN {table} AS stored ON {_same_key(key)}
        WHERE NOT staged.{DELETED}"""


def keep_columns(kind: str, widened: str, staging: str, table: str, key: Sequence[str], kept: Sequence[str]) -> str:
    return f"""
        CREATE {kind} {widened} AS
        SELECT staged.*, {", ".join(f"stored.{name}" for name in kept)}
        FROM {staging} AS staged LEFT JOIN {table} AS stored ON {_same_key(key)}"""


def remove(place: str, staging: str, key: Sequence[str], where: str) -> str:
    """IN is faster than USING, but casts nothing by itself, and an adopted table's key may be a UUID or an ENUM."""
    typed = ", ".join(f"cast_to_type({name}, (SELECT {name} FROM {place} LIMIT 0))" for name in key)
    return f"DELETE FROM {place} WHERE ({', '.join(key)}) IN (SELECT {typed} FROM {staging} AS staged WHERE {where})"


def add(place: str, staging: str, columns: Sequence[str], where: str) -> str:
    return f"INSERT INTO {place} BY NAME SELECT {', '.join(columns)} FROM {staging} AS staged WHERE {where}"


def remove_below(place: str, floor: str) -> str:
    return f"DELETE FROM {place} WHERE {TOKEN} < {literal(floor)}"


def record(companion: str) -> str:
    return (
        f"INSERT INTO {companion} ({', '.join(map(quote, COMPANION.names))}) VALUES ({', '.join('?' * len(COMPANION))})"
    )


def lookup(place: str, keys: str, key: Sequence[str], columns: Sequence[str]) -> str:
    wanted = ", ".join(f"stored.{name}" for name in (*key, *columns, TOKEN))
    return f"SELECT {wanted} FROM {place} AS stored SEMI JOIN {keys} AS staged ON {_same_key(key)}"
