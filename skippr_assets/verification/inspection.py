"""The checks that read a table, its companion and its tombstones. One statement counts for all of them."""

from datetime import timedelta

from skippr_assets.contract import names, types
from skippr_assets.contract.errors import counted, listing, suggestion
from skippr_assets.contract.state import now
from skippr_assets.contract.table import TableSpec
from skippr_assets.contract.values import python_rows
from skippr_assets.landing.target import Target, retrying_conflicts
from skippr_assets.verification import flow_checks
from skippr_assets.verification.layout import Layout, business_key, key_columns
from skippr_assets.verification.queries import Queries
from skippr_assets.verification.results import Result, failed, inapplicable, passed, stopped
from skippr_assets.verification.rules import RULES, Mark
from skippr_assets.warehouses.verifications import RemembersVerifications
from skippr_assets.warehouses.warehouse import Warehouse

_ROW_RULES = (
    "business_key_present",
    "business_key_unique",
    "order_token_present",
    "tombstone_key_unique",
    "no_resurrection",
    "no_outside_writes",
)


class Inspection:
    def __init__(self, warehouse: Warehouse, spec: TableSpec, layout: Layout, results: dict[str, Result]) -> None:
        self.warehouse, self.spec, self.layout, self.results = warehouse, spec, layout, results
        self.name = spec.name
        self.stored = warehouse.describe(spec.name)
        self.columns = {field.name: field.type for field in self.stored.columns or ()}
        spec = spec.remembering(self.stored.state.memory.naming) if self.stored.state else spec
        self.key = [spec.spelling(name, self.columns) or name for name in business_key(spec, self.stored)]

    def run(self, recorded: Mark | None, full: bool) -> None:
        """Without `full`, a metered warehouse may look only at what has changed."""
        if self.stored.columns is None:
            self._missing_table()
            return
        self._pass("landed", f"It is in {self.warehouse.address}.")
        self._shape()
        self._companion(recorded)
        self._rows(full)
        self._flow(full)

    def _flow(self, full: bool) -> None:
        state = self.stored.state
        if state is None or not self.layout.has_companion:
            self.results |= {
                check: inapplicable(check, self.name, "it has no companion") for check in flow_checks.CHECKS
            }
            return
        spec = self.spec.model_copy(update={"business_key": state.business_key})
        for result in flow_checks.check_flow(Target(self.warehouse, spec, state, self.stored.columns), full):
            self.results[result.check] = result

    def _missing_table(self) -> None:
        elsewhere = self.warehouse.find(self.name)
        finding = f"it is in {listing(elsewhere)}" if elsewhere else "it is not there"
        fix = "Point the writer and the config at one place." if elsewhere else "Run a sync, or correct the config."
        hint = suggestion(self.name, (name for name in self.warehouse.tables() if not name.startswith(names.PREFIX)))
        self.results["landed"] = failed(
            "landed", self.name, f"it in {self.warehouse.address}", finding, fix + hint, "location"
        )
        self._stop("landed", *RULES)

    def _shape(self) -> None:
        """What the columns alone can tell. A rule that needs a missing column is not run."""
        missing = [name for name in self.key if name not in self.columns]
        if missing or not self.key:
            finding = f"the column {listing(missing)} is missing" if missing else "no business key is known"
            self._fail("business_key_present", finding, "Set business_key to the table's key columns.")
            self._stop("business_key_present", "business_key_unique", "order_token_present", "no_resurrection")
            self._stop("business_key_present", "tombstone_table", "tombstone_key_unique")

        token = self.columns.get(names.TOKEN)
        if token is not None and token in self.layout.token_types:
            self._pass("order_token_column", f"{names.TOKEN} is {types.name(token)}.")
        else:
            self._fail("order_token_column", f"{names.TOKEN} is {'missing' if token is None else types.name(token)}")
            self._stop("order_token_column", "order_token_present", "no_resurrection")

        if "tombstone_table" in self.results:
            return
        tombstones = {field.name: field.type for field in self.stored.tombstones or ()}
        shown = [*key_columns(list(tombstones)), names.TOKEN]
        theirs = {name.lower(): tombstones.get(name) for name in shown}
        ours = {name.lower(): self.columns[name] for name in self.key}
        ours[names.TOKEN] = token if token in self.layout.token_types else tombstones.get(names.TOKEN)
        if theirs == ours and names.TOKEN in tombstones:
            self._pass("tombstone_table", f"It has the key {listing(self.key)}.")
        else:
            described = listing([f"{name} {types.name(kind)}" for name, kind in tombstones.items()], 12)
            self._fail("tombstone_table", f"it has {described}" if tombstones else "it is missing")
            self._stop("tombstone_table", "tombstone_key_unique", "no_resurrection")

    def _companion(self, recorded: Mark | None) -> None:
        state, limit = self.stored.state, self.spec.fresh_within
        if not self.layout.has_companion:
            for check in ("fresh", "watermark_holds", "no_outside_writes"):
                self.results[check] = inapplicable(check, self.name, "an observed table has no companion")
            return
        if state is None:
            self._fail("no_outside_writes", "its companion is missing", "Take it over with `skippr-assets adopt`.")
            self._stop("no_outside_writes", "fresh", "watermark_holds")
            return

        age = now() - (state.last_sync or state.committed_at)
        if limit is None:
            self.results["fresh"] = inapplicable("fresh", self.name, "fresh_within is not set")
        elif age <= limit and state.last_sync:
            self._pass("fresh", f"The last sync was {_rounded(age)} ago.", seconds_since_sync=age.total_seconds())
        else:
            finding = f"the last was {_rounded(age)} ago" if state.last_sync else "there has been none"
            fix = "See why syncs have stopped: the schedule, the deploy gate, or a failed run."
            self.results["fresh"] = failed("fresh", self.name, f"a sync within {limit}", finding, fix, "source")

        if recorded is None or recorded.table_id != state.table_id:
            reason = "Dagster has recorded no watermark since the table was created or adopted"
            self.results["watermark_holds"] = inapplicable("watermark_holds", self.name, reason)
        elif (state.watermark or "") >= recorded.watermark:
            self._pass("watermark_holds", f"It is {state.watermark}.")
        else:
            fix = "The warehouse has lost changes, as after a restore. Run `sync --rebuild`, or `adopt` the table."
            self._fail("watermark_holds", f"it fell from {recorded.watermark} to {state.watermark}", fix)

    def _rows(self, full: bool) -> None:
        """Only a whole table of ours, checked on its own key, can be remembered as verified."""
        warehouse, state = self.warehouse, self.stored.state
        is_whole = self.layout.has_companion and not any(check in self.results for check in _ROW_RULES)
        has_own_key = state is not None and self.key == list(state.business_key)
        if not (isinstance(warehouse, RemembersVerifications) and state and is_whole and has_own_key):
            self._count("TRUE")
            return
        unverified = warehouse.unverified(self.name)
        if unverified.where is None and not full:
            for check in _ROW_RULES:
                figures = {"rows": state.expected_rows} if check == "no_outside_writes" else {"offending_keys": 0}
                self._pass(check, "No row has changed since the last pass.", **figures)
            return
        self._count("TRUE" if full else unverified.where or "TRUE")
        holds = all(self.results[check].status == "passed" for check in _ROW_RULES)
        retrying_conflicts(warehouse.mark_verified)(self.name, unverified.version if holds else None)

    def _count(self, where: str) -> None:
        queries = Queries(self.warehouse, self.name, self.key, where)
        tombstones = self.stored.tombstones.names if self.stored.tombstones else []
        places = [queries.table, *([queries.tombstones] if self.results["tombstone_table"].status == "passed" else [])]
        ties = [name for name in names.TIES if name in self.columns and name in tombstones]
        rules = {
            "business_key_present": queries.null_keys(),
            "business_key_unique": queries.repeated_keys(),
            "order_token_present": self._bad_text_tokens(queries, places)
            if self.columns.get(names.TOKEN) == types.TEXT
            else queries.empty_binary_tokens(places),
            "tombstone_key_unique": queries.bad_tombstone_keys(),
            "no_resurrection": queries.resurrected(ties, self.layout.tie_is_deleted),
        }
        rules = {check: sql for check, sql in rules.items() if check not in self.results}
        counts_rows = "no_outside_writes" not in self.results
        counts = self.warehouse.query(queries.counts(rules, counts_rows)).to_pylist()[0]
        for check, sql in rules.items():
            if count := counts[check]:
                keys = python_rows(self.warehouse.query(f"SELECT * FROM ({sql}) AS offenders LIMIT 5"))
                finding = f"{count:,} {'key breaks' if count == 1 else 'keys break'} that"
                expected, fix = f"that {RULES[check].promise}", self.layout.repair
                shown = self.warehouse.legible(sql)
                self.results[check] = failed(
                    check, self.name, expected, finding, fix, keys=keys, sql=shown, figures={"offending_keys": count}
                )
            else:
                examined = (
                    f"of {counted(counts['row_count'], 'row')}" if where == "TRUE" else "written since the last pass"
                )
                self._pass(check, f"No key {examined} breaks it.", offending_keys=0)
        if counts_rows:
            rows, expected_rows = counts["row_count"], counts["expected_rows"]
            if rows == expected_rows:
                self._pass("no_outside_writes", f"It has the expected {counted(rows, 'row')}.", rows=rows)
            else:
                self._fail("no_outside_writes", f"it has {counted(rows, 'row')}, not {expected_rows:,}")

    def _bad_text_tokens(self, queries: Queries, places: list[str]) -> str:
        state = self.stored.state
        if state and state.watermark and state.token_width is None:
            return queries.short_text_tokens(places)
        return queries.bad_text_tokens(places, state.token_width if state else None)

    def _pass(self, check: str, finding: str, **figures: int | float) -> None:
        self.results[check] = passed(check, self.name, finding, **figures)

    def _fail(self, check: str, finding: str, fix: str | None = None) -> None:
        self.results[check] = failed(
            check, self.name, f"that {RULES[check].promise}", finding, fix or self.layout.repair
        )

    def _stop(self, cause: str, *checks: str) -> None:
        for check in checks:
            self.results.setdefault(check, stopped(check, self.name, self.results[cause]))


def _rounded(age: timedelta) -> timedelta:
    return timedelta(seconds=round(age.total_seconds()))
