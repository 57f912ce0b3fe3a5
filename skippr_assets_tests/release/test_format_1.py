"""`format-1/warehouse.duckdb.gz` was written by the first release, from the files beside it. It is never rebuilt."""

import gzip
import json
import re
import shutil
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner

from skippr_assets.cli.commands import main
from skippr_assets.contract.state import COMPANION
from skippr_assets.orchestration.deploys import Deploy
from skippr_assets.sources.postgres.position import Position
from skippr_assets.warehouses.duckdb.local import LocalDuckDB

TABLES = ["arrival", "given", "ordered", "snapshot", "events", "adopted"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "warehouse.duckdb").write_bytes(gzip.decompress((tmp_path / "warehouse.duckdb.gz").read_bytes()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKIPPR_HASH_SALT", "format-1")
    return tmp_path


def run(command):
    result = CliRunner().invoke(main, [command, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def content():
    with duckdb.connect("warehouse.duckdb") as warehouse:
        return {table: dict(warehouse.execute(f'SELECT id, n FROM "{table}"').fetchall()) for table in TABLES}


def event(key, n, lsn):
    source = {"connector": "postgresql", "schema": "public", "table": "events", "lsn": lsn}
    return json.dumps({"op": "u", "before": None, "after": {"id": key, "n": n}, "source": source}) + "\n"


def test_it_opens_whole_passes_its_checks_and_remembers_its_files(folder):
    assert content() == {table: {1: 5} for table in TABLES}
    assert run("check")["passed"]
    assert [table["inserted"] + table["updated"] + table["ignored"] for table in run("sync")["tables"]] == [0] * 6


def test_changes_land_on_top_of_it_and_replays_do_not(folder):
    """Where tokens are given, key 1 stands at 5 and key 2 was deleted at 5. Each gets a change at 4. Key 3 is new."""
    later = {
        "arrival/2.csv": "id,n,email\n1,6,a@example.com\n",
        "given/2.csv": "id,n,_skippr_order_token\n1,4,4\n2,4,4\n3,6,6\n",
        "ordered/2.csv": "region,id,n,at\neu,1,4,2026-01-04\neu,2,4,2026-01-04\neu,3,6,2026-01-06\n",
        "snapshot/2.csv": "id,n\n3,6\n",
        "events/2.jsonl": event(1, 4, 4) + event(2, 4, 4) + event(3, 6, 6),
        "adopted/2.csv": "id,n\n1,-9\n",
    }
    for name, text in later.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    with duckdb.connect("warehouse.duckdb") as warehouse:
        hashed = warehouse.execute("SELECT email FROM arrival").fetchall()
    run("sync")

    guarded = {table: {1: 5, 3: 6} for table in ("given", "ordered", "events")}
    assert content() == guarded | {"arrival": {1: 6}, "snapshot": {3: 6}, "adopted": {1: -9}}
    assert run("check")["passed"]
    with duckdb.connect("warehouse.duckdb") as warehouse:
        assert warehouse.execute("SELECT email FROM arrival").fetchall() == hashed


def test_its_postgres_position_and_a_sensor_cursor_can_be_read(folder):
    with LocalDuckDB("warehouse.duckdb") as warehouse:
        state = warehouse.describe("live").state
    position = Position.of(state)

    assert position.shape and position.lsn >= int(state.watermark[4:20], 16) > 0
    assert Deploy.from_cursor('{"number": 3, "fingerprint": "ab", "attempt": 2}').tag == "3:ab"


def test_the_manual_gives_every_column_of_the_companion():
    page = (Path(__file__).parents[2] / "docs/stored-format.md").read_text()
    section = page.partition("## The companion")[2].partition("## Tokens")[0]
    documented = [name for cell in re.findall(r"(?m)^\| (`.*?) \|", section) for name in re.findall(r"`(\w+)`", cell)]

    assert documented == COMPANION.names
