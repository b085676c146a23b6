"""Who holds each lock: from the declarations on tests to holders.

- The tests of a scenario, or of a class or file that runs in order, are one holder of all their locks.
- The instance of a wide fixture that a rule gives a lock is one, with its users. So is a service.
- Any other test holds its own locks.

What stays true: a test never waits for a lock that it holds already, since holders that have a test and a
lock in common are merged. A service is the exception, because its users run side by side. It lends its
slots to them instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from .declarations import Declaration, Test, containers
from .draft import Draft
from .edges import Partition
from .pairing import sets_by_value
from .plan import Holder, Retry, Tie, lent_lock, size, total_demand


class FixtureUse(NamedTuple):
    """Which instance of a wide fixture a test asks for."""

    definition: Hashable
    scope: str = "."  # the address of the class or file that it ends with
    parameters: Hashable = ()


InstanceOf = Callable[[Test, str], FixtureUse | None]  # None if the fixture lasts for one test only


def find_holders(
    draft: Draft, serial: Sequence[int], retries: Sequence[Retry], instance_of: InstanceOf
) -> list[Holder]:
    """Return the tests, scenarios, fixtures and services that hold locks or run alone."""
    asking = [node for node, test in enumerate(draft.tests) if _asks_for_locks(test)]
    if not asking:
        return []
    parts: dict[Hashable, list[Holder]] = defaultdict(list)
    scenarios = _scenarios(draft)
    first_users = _first_users(draft, serial, instance_of)
    for node in asking:
        for owner, part in _parts(draft, node, first_users):
            parts[owner or scenarios.find(node)].append(part)
    has_alone = any(part.alone for own in parts.values() for part in own)
    for tests in scenarios.sets():
        root = scenarios.find(tests[0])
        if len(tests) > 1 and (has_alone or root in parts):
            parts[root].append(Holder(tests, is_scenario=True))
    # A later step that fails runs the earlier ones again, which need their locks then.
    steps_of = {step: retry.tests for retry in retries for step in retry.tests}
    holders = []
    for own in parts.values():
        holder = _merged(own)
        with_steps = {step for test in holder.tests for step in steps_of.get(test, [test])}
        holders.append(holder._replace(tests=sorted(with_steps)))
    return holders


def _asks_for_locks(test: Test) -> bool:
    return any(declaration.locks or declaration.alone for declaration in test.declarations)


def _first_users(draft: Draft, serial: Sequence[int], instance_of: InstanceOf) -> dict[tuple[int, str], int]:
    """Return, by test and name of a locked fixture, the test that sets its instance up serially.

    pytest ends an instance when it leaves its scope, or needs another parameter.
    """
    first_users = {}
    up: dict[tuple[Hashable, int | None], tuple[FixtureUse, int]] = {}  # by definition and isolated process
    for node in serial:
        test = draft.tests[node]
        if up:
            around = {".", *containers(test.place.address)}
            up = {key: instance for key, instance in up.items() if instance[0].scope in around}
        for declaration in test.declarations:
            fixture = declaration.lock_holder
            if fixture and (use := instance_of(test, fixture)):
                key = use.definition, draft.isolation.get(node)
                if key not in up or up[key][0] != use:
                    up[key] = use, node
                first_users[node, fixture] = up[key][1]
    return first_users


def _parts(
    draft: Draft, node: int, first_users: Mapping[tuple[int, str], int]
) -> Iterator[tuple[Hashable, Holder]]:
    """Yield what one test asks for, each with the fixture that is to hold it, or with None."""
    test = draft.tests[node]
    ending: set[str] = set()
    for declaration in test.declarations:
        locks, fixture = declaration.locks, declaration.lock_holder
        if declaration.alone:
            yield None, Holder([node], alone=True)
        if not locks:
            continue
        services = _services_holding(test, declaration)
        if services:
            ending.update(services)
            for key in services:
                yield key, Holder([node], locks, service=key)
        elif (node, fixture) in first_users:
            yield (first_users[node, fixture], fixture), Holder([node], locks, fixtures=[fixture])
        else:
            yield None, Holder([node], locks)
    for one in test.shared:
        if not ending.isdisjoint(one.needs):  # it cannot outlive what it is built on
            ending.add(one.key)
            yield one.key, Holder([node], service=one.key)


def _services_holding(test: Test, declaration: Declaration) -> list[str]:
    """Return the keys of the test's services whose own `lock=` this is, or which this rule names."""
    keys = []
    for instance in test.shared:
        is_named = bool(declaration.rule) and instance.name == declaration.lock_holder
        if is_named or instance.declaration is declaration:
            keys.append(instance.key)
    return keys


def _scenarios(draft: Draft) -> Partition[int]:
    """Return the sets of tests that are steps of one scenario, or run in order together."""
    sets: Partition[int] = Partition()
    for declaration, nodes in draft.carriers().items():
        tests = [draft.tests[node] for node in nodes]
        members: list[list[Test]] = []
        if declaration.steps:
            previous = draft.selection.linker.steps(declaration)
            members = [[test, *filter(draft.runs, previous.get(test, ()))] for test in tests]
        elif declaration.in_order and declaration.per == ():
            members = [tests]
        elif declaration.in_order:
            members = sets_by_value(tests)
        for own in members:
            sets.merge_all([draft.number[test] for test in own])
    return sets


