"""Finding the few tests that make a difference, with few experiments. It knows nothing of pytest.

`shows(tests)` runs some of the candidates, in their order, and says whether the effect appears.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil

Shows = Callable[[Sequence[str]], bool]

MANY, PARTS = 24, 8  # smaller parts take more processes, but fewer tests before the right one is met


def at_an_end(candidates: Sequence[str], shows: Shows) -> Sequence[str] | None:
    """The last or the first candidate. Most causes are next door, or set up or tear down for a whole file."""
    for end in (candidates[-1:], candidates[:1]):
        if end and shows(end):
            return end
    return None


def single(candidates: Sequence[str], shows: Shows) -> Sequence[str] | None:
    """One candidate that shows it. It tries all parts but one and else assumes that one, so that all the
    experiments together run about as many tests as there are candidates, or fewer."""
    is_seen = False
    while len(candidates) > 1:
        size = ceil(len(candidates) / (PARTS if len(candidates) >= MANY else 2))
        first, *rest = (candidates[start : start + size] for start in range(0, len(candidates), size))
        showing = next(filter(shows, reversed(rest)), None)
        is_seen = showing is not None
        candidates = showing or first
    if candidates and (is_seen or shows(candidates)):
        return candidates
    return None


def fewest(candidates: Sequence[str], shows: Shows) -> Sequence[str]:
    """From candidates that show it, a set from which no half can be dropped."""
    if len(candidates) < 2:
        return candidates
    early, late = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    for half in (late, early):
        if shows(half):
            return fewest(half, shows)
    early = fewest(early, lambda tests: shows([*tests, *late]))
    return [*early, *fewest(late, lambda tests: shows([*early, *tests]))]
