"""Values of an event that has no schema, decoded by the type that the user declared."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.values import Column, mask, matching
from skippr_assets.formats.records import bytewise
from skippr_assets.formats.records import cells as json_cells
from skippr_assets.formats.values import schemas

_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_YEAR_2100, _YEAR_9999_END = 4_102_444_800, 253_402_300_800


class UnknownUnit(ValueError):
    """A count that could be of milliseconds or of microseconds."""


def decode(cells: Column, target: pa.DataType, spelt: str) -> Column | None:
    """None where there is nothing to decode. `spelt` is the type's declared name, which may give the unit."""
    kinds = set(np.unique(bytewise.first_bytes(cells)).tolist()) - {0}
    if pa.types.is_decimal(target) and kinds == set(b"{"):
        return schemas.variable_scale(cells)
    text = json_cells.plain(cells)
    if pa.types.is_decimal(target) and kinds == set(b'"'):
        # Four digits are also base64. A column of nothing but numerals is `decimal.handling.mode=string`.
        numerals = matching(text.drop_null(), r"-?\d+(\.\d+)?([eE][-+]?\d+)?").all()
        return text if numerals else schemas.decimals(schemas.from_base64(text), target.scale)
    if target == pa.binary() and kinds == set(b'"'):
        return schemas.from_base64(text)
    if not pa.types.is_temporal(target) or not kinds or not kinds <= set(b"-0123456789"):
        return None
    counts, stated = text.cast(pa.int64()), spelt.partition("_")[2]
    if target == pa.date32():
        return schemas.counted(counts, target)
    if pa.types.is_time(target):
        return schemas.counted(counts, pa.duration(stated or _unit_of_times(counts)))
    return schemas.counted(counts, pa.timestamp(stated or _unit_of_timestamps(counts), target.tz))


def _unit_of_times(counts: Column) -> str:
    sizes = pc.abs(counts)
    if mask(pc.and_(pc.greater(sizes, 0), pc.less_equal(sizes, types.MICROSECONDS_A_DAY // 1000))).any():
        raise UnknownUnit
    return "us"


def _unit_of_timestamps(counts: Column) -> str:
    """The unit that each count has by itself: it gives a year up to 2100, and a coarser unit gives none up to 9999."""
    sizes = np.abs(np.asarray(counts.drop_null(), np.float64))
    sizes = sizes[(sizes > 0) & (sizes < 9.2e18)]
    for unit, per_second in _PER_SECOND.items():
        seconds = sizes / per_second
        least = 10**8 if unit == "ms" else _YEAR_9999_END / 1000 + 1
        never = (seconds >= _YEAR_9999_END - 86_400) & (seconds <= _YEAR_9999_END)
        if (((least <= seconds) & (seconds < _YEAR_2100)) | never).all():
            return unit
    raise UnknownUnit
