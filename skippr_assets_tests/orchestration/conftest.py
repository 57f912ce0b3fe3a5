import json

import dagster as dg
import duckdb
import pytest

from skippr_assets import build_definitions


class Project:
    """A config with two tables of CSV files, and a Dagster instance."""

    def __init__(self, folder, instance):
        self.folder, self.instance = folder, instance
        options = {"business_key": "id", "order_by": "v"}
        tables = {name: options | {"path": f"{name}/*.csv"} for name in ("orders", "lines")}
        self.settings = {"warehouse": {"path": "shop.duckdb"}, "tables": tables}
        for table in tables:
            self.write(table, "1,1\n2,1\n")

    def write(self, table, rows):
        (self.folder / table).mkdir(exist_ok=True)
        (self.folder / table / f"{len(list((self.folder / table).iterdir()))}.csv").write_text(f"id,v\n{rows}")

    def definitions(self, *more, **options):
        (self.folder / "config.yaml").write_text(json.dumps(self.settings))
        return dg.Definitions.merge(build_definitions(self.folder / "config.yaml", **options), *more)

    def run(self, job, *more, **options):
        resolved = self.definitions(*more).resolve_job_def(job)
        return resolved.execute_in_process(instance=self.instance, raise_on_error=False, **options)

    def sql(self, statement):
        with duckdb.connect(self.folder / "shop.duckdb") as warehouse:
            return warehouse.execute(statement).fetchall()


@pytest.fixture
def project(tmp_path):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Project(tmp_path, instance)
