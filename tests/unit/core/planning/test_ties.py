"""Which tests must share a process, given how they use state."""

import pytest
from suites import Planning, case, depends

from pytest_xdepends.core.planning.ties import Reason, Use


def planned(*tests, writers="", readers="", mode="auto", **traits):
    """All of them use one piece of state."""

    def find_uses(tests):
        for number, test in enumerate(tests):
            own = test.id.rpartition("::")[2]
            if own in writers + readers:
                yield number, Use("cart", Reason("the cart", None), own in readers, own in writers, **traits)

    return Planning(*tests, same_worker=mode, sources={"find_uses": find_uses})


def chain(**last):
    return [case("a"), case("b", depends("a")), case("c", depends("b", **last)), case("d")]


def test_a_reader_is_tied_to_the_writers_upstream_but_not_to_the_tests_between():
    plan = planned(*chain(), writers="a", readers="c")
    assert (plan.ties, plan.layout.ties[0].reasons) == (["a c"], ["the cart at f.py:1"])


@pytest.mark.parametrize(("writers", "readers"), [("", "abc"), ("abc", ""), ("c", "a"), ("d", "c")])
def test_state_that_cannot_pass_along_an_edge_ties_nothing(writers, readers):
    assert planned(*chain(), writers=writers, readers=readers).ties == []


def test_a_fixtures_reader_relies_on_the_written_order():
    assert planned(*map(case, "abc"), writers="ac", readers="b", follows_order=True).ties == ["a b"]


def test_a_user_between_two_tied_tests_joins_them():
    tests = [case("a"), case("b"), case("c", depends("a"))]
    assert planned(*tests, writers="ab", readers="c").ties == ["a b c"]


def test_seen_ties_can_be_refused():
    assert planned(*chain(same_worker=False), writers="a", readers="c").ties == []
    assert planned(*chain(), writers="a", readers="c", mode="never").ties == []
    assert planned(*chain(), writers="a", readers="d", mode="never", always_ties=True).ties == ["a d"]


@pytest.mark.parametrize(("mode", "ties"), [("auto", []), ("file", ["a b"]), ("always", ["a b g.py::c"])])
def test_a_setting_can_tie_edges(mode, ties):
    assert (
        planned(case("a"), case("b", depends("a")), case("g.py::c", depends("f.py")), mode=mode).ties == ties
    )


def test_a_tie_across_the_border_of_an_isolated_test():
    isolated = case("a", depends(isolated=True))
    declared = planned(isolated, case("b", depends("a", same_worker=True)))
    assert declared.errors == [
        "f.py::a is isolated, so it cannot be tied to f.py::b by same_worker=True at f.py:1"
    ]
    seen = planned(isolated, case("b", depends("a")), writers="a", readers="b")
    assert (seen.errors, seen.ties, len(seen.warnings)) == ([], [], 1)
