"""Which edges a mark gives, above all where it names the test that carries it."""

import pytest
from model import lay_out, make_test
from suites import Planning, case, depends

from pytest_xdepends.graph.edges import AFTER, CLEANS_UP, ON, ON_OR_SKIPPED


def test_each_argument_gives_its_kind_of_edge():
    marks = depends("a", after="b", cleans_up="c"), depends("d", allow_skipped=True)
    plan = Planning(*map(case, "abcd"), case("e", *marks))
    assert [plan.waits("e", kind) for kind in (ON, AFTER, CLEANS_UP, ON_OR_SKIPPED)] == list("abcd")


def test_tests_that_wait_for_one_group_do_not_wait_for_each_other():
    plan = Planning(
        case("leaks", depends(after=".")),
        case("logs", depends(after=".")),
        case("file", depends(after="f.py")),
        case("work"),
        case("g.py::other"),
    )
    assert plan.waits("leaks") == plan.waits("logs")
    assert sorted(plan.waits("logs").split()) == ["file", "g.py::other", "work"]
    assert plan.waits("file") == "work"


def test_a_class_may_depend_on_its_own_tests():
    mark = depends(["login", "signup"], inherited=True)
    plan = Planning(*(case(f"C::{name}", mark) for name in ("shop", "signup", "login")))
    assert (plan.waits("C::shop"), plan.waits("C::login"), plan.waits("C::signup")) == (
        "C::signup C::login",
        "",
        "",
    )
    assert not plan.errors and not plan.warnings


def test_a_mark_that_names_only_its_own_tests_warns_once():
    mark = depends(".", inherited=True)
    (warning,) = Planning(case("a", mark), case("b", mark)).warnings
    assert "makes none of them wait" in warning
    plan = Planning(case("a", mark), case("b", mark), case("g.py::work"))
    assert (plan.waits("a"), plan.waits("b"), plan.warnings) == ("g.py::work", "g.py::work", [])


def test_a_test_that_names_only_itself_is_a_cycle():
    mark = depends("a")
    (error, *_) = Planning(case("a", mark, n=1), case("a", mark, n=2)).errors
    assert error.startswith("dependency cycle: a[1] -> a[1]")


def test_a_cleanup_is_ordered_by_the_mark_of_its_module_but_never_blocked():
    module = depends("g.py::up", inherited=True)
    plan = Planning(case("g.py::up"), case("a", module), case("stop", module, depends(cleans_up="a")))
    assert (plan.waits("stop", ON), plan.waits("stop", AFTER)) == ("", "g.py::up")


def test_a_cleanup_is_in_no_group():
    plan = Planning(
        case("start"),
        case("stop", depends(cleans_up="start")),
        case("g.py::use", depends("f.py", "f.py::st*")),
    )
    assert (plan.waits("g.py::use"), plan.order) == ("start", "start g.py::use stop")


def test_a_custom_name_that_hides_a_test_warns():
    plan = Planning(
        case("a"), case("b", depends(name="a")), case("c", depends("a", name="c")), case("d", depends("c"))
    )
    assert (plan.waits("c"), plan.waits("d")) == ("b", "c")
    assert plan.warnings == ["'a' is the custom name of f.py::b, which hides f.py::a"]


@pytest.mark.parametrize(
    ("choices", "ties"),
    [([True], ["a b"]), ([False], []), ([False, True], ["a b"]), ([True, False], ["a b"]), ([None], [])],
)
def test_a_mark_that_ties_outranks_one_that_unties(choices, ties):
    assert Planning(case("a"), case("b", *(depends("a", same_worker=one) for one in choices))).ties == ties


def test_a_group_leaves_out_the_asking_tests_cases():
    tests = [make_test(f"f.py::last[{case}]", on=["f.py"]) for case in "12"] + [make_test("f.py::a")]
    layout, problems = lay_out(tests)
    assert (layout.batch, problems.errors) == ([1, 2, 2], [])


def test_groups_and_cleanups_keep_the_graph_linear():
    tests = [make_test(f"b.py::t{number}", on=["a.py"]) for number in range(2000)]
    tests += [make_test(f"a.py::t{number}") for number in range(2000)]
    tests += [make_test(f"c.py::t{number}", cleans_up=[f"a.py::t{number}"]) for number in range(2000)]
    assert sum(map(len, lay_out(tests)[0].edges)) < 5 * len(tests)
