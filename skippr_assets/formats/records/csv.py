"""Delimited text: finding its separator and header, and having Arrow parse its records as text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skippr_assets.contract import names, types
from skippr_assets.contract.errors import redacted
from skippr_assets.contract.origin import Origin
from skippr_assets.contract.refusals import refuse_collisions
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import Column, Mask, mask, matching, single
from skippr_assets.formats.block import Extent
from skippr_assets.formats.faults import BadInput, Unfinished, bad_records, limit_columns, refuse
from skippr_assets.formats.records import bytewise, lines

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Layout:
    name: str
    separator: str
    columns: tuple[str, ...]
    unnamed: frozenset[str]
    """Columns that the header leaves blank, as a separator at the end of each line does."""
    first_line: int
    header: str
    """The header as it was written. Files that were joined together repeat it."""
    backslash_quotes: bool
    waits_for_line_end: bool
    """The key comes last and may still be growing. Half of it would land as another key, for good."""

    @classmethod
    def of(cls, name: str, start: str, spec: TableSpec, *, writing: bool) -> Self:
        """The header is the first line that names the business key, so that a title may stand above it."""
        top = re.split(r"\r\n|\n|\r", start, maxsplit=_TITLE_LINES)[:_TITLE_LINES]
        rows = [(number, mark, _fields(line, mark)) for number, line in enumerate(top, 1) for mark in _SEPARATORS]
        rows = sorted((row for row in rows if any(row[2])), key=lambda row: (row[0], -len(row[2])))
        if not rows:
            raise BadInput(f"{name} has no header in its first {_TITLE_LINES} lines", "Start it with its column names.")
        wanted = spec.header or (() if spec.append else spec.business_key)
        headers = [row for row in rows if wanted and all(names.spelling(column, row[2]) for column in wanted)]
        number, mark, columns = (headers or rows)[0]
        header = top[number - 1]
        if spec.header and not headers:
            full_load = len(columns) == len(spec.header) - 1 and spec.header[0].lower() == "op"
            cut = columns[0].upper() in ("I", "U", "D") and len(top) == 1
            stated = [column for column in spec.header[1:] if not column.startswith("BI_")]
            if spec.header[0].lower() == "op" and len(columns) == len(stated) and not cut:
                columns = stated
            else:
                columns = list(spec.header[full_load and not cut :])
            number, header = number - 1, ""
        elif not headers and columns[0] in ("I", "U", "D"):
            problem = f"{name} starts with a DMS change and has no header"
            raise BadInput(problem, "Name its columns with --columns Op,id,... or the table's `header` option.")
        elif not headers and len(top) == 1:
            raise Unfinished(f"{name} has only one line, which does not name the business key", "Complete its header.")
        elif writing and len(top) == 1:
            raise Unfinished(f"the header of {name} has no line end", "Complete it.")
        if "\ufffd" in header:
            raise BadInput(f"the text is not UTF-8 in {name}, line {number}", lines.NOT_UTF_8)
        limit_columns(len(columns), name)
        named = tuple(column or f"column_{place}" for place, column in enumerate(columns, 1))
        refuse_collisions(spec, named, Origin(name))
        unnamed = frozenset(named) - frozenset(columns)
        must_be_whole = spec.append or names.spelling(named[-1], spec.business_key) is not None
        return cls(name, mark, named, unnamed, number + 1, header, spec.backslash_quotes, writing and must_be_whole)

    def runs(self, stream: IO[bytes], after: int) -> Iterator[tuple[Extent, Column, Origin]]:
        syntax = lines.Syntax(self.first_line, self._is_whole, self._closing, may_grow=True)
        return lines.runs(stream, self.name, syntax, after)

    def parse(self, raw: Column, origin: Origin) -> tuple[dict[str, Column], Origin]:
        """Each column's text, for the records that are neither empty nor the header again."""
        records = lines.decoded(raw, origin)
        skipped = matching(records, rf'(?:[\s{re.escape(self.separator)}]|"")*')
        if self.header:
            skipped |= mask(pc.equal(pc.utf8_trim(records, "\r\n\ufeff"), self.header))
        records, origin = records.filter(~skipped), origin[~skipped]
        table = self._parsed(self._well_quoted(records, origin), origin)
        columns = {name: single(table[name]) for name in self.columns}
        if self._spaced:
            columns = {name: pc.replace_substring_regex(text, "^ ", "") for name, text in columns.items()}
        empty = {name for name in self.unnamed if pc.all(pc.equal(columns[name], ""), min_count=0).as_py()}
        return {name: text for name, text in columns.items() if name not in empty}, origin

    @property
    def _spaced(self) -> bool:
        return self.header.count(f"{self.separator} ") == self.header.count(self.separator) > 0

    @property
    def _quoted(self) -> str:
        return r'(?:[^"\\]|\\(?s:.)|"")*' if self.backslash_quotes else r'(?:[^"]|"")*'

    @property
    def _lead(self) -> str:
        """What may stand before an opening quote."""
        return " ?" if self._spaced else ""

    @property
    def _field(self) -> str:
        mark = re.escape(self.separator)
        return rf'(?:{self._lead}"{self._quoted}"(?:[^"{mark}][^{mark}]*)?|{self._unquoted}){mark}'

    @property
    def _unquoted(self) -> str:
        mark = re.escape(self.separator)
        return (
            rf'{self._lead}[^" {mark}][^{mark}]*| | [^"{mark}][^{mark}]*|'
            if self._spaced
            else rf'[^"{mark}][^{mark}]*|'
        )

    def _closing(self, raw: Column) -> Mask:
        """A line ends its record unless it ends inside quotes."""
        opening = f'(?:{self._field})*{self._lead}"{self._quoted}$'
        opens = np.flatnonzero(mask(pc.match_substring_regex(raw, f"^{opening}")))
        closing = np.ones(len(raw), np.bool_)
        if len(opens):
            mark = re.escape(self.separator)
            stays = f'^{self._quoted}(?:$|"(?:[^"{mark}][^{mark}]*)?{mark}{opening})'
            closes = np.append(np.flatnonzero(~mask(pc.match_substring_regex(raw, stays))), len(raw))
            free = 0
            for start, end in zip(
                opens.tolist(), closes[np.searchsorted(closes, opens, "right")].tolist(), strict=True
            ):
                if start >= free:
                    closing[start:end], free = False, end + 1
        return closing

    def _is_whole(self, record: bytes) -> bool:
        raw = pa.array([record])
        enough = pc.match_substring_regex(raw, f"^(?:{self._field}){{{min(len(self.columns) - 1, 1000)}}}")[0].as_py()
        return bool(self._closing(raw)[0] and enough and not self.waits_for_line_end)

    def _well_quoted(self, records: Column, origin: Origin) -> Column:
        """The records as Arrow must have them. It would join text after a closing quote to the value in silence."""
        if not bytewise.holds(records, b'"'):
            return records
        mark = re.escape(self.separator)
        field = f'(?:{self._lead}"{self._quoted}" *|{self._unquoted})'
        fix = "Double each quote in a value. If a backslash escapes it, set backslash_quotes (--backslash-quotes)."
        refuse(
            origin,
            ~matching(records, rf"{field}(?:{mark}{field})*[\r\n]*"),
            "a value goes on after its closing quote",
            fix,
        )
        if self._spaced:
            records = pc.replace_substring_regex(records, f'(^|{mark}) ?("{self._quoted}")', r"\1\2")
        if self.backslash_quotes:  # Arrow takes every backslash for an escape
            records = pc.replace_substring_regex(records, r'(\\["\\])|(\\)', r"\1\2\2")
        return records

    def _parsed(self, records: Column, origin: Origin) -> pa.Table:
        schema = pa.schema(dict.fromkeys(self.columns, types.TEXT))
        if not len(records):
            return schema.empty_table()
        offsets, _ = bytewise.buffers(records)
        data = records.buffers()[2][offsets[0] : offsets[-1]]
        uneven: list[pyarrow.csv.InvalidRow] = []

        def note(row: pyarrow.csv.InvalidRow) -> str:
            uneven.append(row)
            return "skip" if len(uneven) < 1000 else "error"

        mixed = BadInput(f"{self.name} mixes two kinds of line end", "Save it again with one kind.")
        table, cause = None, None
        try:
            table = pyarrow.csv.read_csv(
                data,
                pyarrow.csv.ReadOptions(column_names=self.columns, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    escape_char="\\" if self.backslash_quotes else False,
                    newlines_in_values=True,
                    invalid_row_handler=note,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=schema,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            cause = redacted(error)
        if (table is None and not uneven) or (table is not None and table.num_rows + len(uneven) != len(records)):
            raise mixed from cause
        if uneven:
            count = uneven[0].actual_columns
            rows = [min(row.number, len(records)) - 1 for row in uneven if row.actual_columns == count]
            problem = f"the header has {len(self.columns)} fields, but a record has {count},"
            fix = "The record is cut off, or a value that holds the separator lacks its quotes."
            raise bad_records(origin, rows, problem, fix) from cause
        return table


def _fields(line: str, separator: str) -> Sequence[str]:
    try:
        reader = csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True)
        return [name.strip() for name in next(reader, [])]
    except csv.Error:  # a field too long to be a name
        return [name.strip() for name in line.split(separator)]
