import json
import shlex

import pytest
from click.testing import CliRunner

from skippr_assets.cli.commands import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command line in an empty folder. With --json, the result has `data`."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, answer=None):
        result = CliRunner().invoke(main, shlex.split(line), input=answer, catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.data = json.loads(result.stdout) if "--json" in line else None
        return result

    return run
