"""Current-state tables from change data, as Dagster assets."""
