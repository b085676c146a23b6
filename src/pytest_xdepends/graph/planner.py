"""From a selection to a plan: the graph, its problems, the serial order and the ties.

A draft of the graph is drawn from the links, and each feature then adds its edges and joins:

    links -> retries -> stages -> cleanups -> cycles are cut -> soft edges -> bridges
    -> the serial order -> turns for the holders of locks -> services -> ties

Soft edges come after the cycles, because they give way where a dependency would be an error. The result is a
*layout*, to which `build_plan` adds what pytest knows of each test.

What stays true: a layout has no cycle, and every edge in it makes a test wait for an earlier one.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from .declarations import Locate, Options, Test
from .draft import CycleGroup, Draft, add_bridges, cut, find_cycle_groups, steps_of
from .edges import (
    REQUIRES,
    CyclicError,
    Edges,
    Partition,
    add_batches,
    batches,
    prerequisites,
    reach,
    topological,
)
from .features import (
    FindOrderings,
    Stages,
    add_cleanups,
    add_orderings,
    add_retries,
    add_services,
    add_stages,
    without_cycles,
)
from .holders import InstanceOf, find_holders, fit_to_workers
from .lock_order import Turns
from .order import paths_of, serial_order
from .plan import SESSION, FixtureGroup, Holder, Join, Plan, Planned, Retry, Service, Tie
from .problems import Problems
from .results import Block
from .selection import Selection
from .shared_state import untied_edges
from .ties import FindUses, Ties, find_ties
from .units import find_units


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
    isolation: dict[int, int]  # see `find_isolation`
    retries: list[Retry]
    holders: list[Holder]
    services: list[Service]
    slots: Mapping[str, int]
    cycles: list[tuple[int, int]]  # the edges that were cut
    blocking: list[Test]  # absent tests that block something
    strict_batches: bool
    untied: list[tuple[int, int]]


class Graph(NamedTuple):
    """A draft to which every feature has added its edges, with no cycle left."""

    draft: Draft
    order: list[int]  # topological
    batch: list[int]
    retries: list[Retry]
    cycle_groups: list[CycleGroup]  # the cycles that were cut


class FullRun(NamedTuple):
    """The graph of all known tests, from which a selection takes its order and a shard its tests."""

    graph: Graph
    order: Sequence[Test]  # serial


class Planner:
    """Builds the graph of a selection, and finds its order and its ties."""

    def __init__(self, selection: Selection, options: Options, sources: Sources) -> None:
        self._selection = selection
        self._options = options
        self.sources = sources

    def tied_sets(self, tests: list[Test]) -> list[list[Test]]:
        """Return the sets of these tests that are tied to one worker."""
        ties = self.ties(self.graph(tests), range(len(tests)))
        return [[tests[test] for test in tie.tests] for tie in ties.sets]

    def full_run(self, tests: list[Test], may_move: Callable[[Test], bool]) -> FullRun:
        """Build the graph of a full run, and find its serial order.

        `tests` are all that are known, in the order in which pytest would hand them over.
        """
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
        """Return the graph of these tests in serial order, with their ties, holders and services.

        `may_move` says whether a test may be moved to keep its file or class together.
        """
        graph = self.graph(tests, full)
        draft = graph.draft
        for cycle_group in graph.cycle_groups:
            problems.add_cycle_group(cycle_group, draft)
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
                (number[test], number[other])
                for cycle_group in graph.cycle_groups
                for test, other in steps_of(cycle_group)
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
        cycle_groups = []
        try:
            order = topological(draft.edges)
        except CyclicError:  # its tests will be blocked, and the rest is planned all the same
            cycle_groups = find_cycle_groups(draft.edges, draft.size)
            for cycle_group in cycle_groups:
                cut(draft.edges, draft.size, cycle_group)
            order = topological(draft.edges)
        order = add_orderings(draft, order, self.sources.find_orderings(tests))
        if full and add_bridges(draft, full.graph.draft):
            order = without_cycles(draft, order)
        return Graph(draft, order, batches(draft.edges, draft.size, order), retries, cycle_groups)

    def ties(self, graph: Graph, position: Sequence[int]) -> Ties:
        """Return the ties of a graph. `position` gives each node's place in the serial order."""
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
        """Return the tests in the order in which a run without `-n` takes them."""
        draft = graph.draft
        given = range(draft.size)
        is_valid_as_given = [node for node in graph.order if node < draft.size] == list(given)
        if is_valid_as_given and not self._options.strict_batches:
            return given
        return serial_order(self._ordering_edges(graph), paths_of(draft.tests, may_move))

    def _ordering_edges(self, graph: Graph) -> Edges:
        """Return the graph's edges, and under strict batches those between the batches too."""
        edges = list(graph.draft.edges)
        if self._options.strict_batches:
            add_batches(edges, graph.batch[: graph.draft.size])
        return edges


