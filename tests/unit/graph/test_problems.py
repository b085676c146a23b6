"""The errors and warnings of a plan, and the tests that they block."""

import pytest
from suites import HERE, Planning, case, depends

from pytest_xdepends.graph.problems import MOST_PROBLEMS, Problem, abridged


def test_a_cycle_is_drawn_and_blocks_only_its_own_tests():
    plan = Planning(
        case("a", depends("b")), case("b", depends(after="a")), case("c", depends("a")), case("d")
    )
    assert plan.errors == [
        "dependency cycle: a -> b -> a\n"
        "  f.py:1: f.py::a depends on\n"
        "  f.py:1: f.py::b runs after\n"
        "  f.py:1: f.py::a\n"
        "1 other test depends on this cycle."
    ]
    assert sorted(plan.blocks) == ["a", "b"]


def test_a_long_cycle_is_abridged():
    (error,) = Planning(*(case(f"t{n}", depends(f"t{(n + 1) % 1000}")) for n in range(1000))).errors
    assert "(988 more)" in error and len(error.splitlines()) < 20


def test_a_cleanup_counts_in_a_cycle():
    (error,) = Planning(
        case("a"), case("stop", depends(cleans_up="a")), case("c", depends("a", after="stop"))
    ).errors
    assert error.startswith("dependency cycle: stop -> c -> stop")


def test_problems_count_only_where_they_touch_the_selection():
    tests = [
        case("loop", depends("loop")),
        case("bad", depends("nothing", alone=3)),
        case("d"),
        case("e", depends("d")),
    ]
    assert Planning(*tests, select="e").errors == []
    assert len(Planning(*tests).errors) == 3


def misspelt(**options):
    mark = depends("migrat")
    return Planning(case("g.py::migrate"), case("a", mark, n=1), case("a", mark, n=2), **options)


def test_a_missing_reference_is_one_error_with_the_closest_names():
    (error,) = misspelt().errors
    assert error.startswith("'migrat' matches no test (named by f.py::a)\nClosest names: g.py::migrate\n")
    assert misspelt().blocks["a[2]"].cause.failure


@pytest.mark.parametrize("action", ["skip", "fail"])
def test_a_missing_reference_can_block_instead(action):
    plan = misspelt(missing_action=action)
    assert (plan.errors, plan.blocks["a[1]"].action, str(plan.blocks["a[1]"])) == (
        [],
        action,
        "blocked by migrat (not found)",
    )
    assert plan.advice == ["'migrat' matches no test. Did you mean g.py::migrate?"]


def test_a_missing_reference_can_be_ignored():
    plan = misspelt(missing_action="run")
    assert (plan.errors, plan.blocks, plan.advice) == ([], {}, [])


def test_a_long_list_of_problems_is_cut_and_counted():
    problems = [Problem(HERE, f"problem {n}\ndetails") for n in range(100)]
    shown = abridged(problems + problems, "error")
    assert shown[:-1] == problems[:MOST_PROBLEMS]
    assert shown[-1].message == "90 more errors, of which this is the first: problem 10"
