"""Land the shop's change files through Dagster, then print the tables and the check results."""

import sys
from pathlib import Path

import duckdb
from definitions import defs

quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
result = defs.resolve_job_def("shop_sync").execute_in_process(run_config=quiet, raise_on_error=False)

with duckdb.connect(Path(__file__).with_name("shop.duckdb")) as warehouse:
    for event in result.get_asset_materialization_events():
        table, figures = event.asset_key.path[-1], event.materialization.metadata
        if "inserted" in figures:
            counts = ", ".join(
                f"{figures[name].value} {name}" for name in ("inserted", "updated", "deleted", "ignored")
            )
            print(f"\n{table}: {counts}")
            warehouse.sql(f"SELECT * EXCLUDE (_skippr_order_token) FROM {table} ORDER BY 1").show()
            for check in result.get_asset_check_evaluations():
                if check.asset_key.path[-1].endswith(table):
                    print(f"  {'passed' if check.passed else 'FAILED'}  {check.check_name}")

print("\nTo see it in the Dagster UI, run `make ui` and open http://127.0.0.1:3000")
sys.exit(not result.success)
