"""References with `*`: which texts a pattern matches."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable

_LAST_CHARACTER = "\U0010ffff"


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
    """A sorted list of texts, to be searched by patterns."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted(texts)

    def matching(self, literal: str, pattern: str) -> list[str]:
        """Return the texts that start with `literal` and go on like `pattern`, sorted."""
        start = literal + pattern.partition("*")[0]
        low = bisect_left(self._sorted, start)
        high = bisect_left(self._sorted, start + _LAST_CHARACTER)
        if low == high:
            return []
        return list(filter(compile_pattern(literal, pattern).fullmatch, self._sorted[low:high]))