def _merged(holders: Sequence[Holder]) -> Holder:
    """Return one holder with the tests of all of these, and the most slots that any takes of each lock."""
    if len(holders) == 1:
        return holders[0]
    locks: dict[str, int] = {}
    for holder in holders:
        for lock, slots in holder.locks.items():
            locks[lock] = max(slots, locks.get(lock, 0))
    return Holder(
        tests=sorted({test for holder in holders for test in holder.tests}),
        locks=dict(sorted(locks.items())),
        alone=any(holder.alone for holder in holders),
        is_scenario=any(holder.is_scenario for holder in holders),
        fixtures=sorted({fixture for holder in holders for fixture in holder.fixtures}),
        service=holders[0].service,
    )


def with_lent_slots(holders: Sequence[Holder], slots: Mapping[str, int]) -> list[Holder]:
    """Let a service lend its slots to those of its own users that could not get any beside it.

    The service then stays up for all of a borrower's tests, and the borrowers take turns on a lock of their
    own.
    """
    holders = list(holders)
    lenders: dict[tuple[int, str], int] = {}  # by test and lock
    for number, holder in enumerate(holders):
        if holder.service:
            lenders.update(((test, lock), number) for test in holder.tests for lock in holder.locks)
    loans: dict[int, list[Holder]] = defaultdict(list)  # by lender
    for number, holder in enumerate(holders):
        if holder.service or not lenders:
            continue
        locks = dict(holder.locks)
        for lock, wanted in holder.locks.items():
            lender = next((lenders[test, lock] for test in holder.tests if (test, lock) in lenders), None)
            if lender is not None and wanted <= size(lock, slots) < wanted + holders[lender].locks[lock]:
                loans[lender].append(Holder(holder.tests, {lock: locks.pop(lock)}))
                locks[lent_lock(lock, holders[lender].service)] = 1
        holders[number] = holder._replace(locks=locks)
    for lender, own in loans.items():
        holders[lender] = _merged([holders[lender], *own])
    return holders


def without_overlaps(holders: Sequence[Holder]) -> list[Holder]:
    """Merge the holders that have a test and a lock in common, such as a scenario and its fixture."""
    sets: Partition[int] = Partition()
    first: dict[tuple[int, str], int] = {}
    for number, holder in enumerate(holders):
        sets.merge(number, number)
        if not holder.service:
            for test in holder.tests:
                for lock in holder.locks:
                    sets.merge(first.setdefault((test, lock), number), number)
    return [_merged([holders[number] for number in numbers]) for numbers in sets.sets()]


def fit_to_workers(
    holders: Sequence[Holder], ties: Sequence[Tie], slots: Mapping[str, int], *, is_parallel: bool
) -> list[Holder]:
    """Return the holders of a layout, now that the ties are known, by their first tests."""
    fitted = _join_tied(sorted(holders, key=_first_test), ties)
    if is_parallel and any(holder.fixtures for holder in fitted):
        wanted = total_demand(fitted)
        may_cut = _cuts(ties, max(holder.tests[-1] for holder in fitted) + 1)
        whole, fitted = fitted, []
        for holder in whole:
            fitted += _split(holder, _instances(holder, wanted, slots), may_cut)
    return sorted(fitted, key=_first_test)


def _first_test(holder: Holder) -> int:
    return holder.tests[0]


def _join_tied(holders: list[Holder], ties: Sequence[Tie]) -> list[Holder]:
    """Merge the holders of tied tests in a row that ask for the same locks.

    What those tests share stays up between them.
    """
    tie_of = {test: number for number, tie in enumerate(ties) for test in tie.tests}
    joined: list[Holder] = []
    rows: dict[int, tuple[Holder, list[int]]] = {}  # by its last test: what a row asks for, and its tests
    for holder in holders:
        test = holder.tests[0]
        is_plain_test = len(holder.tests) == 1 and not holder.fixtures and not holder.service
        if not is_plain_test or test not in tie_of:
            joined.append(holder)
            continue
        asked = holder._replace(tests=())
        asked_before, tests = rows.get(test - 1, (None, []))
        if asked == asked_before and tie_of[test - 1] == tie_of[test]:
            tests.append(test)
        else:
            tests = [test]
            joined.append(holder._replace(tests=tests))
        rows[test] = asked, tests
    return joined


def _instances(holder: Holder, wanted: Mapping[str, int], slots: Mapping[str, int]) -> int:
    """Return how many instances a locked fixture may have at once.

    That is how many times over its locks could serve all their holders.
    """
    if not holder.fixtures or holder.alone or holder.is_scenario:
        return 1
    return min((size(lock, slots) // wanted[lock] for lock in holder.locks), default=1)


def _cuts(ties: Sequence[Tie], tests: int) -> list[bool]:
    """Return, for each test, whether the order can be cut before it without parting tied tests."""
    changes = [0] * (tests + 1)
    for tie in ties:
        changes[min(tie.tests[0] + 1, tests)] += 1
        changes[min(tie.tests[-1] + 1, tests)] -= 1
    return [not open_ties for open_ties in accumulate(changes)]


def _split(holder: Holder, parts: int, may_cut: Sequence[bool]) -> list[Holder]:
    """Split a fixture's holder into parts, so that it gets an instance on each of several workers."""
    if parts < 2:
        return [holder]
    pieces: list[list[int]] = [[]]
    for done, test in enumerate(holder.tests):
        is_piece_full = done * parts >= len(pieces) * len(holder.tests)
        if is_piece_full and may_cut[test]:
            pieces.append([])
        pieces[-1].append(test)
    return [holder._replace(tests=piece) for piece in pieces]
