"""The types of CSV columns, told from every value. A spelling with two meanings is refused, never guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, Inexact, blank, exact, mask
from skippr_assets.sources.files import numbers
from skippr_assets.sources.files.records import Numbers

_WHOLE = r"(0|[1-9]\d*)"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_ISO_TIME = rf"{_ISO_DAY}([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_MONTH = "[A-Za-z]{3,9}"
_SPELT_DAY = (
    rf"(\d{{1,2}}[-/.]\d{{1,2}}[-/.]\d{{4}}|\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|\d{{1,2}}/\d{{1,2}}/\d\d"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d{{1,2}},? \d{{4}})"
)
_DAYS = (
    *(mark.join(order) for mark in "/-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"))),
    *("%d.%m.%Y", "%Y.%m.%d", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
    *(day.replace("%b", month) for day in ("%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%b %d %Y") for month in ("%b", "%B")),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


@dataclass
class Inference:
    spec: TableSpec
    name: str
    separator: str
    where: Numbers

    def column(self, text: Column) -> Column:
        """The column in the type that all its values have. Beside such values, blank text is null."""
        values = pc.utf8_trim_whitespace(text)
        values = blank(values, mask(pc.equal(values, "")))
        if values.null_count == len(values):
            return pa.nulls(len(text)) if text.null_count == len(text) else text
        for reading in (self._formatted, self._number, self._flag, self._iso, self._spelt):
            if (column := reading(values)) is not None:
                return column
        return text

    def _number(self, values: Column) -> Column | None:
        if _all(values, r"0|-?[1-9]\d*"):
            return numbers.whole(values)
        chosen = self.spec.decimal_separator
        marks = [mark for mark in ([chosen] if chosen else ".,") if _all(values, _number_pattern(mark))]
        if not marks:
            return None
        if not chosen and self.separator == ",":
            # Here a point is the decimal mark, and digits around a comma may as well be a list.
            unclear = marks != ["."] and not (marks == [".", ","] and not _any(values, ","))
        else:
            unclear = len(marks) == 2 and (self.separator == ";" or _any(values, ","))
        if unclear and _any(values, "[.,]"):
            fix = 'Set decimal_separator to "." or ",", or declare the column as text.'
            first = mask(pc.match_substring_regex(values, "[.,]"))
            self.where.refuse(first, f'column "{self.name}" holds numbers whose decimal mark is unclear', fix)
        digits = (
            pc.replace_substring_regex(values, f"[^-+0-9eE{marks[0]}]", "")
            if _any(values, r"[^-\d.]") or marks[0] == ","
            else values
        )
        digits = pc.utf8_lower(pc.replace_substring(digits, ",", "."))
        if _any(digits, "e"):
            column = numbers.floating(digits)
        else:
            column = numbers.fixed(digits) if _any(digits, r"\.") else numbers.whole(digits)
        return None if column.type == types.TEXT else column

    def _flag(self, values: Column) -> Column | None:
        return pc.equal(pc.utf8_lower(values), "true") if _all(values, "(?i:true|false)") else None

    def _iso(self, values: Column) -> Column | None:
        zoned = rf"{_ISO_TIME} ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
        for pattern, kind in ((_ISO_DAY, pa.date32()), (_ISO_TIME, types.TIMESTAMP), (zoned, types.TIMESTAMPTZ)):
            if _all(values, pattern):
                if kind != pa.date32():
                    for old, new in ((r"(\.\d{6})0+(\D|$)", r"\1\2"), (" ?UTC$", "Z"), (" ([-+])", r"\1")):
                        values = pc.replace_substring_regex(values, old, new)
                with suppress(Inexact):
                    return exact(values, kind)
        return None

    def _formatted(self, values: Column) -> Column | None:
        day = self.spec.date_format
        if day is None:
            return None
        spellings = [day] if "%H" in day or "%I" in day else [day + clock for clock in _CLOCKS]
        return next((found for spelling in spellings if (found := _times(values, spelling)) is not None), None)

    def _spelt(self, values: Column) -> Column | None:
        if not _all(values, rf"{_SPELT_DAY}( \d{{1,2}}:\d\d(:\d\d(\.\d+)?)?( [AP]M)?)?"):
            return None
        tried = {day + clock: _times(values, day + clock) for day in _DAYS for clock in _CLOCKS}
        found = {spelling: column for spelling, column in tried.items() if column is not None}
        if not found:
            return None
        first = next(iter(found.values()))
        if self.spec.date_format or any("%y" in way or not column.equals(first) for way, column in found.items()):
            ways = " or ".join(re.sub(" %[HI].*", "", way) for way in found)
            unclear = f'column "{self.name}" holds dates whose day, month or century is unclear'
            self.where.refuse(mask(values.is_valid()), unclear, f"Set date_format to {ways}, or declare it as text.")
        return first


def _number_pattern(mark: str) -> str:
    group = "," if mark == "." else "."
    grouped = rf"[1-9]\d{{0,2}}([{group}'\x{{2019}}\x{{a0}}\x{{202f}}]\d{{3}})+"
    spaced = rf"[1-9]\d{{0,2}}( \d{{3}})+[{mark}]\d+"
    scientific = rf"\d[{mark}]\d+[eE][-+]?\d{{1,3}}|\d[eE][-+]\d{{1,3}}"
    return rf"-?(({_WHOLE}|{grouped})([{mark}]\d+)?|{spaced}|[{mark}]\d+|{scientific})"


def _times(values: Column, spelling: str) -> Column | None:
    """Arrow's own strptime would roll 30 February over into March."""
    try:
        datetime.strptime(values.drop_null()[0].as_py(), spelling)
        coded = values.dictionary_encode()
        times = pa.array([datetime.strptime(value, spelling) for value in coded.dictionary.to_pylist()])
    except ValueError:
        return None
    return (times if "%M" in spelling or "%H" in spelling else times.cast(pa.date32())).take(coded.indices)


def _all(values: Column, pattern: str) -> bool:
    """The first values go ahead, so that a column of plain text is not searched once for every type."""
    parts = (values[:16], values)
    return all(pc.all(pc.match_substring_regex(part, f"^({pattern})$"), min_count=0).as_py() for part in parts)


def _any(values: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())
