import hmac
from datetime import date
from decimal import Decimal

import pytest

from skippr_assets.contract import names
from skippr_assets.contract.errors import Refused
from skippr_assets_tests.kit import Table, delete, insert, update


@pytest.fixture(autouse=True)
def salt(monkeypatch):
    monkeypatch.setenv("SKIPPR_HASH_SALT", "pepper")


def hashed(text):
    return hmac.digest(b"pepper", text.encode(), "sha256").hex()


def test_excluded_and_hashed_values_never_reach_the_warehouse(warehouse):
    table = Table(warehouse, "people", ["email"], exclude="card", hash=["email", "phone"])
    table.apply(insert(email="a@x", phone=555, card="4111", token=1), insert(email="b@x", phone=None, card="", token=2))
    table.apply(update(email="c@x", phone=555, token=3, previous={"email": "a@x"}), delete(email="b@x", token=4))

    assert table.rows() == [{"email": hashed("c@x"), "phone": hashed("555")}]
    assert table.tombstones() == sorted([hashed("a@x"), hashed("b@x")])


def test_a_refusal_does_not_show_a_hashed_key(warehouse):
    table = Table(warehouse, "people", ["email"], hash="email", columns={"age": "bigint"})

    with pytest.raises(Refused, match='"age" is declared as bigint') as refusal:
        table.land({"email": ["a@x"], "age": ["old"]})
    assert "a@x" not in str(refusal.value)


def test_a_changed_salt_or_a_misspelt_column_is_refused(warehouse, monkeypatch):
    with pytest.raises(Refused, match='names "emial"'):
        Table(warehouse, "people", hash="emial").land({"id": [1], "email": ["a@x"]})

    table = Table(warehouse, "people", hash="email")
    table.land({"id": [1], "email": ["a@x"]})
    monkeypatch.setenv("SKIPPR_HASH_SALT", "another")
    with pytest.raises(Refused, match="salt has changed"):
        table.land({"id": [1], "email": ["a@x"]})


def test_declared_types_convert_exactly_or_refuse(warehouse):
    table = Table(warehouse, "orders", columns={"total": "decimal(8,2)", "day": "date", "zip": "text"})
    table.land({"id": [1], "total": [19.9], "day": ["2026-01-02"], "zip": [123]})
    assert table.rows() == [{"id": 1, "total": Decimal("19.90"), "day": date(2026, 1, 2), "zip": "123"}]

    with pytest.raises(Refused, match=r"decimal\(8,2\).*key id=2"):
        table.land({"id": [2], "total": [0.125]})


def test_loaded_at_moves_only_for_rows_that_were_written(warehouse):
    table = Table(warehouse, "orders", loaded_at=True)
    first = table.apply(insert(id=1, token=1), insert(id=2, token=2)).state
    second = table.apply(insert(id=1, token=1), update(id=2, token=3)).state

    assert [row[names.LOADED_AT] for row in table.rows()] == [first.committed_at, second.committed_at]


@pytest.mark.parametrize(
    ("rule", "marks"),
    [("gone", [False, True]), ("gone", [None, date(2026, 1, 1)]), ({"column": "gone", "value": "D"}, ["u", "d"])],
)
def test_delete_when(warehouse, rule, marks):
    table = Table(warehouse, "orders", delete_when=rule)
    table.land({"id": [1, 2], "gone": marks})

    assert ([row["id"] for row in table.rows()], table.tombstones()) == ([1], [2])
