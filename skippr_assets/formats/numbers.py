"""Numbers from their text, in a type that changes none of them."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skippr_assets.contract import types
from skippr_assets.contract.values import Column, Mask, mask

_WHOLE_DIGITS = 19
_MOST_DIGITS = 38
_SAFE_IN_A_DOUBLE = 15


def rounded(text: Column) -> Mask:
    """The numbers that would read back from a double with other digits."""
    double = text.cast(pa.float64())
    back = double.cast(types.TEXT)
    changed = mask(pc.not_equal(text, back))
    rows = np.flatnonzero(changed)
    changed[rows] = mask(pc.not_equal(_digits(text.take(rows)), _digits(back.take(rows))))
    return changed


def floating(text: Column) -> Column:
    """Doubles, where each reads back as it was written. Otherwise as `fixed` has them."""
    has_exponent = pc.match_substring(pc.ascii_lower(text), "e")
    doubtful = pc.or_(pc.greater(pc.binary_length(text), _SAFE_IN_A_DOUBLE), has_exponent)
    return fixed(text) if rounded(text.filter(doubtful)).any() else text.cast(pa.float64())


def fixed(text: Column) -> Column:
    """Decimals with room for any 64-bit whole part, or the text where 38 digits are too few."""
    return text.cast(fixed_type([places(text)]))


def fixed_type(each: Collection[tuple[int, int] | None]) -> pa.DataType:
    """For numbers that have these `places`."""
    known = [own for own in each if own]
    before, scale = (max(counts) for counts in zip((1, 0), *known, strict=True))
    if len(known) < len(each) or before + scale > _MOST_DIGITS:
        return types.TEXT
    return pa.decimal128(min(max(before, _WHOLE_DIGITS) + scale, _MOST_DIGITS), scale)


def places(text: Column) -> tuple[int, int] | None:
    """The most digits before the point, and after it. None if no decimal could hold one of them."""
    digits = text.drop_null()
    if not pc.any(pc.match_substring_regex(digits, "[a-zA-Z]")).as_py():
        lengths, points = np.asarray(pc.binary_length(digits)), np.asarray(pc.find_substring(digits, "."))
        signs = mask(pc.or_(pc.starts_with(digits, "-"), pc.starts_with(digits, "+")))
        left, right = np.where(points < 0, lengths, points) - signs, np.where(points < 0, 0, lengths - points - 1)
    elif pc.any(pc.match_substring_regex(digits, "[a-df-zA-DF-Z]|[eE][-+]?[0-9]{3}")).as_py():
        return None
    else:
        parts = pc.extract_regex(digits, r"^[-+]?(?P<w>\d*)\.?(?P<f>\d*)(?:[eE]\+?(?P<e>-?\d+))?$").flatten()
        shift = np.asarray(pc.if_else(pc.equal(parts[2], ""), "0", parts[2]).cast(pa.int64()))
        left, right = np.asarray(pc.binary_length(parts[0])) + shift, np.asarray(pc.binary_length(parts[1])) - shift
    return int(left.max(initial=1)), int(right.max(initial=0))


def whole(text: Column) -> Column:
    try:
        return text.cast(pa.int64())
    except pa.ArrowInvalid:
        return fixed(text)


def _digits(text: Column) -> Column:
    return pc.utf8_trim(pc.replace_substring_regex(text, r"[eE].*|[-+.]", ""), "0")
