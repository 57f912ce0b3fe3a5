"""A text file as blocks of whole records, so that memory does not grow with the file."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from skippr_assets.contract.values import Column, Mask, Rows, failing_rows
from skippr_assets.sources.files.faults import RECORD_BYTES, BadInput, Unfinished
from skippr_assets.sources.files.memory import Extent
from skippr_assets.sources.files.records import Numbers

BLOCK_BYTES = 8 * 2**20
BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Block:
    raw: Column
    """Each record's bytes, with its line end."""
    where: Numbers
    extent: Extent

    def text(self) -> Column:
        return decoded(self.raw, self.where)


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


def decoded(raw: Column, where: Numbers) -> Column:
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid:
        rows = failing_rows(raw, lambda part: part.cast(pa.string()))
        raise BadInput(f"the text is not UTF-8 in {where(rows)}", "Save the file as UTF-8.") from None


def line_end(start: bytes) -> bytes:
    return b"\r" if b"\r" in start and b"\n" not in start else b"\n"


def blocks(stream: IO[bytes], name: str, syntax: Syntax, after: int) -> Iterator[Block]:
    """The records that start after line `after`. Raises `Unfinished` after the last whole one."""
    digest, length, line, rest, ending = hashlib.sha256(), 0, 0, b"", b""
    after = max(after, syntax.first_line - 1)
    while True:
        fresh = stream.read(BLOCK_BYTES)
        data, last = rest + fresh, len(fresh) < BLOCK_BYTES
        ending = ending or line_end(data)
        start = len(BOM) if not length and data.startswith(BOM) else 0
        bounds = np.concatenate([[start], np.flatnonzero(np.frombuffer(data, np.uint8) == ending[0]) + 1])
        edges = np.arange(min(max(after - line, 0), len(bounds) - 1), len(bounds))
        if syntax.closing:
            edges = edges[np.concatenate([[True], syntax.closing(_cut(data, bounds[edges]))])]
        offsets, numbers, whole_lines = bounds[edges], line + edges + 1, line + int(edges[-1])
        too_long = np.diff(offsets, append=len(data)) > RECORD_BYTES
        fix = "Look for a quote that is never closed, or a missing line end."
        Numbers(name, numbers).refuse(too_long, f"a record is larger than {RECORD_BYTES >> 20} MiB", fix)

        rest = data[offsets[-1] :]
        tail = last and bool(rest.strip()) and whole_lines >= after
        taken = tail and syntax.is_whole(rest)
        if taken:
            offsets = np.append(offsets, len(data))
        used = len(data) if last and (taken or not tail) else int(offsets[-1])
        digest.update(memoryview(data)[:used])
        length, line = length + used, whole_lines
        done = max(line + (taken and not syntax.may_grow), after if last else 0)
        if last or line > after:
            extent = Extent(length, digest.hexdigest(), done, taken and syntax.may_grow)
            yield Block(_cut(data, offsets), Numbers(name, numbers[: len(offsets) - 1]), extent)
        if tail and not taken:
            raise Unfinished(f"the last record is cut off in {name}, line {line + 1}", "Complete or remove it.")
        if last:
            return


def _cut(data: bytes, offsets: Rows) -> Column:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
