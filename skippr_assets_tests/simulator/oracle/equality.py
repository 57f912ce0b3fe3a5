"""Rule 1: a table that claims to be current equals the source, under its options."""

from collections import Counter
from itertools import dropwhile, takewhile

from skippr_assets_tests.simulator.oracle import erasures
from skippr_assets_tests.simulator.oracle.bindings import bound_columns, moved_columns
from skippr_assets_tests.simulator.oracle.options import key_of, landed, treatments
from skippr_assets_tests.simulator.oracle.values import canonical, is_bad, shown
from skippr_assets_tests.simulator.oracle.violation import Violation


def check_options_resolve(journal, name):
    table, states = journal.now.tables[name], journal.since_claim(name)
    can_tell = journal.claims[name] and not any(state.hides_changes(name) for state in states)
    for (option, old_name), new_name in moved_columns(journal, name).items():
        is_old_option = states[0].options(name).get(option) == journal.now.options(name)[option]
        is_missing = old_name not in table.columns
        is_still_included = option == "include" and not is_missing and new_name in journal.now.options(name)[option]
        was_rebuilt_without = new_name is None and any("--rebuild" in state.event for state in journal.states)
        was_bound = bound_columns(journal, name, option)[old_name] is not None
        has_hidden = is_old_option and journal.claims[name] and was_bound
        hides_nothing = option in ("hash", "exclude") and new_name is None and not has_hidden
        is_still_hidden = option in ("hash", "exclude") and not is_missing and _is_hidden(journal, name, new_name)
        if is_still_included or is_still_hidden or hides_nothing or (was_rebuilt_without and option != "where"):
            continue
        if is_missing or table.matching is None or (new_name and can_tell and is_old_option):
            detail = f"{name}: {option} names {old_name}, which is now {new_name or 'dropped'}."
            raise Violation(1, f"a table goes on though `{option}` has lost its column", detail)


def check_rows(journal, name, stored_rows):
    table, options = journal.now.tables[name], journal.now.options(name)
    landing = treatments(table, options)
    names = {column: table.name_of(column) for column in landing}
    key = key_of(table, options)

    def key_in_warehouse(row):
        return tuple(landing[column](row[column]) for column in key if column in landing)

    excused = {key_in_warehouse(row) for row in table.rows if _is_excused(journal, name, row)}
    expected = Counter(
        tuple((names[column], value) for column, value in landed(row, landing).items())
        for row in table.matching
        if key_in_warehouse(row) not in excused
    )
    stored = Counter(
        tuple((column, canonical(row.get(column))) for column in names.values())
        for row in stored_rows
        if tuple(canonical(row.get(names[column])) for column in key if column in landing) not in excused
    )
    missing, extra = expected - stored, Counter() if options.get("append") else stored - expected
    if missing or extra:
        kind = "rows differ" if missing and extra else "rows are missing" if missing else "rows are left over"
        detail = f"{name} lacks {shown([*map(dict, missing)])}\nand should not hold {shown([*map(dict, extra)])}"
        raise Violation(1, kind, detail)
    if not options.get("append"):  # whose records keep their old values
        _check_other_columns_are_null(
            name, stored_rows, [*names.values(), *["document"] * journal.source.has_documents]
        )


def check_gone(journal, name, state, contents):
    """A table that has left the source says so, and keeps its rows."""
    if state != "gone":
        raise Violation(1, "a table that left the source is not `gone`", f"{name} has the state {state}.")
    if name in contents and _may_have_later_changes(journal, name):
        return
    always_had_rows = all(state.tables[name].matching for state in journal.since_claim(name) if name in state.tables)
    may_be_empty = any(name in erasure.tables for erasure in journal.erasures) or any(
        is_bad(row) for row in journal.since_claim(name)[0].tables[name].rows
    )
    if name not in contents or (always_had_rows and not may_be_empty and not contents[name]):
        raise Violation(1, "a table that left the source lost its rows", name)
    states = journal.since_claim(name)
    last = list(takewhile(lambda state: name in state.tables, states))[-1].tables[name]
    is_told = states[0].options(name).get("history") and not contents.get(f"{name}_history_gaps")
    is_plain = not may_be_empty and not any(map(is_bad, last.rows)) and last.matching is not None
    is_steady = len({str(state.options(name)) for state in states}) == 1
    # The source tests `where` by name, while the table's stays with the column that it named.
    first = states[0].tables[name]
    has_traded_names = any(last.columns.get(column, own) != own for column, own in first.columns.items())
    is_steady &= not (has_traded_names and states[0].options(name).get("where"))
    has_left_once = sum(state.replaces(name) for state in states) == 1
    if is_told and is_plain and is_steady and has_left_once and len(contents[name]) != len(last.matching):
        raise Violation(1, "a table that left the source lacks its last changes, and has no gap", name)


def _is_hidden(journal, name, column):
    table = journal.now.tables[name]
    landing = treatments(table, journal.now.options(name))
    return column is not None and landing.get(table.columns[column]) is not canonical


def _may_have_later_changes(journal, name):
    """A log that follows a table by its identity goes on after a rename, up to the next sync."""
    later = list(dropwhile(lambda state: name in state.tables, journal.since_claim(name)))
    heirs = [one for one in journal.predecessors if name in journal.earlier_names(one)]
    is_written = any(state.is_about(heir, "^(INSERT|UPDATE|DELETE|TRUNCATE)") for state in later for heir in heirs)
    return journal.source.has_identities and is_written


def _is_excused(journal, name, row):
    """A bad row may be set aside, and an erased one is for rule 4 to judge."""
    own = [erasure for erasure in journal.erasures if name in erasure.tables and erasures.covers(erasure, row)]
    return is_bad(row) or not all(erasures.must_be_back(journal, erasure) for erasure in own)


def _check_other_columns_are_null(name, stored_rows, landing_names):
    for row in stored_rows:
        for column, value in row.items():
            if value is not None and column not in landing_names and not column.startswith("_skippr_"):
                raise Violation(1, "a column that should not land holds values", f"{name}.{column}: {shown(value)}")
