"""From the tests' uses of state to bonds. state_reader/ finds the uses.

Tests that pass state on in a serial run must share a process. But tying all users of a session-wide client
would leave nothing to run in parallel. So, for each piece of state:

1. a test that reads it is bound to the tests upstream of it that write it;
2. if it lives in a class or module fixture, a test that only reads it and has no such prerequisite is
   bound to the writers that come before it, since the written order is all that it relies on;
3. a test that uses it between two tests of one tie joins that tie, unless it has a tie of its own;
4. a test that uses it after a test of the same file whose tie has written it joins that tie too. Scenarios
   and paired cases have said that they are independent, so they do that only if the write was seen. So do
   the tests for another value of a wide parameter. For a fixture that is declared stateful, any file counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..declarations import Test
from ..edges import CARRIES
from ..graph import Partition, reach
from ..linking.pairing import Keys
from .bonds import Bond, Bonds, Reason
from .draft import Draft


class Use(NamedTuple):
    """How a test uses one piece of state in its process."""

    key: Hashable
    reason: Reason
    reads: bool = True
    writes: bool = True
    follows_order: bool = False  # rule 2 applies
    always_ties: bool = False  # all its users, with or without edges
    only_joins: bool = False  # rules 1 and 2 do not apply
    is_by_value: bool = False  # the tests for each value of a wide parameter are taken to keep to themselves


Users = dict[int, Use]  # of one piece of state, by test


def shared_states(uses: Iterable[tuple[int, Use]], mode: str) -> list[Users]:
    """For each piece of state that could pass from one test to another, its use by each test."""
    users: dict[Hashable, Users] = defaultdict(dict)
    for test, use in uses:
        if use.always_ties or mode != "never":
            known = users[use.key].get(test)
            if known:
                use = _combined(known, use)
            users[use.key][test] = use
    return [own for own in users.values() if _can_pass_on(own)]


def _combined(one: Use, other: Use) -> Use:
    reads = one.reads or other.reads
    if one.writes:  # a write is the better reason
        return one._replace(reads=reads)
    return other._replace(reads=reads)


def _can_pass_on(users: Users) -> bool:
    is_written = any(use.writes for use in users.values())
    is_read = any(use.reads for use in users.values())
    return len(users) > 1 and is_written and is_read


def first_use(users: Users) -> Use:
    """All uses of one piece of state agree in all but their reading, their writing and their place."""
    return next(iter(users.values()))


def add_state(
    bonds: Bonds, states: list[Users], draft: Draft, order: Sequence[int], position: Sequence[int]
) -> None:
    """Apply the four rules. `order` is topological, and `position` is each test's place in a serial run."""
    untied = untied_edges(draft)
    bonds.add(_by_state(draft, order, position, states, untied))
    refusing = {test for test, _ in untied}.union(draft.isolation)
    bound = bonds.tied | refusing
    for users in states:
        bonds.add(list(_between(users, position, bonds.sets, bound)))
    independent = _independent(draft, bonds.sets) | refusing
    while True:  # a test that has joined may write something else
        known = len(bonds.kept)
        for users in states:
            exempt = independent if first_use(users).reason.is_cautious else refusing
            bonds.add(_later(users, position, draft.tests, bonds, exempt))
        if len(bonds.kept) == known:
            return


def untied_edges(draft: Draft) -> set[tuple[int, int]]:
    """The edges with `same_worker=False`."""
    edges = set()
    for (test, target), choice in draft.selection.linker.tie_choices.items():
        if choice.same_worker is False and test in draft.number and target in draft.number:
            edges.add((draft.number[test], draft.number[target]))
    return edges


def _by_state(
    draft: Draft,
    order: Sequence[int],
    position: Sequence[int],
    states: list[Users],
    untied: set[tuple[int, int]],
) -> Iterator[Bond]:
    """Rules 1 and 2."""
    needs = []
    for node, edges in enumerate(draft.edges):
        needs.append([other for other, kind in edges if kind in CARRIES and (node, other) not in untied])
    rank = {node: index for index, node in enumerate(order)}
    refusing = {test for test, _ in untied}
    for users in states:
        first = first_use(users)
        if first.only_joins:
            continue
        if first.always_ties:
            sets = [list(users)]
        else:
            sets = _linked(users, needs, rank)
        if first.follows_order:
            exempt = refusing.union(*sets)
            for own in _by_value(users, draft.tests) if first.is_by_value else [users]:
                sets += _in_written_order(own, position, exempt)
        for tests in sets:
            writer = min((test for test in tests if users[test].writes), key=position.__getitem__)
            yield Bond(tests, users[writer].reason)


