"""`Changes`: what every source hands over, in the order that it read them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract.errors import listing
from skippr_assets.contract.tokens import Scheme
from skippr_assets.contract.values import Column, Mask, Rows

Origin = Callable[[Sequence[int]], str]
"""Names rows of a batch, by index, as the user would find them: `changes/0042.jsonl, lines 17 and 90`."""


def origin(place: str, unit: str = "row", numbers: int | Rows = 1) -> Origin:
    """An origin in one place. `numbers` is the number of the batch's first record, or of each."""

    def locate(rows: Sequence[int]) -> str:
        found = sorted({numbers + row if isinstance(numbers, int) else int(numbers[row]) for row in rows})
        return f"{place}, {unit}{'s' * (len(found) > 1)} {listing(found)}" if found else place

    return locate


@dataclass(frozen=True)
class Changes:
    """Changes to one table that commit together. Every mask and column has one entry for each of `rows`."""

    rows: pa.Table
    """The source's columns, with no system column. Of a delete only the business key counts."""
    deleted: Mask
    tokens: Column | None
    """Encoded tokens. None under the arrival and partition schemes, where the writer supplies them."""
    scheme: Scheme | None
    """None only when there are no rows and no floor."""
    origin: Origin

    previous_key: pa.Table | None = None
    """The business key columns before the change, null where the key did not change."""
    unsent: Mapping[str, Mask] = field(default_factory=dict)
    """Cells, null in `rows`, whose value the source held back. Refused where no earlier row has it."""
    omitted: Mapping[str, Mask] = field(default_factory=dict)
    """Cells, null in `rows`, that their record did not mention. They keep an earlier value if there is one."""
    whole_rows: bool = False
    """Each row is a whole document, so a column of the table that `rows` lacks becomes null."""
    floor: str | None = None
    """A truncate's token, or that of a snapshot which is now complete."""
    token_prefix: str = ""
    """Under the partition scheme, what goes before the batch's sequence number."""

    inferred: frozenset[str] = frozenset()
    """Columns whose type was told from their values, so that a later batch may show it to be wider."""
    texts: Mapping[str, Column] = field(default_factory=dict)
    """For inferred columns, the text as written. It is used where the column is hashed, declared or stored as text."""

    position: str | None = None
    """How far the source has got once this commits. It is stored with the batch, and opaque to the warehouse."""
    follows: str | None = None
    """The stored position that this batch was read after, or "" for none. If it has moved, `Overtaken` is raised."""
    parts: "Callable[[], Iterable[Changes]] | None" = None
    """The inputs that were joined into this batch. If it is refused they land one by one, up to the bad one."""
    source_times: Column | None = None
    """When the source logged each change, as UTC timestamps; null for snapshot rows. It reveals a restarted log."""
    key: tuple[str, ...] = ()
    """The source's own key, for a table whose spec names none."""

    def __len__(self) -> int:
        return len(self.deleted)

    @classmethod
    def none(cls, position: str | None = None) -> Self:
        """An empty batch: a successful sync with nothing new."""
        return cls(pa.table({}), np.zeros(0, np.bool_), None, None, origin("an empty batch"), position=position)

    @property
    def source_time(self) -> datetime | None:
        return None if self.source_times is None else pc.max(self.source_times).as_py()

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        return replace(self, rows=pa.table(dict(columns)))

    def renamed(self, rename: Callable[[str], str]) -> Self:
        previous = self.previous_key
        return replace(
            self,
            rows=self.rows.rename_columns([rename(name) for name in self.rows.column_names]),
            previous_key=None if previous is None else previous.rename_columns([*map(rename, previous.column_names)]),
            unsent={rename(name): cells for name, cells in self.unsent.items()},
            omitted={rename(name): cells for name, cells in self.omitted.items()},
            inferred=frozenset(map(rename, self.inferred)),
            texts={rename(name): text for name, text in self.texts.items()},
        )
