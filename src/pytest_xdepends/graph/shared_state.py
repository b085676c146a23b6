"""From the tests' uses of state to ties. The built-in plugins find the uses.

A *bond* is a set of tests with one reason to be tied, and bonds that meet make one tie. A bond is *cautious*
if no write was seen or declared.

Tests that pass state on in a serial run must share a process. But tying all users of a session-wide client
would leave nothing to run in parallel. So, for each piece of state:

1. a test that reads it is bound to the tests upstream of it that write it;
2. if it lives in a class or module fixture, a test that only reads it and has no such prerequisite is
   bound to the writers that come before it, since the written order is all that it relies on;
3. a test that uses it between two tests of one tie joins that tie, unless it has a tie of its own;
4. a test that uses it after a test of the same file whose tie has written it joins that tie too. Scenarios
   and paired cases have said that they are independent, so they do that only if the write was seen. So do
   the tests for another value of a wide parameter. For a fixture that is declared stateful, any file counts.

What stays true: an isolated test shares its process with no test outside it. So a bond is cut at that
border, and the cut is reported.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .declarations import Locate, Test
from .draft import Draft
from .edges import CARRIES, Partition, reach
from .pairing import Keys
from .plan import CAUTIOUS, SEEN, WATCHED, Tie

MOST_REASONS = 5  # kept for one tie


class Reason(NamedTuple):
    """Why some tests should share a process."""

    text: str
    where: object  # for `Locate`, which is too slow to call for every use
    is_declared: bool = False  # by the user in so many words, as opposed to seen
    is_cautious: bool = False  # there may be a write, in code that we do not read
    is_watched: bool = False  # an earlier run has seen the change


class Bond(NamedTuple):
    """Tests that should share a process, for one reason."""

    tests: Sequence[int]
    reason: Reason


class Bonds:
    """Merges bonds into ties, and cuts them at the borders of isolated tests."""

    def __init__(self, isolation: Mapping[int, int]) -> None:
        self.kept: list[Bond] = []
        self.cut: list[Bond] = []
        self.sets: Partition[int] = Partition()
        self.tied: set[int] = set()
        self._isolation = isolation

    def add(self, bonds: Iterable[Bond]) -> None:
        """Tie the tests of each bond together, and report a bond that isolation would cut."""
        for bond in bonds:
            sides = by_process(bond.tests, self._isolation)
            for tests in sides:
                if len(tests) > 1:
                    self.sets.merge_all(tests)
                    self.tied.update(tests)
                    self.kept.append(Bond(tests, bond.reason))
            if len(sides) > 1:
                self._report_cuts(sides, bond.reason)

    def _report_cuts(self, sides: list[list[int]], reason: Reason) -> None:
        for place, tests in enumerate(sides):
            if self.is_isolated(tests[0]):
                other_side = sides[place - 1]
                self.cut.append(Bond([tests[0], other_side[0]], reason))

    def is_isolated(self, test: int) -> bool:
        return test in self._isolation

    def ties(self, locate: Locate, seen: Partition[int]) -> list[Tie]:
        """Return the ties that the bonds add up to.

        `seen` has the sets that are left without the cautious bonds.
        """
        first_reasons: dict[int, dict[str, Reason]] = defaultdict(dict)
        for bond in sorted(self.kept, key=lambda bond: bond.reason.is_cautious):
            first_reasons[self.sets.find(bond.tests[0])].setdefault(bond.reason.text, bond.reason)
        parts: dict[int, list[list[int]]] = defaultdict(list)
        for tests in seen.sets():
            parts[self.sets.find(tests[0])].append(sorted(tests))
        ties = []
        for tests in map(sorted, self.sets.sets()):
            root = self.sets.find(tests[0])
            own = first_reasons[root]
            reasons = [f"{text} at {locate(own[text].where)}" for text in sorted(own)[:MOST_REASONS]]
            if tests in parts[root]:
                is_watched = all(reason.is_watched for reason in own.values())
                ties.append(Tie(tests, reasons, WATCHED if is_watched else SEEN))
            else:
                ties.append(Tie(tests, reasons, CAUTIOUS, parts[root]))
        return sorted(ties)


def by_process(tests: Sequence[int], isolation: Mapping[int, int]) -> list[list[int]]:
    sides: dict[int | None, list[int]] = defaultdict(list)
    for test in tests:
        sides[isolation.get(test)].append(test)
    return list(sides.values())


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
    """Return, for each piece of state that could pass from one test to another, its use by each test."""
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
    """Return any one use of a piece of state.

    All uses of one piece of state agree in all but their reading, their writing and their place.
    """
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
    """Return the edges with `same_worker=False`."""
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
    """Bind readers to the writers upstream of them (rule 1) and before them (rule 2)."""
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
    """Return the sets of users on the paths from a writer down to a reader (rule 1)."""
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
    """Return the readers with no writer upstream, together with the writers before them (rule 2)."""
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
    """Bind each user that runs between two tests of one tie to that tie (rule 3)."""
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
    """Return the tests of the ties that hold a scenario or paired cases.

    Their author has said which tests belong together, so they are not tied to earlier ties.
    """
    independent = set()
    for tests in sets.sets():
        declarations = [one for test in tests for one in draft.tests[test].declarations]
        if any(one.steps or one.per for one in declarations):
            independent.update(tests)
    return independent


def _later(
    users: Users, position: Sequence[int], tests: Sequence[Test], bonds: Bonds, exempt: set[int]
) -> Iterator[Bond]:
    """Bind each user to an earlier tie of its file that has written (rule 4).

    The caller adds each bond before it asks for the next.
    """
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
