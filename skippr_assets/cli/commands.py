"""The commands and their flags. The work is in `actions`, which loads only once a command runs."""

import atexit
import gc
from pathlib import Path
from typing import Any

import click

from skippr_assets.cli import output
from skippr_assets.cli.erase import erase, lift_erasures
from skippr_assets.cli.flags import reporting, targeted
from skippr_assets.cli.load import load


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skippr-assets")
def main() -> None:
    """Keep current-state tables from change data, and check that they can be trusted.

    Exit status: 0 done, 1 a check or a write failed, 2 bad usage, config or input.
    """


def as_process() -> None:
    """Python's last search for garbage, through all that the libraries have loaded, is a tenth of an idle sync."""
    atexit.register(gc.freeze)
    main(prog_name="skippr-assets")


main.add_command(load)


@main.command()
@click.option("--table", "tables", multiple=True, help="Only this table. Repeat for more.")
@click.option("--resnapshot", is_flag=True, help="Copy the tables from their database again, as after a lost log.")
@click.option("--follow", is_flag=True, help="Keep landing changes until stopped.")
@click.option(
    "--every", metavar="DURATION", help="With --follow: how often. [default: 1s; MotherDuck 10s; BigQuery 5m]"
)
@click.option("--rebuild", is_flag=True, help="Build the tables anew beside the old, and swap them in. History stays.")
@click.option("--accept-loss", is_flag=True, help="With --rebuild: do without what the source no longer has.")
@click.option("--take-over", is_flag=True, help="Take tables from another config, or a slot from another warehouse.")
@targeted
def sync(actions: Any, tables: tuple[str, ...], follow: bool, every: str | None, **asked: bool) -> None:
    """Land what the configured source has pending."""
    if every and not follow:
        raise click.UsageError("--every needs --follow.")
    if asked["accept_loss"] and not asked["rebuild"]:
        raise click.UsageError("--accept-loss needs --rebuild.")
    if any(asked.values()) or not follow:
        actions.sync(tables, **asked)
    if follow:
        actions.follow(tables, every)


@main.command()
@click.option("--table", "tables", multiple=True, help="Only this table. Repeat for more.")
@click.option("--fresh-within", metavar="DURATION", help="How old the last sync may be, such as 2h.")
@click.option("--full", is_flag=True, help="On BigQuery, look at every row, and not only at what has changed.")
@targeted
def check(actions: Any, tables: tuple[str, ...], fresh_within: str | None, full: bool) -> None:
    """Run the destination's checks and each table's, and print those that fail."""
    actions.check(tables, fresh_within, full)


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
    """Drop a table with its companion, tombstones and history."""
    if lost := actions.cannot_land_again(table):
        lines = "".join(f"\n- {what}" for what in lost)
        click.echo(
            f"No sync can land these again:{lines}\nTo start again and keep history, use `sync --rebuild`.",
            err=True,
        )
    if not yes:
        click.confirm(
            f"Drop {table}, its companion, tombstones and history from {actions.address}?", abort=True, err=True
        )
    actions.reset(table)


def _in_place_of_table(context: click.Context, option: click.Parameter, everything: bool) -> bool:
    context.default_map = {"table": ""} if everything else None
    return everything


@main.command()
@click.argument("table")
@click.option("--key", multiple=True, metavar="COL", help="A business key column. Repeat for more.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    is_eager=True,
    callback=_in_place_of_table,
    help="In place of TABLE: each of the config's tables that another program has made.",
)
@click.option("--dry-run", is_flag=True, help="List what would change in names, types and rows, and write nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before rows that are marked as deleted go.")
@targeted
def adopt(actions: Any, table: str, key: tuple[str, ...], everything: bool, dry_run: bool, yes: bool) -> None:
    """Take over an existing table, or accept its rows as they are."""
    from skippr_assets.cli import adopting

    if bool(table) == everything or (everything and key):
        raise click.UsageError("Give either TABLE, with its --key if need be, or --all.")
    adopting.adopt(actions, adopting.Request(table or None, key), dry_run, asks=not yes)


@main.command()
@click.option("-c", "--config", type=Path, default="skippr-assets.yaml", show_default=True, metavar="FILE")
@click.option(
    "--source",
    type=click.Choice(["files", "postgres", "mysql", "mongodb", "kafka"]),
    default="files",
    show_default=True,
)
@click.option(
    "--warehouse", default="duckdb", show_default=True, help="duckdb, ducklake, motherduck, bigquery, or an address."
)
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


@main.command()
@click.option("--to", required=True, metavar="WAREHOUSE", help="ducklake:x.sqlite, md:DATABASE, or a config file.")
@targeted
def move(actions: Any, to: str) -> None:
    """Take a DuckDB file's tables to DuckLake or MotherDuck, where syncing carries on."""
    actions.move(to)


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
    """Remove from Postgres the replication slot, and the publications that were made for it."""
    if not yes:
        click.confirm(
            "Remove what the source keeps for this config? A later sync will need --resnapshot.", abort=True, err=True
        )
    actions.drop_slot()


@main.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=3000, show_default=True)
@targeted
def ui(actions: Any, host: str, port: int) -> None:
    """Open the Dagster UI on the config, with its schedules and sensors."""
    actions.ui(host, port)


@main.command()
@click.option(
    "--write", is_flag=True, help="Add those that are ready to `tables`, with the layout that `estimate` names."
)
@targeted
def discover(actions: Any, write: bool) -> None:
    """List the source's tables, with what stands in each one's way."""
    actions.discover(write)


@main.command()
@click.option("--table", "tables", multiple=True, help="Only this table. Repeat for more.")
@click.option("--every", metavar="DURATION", help="How often a sync runs. [default: as the config says]")
@targeted
def estimate(actions: Any, tables: tuple[str, ...], every: str | None) -> None:
    """Forecast each table's monthly bill before it lands, and name the layout that would cut it."""
    actions.estimate(tables, every)


@main.command()
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
@targeted
def status(actions: Any, prometheus: bool) -> None:
    """Say how far behind each table is. Exits 1 if anything is stuck."""
    actions.status(prometheus)


@main.command()
@click.argument("table")
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@targeted
def explain(actions: Any, table: str, keys: tuple[str, ...]) -> None:
    """Say what became of a row. A KEY is 7, id=7, or region=eu,id=7."""
    actions.explain(table, keys)


@main.command()
@click.argument("table")
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Only this row, such as id=7. Repeat for more.")
@click.option("--dry-run", is_flag=True, help="List the rows that differ, and write nothing.")
@targeted
def repair(actions: Any, table: str, keys: tuple[str, ...], dry_run: bool) -> None:
    """Land the rows that differ from a live source."""
    actions.repair(table, keys, dry_run)


main.add_command(erase)
main.add_command(lift_erasures)


@main.command()
@click.argument("table")
@targeted
def retire(actions: Any, table: str) -> None:
    """Accept that a table has left the source. Its rows and history stay."""
    actions.retire(table)


@main.command()
@click.option("--table", "tables", multiple=True, help="Only this table. Repeat for more.")
@targeted
def attest(actions: Any, tables: tuple[str, ...]) -> None:
    """State each table's position, rows and digest beside its source's, and that erased rows are still gone."""
    actions.attest(tables)


@main.command("dbt-macro")
@click.option(
    "-o", "--output", "path", default="macros/skippr_changes.sql", show_default=True, help="The file, or - to print it."
)
@targeted
def dbt_macro(actions: Any, path: str) -> None:
    """Write the dbt macro that makes an incremental model from a change feed."""
    actions.dbt_macro(path)
