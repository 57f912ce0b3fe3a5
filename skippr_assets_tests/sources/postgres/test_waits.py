"""A server that is held up ends the sync with the cause. One that is at work is waited for."""

import os
import signal

import pytest

from examples.postgres.cluster import Cluster
from skippr_assets.contract.errors import SourceError
from skippr_assets.sources.postgres.connection import connect, copy_out
from skippr_assets_tests.sources.postgres.shop import Shop


def test_a_silence_is_judged_by_what_the_server_is_doing(tmp_path):
    settings = {"fsync": "off", "synchronous_standby_names": "absent", "synchronous_commit": "local"}
    with Cluster(**settings) as cluster, Shop(cluster, "shop", tmp_path) as shop:
        shop.sql("CREATE TABLE orders (id int PRIMARY KEY)", "ALTER DATABASE shop SET synchronous_commit = on")
        shop.source["timeout"] = "1s"
        with pytest.raises(SourceError, match="synchronous_standby_names is 'absent'"):
            shop.sync()
        shop.sql("SET synchronous_commit = local", "ALTER DATABASE shop RESET synchronous_commit")

        with connect(shop.config.source) as connection:
            ((data, is_last),) = copy_out(connection, "COPY (SELECT 7 FROM pg_sleep(2)) TO STDOUT", 100)
            assert data.endswith(b"7\n") and is_last

        postmaster = int((cluster.folder / "data/postmaster.pid").read_text().split()[0])
        with pytest.raises(SourceError, match="stopped answering"), connect(shop.config.source) as connection:
            try:
                for pid in (postmaster, connection.pid):
                    os.kill(pid, signal.SIGSTOP)
                connection.execute("SELECT")
            finally:
                for pid in (postmaster, connection.pid):
                    os.kill(pid, signal.SIGCONT)
