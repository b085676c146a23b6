"""Which tests share state, or are declared to. units.py then adds the other reasons to share a worker.

A *bond* is a set of tests with one reason to be tied, and bonds that meet make one tie. Bonds come from
declarations, from edges, and from state. For each piece of state:

1. a test that reads it is bound to the tests upstream of it that write it;
2. if it lives in a class or module fixture, a test that only reads it and has no such prerequisite is
   bound to the writers that come before it, since the written order is all that it relies on;
3. a test that uses it between two tests of one tie joins that tie, unless it has a tie of its own;
4. a test that uses it after a tied test of the same file, and after a write, joins that tie too. Scenarios
   and paired cases have said that they are independent, so they do that only if the write was seen.

A bond is *cautious* if no write was seen or declared. A tie is cautious if it needs such a bond.

An isolated test shares its process with no test outside it, so a bond is cut at that border, and reported.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Declaration, Locate, Test
from ..edges import CARRIES
from ..graph import Partition, reach
from ..linking.linker import Target, tests_of
from ..linking.steps import sets_by_value
from ..plan import CAUTIOUS, SEEN, Tie
from .draft import Draft

MOST_REASONS = 5  # kept for one tie


class Reason(NamedTuple):
    text: str
    where: object  # for `Locate`, which is too slow to call for every use
    is_declared: bool = False  # by the user in so many words, as opposed to seen
    is_cautious: bool = False  # there may be a write, in code that we do not read


class Use(NamedTuple):
    """How a test uses one piece of state in its process."""

    key: Hashable
    reason: Reason
    reads: bool = True
    writes: bool = True
    follows_order: bool = False  # rule 2 applies
    always_ties: bool = False  # all its users, with or without edges
    only_joins: bool = False  # rules 1 and 2 do not apply


# It is given the tests, and the numbers of those that have an edge or a declared tie.
FindUses = Callable[[Sequence[Test], Collection[int]], Iterable[tuple[int, Use]]]
Users = dict[int, Use]  # of one piece of state, by test


class Bond(NamedTuple):
    tests: Sequence[int]
    reason: Reason


class Ties(NamedTuple):
    sets: list[Tie]
    cut: list[Bond]  # each has an isolated test, and then one that is not in its process


def find_ties(
    draft: Draft,
    order: Sequence[int],
    position: Sequence[int],
    mode: str,
    find_uses: FindUses,
    locate: Locate,
) -> Ties:
    """`order` is topological, and `position` gives each test's place in a serial run."""
    declared = list(_by_declaration(draft))
    states = _shared_state(find_uses(draft.tests, _related(draft, declared)), mode)

    def bonds_for(mode: str) -> _Bonds:
        bonds = _Bonds(draft.isolation)
        bonds.add([*declared, *_by_edge(draft, mode)])
        own = [users for users in states if mode != "seen" or not _first(users).reason.is_cautious]
        if own:
            _add_state(bonds, own, draft, order, position)
        return bonds

    bonds = bonds_for(mode)
    seen = bonds
    if any(bond.reason.is_cautious for bond in bonds.kept):
        seen = bonds_for("seen")
    return Ties(bonds.ties(locate, seen.sets), bonds.cut)


def _related(draft: Draft, declared: Iterable[Bond]) -> set[int]:
    related = {test for bond in declared for test in bond.tests}
    for node, edges in enumerate(draft.edges):
        for other, kind in edges:
            if kind in CARRIES:
                related.update((node, other))
    return {node for node in related if node < draft.size}


def _add_state(
    bonds: _Bonds, states: list[Users], draft: Draft, order: Sequence[int], position: Sequence[int]
) -> None:
    untied = _untied(draft)
    bonds.add(_by_state(draft, order, position, states, untied))
    refusing = {test for test, _ in untied}.union(draft.isolation)
    bound = bonds.tied | refusing
    for users in states:
        bonds.add(list(_between(users, position, bonds.sets, bound)))
    independent = _independent(draft, bonds.sets) | refusing
    count = None
    while count != len(bonds.kept):  # a test that has joined may write something else
        count = len(bonds.kept)
        for users in states:
            exempt = independent if _first(users).reason.is_cautious else refusing
            bonds.add(_later(users, position, draft.tests, bonds, exempt))


class _Bonds:
    def __init__(self, isolation: Mapping[int, int]) -> None:
        self.kept: list[Bond] = []
        self.cut: list[Bond] = []
        self.sets: Partition[int] = Partition()
        self.tied: set[int] = set()
        self._isolation = isolation

    def add(self, bonds: Iterable[Bond]) -> None:
        for bond in bonds:
            sides = _by_process(bond.tests, self._isolation)
            for tests in sides:
                if len(tests) > 1:
                    self.sets.merge_all(tests)
                    self.tied.update(tests)
                    self.kept.append(Bond(tests, bond.reason))
            for place, tests in enumerate(sides):
                if len(sides) > 1 and tests[0] in self._isolation:
                    self.cut.append(Bond([tests[0], sides[place - 1][0]], bond.reason))

    def is_isolated(self, test: int) -> bool:
        return test in self._isolation

    def ties(self, locate: Locate, seen: Partition[int]) -> list[Tie]:
        """`seen` has the sets that are left without the cautious bonds."""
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
                ties.append(Tie(tests, reasons, SEEN))
            else:
                ties.append(Tie(tests, reasons, CAUTIOUS, parts[root]))
        return sorted(ties)


