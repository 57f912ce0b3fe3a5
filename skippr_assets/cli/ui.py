"""`skippr-assets ui`: `dagster dev` on one config."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import yaml

from skippr_assets.config.model import Config


def open_ui(path: Path | None, config: Config, host: str, port: int) -> NoReturn:
    """Without DAGSTER_HOME, run history is kept in `.skippr-assets` beside the config."""
    folder = (path.absolute().parent if path else Path.cwd()) / ".skippr-assets"
    folder.mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    if path is None:
        path = folder / "discovered.yaml"
        settings = config.model_dump(mode="json", by_alias=True, include={"mode", "warehouse"}, exclude_defaults=True)
        settings["warehouse"] = settings.get("warehouse", {}) | {"kind": config.warehouse.kind}
        if config.warehouse.kind == "duckdb":
            settings["warehouse"]["path"] = str(Path(config.warehouse.path).absolute())
        path.write_text(yaml.safe_dump(settings | {"tables": dict.fromkeys(config.tables)}))
    if "DAGSTER_HOME" not in os.environ:
        os.environ["DAGSTER_HOME"] = str(folder)
        if not (folder / "dagster.yaml").exists():
            (folder / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    definitions = folder / "definitions.py"
    definitions.write_text(
        f"from skippr_assets import build_definitions\n\ndefs = build_definitions({str(path.absolute())!r})\n"
    )
    command = [sys.executable, "-m", "dagster", "dev", "-f", str(definitions), "--host", host, "--port", str(port)]
    os.execv(sys.executable, command)
