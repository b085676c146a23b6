"""From declarations to links: the edges of the graph, before its tests have numbers.

A test is linked when first asked for, since that may load files. Each reference goes through the same
steps: resolve it, pair the cases, and see what it means if it names the asking test too.

A test may be in a group that it names. It then waits for the rest of the group, without the others that wait
for the same or a wider one. So `after="."` on two tests puts both last, and `on="test_login"` on the class of
`test_login` is no cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from .catalog import Catalog, Contents
from .declarations import Declaration, Options, Reference, Test
from .edges import AFTER, CLEANS_UP, ON, ON_OR_SKIPPED, ORDER
from .pairing import Keys, PairingError, Partners, WidePartners, previous_steps
from .references import Resolver
from .rules import apply_rules

Match = tuple[str, Reference, list[Test]]  # a kind of edge, a reference, and the tests that it names
InOrder = Callable[[Sequence[Test]], list[Test]]  # puts tests of one file into their collected order
NO_EDGE = "this names only the tests that it applies to, so it makes none of them wait"


class Group:
    """Several tests behind one reference. As a join, it keeps the graph linear in tests plus references."""

    def __init__(self, label: str, tests: list[Test]) -> None:
        self.label = label
        self.tests = tests

    @cached_property
    def members(self) -> frozenset[Test]:
        return frozenset(self.tests)


class Groups:
    """Makes one group for each list of tests that a reference has named."""

    def __init__(self, awaited: Callable[[Test], Iterable[tuple[Reference, list[Test]]]]) -> None:
        """`awaited` gives a test's references, each with the tests that it names."""
        self._awaited = awaited
        self._by_list: dict[int, Group] = {}  # a group keeps its list alive, so that id is never reused
        self._rests: dict[Group, Group | None] = {}
        self._covers: dict[tuple[Group, Group], bool] = {}

    def of(self, reference: Reference, tests: list[Test]) -> Group:
        if id(tests) not in self._by_list:
            self._by_list[id(tests)] = Group(str(reference), tests)
        return self._by_list[id(tests)]

    def has(self, reference: Reference, tests: list[Test], test: Test) -> bool:
        if len(tests) < 2:
            return test in tests
        return test in self.of(reference, tests).members

    def rest(self, group: Group) -> Group | None:
        """Return what the group's own members wait for."""
        if group not in self._rests:
            askers = {test.bare for test in group.tests if self._waits_for_all(test, group)}
            rest = [test for test in group.tests if test.bare not in askers]
            self._rests[group] = Group(group.label, rest) if rest else None
        return self._rests[group]

    def _waits_for_all(self, test: Test, group: Group) -> bool:
        """Return whether a test names this group, or a wider one."""
        for reference, tests in self._awaited(test):
            if len(tests) < len(group.tests):
                continue
            named = self.of(reference, tests)
            if (named, group) not in self._covers:
                self._covers[named, group] = named.members >= group.members
            if self._covers[named, group]:
                return True
        return False


Target = Test | Group
Link = tuple[Target, str]  # with the kind of edge


class Remark(NamedTuple):
    """Something wrong with a declaration. For a missing reference the text is the reference."""

    declaration: Declaration
    text: str


