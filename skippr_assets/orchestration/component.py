"""The Dagster component: a config, as a `defs.yaml`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import dagster as dg
from dagster.components.utils.translation import TranslationFn, TranslationFnResolver

from skippr_assets.config.file import DEFAULT_PATH, load_config, parse_config
from skippr_assets.orchestration.definitions import definitions_for

_FIRST_CONFIG = """\
# Paths are relative to this file. The command line takes it too: skippr-assets check -c <this file>
name: {name} # starts every asset key and job name, so each component needs its own
warehouse:
  kind: duckdb # or motherduck, or bigquery
  path: {name}.duckdb
source:
  kind: files # or postgres
  path: changes # CSV, JSON Lines, Parquet, Debezium or AWS DMS
tables:
  orders:
    business_key: [id] # the columns that identify a row
"""


class _FirstConfig(dg.Scaffolder[Any]):
    """A config that loads and syncs as it stands, named for the component's folder."""

    def scaffold(self, request: dg.ScaffoldRequest[Any]) -> None:
        dg.scaffold_component(request, {"config": DEFAULT_PATH.name})
        folder = request.target_path.parent if request.append else request.target_path
        if not (folder / DEFAULT_PATH).exists():
            name = re.sub(r"^(?=[^A-Za-z])", "tables_", re.sub(r"[^A-Za-z0-9]", "_", folder.name))
            (folder / DEFAULT_PATH).write_text(_FIRST_CONFIG.format(name=name))
            (folder / "changes").mkdir(exist_ok=True)


@dg.scaffold_with(_FirstConfig)
@dataclass
class SkipprAssetsComponent(dg.Component, dg.Resolvable):
    """Current-state tables from change data, with their checks, jobs, schedules and deploy sensor.

    Example:
        .. code-block:: yaml

            type: skippr_assets.SkipprAssetsComponent
            attributes:
              config:
                warehouse: {kind: duckdb, path: shop.duckdb}
                source: {kind: files, path: changes/*.jsonl}
                tables:
                  orders: {business_key: order_id}
              translation:
                group_name: shop
                owners: ["team:data"]
    """

    config: str | dict[str, Any] = str(DEFAULT_PATH)
    """The path of a config file, or the config itself. Paths are relative to this `defs.yaml`."""
    translation: Annotated[TranslationFn[str], TranslationFnResolver[str](lambda table: {"table": table})] | None = None
    """Changes to each table's asset. Templates can use `table` and `spec`."""
    pool: str | None = None
    """The concurrency pool of the landing steps."""

    def get_asset_spec(self, spec: dg.AssetSpec, table: str) -> dg.AssetSpec:
        """Override this to change a table's asset in Python."""
        return self.translation(spec, table) if self.translation else spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        if isinstance(self.config, str):
            config = load_config(context.path / self.config)
        else:
            config = parse_config(self.config, context.path, str(context.path / "defs.yaml"))
        return definitions_for(config, self.get_asset_spec, None, self.pool)
