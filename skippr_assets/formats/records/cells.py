"""JSON taken apart by DuckDB's parser into cells: columns that hold each value's JSON text, with every digit."""

import json
import math
import re
import threading
from collections.abc import Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

import duckdb
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.errors import redacted
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, Mask, Rows, blank, failing_rows, mask, matching, single
from skippr_assets.formats import numbers
from skippr_assets.formats.faults import NESTING, bad_records, refuse

CELL = "JSON"
OBJECT = "MAP(VARCHAR, JSON)"
TWICE = "a field is named twice"

# The parser reads a fraction as a double, unless it overflows one: then it keeps the text. This makes it overflow.
_KEEP = "e+000987654321"
_STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_STRING_OR_NUMBER = re.compile(rf"{_STRING}|(-?{_NUMBER})")
_LONG_EXPONENT = re.compile(r"[eE][-+]?0*[1-9]\d{3}")
_MOST_STEPS, _CACHED_BYTES = 40, 2**18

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


def first_bytes(cells: Column) -> npt.NDArray[np.uint8]:
    """Each cell's first byte, which tells its kind; 0 for a null."""
    offsets, data = buffers(cells)
    if not len(data):
        return np.zeros(len(cells), np.uint8)
    firsts = data.take(offsets[:-1], mode="clip")
    return firsts * mask(cells.is_valid()) if cells.null_count else firsts


def holds(cells: Column, characters: bytes) -> bool:
    """Whether any of these bytes is in any cell."""
    offsets, data = buffers(cells)
    text = data[offsets[0] : offsets[-1]].tobytes()
    return any(character in text for character in characters)


def plain(cells: Column) -> Column:
    """Cells as text: a string's content, and any other value as it was written."""
    if cells.null_count == len(cells):
        return cells
    quoted = first_bytes(cells) == ord('"')
    count = int(quoted.sum())
    if count == len(cells) - cells.null_count and not holds(cells, b"\\"):
        return pc.binary_slice(cells.view(pa.binary()), 1, -1).view(types.TEXT)
    written = _unmarked(cells)
    return pc.if_else(quoted, _select("j ->> '$'", blank(cells, ~quoted)), written) if count else written


def documents(cells: Column, origin: Origin) -> Column:
    """Cells as a column of type JSON."""
    for row in np.flatnonzero(mask(pc.greater(pc.binary_length(cells), 2 * NESTING))).tolist():
        text = cells[row].as_py()
        if text.count("[") + text.count("{") > NESTING and _depth(cells[row : row + 1]) > NESTING:
            raise bad_records(origin, [row], f"a value is nested more than {NESTING} deep", "Send it as a string.")
    return pa.ExtensionArray.from_storage(types.JSON, _unmarked(cells))


def keeping_digits(lines: Column) -> Column:
    """The same JSON, with each number that a double would round written so that the parser leaves it alone."""
    offsets, data = buffers(lines)
    marks = _marks_of_long_numbers(data[offsets[0] : offsets[-1]]) + offsets[0]
    if not len(marks):
        return lines
    owners = np.searchsorted(offsets, marks, "right") - 1
    starts = np.maximum(_past(data, marks, -1, b"0123456789.") + 1, offsets[owners])
    ends = np.minimum(_past(data, marks, 1, b"0123456789eE+-"), offsets[owners + 1])
    changed = np.zeros(len(lines), np.bool_)
    changed[owners[ends - starts >= _MOST_STEPS]] = True
    apart = starts >= np.concatenate([[0], ends[:-1]])
    edges = np.column_stack([starts[apart], ends[apart]]).ravel().astype(np.int32)
    spans = pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges), lines.buffers()[2])
    spans = spans.take(np.arange(0, len(spans), 2))
    is_number = matching(spans, _NUMBER)
    changed[owners[apart][is_number][numbers.rounded(spans.filter(is_number))]] = True
    changed &= mask(lines.is_valid())
    if not changed.any():
        return lines
    rewritten = [_STRING_OR_NUMBER.sub(_kept, line) for line in lines.filter(changed).to_pylist()]
    return pc.replace_with_mask(lines, pa.array(changed), pa.array(rewritten, types.TEXT))


def buffers(cells: Column) -> tuple[npt.NDArray[np.int32], npt.NDArray[np.uint8]]:
    _, offsets, data = cells.buffers()
    return np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset), np.frombuffer(data or b"", np.uint8)


def _kept(match: re.Match[str]) -> str:
    number = match[1]
    if number is None or number.lstrip("-").isdigit() or math.isinf(float(number)):  # the parser keeps these
        return match[0]
    if _LONG_EXPONENT.search(number):  # too long to write out
        return f'"{number}"'
    if Decimal(number) == Decimal(repr(float(number))):
        return number
    return f"{Decimal(number):f}{_KEEP}"


def _unmarked(cells: Column) -> Column:
    if not (holds(cells, b"+") and mask(pc.match_substring(cells, _KEEP)).any()):
        return cells
    return pc.replace_substring_regex(cells, f"({_STRING})|{re.escape(_KEEP)}", r"\1")


def _digits_at(data: npt.NDArray[np.uint8], places: Rows) -> Mask:
    digits: Mask = data.take(places, mode="clip") - np.uint8(ord("0")) < 10
    return digits


def _marks_of_long_numbers(data: npt.NDArray[np.uint8]) -> Rows:
    """A cheap sieve. It gives each point or `e` that has eight digits on one side, or an exponent of -100 or less."""
    found = [np.zeros(0, np.int64)]
    for start in range(0, len(data), _CACHED_BYTES):
        piece = data[start : start + _CACHED_BYTES + 1]
        is_mark = (piece[1:] == ord(".")) | (piece[1:] | np.uint8(0x20) == ord("e"))
        found.append(np.flatnonzero(is_mark & (piece[:-1] - np.uint8(ord("0")) < 10)) + (start + 1))
    marks = np.concatenate(found)

    def with_digits(places: Rows, steps: range) -> Rows:
        for step in steps:
            places = places[_digits_at(data, places + step)]
        return places

    negative = marks[data.take(marks + 1, mode="clip") == ord("-")]
    long = (
        with_digits(marks, range(-8, -1)),
        with_digits(marks, range(8, 0, -1)),
        with_digits(negative, range(4, 1, -1)),
    )
    return np.unique(np.concatenate(long))


def _past(data: npt.NDArray[np.uint8], marks: Rows, step: int, passed: bytes) -> Rows:
    """From each mark, the place of the first byte in that direction that is not to be passed, or of a far one."""
    is_passed = np.isin(np.arange(256), list(passed))
    places, moving = marks + step, np.arange(len(marks))
    for _ in range(_MOST_STEPS):
        moving = moving[is_passed[data.take(places[moving], mode="clip")]]
        if not len(moving):
            break
        places[moving] += step
    return places


def _depth(cell: Column) -> int:
    text = np.frombuffer(pc.replace_substring_regex(cell, _STRING, "")[0].as_py().encode(), np.uint8)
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
