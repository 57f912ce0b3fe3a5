"""The dbt example, with real dbt-duckdb."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import duckdb
import pytest
from dagster_dbt import DagsterDbtTranslator

from skippr_assets import build_definitions

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = dg.AssetKey("revenue_by_city")
LEFTOVERS = shutil.ignore_patterns("*.duckdb*", "target", "logs", ".skippr-assets")
BREAK = "INSERT INTO _skippr_tombstones_orders SELECT order_id, _skippr_order_token FROM orders WHERE order_id = 101"
REPAIR = "DELETE FROM _skippr_tombstones_orders WHERE order_id = 101"


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    examples = tmp_path_factory.mktemp("examples")
    for name in ("shop", "dbt"):
        shutil.copytree(EXAMPLES / name, examples / name, ignore=LEFTOVERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        run(examples / "dbt", "dbt", "parse")
        yield examples


class Example:
    def __init__(self, folder, instance):
        self.folder, self.instance, self.cursor = folder, instance, None
        self.defs = runpy.run_path(str(folder / "definitions.py"))["defs"]

    def execute(self, job):
        return self.defs.resolve_job_def(job).execute_in_process(instance=self.instance, raise_on_error=False)

    def sql(self, statement):
        with duckdb.connect(self.folder / "shop.duckdb") as warehouse:
            return warehouse.execute(statement).fetchall()

    def change_order(self, status, lsn):
        after = {"order_id": 102, "customer_id": 2, "status": status, "total_cents": 1250}
        source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": "orders", "lsn": lsn}
        event = {"op": "u", "before": None, "after": after, "source": source}
        (self.folder.parent / f"shop/changes/{lsn}-{status}.jsonl").write_text(json.dumps(event) + "\n")

    def model_is_requested(self):
        """One tick of the automation sensor."""
        tick = dg.evaluate_automation_conditions(self.defs, self.instance, cursor=self.cursor)
        self.cursor = tick.cursor
        return tick.get_num_requested(MODEL) == 1


@pytest.fixture
def example(parsed, tmp_path):
    shutil.copytree(parsed, tmp_path, dirs_exist_ok=True)
    with dg.DagsterInstance.ephemeral() as instance:
        yield Example(tmp_path / "dbt", instance)


def test_the_committed_sources_are_current(parsed):
    written = run(parsed / "dbt", "skippr-assets", "dbt-sources", "-o", "-")

    assert written == (EXAMPLES / "dbt/models/sources.yml").read_text()


def test_the_model_is_built_from_the_landed_tables_unless_a_contract_check_fails(example):
    model = example.defs.resolve_asset_graph().get(MODEL)
    assert model.parent_keys == {dg.AssetKey(["shop", "customers"]), dg.AssetKey(["shop", "orders"])}

    assert "Porto" in run(example.folder, "python", "run.py")
    assert example.sql("FROM analytics.revenue_by_city ORDER BY city") == [("Osaka", 2, 4249), ("Porto", 1, 4500)]

    example.sql(f"DROP TABLE analytics.revenue_by_city; {BREAK}")
    result = example.execute("land_and_model")
    assert [check.check_name for check in result.get_asset_check_evaluations() if not check.passed] == [
        "contract_holds"
    ]
    assert (result.success, example.sql("SHOW TABLES FROM analytics")) == (False, [])


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_the_model_is_requested_only_when_rows_changed_and_the_contract_holds(example):
    def after_a_sync():
        example.execute("shop_sync")
        return example.model_is_requested()

    assert not example.model_is_requested(), "nothing has landed"
    assert after_a_sync(), "the first rows"
    example.instance.report_runless_asset_event(dg.AssetMaterialization(MODEL))
    assert not after_a_sync(), "an empty sync"

    example.change_order("new", lsn=1020)
    assert not after_a_sync(), "a replay"
    example.change_order("paid", lsn=2000)
    assert after_a_sync(), "an update"
    example.instance.report_runless_asset_event(dg.AssetMaterialization(MODEL))
    example.change_order("packed", lsn=2010)
    assert after_a_sync(), "an update just after the model was built"

    example.sql(BREAK)
    example.change_order("shipped", lsn=2020)
    assert not after_a_sync(), "a failed check"
    example.sql(REPAIR)
    assert after_a_sync(), "the change that waited for the repair"
    assert not example.model_is_requested(), "it was requested already"


def test_odd_names_survive_dbt_which_waits_for_the_file(example):
    folder, file = example.folder, "2026 größe.v2.duckdb"
    tables = ["order", "Order Lines", 'say "hi"', "{{ 1 + 1 }} {% raw %}", "größe.x"]
    options = {"business_key": "id {# #}", "path": "rows.csv"}
    config = {"warehouse": {"path": file, "schema": "raw data"}, "tables": dict.fromkeys(tables, options)}
    (folder / "skippr-assets.yaml").write_text(json.dumps(config))
    (folder / "rows.csv").write_text("id {# #},v\n1,1\n")
    (folder / "profiles.yml").write_text((folder / "profiles.yml").read_text().replace("shop.duckdb", file))
    run(folder, "skippr-assets", "sync")
    run(folder, "skippr-assets", "dbt-sources", "-o", "models/sources.yml")
    defs = build_definitions(folder / "skippr-assets.yaml")
    dg.Definitions.validate_loadable(defs)
    keys = {spec.key for spec in defs.resolve_all_asset_specs() if spec.metadata.get("table") in tables}
    selects = [f"select * from {{{{ source{tuple(key.path)} }}}}" for key in keys]
    (folder / "models/revenue_by_city.sql").write_text(" union all ".join(selects))

    with duckdb.connect(folder / file):
        dbt = subprocess.Popen(["dbt", "run", "--debug"], cwd=folder, stdout=subprocess.PIPE, text=True)
        assert any("Opening a new connection" in line for line in dbt.stdout)
        with pytest.raises(subprocess.TimeoutExpired):
            dbt.wait(1)
    output, _ = dbt.communicate()

    assert dbt.returncode == 0, output
    with duckdb.connect(folder / file) as warehouse:
        assert warehouse.execute("SELECT count(*) FROM analytics.revenue_by_city").fetchall() == [(len(tables),)]
    sources = json.loads((folder / "target/manifest.json").read_text())["sources"].values()
    assert {DagsterDbtTranslator().get_asset_key(source) for source in sources} == keys
