"""Canal's flat messages, each of which holds the rows of one statement."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import tokens
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.tokens import Scheme
from skippr_assets.contract.values import Rows, among, mask
from skippr_assets.formats.decoded import Decoded, Kind, Kinds, Log
from skippr_assets.formats.envelopes import envelope
from skippr_assets.formats.envelopes.envelope import OTHER, Envelope, Keys
from skippr_assets.formats.faults import refuse
from skippr_assets.formats.records import bytewise, cells, digits
from skippr_assets.formats.records.json import JsonRecords
from skippr_assets.formats.records.records import Image, Records

LOG = Log(Scheme("canal:time", clock=True, log=True))
_KINDS = {
    "insert": Kind.INSERT,
    "update": Kind.UPDATE,
    "delete": Kind.DELETE,
    "init": Kind.SNAPSHOT,
    "truncate": Kind.TRUNCATE,
}
_NOT_CHANGES = ("QUERY", "GTID", "XACOMMIT", "XAROLLBACK", "MHEARTBEAT", "TIDB_WATERMARK")


@dataclass(frozen=True)
class Canal(Envelope):
    @classmethod
    def recognise(cls, record: Mapping[str, Any]) -> Self | None:
        return cls() if {"isDdl", "type"} <= record.keys() or {"data", "es", "type", "table"} <= record.keys() else None

    def route(self, records: Records) -> dict[str, Rows]:
        records.prefetch(["database", "table", "type", "isDdl", "es", "id", "data", "old", "mysqlType"])
        words = records.text("type")
        changes = envelope.kinds_of(words, _KINDS) != OTHER
        unknown = ~changes & ~among(records.text("isDdl"), "true") & ~among(words, *_NOT_CHANGES)
        refuse(
            records.origin,
            unknown,
            'an unknown kind, or none, is in "type"',
            "The kinds are INSERT, UPDATE and DELETE.",
        )
        return envelope.by_table(changes, records.text("database"), records.text("table"))

    def key(self, records: Records) -> tuple[str, ...]:
        return envelope.listed_key(records, "pkNames")

    def decode(self, spec: TableSpec, records: Records, keys: Keys) -> list[tuple[Rows, Decoded]]:
        """`es` has whole seconds, and `id` numbers a batch of messages. Within those, arrival is the order."""
        kinds, origin = envelope.kinds_of(records.text("type"), _KINDS), records.origin
        refuse(origin, mask(records.text("es").is_null()), 'a change has no "es"')
        millis = envelope.integers(records.text("es"), "es", origin)
        positions = tokens.encode((millis, 8), (envelope.integers(records.text("id"), "id", origin), 8))
        times = envelope.times_of(millis)
        schemas = records.text("mysqlType").fill_null("{}").dictionary_encode()
        codes, parts = schemas.indices.to_numpy(), []
        for code, schema in enumerate(schemas.dictionary.to_pylist()):
            own = np.flatnonzero(codes == code)
            messages, decoded = _rows(spec, records.take(own), kinds[own], schema)
            rows = own[messages]
            parts.append((rows, replace(decoded, log=LOG, positions=positions.take(rows), times=times.take(rows))))
        return parts


def _rows(spec: TableSpec, records: Records, kinds: Kinds, schema: str) -> tuple[Rows, Decoded]:
    """A change for each row of each message, and the message that it is from. `old` pairs with `data` by index."""
    truncates = kinds == Kind.TRUNCATE
    refuse(records.origin, np.full(len(records), not schema.startswith("{")), '"mysqlType" is not an object')
    refuse(
        records.origin, ~truncates & (bytewise.first_bytes(records.text("data")) != ord("[")), 'a change has no "data"'
    )
    data = cells.items(digits.keeping_digits(pc.if_else(truncates, "[null]", records.text("data"))))
    messages = pc.list_parent_indices(data).to_numpy()
    origin, index = records.origin[messages], np.arange(len(messages)) - data.offsets.to_numpy()[messages]
    old_text = records.text("old")
    old = cells.items(pc.if_else(bytewise.first_bytes(old_text) == ord("["), old_text, "[]"))
    places = old.offsets.to_numpy()
    paired = pa.array(places[messages] + index, mask=index >= np.diff(places)[messages])
    before = JsonRecords(old.values.take(paired), origin).image("", envelope.key_names(spec))

    row, kinds_by_name = JsonRecords(data.values, origin).image(""), json.loads(schema)
    typed = {
        name: replace(column, field={"mysql": str(kinds_by_name[name])}) if name in kinds_by_name else column
        for name, column in row.columns.items()
    }
    return messages, envelope.decoded_rows(
        spec, Image(typed, row.present, row.absent), kinds[messages], origin, old=before
    )
