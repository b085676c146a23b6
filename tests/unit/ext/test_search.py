import pytest

from pytest_xdepends.ext.discover.causes import fewest, sighting
from pytest_xdepends.ext.discover.trials import Span


@pytest.mark.parametrize("causes", ["a", "e", "h", "bg", "abh"])
def test_the_search_finds_the_tests_that_matter(causes):
    assert fewest(list("abcdefgh"), lambda tests: set(causes) <= set(tests)) == list(causes)


def test_a_sighting_has_what_ran_before_and_beside_a_test():
    spans = {
        "before": Span(0, 1, "gw0"),
        "victim": Span(2, 4, "gw0"),
        "ended": Span(0, 1, "gw1"),
        "overlapping": Span(3, 5, "gw1"),
        "later": Span(5, 6, "gw1"),
        "idle": Span(1, 1.5, "gw2"),
    }
    assert sighting("victim", spans)[:3] == (["before"], {"overlapping": 1, "idle": None}, ["ended", "idle"])
