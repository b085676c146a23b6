"""Finding the few tests that make a difference, with few experiments. It knows nothing of pytest.

`shows(tests)` runs some of the candidates, in their order, and says whether the effect appears.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

Shows = Callable[[Sequence[str]], bool]


def at_an_end(candidates: Sequence[str], shows: Shows) -> Sequence[str] | None:
    """The last or the first candidate. Most causes are next door, or set up or tear down for a whole file."""
    return next((end for end in (candidates[-1:], candidates[:1]) if end and shows(end)), None)


def single(candidates: Sequence[str], shows: Shows) -> Sequence[str] | None:
    """One candidate that shows it. It tries one half and else assumes the other, so that all the
    experiments together run each candidate about once."""
    is_seen = False
    while len(candidates) > 1:
        middle = len(candidates) // 2
        is_seen = shows(candidates[middle:])
        candidates = candidates[middle:] if is_seen else candidates[:middle]
    return candidates if candidates and (is_seen or shows(candidates)) else None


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
