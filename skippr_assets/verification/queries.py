"""The SQL of the table checks, in the part of the language that every warehouse shares.

Each rule is a SELECT of its offending keys, which a failure hands to the user as it stands.
"""

from collections.abc import Mapping, Sequence

from skippr_assets.contract import names
from skippr_assets.contract.names import TOKEN
from skippr_assets.contract.tokens import ADOPTED
from skippr_assets.warehouses.warehouse import Warehouse


class Queries:
    def __init__(self, warehouse: Warehouse, table: str, key: Sequence[str]) -> None:
        self.table = warehouse.qualified(table)
        self.tombstones = warehouse.qualified(names.tombstones(table))
        self.companion = warehouse.qualified(names.companion(table))
        self.key = [warehouse.quote(name) for name in key]
        self.keys = ", ".join(self.key)
        self.null_key = " OR ".join(f"{name} IS NULL" for name in self.key)

    def null_keys(self) -> str:
        return f"SELECT {self.keys} FROM {self.table} WHERE {self.null_key}"

    def repeated_keys(self) -> str:
        return f"SELECT {self.keys} FROM {self.table} GROUP BY {self.keys} HAVING COUNT(*) > 1"

    def bad_tombstone_keys(self) -> str:
        return f"SELECT {self.keys} FROM {self.tombstones} GROUP BY {self.keys} HAVING COUNT(*) > 1 OR {self.null_key}"

    def empty_binary_tokens(self, places: Sequence[str]) -> str:
        return self._tokens(places, f"OCTET_LENGTH({TOKEN}) = 0")

    def bad_text_tokens(self, places: Sequence[str], width: int | None) -> str:
        """Text of unequal width is not in order. Without a known width, the widest token sets it."""
        expected = width or f"(SELECT MAX(LENGTH({TOKEN})) FROM {self.table} WHERE {TOKEN} <> '{ADOPTED}')"
        wrong = f"LENGTH({TOKEN}) <> {expected}" if width else f"{TOKEN} = '' OR LENGTH({TOKEN}) <> {expected}"
        return self._tokens(places, f"CASE WHEN {wrong} THEN {TOKEN} <> '{ADOPTED}' END")

    def resurrected(self, ties: Sequence[str], tie_is_deleted: bool) -> str:
        beaten = "TRUE" if tie_is_deleted else "FALSE"
        for column in reversed([TOKEN, *ties]):
            dead, live = (
                f"{side}.{column}" if column == TOKEN else f"COALESCE({side}.{column}, -1)" for side in ("dead", "live")
            )
            beaten = f"({dead} > {live} OR ({dead} = {live} AND {beaten}))"
        same_key = " AND ".join(f"live.{name} = dead.{name}" for name in self.key)
        return (
            f"SELECT {', '.join(f'live.{name}' for name in self.key)} FROM {self.table} AS live "
            f"JOIN {self.tombstones} AS dead ON {same_key} WHERE {beaten}"
        )

    def counts(self, rules: Mapping[str, str], with_companion: bool) -> str:
        """Every count in one statement, so that all see the same moment while a writer goes on."""
        parts = {"row_count": f"SELECT COUNT(*) FROM {self.table}"}
        parts |= {check: f"SELECT COUNT(*) FROM ({sql}) AS offenders" for check, sql in rules.items()}
        if with_companion:
            parts["expected_rows"] = f"SELECT MAX(expected_rows) FROM {self.companion} WHERE newest"
        return "SELECT " + ", ".join(f"({sql}) AS {name}" for name, sql in parts.items())

    def _tokens(self, places: Sequence[str], bad: str) -> str:
        return " UNION ALL ".join(f"SELECT {self.keys} FROM {place} WHERE {TOKEN} IS NULL OR {bad}" for place in places)


def size(warehouse: Warehouse, table: str, with_token: bool) -> str:
    return (
        f"SELECT COUNT(*) AS row_count{f', MAX({TOKEN}) AS watermark' * with_token} FROM {warehouse.qualified(table)}"
    )
