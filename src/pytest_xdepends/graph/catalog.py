"""Every test known so far, indexed by what a reference can call it.

The catalog starts with what pytest has collected, and grows when a reference names another file.

What stays true: until it grows, equal look-ups give the very same list. So a group can be known by the
identity of its list, and a thousand tests that name one file share one join.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Protocol

from .declarations import Declaration, Place, Test, containers

MARKER, FIXTURE, STAGE = TRAITS = ("marker:", "fixture:", "stage:")  # each is followed by a name
_LAST_CHARACTER = "\U0010ffff"


def is_trait(reference: str) -> bool:
    return reference.startswith(TRAITS) and "::" not in reference


class Source(Protocol):
    """Where tests come from that pytest has not collected. Paths are relative to rootdir."""

    root: str  # rootdir itself, absolute and with forward slashes

    def load(self, path: str) -> Sequence[Test]:
        """Collect a file or folder, and return its tests that were not known before."""

    def suite(self) -> Sequence[str]:
        """Return the paths that a run with no arguments collects."""

    def glob(self, pattern: str) -> Sequence[str]:
        """Return the existing paths that match a pattern."""

    def traits(self, test: Test, kind: str) -> Iterable[str]:
        """Return the names of a test's markers, of its fixtures or of its stage.

        `kind` is one of `TRAITS`.
        """


class Contents(list[Test]):
    """The tests of a folder, file, class or pattern. Cleanups belong to none of those."""

    def __init__(self, tests: Iterable[Test]) -> None:
        super().__init__(dict.fromkeys(test for test in tests if not test.is_cleanup))


class Catalog:
    """The known tests, indexed by address, container, custom name and trait."""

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
        """Add tests to every index."""
        self._forget_searches()
        for test in tests:
            self.tests.append(test)
            if test.is_uncollected:
                self._uncollected[test.address] = test
            else:
                self._add_addresses(test)
            if test.is_cleanup:
                self.cleanups.append(test)
            for tests_inside in self._lists_around(test.place):
                tests_inside.append(test)
            for declaration in test.declarations:
                if declaration.names:
                    self._add_names(test, declaration)

    def _add_addresses(self, test: Test) -> None:
        if test.address in self.exact:
            self.exact[test.address].append(test)
        else:
            self.exact[test.address] = [test]  # with no room to spare, since most stay alone
        if test.bare != test.address:
            self.exact.setdefault(test.bare, []).append(test)

    def _add_names(self, test: Test, declaration: Declaration) -> None:
        """Index a test by the custom names that a declaration gives it."""
        index = self.local_names if declaration.dialect else self.names
        for name in declaration.names:
            group = index.setdefault(name, [])
            if not group or group[-1] is not test:  # two of its marks may give the same name
                group.append(test)

    def _lists_around(self, place: Place) -> list[list[Test]]:
        """Return the lists in `inside` that a test of this place belongs in."""
        if place.address not in self._lists_of:
            lists = [self.inside.setdefault(address, []) for address in containers(place.address)]
            self._lists_of[place.address] = lists
        return self._lists_of[place.address]

    def load(self, path: str) -> None:
        """Collect a file or folder, once, and add its tests."""
        if path not in self.loaded:
            self.loaded.add(path)
            if tests := self.source.load(path):
                self._add(tests)

    def load_suite(self) -> None:
        for path in self.source.suite():
            self.load(path)

    def at(self, address: str) -> list[Test] | None:
        """Return the test, cases or container with this address."""
        found = self.exact.get(address) or self._found.get(address)
        if found is None and address in self.inside:
            found = self._found[address] = Contents(self.inside[address])
        return found

    def stand_in_at(self, address: str) -> list[Test] | None:
        """Return a stand-in for this address, if it lies in something that was not collected."""
        for around in containers(address.partition("[")[0]):
            stand_in = self._uncollected.get(around)
            if stand_in and stand_in.out:
                named = Test(stand_in.place._replace(address=address), "")
                named.unreported_error = stand_in.unreported_error
                named.out = stand_in.out._replace(id=address)
                return self._found.setdefault(("uncollected", address), [named])
        return None

    def matching(self, literal: str, pattern: str) -> list[Test]:
        """Return what has an address that starts with `literal` and goes on like `pattern`."""
        key = (literal, pattern)
        if key not in self._found:
            tests: list[Test] = []
            for address in self._indexed("addresses", self.exact, self.inside).matching(literal, pattern):
                tests += self.at(address) or []
            # A file that was not collected may hold anything that the pattern names inside it.
            path = pattern.partition("::")[0]
            for file in self._indexed("uncollected", self._uncollected).matching(literal, path):
                tests.append(self._uncollected[file])
            self._found[key] = Contents(tests)
        return self._found[key]

    def named_like(self, pattern: str) -> list[Test]:
        """Return the tests whose custom names match a pattern."""
        key = ("names", pattern)
        if key not in self._found:
            names = self._indexed("names", self.names).matching("", pattern)
            self._found[key] = Contents(test for name in names for test in self.names[name])
        return self._found[key]

    def with_trait(self, reference: str) -> list[Test]:
        """Return the tests that have a marker, use a fixture or are in a stage, as in `marker:slow`."""
        kind, colon, name = reference.partition(":")
        if kind not in self._by_trait:
            self._by_trait[kind] = self._index_by_trait(kind + colon)
        return self._by_trait[kind].get(name.strip(), [])

    def _index_by_trait(self, kind: str) -> dict[str, list[Test]]:
        """Return the tests of each marker, fixture or stage, by its name."""
        index: dict[str, list[Test]] = {}
        for test in self.tests:
            if not test.is_uncollected:
                for name in set(self.source.traits(test, kind)):
                    index.setdefault(name, []).append(test)
        return index

    def group_with_trait(self, reference: str) -> list[Test]:
        """Return what `with_trait` does, without the cleanups."""
        key = ("trait", reference)
        if key not in self._found:
            self._found[key] = Contents(self.with_trait(reference))
        return self._found[key]

    def _indexed(self, title: str, *texts: Iterable[str]) -> Texts:
        if title not in self._texts:
            self._texts[title] = Texts(chain(*texts))
        return self._texts[title]

    def made_from(self, target: object) -> list[Test]:
        """Return the tests that were collected from this function or class."""
        if not self._objects:
            for test in self.tests:
                self._objects[id(test.function)].append(test)
                self._objects[id(test.place.cls)].append(test)
        return self._objects[id(target)]


def compile_pattern(literal: str, pattern: str) -> re.Pattern[str]:
    """Return the regular expression for a literal start and a pattern.

    Only `*` is special, and outside brackets it crosses neither `/` nor `::`.
    """
    path, separator, rest = pattern.partition("::")
    if not separator:
        path, rest = "", pattern
    names, bracket, case = rest.partition("[")

    def translate(text: str, star: str) -> str:
        return star.join(map(re.escape, re.split(r"\*+", text)))

    outside = translate(path + separator + names, "(?:(?!::)[^/])*")
    return re.compile(re.escape(literal) + outside + translate(bracket + case, ".*"), re.DOTALL)


class Texts:
    """A sorted list of texts, to be searched by patterns."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted(texts)

    def matching(self, literal: str, pattern: str) -> list[str]:
        """Return the texts that start with `literal` and go on like `pattern`, sorted."""
        start = literal + pattern.partition("*")[0]
        low = bisect_left(self._sorted, start)
        high = bisect_left(self._sorted, start + _LAST_CHARACTER)
        if low == high:
            return []
        return list(filter(compile_pattern(literal, pattern).fullmatch, self._sorted[low:high]))
