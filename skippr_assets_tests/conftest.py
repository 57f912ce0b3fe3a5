import os
import re

import pytest
from hypothesis import HealthCheck, Phase, settings

from examples.database.extensions import use_packaged_extensions
from skippr_assets_tests.kit import Table

pytest_plugins = [f"skippr_assets_tests.engines.{name}" for name in ("duckdb", "ducklake", "bigquery.fixtures", "real")]

ENGINES = ["duckdb", "ducklake", "motherduck_path", "motherduck_lake", "bigquery"]
OF_WRITING = r"conformance/test_(order|partial_rows|schemas|transactions)\.py"
"""The tests that also run MotherDuck's statements on a lake, which is the slowest engine."""
SLOW = (
    r"bigquery|ducklake|motherduck_(path|lake)|"
    r"end_to_end/|sources/(postgres|mysql|mongodb|kafka)/|test_(crossings|scale|locks)\.py"
)
"""Tests that start a server or several processes, and the second run of each statement on DuckDB."""
LONG = (
    r"sources/(mysql|mongodb)/.*\[.*bigquery|postgres/test_(life|whole_database)\.py.*\[.*bigquery|"
    r"mysql/test_(alterations|life|privacy)\.py.*\[.*mariadb|motherduck_lake|test_a_drawn_life.*-([3-9]|\d\d)\]"
)
"""Further seeds, sources and warehouses of a test, for which CI has no time. A test's only run is never among them."""

os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", DBT_SEND_ANONYMOUS_USAGE_STATS="false", DO_NOT_TRACK="1")
use_packaged_extensions()

# Shrinking a failure takes minutes against a warehouse. Ask for it with --hypothesis-profile=default.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=HealthCheck,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--warehouse", help="run on this real warehouse: md:NAME or bigquery://project/dataset?location=EU"
    )


def pytest_configure(config):
    if not config.getoption("--warehouse"):
        os.environ["NO_GCE_CHECK"] = "true"


def pytest_generate_tests(metafunc):
    marked = any("engine" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "engine" in metafunc.fixturenames and not marked:
        is_of_writing = re.search(OF_WRITING, metafunc.definition.nodeid)
        local = [name for name in ENGINES if is_of_writing or name != "motherduck_lake"]
        metafunc.parametrize("engine", ["real"] if metafunc.config.getoption("--warehouse") else local, indirect=True)


def pytest_collection_modifyitems(items):
    otherwise_run = {(item.parent, item.originalname) for item in items if not re.search(LONG, item.nodeid)}
    for item in items:
        if re.search(SLOW, item.nodeid):
            item.add_marker(pytest.mark.slow)
        if re.search(LONG, item.nodeid) and (item.parent, item.originalname) in otherwise_run:
            item.add_marker(pytest.mark.long)


@pytest.fixture
def engine(request):
    """An empty schema on each engine in turn. `kit.Engine` says what it offers."""
    return request.getfixturevalue(f"{request.param}_engine")


@pytest.fixture
def warehouse(engine):
    with engine.connect() as connected:
        yield connected


@pytest.fixture
def orders(warehouse):
    return Table(warehouse, "orders")
