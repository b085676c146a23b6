"""The *draft* of a graph: linked tests with numbers, before features add their edges and cycles are cut.

A set of tests that all wait for each other may hold countless cycles. So a few of the shortest are shown,
until each of its tests has been in one.

A selection keeps the waits of the full run. If `c` runs after `b` and `b` after `a`, then `c` waits for `a`
in a run without `b` too. So each part of the full graph that leads from one selected test to another through
an absent one is copied as a *bridge*: joins that only order.

What stays true: a bridge blocks nothing and pulls in nothing, and it gives way where it would make a cycle.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from .declarations import Declaration, Test, containers
from .edges import (
    CARRIES,
    ORDER,
    STAGE,
    WAITS,
    Edge,
    Edges,
    add_join,
    components,
    dependents,
    prerequisites,
    reach,
)
from .linker import Group, Link, Target
from .plan import Join
from .selection import Selection

MOST_PATHS = 10  # shown for one group of cycles; each costs a walk over the group


class Draft:
    """The graph of `tests`, numbered in their order. It may have cycles."""

    def __init__(self, tests: Sequence[Test], selection: Selection) -> None:
        self.tests = tests
        self.size = len(tests)
        self.selection = selection
        self.edges: Edges = []
        self.joins: list[Join] = []
        self.targets: list[Target] = list(tests)  # by node: tests, then groups and absent tests
        self.number: dict[Target, int] = {test: index for index, test in enumerate(tests)}
        self.stage = [""] * self.size
        self.isolation = find_isolation(tests)
        self.soft_edges: list[tuple[Target, int]] = []  # they become edges once there is no cycle
        made: dict[Link, Edge] = {}  # one tuple serves all that wait for the same
        for node, target in enumerate(self.targets):  # which grows as their links name more
            if node < self.size or selection.keeps_edges(target):
                self.edges.append(self._edges_of(node, made))
            else:
                self.edges.append([])

    def _edges_of(self, node: int, made: dict[Link, Edge]) -> list[Edge]:
        """Return a node's edges, and set its soft edges aside for later."""
        edges = []
        for link in self.selection.links(self.targets[node]):
            other, kind = link
            if kind == ORDER:
                self.soft_edges.append((other, node))
                continue
            if link not in made:
                made[link] = (self._admit(other), kind)
            edges.append(made[link])
        return edges.copy()  # which has no room to spare

    def _admit(self, target: Target) -> int:
        """Return the node of a test or group. One that is new to the graph gets a join."""
        if target not in self.number:
            self.number[target] = len(self.targets)
            self.targets.append(target)
            if isinstance(target, Group):
                self.joins.append(Join(target.label))
            else:
                self.joins.append(Join(target.id, absent=True, cause=self.selection.cause(target)))
        return self.number[target]

    def add_join(self, join: Join, waits: Iterable[int], kind: str) -> int:
        self.joins.append(join)
        return add_join(self.edges, waits, kind)

    def runs(self, target: Target) -> bool:
        """Return whether this is a test of the run."""
        return target in self.number and self.number[target] < self.size

    def carriers(self) -> dict[Declaration, list[int]]:
        """Return the tests of each declaration that speaks of all its tests together."""
        found: dict[Declaration, list[int]] = defaultdict(list)
        for node, test in enumerate(self.tests):
            for declaration in test.declarations:
                if declaration.in_order and not declaration.steps and _is_exempt(test, declaration):
                    continue
                if declaration.ties_all or declaration.in_order or declaration.steps:
                    found[declaration].append(node)
        return found


def _is_exempt(test: Test, in_order: Declaration) -> bool:
    """Return whether a narrower declaration frees a test from this `in_order`.

    That is `in_order=False`, or `isolated` on a part of a file that a rule keeps in order.
    """
    for other in test.declarations:
        if other.in_order is False and other.depth > in_order.depth:
            return True
        is_inside_file = other.depth > len(containers(test.place.file))
        if other.isolated and in_order.rule and is_inside_file and other.depth > in_order.depth:
            return True
    return False


def find_isolation(tests: Sequence[Test]) -> dict[int, int]:
    """Return, for each isolated test, its process, as the number of the first test there.

    The narrowest declaration counts, so a test can leave the process of its class, or have none.
    """
    sizes = Counter(one for test in tests for one in test.declarations if one.isolated is not None)
    first_of: dict[Hashable, int] = {}
    isolation = {}

    def breadth(declaration: Declaration) -> int:
        if not declaration.inherited:
            return 0
        return sizes[declaration]

    if not sizes:
        return {}
    for number, test in enumerate(tests):
        own = [one for one in test.declarations if one in sizes]
        declaration = min(own, key=breadth, default=None)
        if declaration is None or not declaration.isolated:
            continue
        if declaration.inherited:
            isolation[number] = first_of.setdefault(declaration, number)
        else:
            isolation[number] = number
    return isolation


