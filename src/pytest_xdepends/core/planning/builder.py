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
    traits: Sequence[Traits],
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
    """The fixture groups, and the number of each user's. The first group stands for none."""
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
    """The sets of tests that are connected by the instances that they use."""
    sets: Partition[int] = Partition()
    first_user: dict[Hashable, int] = {}
    for test, own in enumerate(traits):
        for instance in own.instances:
            sets.merge(first_user.setdefault(instance, test), test)
    return sorted(sorted(users) for users in sets.sets())


def _locks(holders: Sequence[Holder]) -> dict[int, tuple[Sequence[str], bool]]:
    """By test, the locks that it queues for, and whether it runs alone. A service's users do not queue."""
    found: dict[int, tuple[Sequence[str], bool]] = {}
    for holder in holders:
        if not holder.service:
            for test in holder.tests:
                locks, is_alone = found.get(test, ((), False))
                found[test] = sorted({*locks, *holder.locks}), is_alone or holder.alone
    return found
