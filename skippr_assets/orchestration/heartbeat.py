"""Telling a run that is at work from one whose process was killed, which most launchers cannot."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import dagster as dg

from skippr_assets.orchestration import internals

_TAG = ".dagster/skippr/heartbeat"
_BEAT_SECONDS, SILENT_SECONDS = 30, 300
_LONGEST_BEAT, _LONGEST_QUEUE = 10, 6 * 3600


@contextmanager
def beating(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """For work that may take long and log nothing."""
    done = Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(Exception):  # a beat that Dagster's database misses costs at most a second sync
                internals.add_run_tags(instance, run_id, {_TAG: str(int(time.time()))})

    heart = Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join(_LONGEST_BEAT)  # Dagster's in-memory database refuses a reader while a beat writes


def is_alive(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    """A run that has yet to start has no process, so its silence tells less."""
    run = record.dagster_run
    if run.is_finished:
        return False
    last_sign = max(record.update_timestamp.timestamp(), internals.last_event_at(instance, run.run_id))
    is_under_way = run.status in (dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING)
    return time.time() - last_sign < (SILENT_SECONDS if is_under_way else _LONGEST_QUEUE)
