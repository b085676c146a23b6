"""The edges that exist only to shape a parallel schedule, added to a copy of the plan's graph.

They come from strict batches, fences, series and units. What stays true: the graph has no cycle. All
but a unit's gate point forward in serial order, and a gate leaves out whatever depends on its unit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..graph import STAGE, WAITS, Edges, add_join, components
from ..plan import Fence, Plan, Unit

BATCH = "batch"  # a kind of edge that only the scheduler has


class Barriers(NamedTuple):
    edges: Edges
    may_pause: set[int]  # the first test of each unit that may have to wait once it has begun


def with_barriers(plan: Plan, workers: int) -> Barriers:
    edges = list(plan.edges)
    if plan.strict_batches:
        add_batches(edges, [test.batch for test in plan.tests])
    for fence in (*plan.fences, *_series_fences(plan, workers)):
        _add_fence(edges, fence)
    return Barriers(edges, _add_units(edges, plan))


def _wait(edges: Edges, test: int, other: int, kind: str = WAITS) -> None:
    edges[test] = [*edges[test], (other, kind)]  # a new list, since the plan has the old one


def add_batches(edges: Edges, batch: Sequence[int]) -> None:
    """Make each batch wait for the one before. `batch` is by test."""
    members: dict[int, list[int]] = defaultdict(list)
    for test, number in enumerate(batch):
        members[number].append(test)
    joins = {number + 1: add_join(edges, tests) for number, tests in members.items()}
    for test, number in enumerate(batch):
        if number in joins:
            _wait(edges, test, joins[number], BATCH)


def _add_fence(edges: Edges, fence: Fence) -> None:
    before, after = set(fence.before), set(fence.after)
    passed: list[int] = []  # stands for all of `before` so far
    for test in sorted(before | after):
        if test in after and passed:
            passed = passed if len(passed) == 1 else [add_join(edges, passed)]
            _wait(edges, test, passed[0])
        if test in before:
            passed.append(test)


def _series_fences(plan: Plan, workers: int) -> Iterator[Fence]:
    """Keep a series in order where ranks cannot: on a lone worker, and around tests that run alone."""
    members: dict[int, list[int]] = defaultdict(list)
    for test, planned in enumerate(plan.tests if len(plan.series) > 1 else ()):
        if planned.series:
            members[planned.series].append(test)
    for tests in members.values():
        if workers == 1:
            yield Fence(tests, tests)
        elif alone := [test for test in tests if plan.tests[test].alone]:
            yield from (Fence(tests, alone), Fence(alone, tests))


def _add_units(edges: Edges, plan: Plan) -> set[int]:
    """Make each unit run in serial order, and if it starts whole, only when it can finish.

    A unit cannot wait for what depends on it in turn. Seen as one node it forms a knot with those
    tests, and its gate waits for whatever that whole knot needs from outside.
    """
    whole = [unit for unit in plan.units if unit.starts_whole]
    for unit in plan.units:
        for before, test in pairwise(unit.tests):
            _wait(edges, test, before)
    may_pause = {unit.tests[0] for unit in plan.units if not _is_one_stretch(unit, plan)}
    if not whole:
        return may_pause
    head = list(range(len(edges)))
    for unit in whole:
        for test in unit.tests:
            head[test] = unit.tests[0]
    for knot in _knots_with_units(edges, head, whole):
        inside = set(knot.nodes)
        # Stages and batches are left out: each test waits for its own anyway.
        needs = (other for node in knot.nodes for other, kind in edges[node] if kind not in (STAGE, BATCH))
        gate = add_join(edges, [other for other in needs if other not in inside])
        for unit in knot.units:
            _wait(edges, unit.tests[0], gate)
            if len(inside) > len(unit.tests):
                may_pause.add(unit.tests[0])
    return may_pause


def _is_one_stretch(unit: Unit, plan: Plan) -> bool:
    first, last = plan.tests[unit.tests[0]], plan.tests[unit.tests[-1]]
    return unit.starts_whole and first.stage == last.stage and not plan.strict_batches


class _Knot(NamedTuple):
    nodes: list[int]
    units: list[Unit]


def _knots_with_units(edges: Edges, head: Sequence[int], units: Sequence[Unit]) -> Iterator[_Knot]:
    """`head` gives each node the first test of its unit, or the node itself."""
    unit_at = {unit.tests[0]: unit for unit in units}
    needs = [[head[other] for other, _ in own] for own in edges]
    for first, unit in unit_at.items():
        needs[first] += [other for test in unit.tests[1:] for other in needs[test]]
    for heads in components(needs):
        if len(heads) > 1 or heads[0] in unit_at:
            inside = [unit_at[node] for node in heads if node in unit_at]
            yield _Knot([*heads, *(test for unit in inside for test in unit.tests[1:])], inside)
