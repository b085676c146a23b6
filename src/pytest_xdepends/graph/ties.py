"""Which tests share state, or are declared to. units.py then adds the other reasons to share a worker.

Ties come from declarations and from edges, which is here, and from state, which is in shared_state.py.

A prerequisite may also change its process in a way that no reading of its code shows. If it is *watched*,
that is seen while it runs, and the scheduler keeps its dependents on its worker. This file says which tests
are worth watching, and ties those in which an earlier run has seen a change.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .declarations import Declaration, Locate, Test
from .draft import Draft
from .edges import CARRIES, Partition, topological
from .linker import Target, tests_of
from .pairing import sets_by_value
from .plan import WATCHED, Plan, Tie
from .shared_state import (
    Bond,
    Bonds,
    Reason,
    Use,
    add_state,
    by_process,
    first_use,
    shared_states,
    untied_edges,
)

ALL_FILES = ""

# It is given the tests, the numbers of those that have an edge or a declared tie, and the `_settled_files`.
FindUses = Callable[[Sequence[Test], Collection[int], Collection[str]], Iterable[tuple[int, Use]]]
MANY = -1  # in place of a test that stands for its unit


class Ties(NamedTuple):
    """The ties of a graph, and the bonds that isolation has cut."""

    sets: list[Tie]
    cut: list[Bond]  # each has an isolated test, and then one that is not in its process


def find_ties(
    draft: Draft,
    order: Sequence[int],
    position: Sequence[int],
    *,
    mode: str,
    find_uses: FindUses,
    locate: Locate,
    changed: Mapping[str, str],
) -> Ties:
    """Return the ties of a draft.

    `order` is topological, and `position` gives each test's place in a serial run.
    """
    declared = list(_by_declaration(draft))
    uses = find_uses(draft.tests, _related(draft, declared), _settled_files(draft, declared, position))
    states = shared_states(uses, mode)
    remembered = []
    if changed and mode != "never":
        remembered = list(remembered_bonds(draft, order, changed, untied_edges(draft)))

    def bonds_in(tie_mode: str) -> Bonds:
        bonds = Bonds(draft.isolation)
        bonds.add([*declared, *_by_edge(draft, tie_mode)])
        own = states
        if tie_mode == "seen":
            own = [users for users in states if not first_use(users).reason.is_cautious]
        if own:
            add_state(bonds, own, draft, order, position)
        bonds.add(remembered)
        return bonds

    bonds = bonds_in(mode)
    # What the mode `seen` would leave tells which ties are cautious.
    seen = bonds
    if any(bond.reason.is_cautious for bond in bonds.kept):
        seen = bonds_in("seen")
    return Ties(bonds.ties(locate, seen.sets), bonds.cut)


def _related(draft: Draft, declared: Iterable[Bond]) -> set[int]:
    """Return the tests that have an edge or a declared tie to another."""
    related = {test for bond in declared for test in bond.tests}
    for node, edges in enumerate(draft.edges):
        for other, kind in edges:
            if kind in CARRIES:
                related.update((node, other))
    return {node for node in related if node < draft.size}


def _settled_files(draft: Draft, declared: Iterable[Bond], position: Sequence[int]) -> set[str]:
    """Return the files that no reading could tie any further.

    Each is one unbroken tie, with no edge to another file.
    """
    sizes = Counter(test.place.file for test in draft.tests)
    settled = set()
    for bond in declared:
        file, places = draft.tests[bond.tests[0]].place.file, [position[test] for test in bond.tests]
        is_one_file = all(draft.tests[test].place.file == file for test in bond.tests)
        if is_one_file and sizes[file] == len(places) == max(places) - min(places) + 1:
            settled.add(file)
    for node, edges in enumerate(draft.edges) if settled else ():
        for other, kind in edges:
            files = {draft.tests[one].place.file if one < draft.size else "" for one in (node, other)}
            if kind in CARRIES and len(files) > 1:
                settled -= files
    return settled


def _by_declaration(draft: Draft) -> Iterator[Bond]:
    """Yield a bond for each class or file that is declared to share a worker."""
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
    """Yield a bond for each edge that ties, by its mark or by `--depends-same-worker`."""
    linker = draft.selection.linker
    links: Iterable[tuple[Test, Target]] = list(linker.tie_choices)
    if mode in ("always", "file"):
        links = [(test, target) for test in draft.tests for target, _ in linker.links(test)]
    members: dict[Target, dict[str, list[int]]] = {}
    for test, target in links:
        choice = linker.tie_choices.get((test, target))
        text, across_files = _edge_rule(choice, mode)
        if not text or not draft.runs(test):
            continue
        if target not in members:
            members[target] = _by_file(draft, target)
        file = ALL_FILES if across_files else test.place.file
        others = members[target][file]
        if others:
            yield Bond([draft.number[test], *others], _edge_reason(text, test, choice))
            # Those of one process are one set now, so from here on one of them stands for all.
            members[target][file] = [side[0] for side in by_process(others, draft.isolation)]


def _edge_reason(text: str, test: Test, choice: Declaration | None) -> Reason:
    """Return why an edge ties, and whether that is declared or only cautious."""
    if choice is None:
        return Reason(text, test.item, is_cautious=True)
    if choice.steps or choice.same_worker:
        return Reason(text, choice.owner, is_declared=True)
    return Reason(text, choice.owner, is_cautious=True)


def _edge_rule(choice: Declaration | None, mode: str) -> tuple[str, bool]:
    """Return the reason for tying an edge, if there is one, and whether it holds between files too."""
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
    if choice and choice.follows and mode == "auto":
        return "an edge under an unknown keyword", False
    return "", False


def _by_file(draft: Draft, target: Target) -> dict[str, list[int]]:
    """Return a target's tests that are in the run: by file, and all of them under `ALL_FILES`."""
    found: dict[str, list[int]] = defaultdict(list)
    for test in tests_of(target):
        if draft.runs(test):
            found[ALL_FILES].append(draft.number[test])
            found[test.place.file].append(draft.number[test])
    return found


