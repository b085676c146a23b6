"""From pytest's items to the core's tests."""

from __future__ import annotations

import inspect
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from ..core.declarations import Declaration, Place, Test
from ..core.planning.problems import Location
from .markers import MarkReader
from .watch import MARK_NAMES

Declarations = tuple[Declaration, ...]


def relative(path: str | Path, root: Path) -> str:
    # Another drive has no relative path.
    return Path(os.path.relpath(path, root) if Path(path).drive == root.drive else path).as_posix()


def locate(config: pytest.Config, node: Any) -> Location:
    """Where an item, a class or a module is written. None stands for the configuration file."""
    if node is None:
        return Location(relative(config.inipath, config.rootpath) if config.inipath else "configuration")
    path, line, _ = node.reportinfo() if hasattr(node, "reportinfo") else (node.path, None, "")
    if isinstance(node, pytest.Module):
        lines = node.path.read_bytes().splitlines()
        line = next((number for number, text in enumerate(lines) if text.startswith(b"pytestmark")), 0)
    return Location(relative(path, config.rootpath), 0 if line is None else line + 1)


class Reader:
    """Reads each mark once. Marks that are added later take a new reader."""

    def __init__(self, config: pytest.Config) -> None:
        self._root = config.rootpath
        self._marks = MarkReader(self._address_of)
        self._parents: dict[object, tuple[Place, Declarations]] = {}
        self._read: dict[int, Declaration] = {}  # the cases of a test share their marks

    def tests(self, items: Iterable[pytest.Item]) -> list[Test]:
        tests = []
        parent: object = None
        for item in items:
            if item.parent is not parent:
                parent = item.parent
                place, inherited = self._parent(item.parent)
            callspec = getattr(item, "callspec", None)
            declarations = self._declarations(item, inherited, False, callspec is not None)
            test = Test(place, item.name, declarations, item)
            if place.base:
                test.id = test.address.removeprefix(place.base + "/")
            test.function = getattr(item, "function", None)
            if callspec:
                test.params = callspec.params
            for declaration in declarations:
                if declaration.cleans_up:
                    test.is_cleanup = True
            tests.append(test)
        return tests

    def place(self, node: Any) -> Place:
        return self._parent(node)[0]

    def _declarations(
        self, node: Any, inherited: Declarations, is_parent: bool, shared: bool
    ) -> Declarations:
        own: Declarations = ()
        scoped = False
        for mark in node.own_markers:
            if mark.name not in MARK_NAMES or (scoped and mark.name == "dependency"):
                continue
            scoped = scoped or mark.name == "dependency"
            declaration = self._read.get(id(mark)) if shared else None
            if declaration is None:
                declaration = self._marks.read(mark, node, inherited=is_parent)
                if shared:
                    self._read[id(mark)] = declaration
            own += (declaration,)
        if not (own and inherited):
            return own or inherited
        # `depends` marks add up, but only the closest `dependency` mark counts, as in its own plugin.
        return own + tuple(other for other in inherited if not (scoped and other.scope))

    def _parent(self, node: Any) -> tuple[Place, Declarations]:
        if node not in self._parents:
            outer, inherited = self._parent(node.parent) if node.parent else (Place("", ""), ())
            if isinstance(node, (pytest.File, pytest.Directory, pytest.Session)):
                path = relative(node.path, self._root)
                outside = path.startswith("../") and node.nodeid and path.endswith("/" + node.nodeid)
                base = path.removesuffix("/" + node.nodeid) if outside else ""
                package = node.getparent(pytest.Package)
                folder = relative(package.path, self._root) if package else posixpath.dirname(path) or "."
                place = Place(path, path, base, folder)
            else:
                cls = node.obj if isinstance(node, pytest.Class) else outer.cls
                place = outer._replace(address=f"{outer.address}::{node.name}", cls=cls)
            self._parents[node] = place, self._declarations(node, inherited, True, False)
        return self._parents[node]

    def _address_of(self, target: Any) -> str:
        target = inspect.unwrap(target)
        code = getattr(target, "__code__", None)
        file = code.co_filename if code else getattr(inspect.getmodule(target), "__file__", None)
        where = relative(file, self._root) if file else target.__module__
        return "::".join([where, *target.__qualname__.split(".")])
