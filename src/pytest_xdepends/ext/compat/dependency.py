"""pytest-dependency's mark: its arguments, and what a name means in each of its four scopes.

pytest-depends' two listings, in its layout.
"""

from __future__ import annotations

import inspect
import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pytest

from ...collect.items import MarkReader
from ...collect.planning import NewPlan
from ...graph import marks
from ...graph.declarations import Declaration, Dialect, Place, Test
from ...graph.edges import REQUIRES
from ...graph.linker import Linker, tests_of
from ...graph.pairing import sets_by_value
from ...graph.references import Resolver, inside, split_path
from ...graph.selection import Selection
from ...graph.shared_state import Reason, Use
from ...internals.pytest import definitions_of
from . import depends_names, is_replaced

if TYPE_CHECKING:
    from ...runtime.runner import Runner

MARK = "dependency"
KEYWORDS = ("name", "depends", "scope")
MEANT = {"on": "depends", "depends_on": "depends"}
SCOPES = ("session", "package", "module", "class")


SELECTION = pytest.StashKey[tuple[list[Test], Selection]]()  # kept only where `depends()` may need it


def pytest_xdepends_mark_readers(config: pytest.Config) -> dict[str, MarkReader]:
    by_owner: dict[object, Declaration] = {}

    def read_incremental(mark: Declaration, *_: object) -> Declaration:
        """Keep a class or module in order in one process, since the suite's own hooks act on this mark."""
        owner = mark.owner.parent if isinstance(mark.owner, pytest.Item) else mark.owner
        declaration = by_owner.setdefault(owner, Declaration(owner, inherited=True))
        declaration.in_order = True
        declaration.ties_all = "the incremental mark"
        return declaration

    ignore_unknown = bool(config.getoption("ignore_unknown_dependency"))
    return {MARK: partial(_read_mark, ignore_unknown=ignore_unknown), "incremental": read_incremental}


def pytest_xdepends_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    return _find_uses(tests)


def pytest_xdepends_planned(new: NewPlan) -> None:
    config, settings, tests = new.builder.config, new.builder.settings, new.layout.tests
    listings: list[str] = []
    if settings.list_names:
        listings += dependency_names(tests, config.getoption("verbose", 0) > 1)
    if settings.list_processed:
        listings += processed_dependencies(tests, new.selection.linker)
    new.plan = new.plan._replace(listings=[*listings, *new.plan.listings])
    if is_replaced(config, "pytest_dependency"):
        new.is_needed = True  # its `depends()` may be called from anywhere
    if "pytest_dependency" in sys.modules:
        config.stash[SELECTION] = tests, new.selection


def pytest_xdepends_runner(runner: Runner) -> None:
    if SELECTION in runner.config.stash and not runner.plan.is_watched:
        from .runtime_depends import DynamicDependencies

        tests, selection = runner.config.stash[SELECTION]
        DynamicDependencies(runner, tests, selection, partial(dialect_for, ignore_unknown=False)).install(
            runner.config
        )


@cache
def dialect_for(scope: str, ignore_unknown: bool) -> Dialect:
    # Such suites nearly always keep state in the process, so edges inside a file are tied.
    find = partial(_find, scope, ignore_unknown)
    return Dialect(find, "run" if ignore_unknown else "skip", "pytest-dependency marks in one file")


