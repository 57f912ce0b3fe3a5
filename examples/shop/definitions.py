from pathlib import Path

import dagster as dg

from skippr_assets import build_definitions

# One process suits embedded DuckDB, also for "Materialize all" in the UI.
defs = dg.Definitions.merge(
    build_definitions(Path(__file__).with_name("skippr-assets.yaml")),
    dg.Definitions(executor=dg.in_process_executor),
)
