"""Order tokens from the `source` block of Debezium's events: one scheme for each connector.

After the commit position comes one byte, 00 for a snapshot's row and 01 for a change, so that a change wins a tie.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import tokens
from skippr_assets.contract.tokens import Scheme
from skippr_assets.contract.values import Column, Inexact, Mask, Rows, exact, mask
from skippr_assets.sources.files.faults import BadInput
from skippr_assets.sources.files.records import Numbers

TIME = Scheme("debezium:time", clock=True, log=True)


@dataclass(frozen=True)
class SourceBlock:
    field: Callable[[str], Column]
    """A field's text for each event, null where it has none."""
    streamed: Mask
    """False for the rows of a snapshot."""
    where: Numbers

    def number(self, name: str, text: Column | None = None) -> Rows:
        """A field as an integer, with 0 where it is missing or negative."""
        try:
            found = exact(self.field(name) if text is None else text, pa.int64())
        except Inexact as error:
            raise BadInput(f'"{name}" is not an integer in {self.where(error.rows)}', "Fix those records.") from None
        return np.maximum(np.asarray(found.fill_null(0), np.int64), 0)

    def part(self, name: str, pattern: str) -> Column:
        return pc.extract_regex(self.field(name), pattern).flatten()[0]

    def has(self, name: str) -> Mask:
        return mask(self.field(name).is_valid())


def _postgres(source: SourceBlock) -> Column:
    # `lsn` is the change's own place, which can lie before a snapshot that it committed after. `sequence` adds the
    # commit before it, but is null after a start. The later of the two rises with every change to one key.
    previous_commit = source.number("sequence", source.part("sequence", r'^\[\s*"?(?P<n>\d+)'))
    own = source.number("lsn")
    return tokens.encode((np.maximum(previous_commit, own), 8), (source.streamed, 1), (own, 8))


def _binlog(source: SourceBlock) -> Column:
    file = source.number("file", source.part("file", r"(?P<n>\d+)$"))
    return tokens.encode((file, 4), (source.number("pos"), 8), (source.streamed, 1), (source.number("row"), 4))


def _sqlserver(source: SourceBlock) -> Column:
    def lsn(name: str) -> Column:
        digits = pc.utf8_lower(pc.replace_substring(source.field(name).fill_null(""), ":", ""))
        digits = pc.if_else(pc.equal(digits, "null"), "", digits)
        source.where.refuse(~mask(pc.match_substring_regex(digits, "^[0-9a-f]{0,20}$")), f'"{name}" is not an LSN')
        return pc.utf8_lpad(digits, 20, "0")

    streamed, serial = tokens.encode((source.streamed, 1)), tokens.encode((source.number("event_serial_no"), 4))
    return pc.binary_join_element_wise(lsn("commit_lsn"), streamed, lsn("change_lsn"), serial, "")


def _oracle(source: SourceBlock) -> Column:
    own = source.number("scn")
    return tokens.encode((np.maximum(source.number("commit_scn"), own), 8), (source.streamed, 1), (own, 8))


def _mongodb(source: SourceBlock) -> Column:
    return tokens.encode((source.number("ts_ms"), 8), (source.streamed, 1), (source.number("ord"), 4))


@dataclass(frozen=True)
class Connector:
    fields: tuple[str, ...]
    """What its tokens are made of. Every change has the first."""
    encode: Callable[[SourceBlock], Column]


CONNECTORS = {
    "postgresql": Connector(("lsn", "sequence"), _postgres),
    "mysql": Connector(("pos", "file", "row"), _binlog),
    "mariadb": Connector(("pos", "file", "row"), _binlog),
    "sqlserver": Connector(("commit_lsn", "change_lsn", "event_serial_no"), _sqlserver),
    "oracle": Connector(("scn", "commit_scn"), _oracle),
    "mongodb": Connector(("ord",), _mongodb),
}


def order(source: SourceBlock, times: Column) -> tuple[Column | None, Scheme | None]:
    """Tokens from the connector's position, or else from `times`, or else none."""
    named = {name.strip().lower() for name in pc.unique(source.field("connector")).to_pylist() if name}
    if len(named) > 1:
        raise BadInput(f"one table's events come from several connectors in {source.where([])}", "Land them apart.")
    for name in [name for name in CONNECTORS if name in named or not named]:
        placed = source.has(CONNECTORS[name].fields[0])
        if placed.any() or (named and not source.streamed.any()):
            source.where.refuse(source.streamed & ~placed, f'a change has no "{CONNECTORS[name].fields[0]}"')
            try:
                return CONNECTORS[name].encode(source), Scheme(f"debezium:{name}", log=True)
            except ValueError:
                raise BadInput(f"a log position is too large in {source.where([])}", "Fix that record.") from None
    if times.null_count == len(times):
        return None, None
    source.where.refuse(source.streamed & mask(times.is_null()), 'a change has no "ts_ms"')
    return tokens.encode((source.number("ts_ms", times), 8), (source.streamed, 1)), TIME