class Linker:
    """Finds what each test waits for, on demand, and notes what is wrong with its references."""

    def __init__(
        self, catalog: Catalog, options: Options, in_order: InOrder = list, as_written: InOrder = list
    ) -> None:
        self.catalog = catalog
        self.in_order = in_order
        self._as_written = as_written
        self.missing: dict[Test, list[Remark]] = defaultdict(list)
        self.errors: dict[Test, list[Remark]] = defaultdict(list)
        self.warnings: dict[Test, list[Remark]] = defaultdict(list)
        self.tie_choices: dict[tuple[Test, Target], Declaration] = {}  # the marks that tie or untie a link
        self.resolver = Resolver(catalog)
        self._without_loading = Resolver(catalog, loading=False)
        self._links: dict[Target, Sequence[Link]] = {}
        self._shared_links: dict[str, dict[Target, Link]] = defaultdict(dict)  # one tuple serves all askers
        self._groups = Groups(self._awaited)
        self._keys = Keys()
        self._partners: dict[tuple[Group, Sequence[str]], Partners] = {}
        self._wide_partners: dict[tuple[Group, Sequence[str]], WidePartners] = {}
        self._steps: dict[Declaration, dict[Test, list[Test]]] = {}
        self._is_idle: dict[Declaration, bool] = {}
        self.stray_rules = [
            Remark(*stray) for stray in apply_rules(options.rules, self.resolver, self._without_loading)
        ]

    def links(self, target: Target) -> Sequence[Link]:
        """Return what a test or a group waits for."""
        if target not in self._links:
            self._links[target] = tuple(self._find_links(target))
        return self._links[target]

    def _find_links(self, target: Target) -> list[Link]:
        """Return the links of a test's declarations, or of a group to its tests."""
        if isinstance(target, Group):
            return [(test, ON) for test in target.tests]
        if target.is_uncollected:
            return []
        self.resolver.load(target.place.file)
        links = []
        for declaration in target.declarations:
            links += self.links_by(target, declaration)
        return links

    def links_by(self, test: Test, declaration: Declaration) -> list[Link]:
        """Return the links that one of a test's declarations gives it."""
        matches = self._matches(test, declaration, self.resolver)
        if declaration.inherited:
            meant = self._inherit(test, declaration, matches)
        else:
            meant = matches
        links = []
        for kind, reference, found in meant:
            target = self._target(test, declaration, reference, found)
            if target is not None:
                links.append(self._shared_links[kind].setdefault(target, (target, kind)))
        if matches and not links and self._names_all_its_tests(declaration, matches):
            self.warnings[test].append(Remark(declaration, NO_EDGE))
        links += [(other, ORDER) for other in self._followed(test, declaration)]
        if declaration.same_worker is not None or declaration.dialect or declaration.follows:
            for target, _ in links:
                self._note_tie_choice(test, target, declaration)
        if declaration.steps:
            kind = AFTER if test.is_cleanup else _requiring(declaration)
            for step in self.steps(declaration).get(test, ()):
                links.append((step, kind))
                self._note_tie_choice(test, step, declaration)
        return links

    def _followed(self, test: Test, declaration: Declaration) -> Iterator[Test]:
        """Yield the tests that a declaration puts this one after, by soft edges."""
        for reference in declaration.follows:
            found = self._without_loading.resolve(reference, test.place, declaration.dialect)
            if test not in found:
                yield from self._pair(test, declaration, reference, found)

    def steps(self, declaration: Declaration) -> dict[Test, list[Test]]:
        """Return, for each step of a scenario, those just before it."""
        if declaration not in self._steps:
            steps = self._as_written(self._carriers.get(declaration, []))
            self._steps[declaration] = previous_steps(steps, declaration.per, self._keys)
        return self._steps[declaration]

    def cleanups(self) -> dict[Test, list[Test]]:
        """Return the cleanups of each setup, among the tests that are known already."""
        found: dict[Test, list[Test]] = defaultdict(list)
        for cleanup in self.catalog.cleanups:
            for declaration in cleanup.declarations:
                for reference in declaration.cleans_up:
                    setups = self._without_loading.resolve(reference, declaration.place or cleanup.place)
                    with suppress(PairingError):  # pulled in all the same, to report the error
                        setups = self._pair(cleanup, declaration, reference, setups)
                    for setup in setups:
                        found[setup].append(cleanup)
        return found

    @contextmanager
    def loading_nothing(self) -> Iterator[None]:
        """Link without collecting more files in this block.

        It is for tests that no test of the run waits for.
        """
        loading, self.resolver = self.resolver, self._without_loading
        try:
            yield
        finally:
            self.resolver = loading

    def forget_links(self) -> None:
        """Free the links, which take as much memory as the graph that has been made from them."""
        self._links.clear()
        self._shared_links.clear()

    @cached_property
    def _carriers(self) -> dict[Declaration, list[Test]]:
        """The tests that carry each declaration.

        Tests that are loaded later are not here, but then linking starts over.
        """
        carriers: dict[Declaration, list[Test]] = defaultdict(list)
        for test in self.catalog.tests:
            for declaration in test.declarations:
                carriers[declaration].append(test)
        return carriers

    def _matches(self, test: Test, declaration: Declaration, resolver: Resolver) -> list[Match]:
        """Return each reference of a declaration, with its kind of edge and the tests that it names."""
        place = declaration.place or test.place
        matches = []
        for kind, references in (
            (_requiring(declaration), declaration.on),
            (AFTER, declaration.after),
            (CLEANS_UP, declaration.cleans_up),
        ):
            for reference in references:
                matches.append((kind, reference, resolver.resolve(reference, place, declaration.dialect)))
        return matches

    def _awaited(self, test: Test) -> Iterator[tuple[Reference, list[Test]]]:
        for declaration in test.declarations:
            for _, reference, found in self._matches(test, declaration, self._without_loading):
                yield reference, found

    def _inherit(self, test: Test, declaration: Declaration, matches: list[Match]) -> list[Match]:
        """Return what a class's or module's mark, or a rule, means for one test under it."""
        if self._is_named(test, matches):
            # Two tests that carry the mark, and that it names, would otherwise wait for each other.
            kept = []
            for kind, reference, found in matches:
                names_a_carrier = bool(found) and declaration in found[0].declarations
                if self._groups.has(reference, found, test) or not names_a_carrier:
                    kept.append((kind, reference, found))
            matches = kept
        if test.is_cleanup and not declaration.cleans_up:  # it is ordered, but never blocked
            params = test.params or {}
            if any(name not in params for name in declaration.per or ()):
                return []
            return [(AFTER, reference, found) for _, reference, found in matches if found]
        return matches

    def _is_named(self, test: Test, matches: list[Match]) -> bool:
        return any(self._groups.has(reference, found, test) for _, reference, found in matches)

    def _target(
        self, test: Test, declaration: Declaration, reference: Reference, found: list[Test]
    ) -> Target | None:
        """Return what a test waits for, given the tests that its reference names."""
        if not found:
            self.missing[test].append(Remark(declaration, str(reference)))
            return None
        if self.catalog.names and isinstance(reference, str) and found is self.catalog.names.get(reference):
            self._check_hiding(test, declaration, reference, found)
        if self._groups.has(reference, found, test):
            rest = self._groups.rest(self._groups.of(reference, found))
            if rest is None:
                names_only_itself = found[0].bare == found[-1].bare and not isinstance(found, Contents)
                if names_only_itself and not declaration.inherited:
                    return test  # which will be reported as a cycle
                return None
            found = rest.tests
        if test.params or declaration.per:
            try:
                found = self._pair(test, declaration, reference, found)
            except PairingError as error:
                self.errors[test].append(Remark(declaration, str(error)))
                return None
        if len(found) == 1:
            return found[0]
        return self._groups.of(reference, found)

    def _pair(
        self, test: Test, declaration: Declaration, reference: Reference, found: list[Test]
    ) -> list[Test]:
        """Return those of the found cases whose parameters match the test's."""
        if declaration.per and found:
            key = (self._groups.of(reference, found), declaration.per)
            if key not in self._partners:
                self._partners[key] = Partners(found, declaration.per, self._keys)
            found = self._partners[key].of(test, str(reference))
        names_cases = isinstance(reference, str) and "[" in reference
        if test.wide_params and len(found) > 1 and declaration.per != () and not names_cases:
            wide = (self._groups.of(reference, found), test.wide_params)
            if wide not in self._wide_partners:
                self._wide_partners[wide] = WidePartners(found, test.wide_params, self._keys)
            found = self._wide_partners[wide].of(test) or found
        return found

    def _names_all_its_tests(self, declaration: Declaration, matches: list[Match]) -> bool:
        """Return whether a declaration names every test that carries it."""
        if declaration not in self._is_idle:
            carriers = [test for test in self._carriers.get(declaration, ()) if not test.is_cleanup]
            is_resolved = all(found for _, _, found in matches)
            self._is_idle[declaration] = is_resolved and all(
                self._is_named(test, matches) for test in carriers
            )
        return self._is_idle[declaration]

    def _note_tie_choice(self, test: Test, target: Target, declaration: Declaration) -> None:
        """Note the declaration that decides whether this edge ties its tests."""
        earlier = self.tie_choices.get((test, target))
        if earlier is None or _tie_rank(declaration) > _tie_rank(earlier):
            self.tie_choices[test, target] = declaration

    def _check_hiding(self, test: Test, declaration: Declaration, name: str, named: list[Test]) -> None:
        """Warn if a custom name hides a test of that name in the same class or file."""
        hidden = self.resolver.local(name, test.place)
        if hidden and not declaration.place and not self._groups.has(name, named, hidden[0]):
            text = f"{name!r} is the custom name of {named[0].id}, which hides {hidden[0].bare}"
            self.warnings[test].append(Remark(declaration, text))


def _tie_rank(declaration: Declaration) -> int:
    """Return a mark's rank, by which one of two marks on an edge decides whether it ties.

    A mark that ties outranks one that unties, and that outranks a dialect's default.
    """
    if declaration.same_worker is False:
        return 1
    if declaration.same_worker or declaration.steps:
        return 2
    return 0


def _requiring(declaration: Declaration) -> str:
    if declaration.allow_skipped:
        return ON_OR_SKIPPED
    return ON


def tests_of(target: Target) -> Sequence[Test]:
    if isinstance(target, Group):
        return target.tests
    return [target]