def _read_mark(
    declaration: Declaration,
    args: Sequence[object],
    kwargs: Mapping[str, Any],
    address_of: marks.AddressOf,
    *,
    ignore_unknown: bool,
) -> Declaration:
    """Fill a declaration from the arguments of a `dependency` mark."""
    marks.check_keywords(declaration, MARK, kwargs, KEYWORDS, MEANT)
    scope = kwargs.get("scope", "module")
    declaration.dialect = dialect_for(scope if scope in SCOPES else "module", ignore_unknown)
    if args:
        parts = (part for value in args for part in marks.several(value))
        declaration.follows = tuple(marks.plain(part) for part in parts if isinstance(part, str))
        declaration.warnings += (
            "a positional argument of dependency() skips nothing, and at most orders; use name= or depends=",
        )
    declaration.follows += marks.misplaced_references(kwargs, MEANT, "depends")
    if kwargs.get("name"):
        declaration.names = marks.names(declaration, "name", _as_text(kwargs["name"]))
    if kwargs.get("depends"):
        declaration.on = marks.references(declaration, "depends", _as_text(kwargs["depends"]), address_of)
        if isinstance(kwargs["depends"], (set, frozenset)):
            declaration.on = tuple(sorted(declaration.on, key=str))
        if scope not in SCOPES:
            marks.wrong(declaration, "scope", f"one of {', '.join(SCOPES)}", scope)
    return declaration


def _as_text(value: object) -> list[object]:
    """Return names as text. pytest-dependency only compares them, so numbers and enum members work there."""
    parts = marks.several(value)
    return [
        str(part) if isinstance(part, (int, Enum)) and not isinstance(part, str) else part for part in parts
    ]


def _find(scope: str, ignore_unknown: bool, resolver: Resolver, text: str, place: Place) -> list[Test]:
    """Return the tests that a name means in one of pytest-dependency's scopes."""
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
    """Return the tests that a name means in the scope of a class or module."""
    exact = resolver.catalog.exact
    from_outermost_class = "::".join([*within.split("::")[:2], text])
    return (
        resolver.named_within(text, place, within)
        or exact.get(f"{within}::{text}")
        or exact.get(from_outermost_class)
        or _inherited_method(resolver, text, place)
    )


def _inherited_method(resolver: Resolver, text: str, place: Place) -> list[Test]:
    """Return the test that `Base::test` or `test` means in a mark that a class inherits."""
    owner, _, name = text.rpartition("::")
    for base in getattr(place.cls, "__mro__", ())[1:]:
        if owner in ("", base.__name__) and hasattr(base, name.partition("[")[0]):
            return resolver.catalog.exact.get(f"{place.address}::{name}", [])
    return []


def _across_files(resolver: Resolver, text: str, place: Place, within: str) -> list[Test]:
    """Return the tests that a name means in the scope of a package or the session."""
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


def _find_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    """Tie the tests of each file that may call `depends()`, since what that names is known only at run time.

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
    """Return whether a file spells out a test with a wide parameter, and so may reach across its values."""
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
    """Return the plain function behind a method or decorator, or None if there is none."""
    if hasattr(function, "__wrapped__"):
        function = inspect.unwrap(function)
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return None
    return function


def dependency_names(tests: Sequence[Test], with_node_ids: bool) -> Iterator[str]:
    """Yield the lines of `--list-dependency-names`."""
    ids: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        parts = test.bare.removeprefix(f"{test.place.base}/").split("::")
        names = {test.id, *("::".join(parts[: depth + 1]) for depth in range(len(parts)))}
        for name in names.union(*(declaration.names for declaration in test.declarations)):
            ids[name].append(test.id)
    yield "Available dependency names:"
    for name, members in sorted(ids.items()):
        if len(members) > 1:
            yield f"  {name} ->"
            yield from (f"    {member}" for member in sorted(members))
        elif name != members[0]:
            yield f"  {name} -> {members[0]}"
        elif with_node_ids:
            yield f"  {name}"


def processed_dependencies(tests: Sequence[Test], linker: Linker) -> Iterator[str]:
    """Yield the lines of `--list-processed-dependencies`."""
    yield "Dependencies:"
    for test in sorted(tests, key=lambda test: test.id):
        found = {f"{remark.text} (MISSING)" for remark in linker.missing.get(test, ())}
        for target, kind in linker.links(test):
            if kind in REQUIRES:
                found.update(other.id for other in tests_of(target))
        if found:
            yield f"  {test.id} depends on"
            yield from (f"    {line}" for line in sorted(found))
