"""Which tests must share a process.

A *bond* is a set of tests with one reason to be tied, and bonds that meet make one tie. Bonds come from
declarations, from edges, and from state. For each piece of state:

1. a test that reads it is bound to the tests upstream of it that write it;
2. if it lives in a class or module fixture, a test that only reads it and has no such prerequisite is
   bound to the writers that come before it, since the written order is all that it relies on;
3. a test that uses it between two tests of one tie joins that tie, unless it has a tie of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..declarations import Declaration, Locate, Test
from ..graph import CARRIES, Partition, reach
from ..linking.groups import Group
from ..linking.links import Target
from .draft import Draft

MOST_REASONS = 5  # kept for one tie


class Reason(NamedTuple):
    text: str
    where: object  # for `Locate`, which is too slow to call for every use


class Use(NamedTuple):
    """How a test uses one piece of state in its process."""

    key: Hashable
    reason: Reason
    reads: bool = True
    writes: bool = True
    follows_order: bool = False  # rule 2 applies
    always_ties: bool = False  # all its users, with or without edges


FindUses = Callable[[Sequence[Test]], Iterable[tuple[int, Use]]]


class Bond(NamedTuple):
    tests: Sequence[int]
    reason: Reason
    state: int | None = None


class Tied(NamedTuple):
    tests: list[int]
    reasons: list[str]
    state: list[int]  # what its tests share, as numbers that `Ties.writes` uses too


class Ties(NamedTuple):
    sets: list[Tied]
    writes: dict[int, list[int]]  # by test, for the state that some tie shares


def find_ties(
    draft: Draft,
    order: Sequence[int],
    position: Sequence[int],
    mode: str,
    find_uses: FindUses,
    locate: Locate,
) -> Ties:
    """`order` is topological, and `position` gives each test's place in a serial run."""
    states = _shared_state(find_uses(draft.tests), mode)
    untied = _untied(draft) if states else set()
    bonds = [*_by_declaration(draft), *_by_edge(draft, mode)]
    bonds += _by_state(draft, order, position, states, untied)
    sets: Partition[int] = Partition()
    for bond in bonds:
        sets.merge_all(bond.tests)
    bound = {test for bond in bonds for test in bond.tests} | {test for test, _ in untied}
    for number, users in enumerate(states):
        for bond in list(_between(users, number, position, sets, bound)):
            sets.merge_all(bond.tests)
            bonds.append(bond)
    return _gather(bonds, sets, states, locate)


def _gather(bonds: list[Bond], sets: Partition[int], states: list[dict[int, Use]], locate: Locate) -> Ties:
    by_root: dict[int, list[Bond]] = defaultdict(list)
    for bond in bonds:
        by_root[sets.find(bond.tests[0])].append(bond)
    ties = []
    for tests in sets.sets():
        own = by_root[sets.find(tests[0])]
        first = {bond.reason.text: bond.reason for bond in reversed(own)}
        reasons = [
            f"{text} at {locate(where)}"
            for text, where in map(first.__getitem__, sorted(first)[:MOST_REASONS])
        ]
        ties.append(
            Tied(sorted(tests), reasons, sorted({bond.state for bond in own if bond.state is not None}))
        )
    writes: dict[int, list[int]] = defaultdict(list)
    for number in sorted({number for tie in ties for number in tie.state}):
        for test, use in states[number].items():
            if use.writes:
                writes[test].append(number)
    return Ties(sorted(ties), writes)


def _by_declaration(draft: Draft) -> Iterator[Bond]:
    for declaration, tests in draft.carriers().items():
        # Steps are tied by their edges instead, so that each of their scenarios is a tie of its own.
        if declaration.ties_all and not declaration.steps and len(tests) > 1:
            yield Bond(tests, Reason(declaration.ties_all, declaration.owner))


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
                reason = Reason(text, choice.owner if choice else test.item)
                yield Bond([draft.number[test], *others], reason)
                del others[1:]  # they are one set now


def _edge_rule(choice: Declaration | None, mode: str) -> tuple[str, bool]:
    """The reason for tying an edge, if there is one, and whether it holds between files too."""
    if choice and choice.same_worker is False:
        return "", False
    if choice and (choice.steps or choice.same_worker):
        return choice.ties_all if choice.steps else "same_worker=True", True
    if mode in ("always", "file"):
        return f"--depends-same-worker={mode}", mode == "always"
    return choice.dialect.ties_in_file if choice and choice.dialect and mode == "auto" else "", False


def _by_file(draft: Draft, target: Target) -> dict[str, list[int]]:
    """A target's tests that are in the run: by file, and all of them under ""."""
    found: dict[str, list[int]] = defaultdict(list)
    for test in target.tests if isinstance(target, Group) else [target]:
        if draft.runs(test):
            found[""].append(draft.number[test])
            found[test.place.file].append(draft.number[test])
    return found


def _shared_state(uses: Iterable[tuple[int, Use]], mode: str) -> list[dict[int, Use]]:
    """For each piece of state that could pass from one test to another, its use by each test."""
    users: dict[Hashable, dict[int, Use]] = defaultdict(dict)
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
    states: list[dict[int, Use]],
    untied: set[tuple[int, int]],
) -> Iterator[Bond]:
    if not states:
        return
    needs = [
        [other for other, kind in own if kind in CARRIES and (node, other) not in untied]
        for node, own in enumerate(draft.edges)
    ]
    rank = {node: index for index, node in enumerate(order)}
    refusing = {test for test, _ in untied}
    for number, users in enumerate(states):
        first = next(iter(users.values()))
        sets = [list(users)] if first.always_ties else _linked(users, needs, rank)
        if first.follows_order:
            sets += _in_written_order(users, position, refusing.union(*sets))
        for tests in sets:
            writer = min((test for test in tests if users[test].writes), key=position.__getitem__)
            yield Bond(tests, users[writer].reason, number)


def _linked(users: dict[int, Use], needs: list[list[int]], rank: dict[int, int]) -> list[list[int]]:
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


def _in_written_order(users: dict[int, Use], position: Sequence[int], exempt: set[int]) -> list[list[int]]:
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


def _between(
    users: dict[int, Use], state: int, position: Sequence[int], sets: Partition[int], bound: set[int]
) -> Iterator[Bond]:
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
            yield Bond([opened[-1], test], users[test if users[test].writes else opened[-1]].reason, state)
