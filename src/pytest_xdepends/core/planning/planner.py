"""From a selection to a layout: the graph, its problems, the shard, the serial order and the ties.

A draft of the graph is drawn from the links, and each feature is then *lowered* to edges and joins:

    links -> retries -> stages -> cleanups -> cycles are cut -> wishes for an order -> bridges
    -> the serial order -> turns for the holders of locks -> services -> ties

The wishes come after the cycles, because a wish gives way where a dependency would be an error.

What stays true: a layout has no cycle, and every edge in it makes a test wait for an earlier one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

from ..declarations import Locate, Options, Test
from ..edges import REQUIRES, Edges
from ..estimates import estimate
from ..graph import CyclicError, Partition, add_batches, batches, prerequisites, reach, topological
from ..plan import Holder, Join, Retry, Service, Shard, Tie
from . import cycles, shards
from .cleanups import add_cleanups
from .closure import Selection
from .draft import Draft
from .full_run import FullRun, add_bridges
from .holders import InstanceOf, find_holders
from .order import paths_of, serial_order
from .problems import Problems
from .retries import add_retries
from .services import add_services
from .soft_edges import FindOrderings, add_orderings, without_cycles
from .stages import Stages, add_stages
from .ties import FindUses, Ties, find_ties
from .turns import take_turns

LOPSIDED = 1.3  # times the load that the heaviest shard would have without its closing tests
MOST_CLOSING = 8


class Sources(NamedTuple):
    """What planning asks the adapter about the tests of a run."""

    locate: Locate
    stages: Stages = Stages()
    find_uses: FindUses = lambda tests, related: ()
    find_orderings: FindOrderings = lambda tests: ()
    group_of: Callable[[Test], str] = lambda test: ""  # by xdist's mode
    instance_of: InstanceOf = lambda test, fixture: None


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


class Cut(NamedTuple):
    """One shard of a run."""

    tests: list[Test]
    shard: Shard
    closing: list[Test]  # tests that need so much that they make the split lopsided


class _Graph(NamedTuple):
    draft: Draft
    order: list[int]  # topological
    batch: list[int]
    retries: list[Retry]
    cycles: list[tuple[int, int]]


class Planner:
    def __init__(self, selection: Selection, options: Options, sources: Sources) -> None:
        self._selection = selection
        self._options = options
        self._sources = sources

    def tied_sets(self, tests: list[Test]) -> list[list[Test]]:
        return [
            [tests[test] for test in tie.tests]
            for tie in self._ties(self._graph(tests), range(len(tests))).sets
        ]

    def full_run(self, tests: list[Test], may_move: Callable[[Test], bool]) -> FullRun:
        """`tests` are all that are known, in the order in which pytest would hand them over."""
        graph = self._graph(tests)
        return FullRun(
            tests, graph.draft.edges, [tests[test] for test in self._serial_order(graph, may_move)]
        )

    def lay_out(
        self,
        tests: list[Test],
        problems: Problems,
        may_move: Callable[[Test], bool],
        full: FullRun | None = None,
    ) -> Layout:
        """`may_move` says whether a test may be moved to keep its file or class together."""
        graph = self._graph(tests, problems, full)
        draft = graph.draft
        serial = self._serial_order(graph, may_move)
        holders = find_holders(draft, graph.retries, self._sources.instance_of)
        if holders:
            edges, slots = self._ordering_edges(graph), self._options.slots
            serial, holders = take_turns(tests, holders, edges, serial, slots=slots, problems=problems)
        services = add_services(draft, serial, holders, self._options.slots)
        is_as_given = serial == range(draft.size)
        number: Sequence[int] = range(len(draft.edges))
        if not is_as_given:
            number = _renumbered(serial, len(draft.edges))
        ties = self._ties(graph, number)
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
            cycles=[(number[test], number[other]) for test, other in graph.cycles],
            blocking=_blocking(draft),
            strict_batches=self._options.strict_batches,
        )

    def cut(self, tests: list[Test], problems: Problems, durations: Mapping[str, float]) -> Cut:
        """This run's shard. `tests` must come in an order that no shuffle has touched."""
        assert self._options.shard
        which, total = self._options.shard
        seconds = estimate([test.id for test in tests], durations)
        weight = {test: round(own * 1000) for test, own in zip(tests, seconds, strict=True)}
        parts = self._split(tests, weight, total, problems)
        digest = repr([sorted((test.id, weight[test]) for test in part) for part in parts])
        shard = Shard(which, total, f"{crc32(digest.encode('utf-8', 'surrogatepass')):08x}")
        own = parts[which - 1] if which <= len(parts) else []
        return Cut(own, shard, self._closing(tests, weight, parts))

    def _split(
        self, tests: list[Test], weight: Mapping[Test, int], total: int, problems: Problems | None = None
    ) -> list[list[Test]]:
        graph = self._graph(tests, problems)
        together: Partition[int] = Partition()
        for tie in self._ties(graph, range(len(tests))).sets:
            together.merge_all(tie.tests)
        first_of: dict[str, int] = {}
        for number, test in enumerate(tests):
            if group := self._sources.group_of(test):
                together.merge(first_of.setdefault(group, number), number)
        parts = shards.split(
            graph.draft, graph.batch, together.sets(), [weight[test] for test in tests], total
        )
        return [[tests[test] for test in part] for part in parts]

    def _closing(self, tests: list[Test], weight: Mapping[Test, int], parts: list[list[Test]]) -> list[Test]:
        """Leave out the last tests of the heaviest shard, a batch at a time, and see whether that helps."""
        assert self._options.shard
        total = self._options.shard[1]

        def load(part: list[Test]) -> int:
            return sum(weight[test] for test in part)

        heaviest = max(parts, key=load, default=[])
        if load(heaviest) * total < LOPSIDED * load(tests):
            return []
        batch = dict(zip(tests, self._graph(tests).batch, strict=False))
        depths = sorted({batch[test] for test in heaviest if not test.is_cleanup}, reverse=True)
        # One test less helps a little in any case, so that much does not count.
        for depth in depths[:-1][:3]:
            closing = [test for test in tests if batch[test] >= depth and not test.is_cleanup]
            if len(closing) > MOST_CLOSING:
                break
            rest = self._split([test for test in tests if test not in closing], weight, total)
            if LOPSIDED * max(map(load, rest)) <= load(heaviest) - load(closing):
                return closing
        return []

    def _graph(
        self, tests: list[Test], problems: Problems | None = None, full: FullRun | None = None
    ) -> _Graph:
        draft = Draft(tests, self._selection)
        retries = add_retries(draft)
        add_stages(draft, self._sources.stages)
        add_cleanups(draft)
        cut_edges = []
        try:
            order = topological(draft.edges)
        except CyclicError:  # its tests will be blocked, and the rest is planned all the same
            for knot in cycles.find_knots(draft.edges, draft.size):
                if problems:
                    problems.add_knot(knot, draft)
                for path in filter(None, knot.paths):
                    cut_edges += [
                        (one[0], other[0]) for one, other in zip(path, [*path[1:], path[0]], strict=True)
                    ]
                cycles.cut(draft.edges, draft.size, knot)
            order = topological(draft.edges)
        order = add_orderings(draft, order, self._sources.find_orderings(tests))
        if full and add_bridges(draft, full):
            order = without_cycles(draft, order)
        return _Graph(draft, order, batches(draft.edges, draft.size, order), retries, cut_edges)

    def _ties(self, graph: _Graph, position: Sequence[int]) -> Ties:
        sources = self._sources
        return find_ties(
            graph.draft,
            graph.order,
            position,
            mode=self._options.same_worker,
            find_uses=sources.find_uses,
            locate=sources.locate,
        )

    def _serial_order(self, graph: _Graph, may_move: Callable[[Test], bool]) -> Sequence[int]:
        draft = graph.draft
        given = range(draft.size)
        if not self._options.strict_batches and all(
            node == test for node, test in zip(filter(given.__contains__, graph.order), given, strict=True)
        ):
            return given
        return serial_order(self._ordering_edges(graph), paths_of(draft.tests, may_move))

    def _ordering_edges(self, graph: _Graph) -> Edges:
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
    if not any(join.cause for join in draft.joins):
        return []
    needed = reach(range(draft.size), prerequisites(draft.edges, REQUIRES).__getitem__)
    absent = [
        draft.targets[node] for node in needed if node >= draft.size and draft.joins[node - draft.size].cause
    ]
    return [target for target in absent if isinstance(target, Test)]
