"""From ties and xdist's groups to units, and from plain chains to followers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise

from ..graph import BUILDS_ON, Edges, Partition
from ..plan import SESSION, Plan, Unit
from .ties import Tied


def find_units(
    plan: Plan, ties: Sequence[Tied], groups: Sequence[str], fixture_scopes: Mapping[int, int]
) -> list[Unit]:
    """`groups` has each test's xdist group, and `fixture_scopes` the deepest scope of its wide fixtures."""
    members: dict[str, list[int]] = defaultdict(list)
    for test, group in enumerate(groups):
        if group:
            members[group].append(test)
    sets: Partition[int] = Partition()
    for tests in (*members.values(), *(tie.tests for tie in ties)):
        sets.merge_all(tests)
    state: dict[int, set[int]] = {}
    for tie in ties:
        state.setdefault(sets.find(tie.tests[0]), set()).update(tie.state)
    units = sorted(sorted(tests) for tests in sets.sets() if len(tests) > 1)
    files = (test.id.partition("::")[0] for test in plan.tests) if units else ()
    moves = [0, *accumulate(one != other for one, other in pairwise(files))]  # between files, in a serial run
    result = []
    for tests in units:
        keeps = _keeps(plan, tests, fixture_scopes, moves)
        has_state = sets.find(tests[0]) in state or any(keeps)
        # Waiting to start whole would put later tiers ahead of its first test.
        starts_whole = has_state and plan.tests[tests[0]].tier == plan.tests[tests[-1]].tier
        result.append(Unit(tests, keeps, sorted(state.get(sets.find(tests[0]), ())), starts_whole))
    return result


def _keeps(
    plan: Plan, tests: Sequence[int], fixture_scopes: Mapping[int, int], moves: Sequence[int]
) -> list[int]:
    """A fixture's scope is kept from each of its users in the unit up to the next."""
    keeps = [SESSION] * len(tests)
    last_user: dict[int, int] = {}  # by series, as a place in the unit
    for place, test in enumerate(tests):
        planned = plan.tests[test]
        if planned.series in last_user:
            since = last_user[planned.series]
            before = plan.tests[tests[since]]
            is_long_wait = before.stage != planned.stage or (
                plan.strict_batches and before.batch != planned.batch
            )
            # A fixture is held through a whole stage or batch only if a serial run keeps it too.
            if not is_long_wait or moves[tests[since]] == moves[test]:
                scope = fixture_scopes[tests[since]]
                while not plan.is_inside(test, scope):
                    scope = plan.scopes[scope]
                while since < place and plan.is_inside(tests[since], scope):
                    keeps[since] = keeps[since] or scope
                    since += 1
        if planned.series:
            last_user[planned.series] = place
    return keeps


def find_followers(edges: Edges, size: int, may_share: Callable[[int, int], bool]) -> dict[int, int]:
    """By prerequisite, its only dependent, where that waits for nothing else and the two may share state."""
    dependents: Counter[int] = Counter()
    only_need: dict[int, int] = {}
    for test in range(size):
        needs = {other for other, kind in edges[test] if kind in BUILDS_ON}
        dependents.update(needs)
        if len(needs) == 1:
            only_need[test] = needs.pop()
    return {
        other: test
        for test, other in only_need.items()
        if other < size and dependents[other] == 1 and may_share(other, test)
    }
