"""Which step of a scenario comes before which."""

from suites import Planning, case, depends

from pytest_xdepends.graph.edges import AFTER, ON, ON_OR_SKIPPED
from pytest_xdepends.graph.pairing import scenarios_by_value


def steps(**kwargs):
    return depends(steps=True, inherited=True, **kwargs)


def shop(mark, wide=("region",)):
    middle = [
        case(name, mark, wide=wide, region=region) for region in ("eu", "us") for name in ("add", "pay")
    ]
    return [case("setup", mark), *middle, case("report", mark)]


def test_each_step_requires_the_one_before_and_all_are_tied():
    mark = steps()
    plan = Planning(*(case(name, mark) for name in "abc"), select="c")
    assert (plan.order, plan.waits("c", ON), plan.waits("b", ON), plan.ties) == ("a b c", "b", "a", ["a b c"])


def test_each_value_of_a_wide_parameter_is_a_scenario():
    tests = shop(steps())
    plan = Planning(*tests)
    assert [plan.waits(step) for step in ("add[us]", "pay[us]", "report")] == [
        "setup",
        "setup add[us]",
        "setup pay[eu] pay[us]",
    ]
    assert scenarios_by_value(tests) == [[0, 1, 2, 3, 4, 5]]


def test_a_narrow_parameter_splits_scenarios_only_if_per_names_it():
    assert Planning(*shop(steps(), wide=())).waits("add[us]") == "pay[eu]"
    assert Planning(*shop(steps(per="region"), wide=())).waits("add[us]") == "setup"


def test_an_empty_per_makes_one_scenario():
    tests = shop(steps(per=[]))
    assert (Planning(*tests).waits("add[us]"), scenarios_by_value(tests)) == ("pay[eu]", [])


def test_a_cleanup_among_steps_is_no_step_and_runs_last():
    mark = steps()
    plan = Planning(case("start", mark), case("stop", mark, depends(cleans_up="start")), case("use", mark))
    assert (plan.order, plan.waits("use"), plan.waits("stop", ON), plan.waits("stop", AFTER)) == (
        "start use stop",
        "start",
        "",
        "start",
    )


def test_steps_may_allow_skips_and_may_spread():
    mark = steps(allow_skipped=True, same_worker=False)
    plan = Planning(case("a", mark), case("b", mark))
    assert (plan.waits("b", ON_OR_SKIPPED), plan.ties) == ("a", [])
