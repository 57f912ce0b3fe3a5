"""What can be wrong with a file. Readers know the file, and the source adds the table."""

from dataclasses import dataclass

RECORD_BYTES = 64 * 2**20
NESTING = 100
COLUMNS = 10_000


@dataclass
class BadInput(Exception):
    found: str
    fix: str


class Unfinished(BadInput):
    """The file stops short, as one does while it is being written."""


def limit_columns(count: int, where: str) -> None:
    if count > COLUMNS:
        raise BadInput(f"{where} has more than {COLUMNS:,} columns", "Keep such data in one JSON column.")
