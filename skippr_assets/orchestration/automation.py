"""The automation condition for what is built from a landed table."""

import dagster as dg


def on_rows_changed() -> dg.AutomationCondition[dg.AssetKey | dg.AssetCheckKey]:
    """Request an asset when it has never been built, or when rows upstream have changed since it was.

    A sync that changes nothing requests nothing. A change to a table whose contract is broken waits for the repair.
    """
    when = dg.AutomationCondition
    due = when.newly_missing() | when.any_deps_match(when.data_version_changed())
    # A change in the same tick as a build may have come after it, and no later sync would tell of it again.
    handled = (when.newly_requested() | when.newly_updated()) & ~due
    return (
        when.in_latest_time_window()
        & due.since(handled)
        & ~when.any_deps_missing()
        & ~when.any_deps_in_progress()
        & ~when.in_progress()
        & when.all_deps_blocking_checks_passed()
    ).with_label("on_rows_changed")
