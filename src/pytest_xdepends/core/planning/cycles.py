"""Finding every cycle, a short path to show for each, and cutting them so that planning can go on.

A *knot* is a strongly connected set of nodes. It may hold countless cycles, so a few of the shortest are
shown, until each of its tests has been in one.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from ..edges import Edge, Edges
from ..graph import components, dependents, prerequisites, reach

MOST_PATHS = 10  # shown for one knot of cycles; each costs a walk over the knot


class Knot(NamedTuple):
    """Nodes that all wait for each other."""

    nodes: list[int]
    tests: list[int]
    paths: list[list[Edge]]  # each step is a test, and the kind of edge by which it waits for the next
    dependents: int  # tests outside any cycle that wait for this one


def find_knots(edges: Edges, size: int) -> list[Knot]:
    needs = prerequisites(edges)
    tangled = []
    for nodes in components(needs):
        if len(nodes) > 1 or nodes[0] in needs[nodes[0]]:
            tangled.append(sorted(nodes))
    below = dependents(edges)
    counted = {node for nodes in tangled for node in nodes}  # so that no dependent counts for two knots

    def uncounted_below(node: int) -> list[int]:
        return [other for other in below[node] if other not in counted]

    knots = []
    for nodes in sorted(tangled):
        tests = [node for node in nodes if node < size]
        behind = [node for node in reach(nodes, uncounted_below) if node not in counted]
        counted.update(behind)
        waiting = [node for node in behind if node < size]
        knots.append(Knot(nodes, tests, _paths(edges, size, tests, set(nodes)), len(waiting)))
    return knots


def steps_of(knot: Knot) -> list[tuple[int, int]]:
    """Each test on the paths of a knot, with the one that it waits for there."""
    steps: list[tuple[int, int]] = []
    for path in knot.paths:
        tests = [test for test, _ in path]
        steps += pairwise(tests + tests[:1])
    return steps


def cut(edges: Edges, size: int, knot: Knot) -> None:
    """Remove the edges inside a knot. A join keeps its tests, which other dependents still wait for."""
    inside = set(knot.nodes)
    for node in knot.nodes:
        kept = []
        for other, kind in edges[node]:
            is_member = node >= size and other < size
            if other not in inside or is_member:
                kept.append((other, kind))
        edges[node] = kept


def _paths(edges: Edges, size: int, tests: list[int], knot: set[int]) -> list[list[Edge]]:
    paths: list[list[Edge]] = []
    shown: set[int] = set()
    for test in tests:
        if test not in shown and len(paths) < MOST_PATHS:
            path = [(node, kind) for node, kind in _shortest_cycle(edges, test, knot) if node < size]
            paths.append(path)
            shown.update(node for node, _ in path)
    return paths


def _shortest_cycle(edges: Edges, start: int, knot: set[int]) -> list[Edge]:
    came_from: dict[int, Edge] = {}
    todo = [start]
    for node in todo:
        for other, kind in edges[node]:
            if other in knot and other not in came_from:
                came_from[other] = (node, kind)
                todo.append(other)
        if start in came_from:
            break
    path = [came_from[start]]
    while path[-1][0] != start:
        path.append(came_from[path[-1][0]])
    return path[::-1]
