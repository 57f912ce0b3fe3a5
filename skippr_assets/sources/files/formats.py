"""Telling a file's format from its content. One that we do not read is refused, and never taken for flat rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from skippr_assets.contract.table import Format, TableSpec
from skippr_assets.sources.files import debezium, dms, json_reader, json_rows, lines, parquet_reader
from skippr_assets.sources.files.csv_reader import Layout
from skippr_assets.sources.files.faults import RECORD_BYTES, BadInput
from skippr_assets.sources.files.places import File
from skippr_assets.sources.files.records import Reader

_START_BYTES = 2**18
_READ = "The formats are CSV, JSON Lines, Parquet, Debezium JSON and AWS DMS, plain or in gzip."
_BINARY = {
    b"Obj\x01": "Avro",
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"ARROW1": "an Arrow file",
}
_FOREIGN = {
    "Canal": ({"isDdl", "type"}, {"data", "es", "type", "table"}),
    "Maxwell": ({"database", "table", "type", "data"}, {"database", "type", "ts", "sql"}),
    "GoldenGate": ({"op_type", "op_ts"}, {"op_type", "after"}, {"op_type", "before"}),
    "Datastream": ({"read_method", "source_metadata", "payload"},),
    "wal2json": ({"action", "schema", "table", "columns"}, {"xid", "change"}, {"nextlsn", "change"}),
}
_KEYED = re.compile(r'^(?:\{.*\}|[^{\t\n][^\t\n]*)\t(\{.*"(?:op|__op|__deleted)"\s*:.*)', re.MULTILINE)


@dataclass(frozen=True)
class Content:
    reader: Callable[[TableSpec], Reader]
    shared: bool
    """Its records can name their table, so every table has to look at it."""


def recognise(file: File, named: Format | None, *, writing: bool) -> Content:
    with file.open() as stream:
        start = _start(stream)
    if start.startswith(parquet_reader.MAGIC) or named == "parquet":
        return Content(lambda spec: partial(parquet_reader.read, file.name), shared=False)
    for magic, kind in _BINARY.items():
        if start.startswith(magic):
            raise BadInput(f"{file.name} is {kind}, which is not read", _READ)
    if b"\0" in start[:4]:
        raise BadInput(f"{file.name} is not UTF-8 text", f"Save it as UTF-8. {_READ}")
    if len(start) > RECORD_BYTES:
        raise BadInput(f"{file.name}, line 1 is larger than {RECORD_BYTES >> 20} MiB", "Put one record on each line.")
    text = start.decode("utf-8-sig", "replace")  # the reader names the line of any byte that is not UTF-8
    comment = json_reader.COMMENT.match(text)
    skipped = comment.end() if comment else 0
    body, first_line = text[skipped:], text.count("\n", 0, skipped) + 1
    keyed = _KEYED.search(body[: _START_BYTES * 4])
    if named == "csv" or not (keyed or not body or re.match(r"(null\s+)*(\{|\[\s*[{\]]|$)|null\s*$", body)):
        if named in ("jsonl", "debezium") or (not named and re.match(r'[#`/].*\s*\n\{"', body)):
            raise BadInput(f"{file.name}, line {first_line} is not a JSON object", "Fix it, or correct format.")
        return Content(lambda spec: Layout.of(file.name, text, spec, writing=writing).read, shared=False)

    spread = not keyed and re.match(r"\[|\{\s*\n", body) is not None
    sample = keyed[1] if keyed else text
    if spread:
        with file.open() as stream:
            sample = stream.read(RECORD_BYTES).decode("utf-8-sig", "replace")
    first: dict[str, Any] = next((value for _, _, value in json_reader.values(file.name, sample) if _tells(value)), {})
    if not first and "{" in body:  # only Debezium sends records that tell nothing
        first = {"op": None, "before": None, "after": None}
    parse = _parser(file.name, first, named, keyed=keyed is not None)
    reader: Reader = partial(json_reader.by_line, file.name, first_line, parse)
    if spread:
        reader = partial(json_reader.at_once, file.name, parse)
    return Content(lambda spec: reader, shared=parse is not json_rows.json_lines or not first)


def _start(stream: IO[bytes]) -> bytes:
    """The first lines, of which the last is whole unless the file ends there."""
    start = bytearray(part := stream.read(_START_BYTES))
    while len(part) == _START_BYTES and len(start) <= RECORD_BYTES and not start.startswith(parquet_reader.MAGIC):
        part = stream.read(_START_BYTES)
        line, end, _ = part.partition(lines.line_end(part))
        start += line + end
        if end:
            break
    return bytes(start)


def _tells(record: object) -> bool:
    """Null records, heartbeats and transaction marks say nothing of the changes that follow."""
    if not isinstance(record, dict):
        return False
    payload = record["payload"] if record.keys() == {"schema", "payload"} else record
    return isinstance(payload, dict) and payload.keys() != {"ts_ms"} and not {"status", "event_count"} <= payload.keys()


def _parser(name: str, record: Mapping[str, Any], named: Format | None, *, keyed: bool) -> json_reader.Parse:
    if named == "jsonl":
        return json_rows.json_lines
    if named == "dms" or (isinstance(record.get("metadata"), dict) and "record-type" in record["metadata"]):
        return dms.messages
    for kind, shapes in _FOREIGN.items():
        if any(shape <= record.keys() for shape in shapes):
            raise BadInput(
                f"{name} holds {kind} changes, which are not read", f"{_READ} If it is flat, set format to jsonl."
            )
    wrapped = isinstance(record.get("payload"), dict) and record.keys() <= {"schema", "payload"}
    event = record["payload"] if wrapped else record
    source = event["source"] if isinstance(event.get("source"), dict) else None
    images = [event[image] for image in ("before", "after") if image in event]
    enveloped = (
        (any(isinstance(image, dict) for image in images) and ("op" in event or len(images) == 2))
        or ("op" in event and images == [None, None])
        or (source is not None and "ddl" in event)
        or (source is not None and "op" in event and bool(images or source.keys() & {"connector", "table"}))
    )
    if enveloped:
        connector = (source or {}).get("connector")
        return partial(debezium.events, dialect=debezium.Dialect(False, keyed, str(connector) if connector else None))
    if named == "debezium" or {"__op", "__deleted"} & event.keys() or (wrapped and record.get("schema")):
        return partial(debezium.events, dialect=debezium.Dialect(True, keyed, None))
    return json_rows.json_lines
