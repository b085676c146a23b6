"""Which tests must share a worker: ties, xdist's groups, isolated classes and plain chains become units.

What stays true: a test is in one unit at most, and a unit is isolated as a whole or not at all.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from .edges import BUILDS_ON, Edges, Partition
from .plan import Plan, Unit


def find_units(
    plan: Plan,
    groups: Mapping[int, str],
    isolation: Mapping[int, int],
    may_follow: Callable[[int, int], bool],
) -> list[Unit]:
    """Return the sets of tests that must share a worker.

    `groups` has each test's xdist group, and `isolation` the process of each isolated test.
    """
    members = _groups(plan, groups, isolation)
    sets: Partition[int] = Partition()
    for tests in members:
        sets.merge_all(tests)
    for tie in plan.ties:
        sets.merge_all(tie.tests)

    # A link of a chain may lead into the first test of a unit, but not into its middle.
    not_first = {test for tests in sets.sets() for test in sorted(tests)[1:]}
    for before, test in _chain_links(plan.edges, len(plan.tests)):
        if test in not_first or test in isolation or before in isolation:
            continue
        if may_follow(before, test):
            sets.merge(before, test)
    merged = sets.sets()
    if not merged:
        return []

    tie_at = {tie.tests[0]: number for number, tie in enumerate(plan.ties)}  # by its first test
    grouped = {test for tests in members if len(tests) > 1 for test in tests}
    lifetimes = _fixture_lifetimes(plan)
    units = []
    for tests in sorted(map(sorted, merged)):
        is_isolated = tests[0] in isolation
        if len(tests) == 1 and not is_isolated:
            continue
        ties = [tie_at[test] for test in tests if test in tie_at]
        reasons = [reason for tie in ties for reason in plan.ties[tie].reasons]
        if not grouped.isdisjoint(tests):
            ties = []  # cutting them would not part the unit
            if not reasons:
                reasons = [_group_reason(tests, groups, is_isolated=is_isolated)]
        held_for = _held_for(plan, tests, lifetimes)
        units.append(Unit(tests, reasons, is_isolated=is_isolated, held_for=held_for, ties=ties))
    return units


def _groups(plan: Plan, groups: Mapping[int, str], isolation: Mapping[int, int]) -> list[list[int]]:
    """Return the tests of each isolated process, xdist group and fixture with a lock."""
    members: dict[Hashable, list[int]] = defaultdict(list)
    for test, process in isolation.items():
        members[process].append(test)
    for test, group in groups.items():
        if test not in isolation:
            members[group].append(test)
    for number, holder in enumerate(plan.holders):
        if holder.fixtures:  # its users share the one instance that has the lock
            for test in holder.tests:
                members["holder", number, isolation.get(test)].append(test)
    return list(members.values())


def _group_reason(tests: Sequence[int], groups: Mapping[int, str], *, is_isolated: bool) -> str:
    """Return why a group's tests must share a worker, in words."""
    if is_isolated:
        return "isolated=True"
    if any(test in groups for test in tests):
        return "an xdist group"
    return "a fixture that holds a lock"


def _chain_links(edges: Edges, size: int) -> list[tuple[int, int]]:
    """Return each prerequisite with its only dependent, where that waits for nothing else."""
    dependents: Counter[int] = Counter()
    only_need: dict[int, int] = {}
    for test in range(size):
        needs = {other for other, kind in edges[test] if kind in BUILDS_ON}
        dependents.update(needs)
        if len(needs) == 1:
            only_need[test] = needs.pop()
    return [(other, test) for test, other in only_need.items() if other < size and dependents[other] == 1]


def _fixture_lifetimes(plan: Plan) -> list[int]:
    """Return, for each test, the one that set up the fixtures of its fixture group in a serial run."""
    lifetimes = []
    up: dict[int, int] = {}  # by fixture group
    for test, planned in enumerate(plan.tests):
        for fixture_group in list(up):
            scope = plan.fixture_groups[fixture_group].scope
            is_replaced = (
                planned.fixture_group not in (0, fixture_group)
                and plan.fixture_groups[planned.fixture_group].scope == scope
            )
            if is_replaced or not plan.is_inside(test, scope):
                del up[fixture_group]
        if planned.fixture_group:
            lifetimes.append(up.setdefault(planned.fixture_group, test))
        else:
            lifetimes.append(test)
    return lifetimes


def _held_for(plan: Plan, tests: Sequence[int], lifetimes: Sequence[int]) -> set[int]:
    """Return the tests that a unit's worker should go straight on to.

    Another test on the way would end the unit's fixtures. That is not worth an idle worker for a whole stage
    or batch.
    """
    held: set[int] = set()
    last_user: dict[int, int] = {}  # by fixture group, as a place in the unit
    for place, test in enumerate(tests):
        planned = plan.tests[test]
        if planned.fixture_group in last_user:
            since = last_user[planned.fixture_group]
            before = plan.tests[tests[since]]
            is_long_wait = before.stage != planned.stage
            if plan.strict_batches and before.batch != planned.batch:
                is_long_wait = True
            if lifetimes[tests[since]] != lifetimes[test] and not is_long_wait:
                held.update(tests[since + 1 : place + 1])
        if planned.fixture_group:
            last_user[planned.fixture_group] = place
    return held
