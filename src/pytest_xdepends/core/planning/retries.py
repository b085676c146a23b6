"""Scenarios that retry, as edges: whatever waits for one of the steps waits for the last as well.

Until then a step's pass is not final, since a later failure makes it run again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..declarations import Test
from ..edges import WAITS
from ..graph import Partition, dependents, reach
from ..plan import Retry
from .draft import Draft


def add_retries(draft: Draft) -> list[Retry]:
    retries = _retries(draft)
    scenarios = [retry.tests for retry in retries if retry.is_scenario]
    if scenarios:
        below = dependents(draft.edges)
        for steps in scenarios:
            _wait_for_last(draft, steps, below)
    return retries


def _wait_for_last(draft: Draft, steps: Sequence[int], below: list[list[int]]) -> None:
    own = set(steps)
    last = [step for step in steps if own.isdisjoint(below[step])]
    if not last:
        return  # a cycle
    waiting_already = set.intersection(*(set(below[step]) for step in last))

    def through_steps_and_joins(node: int) -> list[int]:
        if node < draft.size and node not in own:
            return []
        return [other for other in below[node] if other not in waiting_already]

    for node in reach(steps, through_steps_and_joins):
        if node < draft.size and node not in own:
            draft.edges[node] += [(step, WAITS) for step in last]


def _retries(draft: Draft) -> list[Retry]:
    sets: Partition[int] = Partition()
    times: dict[int, int] = defaultdict(int)
    steps = set()
    for node, test in enumerate(draft.tests):
        for declaration in test.declarations:
            if not declaration.retries or (declaration.steps and test.is_cleanup):
                continue
            before: Sequence[Test] = ()
            if declaration.steps:
                before = draft.selection.linker.steps(declaration).get(test, ())
                steps.add(node)
            sets.merge_all([node, *(draft.number[step] for step in before if draft.runs(step))])
            times[node] = max(times[node], declaration.retries)
    retries = []
    for tests in sets.sets():
        most = max(times[test] for test in tests)
        retries.append(Retry(tests, most, is_scenario=not steps.isdisjoint(tests)))
    return retries
