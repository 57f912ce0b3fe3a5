import pytest
from google.cloud import bigquery


@pytest.fixture
def warehouse(bigquery_engine):
    with bigquery_engine.connect() as connected:
        yield connected


@pytest.fixture
def proxy(bigquery_environment):
    return bigquery_environment.proxy


@pytest.fixture
def google(bigquery_environment):
    """Google's client, for what a user does outside the package."""
    with bigquery.Client(bigquery_environment.project) as client:
        yield client
