"""Copies by ranges: shared by workers, and resumed after a kill. Each source's `test_ranges.py` inherits these.

Its shop spells `fill(count)`, which gives `orders` so many rows, with keys from 1.
"""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from threading import Event

import pytest

from skippr_assets.contract.errors import Refused
from skippr_assets.contract.ranges import Share
from skippr_assets.landing.run import crew
from skippr_assets.landing.run.writer import Writer
from skippr_assets.pipeline import copying
from skippr_assets.sources.database.copies import CopyRun
from skippr_assets.sources.database.ranges import planning, worker
from skippr_assets_tests.sources.database.life import gaps, troubles

ROWS = 3000


class Killed(BaseException):
    pass


@contextmanager
def before_each_range(action):
    """`action(number)` runs before the last batch of each range lands in this process."""
    apply, landed = Writer.apply, Counter()

    def applying(writer, changes):
        if isinstance(share := changes.checkpoint.ranges, Share) and share.is_last:
            landed["ranges"] += 1
            action(landed["ranges"])
        return apply(writer, changes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "apply", applying)
        yield


def kill_a_copy(shop, landed=3):
    """Gives the ranges as it leaves them."""

    def die(number):
        if number > landed:
            raise Killed

    with before_each_range(die), pytest.raises(Killed):
        shop.sync()
    with shop.config.warehouse.open() as warehouse:
        return warehouse.describe("orders").state.memory.ranges


def source_rows(shop):
    return [tuple(row) for row in shop.sql("SELECT * FROM orders ORDER BY id")]


def read_by(outcome):
    return sum(outcome.receipts["orders"].counts.values())


