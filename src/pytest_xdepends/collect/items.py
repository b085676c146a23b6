"""From pytest's items to the core's tests."""

from __future__ import annotations

import inspect
import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

import pytest

from ..compat import incremental, pytest_cases, pytest_dependency
from ..core.declarations import ROOT, Declaration, Place, Test, containers
from ..internals.pytest import wide_parameters
from ..paths import relative
from ..shared import has_been_used
from . import marks
from .hooks import MARK_NAMES
from .services import ServiceReader

Declarations = tuple[Declaration, ...]


def items_of(tests: Iterable[Test]) -> list[pytest.Item]:
    return [test.item for test in tests]


def without(items: Sequence[pytest.Item], *others: Iterable[pytest.Item]) -> list[pytest.Item]:
    """By identity: items with equal node ids have equal hashes."""
    if items in others:  # the usual case, where sets as large as the suite can be spared
        return []
    rest = set(map(id, items))
    for own in others:
        rest.difference_update(map(id, own))
    return [item for item in items if id(item) in rest]


def origin(item: pytest.Item) -> object:
    """What an item has in common with its sibling cases, and with those that a plugin puts in its place."""
    return id(item.parent), getattr(item, "originalname", item.name)


def is_file(node: object) -> bool:
    """Whether a node is a file. A plugin's block inside a module may have the module's type."""
    return isinstance(node, pytest.File) and isinstance(node.parent, (pytest.Directory, pytest.Session))


class ItemReader:
    """Reads each mark once. Marks that are added later take a new reader."""

    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self._session = session
        self._services: ServiceReader | None = None
        self._root = config.rootpath
        self._ignore_unknown = bool(config.getoption("ignore_unknown_dependency"))
        self._parents: dict[object, tuple[Place, Declarations]] = {}
        self._read: dict[int, Declaration] = {}  # the cases of a test share their marks
        self._outer: dict[Declaration, Declaration] = {}
        self._incremental: dict[object, Declaration] = {}

    def tests(self, items: Iterable[pytest.Item]) -> list[Test]:
        tests = []
        parent: object = None
        for item in items:
            if item.parent is not parent:
                parent = item.parent
                place, inherited = self._parent(item.parent)
            callspec = getattr(item, "callspec", None)
            declarations = self._declarations(item, inherited, is_case=callspec is not None)
            test = Test(place, str(item.name), declarations, item, str(item.nodeid))
            if place.base:
                test.id = test.address.removeprefix(place.base + "/")
            test.function = getattr(item, "function", None)
            if callspec:
                test.params = pytest_cases.as_written(callspec.params)
                test.wide_params = wide_parameters(callspec)
            for declaration in declarations:
                if declaration.cleans_up:
                    test.is_cleanup = True
            if has_been_used():
                self._add_services(test)
            tests.append(test)
        return tests

    def _add_services(self, test: Test) -> None:
        if self._services is None:
            self._services = ServiceReader(self._session, self._address_of)
        if shared := self._services.read(test.item):
            test.shared = shared
            own = dict.fromkeys(one.declaration for one in shared)
            said = [one for one in own if one.on or one.locks or one.errors or one.warnings]
            test.declarations = (*test.declarations, *said)

    def place(self, node: Any) -> Place:
        return self._parent(node)[0]

    def _declarations(self, node: Any, inherited: Declarations, *, is_case: bool = False) -> Declarations:
        own: Declarations = ()
        for mark in node.own_markers:
            if mark.name not in MARK_NAMES:
                continue
            if is_case:
                if id(mark) not in self._read:
                    self._read[id(mark)] = self._declaration(mark, node)
                own += (self._read[id(mark)],)
            else:
                own += (self._declaration(mark, node),)
        if len(own) + len(inherited) < 2:
            return own or inherited
        # Our marks add up, but only the closest of a dialect's counts, as in its own plugin.
        closest = next((one for one in own + inherited if one.dialect), None)
        found = []
        for one in dict.fromkeys(own + inherited):
            if not one.dialect or one is closest or one.only_orders:
                found.append(one)
            elif one.on or one.follows:
                found.append(self._as_order(one))
        return tuple(found)

    def _as_order(self, outer: Declaration) -> Declaration:
        """An outer mark of a dialect skips nothing. But its author has written those edges down."""
        if outer not in self._outer:
            self._outer[outer] = ordering = Declaration(outer.owner, inherited=outer.inherited)
            ordering.follows = (*outer.on, *outer.follows)
            ordering.dialect = outer.dialect
            ordering.only_orders = True
        return self._outer[outer]

    def _declaration(self, mark: pytest.Mark, node: Any) -> Declaration:
        is_item = isinstance(node, pytest.Item)
        if mark.name == incremental.MARK:
            owner = node.parent if is_item else node
            return self._incremental.setdefault(owner, incremental.declare(owner))
        declaration = Declaration(node, inherited=not is_item)
        if not is_item:
            declaration.depth = len(containers(node.nodeid))
        if mark.name == marks.MARK:
            marks.read_mark(mark, declaration, self._address_of)
        else:
            pytest_dependency.read_mark(mark, declaration, self._address_of, self._ignore_unknown)
        return declaration

    def _parent(self, node: Any) -> tuple[Place, Declarations]:
        if node not in self._parents:
            outer = ROOT
            inherited: Declarations = ()
            if node.parent:
                outer, inherited = self._parent(node.parent)
            if is_file(node) or isinstance(node, (pytest.Directory, pytest.Session)):
                place = self._file_place(node)
            else:
                cls = node.obj if isinstance(node, pytest.Class) else outer.cls
                place = outer._replace(address=f"{outer.address}::{node.name}", cls=cls)
            place = place._replace(params=(*outer.params, *_parametrized(node)))
            self._parents[node] = place, self._declarations(node, inherited)
        return self._parents[node]

    def _file_place(self, node: Any) -> Place:
        path = relative(node.path, self._root)
        base = ""
        if path.startswith("../") and node.nodeid and path.endswith("/" + node.nodeid):
            base = path.removesuffix("/" + node.nodeid)
        package = posixpath.dirname(path) or "."
        if package_node := node.getparent(pytest.Package):
            package = relative(package_node.path, self._root)
        return Place(address=path, file=path, base=base, package=package)

    def _address_of(self, target: Any) -> str:
        target = inspect.unwrap(target)
        code = getattr(target, "__code__", None)
        if code:
            file = code.co_filename
        else:
            file = getattr(inspect.getmodule(target), "__file__", None)
        where = relative(file, self._root) if file else target.__module__
        return "::".join([where, *target.__qualname__.split(".")])


def _parametrized(node: Any) -> list[str]:
    found = []
    for mark in node.own_markers:
        if mark.name == "parametrize":
            if mark.args:
                names = mark.args[0]
            else:
                names = mark.kwargs.get("argnames", ())
            if isinstance(names, str):
                names = names.split(",")
            found += [name.strip() for name in names]
    return found
