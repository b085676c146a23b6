"""A rule says what a mark on its tests would say."""

import pytest
from suites import Planning, case, depends

from pytest_xdepends.graph.edges import AFTER, ON, ORDER

NAMES = ["One::a", "One::b", "Two::a", "Two::b", "g.py::c", "g.py::d"]


def planned(*rules, **options):
    return Planning(*map(case, NAMES), rules=rules, **options)


def test_edges():
    plan = planned("f.py::One depends on g.py::c", "g.py::c runs after g.py::d")
    assert (plan.waits("One::b", ON), plan.waits("Two::a"), plan.waits("g.py::c", AFTER)) == (
        "g.py::c",
        "",
        "g.py::d",
    )


def test_a_folder_may_depend_on_a_test_inside_it():
    plan = planned(". depends on g.py::d")
    assert (plan.waits("g.py::c"), plan.waits("One::a"), plan.errors) == ("g.py::d", "g.py::d", [])


@pytest.mark.parametrize(("verb", "kind"), [("runs in order", ORDER), ("runs as steps", ON)])
@pytest.mark.parametrize(
    ("subject", "ties"),
    [
        (".", ["One::a One::b Two::a Two::b", "g.py::c g.py::d"]),
        ("f.py::*", ["One::a One::b", "Two::a Two::b"]),
        ("f.py::One", ["One::a One::b"]),
    ],
)
def test_each_file_or_class_that_a_rule_names_is_a_sequence(verb, kind, subject, ties):
    plan = planned(f"{subject} {verb}")
    assert (plan.ties, plan.waits("One::b", kind), plan.waits("g.py::c")) == (ties, "One::a", "")


def test_sharing_a_worker_orders_nothing():
    plan = planned("g.py::d shares a worker with f.py::One::a")
    assert (plan.ties, plan.waits("g.py::d")) == (["One::a g.py::d"], "")


def test_locks_and_alone():
    first = planned("f.py::One::a locks db, cache", "f.py::One runs alone").layout.tests[0]
    assert [(one.locks, one.alone) for one in first.declarations] == [
        ({"db": 1, "cache": 1}, False),
        ({}, True),
    ]


@pytest.mark.parametrize(
    ("subject", "processes"),
    [("g.py", {4: 4, 5: 4}), ("f.py::*", {0: 0, 1: 0, 2: 2, 3: 2}), ("g.py::*", {4: 4, 5: 5})],
)
def test_a_file_or_class_is_isolated_as_a_whole(subject, processes):
    assert planned(f"{subject} runs isolated").layout.isolation == processes


def test_tests_with_one_custom_name_are_isolated_each_by_itself():
    tests = [case(name, depends(name="leaky")) for name in "ab"]
    assert Planning(*tests, rules=["leaky runs isolated"]).layout.isolation == {0: 0, 1: 1}


def test_a_typo_on_the_left_stops_a_whole_run_and_only_warns_in_a_part():
    (error,) = planned("f.py::Onee runs alone").errors
    assert error.startswith(
        "the rule 'f.py::Onee runs alone': 'f.py::Onee' matches no test\nClosest names: f.py::One"
    )
    plan = planned("f.py::Onee runs alone", select="g.py::c")
    assert (plan.errors, len(plan.warnings)) == ([], 1)
    assert not planned("f.py::Onee runs alone", missing_action="skip").errors


def test_a_rule_for_a_file_outside_the_run_imports_nothing():
    plan = planned("h.py::e runs alone", disk=[case("h.py::e")])
    assert (plan.disk.imported, plan.errors, plan.warnings) == (set(), [], [])
