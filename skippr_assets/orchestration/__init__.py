"""The Dagster layer: assets, IO managers, checks, schedules, sensors and the component."""
