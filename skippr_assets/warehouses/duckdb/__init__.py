"""DuckDB and MotherDuck, which share their SQL."""
