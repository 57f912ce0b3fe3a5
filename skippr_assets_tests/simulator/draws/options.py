"""A table's options, and changes of them."""

import json

from skippr_assets_tests.simulator.draws.model import INTEGERS, TEXTS
from skippr_assets_tests.simulator.oracle.spelling import RENAME
from skippr_assets_tests.simulator.script import Step


def first_options(model, table):
    if "discover" not in model.features:
        yield Step("set", f"tables.{table.name} {{}}")
    if table.is_append:
        yield setting(table, "append", True)
    elif not model.source.is_database:
        yield _naming(table, "business_key", [table.id])
    elif table.code and model.draws("business_key"):
        yield _naming(table, "business_key", [table.code])
    if not table.is_append and model.draws("history", 0.85):
        yield setting(table, "history", True)
    if model.draws("set_aside"):
        yield setting(table, "on_bad_row", "set_aside")
    if model.draws("schema_changes"):
        yield setting(table, "schema_changes", "stop")
    for option in (where, hash, exclude, include, columns):
        if model.draws(option.__name__):
            yield from option(model, table)
    if model.draws("change_feed", 0.8):
        yield setting(table, "change_feed", True)


def where(model, table):
    column = model.pick(column for column in table.values if column.type in (*INTEGERS, "text", "wide_text"))
    if column and "columns" not in column.options:  # a number that is declared as text has no remainder
        test = f"% {model.pick([2, 3])} <> 0" if column.type in INTEGERS else f"LIKE '%{model.pick('ab')}'"
        yield _naming(table, "where", [column], f"{column.name} {test}")


def hash(model, table):
    keys = [table.id] if table.primary_key == [table.id] and table.id.type in INTEGERS and model.chance(0.3) else []
    if chosen := keys or _plain_text(model, table):
        yield _naming(table, "hash", chosen)


def exclude(model, table):
    if chosen := _plain_text(model, table):
        yield _naming(table, "exclude", chosen)


def include(model, table):
    if not any("exclude" in column.options for column in table.columns):
        yield _naming(table, "include", [table.id, *(column for column in table.values if model.chance(0.6))])


def columns(model, table):
    if column := model.pick(column for column in table.values if column.type in INTEGERS and not column.options):
        yield _naming(table, "columns", [column], {column.name: model.pick(["bigint", "text"])})


def change_option(model, table):
    match model.pick(["history", "on_bad_row", "where", "where", "remove"]):
        case "history" if not table.is_append:
            yield setting(table, "history", model.chance(0.7))
        case "on_bad_row":
            yield setting(table, "on_bad_row", model.pick(["stop", "set_aside"]))
        case "where":
            yield from where(model, table)
        case "remove" if model.source.is_database:
            in_use = {option for column in table.values for option in column.options}
            if option := model.pick(sorted(in_use)):
                yield _naming(table, option, [])


def change_feed(model, table):
    yield setting(table, "change_feed", model.chance(0.7))


def naming(model, table):
    yield Step("set", f"defaults.naming {model.pick(['snake_case', 'snake_case', 'false'])}")


def rename(model, table):
    yield Step("set", f"defaults.rename {json.dumps(RENAME if model.chance(0.7) else {})}")


def layout(model, table):
    """It may be taken up late, and is then kept."""
    yield Step("set", f"layout {model.extras.setdefault('layout', model.pick(['fivetran', 'airbyte']))}")


def later_privacy(model, table):
    """It takes an earlier entry's place, which files cannot make up for without a rebuild."""
    option, in_use = model.pick([hash, exclude]), {option for column in table.columns for option in column.options}
    if "include" not in in_use and (model.source.is_database or option.__name__ not in in_use):
        is_tighter = model.is_followed and not in_use & {"hash", "exclude"}
        yield from (step._replace(verb="overtake") if is_tighter else step for step in option(model, table))


def setting(table, option, value):
    return Step("set", f"tables.{table.name}.{option} {json.dumps(value)}")


def _naming(table, option, chosen, value=None):
    for column in table.columns:
        column.options = column.options | {option} if column in chosen else column.options - {option}
    return setting(table, option, value or [column.name for column in chosen] or None)


def _plain_text(model, table):
    column = model.pick(one for one in table.values if one.type in TEXTS and not one.options - {"where"})
    return [column] if column else []


MOVES = [change_option, change_feed, naming, rename, layout, later_privacy]
