"""A snapshot of what the project holds in this process, as one hash for each variable.

It looks at the variables of the project's modules and at given values. From there it follows containers, the
project's own objects, classes and closures, and the few places in other packages' objects that are known to
hold a test's work: cookies, headers, an application's state and an in-memory SQLite database. Any other
object counts by its identity alone, so what happens inside a logger, a cache or a connection pool is no
change.

What stays true: none of the user's code is called, no object is kept alive, and the walk is bounded.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

MOST_OBJECTS = 20_000  # in one snapshot; of a container past that, only the length counts
MOST_ITEMS = 500  # from each end of a container
DEEPEST = 30
MOST_DATABASE_BYTES = 2**20  # of a larger database only the number of changed rows counts

RENEWED_BY_DJANGO = ("client", "async_client", "atomics")  # on a test class, before each of its tests
TOOLS = ("pytest", "_pytest", "pytest_xdepends")  # xdist may copy pytest into a remote worker's project
NOTHING = hash(None)  # the hash of None, of a missing variable, and of plumbing that is made on first use
SCALARS = frozenset(map(id, (str, int, float, bool, bytes, complex, type(None), BuiltinFunctionType)))
PLUMBING = ("Pool", "Logger", "Handler", "Lock", "Executor", "Pattern", "Connection", "socket", "Loop")
# Other packages, and the attributes of their objects that are followed.
FOLLOWED_PACKAGES = frozenset(
    "requests httpx httpx2 starlette fastapi flask werkzeug django rest_framework http sqlalchemy sqlmodel"
    " flask_sqlalchemy peewee aiosqlite queue collections weakref".split()
)
FOLLOWED = (
    "cookies _cookies cookie_jar jar value _value headers _headers _store _list defaults _credentials"
    " environ_base app application config state _state dependency_overrides view_functions router routes"
    " endpoint queue data maps bind kw session_factory _app_engines sync_engine pool _all_conns connection"
    " dbapi_connection _connection conn"
).split()
# How the names of those objects' classes end.
FOLLOWED_CLASSES = tuple(
    "Client Session Jar Cookie Cookies Headers CaseInsensitiveDict Morsel Flask Starlette State Router Route"
    " SQLAlchemy Engine Pool _ConnectionRecord session maker Database Connection Queue UserDict UserList"
    " ChainMap Dictionary".split()
)

_mro = type.__dict__["__mro__"].__get__
_namespace = type.__dict__["__dict__"].__get__
_name = type.__dict__["__name__"].__get__
_module_namespace = vars(ModuleType)["__dict__"].__get__

Snapshot = dict[str, dict[str, int]]  # by the name of a module, or "" for the given values, and by variable
Reader = Callable[["Walk", Any], int]


class Snapshots:
    """Takes snapshots, and remembers which modules and classes are the project's."""

    def __init__(self, is_in_project: Callable[[str], bool]) -> None:
        """`is_in_project` is given the path of a file."""
        self._is_in_project = is_in_project
        self._files: dict[str, bool] = {}
        self._modules: dict[str, bool] = {}  # whether each is the project's
        self.readers: dict[int, tuple[type, Reader]] = {}  # by the id of a class, which this keeps from reuse
        self.class_kinds: dict[int, tuple[type, bool, bool]] = {}

    def take(self, values: Mapping[str, object]) -> Snapshot:
        """Return the hashes of the variables of the project's modules, and of these values."""
        walk = Walk(self)
        snapshot = {"": {name: walk.hash_of(value) for name, value in values.items()}}
        for name, module in list(sys.modules.items()):
            if self._modules.get(name) is not False and self.owns_module(name):
                snapshot[name] = walk.hashes(_module_namespace(module))
        return snapshot

    def owns_file(self, file: str) -> bool:
        if file not in self._files:
            self._files[file] = self._is_in_project(file)
        return self._files[file]

    def owns_module(self, name: object) -> bool:
        """Return whether the loaded module with this name is one of the project's."""
        module = sys.modules.get(name) if type(name) is str else None
        if type(name) is not str or not issubclass(type(module), ModuleType):
            return False
        if name not in self._modules:
            file = _module_namespace(module).get("__file__")
            is_tool = name.partition(".")[0] in TOOLS
            self._modules[name] = type(file) is str and self.owns_file(file) and not is_tool
        return self._modules[name]

    def kind_of(self, cls: type) -> tuple[bool, bool]:
        """Return whether a class is the project's, and whether another package has given it a base class."""
        if id(cls) not in self.class_kinds:
            modules = [_namespace(base).get("__module__", "builtins") for base in _mro(cls)]
            others = {str(name).partition(".")[0] for name in modules if not self.owns_module(name)}
            is_mixed = not others <= sys.stdlib_module_names or not others.isdisjoint(("enum", "unittest"))
            self.class_kinds[id(cls)] = cls, self.owns_module(modules[0]), is_mixed
        return self.class_kinds[id(cls)][1:]

    def reader_for(self, cls: type) -> Reader:
        """Choose how the instances of a class are hashed."""
        if issubclass(cls, type):
            return Walk.of_class
        if cls is FunctionType:
            return Walk.of_function
        if issubclass(cls, ModuleType):  # an import binds one
            return lambda walk, module: NOTHING
        if cls is MethodType:
            return lambda walk, method: walk.hash_of(method.__self__)
        names = [_name(base) for base in _mro(cls)]
        packages = {str(_namespace(base).get("__module__")).partition(".")[0] for base in _mro(cls)}
        if "sqlite3" in sys.modules and issubclass(cls, sys.modules["sqlite3"].Connection):
            return lambda walk, connection: _of_database(connection)
        container = next(
            (kind for kind in (dict, list, tuple, set, frozenset, deque, bytearray) if issubclass(cls, kind)),
            None,
        )
        is_own, is_mixed = self.kind_of(cls)
        is_followed = not packages.isdisjoint(FOLLOWED_PACKAGES) and any(
            name.endswith(FOLLOWED_CLASSES) for name in names
        )
        is_own = (is_own and not names[0].endswith("Pool")) or names[0] in ("SimpleNamespace", "Namespace")
        if is_own or is_followed:
            return _Instances(cls, container, is_own=is_own, is_mixed=is_mixed, is_followed=is_followed).read
        if container:
            return lambda walk, value: walk.of_container(value, container)
        if any(name.endswith(PLUMBING) for name in names):
            return lambda walk, value: NOTHING
        return _identity