def watched_tests(plan: Plan, together: Sequence[Sequence[int]], needed_later: Collection[int]) -> list[int]:
    """Return the tests to watch for changes to their process.

    Those have something downstream that is not `together` with them, or that a later run needs.
    """
    size, untied, isolated = len(plan.tests), set(plan.untied), plan.isolated_tests()
    first_of = {test: tests[0] for tests in together for test in tests}
    below: dict[int, int] = dict.fromkeys(needed_later, MANY)  # by node: the one set that is downstream
    for node in reversed(topological(plan.edges)):
        found = {below[node]} if node in below else set()
        if node < size and node not in isolated:
            found.add(first_of.get(node, node))
        if not found:
            continue
        own = found.pop() if len(found) == 1 else MANY
        for other, kind in plan.edges[node]:
            if kind in CARRIES and (node, other) not in untied and below.setdefault(other, own) != own:
                below[other] = MANY
    return sorted(
        test
        for test, own in below.items()
        if test < size and test not in isolated and own != first_of.get(test, test)
    )


def remembered_bonds(
    draft: Draft, order: Sequence[int], changed: Mapping[str, str], untied: Collection[tuple[int, int]]
) -> Iterator[Bond]:
    """Bind each test in `changed`, which has the name of what it changes, to all that is downstream of it."""
    writers = [
        node for node, test in enumerate(draft.tests) if test.id in changed and node not in draft.isolation
    ]
    if not writers:
        return
    reached = set(writers)
    sets: Partition[int] = Partition()
    for node in order:
        for other, kind in draft.edges[node]:
            if other in reached and kind in CARRIES and (node, other) not in untied:
                reached.add(node)
                sets.merge(other, node)
    for nodes in sets.sets():
        tests = sorted(node for node in nodes if node < draft.size and node not in draft.isolation)
        writer = next(draft.tests[test] for test in tests if draft.tests[test].id in changed)
        yield Bond(tests, Reason(f"a change to {changed[writer.id]}", writer.item, is_watched=True))


def ties_made_while_running(plan: Plan, changed: Mapping[int, str], workers: Sequence[str]) -> list[Tie]:
    """Return each test in `changed` with the tests downstream that have stayed on its worker.

    `workers` is by test.
    """
    untied = set(plan.untied)
    writer_of = {test: test for test in changed}
    followers: dict[int, list[int]] = {test: [] for test in changed}
    for node in topological(plan.edges) if changed else ():
        for other, kind in plan.edges[node]:
            if other in writer_of and kind in CARRIES and (node, other) not in untied:
                writer = writer_of[other]
                if node >= len(plan.tests) or workers[node] == workers[writer]:
                    writer_of[node] = writer
        if node < len(plan.tests) and node in writer_of:
            followers[writer_of[node]].append(node)
    in_units = {test for unit in plan.units if unit.reasons for test in unit.tests}
    return [
        Tie(tests, [f"a change to {changed[writer]} by {plan.tests[writer].id}"], WATCHED)
        for writer, tests in followers.items()
        if len(tests) > 1 and not in_units.issuperset(tests)
    ]
