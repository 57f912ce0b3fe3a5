"""The examples in the README and the manual work, and their links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import dagster as dg
import pytest
from click.testing import CliRunner

from skippr_assets.cli.commands import main
from skippr_assets.config.file import load_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, start=""):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()))
        if block.startswith(start)
    ]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    leftovers = shutil.ignore_patterns("*.duckdb*", ".*")
    shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True, ignore=leftovers)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(shop, block):
    (shop / "example.py").write_text(block)
    names = runpy.run_path("example.py", run_name="__main__")

    if "defs" in names:
        dg.Definitions.validate_loadable(names["defs"])
    assert any(getattr(value, "__module__", "").startswith(("skippr_assets", "dagster")) for value in names.values())


@pytest.mark.parametrize("block", blocks("yaml", "# skippr-assets.yaml"))
def test_configs_load(tmp_path, block):
    (tmp_path / "config.yaml").write_text(block)

    assert load_config(tmp_path / "config.yaml").warehouse.open().address


@pytest.mark.parametrize("block", blocks("sh", "skippr-assets load"))
def test_commands_succeed(shop, block):
    (shop / "skippr-assets.yaml").unlink()
    for line in block.splitlines():
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
