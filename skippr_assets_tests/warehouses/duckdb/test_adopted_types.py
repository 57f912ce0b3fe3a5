"""Tables that others made have types and constraints that this package never creates."""

from datetime import datetime

import pytest

from skippr_assets.warehouses.duckdb.local import LocalDuckDB
from skippr_assets_tests.kit import UNSENT, Table, delete, insert, update

UUIDS = [f"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1{digit}" for digit in range(3)]


@pytest.mark.parametrize(("kind", "keys"), [("INTEGER", [1, 2, 3]), ("UUID", UUIDS), ("ENUM ('a', 'b', 'c')", "abc")])
def test_an_adopted_table_keeps_its_key_type_and_its_primary_key(tmp_path, kind, keys):
    first, second, third = keys
    with LocalDuckDB(tmp_path / "x.duckdb") as warehouse:
        orders = Table(warehouse, "orders")
        orders.sql(f"CREATE TABLE {{table}} (id {kind} PRIMARY KEY, note TEXT, big HUGEINT)")
        orders.sql(f"INSERT INTO {{table}} VALUES ('{first}', 'old', 5), ('{second}', 'old', 5)")
        Table(warehouse, "orders").adopt()
        orders.apply(update(id=first, note="new", token=5), delete(id=second, token=5))
        orders.apply(update(id=first, note=UNSENT, token=6), insert(id=second, token=1), insert(id=third, token=1))

        assert orders.rows() == [{"id": first, "note": "new", "big": 5}, {"id": third, "note": None, "big": None}]


@pytest.mark.parametrize("kind", ["TIMESTAMP_S", "TIMESTAMP_MS"])
def test_an_adopted_column_of_coarse_times_is_widened_and_rounds_nothing(tmp_path, kind):
    old, new = datetime(2026, 1, 1), datetime(2026, 1, 1, microsecond=654321)
    with LocalDuckDB(tmp_path / "x.duckdb") as warehouse:
        orders = Table(warehouse, "orders")
        orders.sql(f"CREATE TABLE {{table}} AS SELECT 1 AS id, {kind} '{old}' AS placed")
        orders.adopt()
        orders.apply(insert(id=2, placed=new, token=1))

        assert orders.rows() == [{"id": 1, "placed": old}, {"id": 2, "placed": new}]
