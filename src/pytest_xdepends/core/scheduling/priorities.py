"""Which ready test goes first: the one with the most time still to run behind it."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph import Edges, reach, topological
from ..plan import Plan


def remaining_times(edges: Edges, seconds: Sequence[float]) -> list[float]:
    """For each node, the time of the longest chain that starts with it. `seconds` is by test."""
    remaining = [0.0] * len(edges)
    size = len(seconds)
    for node in reversed(topological(edges)):
        if node < size:
            remaining[node] += seconds[node]
        own = remaining[node]
        for other, _ in edges[node]:
            if remaining[other] < own:
                remaining[other] = own
    return remaining


def priorities(
    plan: Plan, edges: Edges, seconds: Sequence[float], units: Sequence[Sequence[int]]
) -> list[float]:
    """By test. `units` are the sets of tests that one worker must run."""
    priority = remaining_times(edges, seconds)[: len(seconds)]
    first = [index for index, test in enumerate(plan.tests) if test.first]
    if first:
        lead = 100 * sum(seconds)  # so far ahead that nothing else is of about equal priority
        for node in reach(first, lambda node: [other for other, _ in edges[node]]):
            if node < len(priority):
                priority[node] += lead
    for tests in units:
        if any(plan.tests[test].group for test in tests):
            # One priority for a whole xdist group keeps its tests in their order, as xdist does.
            shared = max(sum(seconds[test] for test in tests), *(priority[test] for test in tests))
            for test in tests:
                priority[test] = shared
    return priority
