"""The bytes before a key or a value that name its schema in a registry, and the records that follow them."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.errors import redacted
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, Rows, failing_rows, mask
from skippr_assets.formats.faults import bad_records
from skippr_assets.formats.records import bytewise
from skippr_assets.formats.records.avro import AvroRecords
from skippr_assets.formats.records.avro_schema import Node
from skippr_assets.formats.records.json_schema import JsonSchema
from skippr_assets.formats.records.protobuf import ProtobufFile
from skippr_assets.formats.records.records import Field, Records

Part = Literal["key", "value"]


class SchemaId(NamedTuple):
    kind: Literal["id", "guid", "globalId", "contentId"]
    """The first two are Confluent's, and the others Apicurio's."""
    value: str


Schema = Node | JsonSchema | ProtobufFile
Schemas = Callable[[SchemaId, Part], Schema]
"""Raises `KeyError` for an id that the registry does not know."""

READ = "JSON, Avro and Protobuf are read, in Confluent's or Apicurio's framing. AWS Glue's is not."

_BEFORE_NUMBER: dict[Literal["globalId", "contentId"], bytes] = {"globalId": b"\0", "contentId": b"\0\xff\xff\xff\xff"}
"""No writer puts the second before a record. It stands for a header, and is not the start of any other framing."""
_ID, _GLOBAL_ID, _CONTENT_ID, _GUID = 5, 9, 13, 17
"""The length of each framing."""


@dataclass(frozen=True)
class Text:
    """Keys or values that are not parsed yet."""

    values: Column
    schema: Field | None = None


def with_header(data: bytes | None, headers: Mapping[str, bytes | None], part: Part) -> bytes | None:
    """A key or value as if the schema's id in its headers stood before it. Apicurio's JSON needs no schema."""
    if data is None:
        return None
    if framing := headers.get(f"__{part}_schema_id"):
        return framing + data
    for kind, start in _BEFORE_NUMBER.items():
        if number := headers.get(f"apicurio.{part}.{kind}"):
            is_json = data.startswith(b"{") and data.rstrip().endswith(b"}")
            return data if is_json else start + number.rjust(8, b"\0") + data
    return data


def by_framing(raw: Column) -> Iterator[tuple[Rows, bytes]]:
    """Those that are not null, apart for each schema, with the bytes that name it. Those are empty for no schema."""
    offsets, data = bytewise.buffers(raw)
    sizes, magic, lengths = np.diff(offsets), bytewise.first_bytes(raw), np.zeros(len(raw), np.int64)
    valid = mask(raw.is_valid())
    rows = np.flatnonzero(valid & (sizes >= _ID) & (magic == 0))
    ids = data[offsets[rows, None] + np.arange(1, _ID)].view(">i4").ravel()
    lengths[rows] = np.select([ids == 0, ids == -1], [_GLOBAL_ID, _CONTENT_ID], _ID)
    lengths[valid & (magic == 1)] = _GUID
    lengths[lengths > sizes] = 0
    for length in np.flatnonzero(np.bincount(lengths[valid])).tolist():
        rows = np.flatnonzero(valid & (lengths == length))
        if not length:
            yield rows, b""
            continue
        framings = pc.binary_slice(raw, 0, length).take(rows).dictionary_encode()
        codes = framings.indices.to_numpy()
        yield from ((rows[codes == code], framing) for code, framing in enumerate(framings.dictionary.to_pylist()))


def decoded(
    raw: Column, framing: bytes, origin: Origin, schemas: Schemas, part: Part
) -> Iterator[tuple[Rows, Records | Text]]:
    """Keys or values that share this framing. Those in Protobuf come apart for each type of message."""
    everything = np.arange(len(raw))
    if not framing:
        yield everything, Text(_text(raw, origin, part))
        return
    schema_id = _schema_id(framing)
    try:
        schema = schemas(schema_id, part)
    except KeyError as error:
        problem = f"the schema registry has no schema {schema_id.value}, which a {part} names,"
        raise bad_records(origin, everything, problem, f"Check schema_registry. {READ}") from error
    if isinstance(schema, Node):
        yield everything, AvroRecords.of(raw, origin, schema, len(framing))
        return
    bodies = pc.binary_slice(raw, len(framing), 2**31 - 1)
    if isinstance(schema, ProtobufFile):
        yield from schema.records(bodies, origin)
    else:
        yield everything, Text(_text(bodies, origin, part), schema.connect)


def _schema_id(framing: bytes) -> SchemaId:
    if len(framing) == _GUID:
        return SchemaId("guid", str(uuid.UUID(bytes=framing[1:])))
    if len(framing) == _ID:
        return SchemaId("id", str(int.from_bytes(framing)))
    return SchemaId("globalId" if len(framing) == _GLOBAL_ID else "contentId", str(int.from_bytes(framing[-8:])))


def _text(raw: Column, origin: Origin, part: Part) -> Column:
    try:
        return raw.cast(types.TEXT)
    except pa.ArrowInvalid as error:
        bad = failing_rows(raw, lambda some: some.cast(types.TEXT))
        raise bad_records(origin, bad, f"a {part} is not text, and names no schema,", READ) from redacted(error)
