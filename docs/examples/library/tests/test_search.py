import library
import pytest

WORDS = ["birds", "bread", "clocks", "ferns", "kites", "maps", "rivers", "stars", "tides"]


@pytest.mark.parametrize("word", WORDS)
def test_search(word):
    assert library.search(word) == [f"The Book of {word.title()}"]
