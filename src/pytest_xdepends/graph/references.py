"""From a reference to its tests: the order of precedence, and which files that takes.

The first form that matches wins: a custom name, a test or class next door, a path, a pattern, a marker,
fixture or stage, and last a path from a folder above the test. Only a reference that may be a custom name
loads the whole suite.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from difflib import get_close_matches

from .catalog import TRAITS, Catalog, Contents, is_trait
from .declarations import UNREADABLE_NAME, Dialect, ObjectReference, Place, Reference, Test, containers


def split_path(text: str) -> tuple[str, str]:
    """Return a reference read as a path, and the `::` part after it."""
    path, separator, rest = text.partition("::")
    return path.replace("\\", "/"), separator + rest


def _as_pytest_writes(text: str) -> str | None:
    """Return a reference with its case's id escaped as pytest does it, or None if that is ASCII."""
    name, bracket, case = text.partition("[")
    if case.isascii():
        return None
    return name + bracket + case.encode("unicode_escape").decode()


class Resolver:
    """Resolves references. With `loading` off it knows only the tests that are in the catalog."""

    def __init__(self, catalog: Catalog, *, loading: bool = True) -> None:
        self.catalog = catalog
        self._loading = loading
        self._known: dict[tuple[str, object, object], list[Test]] = {}

    def resolve(self, reference: Reference, place: Place, dialect: Dialect | None = None) -> list[Test]:
        """Return the tests that a reference means to a test in `place`; none if it matches nothing."""
        key: tuple[str, object, object]
        if isinstance(reference, ObjectReference):
            key = (place.address, id(reference.target), None)
            if key not in self._known:
                self._known[key] = self._by_object(reference, place)
            return self._known[key]
        if not dialect:
            found = self._quick_lookup(reference, place)
            if found:
                return found
        key = (place.address, reference, dialect)
        if key not in self._known:
            self._known[key] = self._search(reference, place, dialect)
        return self._known[key]

    def _search(self, text: str, place: Place, dialect: Dialect | None) -> list[Test]:
        """Resolve a text, and failing that the same text with pytest's escapes."""
        if dialect:
            found = dialect.find(self, text, place)
        else:
            found = self._by_text(text, place)
        if found:
            return found
        escaped = _as_pytest_writes(text)
        if escaped:
            return self.resolve(escaped, place, dialect)
        return []

    def forget(self) -> None:
        """Forget what was resolved, since a rule has changed what references mean."""
        self._known.clear()

    def _quick_lookup(self, text: str, place: Place) -> list[Test] | None:
        """Return the test in the same class or file, or with this whole node id.

        These are so common that they skip the cache.
        """
        catalog = self.catalog
        if text in catalog.names:
            return None
        if "::" not in text:
            return catalog.exact.get(f"{place.address}::{text}")
        file, is_id, _ = text.partition(".py::")
        if is_id and text in catalog.exact:
            self.load(file + ".py")  # it may have more cases
            return catalog.exact[text]
        return None

    def local(self, text: str, place: Place) -> list[Test] | None:
        """Return a test or class in the same class or module."""
        for around in self._surroundings(text, place):
            address = f"{around}::{text}"
            if found := self.catalog.at(address) or self.catalog.stand_in_at(address):
                return found
        return None

    def _surroundings(self, text: str, place: Place) -> list[str]:
        """Return the classes and the module around a place, in the order of searching them."""
        if not place.file:
            return []
        classes = place.address.count("::")
        around = containers(place.address)[: classes + 1]
        # `Class::test` is read from the module first, as pytest-depends reads it.
        if "::" in text.partition("[")[0]:
            around.reverse()
        return around

    def _by_text(self, text: str, place: Place) -> list[Test]:
        """Return the tests of the first form of reference that matches, by the order above."""
        catalog = self.catalog
        near = self.local(text, place)
        if near:
            return catalog.names.get(text) or near

        path, _ = split_path(text)
        is_file = path.endswith(".py")
        by_path = None
        if text not in catalog.names:
            by_path = self._by_path(text, self._paths(path, place))
            # A folder of nothing but stand-ins, such as build/, must not hide a custom name.
            if by_path and (is_file or not all(test.is_uncollected for test in by_path)):
                return by_path
            if "*" in text and not catalog.named_like(text):
                by_pattern = self._by_pattern(text, place)
                if by_pattern:
                    return by_pattern

        if text in catalog.names or not is_file:
            self.load_suite()
        if text in catalog.names:
            also = catalog.at(text)
            if is_file and also:
                return list(dict.fromkeys([*catalog.names[text], *also]))  # as in pytest-depends
            return catalog.names[text]
        for found in self._last_resorts(text, place, by_path):
            if found:
                return found
        return []

    def _last_resorts(
        self, text: str, place: Place, by_path: list[Test] | None
    ) -> Iterator[list[Test] | None]:
        """Yield what a reference may still mean once the suite is loaded, and has no such custom name."""
        catalog = self.catalog
        yield by_path
        yield self.named_within(text, place, place.file)
        yield catalog.local_names.get(text)
        if is_trait(text):
            yield catalog.group_with_trait(text)
        if "*" in text:
            yield catalog.named_like(text)
        yield self._from_above(text, place)
        if not split_path(text)[0].endswith(".py"):
            yield catalog.names.get(UNREADABLE_NAME)

    def _paths(self, path: str, place: Place) -> list[str]:
        """Return where a path may lead: from rootdir, then from the test's own folder."""
        bases = dict.fromkeys(["", place.base, posixpath.dirname(place.file)])
        paths = [posixpath.normpath(posixpath.join(base, path)) for base in bases]
        # pytest-node-dependency writes "/" for rootdir.
        return [path.lstrip("/") for path in paths if path.strip("/")]

    def paths_from_above(self, path: str, place: Place) -> list[str]:
        """Return where a path leads from each folder above the test.

        Folders above rootdir count too, if the path leads into rootdir from there.
        """
        root = posixpath.normpath(f"/{self.catalog.source.root.lstrip('/')}")
        folder = posixpath.dirname(posixpath.normpath(posixpath.join(root, place.file or "rule")))
        paths = []
        while folder != "/":
            folder = posixpath.dirname(folder)
            paths.append(posixpath.relpath(posixpath.join(folder, path), root))
        return [path for path in paths if not path.startswith("..")]

    def _from_above(self, text: str, place: Place) -> list[Test] | None:
        """Return the tests of a path or pattern, read from a folder above the test."""
        paths = self.paths_from_above(split_path(text)[0], place)
        found = self._by_path(text, paths)
        if not found and "*" in text:
            found = self._by_path_pattern(text, paths)
        return found

    def _by_path(self, text: str, candidates: list[str]) -> list[Test] | None:
        """Return the tests of a path or node id, in the first candidate file or folder that has any."""
        path, rest = split_path(text)
        if not path:
            return None
        for candidate in candidates:
            self.load(candidate)
            found = self.catalog.at(candidate + rest)
            if not found and "*" not in rest:
                found = self.catalog.stand_in_at(candidate + rest)
            if found:
                return found
        return None

    def _by_pattern(self, text: str, place: Place) -> list[Test] | None:
        """Return the tests that match a pattern, in the same class or file, or else by path."""
        for around in self._surroundings(text, place):
            if found := self.catalog.matching(f"{around}::", text):
                return found
        return self._by_path_pattern(text, self._paths(split_path(text)[0], place))

    def _by_path_pattern(self, text: str, candidates: list[str]) -> list[Test] | None:
        """Return the tests that match a pattern, under the first candidate path that has any."""
        for candidate in candidates:
            if self._loading:
                for match in self.catalog.source.glob(candidate):
                    self.catalog.load(match)
            if found := self.catalog.matching("", candidate + split_path(text)[1]):
                return found
        return None

    def _by_object(self, reference: ObjectReference, place: Place) -> list[Test]:
        """Return the tests that were collected from a function or class."""
        file = reference.address.partition("::")[0]
        if not self.catalog.made_from(reference.target):
            self.load(file)
        made = self.catalog.made_from(reference.target)
        if isinstance(reference.target, type):
            made = Contents(made)
        # An inherited or imported function makes several tests: the nearest are meant.
        for address in (place.address, reference.address.rpartition("::")[0], place.file):
            near = [test for test in made if test.place.address == address]
            if len(near) == len(made):
                break  # the catalog's own list, by which the group is known
            if near:
                return near
        return made or self.catalog.at(reference.address) or self.catalog.stand_in_at(reference.address) or []

    def named_within(self, text: str, place: Place, container: str) -> list[Test]:
        """Return the tests of a container with this name, from our marks or a dialect's."""
        named = [*self.catalog.local_names.get(text, ()), *self.catalog.names.get(text, ())]
        found = inside(list(dict.fromkeys(named)), container)
        if not place.cls:
            return found
        # Where related classes inherit or override a named method, each has its own copy of the name.
        own = {_method_name(test) for test in found if test.place is place}

        def is_copy(test: Test) -> bool:
            return test.place is not place and _method_name(test) in own and _has_common_base(test, place)

        return [test for test in found if not is_copy(test)]

    def load(self, path: str) -> None:
        if self._loading:
            self.catalog.load(path)

    def load_suite(self) -> None:
        if self._loading:
            self.catalog.load_suite()


