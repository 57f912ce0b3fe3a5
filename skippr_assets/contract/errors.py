"""Every expected failure, each naming the boundary that needs work.

SkipprError
├── ConfigError      the config, a flag or asset metadata is wrong (exit 2)
├── Refused          the input breaks the contract and was not written (exit 2)
├── SourceError      the source cannot be read now (exit 1)
├── Overtaken        another sync landed this input meanwhile: ask the source again
└── WarehouseError   the warehouse said no, or did not answer (exit 1)
    └── Conflict     another writer went first: read again and retry
"""

import difflib
from collections.abc import Iterable, Sequence
from typing import Literal

Boundary = Literal["config", "credentials", "network", "location", "permissions", "contract", "source"]


class SkipprError(Exception):
    """An expected failure. Its text is the whole message, and `boundary` says what needs work."""

    boundary: Boundary = "contract"
    exit_status = 1

    def __init__(self, message: str, boundary: Boundary | None = None) -> None:
        super().__init__(message)
        if boundary:
            self.boundary = boundary


class ConfigError(SkipprError):
    boundary: Boundary = "config"
    exit_status = 2


class Refused(SkipprError):
    boundary: Boundary = "source"
    exit_status = 2


class SourceError(SkipprError):
    boundary: Boundary = "source"


class Overtaken(SkipprError):
    pass


class WarehouseError(SkipprError):
    pass


class Conflict(WarehouseError):
    pass


def refusal(table: str, found: str, fix: str, boundary: Boundary = "source") -> Refused:
    """Say where, what was found, what became of the data and what to do."""
    return Refused(f"{table}: {found}.\nThis batch was not written. {fix}", boundary)


def listing(items: Sequence[object], most: int = 5) -> str:
    """`a, b and c`, cut short after `most` items."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known word; or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""