class CycleGroup(NamedTuple):
    """Nodes that all wait for each other, which is a strongly connected component."""

    nodes: list[int]
    tests: list[int]
    paths: list[list[Edge]]  # each step is a test, and the kind of edge by which it waits for the next
    dependents: int  # tests outside any cycle that wait for this one


def find_cycle_groups(edges: Edges, size: int) -> list[CycleGroup]:
    """Return each set of nodes that all wait for each other, with some of its cycles."""
    needs = prerequisites(edges)
    tangled = []
    for nodes in components(needs):
        if len(nodes) > 1 or nodes[0] in needs[nodes[0]]:
            tangled.append(sorted(nodes))
    below = dependents(edges)
    counted = {node for nodes in tangled for node in nodes}  # so that no dependent counts for two groups

    def uncounted_below(node: int) -> list[int]:
        return [other for other in below[node] if other not in counted]

    cycle_groups = []
    for nodes in sorted(tangled):
        tests = [node for node in nodes if node < size]
        behind = [node for node in reach(nodes, uncounted_below) if node not in counted]
        counted.update(behind)
        waiting = [node for node in behind if node < size]
        cycle_groups.append(CycleGroup(nodes, tests, _paths(edges, size, tests, set(nodes)), len(waiting)))
    return cycle_groups


def steps_of(cycle_group: CycleGroup) -> list[tuple[int, int]]:
    """Return each test on the paths of a group of cycles, with the one that it waits for there."""
    steps: list[tuple[int, int]] = []
    for path in cycle_group.paths:
        tests = [test for test, _ in path]
        steps += pairwise(tests + tests[:1])
    return steps


def cut(edges: Edges, size: int, cycle_group: CycleGroup) -> None:
    """Remove the edges inside a group of cycles.

    A join keeps its tests, which other dependents still wait for.
    """
    inside = set(cycle_group.nodes)
    for node in cycle_group.nodes:
        kept = []
        for other, kind in edges[node]:
            is_member = node >= size and other < size
            if other not in inside or is_member:
                kept.append((other, kind))
        edges[node] = kept


def _paths(edges: Edges, size: int, tests: list[int], cycle_group: set[int]) -> list[list[Edge]]:
    """Return a few of the shortest cycles that go through these tests."""
    paths: list[list[Edge]] = []
    shown: set[int] = set()
    for test in tests:
        if test not in shown and len(paths) < MOST_PATHS:
            path = [(node, kind) for node, kind in _shortest_cycle(edges, test, cycle_group) if node < size]
            paths.append(path)
            shown.update(node for node, _ in path)
    return paths


def _shortest_cycle(edges: Edges, start: int, cycle_group: set[int]) -> list[Edge]:
    """Return the shortest way from a node back to itself, by a breadth-first search."""
    came_from: dict[int, Edge] = {}
    todo = [start]
    for node in todo:
        for other, kind in edges[node]:
            if other in cycle_group and other not in came_from:
                came_from[other] = (node, kind)
                todo.append(other)
        if start in came_from:
            break
    path = [came_from[start]]
    while path[-1][0] != start:
        path.append(came_from[path[-1][0]])
    return path[::-1]


def add_bridges(draft: Draft, full: Draft) -> bool:
    """Copy the bridges into the draft. Returns whether there are any."""
    present = {node: draft.number[test] for node, test in enumerate(full.tests) if draft.runs(test)}
    edges = [[edge for edge in own if edge[1] != STAGE] for own in full.edges]
    below = dependents(edges)

    def up(node: int) -> list[int]:
        return [other for other, _ in edges[node] if other not in present]

    def down(node: int) -> list[int]:
        return [other for other in below[node] if other not in present]

    between = reach(present, up).keys() & reach(present, down).keys()
    # The absent tests that keep their edges are in the draft already.
    absent = []
    for node, test in enumerate(full.tests):
        if node in between and node not in present and not draft.selection.keeps_edges(test):
            absent.append(node)
    # A cleanup's join waits for an absent test and, through further joins, for all that is built on it.
    on_bridge = between & reach(reach(absent, down), up).keys()
    joins = {node: draft.add_join(Join(""), (), ORDER) for node in sorted(on_bridge)}
    number = present | joins
    for node, own in number.items():
        for other, kind in edges[node]:
            if other in joins or (other in present and node in joins):
                draft.edges[own].append((number[other], ORDER if kind in CARRIES else WAITS))
    return bool(joins)
