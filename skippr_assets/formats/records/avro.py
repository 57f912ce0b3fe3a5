"""Avro records of one schema."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.values import Column, Rows, mask
from skippr_assets.formats.faults import bad_records, limit_columns
from skippr_assets.formats.records import avro_binary, bytewise, cells
from skippr_assets.formats.records.avro_schema import Node
from skippr_assets.formats.records.records import Cells, Image, Records


@dataclass
class AvroRecords(Records):
    values: Column
    origin: Origin
    schema: Node

    @classmethod
    def of(cls, raw: Column, origin: Origin, schema: Node, header: int = 0) -> Self:
        """`header` is how many bytes stand before each record."""
        offsets, data = bytewise.buffers(raw)
        starts, ends = offsets[:-1].astype(np.int64) + header, offsets[1:].astype(np.int64)
        try:
            return cls(avro_binary.decode(schema, data.tobytes(), starts, ends), origin, schema)
        except avro_binary.Malformed as error:
            rows = np.flatnonzero(np.isin(ends, error.ends))
            raise bad_records(origin, rows, "a record does not match its Avro schema") from error

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> Self:
        return (
            self if len(rows) == len(self) else replace(self, values=self.values.take(rows), origin=self.origin[rows])
        )

    def sample(self, row: int) -> Any:
        return self.values[row].as_py()

    def text(self, path: str) -> Column:
        column, node = self._at(path)
        if node is None or column.null_count == len(column):
            return pa.nulls(len(self), types.TEXT)
        if pa.types.is_nested(column.type) or column.type == pa.binary():
            return cells.plain(avro_binary.as_json(column))
        return column.cast(types.TEXT)

    def whole(self) -> Cells:
        return _cells(self.values, self.schema)

    def elements(self, path: str) -> Column:
        column, _ = self._at(path)
        return (
            column.cast(pa.list_(types.TEXT))
            if pa.types.is_list(column.type)
            else pa.nulls(len(self), pa.list_(types.TEXT))
        )

    def image(self, path: str, only: Collection[str] | None = None) -> Image:
        rows, node = self._at(path)
        if node is None or node.required.kind != "record":
            return Image({}, np.zeros(len(self), np.bool_), {})
        node, columns = node.required, {}
        limit_columns(len(node.names), self.origin)
        for name, child, column in zip(node.names, node.children, rows.flatten(), strict=True):
            if only is None or name.lower() in only:
                columns[name] = _cells(column, child)
        return Image(columns, mask(rows.is_valid()), {})

    def _at(self, path: str) -> tuple[Column, Node | None]:
        column, node = self.values, self.schema
        for name in filter(None, path.split(".")):
            if (child := node.child(name)) is None:
                return pa.nulls(len(self)), None
            column, node = pc.struct_field(column, [node.required.names.index(name)]), child
        return column, node


def _cells(column: Column, node: Node) -> Cells:
    return Cells(avro_binary.as_json(column) if node.is_nested else column, node.connect, native=not node.is_nested)
