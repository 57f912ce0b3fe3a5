"""Rows that differ have different digests, however their values could run together."""

from itertools import product

import duckdb
import numpy as np
import pyarrow as pa

from skippr_assets.warehouses.duckdb.digests import DIALECT, canonical

TEXTS = [None, "", ",", "1", "1,", ",1", "1:,", "0:", "-"]
COLUMNS = {
    "a": pa.array(TEXTS),
    "b": pa.array([None, 1, 11, -1]),
    "c": pa.array([None, 1, 11]),
    "d": pa.array([None, b"", b"\x11"]),
    "e": pa.array(TEXTS),
}


def distinct_digests(rows):
    digest = DIALECT.digest([(field.type, canonical(field.name, field.type)) for field in rows.schema])
    with duckdb.connect() as connection:
        return connection.from_arrow(rows).aggregate(f"count(DISTINCT {digest})").fetchall()[0][0]


def test_no_two_rows_share_a_digest():
    values = product(*(column.to_pylist() for column in COLUMNS.values()))
    rows = pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in values])

    assert distinct_digests(rows) == len(rows)


def test_neighbouring_floats_have_different_digests():
    sizes = np.array([1e-300, 1e-280, 2**-10, 1e-3, 0.25, 0.5, 0.75, 1, 1.5, 2**52, 2**53, 1e18, 2**63, 1e300])
    floats = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf)])
    rows = pa.table({"a": np.concatenate([floats, -floats, [0, np.inf, np.nan]])})

    assert distinct_digests(rows) == len(rows)
