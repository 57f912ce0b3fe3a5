"""The steps that land, report on or observe a table."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dagster as dg

from skippr_assets.contract import names
from skippr_assets.contract.errors import ConfigError, SkipprError, WarehouseError
from skippr_assets.contract.state import COMPANION
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing.run.receipt import COUNTS
from skippr_assets.landing.run.sync import Outcome
from skippr_assets.landing.side_tables import history
from skippr_assets.orchestration import evaluations, heartbeat, metadata
from skippr_assets.orchestration.io_managers import CurrentStateIOManager, Pending
from skippr_assets.orchestration.shared_sync import SharedSync, SyncConfig
from skippr_assets.orchestration.specs import TableAssets
from skippr_assets.orchestration.withholding import shown_error, withholding
from skippr_assets.pipeline import syncing
from skippr_assets.verification import queries
from skippr_assets.warehouses.warehouse import Warehouse

_SYNC_FIELDS = SyncConfig.to_fields_dict()
"""From an annotation, Dagster would work them out again for each table."""


@contextmanager
def open_warehouse(context: Any, resource_key: str) -> Iterator[Warehouse]:
    """All that a step does with rows happens in here, where `previews` is kept to."""
    manager = io_manager(context, resource_key)
    beating = heartbeat.beating(context.instance, context.run.run_id)
    with beating, withholding(manager.previews), manager.open_warehouse() as warehouse:
        yield warehouse


def io_manager(context: Any, resource_key: str) -> CurrentStateIOManager:
    manager = getattr(context.resources, resource_key)
    if not isinstance(manager, CurrentStateIOManager):
        raise ConfigError(f'The resource "{resource_key}" must be one of the current-state IO managers.')
    return manager


def landing_asset(shared: SharedSync, assets: TableAssets, resource_key: str, pool: str | None) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=assets.op_name,
        specs=[assets.table.with_io_manager_key(resource_key), *assets.others],
        can_subset=True,
        required_resource_keys={resource_key},
        pool=pool,
        config_schema=_SYNC_FIELDS,
    )
    def land(context: dg.AssetExecutionContext) -> Iterator[Any]:
        config = SyncConfig(**context.op_execution_context.op_config)
        selected, is_plain = context.selected_asset_keys, config.request == syncing.PLAIN
        if assets.table.key in selected:
            pending = Pending(assets.spec, partial(_land, shared, assets, context, config), shared.config.label)
            yield dg.MaterializeResult(asset_key=assets.table.key, value=pending)
        elif not is_plain:
            table = assets.table.key.to_user_string()
            raise dg.Failure(f"That run config is for the table, and nothing was done. Materialize {table} with it.")
        yield from _reports(context, assets, resource_key)
        if not is_plain and not selected >= {spec.key for spec in assets.others}:
            with metadata.reporting(context.log), open_warehouse(context, resource_key) as warehouse:
                evaluations.recheck(context.instance, warehouse, assets, shared.config)

    return land


def _land(
    shared: SharedSync, assets: TableAssets, context: dg.AssetExecutionContext, flags: SyncConfig, warehouse: Warehouse
) -> Outcome:
    """The steps of the table's checks do not run after a failure, so their results are recorded here."""
    try:
        outcome = shared.land(context, warehouse, assets.op_name, flags)
        for error in outcome.errors.values():
            raise error
    except SkipprError as error:
        evaluations.recheck(context.instance, warehouse, assets, shared.config, error)
        raise
    return outcome


def discovered_asset(
    shared: SharedSync, spec: dg.AssetSpec, op: str, resource_key: str, pool: str | None
) -> dg.AssetsDefinition:
    """One asset for the tables that are known only once the source is asked. Each also gets an event of its own."""

    @dg.multi_asset(name=op, specs=[spec], required_resource_keys={resource_key}, pool=pool)
    def land(context: dg.AssetExecutionContext, config: SyncConfig) -> Iterator[Any]:
        with metadata.reporting(context.log, shared.config.label), open_warehouse(context, resource_key) as warehouse:
            outcome = shared.land(context, warehouse, op, config)
            landed = {name: receipt for name, receipt in outcome.receipts.items() if name not in outcome.errors}
            events = [
                metadata.materialization(
                    context.instance,
                    warehouse,
                    dg.AssetKey([shared.config.label, names.identifier(name)]),
                    TableSpec(name=name),
                    receipt,
                    outcome.figures,
                    shared.config.previews,
                )
                for name, receipt in landed.items()
                if receipt.batches
            ]
        yield from events
        with metadata.reporting(context.log, shared.config.label):
            for first in outcome.errors.values():
                errors = (shown_error(error, shared.config.previews) for error in outcome.errors.values())
                raise SkipprError("\n".join(dict.fromkeys(map(str, errors))), first.boundary)
        states = [receipt.state for receipt in landed.values() if receipt.state]
        totals = {name: sum(receipt.counts[name] for receipt in landed.values()) for name in COUNTS}
        totals["mended"] = sum(receipt.mended for receipt in landed.values())
        versions = repr([metadata.data_version(state).value for state in states])
        rows = sum(state.expected_rows for state in states)
        yield dg.MaterializeResult(
            metadata={"tables": list(landed), "dagster/row_count": rows, **totals, **outcome.figures},
            data_version=dg.DataVersion(hashlib.sha256(versions.encode()).hexdigest()[:32]),
        )

    return land


