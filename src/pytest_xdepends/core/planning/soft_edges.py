"""Wishes for an order, as edges: those of `in_order`, and those that other plugins' marks express.

They order what is in the run, and neither block nor pull in. A dependency outranks them: where they
would make a cycle, those that run against the order of the other edges are left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..declarations import Test
from ..edges import ORDER, Edges
from ..graph import CyclicError, components, prerequisites, topological
from ..linking.steps import previous_by_value
from ..plan import Join
from .draft import Draft


class Ordering(NamedTuple):
    """All of `after` wait until all of `before` have ended."""

    before: Sequence[int]
    after: Sequence[int]
    label: str = ""


FindOrderings = Callable[[Sequence[Test]], Iterable[Ordering]]


def add_orderings(draft: Draft, order: list[int], others: Iterable[Ordering]) -> list[int]:
    """`order` is topological for the graph so far. Returns such an order for the new graph."""
    orderings = [*_in_order(draft), *_by_links(draft), *others]
    if not orderings:
        return order
    for before, after, label in orderings:
        if len(before) == 1:
            node = before[0]
        else:
            node = draft.add_join(Join(label), before, ORDER)
        for test in after:
            draft.edges[test].append((node, ORDER))
    return without_cycles(draft, order)


def without_cycles(draft: Draft, order: list[int]) -> list[int]:
    """`order` was topological before some nodes and edges were added. Returns such an order for the new
    graph, from which those new edges are dropped that make a cycle and run against the old order."""
    try:
        return topological(draft.edges)
    except CyclicError:
        pass
    position = _positions(draft.edges, order)
    for nodes in components(prerequisites(draft.edges)):
        knot = set(nodes)
        for node in nodes:
            draft.edges[node] = [
                (other, kind)
                for other, kind in draft.edges[node]
                if other not in knot or position[other] < position[node]
            ]
    return topological(draft.edges)


def _positions(edges: Edges, order: list[int]) -> dict[int, tuple[int, int]]:
    """The old order, with each new join right after the last of what it waits for."""
    position = {node: (index, 0) for index, node in enumerate(order)}
    new_edges: Edges = [[] for _ in order]
    new_edges += edges[len(order) :]
    for step, node in enumerate(topological(new_edges), 1):
        if node not in position:
            last = max((position[other][0] for other, _ in new_edges[node]), default=-1)
            position[node] = (last, step)
    return position


def _in_order(draft: Draft) -> Iterator[Ordering]:
    for declaration, nodes in draft.carriers().items():
        if declaration.in_order:
            tests = draft.selection.linker.in_order([draft.tests[node] for node in nodes])
            if declaration.per == ():
                previous = {other: [one] for one, other in pairwise(tests)}
            else:
                previous = previous_by_value(tests)
            for test, before in previous.items():
                for other in before:
                    yield Ordering([draft.number[other]], [draft.number[test]])


def _by_links(draft: Draft) -> Iterator[Ordering]:
    for other, node in draft.wishes:
        if draft.runs(other) and node < draft.size:
            yield Ordering([draft.number[other]], [node])
