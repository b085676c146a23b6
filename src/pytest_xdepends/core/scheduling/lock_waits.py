"""Why no set of holders can deadlock: the waits that a parallel run adds for them.

A holder keeps its locks while it waits for its next test, and that test may wait for one that needs them.
Planning has made sure that the serial order serves every holder (see planning/turns.py). So the only danger
is a holder that starts ahead of its turn, and there are two kinds:

- A *solid* holder is an unbroken stretch of the serial order, on one worker, that needs no further lock on
  the way. Its first test waits for the prerequisites of all. Then it runs like one long test, and may start
  whenever its locks are free. If its worker dies, it gives them back and asks again.
- Any other holder waits until the earlier holders that contend with it have had their turn: until the
  solid ones have ended, and the others have started.

Now suppose that nothing runs. No solid holder is under way, or it could go on. Every other one that is under
way, and contends with the first unsent test, has started before that test in the serial order, and so
holds its locks at that test in a serial run too. So that test can start.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from ..edges import WAITS, Edges
from ..graph import add_join, reach, topological
from ..lock_demands import contended, demand
from ..plan import Holder, Plan


def holders_by_test(plan: Plan) -> dict[int, list[int]]:
    found: dict[int, list[int]] = defaultdict(list)
    for number, holder in enumerate(plan.holders):
        for test in holder.tests:
            found[test].append(number)
    return dict(found)


def solid_holders(plan: Plan) -> set[int]:
    of_test = holders_by_test(plan)
    unit_of = {test: unit.tests[0] for unit in plan.units for test in unit.tests}

    def is_solid(holder: Holder) -> bool:
        first, last = holder.tests[0], holder.tests[-1]
        if holder.service or last - first >= len(holder.tests):
            return False
        at_first = set(of_test[first])
        for test in holder.tests:
            is_on_one_worker = unit_of.get(test, test) == unit_of.get(first, first)
            if not is_on_one_worker or not at_first.issuperset(of_test[test]):
                return False
        return True

    return {number for number, holder in enumerate(plan.holders) if is_solid(holder)}


def add_lock_waits(edges: Edges, plan: Plan, slots: Mapping[str, int]) -> None:
    """Add the waits for holders. No list of edges is changed in place, since the plan has those."""
    if all(len(holder.tests) == 1 and not holder.service for holder in plan.holders):
        return
    for holder in plan.holders:
        if not holder.service:  # even on several workers, its tests have the slots one at a time
            for before, test in pairwise(holder.tests):
                edges[test] = [*edges[test], (before, WAITS)]
    solid, scarce = solid_holders(plan), contended(plan.holders, slots)
    latest = _latest_tests(edges, len(plan.tests))
    waits: dict[int, list[int]] = defaultdict(list)
    for number in solid:
        holder = plan.holders[number]
        if holder.alone or not scarce.isdisjoint(demand(holder)):
            waits[holder.tests[0]] += _prerequisites(holder.tests, edges, latest)
    for holder, earlier in _earlier_turns(plan, solid, scarce):
        join = add_join(edges, earlier)
        for test in holder.tests:
            waits[test].append(join)
    for test, nodes in waits.items():
        edges[test] = [*edges[test], *((node, WAITS) for node in nodes)]


def _earlier_turns(plan: Plan, solid: set[int], scarce: set[str]) -> Iterator[tuple[Holder, list[int]]]:
    """Each holder that is not solid, with the tests that end the turns before its own."""
    turns: dict[str, list[int]] = defaultdict(list)  # by lock; one test may stand for all that it waits for
    since = 0  # the first test of the latest holder that runs alone
    for first, starting in groupby(enumerate(plan.holders), key=lambda pair: pair[1].tests[0]):
        own: dict[str, list[int]] = defaultdict(list)
        served = set()
        for number, holder in starting:
            locks = sorted(scarce.intersection(demand(holder)))
            for lock in locks:
                own[lock].append(holder.tests[-1] if number in solid else first)
            if number in solid:
                continue
            served.update(locks)
            earlier = [test for lock in locks for test in turns[lock]]
            if holder.alone:  # which contends with every test
                earlier += range(since, first)
                since = first
            if earlier:
                yield holder, earlier
        for lock, tests in own.items():
            if lock in served:
                turns[lock].clear()
            turns[lock] += tests


def _latest_tests(edges: Edges, size: int) -> list[int]:
    """By node, the last test of the serial order that it stands for."""
    latest = list(range(len(edges)))
    for node in topological(edges):
        if node >= size:
            latest[node] = max((latest[other] for other, _ in edges[node]), default=-1)
    return latest


def _prerequisites(tests: Sequence[int], edges: Edges, latest: Sequence[int]) -> list[int]:
    """What the tests after the first wait for, other than each other."""
    first = tests[0]

    def inwards(node: int) -> list[int]:
        if node == first or latest[node] < first:
            return []
        return [other for other, _ in edges[node]]

    return [node for node in reach(tests, inwards) if latest[node] < first]
