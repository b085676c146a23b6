"""Which ready test goes first.

A test's *urgency* is the least time that must pass from its start to the end of the run. That is the
longest chain of tests behind it, where the tests that queue for one lock are a chain too. (So are those
of a unit, which have edges between them by now.)

Its *priority* is its urgency, raised where it is in a series: to the urgency of any later test there,
so that durations never reorder the users of a fixture, and to the time that the rest of the series
will take, so that long series begin first and seldom need splitting.

Ranks go by tier, then priority, then serial order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..graph import Edges, topological
from ..plan import Plan


class Priorities(NamedTuple):
    urgency: list[float]  # by test
    priority: list[float]
    by_rank: list[int]


def prioritize(
    plan: Plan, edges: Edges, seconds: Sequence[float], slots: Mapping[str, int], workers: int
) -> Priorities:
    backwards = topological(edges)[::-1]
    urgency = _chains(edges, backwards, seconds, {})
    if floors := _lock_floors(plan, seconds, slots, urgency):
        urgency = _chains(edges, backwards, seconds, floors)
    priority = _lift_series(plan, seconds, urgency, workers) if len(plan.series) > 1 else urgency
    by_rank = sorted(range(len(seconds)), key=priority.__getitem__, reverse=True)
    if any(test.tier for test in plan.tests):
        by_rank.sort(key=lambda test: plan.tests[test].tier)
    return Priorities(urgency, priority, by_rank)


def _chains(
    edges: Edges, backwards: Iterable[int], seconds: Sequence[float], floors: Mapping[int, float]
) -> list[float]:
    """By test, the time of the longest chain that starts with it, and at least its floor."""
    size = len(seconds)
    longest = [0.0] * len(edges)
    for node in backwards:
        own = longest[node] + seconds[node] if node < size else longest[node]
        if node in floors and floors[node] > own:
            own = floors[node]
        longest[node] = own
        for other, _ in edges[node]:
            if longest[other] < own:
                longest[other] = own
    return longest[:size]


def _lock_floors(
    plan: Plan, seconds: Sequence[float], slots: Mapping[str, int], chains: Sequence[float]
) -> dict[int, float]:
    """By test, the time until its locks have served it and all less urgent tests, and those have ended."""
    users: dict[str, list[int]] = defaultdict(list)
    for test, planned in enumerate(plan.tests):
        for lock in planned.locks:
            users[lock].append(test)
    floors: dict[int, float] = {}
    for lock, tests in users.items():
        behind = min(chains[test] - seconds[test] for test in tests)
        for test in sorted(tests, key=lambda test: (chains[test], -test)):
            behind += seconds[test] / slots.get(lock, 1)
            floors[test] = max(behind, floors.get(test, 0.0))
    return floors


def _lift_series(plan: Plan, seconds: Sequence[float], urgency: list[float], workers: int) -> list[float]:
    total = [0.0] * len(plan.series)
    for planned, own in zip(plan.tests, seconds, strict=True):
        total[planned.series] += own
    share = sum(total) / workers
    priority = list(urgency)
    rest, highest = [0.0] * len(total), [0.0] * len(total)
    for test in reversed(range(len(seconds))):
        if series := plan.tests[test].series:
            # A series of more than one worker's share will be split, and ends that much sooner.
            rest[series] += seconds[test] * (share / total[series] if total[series] > share else 1)
            highest[series] = priority[test] = max(highest[series], rest[series], urgency[test])
    return priority
