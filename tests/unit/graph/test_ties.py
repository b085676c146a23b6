"""Which tests must share a process, given how they use state."""

import pytest
from suites import Planning, case, depends

from pytest_xdepends.graph.plan import CAUTIOUS, SEEN
from pytest_xdepends.graph.shared_state import Reason, Use


def planned(*tests, writers="", readers="", mode="auto", is_cautious=False, **traits):
    """All of them use one piece of state."""

    def find_uses(tests, related, settled):
        for number, test in enumerate(tests):
            own = test.id.rpartition("::")[2]
            if own in writers + readers:
                yield (
                    number,
                    Use(
                        "cart",
                        Reason("the cart", None, is_cautious=is_cautious),
                        own in readers,
                        own in writers,
                        **traits,
                    ),
                )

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
    assert planned(*map(case, "abc"), writers="b", readers="ac", follows_order=True).ties == ["b c"]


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


def test_a_later_user_of_the_same_file_joins_even_with_a_tie_of_its_own():
    tests = [case("a"), case("b", depends("a")), case("c"), case("d", depends("c")), case("g.py::e")]
    assert planned(*tests, writers="ac", readers="bde").ties == ["a b c d"]


def test_a_write_in_another_files_tie_does_not_merge_ties_that_only_read():
    writing = [case("e.py::a"), case("e.py::b", depends("a"))]
    reading = [case("c"), case("d", depends("c", same_worker=True)), case("e")]
    assert planned(*writing, *reading, writers="a", readers="bcde").ties == ["e.py::a e.py::b", "c d"]


def test_an_object_that_is_only_handed_over_ties_nothing_but_draws_later_users_into_a_tie():
    def ties(**mark):
        tests = [case("a"), case("b", depends("a", **mark)), case("c")]
        return planned(*tests, writers="abc", readers="abc", is_cautious=True, only_joins=True).ties

    assert (ties(), ties(same_worker=True)) == ([], ["a b c"])


@pytest.mark.parametrize(("is_cautious", "ties"), [(True, ["a b", "c d"]), (False, ["a b c d"])])
def test_scenarios_are_merged_only_for_a_write_that_was_seen(is_cautious, ties):
    one, other = (depends(steps=True, inherited=True) for _ in range(2))
    tests = [case("a", one), case("b", one), case("c", other), case("d", other)]
    assert planned(*tests, writers="abcd", readers="abcd", is_cautious=is_cautious).ties == ties


def test_a_tie_knows_what_is_left_of_it_without_the_caution():
    def ties(mode):
        tests = chain(same_worker=True)
        return planned(*tests, writers="abc", readers="abc", is_cautious=True, mode=mode).layout.ties

    assert [(tie.tests, tie.kind, tie.seen_parts) for tie in ties("auto")] == [
        ([0, 1, 2], CAUTIOUS, [[1, 2]])
    ]
    assert [(tie.tests, tie.kind) for tie in ties("seen")] == [([1, 2], SEEN)]


def test_steps_tie_their_own_steps_and_not_the_other_edges_of_their_mark():
    marks = {name: depends("migrate", steps=True, inherited=True) for name in "AB"}
    steps = [case(f"{name}::{step}", mark) for name, mark in marks.items() for step in "12"]
    assert planned(case("migrate"), *steps).ties == ["A::1 A::2", "B::1 B::2"]


@pytest.mark.parametrize("word", ["in_order", "same_worker"])
def test_each_value_of_a_wide_parameter_is_a_tie_of_its_own(word):
    def plan(*others, **more):
        mark = depends(inherited=True, **{word: True}, **more)
        tests = [case(name, mark, wide=["size"], size=size) for size in "sm" for name in "ab"]
        return planned(*(case(name, mark) for name in others), *tests)

    assert (plan().ties, plan().waits("a[m]")) == (["a[s] b[s]", "a[m] b[m]"], "")
    assert plan("setup").ties == ["setup a[s] b[s] a[m] b[m]"]
    assert plan(per=[]).ties == ["a[s] b[s] a[m] b[m]"]
