"""The commands and their flags. The work is in `actions`, which loads only once a command runs."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from skippr_assets.cli import output
from skippr_assets.contract.errors import SkipprError

Command = Callable[..., None]


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skippr-assets")
def main() -> None:
    """Keep current-state tables from change data, and check that they can be trusted.

    Exit status: 0 done, 1 a check or a write failed, 2 bad usage, config or input.
    """


def reporting(command: Command) -> Command:
    """Add --json, and turn an expected failure into one message and its exit status."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        printer = output.Printer(as_json)
        try:
            command(printer, **options)
        except SkipprError as error:
            printer.error(error)
        raise SystemExit(printer.status)

    return run


def targeted(command: Command) -> Command:
    """Add the flags that say where the tables are, and hand the command an `Actions` for that place."""

    @click.option("-c", "--config", type=Path, metavar="FILE", help="The config. [default: skippr-assets.yaml]")
    @click.option(
        "--warehouse", help="With no config: x.duckdb, md:DATABASE or bigquery://PROJECT/DATASET?location=EU."
    )
    @click.option("--schema", help="With no config: the schema. [default: main]")
    @reporting
    @wraps(command)
    def run(
        printer: output.Printer, config: Path | None, warehouse: str | None, schema: str | None, **rest: Any
    ) -> None:
        from skippr_assets.cli.actions import Actions

        command(Actions(printer, config, warehouse, schema), **rest)

    return run


def _pairs(_: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as COLUMN=TYPE, such as zip=text", param=flag)
    return dict(pair.rsplit("=", 1) for pair in given)


@main.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--table", required=True, help="The table to land in.")
@click.option("--key", "business_key", multiple=True, metavar="COL", help="A business key column. Repeat for more.")
@click.option("--from", "source_name", metavar="NAME", help="The source's table, where the files hold several.")
@click.option("--order-by", multiple=True, metavar="COL", help="A column that says which change is newer.")
@click.option("--snapshot", is_flag=True, help="The files are the whole table: keys that they lack are removed.")
@click.option("--allow-empty", is_flag=True, help="Let an empty snapshot empty the table.")
@click.option("--delete-when", metavar="COL[=VALUE]", help="The column, or column and value, that marks a delete.")
@click.option("--format", metavar="F", help="csv, jsonl, parquet, debezium or dms. [default: told from the content]")
@click.option("--columns", metavar="A,B,C", help="Column names, for files that have no header.")
@click.option("--type", "types", multiple=True, metavar="COL=TYPE", callback=_pairs, help="Declare a column's type.")
@click.option("--exclude", multiple=True, metavar="COL", help="A column that must not reach the warehouse.")
@click.option("--hash", multiple=True, metavar="COL", help="A column to hash, salted with $SKIPPR_HASH_SALT.")
@click.option("--loaded-at", is_flag=True, help="Add _skippr_loaded_at.")
@click.option("--date-format", metavar="FORMAT", help="How the files spell dates, such as %d/%m/%Y.")
@click.option("--decimal-separator", metavar="MARK", help="The decimal mark of the files' numbers: . or ,")
@targeted
def load(actions: Any, files: tuple[str, ...], table: str, **options: Any) -> None:
    """Land files in one table."""
    actions.load(files, table, options)


@main.command()
@click.option("--table", "tables", multiple=True, help="Only this table. Repeat for more.")
@click.option("--resnapshot", is_flag=True, help="Copy the tables from Postgres again, as after a lost slot.")
@targeted
def sync(actions: Any, tables: tuple[str, ...], resnapshot: bool) -> None:
    """Land what the configured source has pending."""
    actions.sync(tables, resnapshot)


@main.command()
@click.option("--table", "tables", multiple=True, help="Only this table. Repeat for more.")
@click.option("--fresh-within", metavar="DURATION", help="How old the last sync may be, such as 2h.")
@targeted
def check(actions: Any, tables: tuple[str, ...], fresh_within: str | None) -> None:
    """Run the destination's checks and each table's."""
    actions.check(tables, fresh_within)


@main.command()
@targeted
def probe(actions: Any) -> None:
    """Run the mutation test on a canary table."""
    actions.probe()


@main.command()
@click.argument("table")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@targeted
def reset(actions: Any, table: str, yes: bool) -> None:
    """Drop a table, its companion and its tombstones."""
    if not yes:
        click.confirm(f"Drop {table}, its companion and its tombstones from {actions.address}?", abort=True, err=True)
    actions.reset(table)


@main.command()
@click.argument("table")
@click.option("--key", multiple=True, metavar="COL", help="A business key column. Repeat for more.")
@targeted
def adopt(actions: Any, table: str, key: tuple[str, ...]) -> None:
    """Take over an existing table, or accept its rows as they are."""
    actions.adopt(table, key)


@main.command()
@click.option("-c", "--config", type=Path, default="skippr-assets.yaml", show_default=True, metavar="FILE")
@click.option("--source", type=click.Choice(["files", "postgres"]), default="files", show_default=True)
@click.option("--warehouse", default="duckdb", show_default=True, help="duckdb, motherduck, bigquery, or an address.")
@click.option("--schema", help="[default: main]")
@click.option("--from", "skippr", type=Path, metavar="FILE", help="Skippr's config, to observe the tables it writes.")
@click.option("--pipeline", help="With --from: which of its pipelines.")
@click.option("--force", is_flag=True, help="Replace a config that exists.")
@reporting
def init(
    printer: output.Printer, config: Path, skippr: Path | None, pipeline: str | None, force: bool, **place: Any
) -> None:
    """Write a commented config, and its JSON Schema for editors."""
    from skippr_assets.cli import scaffolds

    text = scaffolds.observe_config(skippr, pipeline) if skippr else scaffolds.first_config(**place)
    scaffolds.write_config(config, text, force, with_changes_folder=not skippr and place["source"] == "files")
    printer.done(
        f"Wrote {config}. Look it over, then run `skippr-assets {'check' if skippr else 'sync'}`.", path=config
    )


@main.command("dbt-sources")
@click.option("-o", "--output", "path", default="sources.yml", show_default=True, help="The file, or - to print it.")
@targeted
def dbt_sources(actions: Any, path: str) -> None:
    """Write the tables as dbt sources."""
    actions.dbt_sources(path)


@main.command("drop-slot")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@targeted
def drop_slot(actions: Any, yes: bool) -> None:
    """Remove the replication slot and the publication from Postgres."""
    if not yes:
        click.confirm("Remove the slot and the publication? A later sync will need --resnapshot.", abort=True, err=True)
    actions.drop_slot()


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=3000, show_default=True)
@targeted
def ui(actions: Any, host: str, port: int) -> None:
    """Open the Dagster UI on the config, with its schedules and sensors."""
    actions.ui(host, port)
