"""References with `*`: what one matches, and how to find that among many texts without trying all.

Texts are indexed by their words, the runs of letters and of digits. `test_*_17_ok` can match only texts
with the words `17` and `ok`, so only the texts with the rarer of the two are tried.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

_WORD = re.compile(r"[^\W\d_]+|\d+")
_LAST_CHARACTER = "\U0010ffff"
FEW = 32  # texts; trying this many is quicker than building an index
LONGEST_PART = 5  # characters of a word that are indexed for a match inside it


def compile_pattern(literal: str, pattern: str) -> re.Pattern[str]:
    """Only `*` is special, and outside brackets it crosses neither `/` nor `::`."""
    path, separator, rest = pattern.partition("::")
    if not separator:
        path, rest = "", pattern
    names, bracket, case = rest.partition("[")

    def translate(text: str, star: str) -> str:
        return star.join(map(re.escape, re.split(r"\*+", text)))

    outside = translate(path + separator + names, "(?:(?!::)[^/])*")
    return re.compile(re.escape(literal) + outside + translate(bracket + case, ".*"), re.DOTALL)


class Texts:
    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted(texts)

    def matching(self, literal: str, pattern: str) -> list[str]:
        """The texts that start with `literal` and go on like `pattern`, sorted."""
        first, *others = pattern.split("*")
        start = literal + first
        low = bisect_left(self._sorted, start)
        high = bisect_left(self._sorted, start + _LAST_CHARACTER)
        places: Sequence[int] = range(low, high)
        if len(places) > FEW:
            for candidates in self._with_words(others):
                places = min(places, candidates, key=len)
        texts = [text for text in map(self._sorted.__getitem__, places) if text.startswith(start)]
        if not texts:
            return []
        return list(filter(compile_pattern(literal, pattern).fullmatch, texts))

    def _with_words(self, pieces: Sequence[str]) -> Iterable[Sequence[int]]:
        """For each word after a star, the texts that have it. By a star it may be part of a longer one."""
        for number, piece in enumerate(pieces, 1):
            for word in _WORD.finditer(piece):
                starts_word = word.start() > 0
                ends_word = word.end() < len(piece) or number == len(pieces)
                if starts_word and ends_word:
                    yield self._by_word.get(word[0], ())
                else:
                    yield self._by_part.get(word[0][:LONGEST_PART], ())

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = defaultdict(list)
        for place, text in enumerate(self._sorted):
            for word in set(_WORD.findall(text)):
                index[word].append(place)
        return index

    @cached_property
    def _by_part(self) -> dict[str, list[int]]:
        parts = {word: _parts(word) for word in self._by_word}
        index: dict[str, list[int]] = defaultdict(list)
        for place, text in enumerate(self._sorted):
            own: set[str] = set()
            for word in _WORD.findall(text):
                own |= parts[word]
            for part in own:
                index[part].append(place)
        return index


def _parts(word: str) -> set[str]:
    return {word[start : start + size] for start in range(len(word)) for size in range(1, LONGEST_PART + 1)}
