"""The checks of a table's flow: whether it is moving, what it has set aside or left unmended, and its history."""

from collections.abc import Iterator

from skippr_assets.contract import names
from skippr_assets.contract.errors import command, counted, listing
from skippr_assets.contract.state import State
from skippr_assets.contract.values import python_rows
from skippr_assets.landing.keys import texts
from skippr_assets.landing.side_tables import history, set_aside
from skippr_assets.landing.target import Target
from skippr_assets.verification.results import Result, failed, inapplicable, passed

CHECKS = ("moving", "nothing_set_aside", "nothing_unmended", "privacy_holds", "history_matches")
_RECORDS_SHOWN = 10
_OF_DATABASES = ("postgres", "mysql", "mongodb")


def check_flow(target: Target, full: bool) -> Iterator[Result]:
    yield _moving(target.name, target.state)
    yield _nothing_set_aside(target)
    yield _nothing_unmended(target.name, target.state)
    yield _privacy_holds(target)
    yield _history_matches(target, full)


def departed(check: str, table: str) -> Result:
    fix = f"Bring it back or, if that is as it should be, run {command('retire', table)}. Its rows stay."
    return failed(check, table, "that its source has it", "it is gone from there", fix, "source")


def _moving(table: str, state: State) -> Result:
    if state.memory.departure == "gone":
        return departed("moving", table)
    if state.failure is None:
        return passed("moving", table, "The last sync did not fail.")
    return Result("moving", table, "failed", f"The table has stopped. {state.failure}", state.failure.boundary)


def _set_aside_records(target: Target) -> list[dict[str, str | None]]:
    """A few of them: each one's key, and its cause, which names its place."""
    rows = target.warehouse.sample(names.set_aside(target.name), _RECORDS_SHOWN)
    columns = {name: texts(rows[name]) for name in target.key} | {"cause": rows[set_aside.CAUSE].to_pylist()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _nothing_set_aside(target: Target) -> Result:
    check, count = "nothing_set_aside", target.state.set_aside
    if not count:
        if target.spec.on_bad_row == "stop":
            return inapplicable(check, target.name, "on_bad_row is stop")
        return passed(check, target.name, "No record is set aside.", set_aside=0)
    return failed(
        check,
        target.name,
        "that no record is set aside",
        f"there {'is' if count == 1 else 'are'} {counted(count, 'record')}",
        "Correct them at the source. A later change of a key clears its records.",
        "source",
        sql=f"SELECT * FROM {target.warehouse.qualified(names.set_aside(target.name))}",
        keys=_set_aside_records(target),
        figures={"set_aside": count},
    )


def _nothing_unmended(table: str, state: State) -> Result:
    check, healing = "nothing_unmended", state.memory.healing
    if state.token_scheme not in _OF_DATABASES or names.RECORD in state.business_key:
        return inapplicable(check, table, "only a table with a key and a live source is healed")
    if healing.failure:
        fix = f"Remove that cause and sync, or copy the table with {command('sync', '--resnapshot', '--table', table)}."
        return Result(check, table, "failed", f"{healing.failure}\n{fix}", "source", fix=fix)
    if unmended := healing.still_unmended(state.low_watermark):
        fix = f"See them with {command('repair', table, '--dry-run')}, and mend them with {command('repair', table)}."
        if unmended.moved_key:
            fix += " It leaves a row that may be an erased one under a new key: erase that, or repair it with --key."
        return failed(check, table, "that syncs leave no row unmended", unmended.finding, fix, "source")
    return passed(check, table, f"Its syncs have mended {counted(healing.mended, 'row')}.", mended=healing.mended)


def _privacy_holds(target: Target) -> Result:
    check, spec = "privacy_holds", target.spec
    if not (spec.exclude or spec.hash):
        return inapplicable(check, target.name, "it has neither exclude nor hash")
    if exposed := target.exposed():
        fix = f"Run {command('sync', '--table', target.name)}, and do as it says if it stops."
        finding = f"they are not applied to {listing(exposed)} yet"
        return failed(check, target.name, "that exclude and hash hold for what is stored", finding, fix, "config")
    return passed(check, target.name, "Its exclude and hash have been applied to all that is stored.")


def _history_matches(target: Target, full: bool) -> Result:
    check, warehouse = "history_matches", target.warehouse
    if not target.state.memory.history:
        return inapplicable(check, target.name, "it keeps no history yet")
    if warehouse.metered and not full:
        return inapplicable(check, target.name, "it would bill the whole history, so it needs `check --full`")
    sql = " ".join(history.disagreeing_keys(target).split("\n        "))
    count = warehouse.query(f"SELECT COUNT(*) AS n FROM ({sql}) AS offenders").column(0)[0].as_py()
    if not count:
        gaps = [str(gap) for gap in history.gaps(target)]
        told = f" History has {counted(len(gaps), 'gap')}: {listing(gaps[::-1], 3)}." if gaps else ""
        return passed(check, target.name, f"Its open versions equal the table.{told}", offending_keys=0, gaps=len(gaps))
    return failed(
        check,
        target.name,
        "that the open versions equal the table",
        f"they differ in {counted(count, 'key')}",
        f"Stop whatever else writes either. Then run {command('repair', target.name)}, "
        "or land a newer change of those keys.",
        keys=python_rows(warehouse.query(f"{sql} LIMIT 5")),
        sql=sql,
        figures={"offending_keys": count},
    )