def _linked(users: Users, needs: list[list[int]], rank: dict[int, int]) -> list[list[int]]:
    """Rule 1: merge the nodes along every path from a writer down to a reader."""
    writers = {test for test, use in users.items() if use.writes}
    earliest = min(rank[test] for test in writers)  # nothing before it can be on such a path
    readers = [test for test, use in users.items() if use.reads and rank[test] > earliest]
    upstream = reach(readers, lambda node: [other for other in needs[node] if rank[other] >= earliest])
    reached = set(writers)
    sets: Partition[int] = Partition()
    for node in sorted(upstream, key=rank.__getitem__):
        for other in needs[node]:
            if other in reached:
                reached.add(node)
                sets.merge(other, node)
    return [[node for node in nodes if node in users] for nodes in sets.sets()]


def _by_value(users: Users, tests: Sequence[Test]) -> list[Users]:
    """Part the users by the values of the wide parameters that they all have."""
    names = sorted(set.intersection(*(set(tests[test].wide_params) for test in users)))
    parts: dict[Hashable, Users] = defaultdict(dict)
    keys = Keys()
    for test, use in users.items():
        parts[keys.of(tests[test], names)][test] = use
    return list(parts.values())


def _in_written_order(users: Users, position: Sequence[int], exempt: set[int]) -> list[list[int]]:
    """Rule 2."""
    tied: list[int] = []
    writers: list[int] = []  # since the last reader
    for test in sorted(users, key=position.__getitem__):
        if users[test].writes:
            writers.append(test)
        elif (tied or writers) and test not in exempt:
            tied += [*writers, test]
            writers = []
    return [tied] if tied else []


def _between(users: Users, position: Sequence[int], sets: Partition[int], bound: set[int]) -> Iterator[Bond]:
    """Rule 3."""
    in_order = sorted(users, key=position.__getitem__)
    last_reader = {
        sets.find(test): position[test] for test in in_order if test in bound and users[test].reads
    }
    opened: list[int] = []  # tied users so far, the latest last
    has_write = False
    for test in in_order:
        while opened and last_reader.get(sets.find(opened[-1]), -1) <= position[test]:
            opened.pop()
        has_write = has_write or users[test].writes
        if test in bound:
            opened.append(test)
        elif opened and has_write:
            bound.add(test)
            writer = test if users[test].writes else opened[-1]
            yield Bond([opened[-1], test], users[writer].reason)


def _independent(draft: Draft, sets: Partition[int]) -> set[int]:
    """The tests of the ties that hold a scenario or paired cases."""
    independent = set()
    for tests in sets.sets():
        declarations = [one for test in tests for one in draft.tests[test].declarations]
        if any(one.steps or one.per for one in declarations):
            independent.update(tests)
    return independent


def _later(
    users: Users, position: Sequence[int], tests: Sequence[Test], bonds: Bonds, exempt: set[int]
) -> Iterator[Bond]:
    """Rule 4. Each bond is added before the next is looked for."""
    latest: dict[str, int] = {}  # by file: its last user in a tie that has written
    use = first_use(users)
    is_unseen = use.is_by_value or use.reason.is_cautious
    writers: dict[int, int] = {}  # by the root of a tie: its last writer
    tie_of = bonds.sets.find
    for test in sorted(users, key=position.__getitem__):
        file = "" if use.reason.is_declared else tests[test].place.file
        before = latest.get(file)
        if before is not None and is_unseen and _are_of_other_values(tests[before], tests[test]):
            before = None
        if before is not None and test not in exempt and tie_of(before) != tie_of(test):
            writer = writers[tie_of(before)]
            yield Bond([before, test], users[writer].reason)
            writers[tie_of(before)] = writer  # the root may have changed
        if test in bonds.tied and not bonds.is_isolated(test):
            if users[test].writes:
                writers[tie_of(test)] = test
            if tie_of(test) in writers:
                latest[file] = test


def _are_of_other_values(one: Test, other: Test) -> bool:
    names, keys = [name for name in one.wide_params if name in other.wide_params], Keys()
    return keys.of(one, names) != keys.of(other, names)
