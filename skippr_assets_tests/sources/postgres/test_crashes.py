from skippr_assets_tests.sources.postgres.crashes import survive


def test_nothing_is_lost_across_kills_and_a_restart(tmp_path):
    seen = survive(5, tmp_path)

    assert (seen["kills"], seen["restarts"]) == (5, 1)
