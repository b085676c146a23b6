"""From a reference to its tests: the order of precedence, and which files that takes."""

from __future__ import annotations

import posixpath
from difflib import get_close_matches

from ..declarations import UNREADABLE_NAME, ObjectReference, Place, Reference, Test, containers
from .catalog import Catalog, Wide

ROOT = Place("", "")  # where rules ask from


def split_path(text: str) -> tuple[str, str]:
    """A reference read as a path, and the `::` part after it."""
    path, separator, rest = text.partition("::")
    return path.replace("\\", "/"), separator + rest


def _as_pytest_writes(text: str) -> str | None:
    """pytest escapes the letters of a case's id that are not ASCII."""
    name, bracket, case = text.partition("[")
    return None if case.isascii() else name + bracket + case.encode("unicode_escape").decode()


class Resolver:
    """Resolves references. With `loading` off it knows only the tests that are in the catalog."""

    def __init__(self, catalog: Catalog, *, loading: bool = True) -> None:
        self.catalog = catalog
        self._loading = loading
        self._known: dict[tuple[str, object, str], list[Test]] = {}

    def resolve(self, reference: Reference, place: Place, scope: str = "") -> list[Test]:
        """The tests that a reference means to a test in `place`; none if it matches nothing."""
        catalog = self.catalog
        if isinstance(reference, str):
            # A test next door and a whole node id are by far the commonest, so they skip the cache.
            if not scope and reference not in catalog.names:
                file, is_id, _ = reference.partition(".py::")
                if is_id and reference in catalog.exact:
                    self._load(file + ".py")  # it may have more cases
                    return catalog.exact[reference]
                if "::" not in reference and (near := catalog.exact.get(f"{place.address}::{reference}")):
                    return near
            key: tuple[str, object, str] = (place.address, reference, scope)
        else:
            key = (place.address, id(reference.target), scope)
        if (found := self._known.get(key)) is None:
            if isinstance(reference, ObjectReference):
                found = self._by_object(reference, place)
            elif scope:
                found = self._scoped(reference, place, scope)
            else:
                found = self._by_text(reference, place)
            if not found and isinstance(reference, str) and (escaped := _as_pytest_writes(reference)):
                found = self.resolve(escaped, place, scope)
            self._known[key] = found
        return found

    def local(self, text: str, place: Place) -> list[Test] | None:
        """A test or class in the same class or module."""
        for around in self._surroundings(text, place):
            address = f"{around}::{text}"
            if found := self.catalog.at(address) or self.catalog.gap_at(address):
                return found
        return None

    def _surroundings(self, text: str, place: Place) -> list[str]:
        around = containers(place.address)[: place.address.count("::") + 1] if place.file else []
        # `Class::test` is read from the module first, as pytest-depends reads it.
        return around[::-1] if "::" in text.partition("[")[0] else around

    def _by_text(self, text: str, place: Place) -> list[Test]:
        catalog = self.catalog
        if near := self.local(text, place):
            return catalog.names.get(text) or near
        path, _ = split_path(text)
        is_path = path.endswith(".py")
        by_path = None
        if text not in catalog.names:
            by_path = self._by_path(text, place)
            # A folder of nothing but gaps, such as build/, must not hide a custom name.
            if by_path and (is_path or not all(test.is_gap for test in by_path)):
                return by_path
            if "*" in text and not catalog.named_like(text) and (like := self._by_pattern(text, place)):
                return like
        if text in catalog.names or not is_path:
            self._load_suite()
        if is_path and text in catalog.names and (also := catalog.at(text)):
            return list(dict.fromkeys([*catalog.names[text], *also]))  # as in pytest-depends
        return (
            catalog.names.get(text)
            or by_path
            or self._scoped_name(text, place, place.file)
            or catalog.scoped_names.get(text)
            or (catalog.named_like(text) if "*" in text else [])
            or ([] if is_path else catalog.names.get(UNREADABLE_NAME, []))
        )

    def _paths(self, path: str, place: Place) -> list[str]:
        """Where a path may lead: from rootdir, then from the test's own folder."""
        bases = dict.fromkeys(["", place.base, posixpath.dirname(place.file)])
        paths = [posixpath.normpath(posixpath.join(base, path)) for base in bases]
        # pytest-node-dependency writes "/" for rootdir.
        return [path.lstrip("/") for path in paths if path.strip("/")]

    def _by_path(self, text: str, place: Place) -> list[Test] | None:
        path, rest = split_path(text)
        for candidate in self._paths(path, place) if path else ():
            self._load(candidate)
            found = self.catalog.at(candidate + rest)
            if not found and "*" not in rest:
                found = self.catalog.gap_at(candidate + rest)
            if found:
                return found
        return None

    def _by_pattern(self, text: str, place: Place) -> list[Test] | None:
        for around in self._surroundings(text, place):
            if found := self.catalog.matching(f"{around}::", text):
                return found
        path, rest = split_path(text)
        for candidate in self._paths(path, place):
            if self._loading:
                for match in self.catalog.source.glob(candidate):
                    self.catalog.load(match)
            if found := self.catalog.matching("", candidate + rest):
                return found
        return None

    def _by_object(self, reference: ObjectReference, place: Place) -> list[Test]:
        home = reference.address.partition("::")[0]
        if not self.catalog.made_from(reference.target):
            self._load(home)
        made = self.catalog.made_from(reference.target)
        if isinstance(reference.target, type):
            made = Wide(made)
        # An inherited or imported function makes several tests: the nearest are meant.
        for address in (place.address, reference.address.rpartition("::")[0], place.file):
            if near := [test for test in made if test.place.address == address]:
                return made if len(near) == len(made) else near
        return made or self.catalog.at(reference.address) or self.catalog.gap_at(reference.address) or []

    def _scoped(self, text: str, place: Place, scope: str) -> list[Test]:
        """A name in pytest-dependency's terms: only tests have one, and only within the scope."""
        catalog = self.catalog
        if scope in ("class", "module"):
            within = place.address if scope == "class" else place.file
            return (
                self._scoped_name(text, place, within)
                or catalog.exact.get(f"{within}::{text}")
                or catalog.exact.get("::".join([*within.split("::")[:2], text]))  # from the outermost class
                or (self._inherited_method(text, place))
            )
        within = place.package if scope == "package" else "."
        path, rest = split_path(text)
        address = posixpath.normpath(posixpath.join(place.base, path)) + rest
        if path.endswith(".py"):
            self._load(address.partition("::")[0])
        else:
            self._load_suite()
        by_id = catalog.exact.get(address) or catalog.gap_at(address) or []
        found = self._scoped_name(text, place, within) or _inside(by_id, within)
        # A package's own tests come before those of its subpackages.
        return [test for test in found if scope == "package" and test.place.package == within] or found

    def _scoped_name(self, text: str, place: Place, within: str) -> list[Test]:
        named = [*self.catalog.scoped_names.get(text, ()), *self.catalog.names.get(text, ())]
        found = _inside(list(dict.fromkeys(named)), within)
        # Where subclasses inherit a named method, each has its own copy of the name.
        own = {id(test.function) for test in found if test.place is place and place.cls}
        return [test for test in found if test.place is place or id(test.function) not in own]

    def _inherited_method(self, text: str, place: Place) -> list[Test]:
        """`Base::test` or a bare `test`, written in a base class of the asking test's class."""
        owner, _, name = text.rpartition("::")
        for base in getattr(place.cls, "__mro__", ())[1:]:
            if owner in ("", base.__name__) and hasattr(base, name.partition("[")[0]):
                return self.catalog.exact.get(f"{place.address}::{name}", [])
        return []

    def _load(self, path: str) -> None:
        if self._loading:
            self.catalog.load(path)

    def _load_suite(self) -> None:
        if self._loading:
            self.catalog.load_suite()


def _inside(tests: list[Test], container: str) -> list[Test]:
    if container == ".":
        return tests
    starts = (f"{container}::", f"{container}/")
    return [test for test in tests if test.address.startswith(starts) or test.address == container]


def closest(text: str, place: Place, catalog: Catalog) -> list[str]:
    """Real names that the user may have meant, written so that they resolve from `place`."""
    meant = {name: name for name in (*catalog.names, *catalog.scoped_names)}
    whole = "::" in text or split_path(text)[0].endswith(".py") or "/" in text
    for address in (*catalog.exact, *catalog.inside):
        file, _, inner = address.partition("::")
        if file == place.file and inner:
            meant[inner] = inner
            beside = address.removeprefix(f"{place.address}::")
            meant[inner.rpartition("::")[2]] = inner if beside == address else beside
        if whole:
            meant[address] = address
        elif inner:
            meant.setdefault(inner.rpartition("::")[2], address)
    return list(dict.fromkeys(meant[name] for name in get_close_matches(text, meant, cutoff=0.7)))
