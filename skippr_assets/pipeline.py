"""What can be done with a config: the steps that Dagster and the command line share."""

from collections.abc import Sequence

from skippr_assets.config.model import Config
from skippr_assets.contract.errors import ConfigError
from skippr_assets.contract.table import TableSpec
from skippr_assets.sources.source import Progress
from skippr_assets.sync import Outcome, sync
from skippr_assets.verification.destination_checks import check_environment
from skippr_assets.verification.layout import LANDED, OBSERVED, Layout
from skippr_assets.verification.mutation_test import STEPS, mutation_test
from skippr_assets.verification.results import Result, stopped
from skippr_assets.verification.table_checks import Mark, check_table
from skippr_assets.warehouses.warehouse import Warehouse


def layout_of(config: Config) -> Layout:
    return OBSERVED if config.mode == "observe" else LANDED


def require_landing(config: Config, warehouse: Warehouse) -> None:
    """Refuse to write where the config only observes, or where another environment lives."""
    if config.mode == "observe":
        raise ConfigError("This config has `mode: observe`, so it writes no table. Use `check` or `probe`.")
    if config.environment and (owner := check_environment(warehouse, config.environment, claim=True)).is_trouble:
        raise ConfigError(f"Nothing was written. {owner.message}")


def land(
    config: Config,
    warehouse: Warehouse,
    specs: Sequence[TableSpec],
    resnapshot: bool = False,
    run_id: str | None = None,
    progress: Progress = lambda done, total: None,
) -> Outcome:
    require_landing(config, warehouse)
    return sync(warehouse, config.open_source(resnapshot), specs, run_id, progress)


def check_configured_table(
    config: Config, warehouse: Warehouse, spec: TableSpec, recorded: Mark | None = None, with_source: bool = True
) -> list[Result]:
    return check_table(warehouse, spec, layout_of(config), recorded)


def probe_steps(config: Config) -> dict[str, str]:
    """Each step of the mutation test, with what it proves."""
    return {name: step.promise for name, step in STEPS.items()}


def probe(
    config: Config, warehouse: Warehouse, destination: Sequence[Result], run_id: str | None = None
) -> list[Result]:
    """The mutation test, unless a destination check has shown that it cannot work."""
    if cause := blocker(destination):
        return [stopped(step, None, cause) for step in STEPS]
    return mutation_test(warehouse, run_id)


def blocker(destination: Sequence[Result]) -> Result | None:
    """The failure that makes writing pointless. Leftover staging does not."""
    return next((r for r in destination if r.status == "failed" and r.check != "no_staging_left"), None)
