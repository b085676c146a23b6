"""From declarations to edges. A test is linked when first asked for, since that may load files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ..declarations import Declaration, Options, Reference, Test
from ..graph import AFTER, CLEANS_UP, ON
from .catalog import Catalog, Wide
from .pairing import PairingError, Partners
from .references import ROOT, Resolver, split_path


class Group:
    """Several tests behind one reference. It becomes a join, which keeps the graph linear."""

    def __init__(self, label: str, tests: Sequence[Test]) -> None:
        self.label = label
        self.tests = tests
        self.without: dict[str, Node | None] = {}  # by the bare address of the member that asks

    @cached_property
    def members(self) -> frozenset[Test]:
        return frozenset(self.tests)


Node = Test | Group
Link = tuple[Node, str]


class Remark(NamedTuple):
    """Something wrong with a declaration. For a missing reference the text is the reference."""

    declaration: Declaration
    text: str


class Linker:
    def __init__(self, catalog: Catalog, options: Options) -> None:
        self.catalog = catalog
        self.missing: dict[Test, list[Remark]] = defaultdict(list)
        self.errors: dict[Test, list[Remark]] = defaultdict(list)
        self.warnings: dict[Test, list[Remark]] = defaultdict(list)
        self.empty_rules: list[Remark] = []
        # True or False as the user said; None where pytest-dependency's default applies.
        self.same_worker: dict[tuple[Test, Node], bool | None] = {}
        self.resolver = Resolver(catalog)
        self._peek = Resolver(catalog, loading=False)
        self._options = options
        self._links: dict[Node, Sequence[Link]] = {}
        self._groups: dict[int, Group] = {}
        self._partners: dict[tuple[int, Sequence[str]], Partners] = {}
        self._rules = self._apply_rules()

    def links(self, node: Node) -> Sequence[Link]:
        known = self._links.get(node)
        if known is None:
            links: list[Link] = []
            if isinstance(node, Group):
                links += [(test, ON) for test in node.tests]
            elif not node.is_gap:
                self.catalog.load(node.place.file)
                for declaration in (*node.declarations, *self._rules.get(node, ())):
                    self._link(node, declaration, links)
            known = self._links[node] = tuple(links)
        return known

    def cleanups(self) -> dict[Test, list[Test]]:
        """The cleanups of each setup, among the tests that are known already."""
        found: dict[Test, list[Test]] = defaultdict(list)
        for cleanup in self.catalog.cleanups:
            for declaration in cleanup.declarations:
                for reference in declaration.cleans_up:
                    setups = self._peek.resolve(reference, cleanup.place)
                    with suppress(PairingError):  # pulled in all the same, to report the error
                        setups = self._pair(cleanup, declaration, reference, setups)
                    for setup in setups:
                        found[setup].append(cleanup)
        return found

    def _apply_rules(self) -> dict[Test, list[Declaration]]:
        applied: dict[Test, list[Declaration]] = defaultdict(list)
        for rule in self._options.rules:
            declaration = Declaration(inherited=True)
            declaration.rule = rule.line
            declaration.on = (rule.prerequisites,)
            # A rule's left side pulls nothing in, so files are loaded for it only to spot a typo.
            tests = self._peek.resolve(rule.dependents, ROOT)
            path, rest = split_path(rule.dependents)
            known = rest and path in self.catalog.inside
            if not tests and (known or not self.catalog.source.glob(path)):
                tests = self.resolver.resolve(rule.dependents, ROOT)
                if not tests:
                    self.empty_rules.append(Remark(declaration, rule.dependents))
            for test in tests:
                applied[test].append(declaration)
        return applied

    def _link(self, test: Test, declaration: Declaration, links: list[Link]) -> None:
        place = ROOT if declaration.rule else test.place
        resolve, scope, names = self.resolver.resolve, declaration.scope, self.catalog.names
        kinds = ((ON, declaration.on), (AFTER, declaration.after), (CLEANS_UP, declaration.cleans_up))
        matches = [
            (kind, one, resolve(one, place, scope)) for kind, references in kinds for one in references
        ]
        if declaration.inherited:
            matches = self._inherit(test, declaration, matches)
        for kind, reference, found in matches:
            if not found:
                self.missing[test].append(Remark(declaration, str(reference)))
                continue
            if names and isinstance(reference, str) and found is names.get(reference):
                self._check_hiding(test, declaration, reference, found)
            if declaration.per:
                try:
                    found = self._pair(test, declaration, reference, found)
                except PairingError as error:
                    self.errors[test].append(Remark(declaration, str(error)))
                    continue
            if scope and self._options.ignore_unknown and any(other.out for other in found):
                found = [other for other in found if not other.out]
            is_plain = len(found) == 1 and found[0] is not test
            target = found[0] if is_plain else self._group_target(test, reference, found)
            if target is None:
                continue
            links.append((target, kind))
            if scope:
                self.same_worker.setdefault((test, target), None)
            elif declaration.same_worker is not None and not self.same_worker.get((test, target)):
                self.same_worker[test, target] = declaration.same_worker

    def _inherit(
        self, test: Test, declaration: Declaration, matches: list[tuple[str, Reference, list[Test]]]
    ) -> list[tuple[str, Reference, list[Test]]]:
        """What a class's or module's mark, or a rule, means for one test under it."""
        others = [match for match in matches if not self._holds(match[1], match[2], test)]
        if len(others) < len(matches):
            # Two tests that one mark names would otherwise wait for each other.
            others = [match for match in others if not (match[2] and declaration in match[2][0].declarations)]
        if test.is_cleanup and not declaration.cleans_up:
            if any(name not in (test.params or ()) for name in declaration.per):
                return []
            return [(AFTER, reference, found) for _, reference, found in others if found]
        return others

    def _holds(self, reference: Reference, found: list[Test], test: Test) -> bool:
        return test in (found if len(found) < 2 else self._group(reference, found).members)

    def _group(self, reference: Reference, tests: list[Test]) -> Group:
        # The group keeps the list alive, so its id is never reused.
        if id(tests) not in self._groups:
            self._groups[id(tests)] = Group(str(reference), tests)
        return self._groups[id(tests)]

    def _pair(
        self, test: Test, declaration: Declaration, reference: Reference, found: list[Test]
    ) -> list[Test]:
        if not declaration.per or not found:
            return found
        key = (id(self._group(reference, found)), declaration.per)
        if key not in self._partners:
            self._partners[key] = Partners(found, declaration.per)
        return self._partners[key].of(test, str(reference))

    def _group_target(self, test: Test, reference: Reference, found: list[Test]) -> Node | None:
        group = self._group(reference, found)
        if test not in group.members:
            return group if found else None
        if test.bare not in group.without:
            if len(group.without) >= 2:
                return group  # those two are a cycle already; more copies would cost n squared
            rest = [other for other in found if other.bare != test.bare]
            group.without[test.bare] = Group(group.label, rest) if rest else None
        # A test that names nothing but itself is a cycle, unless it named what is around it.
        return group.without[test.bare] or (None if isinstance(found, Wide) else test)

    def _check_hiding(self, test: Test, declaration: Declaration, name: str, named: list[Test]) -> None:
        hidden = self.resolver.local(name, test.place)
        if hidden and not declaration.rule and not self._holds(name, named, hidden[0]):
            text = f"{name!r} is the custom name of {named[0].id}, which hides {hidden[0].bare}"
            self.warnings[test].append(Remark(declaration, text))
