"""Converting a column to another type exactly, or not at all."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.errors import redacted

Column = Any  # pa.Array or pa.ChunkedArray
Rows = npt.NDArray[np.int64]
Mask = npt.NDArray[np.bool_]

MOST_FAILING = 1000

_FAILURES = (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError)


class Inexact(Exception):
    """Some values would change. `rows` holds the first few."""

    def __init__(self, rows: list[int]) -> None:
        self.rows = rows


def exact(column: Column, target: pa.DataType) -> Column:
    """The same values as `target`. Raises `Inexact` where one would be rounded, cut or lost."""
    try:
        return _convert(column, target)
    except _FAILURES as error:
        raise Inexact(failing_rows(column, lambda part: _convert(part, target))) from redacted(error)


def as_far_as_exact(column: Column, target: pa.DataType) -> tuple[Column, Column | None]:
    """Each value as `target`, or else null; and those that this would lose or respell, if any, as they were.

    Each value is judged by itself, so the result does not depend on how the column was cut.
    """
    if column.type == target:
        return column, None
    lost = ~_may_convert(column, target)
    failing = failing_rows(blank(column, lost), lambda part: _convert(part, target), most=len(column))
    lost[failing] = True
    converted = _convert(blank(column, lost), target)
    if column.type == types.TEXT:  # 007 is the number 7, but no number is 007
        lost |= ~mask(pc.equal(_convert(converted, types.TEXT), column))
    lost &= mask(column.is_valid())
    return converted, blank(column, ~lost) if lost.any() else None


def _may_convert(column: Column, target: pa.DataType) -> Mask:
    """A quick first sieve, since finding the values that fail takes a call for each."""
    kind, everything = column.type, np.ones(len(column), np.bool_)
    if target in (types.TEXT, types.JSON) or (pa.types.is_nested(kind) and pa.types.is_nested(target)):
        return everything
    if kind in (types.TEXT, types.JSON):
        return everything if target == pa.binary() else matching(column.cast(types.TEXT), r"[-+\d].*|true|false")
    if pa.types.is_temporal(kind) != pa.types.is_temporal(target) or _zoned(kind) != _zoned(target):
        return ~everything
    if pa.types.is_decimal(kind) != pa.types.is_decimal(target) and types.is_number(kind) and types.is_number(target):
        return everything
    try:
        return mask(pc.equal(column.cast(target, safe=False).cast(kind, safe=False), column)) | mask(
            column.is_null(nan_is_null=True)
        )
    except _FAILURES:
        return ~everything


def by_name(rows: pa.Table) -> dict[str, Column]:
    return dict(zip(rows.column_names, rows.columns, strict=True))


def no_rows(columns: Iterable[pa.Field]) -> pa.Table:
    return pa.table({column.name: pa.nulls(0, column.type) for column in columns})


def failing_rows(column: Column, attempt: Callable[[Column], object], most: int = MOST_FAILING) -> list[int]:
    """The first rows on which `attempt` raises, found by halving, since Arrow's errors name no row."""

    def search(start: int, count: int) -> Iterator[int]:
        try:
            attempt(column.slice(start, count))
        except _FAILURES:
            if count == 1:
                yield start
            elif count:
                yield from search(start, count // 2)
                yield from search(start + count // 2, count - count // 2)

    return list(islice(search(0, len(column)), most))


def mask(condition: Column) -> Mask:
    """An Arrow condition as NumPy booleans, with null as false."""
    known = pc.fill_null(condition, False) if condition.null_count else condition
    return np.asarray(known.to_numpy(zero_copy_only=False), dtype=np.bool_)


def blank(column: Column, rows: Mask) -> Column:
    """The column with null in these rows. Unlike `if_else`, this works on every type."""
    return column.take(pa.array(np.arange(len(column)), mask=rows)) if rows.any() else column


def among(text: Column, *words: str) -> Mask:
    return mask(pc.is_in(text, pa.array(words, types.TEXT)))


def matching(text: Column, pattern: str) -> Mask:
    """The values that the pattern matches whole."""
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def single(column: Column) -> Column:
    """The column as one array, copied only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def column_by_column(change: Callable[[Column], Column], rows: pa.Table) -> pa.Table:
    """`change` applied to each column of a large table, on several cores, where Arrow itself would take one."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.table(list(pool.map(change, rows.columns)), schema=rows.schema)


def each_distinct(column: Column, change: Callable[[Any], object], kind: pa.DataType) -> Column:
    """`change` applied in Python, once for each distinct value."""
    coded = single(column).dictionary_encode()
    return pa.array(list(map(change, coded.dictionary.to_pylist())), kind).take(coded.indices)


def moments(text: Column, kind: pa.DataType) -> Column:
    """Dates or timestamps from text, which may say infinity."""
    endless = mask(pc.ends_with(text, "infinity"))
    if not endless.any():
        return text.cast(kind)
    return with_infinity(blank(text, endless).cast(kind), endless, mask(pc.starts_with(text, "-")))


def with_infinity(finite: Column, endless: Mask, negative: Mask) -> Column:
    """Infinity is the greatest number that the type holds, as in DuckDB."""
    if not endless.any():
        return finite
    counter = pa.int32() if finite.type == pa.date32() else pa.int64()
    greatest = 2 ** (counter.bit_width - 1) - 1
    ends = pa.array(np.where(negative, -greatest, greatest), counter)
    return pc.if_else(endless, ends, finite.cast(counter)).cast(finite.type)


def python_values(column: Column) -> list[Any]:
    """As `to_pylist`. A value that holds a moment beyond Python's, such as infinity, has its moments as text."""
    with suppress(OverflowError):
        return list(column.to_pylist())
    if len(column) > 1:
        return python_values(column[: len(column) // 2]) + python_values(column[len(column) // 2 :])
    spelt = types.map_leaves(column.type, lambda leaf: types.TEXT if types.is_moment(leaf) else leaf)
    return list(_convert(column, spelt).to_pylist())


def python_rows(rows: pa.Table) -> list[dict[str, Any]]:
    return [
        dict(zip(rows.column_names, row, strict=True)) for row in zip(*map(python_values, rows.columns), strict=True)
    ]


def observed(column: Column) -> pa.DataType:
    """The column's type, with the null type wherever it holds no value."""
    kind = column.type
    if column.null_count == len(column):
        return pa.null()
    if pa.types.is_list(kind):
        return pa.list_(observed(pc.list_flatten(column)))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, observed(part)) for field, part in zip(kind, column.flatten(), strict=True)])
    return kind


def _convert(column: Column, target: pa.DataType) -> Column:
    kind, is_ = column.type, pa.types
    if kind == target:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([_convert(chunk, target) for chunk in column.chunks], target)
    if is_.is_dictionary(kind):
        return _convert(column.dictionary_decode(), target)
    if target == types.JSON:
        return _to_json(column)
    if target == types.TEXT:
        return _to_text(column)
    if is_.is_nested(kind) or is_.is_nested(target):
        return _convert_nested(column, target)
    if types.normal(kind) == types.TEXT:
        return _from_text(column, target)
    if is_.is_duration(kind) and target == types.INTERVAL:
        return _to_interval(column)
    if (is_.is_floating(kind) and is_.is_decimal(target)) or (is_.is_decimal(kind) and is_.is_floating(target)):
        # A float stands for its shortest spelling: 0.1, and not the binary fraction nearest to it.
        converted = column.cast(types.TEXT).cast(target)
        return _same(column, converted, converted.cast(types.TEXT).cast(kind))
    if is_.is_integer(kind) and is_.is_decimal(target):
        return column.cast(pa.decimal128(20, 0)).cast(target)
    if is_.is_floating(kind) and is_.is_integer(target) and pc.max(pc.abs(column)).as_py() > 2**53:
        raise ValueError("a float this large has already lost digits")
    if is_.is_temporal(kind) != is_.is_temporal(target) or _zoned(kind) != _zoned(target):
        raise TypeError("the unit or the time zone would be a guess")
    converted = column.cast(target)
    return converted if types.wider(kind, target) == target else _same(column, converted, converted.cast(kind))


def _zoned(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) and kind.tz is not None


def _same(column: Column, converted: Column, back: Column) -> Column:
    same = pc.equal(column, back)
    if pa.types.is_floating(column.type):
        same = pc.or_(same, pc.is_nan(column))
    if not pc.all(same, min_count=0).as_py():
        raise ValueError("a value would change")
    return converted


def _convert_nested(column: Column, target: pa.DataType) -> Column:
    kind, is_ = column.type, pa.types
    if is_.is_struct(kind) and is_.is_struct(target):
        parts = dict(zip(kind.names, column.flatten(), strict=True))
        if not parts.keys() <= set(target.names):
            raise ValueError("a field would be lost")
        fields = [_convert(parts.get(field.name, pa.nulls(len(column))), field.type) for field in target]
        return pa.StructArray.from_arrays(fields, fields=list(target), mask=column.is_null())
    if is_.is_list(target) and is_.is_list(types.normal(kind)):
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(column).fill_null(0))]).astype(np.int32)
        items = _convert(column.flatten(), target.value_type)
        return pa.ListArray.from_arrays(offsets, items, type=target, mask=column.is_null())
    return column.cast(target)


