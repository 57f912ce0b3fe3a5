"""Start a throwaway Postgres, land its snapshot and then its changes, and check the result against it."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from cluster import Cluster


def skippr_assets(command: str) -> None:
    print(f"\n$ skippr-assets {command}", flush=True)
    subprocess.run([sys.executable, "-m", "skippr_assets", *command.split()], cwd=Path(__file__).parent, check=True)


with Cluster() as cluster, cluster.connect() as postgres, TemporaryDirectory() as folder:
    os.environ.update(EXAMPLE_PORT=str(cluster.port), EXAMPLE_FOLDER=folder)
    postgres.execute("CREATE TABLE orders (order_id int PRIMARY KEY, status text, total numeric(8, 2))")
    postgres.execute("INSERT INTO orders VALUES (101, 'new', 45), (102, 'new', 12.5), (103, 'new', 8)")
    skippr_assets("sync")

    postgres.execute("UPDATE orders SET status = 'paid' WHERE order_id = 101")
    postgres.execute("UPDATE orders SET order_id = 202 WHERE order_id = 102")
    postgres.execute("DELETE FROM orders WHERE order_id = 103")
    for command in ("sync", "check", "probe", "drop-slot --yes"):
        skippr_assets(command)

    with duckdb.connect(Path(folder, "shop.duckdb")) as warehouse:
        warehouse.sql("FROM orders ORDER BY order_id").show()
