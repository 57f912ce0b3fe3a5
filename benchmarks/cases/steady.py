"""The same keys, updated again and again."""

import statistics
import time
from pathlib import Path

from benchmarks import ours, workload
from benchmarks.measure import Bench, apart, memory_mb, target
from benchmarks.workload import DATABASE, connect, fingerprint

BATCHES, WINDOW = 200, 40


def same_keys(bench: Bench) -> None:
    keys = bench.size(100_000)
    print(f"\nThe same {keys:,} keys in {BATCHES} batches", flush=True)
    folder = bench.folder / "steady"
    folder.mkdir()
    samples = apart(_update, folder, keys)
    if fingerprint("FROM orders", folder) != fingerprint(workload.rows(keys, (BATCHES - 1) * keys)):
        raise SystemExit("The table does not hold the last batch.")
    windows = []
    for start in range(0, BATCHES, WINDOW):
        times, sizes, memories = zip(*samples[start : start + WINDOW], strict=True)
        windows.append((statistics.median(times), max(sizes), max(memories)))
        print(
            "  batches {:3} to {:3}{:9.3f} s{:7.1f} MB file{:7.0f} MB".format(start + 1, start + WINDOW, *windows[-1])
        )
    for what, second, last in zip(("time", "file size", "memory"), windows[1], windows[-1], strict=True):
        target(f"the last window's {what} over the second's", last / second, 1.2)


def _update(folder: Path, keys: int) -> list[tuple[float, float, float]]:
    import dagster as dg

    samples = []
    with connect() as connection, dg.DagsterInstance.ephemeral() as instance:
        for number in range(BATCHES):
            batch = ours.as_output(connection.execute(workload.rows(keys, number * keys)).to_arrow_table())
            with ours.io_manager(folder, instance) as hand_over:
                start = time.perf_counter()
                hand_over(batch)
                seconds = time.perf_counter() - start
            samples.append((seconds, (folder / DATABASE).stat().st_size / 1e6, memory_mb("VmRSS")))
    return samples
