"""The last step of planning: from a layout, and what pytest knows of each test, to the plan."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Test
from ..graph import Partition
from ..plan import SESSION, FixtureGroup, Holder, Plan, Planned
from ..results import Block
from .holders import fit_to_workers
from .planner import Layout
from .units import find_units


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
    traits_of: Callable[[Test], Traits],
    scopes: Scopes,
    *,
    blocks: Mapping[Test, Block],
    pulled: Container[Test] = (),
    may_follow: Callable[[Test, Test], bool],
    is_parallel: bool = True,
) -> Plan:
    """`may_follow` says whether two links of a plain chain may share state that cannot be seen."""
    tests = layout.tests
    holders = fit_to_workers(layout.holders, layout.ties, layout.slots, is_parallel=is_parallel)
    locks = _locks(holders)
    planned, groups = [], {}
    instances: dict[int, Mapping[Hashable, int]] = {}
    fixtures: dict[int, Sequence[str]] = {}
    for index, test in enumerate(tests):
        traits = traits_of(test)
        if traits.instances:
            fixtures[index] = traits.fixtures
            instances[index] = traits.instances
        if traits.group:
            groups[index] = traits.group
        own_locks, is_alone = locks.get(index, ((), False))
        planned.append(
            Planned(
                id=test.id,
                batch=layout.batch[index],
                scope=traits.scope,
                stage=layout.stage[index],
                locks=own_locks,
                alone=is_alone,
                cleanup=test.is_cleanup,
                pulled=test in pulled,
                nodeid=traits.nodeid,
                block=blocks.get(test),
                shared=tuple(instance.key for instance in test.shared),
            )
        )
    fixture_groups = [FixtureGroup()]
    for users in _users_of_instances(instances):
        outermost = min(scope for test in users for scope in instances[test].values())
        for user in users:
            planned[user] = planned[user]._replace(fixture_group=len(fixture_groups))
        is_parametrized = bool(tests[users[0]].wide_params)
        common = sorted(set(fixtures[users[0]]).intersection(*(fixtures[user] for user in users)))
        fixture_groups.append(FixtureGroup(scopes.labels[outermost], outermost, is_parametrized, common))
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
    )
    units = find_units(
        plan, groups, layout.isolation, lambda one, other: may_follow(tests[one], tests[other])
    )
    return plan._replace(units=units)


def _users_of_instances(instances: Mapping[int, Mapping[Hashable, int]]) -> list[list[int]]:
    """The sets of tests that are connected by the instances that they use."""
    sets: Partition[int] = Partition()
    first_user: dict[Hashable, int] = {}
    for test, own in instances.items():
        for instance in own:
            sets.merge(first_user.setdefault(instance, test), test)
    return sorted(map(sorted, sets.sets()))


def _locks(holders: Sequence[Holder]) -> dict[int, tuple[Sequence[str], bool]]:
    """By test, the locks that it queues for, and whether it runs alone. A service's users do not queue."""
    found: dict[int, tuple[Sequence[str], bool]] = {}
    for holder in holders:
        if not holder.service:
            for test in holder.tests:
                locks, is_alone = found.get(test, ((), False))
                found[test] = sorted({*locks, *holder.locks}), is_alone or holder.alone
    return found
