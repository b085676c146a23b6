"""Every test known so far, indexed by what a reference can call it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Protocol

from ..declarations import Declaration, Place, Test, containers
from .patterns import Texts

MARKER, FIXTURE, STAGE = TRAITS = ("marker:", "fixture:", "stage:")  # each is followed by a name


def is_trait(reference: str) -> bool:
    return reference.startswith(TRAITS) and "::" not in reference


class Source(Protocol):
    """Where tests come from that pytest has not collected. Paths are relative to rootdir."""

    root: str  # rootdir itself, absolute and with forward slashes

    def load(self, path: str) -> Sequence[Test]:
        """The tests in a file or folder that were not known before."""

    def suite(self) -> Sequence[str]:
        """The paths that a run with no arguments collects."""

    def glob(self, pattern: str) -> Sequence[str]:
        """The existing paths that match."""

    def traits(self, test: Test, kind: str) -> Iterable[str]:
        """The names of a test's markers, of its fixtures or of its stage. `kind` is one of `TRAITS`."""


class Wide(list[Test]):
    """The tests of a folder, file, class or pattern. Cleanups belong to none of those."""

    def __init__(self, tests: Iterable[Test]) -> None:
        super().__init__(dict.fromkeys(test for test in tests if not test.is_cleanup))


class Catalog:
    """Equal look-ups give the same list, so that a group can be known by its identity."""

    def __init__(self, tests: Iterable[Test], source: Source) -> None:
        self.source = source
        self.tests: list[Test] = []
        self.cleanups: list[Test] = []
        self.exact: dict[str, list[Test]] = {}  # by address, with and without the case
        self.inside: dict[str, list[Test]] = {}  # by class, file and folder
        self.names: dict[str, list[Test]] = {}
        self.local_names: dict[str, list[Test]] = {}  # given in a dialect's marks
        self.loaded: set[str] = set()
        self._uncollected: dict[str, Test] = {}
        self._lists_of: dict[str, list[list[Test]]] = {}
        self._add(tests)

    def _forget_searches(self) -> None:
        self._found: dict[object, list[Test]] = {}
        self._texts: dict[str, Texts] = {}
        self._objects: dict[int, list[Test]] = defaultdict(list)
        self._by_trait: dict[str, dict[str, list[Test]]] = {}

    def declare(self, test: Test, declaration: Declaration) -> None:
        """Give a known test one more declaration."""
        test.declarations = (*test.declarations, declaration)
        if declaration.names:
            self._add_names(test, declaration)
            self._forget_searches()
        if declaration.cleans_up and not test.is_cleanup:
            test.is_cleanup = True
            self.cleanups.append(test)
            self._forget_searches()

    def _add(self, tests: Iterable[Test]) -> None:
        self._forget_searches()
        exact = self.exact
        for test in tests:
            self.tests.append(test)
            if test.is_uncollected:
                self._uncollected[test.address] = test
            elif test.address in exact:
                exact[test.address].append(test)
            else:
                exact[test.address] = [test]  # with no room to spare, since most stay alone
            if test.bare is not test.address and not test.is_uncollected:
                exact.setdefault(test.bare, []).append(test)
            if test.is_cleanup:
                self.cleanups.append(test)
            for tests_inside in self._lists_of.get(test.place.address) or self._open(test.place):
                tests_inside.append(test)
            for declaration in test.declarations:
                if declaration.names:
                    self._add_names(test, declaration)

    def _add_names(self, test: Test, declaration: Declaration) -> None:
        index = self.local_names if declaration.dialect else self.names
        for name in declaration.names:
            group = index.setdefault(name, [])
            if test not in group[-1:]:
                group.append(test)

    def _open(self, place: Place) -> list[list[Test]]:
        lists = [self.inside.setdefault(address, []) for address in containers(place.address)]
        self._lists_of[place.address] = lists
        return lists

    def load(self, path: str) -> None:
        if path not in self.loaded:
            self.loaded.add(path)
            if tests := self.source.load(path):
                self._add(tests)

    def load_suite(self) -> None:
        for path in self.source.suite():
            self.load(path)

    def at(self, address: str) -> list[Test] | None:
        """The test, cases or container with this address."""
        found = self.exact.get(address) or self._found.get(address)
        if found is None and address in self.inside:
            found = self._found[address] = Wide(self.inside[address])
        return found

    def stand_in_at(self, address: str) -> list[Test] | None:
        """A stand-in for this address, if it lies in something that was not collected."""
        for around in containers(address.partition("[")[0]):
            if (stand_in := self._uncollected.get(around)) and stand_in.out:
                named = Test(stand_in.place._replace(address=address), "", item=stand_in.item)
                named.out = stand_in.out._replace(id=address)
                return self._found.setdefault(("gap", address), [named])
        return None

    def matching(self, literal: str, pattern: str) -> list[Test]:
        """What has an address that starts with `literal` and goes on like `pattern`."""
        if (found := self._found.get((literal, pattern))) is None:
            addresses = self._indexed("addresses", self.exact, self.inside).matching(literal, pattern)
            tests = [test for address in addresses for test in self.at(address) or ()]
            # A file that was not collected may hold anything that the pattern names inside it.
            files = self._indexed("gaps", self._uncollected).matching(literal, pattern.partition("::")[0])
            tests += [self._uncollected[file] for file in files]
            found = self._found[literal, pattern] = Wide(tests)
        return found

    def named_like(self, pattern: str) -> list[Test]:
        if (found := self._found.get(("names", pattern))) is None:
            names = self._indexed("names", self.names).matching("", pattern)
            found = self._found["names", pattern] = Wide(test for name in names for test in self.names[name])
        return found

    def with_trait(self, reference: str) -> list[Test]:
        """The tests that have a marker, use a fixture or are in a stage, as in `marker:slow`."""
        kind, colon, name = reference.partition(":")
        if kind not in self._by_trait:
            index = self._by_trait[kind] = {}
            for test in self.tests:
                if not test.is_uncollected:
                    for own in set(self.source.traits(test, kind + colon)):
                        index.setdefault(own, []).append(test)
        return self._by_trait[kind].get(name.strip(), [])

    def group_with_trait(self, reference: str) -> list[Test]:
        if (found := self._found.get(("trait", reference))) is None:
            found = self._found["trait", reference] = Wide(self.with_trait(reference))
        return found

    def _indexed(self, title: str, *texts: Iterable[str]) -> Texts:
        if title not in self._texts:
            self._texts[title] = Texts(chain(*texts))
        return self._texts[title]

    def made_from(self, target: object) -> list[Test]:
        """The tests that were collected from this function or class."""
        if not self._objects:
            for test in self.tests:
                self._objects[id(test.function)].append(test)
                self._objects[id(test.place.cls)].append(test)
        return self._objects[id(target)]
