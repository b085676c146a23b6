"""The serial order, and what a selection keeps of it."""

from model import lay_out, make_test
from suites import Planning, case, depends, name

from pytest_xdepends.graph.edges import ORDER
from pytest_xdepends.graph.features import Ordering
from pytest_xdepends.graph.order import place_among


def test_a_file_moves_as_a_whole_ahead_of_the_first_that_needs_it():
    tests = [
        case("a.py::1"),
        case("a.py::2", depends("b.py::4")),
        *map(case, ["b.py::3", "b.py::4", "c.py::5"]),
    ]
    assert [test[-1] for test in Planning(*tests).names] == list("34125")


def test_strict_batches_go_by_depth():
    tests = [case("a"), case("b", depends("a")), case("c")]
    assert (Planning(*tests).order, Planning(*tests, strict_batches=True).order) == ("a b c", "a c b")


def test_an_order_holds_through_tests_that_do_not_run():
    tests = [case("c", depends(after="b")), case("b", depends(after="a")), case("a"), case("free")]
    plan = Planning(*tests, select="a c free")
    assert (plan.order, plan.waits("c", ORDER), plan.waits("free")) == ("a c free", "a", "")


def test_a_cleanup_waits_through_a_test_that_does_not_run():
    tests = [case("up"), case("down", depends(cleans_up="up")), case("middle", depends("up"))]
    plan = Planning(*tests, case("last", depends(after="middle")), select="up last")
    assert (plan.order, plan.waits("down")) == ("up last down", "up last")


def test_a_dependency_outranks_in_order():
    module = depends(in_order=True, inherited=True)
    plan = Planning(case("a", module, depends("c")), case("b", module), case("c", module))
    assert (plan.order, plan.waits("b"), plan.waits("c"), plan.errors) == ("c a b", "a", "", [])


def test_another_plugins_order_gives_way_only_where_it_makes_a_cycle():
    def planned(*marks):
        orderings = {"find_orderings": lambda tests: [Ordering([1, 2], [0, 3], "order(1)")]}
        return Planning(case("a"), case("b", *marks), case("c"), case("d"), sources=orderings)

    assert (planned().order, planned().waits("a")) == ("b c a d", "b c")
    plan = planned(depends("a"))
    assert (plan.waits("a"), plan.waits("d"), plan.errors) == ("", "b c", [])


def test_pulled_in_tests_go_beside_those_of_their_file_or_folder():
    selected = [case("z/b.py::2"), case("z/b.py::4"), case("y/a.py::1")]
    added = [case("z/b.py::5"), case("x.py::1"), case("z/c.py::1"), case("z/b.py::3")]
    placed = place_among(selected, added, lambda test: int(test.id[-1]))
    assert (
        " ".join(map(name, placed)) == "z/b.py::2 z/b.py::3 z/b.py::4 z/b.py::5 z/c.py::1 y/a.py::1 x.py::1"
    )
    assert place_among(selected, [], len) == selected


def test_a_deep_chain_written_backwards():
    tests = [make_test(f"f.py::t{number}", on=[f"t{number + 1}"] * (number < 4999)) for number in range(5000)]
    layout, _ = lay_out(tests)
    assert (layout.tests, layout.batch) == (tests[::-1], list(range(1, 5001)))


def test_files_that_need_each_other_are_entered_no_more_than_they_must_be():
    tests = [make_test(f"a.py::t{number}", on=[f"b.py::t{number}"]) for number in range(3)]
    tests += [make_test(f"b.py::t{number}", on=["a.py::t0"] * (number == 3)) for number in range(4)]
    assert "".join(test.id[0] for test in lay_out(tests)[0].tests) == "bbbaaab"
