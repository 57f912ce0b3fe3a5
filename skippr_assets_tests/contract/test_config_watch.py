"""A process whose config is older than a table's options."""

from dataclasses import replace

import pytest

from skippr_assets.contract.errors import ConfigError
from skippr_assets.contract.memory import Memory
from skippr_assets.contract.state import State
from skippr_assets.contract.table import TableSpec
from skippr_assets.landing.ownership import ConfigWatch

OPEN = State(("id",), watermark="1")
PRIVATE = replace(OPEN, memory=Memory(exclude=("ssn",)))


def test_it_stays_outdated_after_a_reset_and_for_new_tables_but_not_for_others():
    watch = ConfigWatch()
    watch.notice(TableSpec(name="people"), OPEN)
    watch.notice(TableSpec(name="people"), PRIVATE)

    for table in ("people", "new"):
        with pytest.raises(ConfigError, match='given people exclude of "ssn"'):
            watch.refuse_outdated(TableSpec(name=table), None)
    watch.refuse_outdated(TableSpec(name="orders"), OPEN)


@pytest.mark.parametrize(("exclude", "states"), [((), [PRIVATE, PRIVATE, OPEN]), (("ssn",), [OPEN, OPEN, PRIVATE])])
def test_a_process_may_apply_its_own_config(exclude, states):
    watch = ConfigWatch()
    for state in states:
        watch.notice(TableSpec(name="people", exclude=exclude), state)

    assert not watch.is_outdated("people")
