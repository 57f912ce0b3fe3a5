"""The interface that every source implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol, Self

import pyarrow as pa

from skippr_assets.contract.changes import Changes
from skippr_assets.contract.errors import SkipprError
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

    @classmethod
    def failing(cls, spec: TableSpec, error: SkipprError) -> Self:
        """A delivery that stops this table alone."""

        def batches() -> Iterator[Changes]:
            yield from ()
            raise error

        return cls(spec, batches())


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

    def turn(self, make_way: Callable[[], None] = lambda: None) -> AbstractContextManager[object]:
        """While this is held, no other sync reads or acknowledges, where that matters. It can be entered again.

        `make_way` is called before waiting. It must close the warehouse, whose file the turn's holder may need.
        """
        return nullcontext()


@dataclass(frozen=True)
class Comparison:
    rows: int
    """How many the source has."""
    in_flight: int
    """Keys that were left out, because a change to them is still on its way."""
    differing: int
    examples: list[dict[str, Any]]
    """A few differing keys, each with a `difference` that says how."""


@dataclass(frozen=True)
class Landed:
    """A table as the warehouse holds it."""

    columns: pa.Schema
    read: Callable[[Sequence[str]], pa.RecordBatchReader]
    keeps_null_lists: bool


class LiveSource(Source):
    """A running database, which can also be asked what its tables hold now."""

    @abstractmethod
    def has_pending(self) -> bool:
        """Whether a sync has work. It needs no warehouse."""

    @abstractmethod
    def compare(self, spec: TableSpec, landed: Landed, ledger: Ledger | None) -> Comparison | None:
        """None while the whole table is about to be replaced. There is no ledger when another program lands it."""

    @abstractmethod
    def write_canary(self, key: str, value: str | None) -> None:
        """Set a row of the canary table, which is created if need be. None deletes the row."""

    @abstractmethod
    def detach(self) -> list[str]:
        """Remove what the source keeps for us, and name it."""
