"""From linked tests to a numbered graph, with the edges that stages and cleanups imply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Test
from ..graph import AFTER, CLEANS_UP, ON, STAGE, WAITS, Edge, Edges, dependents, reach, tests_behind
from ..linking.links import Group, Node
from ..plan import Join
from ..verdicts import BLOCKED, FAILING, Cause, Earlier
from .selection import Selection


class Stages(NamedTuple):
    names: Sequence[str] = ()
    of: Callable[[Test], str] = lambda test: ""
    broken: Mapping[str, Cause] = {}  # a file of the stage that failed to import


class Draft:
    """The graph of `tests`, numbered in their order. It may have cycles."""

    def __init__(self, tests: Sequence[Test], selection: Selection) -> None:
        self.tests = tests
        self.size = len(tests)
        self.edges: Edges = []
        self.joins: list[Join] = []
        self.nodes: list[Node] = list(tests)  # tests, then groups and absent tests
        self.number: dict[Node, int] = {test: index for index, test in enumerate(tests)}
        self.stage = [""] * self.size
        self._selection = selection
        number, links = self.number, selection.linker.links
        for index, node in enumerate(self.nodes):
            own: list[Edge] = []
            self.edges.append(own)
            if index < self.size or selection.keeps_edges(node):
                for other, kind in links(node):
                    if other not in number:
                        self._admit(other)
                    own.append((number[other], kind))

    def _admit(self, node: Node) -> None:
        self.number[node] = len(self.nodes)
        self.nodes.append(node)
        if isinstance(node, Group):
            self.joins.append(Join(node.label))
        else:
            self.joins.append(Join(node.id, absent=True, cause=self._selection.cause(node)))

    def _join(self, join: Join, edges: list[Edge]) -> int:
        self.joins.append(join)
        self.edges.append(edges)
        return len(self.edges) - 1

    def add_stages(self, stages: Stages) -> None:
        if not stages.names:
            return
        members: dict[str, list[int]] = defaultdict(list)
        for index, test in enumerate(self.tests):
            if not test.is_cleanup:
                self.stage[index] = stages.of(test)
                members[self.stage[index]].append(index)
        failures = self._earlier_failures()
        for name, cause in stages.broken.items():
            failures[name].append(cause)
        gate: list[Edge] = []
        for name in stages.names:
            for index in members[name]:
                self.edges[index] += gate
            held = [self._join(Join(cause.id, absent=True, cause=cause), []) for cause in failures[name][:1]]
            if members[name] or held:
                edges = gate + [(node, STAGE) for node in members[name] + held]
                gate = [(self._join(Join(f"stage {name}"), edges), STAGE)]

    def _earlier_failures(self) -> dict[str, list[Cause]]:
        """By stage, the recorded failures that this run does not try again."""
        earlier = self._selection.earlier
        running = {test.id for test in self.tests} if earlier else set()

        def stands(result: Earlier, cause: Cause) -> bool:
            if result.verdict != BLOCKED:
                return result.verdict in FAILING
            root = earlier.get(cause.id)
            return cause.failure and cause.id not in running and (root is None or root.verdict in FAILING)

        failures: dict[str, list[Cause]] = defaultdict(list)
        for test_id, result in sorted(earlier.items()):
            if result.cause and test_id not in running and stands(result, result.cause):
                failures[result.stage].append(result.cause)
        return failures

    def add_cleanups(self) -> None:
        """Make each cleanup wait for all that is downstream of its setup, inner cleanups included.

        Every node downstream of a setup gets one join that ends when all below that node has ended,
        so many cleanups over one graph cost no more than one.
        """
        cleanups = [index for index, test in enumerate(self.tests) if test.is_cleanup]
        if not cleanups:
            return
        is_cleanup = set(cleanups)
        below = [
            [node for node in own if node not in is_cleanup] for own in dependents(self.edges, (ON, AFTER))
        ]
        setups = {cleanup: self._setups(cleanup) for cleanup in cleanups}
        cleaned_by: dict[int, list[int]] = defaultdict(list)
        users: list[tuple[int, int]] = []
        for cleanup, own in setups.items():
            needs = [other for other, kind in self.edges[cleanup] if kind == ON]
            inner: dict[int, None] = {}
            if len(own) > 1 or needs:
                inner = reach([node for setup in own for node in below[setup]], below.__getitem__)
            # Only its outermost setups count, or a cleanup would wait for itself.
            for setup in own:
                if setup not in inner:
                    cleaned_by[setup].append(cleanup)
            users += [(other, cleanup) for other in needs if other not in inner and other not in own]
        for other, cleanup in users:
            below[other].append(cleanup)

        def step(node: int) -> list[int]:
            return [] if node in is_cleanup and node not in cleaned_by else below[node]

        region = reach([setup for own in setups.values() for setup in own], step)
        drained = {node: self._join(Join(""), []) for node in region if step(node)}
        for node, join in drained.items():
            for other in below[node]:
                ends = [other, *cleaned_by.get(other, ()), *([drained[other]] if other in drained else [])]
                self.edges[join] += [(end, WAITS) for end in ends]
        for cleanup, own in setups.items():
            self.edges[cleanup] += [(drained[setup], WAITS) for setup in own if setup in drained]

    def _setups(self, cleanup: int) -> list[int]:
        named = [other for other, kind in self.edges[cleanup] if kind == CLEANS_UP]
        return tests_behind(self.edges, lambda node: isinstance(self.nodes[node], Test), named)
