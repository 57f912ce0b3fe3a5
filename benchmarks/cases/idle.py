"""What it costs to find that there is nothing to do. Connections, processes and imports are pinned in the tests."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import ours
from benchmarks.measure import OURS, Bench, Trial
from benchmarks.workload import DATABASE

_CONFIG = "skippr-assets.yaml"


def nothing_new(bench: Bench) -> None:
    folder = bench.prepared("idle", partial(_land_tables, 200))
    bench.race("sync of 200 tables with nothing new", {OURS: partial(_sync, folder)}, None)
    contenders = {
        "python, doing nothing": partial(_python, ["-c", "pass"]),
        OURS: partial(_python, ["-m", "skippr_assets", "--help"]),
    }
    bench.race("--help", contenders, None)


def _land_tables(count: int, folder: Path) -> None:
    tables = {f"t{number}": {"path": f"t{number}.csv", "business_key": ["id"]} for number in range(count)}
    for table in tables:
        (folder / f"{table}.csv").write_text("id,status\n1,new\n")
    (folder / _CONFIG).write_text(json.dumps({"warehouse": {"path": DATABASE}, "tables": tables}))
    ours.command("sync", "-c", folder / _CONFIG)


def _sync(folder: Path, trial: Trial) -> None:
    with trial.timed():
        ours.command("sync", "-c", folder / _CONFIG)


def _python(arguments: list[str], trial: Trial) -> None:
    with trial.timed():
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
