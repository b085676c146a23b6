"""Which tests a selection brings with it, also when earlier runs count."""

import pytest
from suites import Planning, case, depends, earlier

from pytest_xdepends.graph.results import RULED_OUT, Cause


def suite(*ruled_out):
    tests = [
        case("db"),
        case("seed", depends("db")),
        case("early"),
        case("login", depends("seed", after="early")),
        case("order", depends("login")),
        case("drop", depends(cleans_up="db")),
    ]
    for test in tests:
        if test.id.removeprefix("f.py::") in ruled_out:
            test.out = Cause(test.id, RULED_OUT + "-k")
    return tests


@pytest.mark.parametrize(
    ("select", "options", "expected"),
    [
        ("login", {}, "db seed login drop"),
        ("drop", {}, "drop"),
        ("order seed", {"only_selected": True}, "seed order"),
        ("early", {"with_dependents": True}, "db seed early login order drop"),
        ("order", {"with_dependents": True}, "db seed login order drop"),
    ],
)
def test_what_is_pulled_in(select, options, expected):
    assert Planning(*suite(), select=select, **options).order == expected


@pytest.mark.parametrize("select", ["gone", "drop gone"])
def test_a_dependent_of_a_cleanup_pulls_in_the_setup(select):
    assert Planning(*suite(), case("gone", depends("drop")), select=select).order == "db drop gone"


def test_what_was_ruled_out_stays_out_and_blocks():
    plan = Planning(*suite("seed"), select="order")
    assert (plan.order, plan.absent_causes("login")) == ("login order", ["f.py::seed (ruled out by -k)"])
    assert Planning(*suite("drop"), select="seed").order == "db seed"


def test_the_missing_action_covers_what_was_ruled_out():
    assert Planning(*suite("seed"), select="login", missing_action="run").absent_causes("login") == []
    assert Planning(*suite("seed"), select="login", missing_action="fail").blocks["login"].action == "fail"


def test_a_group_leaves_out_what_was_ruled_out_unless_that_is_all_of_it():
    def planned(*ruled_out):
        return Planning(*suite(*ruled_out)[:3], case("g.py::use", depends("f.py")), select="g.py::use")

    plan = planned("seed")
    assert (plan.waits("g.py::use"), plan.absent_causes("g.py::use")) == ("db early", [])
    assert len(planned("db", "seed", "early").absent_causes("g.py::use")) == 3


@pytest.mark.parametrize(("action", "expected"), [("skip", "wanted"), ("run", "early wanted")])
def test_nothing_is_pulled_in_for_a_test_that_is_sure_to_be_blocked(action, expected):
    wanted = case("wanted", depends("early", "seed"))
    assert Planning(*suite("seed"), wanted, select="wanted", failed_action=action).order == expected


def test_a_recorded_pass_is_reused():
    resumed = earlier("f.py::db") | earlier("f.py::seed")
    plan = Planning(*suite(), select="order", resumed=resumed)
    assert (plan.order, plan.absent_causes("login")) == ("login order", [])


def test_a_recorded_failure_blocks_unless_it_is_selected():
    resumed = earlier("f.py::db") | earlier("f.py::seed", "failed")
    assert Planning(*suite(), select="login", resumed=resumed).absent_causes("login") == [
        "f.py::seed (failed)"
    ]
    assert Planning(*suite(), select="seed login", resumed=resumed).absent_causes("login") == []


def test_a_setup_that_was_cleaned_up_runs_again_with_all_that_was_built_on_it():
    resumed = earlier("f.py::db", cleaned_up=True) | earlier("f.py::seed")
    assert Planning(*suite(), select="login", resumed=resumed).order == "db seed login drop"


def test_work_on_an_earlier_instance_of_a_setup_is_lost():
    resumed = earlier("f.py::db", run="new", replaces=["old"]) | earlier("f.py::seed", run="old")
    assert Planning(*suite(), select="login", resumed=resumed).order == "seed login"


def test_a_recorded_pass_is_of_no_use_to_a_test_that_is_tied_to_it():
    tests = [case("a"), case("b", depends("a")), case("c", depends("b", same_worker=True))]
    assert Planning(*tests, select="c", resumed=earlier("f.py::a") | earlier("f.py::b")).order == "b c"
