"""From a selection to a layout: the graph, its problems, the serial order and the ties.

A draft of the graph is drawn from the links, and each feature is then *lowered* to edges and joins:

    links -> retries -> stages -> cleanups -> cycles are cut -> wishes for an order -> bridges
    -> the serial order -> turns for the holders of locks -> services -> ties

The wishes come after the cycles, because a wish gives way where a dependency would be an error.

What stays true: a layout has no cycle, and every edge in it makes a test wait for an earlier one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Locate, Options, Test
from ..edges import REQUIRES, Edges
from ..graph import CyclicError, add_batches, batches, prerequisites, reach, topological
from ..plan import Holder, Join, Retry, Service, Tie
from . import cycles
from .cleanups import add_cleanups
from .draft import Draft
from .full_run import add_bridges
from .holders import InstanceOf, find_holders
from .order import paths_of, serial_order
from .problems import Problems
from .pull_in import Selection
from .retries import add_retries
from .services import add_services
from .shared_state import untied_edges
from .soft_edges import FindOrderings, add_orderings, without_cycles
from .stages import Stages, add_stages
from .ties import FindUses, Ties, find_ties
from .turns import Turns


class Sources(NamedTuple):
    """What planning asks the adapter about the tests of a run."""

    locate: Locate
    stages: Stages = Stages()
    find_uses: FindUses = lambda tests, related, settled: ()
    find_orderings: FindOrderings = lambda tests: ()
    group_of: Callable[[Test], str] = lambda test: ""  # by xdist's mode
    instance_of: InstanceOf = lambda test, fixture: None
    changed: Mapping[str, str] = {}  # by test: what an earlier run has seen it change in its process
    is_skipped: Callable[[Test], bool] = lambda test: False  # by a mark


class Layout(NamedTuple):
    """The graph of the run, numbered in serial order."""

    tests: list[Test]
    batch: list[int]
    stage: list[str]
    joins: list[Join]
    edges: Edges
    ties: list[Tie]
    isolation: dict[int, int]  # see units.py
    retries: list[Retry]
    holders: list[Holder]
    services: list[Service]
    slots: Mapping[str, int]
    cycles: list[tuple[int, int]]  # the edges that were cut
    blocking: list[Test]  # absent tests that block something
    strict_batches: bool
    untied: list[tuple[int, int]]


class Graph(NamedTuple):
    """A draft with every feature lowered, and no cycle left."""

    draft: Draft
    order: list[int]  # topological
    batch: list[int]
    retries: list[Retry]
    knots: list[cycles.Knot]  # the cycles that were cut


class FullRun(NamedTuple):
    """The graph of all known tests, from which a selection takes its order and a shard its tests."""

    graph: Graph
    order: Sequence[Test]  # serial


class Planner:
    def __init__(self, selection: Selection, options: Options, sources: Sources) -> None:
        self._selection = selection
        self._options = options
        self.sources = sources

    def tied_sets(self, tests: list[Test]) -> list[list[Test]]:
        ties = self.ties(self.graph(tests), range(len(tests)))
        return [[tests[test] for test in tie.tests] for tie in ties.sets]

    def full_run(self, tests: list[Test], may_move: Callable[[Test], bool]) -> FullRun:
        """`tests` are all that are known, in the order in which pytest would hand them over."""
        graph = self.graph(tests)
        order = [tests[test] for test in self._serial_order(graph, may_move)]
        return FullRun(graph, order)

    def lay_out(
        self,
        tests: list[Test],
        problems: Problems,
        may_move: Callable[[Test], bool],
        full: FullRun | None = None,
    ) -> Layout:
        """`may_move` says whether a test may be moved to keep its file or class together."""
        graph = self.graph(tests, full)
        draft = graph.draft
        for knot in graph.knots:
            problems.add_knot(knot, draft)
        serial = self._serial_order(graph, may_move)
        holders = find_holders(draft, serial, graph.retries, self.sources.instance_of)
        if holders:
            edges, slots = self._ordering_edges(graph), self._options.slots
            turns = Turns(tests, edges, slots, problems, strict_batches=self._options.strict_batches)
            serial, holders = turns.take(holders, serial)
        services = add_services(draft, serial, holders, self._options.slots)
        is_as_given = all(place == test for place, test in enumerate(serial))
        number: Sequence[int] = range(len(draft.edges))
        if not is_as_given:
            number = _renumbered(serial, len(draft.edges))
        ties = self.ties(graph, number)
        for (isolated, other), reason in ties.cut:
            problems.add_cut_bond(tests[isolated], tests[other], reason)
        edges = draft.edges
        if not is_as_given:
            edges = [[(number[other], kind) for other, kind in own] for own in edges]
            edges[: draft.size] = [edges[old] for old in serial]

        def renumbered(members: Sequence[int]) -> list[int]:
            return sorted(number[test] for test in members)

        def renumbered_tie(tie: Tie) -> Tie:
            return tie._replace(tests=renumbered(tie.tests), seen_parts=list(map(renumbered, tie.seen_parts)))

        return Layout(
            tests=[tests[old] for old in serial],
            batch=[graph.batch[old] for old in serial],
            stage=[draft.stage[old] for old in serial],
            joins=draft.joins,
            edges=edges,
            ties=sorted(map(renumbered_tie, ties.sets)),
            isolation={number[test]: number[first] for test, first in draft.isolation.items()},
            retries=[retry._replace(tests=renumbered(retry.tests)) for retry in graph.retries],
            holders=[holder._replace(tests=renumbered(holder.tests)) for holder in holders],
            services=[service._replace(first_user=number[service.first_user]) for service in services],
            slots=self._options.slots,
            cycles=[
                (number[test], number[other]) for knot in graph.knots for test, other in cycles.steps_of(knot)
            ],
            blocking=_blocking(draft),
            strict_batches=self._options.strict_batches,
            untied=sorted((number[test], number[other]) for test, other in untied_edges(draft)),
        )

    def graph(self, tests: list[Test], full: FullRun | None = None) -> Graph:
        """Build the graph of these tests, with each feature turned into edges and joins."""
        draft = Draft(tests, self._selection)
        retries = add_retries(draft)
        add_stages(draft, self.sources.stages)
        add_cleanups(draft)
        knots = []
        try:
            order = topological(draft.edges)
        except CyclicError:  # its tests will be blocked, and the rest is planned all the same
            knots = cycles.find_knots(draft.edges, draft.size)
            for knot in knots:
                cycles.cut(draft.edges, draft.size, knot)
            order = topological(draft.edges)
        order = add_orderings(draft, order, self.sources.find_orderings(tests))
        if full and add_bridges(draft, full.graph.draft):
            order = without_cycles(draft, order)
        return Graph(draft, order, batches(draft.edges, draft.size, order), retries, knots)

    def ties(self, graph: Graph, position: Sequence[int]) -> Ties:
        sources = self.sources
        return find_ties(
            graph.draft,
            graph.order,
            position,
            mode=self._options.same_worker,
            find_uses=sources.find_uses,
            locate=sources.locate,
            changed=sources.changed,
        )

    def _serial_order(self, graph: Graph, may_move: Callable[[Test], bool]) -> Sequence[int]:
        draft = graph.draft
        given = range(draft.size)
        is_valid_as_given = [node for node in graph.order if node < draft.size] == list(given)
        if is_valid_as_given and not self._options.strict_batches:
            return given
        return serial_order(self._ordering_edges(graph), paths_of(draft.tests, may_move))

    def _ordering_edges(self, graph: Graph) -> Edges:
        edges = list(graph.draft.edges)
        if self._options.strict_batches:
            add_batches(edges, graph.batch[: graph.draft.size])
        return edges


def _renumbered(serial: Sequence[int], nodes: int) -> list[int]:
    """By node, its number once the tests are in serial order."""
    number = list(range(nodes))
    for new, old in enumerate(serial):
        number[old] = new
    return number


def _blocking(draft: Draft) -> list[Test]:
    """The absent tests that block a test of the run."""
    if not any(join.cause for join in draft.joins):
        return []
    blocking = []
    for node in reach(range(draft.size), prerequisites(draft.edges, REQUIRES).__getitem__):
        if node >= draft.size and draft.joins[node - draft.size].cause:
            target = draft.targets[node]
            if isinstance(target, Test):
                blocking.append(target)
    return blocking
