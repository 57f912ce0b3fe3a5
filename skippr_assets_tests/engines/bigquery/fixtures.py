import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import tenacity
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from skippr_assets.warehouses.bigquery import dataset
from skippr_assets.warehouses.bigquery.warehouse import BigQueryWarehouse
from skippr_assets_tests.engines.bigquery import emulator
from skippr_assets_tests.engines.bigquery.faults import JOBS
from skippr_assets_tests.engines.bigquery.proxy import Proxy, Reply


@dataclass
class Environment:
    """An empty project. `variables` are set in this process, and so reach any that it starts."""

    proxy: Proxy
    key_file: Path
    project: str = "acme"
    location: str = "EU"

    @property
    def variables(self):
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.key_file),
            "BIGQUERY_EMULATOR_HOST": self.proxy.address,
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }

    def address(self, dataset="raw"):
        return f"bigquery://{self.project}/{dataset}?location={self.location}"


@dataclass
class BigQueryEngine:
    environment: Environment
    examples = 2

    def connect(self, schema=None, **options):
        options.setdefault("location", self.environment.location)
        return BigQueryWarehouse(self.environment.project, schema or "raw", **options)

    @contextmanager
    def failing(self, statement):
        """A load counts as one statement. In a script, those before the failing one really run."""
        proxy, reached, left = self.environment.proxy, [], statement

        def answer(request):
            nonlocal left
            statements = request.sql.split(";\n")
            position, left = left, left - len(statements)
            if not 0 <= position < len(statements):
                return proxy.forward(request)
            reached.append(statements[position] or "the load")
            if position == 0:
                return Reply(400, {"error": {"code": 400, "message": "injected failure"}})
            statements[position:] = ["RAISE USING MESSAGE = 'injected failure'"]
            return proxy.forward(request.with_sql(";\n".join(statements)))

        with proxy.intercepting(JOBS, answer):
            yield reached


@pytest.fixture(scope="session")
def bigquery_emulator(tmp_path_factory):
    with emulator.running(tmp_path_factory.mktemp("bigquery")) as address:
        yield address


@pytest.fixture(scope="session")
def bigquery_private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@pytest.fixture
def bigquery_environment(bigquery_emulator, bigquery_private_key, tmp_path_factory, monkeypatch):
    emulator.reset(bigquery_emulator)
    with Proxy(bigquery_emulator) as proxy:
        environment = Environment(proxy, tmp_path_factory.mktemp("google") / "key.json")
        key = {
            "type": "service_account",
            "project_id": environment.project,
            "client_email": "runner@acme.example",
            "private_key": bigquery_private_key,
            "token_uri": f"{proxy.address}/token",
        }
        environment.key_file.write_text(json.dumps(key))
        for name, value in environment.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(dataset, "BACKOFF", tenacity.wait_none())
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield environment
        proxy.shutdown()
    assert proxy.broken_rules == []


@pytest.fixture
def bigquery_engine(bigquery_environment):
    return BigQueryEngine(bigquery_environment)