def _method_name(test: Test) -> str:
    return test.bare.rpartition("::")[2]


def _has_common_base(test: Test, place: Place) -> bool:
    """Return whether the test's class and the place's inherit or override the same method."""
    bases = set(getattr(place.cls, "__mro__", ())).intersection(getattr(test.place.cls, "__mro__", ()))
    return any(hasattr(base, _method_name(test)) for base in bases)


def inside(tests: list[Test], container: str) -> list[Test]:
    """Return those of the tests that are in a folder, file or class."""
    if container == ".":
        return tests
    starts = (f"{container}::", f"{container}/")
    return [test for test in tests if test.address.startswith(starts) or test.address == container]


def closest(text: str, place: Place, catalog: Catalog) -> list[str]:
    """Return real names that the user may have meant, written so that they resolve from `place`."""
    names = [kind + text for kind in TRAITS if catalog.with_trait(kind + text)]
    spellings = _spellings(text, place, catalog)
    for close in get_close_matches(text, spellings, cutoff=0.7):
        names.append(spellings[close])
    return list(dict.fromkeys(names))


def _spellings(text: str, place: Place, catalog: Catalog) -> dict[str, str]:
    """Return what `text` may be a misspelling of, each with the reference to suggest for it."""
    meant = {name: name for name in (*catalog.names, *catalog.local_names)}
    is_address = "::" in text or "/" in text or text.endswith(".py")
    for address in (*catalog.exact, *catalog.inside):
        file, _, inner = address.partition("::")
        name = inner.rpartition("::")[2]
        if inner and file == place.file:
            meant[inner] = inner
            if address.startswith(f"{place.address}::"):
                meant[name] = address.removeprefix(f"{place.address}::")
            else:
                meant[name] = inner
        if is_address:
            meant[address] = address
        elif inner:
            meant.setdefault(name, address)
    return meant
