"""The companion's rows. The newest is the table's state; `docs/stored-format.md` describes each column."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

import pyarrow as pa

from skippr_assets.contract import types
from skippr_assets.contract.errors import Refused

FORMAT_VERSION = 1

COMPANION = pa.schema(
    {
        "sequence": pa.int64(),
        "newest": pa.bool_(),
        "batch_id": types.TEXT,
        "run_id": types.TEXT,
        "committed_at": types.TIMESTAMPTZ,
        "first_token": types.TEXT,
        "last_token": types.TEXT,
        "inserted": pa.int64(),
        "updated": pa.int64(),
        "deleted": pa.int64(),
        "ignored": pa.int64(),
        "format_version": pa.int64(),
        "table_id": types.TEXT,
        "business_key": types.TEXT,
        "hashed_columns": types.TEXT,
        "token_scheme": types.TEXT,
        "floor": types.TEXT,
        "watermark": types.TEXT,
        "source_position": types.TEXT,
        "source_time": types.TIMESTAMPTZ,
        "expected_rows": pa.int64(),
        "changed_sequence": pa.int64(),
        "last_sync": types.TIMESTAMPTZ,
    }
)
_JSON_COLUMNS = ("business_key", "hashed_columns")


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class State:
    business_key: tuple[str, ...]
    sequence: int = 0
    newest: bool = True
    batch_id: str = field(default_factory=new_id)
    run_id: str | None = None
    committed_at: datetime = field(default_factory=now)
    first_token: str | None = None
    last_token: str | None = None
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    ignored: int = 0
    format_version: int = FORMAT_VERSION
    table_id: str = field(default_factory=new_id)
    """New after `reset` and `adopt`, so that a table which started again is not taken for one that went back."""
    hashed_columns: dict[str, str] = field(default_factory=dict)
    """For each hashed column, a fingerprint of its salt."""
    token_scheme: str | None = None
    floor: str | None = None
    watermark: str | None = None
    source_position: str | None = None
    source_time: datetime | None = None
    expected_rows: int = 0
    changed_sequence: int = 0
    """The last batch that changed a value that readers see."""
    last_sync: datetime | None = None

    def to_row(self) -> dict[str, Any]:
        """The companion's columns, in their order."""
        row = asdict(self)
        return {name: json.dumps(row[name]) if name in _JSON_COLUMNS else row[name] for name in COMPANION.names}

    @classmethod
    def from_rows(cls, table: str, rows: list[dict[str, Any]]) -> Self:
        """The state in the companion's rows where `newest` is true."""
        version = max((row.get("format_version") or 0 for row in rows), default=0)
        if version > FORMAT_VERSION:
            raise Refused(
                f"{table}: it is stored in format {version}, and this release reads up to {FORMAT_VERSION}.\n"
                "Nothing was written. Upgrade skippr-assets.",
                "config",
            )
        if len(rows) != 1 or not set(COMPANION.names) <= rows[0].keys():
            raise Refused(
                f"{table}: its order-token companion was edited, and no longer has one whole newest row.\n"
                "Nothing was written. Restore the companion, drop it and `adopt` the table, or `reset` the table.",
                "contract",
            )
        row = {name: json.loads(rows[0][name]) if name in _JSON_COLUMNS else rows[0][name] for name in COMPANION.names}
        return cls(**row | {"business_key": tuple(row["business_key"])})
