"""From pytest's items and their marks to the graph's tests, and back to their files and lines."""

from __future__ import annotations

import inspect
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..graph.declarations import ROOT, Declaration, Location, Place, Test, containers
from ..graph.marks import AddressOf, read_arguments
from ..internals.pytest import wide_parameters
from ..paths import relative
from ..shared import has_been_used

if TYPE_CHECKING:
    from .services import ServiceReader

Declarations = tuple[Declaration, ...]
# It is given an empty declaration and a mark's arguments, and returns what the mark declares.
MarkReader = Callable[[Declaration, Sequence[object], Mapping[str, Any], AddressOf], Declaration]
MARK = "depends"
LONE_FUNCTION = (
    "in place of depends(test_a), write depends(on=test_a):"
    " pytest takes a lone function or class as the thing to mark, and the test below can get lost."
)
MOST_DECORATORS = 40  # lines that are searched below the first


def items_of(tests: Iterable[Test]) -> list[pytest.Item]:
    return [test.item for test in tests]


def without(items: Sequence[pytest.Item], *others: Iterable[pytest.Item]) -> list[pytest.Item]:
    """Return the items that are in none of the others.

    It goes by identity, since items with equal node ids have equal hashes.
    """
    if items in others:  # the usual case, where sets as large as the suite can be spared
        return []
    rest = set(map(id, items))
    for own in others:
        rest.difference_update(map(id, own))
    return [item for item in items if id(item) in rest]


def origin(item: pytest.Item) -> object:
    """Return a key that is equal for all cases of a test, and for items that replace them."""
    return id(item.parent), getattr(item, "originalname", item.name)


def is_file(node: object) -> bool:
    """Return whether a node is a file. A plugin's block inside a module may have the module's type."""
    return isinstance(node, pytest.File) and isinstance(node.parent, (pytest.Directory, pytest.Session))


class ItemReader:
    """Turns items into tests. It reads each mark once, so marks that are added later take a new reader."""

    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self._session = session
        self._root = config.rootpath
        self._hook = config.hook
        self.mark_readers: dict[str, MarkReader] = {MARK: read_mark}
        for readers in config.hook.pytest_xdepends_mark_readers(config=config):
            self.mark_readers.update(readers)
        self._parents: dict[object, tuple[Place, Declarations]] = {}
        self._read: dict[int, Declaration] = {}  # the cases of a test share their marks
        self._outer: dict[Declaration, Declaration] = {}

    def tests(self, items: Iterable[pytest.Item]) -> list[Test]:
        """Return a test for each item, with its marks, parameters and shared fixtures."""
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
                test.params = self._hook.pytest_xdepends_parameters(params=callspec.params) or callspec.params
                test.wide_params = wide_parameters(callspec)
            for declaration in declarations:
                if declaration.cleans_up:
                    test.is_cleanup = True
            if has_been_used():
                self._add_services(test)
            tests.append(test)
        return tests

    @cached_property
    def _services(self) -> ServiceReader:
        from .services import ServiceReader

        return ServiceReader(self._session, self._address_of)

    def _add_services(self, test: Test) -> None:
        """Give a test its shared fixtures, and their `on=` and `lock=`."""
        if shared := self._services.read(test.item):
            test.shared = shared
            own = dict.fromkeys(one.declaration for one in shared)
            said = [one for one in own if one.on or one.locks or one.errors or one.warnings]
            test.declarations = (*test.declarations, *said)

    def place(self, node: Any) -> Place:
        return self._parent(node)[0]

    def _declarations(self, node: Any, inherited: Declarations, *, is_case: bool = False) -> Declarations:
        """Return the declarations of a node's own marks, and the inherited ones that still count."""
        own: Declarations = ()
        for mark in node.own_markers:
            if mark.name not in self.mark_readers:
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
        """Return a declaration that only orders, for another plugin's mark that a closer one overrides."""
        if outer not in self._outer:
            self._outer[outer] = ordering = Declaration(outer.owner, inherited=outer.inherited)
            ordering.follows = (*outer.on, *outer.follows)
            ordering.dialect = outer.dialect
            ordering.only_orders = True
        return self._outer[outer]

    def _declaration(self, mark: pytest.Mark, node: Any) -> Declaration:
        """Read one mark into a declaration."""
        is_item = isinstance(node, pytest.Item)
        declaration = Declaration(node, inherited=not is_item)
        if not is_item:
            declaration.depth = len(containers(node.nodeid))
        return self.mark_readers[mark.name](declaration, mark.args, mark.kwargs, self._address_of)

    def _parent(self, node: Any) -> tuple[Place, Declarations]:
        """Return the place of a folder, file or class, and the declarations that its tests inherit."""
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
        """Return the place of a file or folder."""
        path = relative(node.path, self._root)
        base = ""
        if path.startswith("../") and node.nodeid and path.endswith("/" + node.nodeid):
            base = path.removesuffix("/" + node.nodeid)
        package = posixpath.dirname(path) or "."
        if package_node := node.getparent(pytest.Package):
            package = relative(package_node.path, self._root)
        return Place(address=path, file=path, base=base, package=package)

    def _address_of(self, target: Any) -> str:
        """Return the node id that a function or class would have where it is defined."""
        target = inspect.unwrap(target)
        code = getattr(target, "__code__", None)
        if code:
            file = code.co_filename
        else:
            file = getattr(inspect.getmodule(target), "__file__", None)
        where = relative(file, self._root) if file else target.__module__
        return "::".join([where, *target.__qualname__.split(".")])