def _identity(walk: Walk, value: object) -> int:
    return id(value)


class Walk:
    """The taking of one snapshot."""

    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self._readers = snapshots.readers
        self._hashes: dict[int, int] = {}  # by the id of an object
        self._depth = 0

    def hashes(self, namespace: Mapping[str, Any]) -> dict[str, int]:
        """Return a hash for each variable, by name.

        This is most of the work, so scalars and plain functions are hashed on the spot.
        """
        found = {}
        for name, value in list(namespace.items()):
            kind = type(value)
            if kind is FunctionType and not (value.__closure__ or value.__defaults__):
                found[name] = id(value.__code__)
            elif id(kind) in SCALARS:
                found[name] = hash(value)
            elif kind is not ModuleType and type(name) is str and not name.startswith(("__", "_abc_")):
                found[name] = self.hash_of(value)
        return found

    def hash_of(self, value: Any) -> int:
        """Return a hash that changes when a value, or what it holds, is changed."""
        kind = type(value)
        if id(kind) in SCALARS:
            return hash(value)
        if id(value) in self._hashes:
            return self._hashes[id(value)]
        if id(kind) not in self._readers:
            self._readers[id(kind)] = kind, self.snapshots.reader_for(kind)
        read = self._readers[id(kind)][1]
        if read is _identity or self._depth > DEEPEST:
            return id(value)
        self._hashes[id(value)] = NOTHING  # for a cycle
        self._depth += 1
        try:
            found = self._hashes[id(value)] = read(self, value)
        except RuntimeError:  # another thread has changed it meanwhile
            found = NOTHING
        self._depth -= 1
        return found

    def of_container(self, value: Any, kind: Any) -> int:
        """Return the hash of a container's items. Of a large one only both ends count."""
        size = kind.__len__(value)
        if not size or len(self._hashes) > MOST_OBJECTS:
            return size or NOTHING
        if kind is bytearray:
            return hash(bytes(memoryview(value)))
        if kind is dict:
            items = _ends(dict.items(value), size)
            hashes = [hash((self.hash_of(key), self.hash_of(one))) for key, one in items if self._counts(one)]
        else:
            items = _ends(kind.__iter__(value), size)
            if SCALARS.issuperset(map(id, map(type, items))):  # which is common, and much quicker
                hashes = list(map(hash, items))
            else:
                hashes = [self.hash_of(one) for one in items if self._counts(one)]
        if kind in (dict, set, frozenset):
            hashes.sort()
        return hash((size - len(items), *hashes)) if hashes else NOTHING

    def _counts(self, item: object) -> bool:
        """Return whether an item of a container counts as state.

        Loggers and the like do not, but None and an empty container do.
        """
        return (
            item is None or issubclass(type(item), (dict, list, tuple, set)) or self.hash_of(item) != NOTHING
        )

    def of_function(self, function: FunctionType) -> int:
        """Return the hash of a function. The variables of a closure may be an application's whole state."""
        if not self.snapshots.owns_file(function.__code__.co_filename):
            return id(function.__code__)
        held = list(function.__defaults__ or ())
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is not bound yet
                held.append(cell.cell_contents)
        return hash((id(function.__code__), *map(self.hash_of, held)))

    def of_class(self, cls: type) -> int:
        """Return the hash of the attributes of one of the project's classes."""
        is_own, is_mixed = self.snapshots.kind_of(cls)
        if not is_own:
            return id(cls)
        fields = _namespace(cls)
        if is_mixed and any("_pre_setup" in _namespace(base) for base in _mro(cls)):
            fields = {name: field for name, field in fields.items() if name not in RENEWED_BY_DJANGO}
        return self.of_fields(fields, is_mixed=is_mixed)

    def of_fields(self, fields: Mapping[str, Any], *, is_mixed: bool) -> int:
        """Return the hash of an object's fields.

        A base class from another package keeps private fields and descriptors of its own, which are left out.
        """
        hashes = self.hashes(fields)
        if is_mixed:
            hashes = {
                name: own
                for name, own in hashes.items()
                if not name.startswith("_") and own != id(fields.get(name))
            }
        return hash(frozenset(item for item in hashes.items() if item[1] != NOTHING))


