"""Business keys as people type them: `7`, `id=7`, or `region=eu,id=7`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from skippr_assets.contract import types
from skippr_assets.contract.errors import ConfigError, listing, redacted
from skippr_assets.contract.values import Column, Inexact, exact, moments, python_values
from skippr_assets.landing.columns import hashed, salt_fingerprints
from skippr_assets.landing.target import Target


@dataclass(frozen=True)
class Keys:
    texts: pa.Table
    """As they were typed, in the key's columns."""

    @classmethod
    def parse(cls, target: Target, words: Sequence[str]) -> Self:
        """The parts of a composite key are one word with commas, or a word each."""
        key = target.key
        named = rf"(?:{'|'.join(map(re.escape, (*key, *target.state.source_key)))})="
        parts = [part for word in words for part in (re.split(f"(?i),(?={named})", word) if len(key) > 1 else [word])]
        rows = []
        for start in range(0, len(parts), len(key)):
            row = {}
            for default, part in zip(key, parts[start : start + len(key)], strict=False):
                name = re.match(f"(?i){named}", part)
                row[(name and target.spec.spelling(name[0][:-1], key)) or default] = part[name.end() if name else 0 :]
            rows.append(row)
        if not rows or any(len(row) != len(key) for row in rows):
            form = ",".join(f"{name}=VALUE" for name in key)
            raise ConfigError(f"{target.name}: its business key is {listing(key, len(key))}. Write a key as {form}.")
        return cls(pa.Table.from_pylist(list({tuple(map(row.get, key)): row for row in rows}.values())).select(key))

    @classmethod
    def of(cls, keys: pa.Table) -> Self:
        return cls(pa.table({name: pa.array(texts(keys[name]), types.TEXT) for name in keys.column_names}))

    def typed(self, table: str, kinds: Mapping[str, pa.DataType]) -> pa.Table:
        """Bytes are written in hex, bare or as either database shows them."""
        return pa.table({name: _typed(table, name, self.texts[name], kind) for name, kind in kinds.items()})

    def stored(self, target: Target) -> pa.Table:
        """As the table holds them, so hashed where it hashes."""
        spec, salts = target.spec, salt_fingerprints(target.spec, target.key)
        columns = {}
        for name in target.key:
            if target.state.hashed_columns.get(name.lower()) != salts.get(name.lower()):
                raise ConfigError(f'{spec.name}: its key "{name}" was not stored with this config\'s `hash` and salt.')
            is_hashed = name.lower() in salts
            kind = (spec.declared_type(name) or types.TEXT) if is_hashed else target.columns.field(name).type
            column = _typed(spec.name, name, self.texts[name], kind)
            columns[name] = hashed(spec, column) if is_hashed else column
        return pa.table(columns)

    def spelt(self) -> list[str]:
        return [",".join(f"{name}={text}" for name, text in row.items()) for row in self.texts.to_pylist()]


def texts(column: Column) -> list[str | None]:
    """Values as `Keys` reads them, and as messages show them."""
    if column.type == pa.binary():
        return [None if value is None else value.hex() for value in column.to_pylist()]
    try:
        return list(exact(column, types.TEXT).to_pylist())
    except Inexact:
        return [None if value is None else str(value) for value in python_values(column)]


def _typed(table: str, name: str, column: Column, kind: pa.DataType) -> Column:
    try:
        if kind == pa.binary():
            return pa.array([bytes.fromhex(re.sub(r"^(0x|\\x)", "", text)) for text in column.to_pylist()], kind)
        return moments(column, kind) if types.is_moment(kind) else exact(column, kind)
    except (Inexact, ValueError) as error:
        raise ConfigError(f'{table}: its key "{name}" is {types.name(kind)}, which a key here is not.') from redacted(
            error
        )
