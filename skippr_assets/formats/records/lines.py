"""Text as runs of whole records, so that memory does not grow with the input."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract.errors import redacted
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, Mask, Rows, failing_rows
from skippr_assets.formats.block import Extent
from skippr_assets.formats.faults import RECORD_BYTES, BadInput, Unfinished, bad_records
from skippr_assets.formats.records import bytewise

BLOCK_BYTES = 8 * 2**20
_SHORT_LINE, _SAMPLE_STEP = 8, 1009
BOM = b"\xef\xbb\xbf"
NOT_UTF_8 = "Name its encoding with --encoding or the table's `encoding`, such as utf-16 or cp1252."


@dataclass(frozen=True)
class Syntax:
    """What a format has to say about where its records end."""

    first_line: int
    is_whole: Callable[[bytes], bool]
    """Whether a last record with no line end can be landed."""
    closing: Callable[[Column], Mask] | None = None
    """Which of these lines end a record, if not all do."""
    may_grow: bool = False
    """A record that looks whole may still be the start of a longer one."""


def decoded(raw: Column, origin: Origin) -> Column:
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid as error:
        rows = failing_rows(raw, lambda part: part.cast(pa.string()))
        raise bad_records(origin, rows, "the text is not UTF-8", NOT_UTF_8) from redacted(error)


def line_end(start: bytes) -> bytes:
    return b"\r" if b"\r" in start and b"\n" not in start else b"\n"


def too_large(name: str, line: int) -> BadInput:
    problem = f"a record is larger than {RECORD_BYTES >> 20} MiB in {name}, line {line}"
    return BadInput(problem, "Look for a quote that is never closed, or a missing line end.")


def runs(stream: IO[bytes], name: str, syntax: Syntax, after: int) -> Iterator[tuple[Extent, Column, Origin]]:
    """The records that start after line `after`, with their line ends. Raises `Unfinished` after the last whole one."""
    digest, length, line, rest, ending = hashlib.sha256(), 0, 0, b"", b""
    after = max(after, syntax.first_line - 1)
    while True:
        fresh = stream.read(BLOCK_BYTES)
        data, last = rest + fresh, len(fresh) < BLOCK_BYTES
        ending = ending or line_end(data)
        start = len(BOM) if not length and data.startswith(BOM) else 0
        bounds, before = _line_starts(data, start, ending)
        edges = np.arange(min(int(np.searchsorted(before, after - line)), len(bounds) - 1), len(bounds))
        if syntax.closing and b'"' in data:
            edges = edges[np.concatenate([[True], syntax.closing(_cut(data, bounds[edges]))])]
        offsets, numbers, whole_lines = bounds[edges], line + before[edges] + 1, line + int(before[edges[-1]])
        too_long = np.diff(offsets, append=len(data)) > RECORD_BYTES
        if too_long.any():
            raise too_large(name, int(numbers[too_long.argmax()]))

        rest = data[offsets[-1] :]
        tail = last and bool(rest.strip()) and whole_lines >= after
        taken = tail and syntax.is_whole(rest)
        if taken:
            offsets = np.append(offsets, len(data))
        used = len(data) if last and (taken or not tail) else int(offsets[-1])
        digest.update(memoryview(data)[:used])
        length, line = length + used, whole_lines
        done = max(line + (taken and not syntax.may_grow), after if last else 0)
        if last or (line > after and len(offsets) > 1):
            extent = Extent(length, digest.hexdigest(), done, taken and syntax.may_grow)
            yield extent, *_without_empty_lines(data, offsets, Origin(name, numbers[: len(offsets) - 1], "line"))
        if tail and not taken:
            raise Unfinished(f"the last record is cut off in {name}, line {line + 1}", "Complete or remove it.")
        if last:
            return


def _line_starts(data: bytes, start: int, ending: bytes) -> tuple[Rows, Rows]:
    """Where lines start, the unended last one too, and how many come before each.

    Where most lines are blank, each run of them stays in one piece, and so costs no more than its bytes.
    """
    text = np.frombuffer(data, np.uint8)[start:]
    sample = text[::_SAMPLE_STEP]
    if np.count_nonzero(sample == ending[0]) <= len(sample) // _SHORT_LINE:
        starts = start + np.concatenate([[0], bytewise.places(lambda piece: piece == ending[0], text) + 1])
        return starts, np.arange(len(starts))
    ends, last = text == ending[0], data.rfind(ending) - start
    cuts, breaks = ends[:last] & (text.max() > ord(" ")), ends[:last] | (text[:last] == ord("\r"))
    cuts[2:-2] &= ~(breaks[:-4] & breaks[1:-3] & breaks[3:-1] & breaks[4:])
    kept = np.append(np.flatnonzero(cuts), last)
    counts = np.add.reduceat(ends[: last + 1], np.concatenate([[0], kept[:-1] + 1]), dtype=np.int32)
    return start + np.concatenate([[0], kept + 1]), np.concatenate([[0], np.cumsum(counts)])


def _without_empty_lines(data: bytes, offsets: Rows, origin: Origin) -> tuple[Column, Origin]:
    filled = np.frombuffer(data, np.uint8)[offsets[:-1]] > ord(" ")
    if not filled.all():
        rows = np.flatnonzero(~filled)
        starts = _cut(data, offsets).take(rows).view(pa.string())
        filled[rows] = np.asarray(pc.binary_length(pc.ascii_trim(starts, " \r\n"))) > 0
    return (_cut(data, offsets), origin) if filled.all() else (_cut(data, offsets).filter(filled), origin[filled])


def _cut(data: bytes, offsets: Rows) -> Column:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
