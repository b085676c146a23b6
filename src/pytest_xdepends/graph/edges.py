"""The kinds of edge, the graph as lists of integers, and the walks over it. No walk recurses.

Every edge makes a node wait until another has ended. Code asks this table what else an edge does, and
never which feature has made it.

Tests are the nodes from 0. The nodes after them are joins, which run nothing: a join ends when
everything that it waits for has ended. `edges[node]` lists what the node waits for.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Generic, NamedTuple, TypeVar

from .results import Cause

ON = "on"  # a group's join holds its tests by this kind too
ON_OR_SKIPPED = "on_or_skipped"
AFTER = "after"
ORDER = "order"  # like AFTER, but it gives way where it would make a cycle
CLEANS_UP = "cleans_up"  # the cleanup runs only if the other test has started
STAGE = "stage"
USES = "uses"  # a shared fixture, whose join ends when it may be set up
WAITS = "waits"  # added by planning
Edge = tuple[int, str]  # the node that is waited for, and the name of the kind
Edges = list[list[Edge]]  # by node
T = TypeVar("T", bound=Hashable)


class BlockedBy(Enum):
    """Which outcomes of the prerequisite keep the dependent from running."""

    NOTHING = "nothing"
    FAILURES = "a failure, or an error in the teardown of a wide fixture"
    ALL_BUT_SKIPS = "anything but a pass, a skip or an expected failure"
    ALL = "anything but a pass"


class EdgeKind(NamedTuple):
    """What one kind of edge does, and how it is worded."""

    verb: str  # in the plan: "A <verb> B"
    cycle_verb: str  # the same in the message about a cycle
    demand: str = "must end"  # in `--depends-why`: "B, which <demand>"
    label: str = ""  # on the edge in a drawing
    blocked_by: BlockedBy = BlockedBy.NOTHING
    pulls_in: bool = False  # the prerequisite joins a selection that has the dependent
    builds_on: bool = False  # a cleanup of the prerequisite waits for the dependent
    carries: bool = False  # `handoff` values and shared state travel along it


KINDS = {
    ON: EdgeKind(
        "waits for",
        "depends on",
        demand="must pass",
        blocked_by=BlockedBy.ALL,
        pulls_in=True,
        builds_on=True,
        carries=True,
    ),
    ON_OR_SKIPPED: EdgeKind(
        "waits for a pass or skip of",
        "depends on",
        demand="must pass or skip",
        label="or skipped",
        blocked_by=BlockedBy.ALL_BUT_SKIPS,
        pulls_in=True,
        builds_on=True,
        carries=True,
    ),
    AFTER: EdgeKind("runs after", "runs after", label="after", builds_on=True, carries=True),
    ORDER: EdgeKind("runs after", "runs after", label="order", carries=True),
    CLEANS_UP: EdgeKind(
        "cleans up after", "cleans up after", demand="must have started", label="cleanup", carries=True
    ),
    STAGE: EdgeKind("waits for", "is in a later stage than", blocked_by=BlockedBy.FAILURES),
    USES: EdgeKind("uses", "uses", label="uses"),
    WAITS: EdgeKind("waits for the last attempt of", "as a cleanup, or for a retry, waits for"),
}

REQUIRES = frozenset(name for name, kind in KINDS.items() if kind.pulls_in)
BUILDS_ON = frozenset(name for name, kind in KINDS.items() if kind.builds_on)
CARRIES = frozenset(name for name, kind in KINDS.items() if kind.carries)
BLOCKS = frozenset(name for name, kind in KINDS.items() if kind.blocked_by is not BlockedBy.NOTHING)


def blocking_cause(
    edges: Iterable[Edge], causes: Mapping[int, Cause], teardown_errors: Mapping[int, Cause] = {}
) -> Cause | None:
    """Return why a node with these edges must not run, given the causes of the nodes that did not pass.

    The first failure wins, then the first other cause, and a skip last. So no schedule changes the answer.
    """
    found = None
    for other, kind in edges:
        cause = _passed_on(KINDS[kind].blocked_by, causes.get(other), teardown_errors.get(other))
        if cause is None:
            continue
        if cause.failure:
            return cause
        if found is None or (found.is_skip and not cause.is_skip):
            found = cause
    return found


def _passed_on(blocked_by: BlockedBy, cause: Cause | None, teardown_error: Cause | None) -> Cause | None:
    """Return the cause that blocks a dependent over an edge of this kind, if there is one."""
    if blocked_by is BlockedBy.ALL:
        return cause
    if blocked_by is BlockedBy.ALL_BUT_SKIPS and cause and not cause.is_skip:
        return cause
    if blocked_by is BlockedBy.FAILURES:
        if cause and cause.failure:
            return cause
        return teardown_error
    return None


class CyclicError(Exception):
    """The graph has a cycle, so it has no order."""


def prerequisites(edges: Edges, kinds: Container[str] | None = None) -> list[list[int]]:
    """Return, by node, what it waits for through these kinds of edge."""
    return [[other for other, kind in own if kinds is None or kind in kinds] for own in edges]


def dependents(edges: Edges, kinds: Container[str] | None = None) -> list[list[int]]:
    """Return, by node, what waits for it through these kinds of edge."""
    result: list[list[int]] = [[] for _ in edges]
    for node, own in enumerate(edges):
        for other, kind in own:
            if kinds is None or kind in kinds:
                result[other].append(node)
    return result


def reach(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> dict[T, None]:
    """Return the starts and all that steps lead to from them, nearest first."""
    seen = dict.fromkeys(starts)
    todo = list(seen)
    for node in todo:
        for other in step(node):
            if other not in seen:
                seen[other] = None
                todo.append(other)
    return seen


def tests_behind(edges: Edges, is_test: Callable[[int], bool], starts: Iterable[int]) -> list[int]:
    """Return the tests that the starts stand for, looking through joins."""

    def through_joins(node: int) -> list[int]:
        if is_test(node):
            return []
        return [other for other, _ in edges[node]]

    found = reach(starts, through_joins)
    return [node for node in found if is_test(node)]


def setups_of(edges: Edges, is_test: Callable[[int], bool], cleanups: Iterable[int]) -> list[int]:
    """Return the tests that these clean up after."""
    named = [other for cleanup in cleanups for other, kind in edges[cleanup] if kind == CLEANS_UP]
    if not named:
        return []
    return tests_behind(edges, is_test, named)


def topological(edges: Edges) -> list[int]:
    """Return the nodes in their own order, but with prerequisites moved ahead of their dependents."""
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
    """Return the strongly connected components, by Tarjan's method, each after those that it needs."""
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
    """Return each node's batch, from 1. A join has the batch of its deepest test."""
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
        """Return the member that stands for this one's set."""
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
        """Join the sets of two members, and return the member that stands for the result."""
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


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector while a graph is built.

    That makes many objects and no garbage, and looking for some would be a third of the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
