"""Which tests share state, or are declared to. units.py then adds the other reasons to share a worker.

Ties are made of bonds (see bonds.py). Those come from declarations and from edges, which is here, and from
state, which is in shared_state.py.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Declaration, Locate, Test
from ..edges import CARRIES
from ..linking.linker import Target, tests_of
from ..linking.steps import sets_by_value
from ..plan import Tie
from .bonds import Bond, Bonds, Reason, by_process
from .draft import Draft
from .shared_state import Use, add_state, first_use, shared_states, untied_edges
from .watching import remembered_bonds

ALL_FILES = ""

# It is given the tests, the numbers of those that have an edge or a declared tie, and the `_settled_files`.
FindUses = Callable[[Sequence[Test], Collection[int], Collection[str]], Iterable[tuple[int, Use]]]


class Ties(NamedTuple):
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
    """`order` is topological, and `position` gives each test's place in a serial run."""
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
    related = {test for bond in declared for test in bond.tests}
    for node, edges in enumerate(draft.edges):
        for other, kind in edges:
            if kind in CARRIES:
                related.update((node, other))
    return {node for node in related if node < draft.size}


def _settled_files(draft: Draft, declared: Iterable[Bond], position: Sequence[int]) -> set[str]:
    """The files that no reading could tie any further: each is one unbroken tie, with no edge to another."""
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
    if choice is None:
        return Reason(text, test.item, is_cautious=True)
    if choice.steps or choice.same_worker:
        return Reason(text, choice.owner, is_declared=True)
    return Reason(text, choice.owner, is_cautious=True)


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
    if choice and choice.follows and mode == "auto":
        return "an edge under an unknown keyword", False
    return "", False


def _by_file(draft: Draft, target: Target) -> dict[str, list[int]]:
    """A target's tests that are in the run: by file, and all of them under `ALL_FILES`."""
    found: dict[str, list[int]] = defaultdict(list)
    for test in tests_of(target):
        if draft.runs(test):
            found[ALL_FILES].append(draft.number[test])
            found[test.place.file].append(draft.number[test])
    return found
