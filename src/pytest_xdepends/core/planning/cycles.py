"""Finding every cycle, a short path to show for each, and cutting them so that planning can go on.

A *knot* is a strongly connected set of nodes. It may hold countless cycles, so a few of the shortest are
shown, until each of its tests has been in one.
"""

from __future__ import annotations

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
    tangled = sorted(
        sorted(nodes) for nodes in components(needs) if len(nodes) > 1 or nodes[0] in needs[nodes[0]]
    )
    below = dependents(edges)
    counted = {node for nodes in tangled for node in nodes}
    knots = []
    for nodes in tangled:
        tests = [node for node in nodes if node < size]
        behind = reach(nodes, lambda node: [other for other in below[node] if other not in counted])
        waiting = sum(node < size for node in behind) - len(tests)
        counted.update(behind)
        knots.append(Knot(nodes, tests, _paths(edges, size, tests, set(nodes)), waiting))
    return knots


def cut(edges: Edges, size: int, knot: Knot) -> None:
    """Remove the edges inside a knot. A join keeps its tests, which other dependents still wait for."""
    inside = set(knot.nodes)
    for node in knot.nodes:
        edges[node] = [edge for edge in edges[node] if edge[0] not in inside or edge[0] < size <= node]


def _paths(edges: Edges, size: int, tests: list[int], knot: set[int]) -> list[list[Edge]]:
    paths: list[list[Edge]] = []
    shown: set[int] = set()
    for test in tests:
        if test not in shown and len(paths) < MOST_PATHS:
            paths.append([step for step in _shortest_cycle(edges, test, knot) if step[0] < size])
            shown.update(node for node, _ in paths[-1])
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
