"""Keeping the digits of JSON numbers that DuckDB's parser would round."""

import math
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.values import Column, Mask, Rows, mask, matching
from skippr_assets.formats import numbers
from skippr_assets.formats.records import bytewise
from skippr_assets.formats.records.bytewise import Bytes, buffers, holds

# The parser reads a fraction as a double, unless it overflows one: then it keeps the text. This makes it overflow.
_KEEP = "e+000987654321"
STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_STRING_OR_NUMBER = re.compile(rf"{STRING}|(-?{_NUMBER})")
_LONG_EXPONENT = re.compile(r"[eE][-+]?0*[1-9]\d{3}")
_MOST_STEPS = 40


def keeping_digits(lines: Column) -> Column:
    """The same JSON, with each number that a double would round written so that the parser leaves it alone."""
    changed = _may_be_rounded(lines) & mask(lines.is_valid())
    if not changed.any():
        return lines
    rewritten = [_STRING_OR_NUMBER.sub(_kept, line) for line in lines.filter(changed).to_pylist()]
    return pc.replace_with_mask(lines, pa.array(changed), pa.array(rewritten, types.TEXT))


def unmarked(cells: Column) -> Column:
    """Parsed cells without what `keeping_digits` added."""
    if not (holds(cells, b"+") and mask(pc.match_substring(cells, _KEEP)).any()):
        return cells
    return pc.replace_substring_regex(cells, f"({STRING})|{re.escape(_KEEP)}", r"\1")


def _kept(match: re.Match[str]) -> str:
    number = match[1]
    if number is None or number.lstrip("-").isdigit() or math.isinf(float(number)):  # the parser keeps these
        return match[0]
    if _LONG_EXPONENT.search(number):  # too long to write out
        return f'"{number}"'
    if Decimal(number) == Decimal(repr(float(number))):
        return number
    return f"{Decimal(number):f}{_KEEP}"


def _digits_at(data: Bytes, places: Rows) -> Mask:
    digits: Mask = data.take(places, mode="clip") - np.uint8(ord("0")) < 10
    return digits


def _may_be_rounded(lines: Column) -> Mask:
    """The lines that hold such a number, or a string that looks like one."""
    offsets, data = buffers(lines)
    marks = _marks_of_long_numbers(data[offsets[0] : offsets[-1]]) + offsets[0]
    owners = np.searchsorted(offsets, marks, "right") - 1
    starts = np.maximum(_past(data, marks, -1, b"0123456789.") + 1, offsets[owners])
    ends = np.minimum(_past(data, marks, 1, b"0123456789eE+-"), offsets[owners + 1])
    doubtful = np.zeros(len(lines), np.bool_)
    doubtful[owners[ends - starts >= _MOST_STEPS]] = True

    ends_a_value = np.isin(data.take(ends, mode="clip"), list(b",]} \t\r\n")) | (ends == offsets[owners + 1])
    if (apart := ends_a_value & (starts >= np.concatenate([[0], ends[:-1]]))).any():
        edges = np.column_stack([starts[apart], ends[apart]]).ravel().astype(np.int32)
        pieces = pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges), lines.buffers()[2])
        spans = pieces.take(np.arange(0, len(pieces), 2))
        is_number = matching(spans, _NUMBER)
        doubtful[owners[apart][is_number][numbers.rounded(spans.filter(is_number))]] = True
    return doubtful


def _marks_of_long_numbers(data: Bytes) -> Rows:
    """A cheap sieve. It gives each point or `e` that has eight digits on one side, or an exponent of -100 or less."""
    marks = bytewise.places(_is_mark, data[:-1], data[1:]) + 1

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


def _is_mark(before: Bytes, byte: Bytes) -> Mask:
    is_e = byte | np.uint8(0x20) == ord("e")
    is_mark: Mask = (before - np.uint8(ord("0")) < 10) & (is_e | (byte == ord(".")))
    return is_mark


def _past(data: Bytes, marks: Rows, step: int, passed: bytes) -> Rows:
    """From each mark, the place of the first byte in that direction that is not to be passed, or of a far one."""
    is_passed = np.isin(np.arange(256), list(passed))
    places, moving = marks + step, np.arange(len(marks))
    for _ in range(_MOST_STEPS):
        moving = moving[is_passed[data.take(places[moving], mode="clip")]]
        if not len(moving):
            break
        places[moving] += step
    return places
