"""What starts syncs and checks: two schedules, and a sensor for a live source."""

import time
from typing import Any

import dagster as dg

from skippr_assets.config.model import Config
from skippr_assets.orchestration import metadata
from skippr_assets.orchestration.deploys import held_by_gate

_REST_AFTER_FAILURE = 300
_LONGEST_SYNC = 6 * 3600
"""Seconds after which a sync that never ended, as when its runner was killed, stops holding back the next."""


def sync_schedule(config: Config, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        config.sync_schedule or "*/15 * * * *",
        name=f"{job.name}_schedule",
        job=job,
        default_status=_status(config.sync_schedule),
        description="Lands what is pending, once the current deploy has passed its test.",
    )
    def on_time(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        return held_by_gate(context.instance, config) or dg.RunRequest()

    return on_time


def check_schedule(config: Config, job: Any) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        cron_schedule=config.check_schedule or "0 * * * *",
        job=job,
        default_status=_status(config.check_schedule),
        description="Runs every check and lands nothing.",
    )


def pending_sensor(config: Config, job: Any) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{config.label}_changes_sensor",
        job=job,
        default_status=dg.DefaultSensorStatus.STOPPED if config.sync_schedule else dg.DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=30,
        description="Starts a sync when Postgres has changes pending.",
    )
    def on_changes(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if held := held_by_gate(context.instance, config):
            return held
        for last in context.instance.get_run_records(dg.RunsFilter(job_name=job.name), limit=1):
            age = time.time() - last.update_timestamp.timestamp()
            if not last.dagster_run.is_finished and age < _LONGEST_SYNC:
                return dg.SkipReason("A sync is running.")
            if last.dagster_run.is_failure and age < _REST_AFTER_FAILURE:
                return dg.SkipReason("The last sync failed. The next starts five minutes after it.")
        with metadata.as_failure():
            pending = config.open_live_source().has_pending()
        return dg.RunRequest() if pending else dg.SkipReason("No changes are pending.")

    return on_changes


def _status(cron: str | None) -> dg.DefaultScheduleStatus:
    return dg.DefaultScheduleStatus.RUNNING if cron else dg.DefaultScheduleStatus.STOPPED
