"""The graph as lists of integers, and the walks over it. None of them recurses.

Tests are the nodes from 0. The nodes after them are joins, which run nothing: a join ends when
everything that it waits for has ended. `edges[node]` lists what the node waits for.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from .edges import CLEANS_UP, WAITS, Edges

T = TypeVar("T", bound=Hashable)


class CyclicError(Exception):
    """The graph has a cycle, so it has no order."""


def prerequisites(edges: Edges, kinds: Container[str] | None = None) -> list[list[int]]:
    """By node, what it waits for through these kinds of edge."""
    return [[other for other, kind in own if kinds is None or kind in kinds] for own in edges]


def dependents(edges: Edges, kinds: Container[str] | None = None) -> list[list[int]]:
    """By node, what waits for it through these kinds of edge."""
    result: list[list[int]] = [[] for _ in edges]
    for node, own in enumerate(edges):
        for other, kind in own:
            if kinds is None or kind in kinds:
                result[other].append(node)
    return result


def reach(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """The starts and all that steps lead to from them, nearest first."""
    seen = dict.fromkeys(starts)
    todo = list(seen)
    for node in todo:
        for other in step(node):
            if other not in seen:
                seen[other] = None
                todo.append(other)
    return seen


def tests_behind(edges: Edges, is_test: Callable[[int], bool], starts: Iterable[int]) -> list[int]:
    """The tests that the starts stand for, looking through joins."""

    def through_joins(node: int) -> list[int]:
        if is_test(node):
            return []
        return [other for other, _ in edges[node]]

    found = reach(starts, through_joins)
    return [node for node in found if is_test(node)]


def setups_of(edges: Edges, is_test: Callable[[int], bool], cleanups: Iterable[int]) -> list[int]:
    """The tests that these clean up after."""
    named = [other for cleanup in cleanups for other, kind in edges[cleanup] if kind == CLEANS_UP]
    if not named:
        return []
    return tests_behind(edges, is_test, named)


def topological(edges: Edges) -> list[int]:
    """Nodes in their own order, but with prerequisites moved ahead of their dependents."""
    entered, placed = 1, 2
    state = bytearray(len(edges))
    order = []
    for root, own in enumerate(edges):
        if state[root]:
            continue
        state[root] = entered
        stack = [(root, iter(own))]
        while stack:
            node, rest = stack[-1]
            for other, _ in rest:
                if state[other] == placed:
                    continue
                if state[other] == entered:
                    raise CyclicError
                state[other] = entered
                stack.append((other, iter(edges[other])))
                break
            else:
                state[node] = placed
                order.append(node)
                stack.pop()
    return order


def components(needs: Sequence[Sequence[int]]) -> list[list[int]]:
    """Strongly connected components by Tarjan's method, each after those that it needs."""
    placed = len(needs) + 1
    low = [0] * len(needs)  # 0 until entered, `placed` once in a component
    trail: list[int] = []
    result = []
    for root in range(len(needs)):
        if low[root]:
            continue
        trail.append(root)
        low[root] = 1
        stack = [(root, 1, iter(needs[root]))]
        while stack:
            node, height, rest = stack[-1]
            for other in rest:
                if not low[other]:
                    trail.append(other)
                    low[other] = len(trail)
                    stack.append((other, len(trail), iter(needs[other])))
                    break
                low[node] = min(low[node], low[other])
            else:
                stack.pop()
                if low[node] == height:
                    result.append(trail[height - 1 :])
                    del trail[height - 1 :]
                    for member in result[-1]:
                        low[member] = placed
                else:
                    parent = stack[-1][0]
                    low[parent] = min(low[parent], low[node])
    return result


def add_join(edges: Edges, waits: Iterable[int], kind: str = WAITS) -> int:
    """Append a node that waits for these, and return it."""
    edges.append([(other, kind) for other in waits])
    return len(edges) - 1


def add_batches(edges: Edges, batch: Sequence[int]) -> None:
    """Make each batch wait for the one before. `batch` is by test. No list of edges is changed in place."""
    members: dict[int, list[int]] = {}
    for test, number in enumerate(batch):
        members.setdefault(number, []).append(test)
    joins = {number + 1: add_join(edges, tests) for number, tests in members.items()}
    for test, number in enumerate(batch):
        if number in joins:
            edges[test] = [*edges[test], (joins[number], WAITS)]


def batches(edges: Edges, size: int, order: Iterable[int]) -> list[int]:
    """Each node's batch, from 1. A join has the batch of its deepest test."""
    batch = [0] * len(edges)
    for node in order:
        deepest = 0
        for other, _ in edges[node]:
            if batch[other] > deepest:
                deepest = batch[other]
        if node < size:
            deepest += 1
        batch[node] = deepest
    return batch


class Partition(Generic[T]):
    """Disjoint sets that can be merged. What was never merged is a set of its own."""

    def __init__(self) -> None:
        self._parent: dict[T, T] = {}

    def find(self, member: T) -> T:
        """The member that stands for this one's set."""
        parent = self._parent
        root = member
        while parent.get(root, root) != root:
            root = parent[root]
        while member != root:  # shorten the path for next time
            above = parent[member]
            parent[member] = root
            member = above
        return root

    def merge(self, one: T, other: T) -> T:
        root = self.find(one)
        self._parent[self.find(other)] = root
        self._parent[root] = root  # so that `sets` has it
        return root

    def merge_all(self, members: Sequence[T]) -> None:
        for member in members:
            self.merge(members[0], member)

    def sets(self) -> list[list[T]]:
        found: dict[T, list[T]] = {}
        for member in self._parent:
            found.setdefault(self.find(member), []).append(member)
        return list(found.values())
