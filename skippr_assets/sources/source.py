"""The interface that every source implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from skippr_assets.contract.changes import Changes
from skippr_assets.contract.state import State
from skippr_assets.contract.table import TableSpec

Progress = Callable[[int, int | None], None]
"""Told how much is done and, if known, how much there is, in any one unit."""


class Ledger(Protocol):
    """What the warehouse has committed. It is a source's only memory."""

    def state(self, table: str) -> State | None: ...

    def positions(self, table: str) -> list[str]:
        """Every distinct position that was committed to the table, oldest first."""


@dataclass(frozen=True)
class Delivery:
    """One input for one table: batches that are read, and committed, one after another.

    For a `snapshot` table the input is the whole table. Reading `batches` may raise, which stops this table alone.
    """

    spec: TableSpec
    batches: Iterable[Changes]


class Source(ABC):
    """Built from settings without connecting. Each method opens and closes what it needs."""

    @abstractmethod
    def read(self, specs: Sequence[TableSpec], ledger: Ledger, progress: Progress) -> Generator[Delivery, None, None]:
        """What these tables have pending, up to now.

        The caller uses up or abandons each delivery before it asks for the next, and skips the later deliveries of
        a table that failed. A table with nothing new needs none. An error raised here stops every table.
        """

    def acknowledge(self, ledger: Ledger) -> dict[str, int | float]:
        """Let the source forget what every one of its tables has committed. Returns figures such as its lag."""
        return {}
