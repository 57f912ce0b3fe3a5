"""The cases where the log misleads, and types."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from unittest.mock import Mock

import pytest

from skippr_assets.contract.errors import Refused
from skippr_assets.landing.run import writer
from skippr_assets.sources.postgres import connection
from skippr_assets_tests.sources.postgres.shop import LARGE

VALUES = {
    "int8": ("9223372036854775807", 2**63 - 1),
    "bool": ("f", False),
    "numeric(30,10)": ("12345678901234567890.0123456789", Decimal("12345678901234567890.0123456789")),
    "numeric": ("1.10000000000000000000000000000000000000000001", "1.10000000000000000000000000000000000000000001"),
    "numeric(50,2)": ("1" * 48 + ".25", "1" * 48 + ".25"),
    "float8": ("0.30000000000000004", 0.1 + 0.2),
    "float4": ("-Infinity", float("-inf")),
    "text": ('\ufeff"a",\r\n\\N é', '\ufeff"a",\r\n\\N é'),
    "varchar(5)": ("", ""),
    "bytea": ("\\x00ff", b"\x00\xff"),
    "date": ("0001-02-03", date(1, 2, 3)),
    "time": ("23:59:59.999999", time(23, 59, 59, 999999)),
    "timestamp": ("1969-12-31 23:59:59.000001", datetime(1969, 12, 31, 23, 59, 59, 1)),
    "timestamptz": ("2026-01-01 12:00:00.5+02", datetime(2026, 1, 1, 10, 0, 0, 500000, UTC)),
    "interval": ("-1 year -2 mons 3 days -04:05:06.000007", (-14, 3, -14706000007000)),
    "uuid": ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "json": ('{"b": 1.10,  "a": []}', '{"b": 1.10,  "a": []}'),
    "jsonb": ('{"a": null}', '{"a": null}'),
    "mood": ("glad", "glad"),
    "price": ("1.50", Decimal("1.50")),
    "int[]": ("{1,NULL,3}", [1, None, 3]),
    "text[]": (r'{"a,b","","NULL",NULL,"q\"\\",plain}', ["a,b", "", "NULL", None, 'q"\\', "plain"]),
    "mood[]": ("{}", []),
    "price[]": ("{2.25}", [Decimal("2.25")]),
    "bytea[]": (r'{"\\x01"}', [b"\x01"]),
    "timestamptz[]": ('{"2026-01-01 00:00+00"}', [datetime(2026, 1, 1, tzinfo=UTC)]),
    "point": ("(1,2)", "(1,2)"),
}


def test_types_arrive_exactly_and_alike_by_snapshot_and_by_log(shop):
    columns = ", ".join(f'"a {kind}" {kind}' for kind in VALUES)
    shop.sql("CREATE TYPE mood AS ENUM ('glad')", "CREATE DOMAIN price AS numeric(5,2)")
    shop.sql(f"CREATE TABLE t ({columns}, id int PRIMARY KEY)")
    shop.tables["t"] = {}
    literals = ", ".join(f"$${text}$$" for text, _ in VALUES.values())
    for key in (1, 3):
        shop.sql(f"INSERT INTO t VALUES ({literals}, {key})", f"INSERT INTO t (id) VALUES ({key + 1})")
        shop.sync()

    full, empty = tuple(value for _, value in VALUES.values()), (None,) * len(VALUES)
    assert shop.landed("t") == [(*full, 1), (*empty, 2), (*full, 3), (*empty, 4)]
    assert shop.check("t")["matches_source"].status == "passed"
    assert shop.cli("attest --table t").startswith("t: equal.")


def test_a_row_with_infinity_in_an_array_is_set_aside_explained_and_hashed(shop, monkeypatch):
    monkeypatch.setenv("SALT", "pepper")
    shop.tables["orders"] |= {"on_bad_row": "set_aside", "hash": ["days"], "hash_salt": "${SALT}"}
    shop.sql("ALTER TABLE orders ADD n numeric(3), ADD times timestamp[], ADD days date[]")
    shop.sql("INSERT INTO orders VALUES (1, '', 1, '{-infinity}', '{infinity}'), (2, '', 'NaN', '{infinity}', NULL)")
    shop.sync()

    landed, aside = shop.cli("explain orders 1 2 --json")["keys"]
    assert (landed["row"]["times"], len(landed["row"]["days"])) == ('["-infinity"]', 64)
    assert json.loads(aside["set_aside"][0]["content"])["times"] == '["infinity"]'


def test_a_month_becomes_thirty_days_beside_a_value_that_was_not_sent(shop):
    shop.sql("ALTER TABLE orders ADD span interval, ALTER status SET STORAGE EXTERNAL")
    shop.sql("INSERT INTO orders VALUES (1, repeat('x', 9000), '1 month')")
    shop.sync()
    shop.sql("UPDATE orders SET span = '30 days'")
    shop.sync()

    assert shop.query("SELECT length(status), span::text FROM orders") == [(9000, "30 days")]


def test_an_unexpected_error_counts_as_a_failed_sync(shop, monkeypatch):
    shop.sync()
    shop.sql("INSERT INTO orders VALUES (1, 'new')")
    with monkeypatch.context() as patch, pytest.raises(OverflowError):
        patch.setattr(writer, "plan", Mock(side_effect=OverflowError("private")))
        shop.sync()

    moving = shop.check()["moving"]
    assert moving.is_trouble and "OverflowError" in moving.message and "private" not in moving.message


def test_infinity_arrives(shop):
    shop.sql("ALTER TABLE orders ADD a timestamptz, ADD b timestamp, ADD c date")
    for key in (1, 2):
        shop.sql(f"INSERT INTO orders VALUES ({key}, '', 'infinity', '-infinity', 'infinity')")
        shop.sync()

    assert shop.query("SELECT a::text, b::text, c::text FROM orders") == [("infinity", "-infinity", "infinity")] * 2


@pytest.mark.parametrize(("kind", "good", "bad"), [("numeric(5,2)", "1.50", "NaN"), ("int[]", "{1}", "{{1},{2}}")])
def test_a_value_that_cannot_land_is_refused_until_it_is_declared_as_text(shop, kind, good, bad):
    shop.sql(f"ALTER TABLE orders ADD x {kind}", f"INSERT INTO orders VALUES (1, '', '{good}')")
    shop.sync()
    shop.sql(f"INSERT INTO orders VALUES (7, '', '{bad}')")
    with pytest.raises(Refused, match=r'(?s)column "x".*key id=7.*as text'):
        shop.sync()

    shop.tables["orders"] = {"columns": {"x": "text"}}
    shop.sync()
    assert shop.landed() == [(1, "", good), (7, "", bad)]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_an_unchanged_large_value_survives_updates_and_key_changes(shop, identity):
    shop.sql(
        f"ALTER TABLE orders ADD body text, REPLICA IDENTITY {identity}", f"INSERT INTO orders VALUES (1, 'a', {LARGE})"
    )
    shop.sync()
    shop.sql(
        "UPDATE orders SET status = 'b'",
        "UPDATE orders SET id = 2",
        f"INSERT INTO orders VALUES (1, 'c', {LARGE}); UPDATE orders SET id = id + 10",
        "INSERT INTO orders VALUES (3, 'd'); DELETE FROM orders WHERE id = 3",
    )
    shop.sync()

    assert shop.landed() == shop.sql("SELECT * FROM orders ORDER BY id")
    assert shop.query("SELECT id FROM _skippr_tombstones_orders ORDER BY id") == [(1,), (2,), (3,)]


def test_a_truncate_lands_alone_or_between_inserts(shop):
    shop.sql("INSERT INTO orders VALUES (1, 'old')")
    shop.sync()
    shop.sql("INSERT INTO orders VALUES (2, 'old'); TRUNCATE orders; INSERT INTO orders VALUES (3, 'new')")
    assert shop.check()["matches_source"].status == "not_run"
    shop.sync()
    assert shop.landed() == [(3, "new")]

    shop.sql("TRUNCATE orders")
    shop.sync()
    assert shop.landed() == []


def test_generated_and_excluded_columns_are_left_out(shop, caplog):
    shop.sql("ALTER TABLE orders ADD twice int GENERATED ALWAYS AS (id * 2) STORED, ADD card text")
    shop.tables["orders"] = {"exclude": "card"}
    for key in (1, 2):
        shop.sql(f"INSERT INTO orders (id, status, card) VALUES ({key}, 'new', '4111')")
        shop.sync()

    assert shop.landed() == [(1, "new"), (2, "new")]
    assert "twice will not land" in caplog.text


def test_a_partitioned_table_lands_as_one_and_a_truncated_partition_is_mended(shop):
    shop.sql(
        "CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE high (note text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high DEFAULT",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    )
    shop.tables["t"] = {}
    shop.sync()
    shop.sql("UPDATE t SET id = 11 WHERE id = 1")
    shop.sync()
    assert shop.landed("t") == [(2, "b"), (11, "a")]

    shop.sql("TRUNCATE high")
    shop.sync()
    assert shop.landed("t") == [(2, "b")]


def test_a_transaction_larger_than_a_chunk_lands_in_several_batches(shop, monkeypatch):
    shop.sync()
    shop.sql(
        "INSERT INTO orders SELECT n, 'a' FROM generate_series(1, 200) n; UPDATE orders SET status = 'b', id = -id"
    )
    monkeypatch.setattr(connection, "CHUNK_BYTES", 3000)

    assert shop.sync().receipts["orders"].batches > 3
    assert shop.landed() == [(n, "b") for n in range(-200, 0)]


@pytest.mark.parametrize("destination", ["bigquery"], indirect=True)
def test_postgres_lands_in_bigquery(shop, destination):
    shop.sql(
        "ALTER TABLE orders ADD total numeric(8,2), ADD tags int[], ADD doc jsonb",
        f"""INSERT INTO orders VALUES (1, {LARGE}, 1.5, '{{1}}', '{{"b": 1, "aa": 2}}')""",
        "INSERT INTO orders VALUES (2, 'gone')",
    )
    shop.sync()
    shop.sql(
        "UPDATE orders SET id = 3 WHERE id = 1", "DELETE FROM orders WHERE id = 2", "INSERT INTO orders VALUES (4)"
    )
    shop.sync()

    assert [row[:3] for row in shop.landed()] == shop.sql("SELECT id, status, total FROM orders ORDER BY id")
    assert shop.check()["matches_source"].status == "passed"