def _by_process(tests: Sequence[int], isolation: Mapping[int, int]) -> list[list[int]]:
    sides: dict[int | None, list[int]] = defaultdict(list)
    for test in tests:
        sides[isolation.get(test)].append(test)
    return list(sides.values())


def _by_declaration(draft: Draft) -> Iterator[Bond]:
    for declaration, tests in draft.carriers().items():
        # Steps are tied by their edges instead, so that each of their scenarios is a tie of its own.
        if declaration.steps or not declaration.ties_all:
            continue
        sets = [[draft.tests[test] for test in tests]]
        if not declaration.ties_across_values and declaration.per != ():
            sets = sets_by_value(sets[0])
        reason = Reason(declaration.ties_all, declaration.owner, is_declared=True)
        for members in sets:
            yield Bond([draft.number[test] for test in members], reason)


def _by_edge(draft: Draft, mode: str) -> Iterator[Bond]:
    linker = draft.selection.linker
    links: Iterable[tuple[Test, Target]] = list(linker.tie_choices)
    if mode in ("always", "file"):
        links = [(test, target) for test in draft.tests for target, _ in linker.links(test)]
    members: dict[Target, dict[str, list[int]]] = {}
    for test, target in links:
        choice = linker.tie_choices.get((test, target))
        text, across_files = _edge_rule(choice, mode)
        if text and draft.runs(test):
            if target not in members:
                members[target] = _by_file(draft, target)
            if others := members[target]["" if across_files else test.place.file]:
                is_declared = bool(choice and (choice.steps or choice.same_worker))
                where = choice.owner if choice else test.item
                reason = Reason(text, where, is_declared=is_declared, is_cautious=not is_declared)
                yield Bond([draft.number[test], *others], reason)
                others[:] = [side[0] for side in _by_process(others, draft.isolation)]  # each is one set now


def _edge_rule(choice: Declaration | None, mode: str) -> tuple[str, bool]:
    """The reason for tying an edge, if there is one, and whether it holds between files too."""
    if choice and choice.same_worker is False:
        return "", False
    if choice and choice.steps:
        return choice.ties_all, True
    if choice and choice.same_worker:
        return "same_worker=True", True
    if mode in ("always", "file"):
        return f"--depends-same-worker={mode}", mode == "always"
    if choice and choice.dialect and mode == "auto":
        return choice.dialect.ties_in_file, False
    return "", False


def _by_file(draft: Draft, target: Target) -> dict[str, list[int]]:
    """A target's tests that are in the run: by file, and all of them under ""."""
    found: dict[str, list[int]] = defaultdict(list)
    for test in tests_of(target):
        if draft.runs(test):
            found[""].append(draft.number[test])
            found[test.place.file].append(draft.number[test])
    return found


def _shared_state(uses: Iterable[tuple[int, Use]], mode: str) -> list[Users]:
    """For each piece of state that could pass from one test to another, its use by each test."""
    users: dict[Hashable, Users] = defaultdict(dict)
    for test, use in uses:
        if use.always_ties or mode != "never":
            if known := users[use.key].get(test):
                first = known if known.writes else use  # a write is the better reason
                use = first._replace(reads=known.reads or use.reads, writes=known.writes or use.writes)
            users[use.key][test] = use
    return [
        own
        for own in users.values()
        if len(own) > 1 and any(use.writes for use in own.values()) and any(use.reads for use in own.values())
    ]


def _first(users: Users) -> Use:
    """All uses of one piece of state agree in all but their reading, their writing and their place."""
    return next(iter(users.values()))


def _untied(draft: Draft) -> set[tuple[int, int]]:
    return {
        (draft.number[test], draft.number[target])
        for (test, target), choice in draft.selection.linker.tie_choices.items()
        if choice.same_worker is False and test in draft.number and target in draft.number
    }


def _by_state(
    draft: Draft,
    order: Sequence[int],
    position: Sequence[int],
    states: list[Users],
    untied: set[tuple[int, int]],
) -> Iterator[Bond]:
    needs = [
        [other for other, kind in own if kind in CARRIES and (node, other) not in untied]
        for node, own in enumerate(draft.edges)
    ]
    rank = {node: index for index, node in enumerate(order)}
    refusing = {test for test, _ in untied}
    for users in states:
        first = _first(users)
        if first.only_joins:
            continue
        if first.always_ties:
            sets = [list(users)]
        else:
            sets = _linked(users, needs, rank)
        if first.follows_order:
            sets += _in_written_order(users, position, refusing.union(*sets))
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
    return {
        test
        for tests in sets.sets()
        if any(one.steps or one.per for member in tests for one in draft.tests[member].declarations)
        for test in tests
    }


def _later(
    users: Users, position: Sequence[int], tests: Sequence[Test], bonds: _Bonds, exempt: set[int]
) -> Iterator[Bond]:
    """Rule 4. Each bond is added before the next is looked for."""
    latest: dict[str, int] = {}  # by file: its last tied user since the first write
    writer = None
    for test in sorted(users, key=position.__getitem__):
        file = tests[test].place.file
        before = latest.get(file)
        if before is not None and writer is not None and test not in exempt:
            if bonds.sets.find(before) != bonds.sets.find(test):
                yield Bond([before, test], users[writer].reason)
        if test in bonds.tied and not bonds.is_isolated(test):
            if users[test].writes:
                writer = test
            if writer is not None:
                latest[file] = test