class Ranges:
    @pytest.fixture(autouse=True)
    def large_table(self, shop, monkeypatch, caplog):
        shop.fill(ROWS)
        source = shop.config.open_live_source()
        (size,) = source.snapshotter.splitter.sizes([source.table(*shop.config.specs())]).values()
        monkeypatch.setattr(planning, "RANGE_BYTES", size // 6 + 1)
        monkeypatch.setattr(planning, "SHARE_BYTES", size // 6)
        caplog.set_level(logging.INFO, "skippr_assets")

    def test_a_killed_copy_resumes_with_the_ranges_that_remain_and_misses_no_change(self, shop, caplog):
        ranges = kill_a_copy(shop)
        landed = len(shop.landed())
        assert (len(ranges.landed), ranges.count) == (3, 6) and 0 < landed < ROWS
        assert shop.cli("status --json")["tables"][0]["copied"] == 0.5
        shop.sql(
            f"UPDATE orders SET status = 'changed' WHERE id IN (1, {ROWS})",
            f"DELETE FROM orders WHERE id IN (2, {ROWS - 1})",
            f"UPDATE orders SET id = 0 WHERE id = {ROWS - 2}",
            f"UPDATE orders SET id = {ROWS + 1} WHERE id = 3",
        )
        outcome = shop.sync()

        assert shop.landed() == source_rows(shop) and troubles(shop) == {}
        assert read_by(outcome) < ROWS - landed + 20 and "with 3 of 6 ranges left" in caplog.text

    @pytest.mark.parametrize("cause", ["column", "option", "log", "option and back"])
    def test_a_copy_starts_again_where_its_ranges_may_be_out_of_date(self, shop, cause, caplog):
        kill_a_copy(shop)
        shop.sql("DELETE FROM orders WHERE id = 1")
        if cause == "column":
            shop.retype("status", "varchar(300)")
        elif cause == "log":
            shop.lose_log()
        else:
            shop.tables["orders"] = {"where": "id > 100"} if cause == "option" else {"exclude": "status"}
        if cause == "option and back":
            kill_a_copy_at(shop, Writer, "apply")
            shop.tables["orders"] = {}
        shop.sync()

        assert shop.landed() == source_rows(shop)[99 * (cause == "option") :]
        assert troubles(shop) == {} and "resumes" not in caplog.text

    def test_tables_that_commit_together_resume_too(self, shop, caplog):
        shop.settings["commit_together"] = True
        kill_a_copy(shop)
        shop.sync()

        assert shop.landed() == source_rows(shop) and "resumes" in caplog.text

    @pytest.mark.parametrize("is_by_ranges", [True, False])
    def test_an_erased_row_stays_out_under_a_new_key_when_a_copy_starts_again(self, shop, is_by_ranges, monkeypatch):
        if is_by_ranges:
            kill_a_copy(shop)
        else:
            monkeypatch.setattr(planning, "RANGE_BYTES", 2**40)
            kill_a_copy_at(shop, CopyRun, "_end")
        assert "no row had id=0." in shop.cli("erase orders 7 0 --forever --yes")
        shop.sql("UPDATE orders SET id = -7 WHERE id = 7", "ALTER TABLE orders ADD extra int")
        shop.sync()

        assert shop.landed() == source_rows(shop)[1:]

    def test_a_range_that_landed_in_part_adds_no_row_twice(self, shop, monkeypatch):
        """Its worker is taken for dead after one batch, and another lands the whole range."""
        delivery, repeated = worker.Worker._delivery, []

        def twice(self, assignment, rows, share):
            own = delivery(self, assignment, rows, share)
            first = delivery(self, assignment, rows, Share(share.number, "another", False))
            repeated.append(share)
            return replace(own, batches=[*first.batches, *own.batches])

        monkeypatch.setattr(worker.Worker, "_delivery", twice)
        shop.sync()

        assert shop.landed() == source_rows(shop) and troubles(shop) == {} and len(repeated) >= 6

    def test_processes_share_a_copy_while_rows_change(self, shop):
        shop.settings["copy_workers"] = 3
        shop.tables["orders"] = {"exclude": "status", "change_feed": True}
        own = []

        def let_the_others_work(number):
            own.append(number)
            if number == 1:
                shop.sql("DELETE FROM orders WHERE id IN (1, 1500, 3000)", "UPDATE orders SET id = 0 WHERE id = 2999")

        turn = worker.Worker._turn

        def waiting_for_the_others(self, assignment):
            while len(self.remaining(assignment)) > 1:
                self._ledger.release()
                assert not Event().wait(0.2) and next(patience)
                self._ledger.reload(["orders"])
            return turn(self, assignment)

        patience = iter([True] * 1500 + [False])
        with before_each_range(let_the_others_work), pytest.MonkeyPatch.context() as patch:
            patch.setattr(worker.Worker, "_turn", waiting_for_the_others)
            receipt = shop.sync().receipts["orders"]

        assert shop.query("SELECT id FROM orders ORDER BY id") == [row[:1] for row in source_rows(shop)]
        assert len(own) == 1 and receipt.inserted - receipt.deleted == ROWS - 3 and troubles(shop) == {}

    def test_a_worker_takes_the_place_of_a_lead_that_is_killed(self, shop, caplog):
        shop.settings["copy_workers"] = 2
        shop.settings["warehouse"] = {"kind": "ducklake", "catalog": "lake.sqlite"}

        def die_once(number):
            if number == 1:
                raise Killed

        def work(_):
            with shop.config.warehouse.open() as warehouse:
                try:
                    return copying.share(shop.config, warehouse, "run", lambda rows: None).errors
                except Killed:
                    return "killed"

        shop.cli("probe")
        with before_each_range(die_once), ThreadPoolExecutor(2) as pool:
            ends = list(pool.map(work, range(2)))

        assert sorted(ends, key=str) == ["killed", {}] and shop.landed() == source_rows(shop) and troubles(shop) == {}

    def test_a_worker_leaves_a_copy_that_nobody_leads(self, shop):
        kill_a_copy(shop)
        with shop.config.warehouse.open() as warehouse:
            assert crew.assist(warehouse, shop.config.open_live_source(), shop.config.specs(), Event()) == 0

    def test_a_bad_row_names_its_range_and_the_copy_goes_on_from_there(self, shop, caplog):
        shop.tables["orders"] = {"columns": {"status": "int"}}
        shop.sql("UPDATE orders SET status = '7'", f"UPDATE orders SET status = 'x' WHERE id = {ROWS}")
        with pytest.raises(Refused, match=r"range \d+ of the snapshot of"):
            shop.sync()
        shop.tables["orders"]["on_bad_row"] = "set_aside"
        shop.sync()

        assert shop.landed() == [(key, 7) for key in range(1, ROWS)] and "resumes" in caplog.text

    def test_each_record_that_a_range_sets_aside_is_counted_once(self, shop):
        shop.tables["orders"] = {"columns": {"status": "int"}, "on_bad_row": "set_aside"}
        shop.sql("UPDATE orders SET status = CASE WHEN MOD(id, 1000) = 0 THEN 'x' ELSE '7' END")

        assert shop.sync().receipts["orders"].left_out == {"set_aside": 3}


class SharedSnapshots:
    """Where workers read one snapshot, also tables that keep every change are split."""

    def test_history_marks_the_time_that_a_killed_copy_leaves_open(self, shop, destination):
        shop.tables["orders"] = {"history": True}
        kill_a_copy(shop)
        shop.sql("UPDATE orders SET status = 'a' WHERE id = 1", "UPDATE orders SET status = 'b' WHERE id = 1")
        shop.sync()

        assert shop.query(f"SELECT count(*) FROM {shop.place('orders_history')}") == [(ROWS + 2,)]
        assert (gaps(shop), troubles(shop)) == (["its last copy was cut short"], {})

    def test_an_append_table_holds_each_record_once_after_a_kill(self, shop):
        shop.settings["copy_workers"] = 2
        shop.tables["orders"] = {"append": True}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(crew.Crew, "running", lambda self: nullcontext())
            kill_a_copy(shop)
            shop.sync()

        assert sorted(shop.query("SELECT id, status FROM orders")) == source_rows(shop)


def kill_a_copy_at(shop, owner, method):
    def die(*_):
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, method, die)
        shop.sync()
