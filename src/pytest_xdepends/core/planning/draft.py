"""From linked tests to a numbered graph, which the other modules here then add to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..declarations import Declaration, Test, containers
from ..edges import ORDER, Edge, Edges
from ..graph import add_join
from ..linking.groups import Group
from ..linking.linker import Link, Target
from ..plan import Join
from .pull_in import Selection
from .units import find_isolation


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
        self.wishes: list[tuple[Target, int]] = []  # for an order; they become edges once there is no cycle
        made: dict[Link, Edge] = {}  # one tuple serves all that wait for the same
        for node, target in enumerate(self.targets):  # which grows as their links name more
            if node < self.size or selection.keeps_edges(target):
                self.edges.append(self._edges_of(node, made))
            else:
                self.edges.append([])

    def _edges_of(self, node: int, made: dict[Link, Edge]) -> list[Edge]:
        edges = []
        for link in self.selection.links(self.targets[node]):
            other, kind = link
            if kind == ORDER:
                self.wishes.append((other, node))
                continue
            if link not in made:
                made[link] = (self._admit(other), kind)
            edges.append(made[link])
        return edges.copy()  # which has no room to spare

    def _admit(self, target: Target) -> int:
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
        """Whether this is a test of the run."""
        return target in self.number and self.number[target] < self.size

    def carriers(self) -> dict[Declaration, list[int]]:
        """The tests of each declaration that speaks of all its tests together."""
        found: dict[Declaration, list[int]] = defaultdict(list)
        for node, test in enumerate(self.tests):
            for declaration in test.declarations:
                if declaration.in_order and not declaration.steps and _is_exempt(test, declaration):
                    continue
                if declaration.ties_all or declaration.in_order or declaration.steps:
                    found[declaration].append(node)
        return found


def _is_exempt(test: Test, in_order: Declaration) -> bool:
    """Whether a narrower declaration lets the test run in any order, or takes it out of a rule's file."""
    for other in test.declarations:
        if other.in_order is False and other.depth > in_order.depth:
            return True
        is_inside_file = other.depth > len(containers(test.place.file))
        if other.isolated and in_order.rule and is_inside_file and other.depth > in_order.depth:
            return True
    return False
