"""Deploys under the real Dagster daemon."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import duckdb

SECRET = "planted-0b5e7c1d"
DEFINITIONS = """
from skippr_assets import build_definitions

defs = build_definitions("skippr-assets.yaml")
for sensor in defs.sensors:
    sensor._min_interval = 1  # so that the test need not wait half a minute for each tick
"""


@contextmanager
def deployed(folder, warehouse):
    tables = {"orders": {"business_key": "id", "path": "orders.csv", "hash": "email", "hash_salt": "${SECRET}"}}
    config = {
        "name": "shop",
        "warehouse": warehouse,
        "tables": tables,
        "sync_schedule": "* * * * *",
        "check_schedule": None,
    }
    (folder / "skippr-assets.yaml").write_text(json.dumps(config))
    command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-f", "definitions.py"]
    environment = os.environ | {"DAGSTER_HOME": str(folder), "SECRET": SECRET}
    with (folder / "daemon.log").open("a") as log:
        daemon = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        yield
    finally:
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()


def eventually(find, folder):
    deadline = time.monotonic() + 300
    while not (found := find()):
        log = (folder / "daemon.log").read_text()
        assert time.monotonic() < deadline and not log.startswith("Traceback"), log[-5000:]
        time.sleep(0.5)
    return found


def test_a_deploy_is_tested_once_before_it_syncs_and_a_broken_one_is_held(tmp_path):
    (tmp_path / "definitions.py").write_text(DEFINITIONS)
    (tmp_path / "orders.csv").write_text(f"id,email\n1,{SECRET}\n")
    queue = "run_queue: {dequeue_interval_seconds: 1}"
    (tmp_path / "dagster.yaml").write_text(f"telemetry: {{enabled: false}}\n{queue}\n")
    instance = dg.DagsterInstance.from_config(str(tmp_path))

    def runs(job, *statuses):
        return instance.get_run_records(dg.RunsFilter(job_name=f"shop_{job}", statuses=list(statuses) or None))

    def skip_reasons():
        (state,) = [state for state in instance.all_instigator_state() if state.instigator_name == "shop_sync_schedule"]
        return [tick.skip_reason or "" for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)]

    with deployed(tmp_path, {"path": "shop.duckdb"}):
        *_, sync = eventually(lambda: runs("sync", dg.DagsterRunStatus.SUCCESS), tmp_path)
    (test,) = runs("mutation_test")
    assert test.dagster_run.is_success and test.end_time <= sync.start_time
    with duckdb.connect(tmp_path / "shop.duckdb") as warehouse:
        assert warehouse.execute("SELECT id FROM orders").fetchall() == [(1,)]

    syncs = len(runs("sync"))
    # The secret is no key file, so signing in fails before any request is made.
    with deployed(tmp_path, {"kind": "bigquery", "project": "acme", "dataset": "raw", "gcp_credentials": "${SECRET}"}):
        *_, failure = eventually(lambda: runs("mutation_test", dg.DagsterRunStatus.FAILURE), tmp_path)
        eventually(lambda: any("mutation test has failed" in reason for reason in skip_reasons()), tmp_path)
    (event,) = instance.all_logs(failure.dagster_run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
    assert "credentials failed at the boundary credentials" in event.dagster_event.event_specific_data.error.message
    assert len(runs("sync")) == syncs

    kept = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "orders.csv"]
    assert len(kept) > 5
    assert [path for path in kept if SECRET.encode() in path.read_bytes()] == []
