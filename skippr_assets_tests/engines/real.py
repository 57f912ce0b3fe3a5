"""The warehouse that `--warehouse` names. Each test gets schemas of its own there, which are removed after it."""

import pytest

from skippr_assets.config.warehouses import warehouse_from_address
from skippr_assets.contract import names
from skippr_assets_tests.engines.bigquery.fixtures import BigQueryEngine
from skippr_assets_tests.engines.duckdb import DuckDBEngine


@pytest.fixture
def real_engine(request):
    address, prefix, used = request.config.getoption("--warehouse"), names.scratch("skippr_test_"), set()

    def open_schema(schema):
        used.add(schema)
        return warehouse_from_address(address, f"{prefix}_{schema}").open()

    is_bigquery = warehouse_from_address(address).kind == "bigquery"
    yield BigQueryEngine(open_schema) if is_bigquery else DuckDBEngine(open_schema, examples=3)

    for schema in sorted(used):
        with open_schema(schema) as warehouse:
            warehouse.execute(f"DROP SCHEMA IF EXISTS {warehouse.quote(f'{prefix}_{schema}')} CASCADE")