def _from_text(column: Column, target: pa.DataType) -> Column:
    if pa.types.is_time(target):
        on_a_day = pc.binary_join_element_wise("1970-01-01", column.cast(types.TEXT), " ")
        return on_a_day.cast(types.TIMESTAMP).cast(target)
    return column.cast(target)


def _to_text(column: Column) -> Column:
    if column.type == pa.uuid():
        return _each(column, str, types.TEXT)
    if pa.types.is_nested(column.type) or column.type == types.INTERVAL:
        return _to_json(column).storage
    if types.is_moment(column.type):
        return _moments_to_text(column)
    return column.cast(types.TEXT)


def _moments_to_text(column: Column) -> Column:
    """Infinity is the greatest number that the type holds, which Arrow would spell as a date."""
    counts = column.cast(pa.int32() if pa.types.is_date32(column.type) else pa.int64())
    endless = mask(pc.equal(pc.abs(counts), 2 ** (counts.type.bit_width - 1) - 1))
    if not endless.any():
        return column.cast(types.TEXT)
    return pc.if_else(
        endless, pc.if_else(pc.less(counts, 0), "-infinity", "infinity"), blank(column, endless).cast(types.TEXT)
    )


def _to_json(column: Column) -> Column:
    if types.normal(column.type) in (types.TEXT, types.JSON):
        text = column.cast(types.TEXT)
        for document in pc.unique(text.drop_null()).to_pylist():
            json.loads(document)
    else:
        text = _each(column, json_text, types.TEXT)
    return pa.ExtensionArray.from_storage(types.JSON, text)


def json_text(value: object) -> str:
    return json.dumps(value, default=_for_json, ensure_ascii=False)


def _for_json(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else str(value)


def _to_interval(column: Column) -> Column:
    micros = column.cast(pa.duration("us")).cast(pa.int64())

    def interval(value: int) -> tuple[int, int, int]:
        (days, rest), sign = divmod(abs(value), types.MICROSECONDS_A_DAY), -1 if value < 0 else 1
        return 0, sign * days, sign * rest * 1000

    return _each(micros, interval, types.INTERVAL)


def _each(column: Column, change: Callable[[Any], object], kind: pa.DataType) -> Column:
    """For the few conversions that Arrow has no kernel for."""
    return pa.array([None if value is None else change(value) for value in python_values(column)], kind)
