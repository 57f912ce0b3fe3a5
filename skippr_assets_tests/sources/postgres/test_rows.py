"""`explain`, `repair` and `erase` beside a live source."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from skippr_assets_tests.sources.postgres.test_changes import VALUES


def explained(shop, key):
    (one,) = shop.cli(f"explain orders {key} --json")["keys"]
    return one


def test_explain_tells_what_became_of_a_key_and_what_the_source_has(shop, destination):
    shop.tables["orders"] = {"history": True}
    shop.sql("INSERT INTO orders SELECT n, 'new' FROM generate_series(1, 4) n")
    shop.sync()
    shop.sql("UPDATE orders SET status = 'paid' WHERE id = 1; DELETE FROM orders WHERE id = 2")
    shop.sync()
    shop.sql("UPDATE orders SET status = 'sent' WHERE id = 3")
    shop.tamper("UPDATE {orders} SET status = 'edited' WHERE id = 4")

    keys = shop.cli("explain orders id=1 2 3 4 5 --json")["keys"]
    assert [(key["state"], key["source"]["verdict"]) for key in keys] == [
        ("live", "equal"),
        ("deleted", "equal"),
        ("live", "in_flight"),
        ("live", "differs"),
        ("never_seen", "equal"),
    ]
    assert [version["row"]["status"] for version in keys[0]["versions"]] == ["new", "paid"]
    assert "change 1 of the transaction that committed at LSN" in keys[0]["position"] and keys[0]["source_time"]
    assert [batch["origin"] for batch in keys[0]["batches"]] == [["the log of public.orders"]]
    assert "orders id=2: It was deleted." in shop.cli("explain orders 2")


def test_repair_lands_just_the_wrong_rows_and_leaves_those_in_flight(shop, destination):
    shop.tables["orders"] = {"history": True}
    shop.sql("INSERT INTO orders SELECT n, 'new' FROM generate_series(1, 300) n")
    shop.sync()
    shop.tamper(
        "UPDATE {orders} SET status = 'edited' WHERE id IN (1, 4)",
        "UPDATE {orders} SET id = 999 WHERE id = 2",
        "DELETE FROM {orders} WHERE id = 3",
    )
    shop.sql("UPDATE orders SET status = 'paid' WHERE id IN (4, 5)")
    check = shop.check()["matches_source"]
    assert (check.figures["offending_keys"], check.fix) == (4, "Run `skippr-assets repair orders`.")
    assert len(shop.query(check.sql)) == 2

    assert len(shop.cli("repair orders --dry-run --json", 1)["differences"]) == 4
    assert shop.cli("repair orders --key id=1 --json")["repaired"] == 1
    assert "3 rows differ, 3 repaired, 2 in flight" in shop.cli("repair orders")
    shop.sync()
    assert shop.landed() == shop.sql("SELECT * FROM orders ORDER BY id")
    assert [name for name, result in shop.check().items() if result.is_trouble] == []


@pytest.mark.parametrize("key", ["int", "text"])
def test_repair_fetches_a_small_part_of_the_table(shop, key):
    shop.sql(f"ALTER TABLE orders ALTER id TYPE {key}", "INSERT INTO orders SELECT generate_series(1, 50000), 'new'")
    shop.sync()
    shop.tamper("UPDATE {orders} SET status = 'edited' WHERE id IN ('7', '25000', '49999')")

    result = shop.cli("repair orders --json")
    assert (result["repaired"], result["rows_fetched"], result["source_rows"]) == (3, 3, 50000)
    assert result["digests_fetched"] < 2500


def test_equal_rows_of_every_plain_type_have_equal_digests(shop, destination):
    plain = {
        kind: text
        for kind, (text, _) in VALUES.items()
        if not kind.endswith("]") and kind not in ("interval", "float4")
    }
    plain = {kind: text for kind, text in plain.items() if destination == "duckdb" or "json" not in kind}
    plain |= {
        "numeric(4,4)": "-0.0500",
        "numeric(5)": "100",
        "double precision": "-1.5e-7",
        "real": "0.1",
        "char(3)": "a",
        "varchar(9)": "é, b ",
    }
    shop.sql("CREATE TYPE mood AS ENUM ('glad')", "CREATE DOMAIN price AS numeric(5,2)")
    shop.sql(f"ALTER TABLE orders {', '.join(f'ADD c{n} {kind}' for n, kind in enumerate(plain))}")
    shop.sql(f"INSERT INTO orders VALUES (1, '', {', '.join(f'$${text}$$' for text in plain.values())})")
    shop.sql("INSERT INTO orders VALUES (2)")
    shop.sync()

    result = shop.cli("repair orders --dry-run --json")
    assert (result["digests_fetched"], result["rows_fetched"]) == (2, 0)


def test_floats_and_moments_of_every_size_have_equal_digests(shop):
    shop.sql(
        "ALTER TABLE orders ADD weight float8, ADD placed timestamp, ADD paid timestamptz",
        "SELECT setseed(0)",
        """INSERT INTO orders SELECT n, '', (random() - 0.5) * 10 ^ (n % 50 - 25), moment, moment FROM
           (SELECT n, timestamp '1850-01-01' + random() * interval '90000 days' FROM generate_series(1, 2000) AS n)
           AS drawn (n, moment)""",
    )
    shop.sync()

    assert shop.cli("repair orders --dry-run --json")["rows_fetched"] == 0


def test_repair_tells_a_composite_of_nulls_from_a_null(shop):
    shop.sql("CREATE TYPE pair AS (a int, b int)", "ALTER TABLE orders ADD place pair")
    shop.sql("INSERT INTO orders VALUES (1, '', ROW(NULL, NULL)), (2, '', NULL)")
    shop.sync()
    shop.tamper("UPDATE {orders} SET place = NULL WHERE id = 1")

    result = shop.cli("repair orders --json")
    assert (result["rows_fetched"], result["repaired"]) == (1, 1)


def test_repair_never_overwrites_what_writers_write_meanwhile(shop):
    shop.sql("ALTER TABLE orders ADD n int", "INSERT INTO orders SELECT generate_series(1, 50), 'new', 0")
    shop.sync()
    done = Event()

    def write():
        with shop.cluster.connect(shop.database) as connection:
            while not done.wait(0.005):
                connection.execute("UPDATE orders SET n = n + 1 WHERE id = (SELECT (random() * 25)::int)")

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            for _ in range(3):
                shop.tamper("UPDATE {orders} SET status = 'edited'")
                assert shop.cli("repair orders --json")["repaired"] >= 25
                shop.sync()
        finally:
            done.set()
    writing.result()
    shop.sync()
    assert shop.landed() == shop.sql("SELECT * FROM orders ORDER BY id")


def test_a_new_copy_mends_outside_writes_for_the_checks_too(shop):
    shop.sql("INSERT INTO orders SELECT generate_series(1, 20)")
    shop.sync()
    shop.tamper("DELETE FROM {orders} WHERE id < 5")
    shop.cli("sync --resnapshot")

    assert shop.cli("check --json")["passed"]


def test_an_erased_row_stays_away_through_pending_changes_copies_and_repairs(shop, destination):
    shop.tables["orders"] = {"history": True}
    shop.sql("INSERT INTO orders VALUES (7, 'secret'), (8, 'kept')")
    shop.sync()
    shop.sql("UPDATE orders SET status = 'secret too' WHERE id = 7")

    assert "Removed 1 row, 1 version" in shop.cli("erase orders 7 --yes")
    for command in ("sync", "sync --resnapshot", "repair orders", "check --full"):
        shop.cli(command)
    assert (shop.history("id", "status"), explained(shop, 7)["state"]) == ([(8, "kept", None)], "erased")

    shop.cli("erase orders 7 --lift")
    shop.cli("repair orders")
    assert shop.landed() == [(7, "secret too"), (8, "kept")]


@pytest.mark.parametrize(
    ("kind", "stored", "old", "new"),
    [("bigint", "INTEGER", "1", str(2**40)), ("timestamp", "TIMESTAMP_S", "2026-01-01", "2026-01-01 00:00:00.4")],
)
def test_an_adopted_key_that_is_too_narrow_hides_no_row(shop, kind, stored, old, new):
    shop.sql(f"CREATE TABLE t (id {kind} PRIMARY KEY)", f"INSERT INTO t VALUES ('{old}'), ('{new}')")
    shop.settings["tables"] = {"t": {}}
    with shop.config.warehouse.open() as warehouse:
        warehouse.execute(f"CREATE TABLE t AS SELECT '{old}'::{stored} AS id")
    shop.cli("adopt --all --yes")

    assert "sync --resnapshot --table t" in shop.check("t")["nothing_unmended"].message
    shop.cli("sync --resnapshot --table t")
    assert shop.landed("t") == shop.sql("SELECT * FROM t ORDER BY id")
    assert not any(result.is_trouble for result in shop.check("t").values())


def test_an_infinite_key_can_be_named(shop):
    shop.sql("CREATE TABLE t (id timestamptz PRIMARY KEY)", "INSERT INTO t VALUES ('infinity')")
    shop.settings["tables"] = {"t": {}}
    shop.sync()

    assert shop.cli("explain t infinity --json")["keys"][0]["source"]["verdict"] == "equal"
    shop.cli("erase t infinity --yes")
    assert shop.landed("t") == []
