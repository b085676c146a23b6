"""Every test known so far, indexed by what a reference can call it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..declarations import Place, Test, containers


class Source(Protocol):
    """Where tests come from that pytest has not collected. Paths are relative to rootdir."""

    def load(self, path: str) -> Sequence[Test]:
        """The tests in a file or folder that were not known before."""

    def suite(self) -> Sequence[str]: ...

    def glob(self, pattern: str) -> Sequence[str]: ...


class Wide(list[Test]):
    """The tests of a folder, file, class or pattern. Cleanups belong to none of those."""

    def __init__(self, tests: Iterable[Test]) -> None:
        super().__init__(dict.fromkeys(test for test in tests if not test.is_cleanup))


def compile_pattern(literal: str, pattern: str) -> re.Pattern[str]:
    """Only `*` is special, and outside brackets it crosses neither `/` nor `::`."""
    path, separator, rest = pattern.partition("::")
    if not separator:
        path, rest = "", pattern
    names, bracket, case = rest.partition("[")

    def translate(text: str, star: str) -> str:
        return star.join(map(re.escape, re.split(r"\*+", text)))

    outside = translate(path + separator + names, "(?:(?!::)[^/])*")
    return re.compile(re.escape(literal) + outside + translate(bracket + case, ".*"), re.DOTALL)


class Catalog:
    """Equal look-ups give the same list, so that a group can be known by its identity."""

    def __init__(self, tests: Iterable[Test], source: Source) -> None:
        self.source = source
        self.tests: list[Test] = []
        self.cleanups: list[Test] = []
        self.exact: dict[str, list[Test]] = {}  # by address, with and without the case
        self.inside: dict[str, list[Test]] = {}  # by class, file and folder
        self.names: dict[str, list[Test]] = {}
        self.scoped_names: dict[str, list[Test]] = {}  # given in pytest-dependency's marks
        self.loaded: set[str] = set()
        self._gaps: dict[str, Test] = {}
        self._homes: dict[str, list[list[Test]]] = {}
        self._add(tests)

    def _add(self, tests: Iterable[Test]) -> None:
        self._found: dict[object, list[Test]] = {}
        self._sorted: list[str] = []
        self._objects: dict[int, list[Test]] = defaultdict(list)
        exact = self.exact
        for test in tests:
            self.tests.append(test)
            if test.is_gap:
                self._gaps[test.address] = test
            else:
                exact.setdefault(test.address, []).append(test)
                if test.bare is not test.address:
                    exact.setdefault(test.bare, []).append(test)
            if test.is_cleanup:
                self.cleanups.append(test)
            for home in self._homes.get(test.place.address) or self._open(test.place):
                home.append(test)
            for declaration in test.declarations:
                for name in declaration.names:
                    index = self.scoped_names if declaration.scope else self.names
                    group = index.setdefault(name, [])
                    if test not in group[-1:]:
                        group.append(test)

    def _open(self, place: Place) -> list[list[Test]]:
        homes = [self.inside.setdefault(address, []) for address in containers(place.address)]
        self._homes[place.address] = homes
        return homes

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

    def gap_at(self, address: str) -> list[Test] | None:
        """A stand-in for this address, if it lies in something that was not collected."""
        for around in containers(address.partition("[")[0]):
            if (gap := self._gaps.get(around)) and gap.out:
                named = Test(gap.place._replace(address=address), "", item=gap.item)
                named.out = gap.out._replace(id=address)
                return self._found.setdefault(("gap", address), [named])
        return None

    def matching(self, literal: str, pattern: str) -> list[Test]:
        """What has an address that starts with `literal` and goes on like `pattern`."""
        if (found := self._found.get((literal, pattern))) is None:
            self._sorted = self._sorted or sorted([*self.exact, *self.inside])
            start = literal + pattern.partition("*")[0]
            nearby = self._sorted[
                bisect_left(self._sorted, start) : bisect_left(self._sorted, start + "\U0010ffff")
            ]
            addresses = filter(compile_pattern(literal, pattern).fullmatch, nearby)
            tests = [test for address in addresses for test in self.at(address) or ()]
            # A file that was not collected may hold anything that the pattern names inside it.
            files = compile_pattern(literal, pattern.partition("::")[0])
            tests += [gap for address, gap in self._gaps.items() if files.fullmatch(address)]
            found = self._found[literal, pattern] = Wide(tests)
        return found

    def named_like(self, pattern: str) -> list[Test]:
        if (found := self._found.get(("names", pattern))) is None:
            names = filter(compile_pattern("", pattern).fullmatch, self.names)
            found = self._found["names", pattern] = Wide(test for name in names for test in self.names[name])
        return found

    def made_from(self, target: object) -> list[Test]:
        """The tests that were collected from this function or class."""
        if not self._objects:
            for test in self.tests:
                self._objects[id(test.function)].append(test)
                self._objects[id(test.place.cls)].append(test)
        return self._objects[id(target)]
