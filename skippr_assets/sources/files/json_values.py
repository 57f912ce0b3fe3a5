"""The types of JSON that has no schema, told from every value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.values import Column
from skippr_assets.sources.files import json_cells, numbers
from skippr_assets.sources.files.records import Numbers

_NUMBER = frozenset(b"-0123456789NI")


def infer(cells: Column, where: Numbers) -> tuple[Column, Column | None]:
    """The column, and its text if it is not text. Values of several kinds are all text."""
    kinds = set(np.flatnonzero(np.bincount(json_cells.first_bytes(cells))).tolist()) - {0}
    if not kinds:
        return pa.nulls(len(cells)), None
    if kinds <= set(b"[{"):
        documents = json_cells.documents(cells, where)
        return documents, documents.storage
    text = json_cells.plain(cells)
    if kinds <= set(b"tf"):
        return pc.equal(text, "true"), text
    if kinds <= _NUMBER:
        column = numbers.floating(text) if json_cells.holds(text, b".eENI") else numbers.whole(text)
        return column, None if column.type == types.TEXT else text
    return text, None
