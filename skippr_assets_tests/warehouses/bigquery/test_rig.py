"""The test rig refuses what BigQuery would, and the command for a real warehouse works."""

import subprocess
import sys
from pathlib import Path

import pytest

from skippr_assets.contract.errors import WarehouseError
from skippr_assets_tests.engines.bigquery import rules

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM {table} WHERE id = CURRENT_DATE()",
        "SELECT id FROM {table} WHERE tags = tags",
        "SELECT COUNT(*) AS rows FROM {table}",
        "SELECT id::STRING FROM {table}",
        "BEGIN TRANSACTION; UPDATE {table} SET id = 0.5 WHERE TRUE; COMMIT TRANSACTION",
    ],
)
def test_the_analyser_sees_every_statement(orders, proxy, sql):
    orders.sql("CREATE TABLE {table} (id INT64, tags ARRAY<INT64>)")

    with pytest.raises(WarehouseError, match="ZetaSQL"):
        orders.sql(sql)
    assert len(proxy.broken_rules) == 1
    proxy.broken_rules.clear()


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN TRANSACTION; ALTER TABLE `t` ADD COLUMN n INT64; COMMIT",
        "MERGE t USING s ON TRUE WHEN MATCHED AND EXISTS (SELECT 1) THEN DELETE",
        "ALTER TABLE t ALTER COLUMN n SET DATA TYPE STRING",
    ],
)
def test_the_rules_catch_what_the_analyser_passes(sql):
    assert len(list(rules.sql_rules(sql))) == 1


def test_the_suite_runs_on_a_named_warehouse_and_leaves_nothing(bigquery_environment, proxy, google):
    test = "skippr_assets_tests/conformance/test_order.py::test_a_replay_changes_nothing"
    command = [sys.executable, "-m", "pytest", "-q", test, "--warehouse", bigquery_environment.address()]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)

    assert "1 passed" in done.stdout, done.stdout
    assert any(".skippr_test_" in job.sql for job in proxy.jobs)
    assert list(google.list_datasets()) == []
