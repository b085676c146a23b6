import pytest

from pytest_xdepends.discover import search


@pytest.mark.parametrize("causes", ["a", "e", "h", "bg", "abh"])
def test_the_search_finds_the_tests_that_matter(causes):
    def shows(tests):
        return set(causes) <= set(tests)

    candidates = list("abcdefgh")
    assert search.fewest(candidates, shows) == list(causes)
    assert search.single(candidates, shows) == ([causes] if len(causes) == 1 else None)


def test_one_cause_among_many_costs_about_one_run_at_most():
    candidates = [str(number) for number in range(100)]
    for cause in candidates:
        tried = []

        def shows(tests, cause=cause, tried=tried):
            tried.extend(tests)
            return cause in tests

        assert search.single(candidates, shows) == [cause]
        assert len(tried) <= 105
