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
    """Return a test's own duration, else the median of its sibling cases, else that of the suite."""
    if not history:
        return [SHORT] * len(ids)
    known = [history[test] for test in ids if test in history]
    usual = median(known or history.values())
    typical = {}
    if len(known) < len(ids):
        typical = _medians_by_function(history)
    estimates = []
    for test in ids:
        if test in history:
            seconds = history[test]
        else:
            seconds = typical.get(bare(test), usual)
        estimates.append(max(LEAST, seconds))
    return estimates


def _medians_by_function(history: Mapping[str, float]) -> dict[str, float]:
    cases: dict[str, list[float]] = defaultdict(list)
    for test, seconds in history.items():
        cases[bare(test)].append(seconds)
    return {function: median(times) for function, times in cases.items()}


def with_setups(seconds: Sequence[float], plan: Plan, setups: Mapping[str, float]) -> list[float]:
    """Return the tests' times, with that of each service that is not eager added to its first user's."""
    total = list(seconds)
    for service in plan.services:
        if not service.is_eager:
            total[service.first_user] += setups.get(service.key, 0.0)
    return total


def smooth(expected: float, previous: float, measured: float) -> float:
    """Return the next estimate. One odd measurement moves it little, and two in a row are believed."""
    believed = median([expected, previous, measured])
    lowest, highest = believed / NOISE, believed * NOISE
    clamped = min(max(measured, lowest), highest)
    return (believed + clamped) / 2


def median(values: Iterable[float]) -> float:
    # Importing `statistics` would cost every worker more than planning a small suite.
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2


def estimate_fixtures(
    groups: Sequence[FixtureGroup], seconds: Sequence[float], history: Mapping[str, float]
) -> list[float]:
    """Return the expected seconds of each fixture group.

    With no history, a wide parameter's value is taken to cost a few tests, and other fixtures nothing.
    """
    guess = TESTS_IN_A_VALUE * sum(seconds) / max(len(seconds), 1)
    estimates = []
    for group in groups:
        if group.label in history:
            estimates.append(history[group.label])
        elif group.is_parametrized:
            estimates.append(guess)
        else:
            estimates.append(0.0)
    return estimates
