"""Column types: their declared names, their normal Arrow form, and the fixed table of lossless widenings.

Arrow's null type stands for "no values yet, so no type yet", also inside a list or struct.
"""

import re
from collections.abc import Callable

import pyarrow as pa

from skippr_assets.contract.errors import suggestion

TEXT = pa.string()
JSON = pa.json_()
TIMESTAMP = pa.timestamp("us")
TIMESTAMPTZ = pa.timestamp("us", "UTC")
INTERVAL = pa.month_day_nano_interval()
MICROSECONDS_A_DAY = 86_400_000_000

# The first name of a type is the one that messages use.
_NAMED = {
    **dict.fromkeys(["text", "string", "varchar"], TEXT),
    **dict.fromkeys(["boolean", "bool"], pa.bool_()),
    "smallint": pa.int16(),
    "int32": pa.int32(),
    **dict.fromkeys(["bigint", "integer", "int", "int64"], pa.int64()),
    **dict.fromkeys(["double", "float", "float64"], pa.float64()),
    "float32": pa.float32(),
    **dict.fromkeys(["bytes", "blob"], pa.binary()),
    "date": pa.date32(),
    "time": pa.time64("us"),
    **dict.fromkeys(["timestamp", "datetime"], TIMESTAMP),
    "timestamptz": TIMESTAMPTZ,
    "timestamp_ns": pa.timestamp("ns"),
    "json": JSON,
    # These also say in what unit an event counts, or that digits past the sixth may go.
    **dict.fromkeys(["timestamp_ms", "timestamp_us", "timestamp(6)"], TIMESTAMP),
    **dict.fromkeys(["timestamptz_ms", "timestamptz_us", "timestamptz(6)"], TIMESTAMPTZ),
    **dict.fromkeys(["time_ms", "time_us", "time(6)"], pa.time64("us")),
}
COARSE = (pa.timestamp("s"), pa.timestamp("ms"))
"""Only a table that another program made has these."""
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_MOST_DIGITS = 76


def parse(name: str) -> pa.DataType:
    """The type that a user declared in `columns`."""
    spelt = name.strip().lower()
    if match := re.fullmatch(r"(?:decimal|numeric) *\( *(\d+) *(?:, *(\d+) *)?\)", spelt):
        precision, scale = int(match[1]), int(match[2] or 0)
        if precision < max(scale, 1):
            raise ValueError(f'"{name}" needs a precision of at least 1, and no less than its scale')
        return decimal(precision, scale)
    if (spelt := "".join(spelt.split())) not in _NAMED:
        hint = suggestion(spelt, _NAMED) or f" The types are: decimal(precision,scale), {', '.join(_NAMED)}"
        raise ValueError(f'unknown type "{name}".{hint}')
    return _NAMED[spelt]


def name(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return next((spelt for spelt, known in _NAMED.items() if known == kind), str(kind))


def decimal(precision: int, scale: int) -> pa.DataType:
    """The decimal type of this size, or text where Arrow has none so wide."""
    if precision > _MOST_DIGITS:
        return TEXT
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def numeric(precision: int, scale: int) -> pa.DataType:
    """`decimal` for a source's type, whose scale may be negative or exceed its precision."""
    return decimal(max(precision - min(scale, 0), scale), max(scale, 0))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date32(kind))


def map_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """This type with `change` applied to every part that is not a list, struct or map."""
    if pa.types.is_map(kind):
        return pa.map_(map_leaves(kind.key_type, change), map_leaves(kind.item_type, change))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, map_leaves(field.type, change)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(map_leaves(kind.value_type, change))
    return change(kind)


def normal(kind: pa.DataType) -> pa.DataType:
    """One Arrow type for each kind of value: plain text and bytes, microseconds, and UTC."""
    return map_leaves(kind, _normal_leaf)


def _normal_leaf(kind: pa.DataType) -> pa.DataType:
    is_ = pa.types
    if is_.is_dictionary(kind):
        return normal(kind.value_type)
    if is_.is_large_string(kind) or is_.is_string_view(kind) or kind == pa.uuid():
        return TEXT
    if is_.is_large_binary(kind) or is_.is_binary_view(kind) or is_.is_fixed_size_binary(kind):
        return pa.binary()
    if is_.is_timestamp(kind):
        return TIMESTAMPTZ if kind.tz else TIMESTAMP
    if is_.is_decimal(kind):
        return numeric(kind.precision, kind.scale)
    if is_.is_time(kind):
        return pa.time64("us")
    if is_.is_duration(kind):
        return INTERVAL
    if isinstance(kind, pa.JsonType):
        return JSON
    return {pa.date64(): pa.date32(), pa.float16(): pa.float32()}.get(kind, kind) if is_.is_primitive(kind) else kind


def wider(old: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    """The narrowest type that holds every value of both, or None where some value could change."""
    is_ = pa.types
    if old == new or is_.is_null(new):
        return old
    if is_.is_null(old):
        return new
    if is_.is_list(old) and is_.is_list(new):
        item = wider(old.value_type, new.value_type)
        return None if item is None else pa.list_(item)
    if is_.is_struct(old) and is_.is_struct(new):
        fields = {field.name: field.type for field in old}
        for field in new:
            fields[field.name] = wider(fields.get(field.name, pa.null()), field.type)
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    if is_number(old) and is_number(new):
        return _wider_number(old, new)
    if old in COARSE and new == TIMESTAMP:
        return new
    return None


def _wider_number(old: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    is_ = pa.types
    if is_.is_floating(old) or is_.is_floating(new):
        exact_in_a_double = (is_.is_floating(kind) or kind.bit_width <= 32 for kind in (old, new))
        return pa.float64() if all(exact_in_a_double) else None
    if is_.is_integer(old) and is_.is_integer(new):
        if is_.is_signed_integer(old) == is_.is_signed_integer(new):
            return max(old, new, key=lambda kind: int(kind.bit_width))
        if pa.uint64() not in (old, new):
            return pa.int64()
    whole, scale = (max(pair) for pair in zip(_digits(old), _digits(new), strict=True))
    return decimal(whole + scale, scale)


def _digits(kind: pa.DataType) -> tuple[int, int]:
    """How many digits a type holds before and after the point."""
    if pa.types.is_decimal(kind):
        return kind.precision - kind.scale, kind.scale
    return _INTEGER_DIGITS[kind.bit_width] + (kind == pa.uint64()), 0
