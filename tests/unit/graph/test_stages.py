"""Stages and retries, as the edges that they become."""

import pytest
from suites import Planning, case, depends, earlier

from pytest_xdepends.graph.edges import STAGE, WAITS
from pytest_xdepends.graph.features import Stages
from pytest_xdepends.graph.plan import Retry
from pytest_xdepends.graph.results import Cause

ORDER = ["smoke", "api", "e2e"]


def staged(*tests, broken=(), **options):
    """A test or file is in the stage that its name starts with."""

    def stage_of(text):
        return next((stage for stage in ORDER if text.startswith(stage)), "")

    stages = Stages(ORDER, lambda test: stage_of(test.id), lambda path: [stage_of(path)], broken)
    return Planning(*tests, sources={"stages": stages}, **options)


def test_a_stage_waits_for_all_earlier_ones_even_past_an_empty_one():
    plan = staged(case("e2e.py::c"), case("free"), case("smoke.py::a"))
    assert (plan.waits("e2e.py::c", STAGE), plan.waits("free")) == ("smoke.py::a", "")


def test_a_cleanup_is_in_no_stage():
    plan = staged(
        case("smoke.py::a"),
        case("smoke.py::stop", depends(cleans_up="a")),
        case("api.py::b", depends("smoke.py")),
    )
    assert plan.order == "smoke.py::a api.py::b smoke.py::stop"


def test_a_prerequisite_in_a_later_stage_is_a_cycle():
    (error,) = staged(case("smoke.py::a", depends("api.py")), case("api.py::b")).errors
    assert "api.py::b is in a later stage than" in error


def test_a_file_that_fails_to_import_holds_the_next_stage():
    plan = staged(case("api.py::b"), broken=[Cause("smoke.py", "collection error", True)])
    assert plan.absent_causes("api.py::b") == ["smoke.py (collection error)"]


ROOT = Cause("root.py::r", "failed", True)


@pytest.mark.parametrize(
    ("resumed", "causes"),
    [
        (earlier("smoke.py::old", "failed", stage="smoke"), ["smoke.py::old (failed)"]),
        (earlier("smoke_old.py", "error"), ["smoke_old.py (error)"]),
        (earlier("smoke.py::a", "failed", stage="smoke") | earlier("smoke.py", "error"), []),
        (earlier("smoke.py::old", "skipped", stage="smoke"), []),
        (earlier("smoke.py::old", "blocked", cause=ROOT, stage="smoke"), [str(ROOT)]),
        (earlier("smoke.py::old", "blocked", cause=ROOT, stage="smoke") | earlier(ROOT.id), []),
    ],
    ids=["failed", "broken file", "tried again", "skipped", "blocked", "its cause is mended"],
)
def test_a_recorded_failure_holds_the_next_stage_until_it_is_tried_again(resumed, causes):
    assert (
        staged(case("smoke.py::a"), case("api.py::b"), resumed=resumed).absent_causes("api.py::b") == causes
    )


def test_what_waits_for_a_step_that_may_be_retried_waits_for_the_last_step():
    mark = depends(steps=True, retries=2, inherited=True)
    plan = Planning(case("C::a", mark), case("C::b", mark), case("outside", depends("C::a")), case("free"))
    assert (plan.layout.retries, plan.waits("outside", WAITS), plan.waits("free")) == (
        [Retry([0, 1], 2)],
        "C::b",
        "",
    )
