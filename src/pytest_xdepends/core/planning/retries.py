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
    scenarios = _scenarios(draft)
    below = dependents(draft.edges) if scenarios else []
    for retry in scenarios:
        if not retry.is_scenario:
            continue
        steps = set(retry.tests)
        last = [step for step in retry.tests if steps.isdisjoint(below[step])]
        if last:
            covered = set.intersection(*(set(below[step]) for step in last))
        else:
            covered = set()

        def step(node: int, steps: set[int] = steps, covered: set[int] = covered) -> list[int]:
            is_inside = node in steps or node >= draft.size
            if not is_inside:
                return []
            return [other for other in below[node] if other not in covered]

        for node in reach(retry.tests, step):
            if node < draft.size and node not in steps:
                draft.edges[node] += [(other, WAITS) for other in last]
    return scenarios


def _scenarios(draft: Draft) -> list[Retry]:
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
    return [
        Retry(tests, max(times[test] for test in tests), not steps.isdisjoint(tests)) for tests in sets.sets()
    ]
