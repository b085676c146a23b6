"""How long tests and their fixtures are expected to take, and how a new measurement changes that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .plan import FixtureGroup, Plan
from .text import bare

TESTS_IN_A_VALUE = 3
SHORT = 0.02  # seconds; a test this quick loses much of its time to a round trip
LEAST = 0.002  # below this, differences are noise
NOISE = 1.5  # a measurement within this factor of the estimate is averaged in


class Durations(NamedTuple):
    """What earlier runs have measured, in seconds."""

    tests: Mapping[str, float] = {}  # by id, without the wide fixtures that they happened to pay for
    fixtures: Mapping[str, float] = {}  # by fixture group: what it costs a worker to enter it


def estimate(ids: Sequence[str], history: Mapping[str, float]) -> list[float]:
    """A test's own duration, else the median of its sibling cases, else that of the suite."""
    if not history:
        return [SHORT] * len(ids)
    known = [history[test] for test in ids if test in history]
    siblings: dict[str, list[float]] = defaultdict(list)
    if len(known) < len(ids):
        for test, seconds in history.items():
            siblings[bare(test)].append(seconds)
    typical = {name: median(times) for name, times in siblings.items()}
    usual = median(known or history.values())
    estimates = []
    for test in ids:
        if test in history:
            seconds = history[test]
        else:
            seconds = typical.get(bare(test), usual)
        estimates.append(max(LEAST, seconds))
    return estimates


def with_setups(seconds: Sequence[float], plan: Plan, setups: Mapping[str, float]) -> list[float]:
    """The tests' times, with that of each service that is not eager added to its first user's."""
    total = list(seconds)
    for service in plan.services:
        if not service.is_eager:
            total[service.first_user] += setups.get(service.key, 0.0)
    return total


def smooth(expected: float, previous: float, measured: float) -> float:
    """The next estimate. One odd measurement moves it little, and two in a row are believed."""
    believed = sorted((expected, previous, measured))[1]
    return (believed + min(max(measured, believed / NOISE), believed * NOISE)) / 2


def median(values: Iterable[float]) -> float:
    """Importing `statistics` for this would cost every worker more than planning a small suite."""
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2


def estimate_fixtures(
    groups: Sequence[FixtureGroup], seconds: Sequence[float], history: Mapping[str, float]
) -> list[float]:
    """With no history, a wide parameter's value is taken to cost a few tests, and other fixtures nothing."""
    guess = TESTS_IN_A_VALUE * sum(seconds) / max(len(seconds), 1)
    return [history.get(group.label, guess if group.is_parametrized else 0.0) for group in groups]