def _renumbered(serial: Sequence[int], nodes: int) -> list[int]:
    """Return, by node, its number once the tests are in serial order."""
    number = list(range(nodes))
    for new, old in enumerate(serial):
        number[old] = new
    return number


def _blocking(draft: Draft) -> list[Test]:
    """Return the absent tests that block a test of the run."""
    if not any(join.cause for join in draft.joins):
        return []
    blocking = []
    for node in reach(range(draft.size), prerequisites(draft.edges, REQUIRES).__getitem__):
        if node >= draft.size and draft.joins[node - draft.size].cause:
            target = draft.targets[node]
            if isinstance(target, Test):
                blocking.append(target)
    return blocking


class Traits(NamedTuple):
    """What pytest knows of one test."""

    scope: int = SESSION  # its class or file
    instances: Mapping[Hashable, int] = {}  # of its wide fixtures, each with the scope that it lives in
    fixtures: Sequence[str] = ()  # see FixtureGroup
    group: str = ""  # xdist's
    nodeid: str = ""  # where a plugin has rewritten it


class Scopes(NamedTuple):
    """The session, and the folders, files and classes in it. A parent is numbered before its children."""

    parents: Sequence[int]
    labels: Sequence[str]


def build_plan(
    layout: Layout,
    traits: Sequence[Traits],
    scopes: Scopes,
    *,
    blocks: Mapping[Test, Block],
    pulled: Container[Test] = (),
    may_follow: Callable[[Test, Test], bool],
    is_parallel: bool = True,
) -> Plan:
    """Turn a layout into a plan, with what pytest knows of each test.

    `may_follow` says whether two links of a plain chain may share state that cannot be seen.
    """
    tests = layout.tests
    holders = fit_to_workers(layout.holders, layout.ties, layout.slots, is_parallel=is_parallel)
    locks = _locks(holders)
    fixture_groups, fixture_group_of = _fixture_groups(tests, traits, scopes)
    planned = []
    for index, test in enumerate(tests):
        own_locks, is_alone = locks.get(index, ((), False))
        planned.append(
            Planned(
                id=test.id,
                batch=layout.batch[index],
                scope=traits[index].scope,
                stage=layout.stage[index],
                locks=own_locks,
                alone=is_alone,
                cleanup=test.is_cleanup,
                pulled=test in pulled,
                nodeid=traits[index].nodeid,
                block=blocks.get(test),
                fixture_group=fixture_group_of.get(index, 0),
                shared=tuple(instance.key for instance in test.shared),
            )
        )
    plan = Plan(
        tests=planned,
        joins=layout.joins,
        edges=layout.edges,
        ties=layout.ties,
        scopes=scopes.parents,
        fixture_groups=fixture_groups,
        retries=layout.retries,
        holders=holders,
        services=layout.services,
        strict_batches=layout.strict_batches,
        cycles=layout.cycles,
        untied=layout.untied,
    )
    groups = {index: own.group for index, own in enumerate(traits) if own.group}
    units = find_units(
        plan, groups, layout.isolation, lambda one, other: may_follow(tests[one], tests[other])
    )
    return plan._replace(units=units)


def _fixture_groups(
    tests: Sequence[Test], traits: Sequence[Traits], scopes: Scopes
) -> tuple[list[FixtureGroup], dict[int, int]]:
    """Return the fixture groups, and the number of each user's. The first group stands for none."""
    groups = [FixtureGroup()]
    group_of = {}
    for users in _users_of_instances(traits):
        outermost = min(min(traits[user].instances.values()) for user in users)
        common = set(traits[users[0]].fixtures)
        for user in users:
            common.intersection_update(traits[user].fixtures)
            group_of[user] = len(groups)
        groups.append(
            FixtureGroup(
                label=scopes.labels[outermost],
                scope=outermost,
                is_parametrized=bool(tests[users[0]].wide_params),
                fixtures=sorted(common),
            )
        )
    return groups, group_of


def _users_of_instances(traits: Sequence[Traits]) -> list[list[int]]:
    """Return the sets of tests that are connected by the instances that they use."""
    sets: Partition[int] = Partition()
    first_user: dict[Hashable, int] = {}
    for test, own in enumerate(traits):
        for instance in own.instances:
            sets.merge(first_user.setdefault(instance, test), test)
    return sorted(sorted(users) for users in sets.sets())


def _locks(holders: Sequence[Holder]) -> dict[int, tuple[Sequence[str], bool]]:
    """Return, by test, the locks that it queues for, and whether it runs alone.

    A service's users do not queue.
    """
    found: dict[int, tuple[Sequence[str], bool]] = {}
    for holder in holders:
        if not holder.service:
            for test in holder.tests:
                locks, is_alone = found.get(test, ((), False))
                found[test] = sorted({*locks, *holder.locks}), is_alone or holder.alone
    return found