class _Instances:
    """Reads the instances of one class: all their fields if it is the project's, and else the followed
    ones."""

    def __init__(
        self, cls: type, container: type | None, *, is_own: bool, is_mixed: bool, is_followed: bool
    ) -> None:
        members = {name: member for base in reversed(_mro(cls)) for name, member in _namespace(base).items()}
        self._container = container
        self._is_own = is_own
        self._is_mixed = is_mixed
        self._is_followed = is_followed
        self._is_row = "_sa_class_manager" in members  # SQLAlchemy fills it from the database as it is read
        self._cached = {name for name, member in members.items() if _is_cached_property(member)}
        self._slots = {
            name: one
            for name, one in members.items()
            if type(one) is MemberDescriptorType and name != "__dict__"
        }
        descriptor = members.get("__dict__")
        self._dict = descriptor if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType) else None

    def read(self, walk: Walk, value: Any) -> int:
        """Return the hash of an instance's attributes and items."""
        if self._is_row:
            return id(value)
        fields = dict(self._dict.__get__(value)) if self._dict else {}
        for name, slot in self._slots.items():
            with suppress(AttributeError):
                fields[name] = slot.__get__(value)
        hashes = []
        if self._is_followed:
            hashes += [walk.hash_of(fields[name]) for name in FOLLOWED if name in fields]
        if self._is_own:
            own = {name: field for name, field in fields.items() if name not in self._cached}
            hashes.append(walk.of_fields(own, is_mixed=self._is_mixed))
        if self._container:
            hashes.append(walk.of_container(value, self._container))
        hashes = [one for one in hashes if one != NOTHING]
        return hash(tuple(hashes)) if hashes else NOTHING


def _is_cached_property(member: object) -> bool:
    return type(member) is cached_property or "cached" in _name(type(member)).lower()


def _ends(items: Iterable[Any], size: int) -> list[Any]:
    if size <= 2 * MOST_ITEMS:
        return list(items)
    rest = iter(items)
    return [*islice(rest, MOST_ITEMS), *deque(rest, MOST_ITEMS)]


def _of_database(connection: Any) -> int:
    """Return a hash of what only this connection sees: a database in memory, or an open transaction."""
    sqlite3 = sys.modules["sqlite3"]
    try:
        changes = sqlite3.Connection.total_changes.__get__(connection)
        is_open = sqlite3.Connection.in_transaction.__get__(connection)
    except sqlite3.Error:  # it is closed
        return NOTHING
    try:
        cursor = sqlite3.Cursor(connection)
        if cursor.execute("PRAGMA database_list").fetchone()[2]:  # the path of its file
            return changes if is_open else NOTHING
        version, pages, page_size = (
            cursor.execute(f"PRAGMA {name}").fetchall()[0][0]
            for name in ("schema_version", "page_count", "page_size")
        )
        cursor.close()
        if not version:
            return NOTHING
        if hasattr(sqlite3.Connection, "serialize") and pages * page_size <= MOST_DATABASE_BYTES:
            return hash(sqlite3.Connection.serialize(connection))  # which a rollback restores
        return hash((version, changes))
    except sqlite3.Error:  # it belongs to another thread
        return changes or NOTHING


def differences(before: Snapshot, after: Snapshot) -> dict[tuple[str, str], int]:
    """Return the variables that differ, each with its earlier hash.

    A module that only one has does not count.
    """
    found = {}
    for module in before.keys() & after.keys():
        then, now = before[module], after[module]
        if then != now:
            names = then.keys() | now.keys()
            if module == "":  # a fixture that was set up or torn down in between has not changed
                names = then.keys() & now.keys()
            for name in names:
                if then.get(name, NOTHING) != now.get(name, NOTHING) and not name.startswith("__"):
                    found[module, name] = then.get(name, NOTHING)
    return found
