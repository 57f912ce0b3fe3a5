"""SQL that gives a row the same digest in a source and in a warehouse, so that equal rows need not be moved.

Each engine spells a value as its canonical text, which is null only for a null:

| Type | Text |
|---|---|
| text, JSON | itself |
| integer, boolean | decimal digits; 1 or 0 |
| decimal, float | as `Dialect.decimal` and `Dialect.floating` give it |
| bytes | lower-case hex |
| date; timestamp; time | days since 1970; microseconds since 1970 in UTC; microseconds since midnight |

Two values must never share a text. If two engines spell one value differently, its row is only fetched needlessly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from skippr_assets.contract import types

_MOST_ARGUMENTS = 80  # Postgres takes 100 in a call


@dataclass(frozen=True)
class Dialect:
    """Templates, with `{}` for the operand."""

    text: str
    integer: str
    """A cast to a 64-bit integer."""
    hash: str
    """The first ten hex digits of the SHA-256 of a text's UTF-8, as an integer. MySQL 9.6 has no MD5."""
    join: str = "CONCAT_WS(',', {})"
    """A list of texts as one, with commas between those that are not null."""

    def decimal(self, text: str) -> str:
        """From a decimal's plain text: without the zeros that end its fraction."""
        return f"CASE WHEN {text} LIKE '_%.%0' THEN REGEXP_REPLACE({text}, '[.]?0*$', '') ELSE {text} END"

    def floating(self, double: str) -> str:
        """Two whole numbers that give it exactly, since engines print floats differently.

        For most they are its floor and its fraction. The others take a power of two and its multiple, which is slower.
        """
        size = f"ABS({double})"
        floor, fraction = map(self.number, (f"FLOOR({double})", f"({size} - FLOOR({size})) * POWER(2, 62)"))
        power = f"FLOOR(LN({size}) / 0.6931471805599453 + 0.3)"
        exponent, multiple = map(self.number, (power, f"{double} * POWER(2, 53 - {power})"))
        return (
            f"CASE WHEN {size} BETWEEN 1e-3 AND 1e18 THEN CONCAT({floor}, 'f', {fraction}) "
            f"WHEN {size} BETWEEN 1e-280 AND 1e300 THEN CONCAT({multiple}, 'p', {exponent}) "
            f"WHEN {double} = 0 THEN '0' ELSE {self.text.format(double)} END"
        )

    def number(self, whole: str) -> str:
        return self.text.format(self.integer.format(whole))

    def digest(self, values: Sequence[tuple[pa.DataType, str]]) -> str:
        """Of several columns, each given as its type and the SQL of its canonical text."""
        parts = [part for kind, text in values for part in self._parts(kind, text)]
        while len(parts) > 1:
            groups = (parts[at : at + _MOST_ARGUMENTS] for at in range(0, len(parts), _MOST_ARGUMENTS))
            parts = [self.join.format(", ".join(group)) for group in groups]
        return self.hash.format(parts[0] if parts else "''")

    def _parts(self, kind: pa.DataType, text: str) -> list[str]:
        """Null is empty. A text that could be empty or hold a comma follows its length, and so is worked out twice."""
        if types.is_number(kind) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind):
            return [f"COALESCE({text}, '')"]
        return [f"COALESCE({self.text.format(f'CHAR_LENGTH({text})')}, '')", text]
