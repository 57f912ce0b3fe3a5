"""What many tables and overlapping runs cost, in connections and processes. Times are in `benchmarks`."""

import json
import os
import subprocess
import sys

import dagster as dg
import duckdb
import pytest
from click.testing import CliRunner

from skippr_assets import build_definitions
from skippr_assets.cli.commands import main

RUN_IN_PARALLEL = f"""
import dagster as dg
from {__name__} import parallel_sync_job
dg.execute_job(dg.reconstructable(parallel_sync_job), dg.DagsterInstance.get(), raise_on_error=True)
"""


def sync_job(executor=None):
    definitions = build_definitions(os.environ["SCALE_CONFIG"], executor_def=executor)
    (name,) = (job.name for job in definitions.jobs if job.name.endswith("_sync"))
    return definitions.resolve_job_def(name)


def default_sync_job():
    return sync_job()


def parallel_sync_job():
    start = {"forkserver": {"preload_modules": [__name__]}}  # so that the steps do not each import Dagster
    return sync_job(dg.multiprocess_executor.configured({"max_concurrent": 2, "start_method": start}))


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(count):
        tables = {f"t{number}": {"path": f"t{number}.csv", "business_key": ["id"]} for number in range(count)}
        for table in tables:
            (tmp_path / f"{table}.csv").write_text("id,status\n1,new\n2,paid\n")
        config = tmp_path / "skippr-assets.yaml"
        config.write_text(json.dumps({"warehouse": {"path": "shop.duckdb"}, "tables": tables}))
        monkeypatch.setenv("SCALE_CONFIG", str(config))
        return str(config)

    return write


def processes_of_steps(events):
    return {event.pid for event in events if event.event_type == dg.DagsterEventType.STEP_START}


def test_syncing_200_tables_with_nothing_new_opens_one_connection(configure, monkeypatch):
    sync = ["sync", "-c", configure(200), "--json"]
    assert CliRunner().invoke(main, sync).exit_code == 0
    connect, opened = duckdb.connect, []
    monkeypatch.setattr(duckdb, "connect", lambda *path, **settings: opened.append(path) or connect(*path, **settings))

    assert CliRunner().invoke(main, sync).exit_code == 0
    assert len(opened) == 1


def test_the_sync_job_starts_no_process_for_a_table(configure):
    configure(200)
    assert sync_job().executor_def.name == "in_process"

    configure(2)
    with dg.instance_for_test() as instance, dg.execute_job(dg.reconstructable(default_sync_job), instance) as result:
        assert result.success
        assert processes_of_steps(result.all_events) == {os.getpid()}


def test_two_overlapping_runs_with_a_process_for_each_step_land_each_change_once(configure, tmp_path, monkeypatch):
    configure(2)
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        runs = [subprocess.Popen([sys.executable, "-c", RUN_IN_PARALLEL]) for _ in range(2)]
        assert [run.wait() for run in runs] == [0, 0]

        first, second = instance.get_run_records()
        assert max(first.start_time, second.start_time) < min(first.end_time, second.end_time)
        logged = instance.all_logs(first.dagster_run.run_id, dg.DagsterEventType.STEP_START)
        assert len(processes_of_steps(entry.dagster_event for entry in logged)) == len(logged) > 2

    with duckdb.connect(tmp_path / "shop.duckdb") as warehouse:
        for table in ("t0", "t1"):
            assert warehouse.sql(f"SELECT id, status FROM {table} ORDER BY id").fetchall() == [(1, "new"), (2, "paid")]
            counts = f"SELECT sum(inserted), sum(updated + ignored) FROM _skippr_order_tokens_{table}"
            assert warehouse.sql(counts).fetchall() == [(2, 0)]
