"""Edges that exist only to shape the schedule: strict batches and ties."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from .graph import BATCH, STAGE, WAITS, Edge, Edges, components


def add_batches(edges: Edges, batch: Sequence[int]) -> Edges:
    """A copy of the graph in which each batch waits for the one before. `batch` is by test."""
    members: dict[int, list[Edge]] = defaultdict(list)
    for test, number in enumerate(batch):
        members[number].append((test, BATCH))
    joins = {number + 1: len(edges) + index for index, number in enumerate(members)}
    result = [*edges, *members.values()]
    for test, number in enumerate(batch):
        if number in joins:
            result[test] = [*edges[test], (joins[number], BATCH)]
    return result


def add_ties(edges: Edges, ties: Sequence[Sequence[int]]) -> Edges:
    """A copy of the graph in which each tied set runs in serial order, and starts only when it can finish.

    A set cannot wait for what depends on it in turn. Seen as one node it forms a cycle with those
    tests, and waits for whatever that whole cycle needs from outside.
    """
    if not ties:
        return edges
    head = {test: tests[0] for tests in ties for test in tests}
    needs: list[list[int]] = [[] for _ in edges]
    for node, own in enumerate(edges):
        needs[head.get(node, node)] += [head.get(other, other) for other, _ in own]
    knot = {node: number for number, nodes in enumerate(components(needs)) for node in nodes}
    outside: dict[int, list[Edge]] = {knot[tests[0]]: [] for tests in ties}
    for node, own in enumerate(edges):
        home = knot[head.get(node, node)]
        if home in outside:
            outside[home] += [
                (other, WAITS)
                for other, kind in own
                if kind not in (STAGE, BATCH) and knot[head.get(other, other)] != home
            ]
    gates = {home: len(edges) + index for index, home in enumerate(outside)}
    result = [*edges, *outside.values()]
    for tests in ties:
        for before, test in zip([gates[knot[tests[0]]], *tests], tests, strict=False):
            result[test] = [*edges[test], (before, WAITS)]
    return result
