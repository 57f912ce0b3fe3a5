"""The rule in docs/values.md: what is declared wins, a reading loses nothing, and doubt is refused."""

import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skippr_assets.contract.errors import Refused
from skippr_assets.contract.origin import Origin
from skippr_assets.formats.records.json import bare
from skippr_assets_tests.formats.kit import values
from skippr_assets_tests.formats.test_flat import cells
from skippr_assets_tests.sources.files.kit import jsonl


@pytest.mark.parametrize("never", ["0000-00-00 00:00:00", "", "1970-01-01 00:00:00", "9999-12-31", "0001-01-01"])
def test_a_time_that_stands_for_never_deletes_no_row(folder, never):
    orders = folder.load(f"id,deleted_at\n1,{never}\n2,2026-01-02 03:04:05\n", delete_when="deleted_at")

    assert (orders.rows(), orders.tombstones()) == ([{"id": 1}], [2])


def test_a_word_that_is_neither_a_flag_nor_a_time_deletes_no_row(folder):
    with pytest.raises(Refused, match="neither a flag nor a time"):
        folder.load("id,deleted_at\n1,NULL\n", delete_when="deleted_at")


def test_keys_that_are_spelt_differently_stay_apart(folder):
    assert values(folder.load("id,v\n4.1,Scope\n4.10,Terms\n")) == {"4.1": "Scope", "4.10": "Terms"}


def test_whole_keys_may_be_written_as_floats(folder):
    folder.load("id,v\n1.0,old\n2.0,old\n")

    assert values(folder.load("id,v\n1,new\n")) == {1: "new", 2: "old"}


