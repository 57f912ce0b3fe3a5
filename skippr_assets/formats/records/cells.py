"""JSON taken apart by DuckDB's parser into cells: columns that hold each value's JSON text, with every digit."""

import json
import threading
from collections.abc import Mapping
from functools import reduce
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.errors import redacted
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, blank, failing_rows, mask, single
from skippr_assets.formats.faults import NESTING, bad_records, refuse
from skippr_assets.formats.records.bytewise import first_bytes, holds
from skippr_assets.formats.records.digits import STRING, unmarked

CELL = "JSON"
OBJECT = "MAP(VARCHAR, JSON)"
TWICE = "a field is named twice"

_threads = threading.local()


def extract(documents: Column, paths: Mapping[str, str], origin: Origin) -> dict[str, Column]:
    """In one pass, what stands at each dotted path: as a `CELL`, or as an `OBJECT` of cells."""
    shape: Any = paths.get("", {})
    for path in filter(None, paths):
        *parents, name = path.split(".")
        reduce(lambda level, parent: level.setdefault(parent, {}), parents, shape)[name] = paths[path]
    picked = ", ".join("parsed" + "".join(f"['{name}']" for name in path.split(".") if name) for path in paths)
    steps = f"json_transform(j, '{json.dumps(shape)}') AS parsed", picked
    try:
        return dict(zip(paths, _project(documents, *steps), strict=True))
    except ValueError as error:
        refuse_invalid(documents, origin)
        rows = failing_rows(documents, lambda part: _project(part, *steps))
        raise bad_records(origin, rows, TWICE, "Remove one of them.") from error


def refuse_invalid(documents: Column, origin: Origin) -> None:
    invalid = mask(pc.invert(_select("json_valid(j)", documents)))
    if invalid.any():
        without = pc.replace_substring_regex(blank(documents, ~invalid), r"(?i)\\ud[89a-f][0-9a-f]{2}", "x")
        halved = mask(_select("json_valid(j)", without))
        refuse(origin, halved, "a text holds half of a UTF-16 surrogate pair", "Remove that escape, or complete it.")
    refuse(origin, invalid, "a record is cut off or is not valid JSON")


def items(cells: Column) -> Column:
    """JSON arrays as lists of cells."""
    return _select("""json_transform(j, '["JSON"]')""", cells)


def plain(cells: Column) -> Column:
    """Cells as text: a string's content, and any other value as it was written."""
    if cells.null_count == len(cells):
        return cells
    quoted = first_bytes(cells) == ord('"')
    count = int(quoted.sum())
    if count == len(cells) - cells.null_count and not holds(cells, b"\\"):
        return pc.binary_slice(cells.view(pa.binary()), 1, -1).view(types.TEXT)
    written = unmarked(cells)
    return pc.if_else(quoted, _select("j ->> '$'", blank(cells, ~quoted)), written) if count else written


def documents(cells: Column, origin: Origin) -> Column:
    """Cells as a column of type JSON."""
    for row in np.flatnonzero(mask(pc.greater(pc.binary_length(cells), 2 * NESTING))).tolist():
        text = cells[row].as_py()
        if text.count("[") + text.count("{") > NESTING and _depth(cells[row : row + 1]) > NESTING:
            raise bad_records(origin, [row], f"a value is nested more than {NESTING} deep", "Send it as a string.")
    return pa.ExtensionArray.from_storage(types.JSON, unmarked(cells))


def _depth(cell: Column) -> int:
    text = np.frombuffer(pc.replace_substring_regex(cell, STRING, "")[0].as_py().encode(), np.uint8)
    return int(np.cumsum(np.isin(text, list(b"[{")).astype(np.int32) - np.isin(text, list(b"]}"))).max(initial=0))


def _select(expression: str, column: Column) -> Column:
    return _project(column, expression)[0]


def _project(column: Column, *steps: str) -> list[Column]:
    """One select list after another, starting from the column `j`, on this thread's own parser."""
    if not hasattr(_threads, "parser"):
        _threads.parser = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        _threads.parser.execute("SET enable_progress_bar = false")
    try:
        relation = _threads.parser.from_arrow(pa.table({"j": column}).__arrow_c_stream__())
        for step in steps:
            relation = relation.project(step)
        return [single(one) for one in relation.to_arrow_table().columns]
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        raise ValueError("the parser refused a document") from redacted(error)
