"""What a comparison with the source leaves out. A claim that two tables agree is only true together with this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from skippr_assets.contract import names
from skippr_assets.contract.errors import counted, listing
from skippr_assets.contract.state import State
from skippr_assets.contract.table import TableSpec
from skippr_assets.sources.source import LiveTable


@dataclass(frozen=True)
class Omissions:
    generated_columns: Sequence[str] = ()
    """The source's log lacks them, so they do not land."""
    excluded_columns: Sequence[str] = ()
    """`exclude` or `include` keeps them out."""
    warehouse_only_columns: Sequence[str] = ()
    """Such as those that the source has dropped, or that keep the values of an earlier type."""
    where: str | None = None
    filtered_rows: int | None = None
    """The source's rows that do not meet `where`, if they were counted."""
    keyless_rows: int = 0
    """The source's rows with a null in their key."""
    set_aside_records: int = 0
    erased_keys: int = 0
    keys_in_flight: int = 0

    @classmethod
    def of_landing(cls, spec: TableSpec, state: State | None) -> Self:
        """What is known without asking a database."""
        set_aside, erased = (state.set_aside, state.erased) if state else (0, 0)
        excluded = state.memory.private if state else ()
        return cls(excluded_columns=excluded, where=spec.where, set_aside_records=set_aside, erased_keys=erased)

    @classmethod
    def of(cls, table: LiveTable, stored: pa.Schema, state: State | None) -> Self:
        compared, system = compared_columns(table), table.spec.column_names.system_columns
        own = (name for name in stored.names if not name.startswith(names.PREFIX) and name not in system)
        return replace(
            cls.of_landing(table.spec, state),
            generated_columns=table.unlogged_columns,
            excluded_columns=[name for name in table.logged_columns if name not in compared],
            warehouse_only_columns=[name for name in own if not table.spec.spelling(name, compared)],
        )

    def phrases(self) -> Iterator[str]:
        for kind, columns in (
            ("generated", self.generated_columns),
            ("excluded", self.excluded_columns),
            ("warehouse's own", self.warehouse_only_columns),
        ):
            if columns:
                yield f"the {kind} column{'s' * (len(columns) > 1)} {listing(columns, len(columns))}"
        if self.where:
            rows = "the rows" if self.filtered_rows is None else counted(self.filtered_rows, "row")
            yield f"{rows} outside `where`"
        for count, noun, rest in (
            (self.keyless_rows, "row", " whose key is null or cannot land"),
            (self.set_aside_records, "set-aside record", ""),
            (self.erased_keys, "erased key", ""),
            (self.keys_in_flight, "key", " with a change in flight"),
        ):
            if count:
                yield counted(count, noun) + rest

    def __str__(self) -> str:
        return "; ".join(self.phrases()) or "nothing"


def compared_columns(table: LiveTable) -> list[str]:
    return [name for name in table.columns if not table.spec.drops(name)]