@pytest.mark.parametrize(
    ("content", "named", "options", "expected"),
    [
        (cells("5", "NULL"), 'holds "NULL".*line 3(.|\n)*null_values', {"null_values": "NULL"}, [5, None]),
        (cells("5", "#DIV/0!"), "#DIV/0!.*line 3", {"null_values": "#DIV/0!"}, [5, None]),
        (cells("5", "NULL"), "as text", {"columns": {"v": "text"}}, ["5", "NULL"]),
        (cells("2026-03-01", "\\N"), "line 3", {"null_values": "\\N"}, [date(2026, 3, 1), None]),
        (cells("\u22127", "(9)", "3-"), "brackets", {"columns": {"v": "bigint"}}, [-7, -9, -3]),
        (cells('"27\\" or \\"28\\""'), "backslash_quotes", {"backslash_quotes": True}, ['27" or "28"']),
        (cells("1.234", separator=";"), "decimal_separator", {"decimal_separator": "."}, [Decimal("1.234")]),
        (cells("Malm\u00f6").encode("utf-16"), "--encoding", {"encoding": "utf-16"}, ["Malm\u00f6"]),
        (cells("5 \u20ac").encode("cp1252"), "line 2(.|\n)*--encoding", {"encoding": "cp1252"}, ["5 \u20ac"]),
        ('{"id":1,"v":"\u00e9"}\n'.encode("latin-1"), "--encoding", {"encoding": "latin-1"}, ["\u00e9"]),
        ("op,id,v\nd,1,a\nc,2,b\n", "Set format", {"format": "csv"}, ["a", "b"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_doubt_is_refused_until_an_option_settles_it(folder, content, named, options, expected):
    with pytest.raises(Refused, match=named):
        folder.load(content)

    assert list(values(folder.load(content, **options)).values()) == expected


def test_a_column_may_be_named_column_1(folder):
    folder.load("id,column_1\n1,old\n")

    assert folder.load("id,column_1\n1,\n").rows() == [{"id": 1, "column_1": None}]


@pytest.mark.parametrize("text", ["phone+987654321", "1e+000987654321", "0.12345678901234567890"])
def test_no_pattern_is_applied_inside_text(folder, text):
    content = f'{{"id":1,"v":{{"label":"{text}","n":0.10000000000000000001}}}}\n'

    assert folder.column(content) == [f'{{"label":"{text}","n":0.10000000000000000001}}']


def test_a_misspelt_private_column_does_not_land(folder):
    with pytest.raises(Refused, match="EMAIL_ADDRESS"):
        folder.load("id,EMAIL_ADDRESS\n1,someone@example.org\n", exclude="email_adress")


def test_a_field_may_change_its_letter_case(folder):
    assert values(folder.load(jsonl({"id": 1, "v": "a"}, {"id": 2, "V": "b"}))) == {1: "a", 2: "b"}


def test_an_object_may_be_followed_by_a_string(folder):
    folder.load(jsonl({"id": 1, "v": {"id": "u1"}}))

    assert [*map(json.loads, values(folder.load(jsonl({"id": 2, "v": "u2"}))).values())] == [{"id": "u1"}, "u2"]


@pytest.mark.parametrize(
    ("older", "newer", "options"),
    [
        ("2026-03-01 10:00:00.1234561", "2026-03-01 10:00:00.1234567", {}),
        ("0x00000000000009FF", "0x0000000000000A01", {}),
        (1767225600.25, 1767225600.5, {}),
        ("Wed, 04 Mar 2026 10:00:00 +0000", "Fri, 06 Mar 2026 09:00:00 +0000", {}),
        ("2026-03-01 10:00:00.5 UTC", "2026-03-01 10:00:01 UTC", {}),
        ("2026-03-01T11:00:00+02:00", "2026-03-01T10:00:00Z", {}),
        ("9", "10", {}),
        ("9", "10", {"columns": {"at": "bigint"}}),
        ("0000-00-00 00:00:00", "2026-03-01 10:00:00", {}),
    ],
)
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_order_by_takes_the_spellings_that_systems_write(folder, form, older, newer, options):
    for at, v in ((newer, "new"), (older, "old")):
        content = f'id,at,v\n1,"{at}",{v}\n' if form == "csv" else jsonl({"id": 1, "at": at, "v": v})
        orders = folder.load(content, order_by="at", **options)

    assert values(orders) == {1: "new"}


def test_order_by_may_name_a_nested_field(folder):
    content = jsonl({"id": 1, "meta": {"version": 10}, "v": "new"}, {"id": 1, "meta": {"version": 9}, "v": "old"})

    assert values(folder.load(content, order_by="meta.version")) == {1: "new"}


def test_a_mongodb_export_states_its_own_types(folder):
    times = {"new": "2026-03-02T10:00:00.500Z", "old": "2026-03-01T10:00:00Z"}
    content = jsonl(*({"_id": {"$oid": "65f0"}, "at": {"$date": at}, "v": v} for v, at in times.items()))

    assert values(folder.load(content, business_key="_id", order_by="at")) == {"65f0": "new"}


@pytest.mark.parametrize("start", ["id,v\n1,", '{"id":1}\n{"v":"'])
def test_a_record_past_the_limit_is_named_by_its_own_line(folder, start):
    with pytest.raises(Refused, match=r"larger than 64 MiB in .*line 2"):
        folder.read(start + "x" * 65 * 2**20 + '"}\n')


@pytest.mark.parametrize(
    "number",
    [
        "9.007199254740993E15",
        "12345678901234567e0",
        "-9007199254740993e-2",
        f"1.{'0' * 50}1",
        "1e-400",
        "1E400",
        "1.23456e-320",
    ],
)
def test_a_json_number_keeps_its_value_in_any_spelling(folder, number):
    (row,) = folder.load(f'{{"id": 1, "v": {number}, "w": [{number}, "{number}"], "far": 1e-4000}}\n').rows()

    assert Decimal(row["v"]) == Decimal(number)
    assert json.loads(row["w"], parse_float=Decimal) == [Decimal(number), number]
    assert row["far"] == "1e-4000"


@given(st.lists(st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,45})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)))
def test_the_json_parser_changes_no_number(numbers):
    lines = pa.array([f'{{"a":"1e5.{number}","v":{number}}}' for number in numbers], pa.string())

    parsed = bare(lines, Origin("a test")).text("v").to_pylist()

    assert [*map(Decimal, parsed)] == [*map(Decimal, numbers)]


def test_half_of_a_surrogate_pair_is_named(folder):
    with pytest.raises(Refused, match=r"half of a UTF-16 surrogate pair in .*line 2"):
        folder.load(jsonl({"id": 1, "v": "\U0001f600"}, {"id": 2, "v": "\ud83d"}))


@pytest.mark.parametrize("number", ["1e400", "1E400", "1e-400", "9007199254740993"])
def test_a_declared_double_rounds_no_number_whatever_its_neighbours(folder, number):
    with pytest.raises(Refused, match=r"is declared as double.*lines? 1"):
        folder.load(f'{{"id": 1, "v": {number}}}\n{{"id": 2, "v": 1e-60}}\n', columns={"v": "double"})


def test_a_later_include_warns_of_the_values_that_stay(folder, caplog):
    folder.load(jsonl({"id": 1, "ssn": "a", "n": 1}))
    orders = folder.load(jsonl({"id": 1, "ssn": "b", "n": 2}), include=["n"])

    assert orders.rows() == [{"id": 1, "ssn": "a", "n": 2}] and "include leaves out ssn" in caplog.text
