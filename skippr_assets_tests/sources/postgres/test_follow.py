"""`sync --follow`, as a process of its own."""

import pytest
import tenacity

from examples.postgres.cluster import Cluster
from skippr_assets_tests.sources.postgres.shop import Shop


def test_a_follower_lands_new_tables_and_columns_while_other_commands_work_beside_it(shop, destination):
    shop.settings |= {"discover": ["public.*"], "tables": {}}
    shop.sql("INSERT INTO orders VALUES (1, 'new')")
    with shop.following():
        shop.arrives()
        shop.sql("CREATE TABLE lines (id int PRIMARY KEY); INSERT INTO lines VALUES (1)")
        shop.sql("ALTER TABLE orders ADD tier int DEFAULT 3", "INSERT INTO orders VALUES (2, 'new', 4)")
        shop.arrives()
        shop.arrives("lines")
        assert {table["state"] for table in shop.cli("status --json")["tables"]} == {"following"}

        shop.tamper("UPDATE {orders} SET status = 'edited' WHERE id = 1")
        assert shop.cli("repair orders --json")["repaired"] == 1
        shop.sql("DELETE FROM orders WHERE id = 2")
        shop.arrives()


def test_a_follower_rides_out_restarts_a_locked_file_and_a_bad_row(tmp_path):
    with Cluster() as cluster, Shop(cluster, "shop", tmp_path) as shop:
        shop.sql("CREATE TABLE orders (id int PRIMARY KEY, n numeric(3))", "INSERT INTO orders VALUES (0, 0)")
        shop.settings["warehouse"]["lock_timeout"] = "300ms"
        with shop.following():
            for key, mode in enumerate(["fast", "immediate"], 1):
                shop.arrives()
                cluster.restart(mode)
                shop.sql(f"INSERT INTO orders VALUES ({key}, 0)")
            shop.arrives()

            shop.settings["warehouse"]["lock_timeout"] = "60s"
            with shop.config.warehouse.open() as reader:
                reader.tables()
                shop.sql("INSERT INTO orders VALUES (3, 'NaN')", "SELECT pg_sleep(2)")
            while not shop.check()["moving"].is_trouble:
                shop.sql("SELECT pg_sleep(0.2)")
            shop.sql("UPDATE orders SET n = 3 WHERE id = 3")
            shop.arrives()


def test_a_copy_that_waits_holds_up_no_other_table(shop):
    shop.sql("CREATE TABLE lines (id int PRIMARY KEY)", "INSERT INTO lines VALUES (1)")
    shop.tables["lines"] = {}
    with shop.following(), shop.cluster.connect(shop.database) as other:
        shop.arrives("lines")
        with other.transaction():
            other.execute("SELECT txid_current()")  # no snapshot can be exported until this ends
            shop.sql("ALTER TABLE lines ADD luck float8 DEFAULT random()")
            for key in range(3):
                shop.sql(f"INSERT INTO orders VALUES ({key}, 'new')")
                shop.arrives()
            assert [table["state"] for table in shop.cli("status --json")["tables"]] == ["following", "copying"]
        shop.arrives("lines")


@tenacity.retry(wait=tenacity.wait_fixed(0.2), stop=tenacity.stop_after_delay(90), reraise=True)
def eventually(condition):
    assert condition()


@pytest.mark.parametrize("option", [{"exclude": ["status"]}, {"where": "status = 'new'"}])
def test_a_follower_does_not_undo_what_a_newer_config_keeps_out(shop, option):
    shop.sql("INSERT INTO orders VALUES (1, 'private')")
    with shop.following():
        shop.arrives()
        shop.tables["orders"] |= option
        shop.sync()
        shop.sql("INSERT INTO orders VALUES (2, 'private')")
        eventually(lambda: "Restart this process" in shop.check()["moving"].message)
    shop.sync()

    assert shop.query("SELECT count(status) FROM orders") == [(0,)]


def test_an_outdated_follower_puts_back_no_option(shop):
    shop.sql("INSERT INTO orders VALUES (1, 'new')")
    shop.settings |= {"discover": ["public.*"], "tables": {"orders": {"exclude": ["status"]}}}
    shop.sync()
    with shop.following():
        shop.sql("INSERT INTO orders VALUES (2, 'new')")
        eventually(lambda: len(shop.landed()) == 2)
        shop.settings["tables"] = {"orders": {}}
        shop.sync()
        eventually(lambda: "lifted exclude" in str(shop.check()["moving"].message))

    assert shop.landed() == [(1, "new"), (2, "new")]