def _parametrized(node: Any) -> list[str]:
    """Return the names of the parameters in a node's own `parametrize` marks."""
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


def read_mark(
    declaration: Declaration, args: Sequence[object], kwargs: Mapping[str, Any], address_of: AddressOf
) -> Declaration:
    """Fill a declaration from the arguments of a `depends` mark."""
    if not (args or kwargs):
        _explain_emptiness(declaration)
    read_arguments(declaration, args, kwargs, address_of)
    return declaration


def _explain_emptiness(declaration: Declaration) -> None:
    """Add a warning for a mark with no arguments.

    It is an error if the mark comes from `@depends(test_a)`, which loses a test.
    """
    node: Any = declaration.owner
    name = re.escape(getattr(node, "originalname", node.name))
    source = ""
    if node.path.is_file():
        source = node.path.read_text("utf-8", "replace")
    if re.search(rf"^\s*@[\w.]*depends\(\s*(\w+\.)*{name}\s*,?\s*\)", source, re.MULTILINE):
        declaration.errors += (LONE_FUNCTION,)
    else:
        declaration.warnings += ("a depends mark with no arguments does nothing",)


class Locator:
    """Finds the file and line of an item, a class or a mark, for messages."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._known: dict[int, Location] = {}
        self._name_of = cache(lambda path: relative(path, config.rootpath))

    def __call__(self, node: Any) -> Location:
        if isinstance(node, Location):
            return node
        if id(node) not in self._known:
            self._known[id(node)] = self._find(node)
        return self._known[id(node)]

    def _find(self, node: Any) -> Location:
        """Return the file and line of a node. That of a module is the line of its `pytestmark`."""
        if not hasattr(node, "reportinfo"):
            return Location(self._name_of(node.path))
        path, line, _ = node.reportinfo()
        if isinstance(node, pytest.Module):
            marked = [at for at, text in enumerate(_lines(node.path)) if text.startswith("pytestmark")]
            line = min(marked, default=0)
        if line is None:
            return Location(self._name_of(path))
        return Location(self._name_of(path), line + 1)

    def of_mark(self, owner: object, word: str) -> Location:
        """Return the very line, among an owner's decorators, that has a word."""
        file, first = self(owner)
        if isinstance(owner, Location):  # a rule's line
            return owner
        lines = _lines(self._config.rootpath / file)[max(first - 1, 0) :][:MOST_DECORATORS]
        for offset, text in enumerate(lines):
            if text.lstrip().startswith(("def ", "async def ", "class ")):
                break
            if word in text:
                return Location(file, first + offset)
        return Location(file, first)

    def of_setting(self, name: str) -> Location:
        """Return the first line of the configuration file that has a setting's name."""
        path = self._config.inipath
        if path:
            for line, text in enumerate(_lines(path), 1):
                if name in text:
                    return Location(self._name_of(path), line)
        return Location(name)


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    return path.read_text("utf-8", "replace").split("\n")