def reporting_asset(assets: TableAssets, resource_key: str) -> dg.AssetsDefinition:
    """The companion and tombstones of a user's own asset. Its IO manager wrote them, so this only reads."""

    @dg.multi_asset(
        name=f"{assets.op_name}_contract", specs=assets.others, can_subset=True, required_resource_keys={resource_key}
    )
    def report(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _reports(context, assets, resource_key)

    return report


def observed_asset(assets: TableAssets, resource_key: str) -> dg.AssetsDefinition:
    tables = {assets.table.key: assets.spec.name, assets.tombstones.key: names.tombstones(assets.spec.name)}

    def observe(context: dg.AssetExecutionContext) -> Iterator[Any]:
        results = []
        with metadata.reporting(context.log), open_warehouse(context, resource_key) as warehouse:
            for key in filter(context.selected_asset_keys.__contains__, tables):  # Dagster wants the table first
                # A table that is missing is for the checks to report, and they run only if this step does not fail.
                columns = warehouse.describe(tables[key]).columns
                results.append(
                    dg.ObserveResult(key) if columns is None else _observation(warehouse, key, tables[key], columns)
                )
        yield from results

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.multi_observable_source_asset(  # type: ignore[no-any-return]
            name=assets.op_name,
            specs=[assets.table, assets.tombstones],
            can_subset=True,
            required_resource_keys={resource_key},
        )(observe)


def _observation(warehouse: Warehouse, key: dg.AssetKey, table: str, columns: Any) -> dg.ObserveResult:
    size = warehouse.query(queries.size(warehouse, table, names.TOKEN in columns.names)).to_pylist()[0]
    token = size.get("watermark") or ""
    watermark = token.hex() if isinstance(token, bytes) else str(token)
    return dg.ObserveResult(
        asset_key=key,
        metadata=metadata.of_object(warehouse, table, columns, size["row_count"]) | {"watermark": watermark},
        data_version=dg.DataVersion(f"{watermark}:{size['row_count']}"),
    )


def _reports(context: dg.AssetExecutionContext, assets: TableAssets, resource_key: str) -> list[Any]:
    """Read whole before any is yielded, so that the connection is not held while Dagster records them."""
    selected, name = context.selected_asset_keys, assets.spec.name
    if selected <= {assets.table.key}:
        return []
    with metadata.reporting(context.log), open_warehouse(context, resource_key) as warehouse:
        stored = warehouse.describe(name)
        if (state := stored.state) is None or stored.tombstones is None:
            raise WarehouseError(f"{name}: it has not landed in {warehouse.address}. Materialize it first.", "location")
        tombstones, companion = names.tombstones(name), names.companion(name)
        tokens = {"watermark": state.watermark, "floor": state.low_watermark, "token_scheme": state.token_scheme}
        figures = {
            assets.key_of("companion"): metadata.of_object(
                warehouse, companion, COMPANION, metadata.count(warehouse, companion)
            )
            | {part: text or "" for part, text in tokens.items()},
            assets.key_of("tombstones"): metadata.of_object(
                warehouse, tombstones, stored.tombstones, metadata.count(warehouse, tombstones)
            ),
        }
        if assets.history and state.memory.history:
            figures[assets.history.key] = _of_history(warehouse, name)
    versions = {assets.history.key: dg.DataVersion(f"{state.table_id}:{state.sequence}")} if assets.history else {}
    return [
        dg.MaterializeResult(asset_key=key, metadata=own, data_version=versions.get(key))
        for key, own in figures.items()
        if key in selected
    ]


def _of_history(warehouse: Warehouse, table: str) -> metadata.Metadata:
    """Where a scan is billed, the count takes in the deletes too, since that of all stored rows is free."""
    view, versions = names.history(table), warehouse.qualified(names.versions(table))
    columns = warehouse.query(f"SELECT * FROM {warehouse.qualified(view)} LIMIT 0").schema
    shown = "" if warehouse.metered else f"WHERE {history.KIND} IN ('upsert', 'sealed')"
    rows = warehouse.query(f"SELECT COUNT(*) AS n FROM {versions} {shown}").column(0)[0].as_py()
    return metadata.of_object(warehouse, view, columns, rows)
