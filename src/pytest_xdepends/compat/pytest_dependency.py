"""pytest-dependency's mark: its arguments, and what a name means in each of its four scopes."""

from __future__ import annotations

import inspect
import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache, partial
from typing import Any

import pytest

from ..core import arguments
from ..core.declarations import Declaration, Dialect, Place, Test
from ..core.linking.references import Resolver, inside, split_path
from ..core.linking.steps import sets_by_value
from ..core.planning.bonds import Reason
from ..core.planning.shared_state import Use
from ..internals.pytest import definitions_of
from .detection import depends_names

MARK = "dependency"
KEYWORDS = ("name", "depends", "scope")
MEANT = {"on": "depends", "depends_on": "depends"}
SCOPES = ("session", "package", "module", "class")


@cache
def dialect_for(scope: str, ignore_unknown: bool) -> Dialect:
    # Such suites nearly always keep state in the process, so edges inside a file are tied.
    find = partial(_find, scope, ignore_unknown)
    return Dialect(find, "run" if ignore_unknown else "skip", "pytest-dependency marks in one file")


def read_mark(
    mark: pytest.Mark, declaration: Declaration, address_of: arguments.AddressOf, ignore_unknown: bool
) -> None:
    kwargs = mark.kwargs
    arguments.check_keywords(declaration, MARK, kwargs, KEYWORDS, MEANT)
    scope = kwargs.get("scope", "module")
    declaration.dialect = dialect_for(scope if scope in SCOPES else "module", ignore_unknown)
    if mark.args:
        parts = (part for value in mark.args for part in arguments.several(value))
        declaration.follows = tuple(arguments.plain(part) for part in parts if isinstance(part, str))
        declaration.warnings += (
            "a positional argument of dependency() skips nothing, and at most orders; use name= or depends=",
        )
    declaration.follows += arguments.misplaced_references(kwargs, MEANT, "depends")
    if kwargs.get("name"):
        declaration.names = arguments.names(declaration, "name", _as_text(kwargs["name"]))
    if kwargs.get("depends"):
        declaration.on = arguments.references(declaration, "depends", _as_text(kwargs["depends"]), address_of)
        if isinstance(kwargs["depends"], (set, frozenset)):
            declaration.on = tuple(sorted(declaration.on, key=str))
        if scope not in SCOPES:
            arguments.wrong(declaration, "scope", f"one of {', '.join(SCOPES)}", scope)


def _as_text(value: object) -> list[object]:
    """Names as text. pytest-dependency only compares them, so numbers and enum members work there."""
    parts = arguments.several(value)
    return [
        str(part) if isinstance(part, (int, Enum)) and not isinstance(part, str) else part for part in parts
    ]


def _find(scope: str, ignore_unknown: bool, resolver: Resolver, text: str, place: Place) -> list[Test]:
    """Only tests have names, and only within the scope."""
    if scope in ("class", "module"):
        found = _in_file(resolver, text, place, place.address if scope == "class" else place.file)
    elif scope == "package":
        found = _across_files(resolver, text, place, place.package)
        own = [test for test in found if test.place.package == place.package]
        found = own or found  # a package's own tests come before those of its subpackages
    else:
        found = _across_files(resolver, text, place, ".")
    if ignore_unknown:
        return [test for test in found if not test.out]
    return found


def _in_file(resolver: Resolver, text: str, place: Place, within: str) -> list[Test]:
    exact = resolver.catalog.exact
    from_outermost_class = "::".join([*within.split("::")[:2], text])
    return (
        resolver.named_within(text, place, within)
        or exact.get(f"{within}::{text}")
        or exact.get(from_outermost_class)
        or _inherited_method(resolver, text, place)
    )


def _inherited_method(resolver: Resolver, text: str, place: Place) -> list[Test]:
    """`Base::test` or a bare `test`, written in a base class of the asking test's class."""
    owner, _, name = text.rpartition("::")
    for base in getattr(place.cls, "__mro__", ())[1:]:
        if owner in ("", base.__name__) and hasattr(base, name.partition("[")[0]):
            return resolver.catalog.exact.get(f"{place.address}::{name}", [])
    return []


def _across_files(resolver: Resolver, text: str, place: Place, within: str) -> list[Test]:
    path, rest = split_path(text)
    files = [posixpath.normpath(posixpath.join(place.base, path))]
    if path.endswith(".py"):
        files += [
            posixpath.join(posixpath.dirname(place.file), path),
            *resolver.paths_from_above(path, place),
        ]
    else:
        resolver.load_suite()
    for file in map(posixpath.normpath, files):
        resolver.load(file)
        by_id = resolver.catalog.exact.get(file + rest) or resolver.catalog.stand_in_at(file + rest) or []
        if found := resolver.named_within(text, place, within) or inside(by_id, within):
            return found
    return []


def find_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    """What its `depends()` names is known only at run time, so a file that may call it keeps its order.

    Each value of a wide parameter does so by itself.
    """
    if "pytest_dependency" not in sys.modules:
        return
    names: dict[int, set[str]] = {}  # by module

    def imported(function: Any) -> set[str]:
        if id(function.__globals__) not in names:
            names[id(function.__globals__)] = depends_names(function.__globals__)
        return names[id(function.__globals__)]

    def may_call(test: Test) -> bool:
        own = _unwrapped(test.function)
        if own and (imported(own) or "pytest_dependency" in own.__code__.co_names):
            return True
        for definition in definitions_of(test.item):
            fixture = _unwrapped(definition.func)
            if fixture and imported(fixture).intersection(fixture.__code__.co_names):
                return True
        return False

    files: dict[str, list[Test]] = defaultdict(list)
    for test in tests:
        files[test.place.file].append(test)
    number = {test: index for index, test in enumerate(tests)}
    for file, own in files.items():
        if caller := next(filter(may_call, own), None):
            reason = Reason("pytest_dependency.depends()", caller.item)
            sets = [own] if _names_fixed_cases(own) else sets_by_value(own)
            for which, members in enumerate(sets):
                for test in members:
                    yield number[test], Use((file, which), reason, always_ties=True)


def _names_fixed_cases(tests: Sequence[Test]) -> bool:
    """Whether a file spells out a test with a wide parameter, and so may reach across its values."""
    names = {
        address.rpartition("::")[2] for test in tests if test.wide_params for address in (test.id, test.bare)
    }
    for function in filter(None, {_unwrapped(test.function) for test in tests}):
        for constant in function.__code__.co_consts:
            texts = constant if isinstance(constant, tuple) else [constant]
            if any(isinstance(text, str) and text.rpartition("::")[2] in names for text in texts):
                return True
    return False


def _unwrapped(function: Any) -> Any:
    if hasattr(function, "__wrapped__"):
        function = inspect.unwrap(function)
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return None
    return function
