"""Rules 6 and 10 to 12: keys, growth, exact values and names."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from skippr_assets.contract import names, types
from skippr_assets.contract.errors import Refused
from skippr_assets_tests.kit import Table, delete, insert, update

VALUES = {
    "big": pa.array([2**63 - 1, None, -(2**63)]),
    "unsigned": pa.array([2**64 - 1, None, 0], pa.uint64()),
    "money": pa.array([Decimal("12345678901234567890.123456789"), None, Decimal("-0.000000001")]),
    "ratio": pa.array([0.1, None, 3.14e-100]),
    "text": pa.array(["007", None, ""]),
    "raw": pa.array([b"\x00\xff", None, b""]),
    "flag": pa.array([True, None, False]),
    "day": pa.array([date(1, 1, 1), None, date(9999, 12, 31)]),
    "clock": pa.array([time(23, 59, 59, 999999), None, time(0)]),
    "local": pa.array([datetime(1969, 12, 31, 23, 59, 59, 999999), None, datetime(2026, 3, 29, 2, 30)]),
    "instant": pa.array([datetime(2026, 1, 1, 0, 0, 0, 1, UTC), None, datetime(1900, 1, 1, tzinfo=UTC)]).cast(
        pa.timestamp("us", "Asia/Tokyo")
    ),
    "document": pa.array(['{"a":[1,2]}', None, '"text"'], pa.json_()),
    "numbers": pa.array([[1, 2], [3], []]),
    "address": pa.array([{"city": "Åre", "zip": 1}, None, {"city": None, "zip": 2}]),
}


def test_values_arrive_exactly(orders):
    frame = pa.table({"id": [2**62, 2**62 + 1, 2**62 + 2], **VALUES})
    orders.land(frame)
    assert orders.rows() == frame.to_pylist()

    assert orders.land(frame).state.changed_sequence == 1
    assert orders.rows() == frame.to_pylist()
    assert (orders.type_of("local"), orders.type_of("instant")) == (types.TIMESTAMP, types.TIMESTAMPTZ)


def test_a_null_key_or_token_refuses_the_whole_batch(orders, warehouse):
    with pytest.raises(Refused, match='orders: business key "id" is null in the test, rows 2 and 3'):
        orders.apply(insert(id=1, token=1), insert(id=None, token=2), delete(id=None, token=3))
    with pytest.raises(Refused, match="_skippr_order_token is null in the test, row 2"):
        orders.apply(insert(id=1, token=1), insert(id=2))

    assert warehouse.tables() == []


def test_columns_match_by_name_and_a_new_one_is_added_beside_a_delete_and_reinsert(orders):
    orders.apply(insert(id=1, a=1, b=2, token=1))
    orders.apply(delete(ID=1, token=2), insert(B=3, c="new", a=4, ID=1, token=3))

    assert orders.rows() == [{"id": 1, "a": 4, "b": 3, "c": "new"}]


def test_no_values_means_no_type_yet(orders):
    orders.land({})
    orders.land({"id": [1], "shipped_at": [None], "tags": [[]]})
    assert orders.rows() == [{"id": 1, "shipped_at": None, "tags": []}]

    orders.land({"id": [2], "shipped_at": [datetime(2026, 1, 1)], "tags": [[7]]})
    orders.land({"id": [3], "shipped_at": [None], "tags": [[]]})
    assert orders.rows()[1] == {"id": 2, "shipped_at": datetime(2026, 1, 1), "tags": [7]}
    assert orders.type_of("shipped_at") == types.TIMESTAMP


def test_types_widen_without_loss_in_the_table_and_its_tombstones(orders):
    orders.land({"id": pa.array([1, 2], pa.int32()), "price": [1, 2], names.MUTATION: ["insert", "delete"]})
    orders.land({"id": [2**40, 2**41], "price": [Decimal("1.75"), None], names.MUTATION: ["insert", "delete"]})

    assert orders.rows() == [{"id": 1, "price": 1}, {"id": 2**40, "price": Decimal("1.75")}]
    assert orders.tombstones() == [2, 2**41]


def test_a_struct_gains_a_field(orders):
    orders.land({"id": [1], "address": [{"city": "Åre"}]})
    orders.land({"id": [2], "address": [{"zip": 5, "city": "Ely"}]})

    assert [row["address"] for row in orders.rows()] == [{"city": "Åre", "zip": None}, {"city": "Ely", "zip": 5}]


@pytest.mark.parametrize(("value", "arrives"), [(1.75, "double"), ("7", "text"), (True, "boolean")])
def test_any_other_type_change_is_refused_before_anything_is_written(orders, value, arrives):
    orders.land({"id": [1], "n": [1]})

    with pytest.raises(
        Refused, match=rf'"n" is stored as bigint and arrives as {arrives}, in the test, row 1 \(key id=2'
    ):
        orders.land({"id": [2], "extra": [1], "n": [value]})
    assert orders.rows() == [{"id": 1, "n": 1}]


def test_whole_floats_fit_an_integer_column(orders):
    orders.land({"id": [1], "n": [1]})
    orders.land({"id": [2.0], "n": [2.0]})

    assert orders.rows() == [{"id": 1, "n": 1}, {"id": 2, "n": 2}]
    assert orders.type_of("n") == pa.int64()


def test_an_inferred_integer_becomes_a_double_only_if_every_stored_value_survives(orders):
    orders.apply(insert(id=1, rate=1, big=2**53 + 1, token=1))
    orders.apply(insert(id=2, rate=0.125, token=2), inferred=frozenset({"rate"}))
    assert [row["rate"] for row in orders.rows()] == [1, 0.125]

    with pytest.raises(Refused, match="stored values would change"):
        orders.apply(insert(id=3, big=0.5, token=3), inferred=frozenset({"big"}))


def test_declaring_text_gets_past_a_value_that_the_type_cannot_hold(orders, warehouse):
    orders.land({"id": [1], "n": [15]})
    Table(warehouse, "orders", columns={"n": "text"}).land({"id": [2], "n": ["NaN"]})

    assert [row["n"] for row in orders.rows()] == ["15", "NaN"]


def test_nanoseconds_are_refused_and_not_rounded(orders):
    orders.land({"id": [1], "at": pa.array([1000], pa.timestamp("ns"))})

    with pytest.raises(Refused, match=r"(?s)\"at\".*key id=2.*as text"):
        orders.land({"id": [2], "at": pa.array([1001], pa.timestamp("ns"))})


def test_a_decimal_too_wide_for_the_warehouse_lands_as_text(orders):
    orders.land({"id": [1], "n": pa.array([Decimal("9" * 70)], pa.decimal256(76, 0))})

    assert orders.rows() == [{"id": 1, "n": "9" * 70}]


def test_what_a_delete_holds_beside_its_key_does_not_count(orders):
    orders.apply(insert(id=1, n=1, token=1))
    orders.apply(delete(id=1, n="gone", token=2))

    assert (orders.rows(), orders.type_of("n")) == ([], pa.int64())


def test_names_and_values_are_data(warehouse):
    table = Table(warehouse, "select größe-1", ["order by", "from"])
    text = "'); DROP TABLE x; -- \" ` \\ $1 ? @a {b} \n"
    table.apply(insert(**{"order by": text, "from": "a", "it's größe": text, "stored": 1, "staged": 2}, token="a'"))
    table.apply(update(**{"order by": text, "from": "A", "rowid": 3}, token="b\\"), truncate="a'")

    assert [(row["from"], row["order by"], row["it's größe"]) for row in table.rows()] == [
        ("A", text, None),
        ("a", text, text),
    ]


@pytest.mark.parametrize("name", ["pa", "JSON", "db"])
def test_a_table_may_have_the_name_of_a_python_variable_or_of_a_kind_of_file(warehouse, name):
    table = Table(warehouse, name)
    table.apply(insert(token=1, id=1))
    table.apply(insert(token=2, id=2))

    assert table.rows() == [{"id": 1}, {"id": 2}]


def test_names_that_would_collide_are_refused(orders):
    with pytest.raises(Refused, match='"Total" and "total"'):
        orders.land({"id": [1], "Total": [1], "total": [2]})
    with pytest.raises(Refused, match="reserved"):
        orders.land({"id": [1], "_skippr_deleted": [True]})


def test_a_key_never_turns_into_text_that_could_spell_it_twice(orders, warehouse):
    orders.land({"id": [datetime(2026, 1, 1)]})

    with pytest.raises(Refused, match="more than one spelling"):
        Table(warehouse, "orders", columns={"id": "text"}).land({"id": ["2026-01-01T00:00:00"]})


def test_the_widest_decimal_takes_a_larger_scale_if_its_values_fit(orders):
    for key, scale in [(1, 1), (1, 2), (2, 2)]:
        number = pa.array([Decimal(key) + Decimal(10) ** -scale, Decimal(5)], pa.decimal128(38, scale))
        orders.land({"id": number})

    assert [row["id"] for row in orders.rows()] == [Decimal("1.01"), Decimal("1.1"), Decimal("2.01"), 5]
