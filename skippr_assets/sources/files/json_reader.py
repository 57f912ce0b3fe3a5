"""JSON files: one record on each line or, in a small file, indented records or one array of them."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.values import Column, mask
from skippr_assets.sources.files import json_cells, lines
from skippr_assets.sources.files.faults import NESTING, RECORD_BYTES, BadInput, Unfinished
from skippr_assets.sources.files.memory import Extent
from skippr_assets.sources.files.records import Numbers, Stretch, Tables

Parse = Callable[[Column, Numbers], Tables]

COMMENT = re.compile(r"\s*(/\*.*?\*/\s*)?", re.DOTALL)
_BETWEEN = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder(parse_int=str)


def by_line(name: str, first_line: int, parse: Parse, stream: IO[bytes], after: int) -> Iterator[Stretch]:
    for block in lines.blocks(stream, name, lines.Syntax(first_line, _is_whole), after):
        yield block.extent, partial(_parsed, parse, block.raw, block.where)


def at_once(name: str, parse: Parse, stream: IO[bytes], after: int) -> Iterator[Stretch]:
    data = stream.read(RECORD_BYTES + 1)
    if len(data) > RECORD_BYTES:
        found = f"{name} is larger than {RECORD_BYTES >> 20} MiB, and does not have one record on each line"
        raise BadInput(found, "Write it as JSON Lines.")
    text = lines.decoded(pa.array([data.removeprefix(lines.BOM)]), Numbers(name, np.ones(1, np.int64)))[0].as_py()
    records = [(line, record) for line, record, _ in values(name, text)]
    if text[_start(text) :].startswith("[") and not text.rstrip().endswith("]"):
        raise Unfinished(f"the array in {name} is cut off", "Complete it.")
    extent = Extent(len(data), hashlib.sha256(data).hexdigest(), len(records))
    where = Numbers(name, np.array([line for line, _ in records[after:]], np.int64))
    yield extent, partial(_parsed, parse, pa.array([record for _, record in records[after:]], types.TEXT), where)


def values(name: str, text: str) -> Iterator[tuple[int, str, Any]]:
    """Each record's first line, text and value, however they are laid out."""
    line, seen, place = 1, 0, _start(text)
    while (between := _BETWEEN.match(text, place)) and (place := between.end()) < len(text):
        line, seen = line + text.count("\n", seen, place), place
        try:
            value, place = _DECODER.raw_decode(text, place)
        except RecursionError:
            raise BadInput(
                f"a value is nested more than {NESTING} deep in {name}, line {line}", "Send it as a string."
            ) from None
        except json.JSONDecodeError as error:
            fault = BadInput if "\n" in text[error.pos :].rstrip() else Unfinished
            raise fault(
                f"a record is cut off or is not valid JSON in {name}, line {line}", "Fix or remove it."
            ) from None
        yield line, text[seen:place], value


def _start(text: str) -> int:
    comment = COMMENT.match(text)
    return comment.end() if comment else 0


def _is_whole(record: bytes) -> bool:
    return json_cells.parses(record) or json_cells.parses(record.partition(b"\t")[2])


def _parsed(parse: Parse, raw: Column, where: Numbers) -> Tables:
    records = lines.decoded(raw, where)
    if (json_cells.first_bytes(records) != ord("{")).any():
        records = pc.utf8_ltrim(records, "\ufeff")
        kept = ~mask(pc.match_substring_regex(records, r"^\s*(null)?\s*$"))
        records, where = records.filter(kept), where[kept]
    return parse(json_cells.keeping_digits(records), where) if len(records) else {}
