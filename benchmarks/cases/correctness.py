"""Batches that come late or twice, and how many rows each contender then has wrong."""

from benchmarks import ours, peers, workload
from benchmarks.measure import OURS, Bench
from benchmarks.workload import COLUMNS, connect

_DELIVERIES = {"in order": [0, 1, 2, 3, 4], "one late, one replayed": [0, 1, 3, 2, 4, 1]}


def late_and_replayed(bench: Bench) -> None:
    count = bench.size(100_000)
    parts = [range(count * number // 4, count * (number + 1) // 4) for number in range(4)]
    selects = [workload.rows(count), *(workload.changes(count, count, part=part) for part in parts)]
    with connect() as connection:
        batches = [connection.execute(select).to_arrow_table() for select in selects]
    right = workload.outcome(workload.changes(count, count), workload.rows(count))

    for number, (title, order) in enumerate(_DELIVERIES.items()):
        print(f"\n{count:,} rows, then {count:,} changes in four batches, {title}", flush=True)
        delivered = [batches[index] for index in order]
        own, dlt, stock = (bench.prepared(f"{name}-{number}", lambda _: None) for name in ("own", "merged", "stock"))
        for batch in delivered:
            ours.land(own, ours.as_output(batch))
            peers.dlt_merge(dlt, batch)
        peers.stock_io_manager(stock, delivered)
        for name, folder, table in [
            (OURS, own, "orders"),
            ("dlt", dlt, peers.DLT_TABLE),
            ("stock IO manager's table", stock, "history"),
            ("  with a view over it", stock, "orders"),
        ]:
            with connect(folder) as connection:
                ((wrong,),) = connection.execute(_wrong_rows(table, right)).fetchall()
            print(f"  {name:<26}{wrong:9,} wrong rows", flush=True)
            if name == OURS and wrong:
                raise SystemExit(f"{OURS} has wrong rows.")


def _wrong_rows(table: str, right: str) -> str:
    """Rows that should not be there, and keys that should be and are not."""
    typed = ", ".join(f"{name}::{kind}" for name, (kind, _) in COLUMNS.items())
    return f"""
        SELECT (SELECT count(*) FROM (SELECT {typed} FROM {table} EXCEPT ALL SELECT {typed} FROM ({right})))
             + (SELECT count(*) FROM ({right}) ANTI JOIN {table} USING (id))"""
