from pathlib import Path

import dagster as dg
from dagster_dbt import DbtCliResource, DbtProject, dbt_assets

from skippr_assets import build_definitions, on_rows_changed

HERE = Path(__file__).parent
project = DbtProject(HERE)
project.prepare_if_dev()


@dbt_assets(manifest=project.manifest_path)
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


defs = dg.Definitions.merge(
    build_definitions(HERE / "skippr-assets.yaml"),
    dg.Definitions(
        assets=[models.map_asset_specs(lambda spec: spec.replace_attributes(automation_condition=on_rows_changed()))],
        jobs=[dg.define_asset_job("land_and_model", dg.AssetSelection.assets(models).upstream())],
        resources={"dbt": DbtCliResource(project)},
        executor=dg.in_process_executor,
    ),
)
