"""Land the shop's changes, check them and build the dbt model in one Dagster run, then print the model."""

from pathlib import Path

import duckdb
from definitions import defs

quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
defs.resolve_job_def("land_and_model").execute_in_process(run_config=quiet)

with duckdb.connect(Path(__file__).with_name("shop.duckdb")) as warehouse:
    warehouse.sql("FROM analytics.revenue_by_city ORDER BY city").show()
