"""Which services a test needs: the shared fixtures that it uses, each with the parameters that it gets.

What stays true: a service's key is the same in every process that has collected the suite. A service is kept
only if its parameters can be written as text, and then its key stands for the same values in every run.
"""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date
from enum import Enum
from hashlib import sha256
from numbers import Number
from pathlib import PurePath
from uuid import UUID

import pytest

from ..graph.declarations import Declaration, Location, Place, SharedInstance
from ..graph.edges import reach
from ..graph.marks import AddressOf, read_arguments
from ..graph.pairing import Keys
from ..internals.pytest import (
    add_shared_arguments,
    all_fixture_definitions,
    closest_fixture,
    is_built_in,
    is_skipped_by_mark,
    taken_fixtures,
)
from ..paths import relative
from ..shared import SharedSpec, spec_of
from .fixtures import Definition, arguments_of, late_definitions, undoes_something

LONGEST_LABEL = 40  # characters of a service's parameters


def fixture_keys(session: pytest.Session) -> dict[Definition, str]:
    """Return, for each shared fixture, its name and its place.

    One that several modules import has one key.
    """
    copies: dict[tuple[int, str], list[Definition]] = defaultdict(list)
    for definition in all_fixture_definitions(session):
        if spec := spec_of(definition):
            copies[id(spec), definition.argname].append(definition)
    keys = {}
    for definitions in copies.values():
        function = inspect.unwrap(definitions[0].func)
        place = relative(function.__code__.co_filename, session.config.rootpath)
        if place.startswith("..") or "site-packages" in place:
            place = function.__module__
        if "." in function.__qualname__:  # from a factory, which may make others of this name
            place += f" for {min(one.baseid for one in definitions) or '.'}"
        keys.update(dict.fromkeys(definitions, f"{definitions[0].argname}@{place.replace('@', '%40')}"))
    return keys


def reveal_shared_arguments(metafunc: pytest.Metafunc) -> None:
    """Let pytest see the shared fixtures that shared fixtures take, so that their parameters apply."""
    for name in metafunc.fixturenames:  # which grows
        definition = closest_fixture(metafunc.definition, name)
        if definition and spec_of(definition):
            shared = filter(spec_of, arguments_of(definition, metafunc.definition))
            add_shared_arguments(metafunc, definition, [one.argname for one in shared])


class ServiceReader:
    """Finds the services that each item needs."""

    def __init__(self, session: pytest.Session, address_of: AddressOf) -> None:
        self._root = session.config.rootpath
        self._address_of = address_of
        self._session = session
        self._keys = fixture_keys(session)
        self._declarations: dict[str, Declaration] = {}
        self._instances: dict[Hashable, SharedInstance] = {}
        self._values = Keys()
        self._labels: set[str] = set()

    def read(self, item: pytest.Item) -> list[SharedInstance]:
        """Return the services of an item, each after those that it needs."""
        used = taken_fixtures(item)
        for definition in late_definitions(item, ()):
            spec = spec_of(definition)
            # One that is asked for at run time needs no plan, unless it has prerequisites or locks.
            if spec and spec.arguments:
                used.append(definition)
        seen: dict[Definition, list[SharedInstance]] = {}
        found = {one.key: one for definition in used for one in self._closure(definition, item, seen)}
        if any(one.is_eager for one in found.values()) and is_skipped_by_mark(item):
            return [one._replace(is_eager=False) for one in found.values()]
        return list(found.values())

    def _closure(
        self, definition: Definition, item: pytest.Item, seen: dict[Definition, list[SharedInstance]]
    ) -> list[SharedInstance]:
        """Return the services that a fixture is or is built on, each after those that it needs."""
        if definition not in seen:
            seen[definition] = []  # pytest reports fixtures that take each other
            by_key = {}
            for argument in arguments_of(definition, item):
                by_key.update({one.key: one for one in self._closure(argument, item, seen)})
            needs = list(by_key.values())
            if spec := spec_of(definition):
                needs.append(self._instance(definition, spec, item, needs))
            seen[definition] = needs
        return seen[definition]

    def _instance(
        self, definition: Definition, spec: SharedSpec, item: pytest.Item, needs: list[SharedInstance]
    ) -> SharedInstance:
        """Return the service that a shared fixture is with this item's parameters."""
        if definition not in self._keys:  # its file has been collected since
            self._keys = fixture_keys(self._session)
        fixture = self._keys[definition]
        params: Mapping[str, object] = getattr(getattr(item, "callspec", None), "params", {})
        names = dict.fromkeys([*(one.name for one in needs), definition.argname])
        values = [params[name] for name in names if name in params]
        text = _exact_text(values)
        identity = (fixture, *map(self._values.of_value, values), *map(type, values), text)
        if identity not in self._instances:
            declaration = self._declaration(definition, spec, item, needs)
            session_fixtures = _session_fixtures(definition, item)
            obstacle = self._why_not_kept(definition, item, text) if spec.is_kept else ""
            if obstacle and self._session.config.getoption("depends_keep"):
                warning = f"{definition.argname} cannot be kept, since {obstacle}"
                declaration.warnings = tuple(dict.fromkeys([*declaration.warnings, warning]))
            self._instances[identity] = SharedInstance(
                key=self._key(fixture, values, text, item),
                fixture=fixture,
                name=definition.argname,
                needs=[one.key for one in needs],
                declaration=declaration,
                is_eager=spec.is_eager,
                is_kept=spec.is_kept and not obstacle and all(one.is_kept for one in needs),
                definition=_definition_digest(spec),
                session_fixtures=[f"{one.argname}@{one.baseid}" for one in session_fixtures],
            )
        return self._instances[identity]

    def _why_not_kept(self, definition: Definition, item: pytest.Item, exact_text: str | None) -> str:
        """Return why a fixture with `keep=True` cannot be kept, or else ""."""
        if exact_text is None:
            return "its parameter is not plain data"
        names = inspect.unwrap(definition.func).__code__.co_names
        if ("breakpoint" in names or "set_trace" in names) and not hasattr(item.config, "workerinput"):
            return "it has a breakpoint, which needs the terminal"
        # Each keeper would set such a fixture up for itself.
        for fixture in filter(undoes_something, _session_fixtures(definition, item)):
            for other in self._keys:
                if self._keys[other] != self._keys[definition] and fixture in _session_fixtures(other, item):
                    return (
                        f"{other.argname} is built on the session fixture {fixture.argname} too."
                        " Make that a shared fixture with keep=True"
                    )
        return ""

    def _key(self, fixture: str, values: list[object], exact: str | None, item: pytest.Item) -> str:
        """Return a new service's key: its name, its parameters, its place and a digest."""
        if not values:
            return fixture
        name, _, place = fixture.rpartition("@")
        texts = [value if isinstance(value, str) else _as_text(value) for value in values]
        label = "-".join(text or item.name for text in texts)
        if len(label) > LONGEST_LABEL:
            label = f"{label[:LONGEST_LABEL]}~{_digest(label)[:8]}"
        while f"{name}[{label}]@{place}" in self._labels:
            label += "'"
        self._labels.add(f"{name}[{label}]@{place}")
        return f"{name}[{label}]@{place}#{_digest(exact or '')}"

    def _declaration(
        self, definition: Definition, spec: SharedSpec, item: pytest.Item, needs: list[SharedInstance]
    ) -> Declaration:
        """Return a shared fixture's own `on=` and `lock=`, with the warnings about it."""
        if self._keys[definition] in self._declarations:
            return self._declarations[self._keys[definition]]
        code = inspect.unwrap(spec.function).__code__
        file, name = relative(code.co_filename, self._root), definition.argname
        declaration = Declaration(Location(file, code.co_firstlineno))
        declaration.place = Place(file, file)
        declaration.lock_holder = name
        self._declarations[self._keys[definition]] = declaration
        read_arguments(declaration, (), dict(spec.arguments), self._address_of)
        unkept = [one.name for one in needs if not one.is_kept]
        if spec.is_kept and unkept:
            declaration.warnings += (f"{name} cannot be kept, unless {unkept[0]} has keep=True too",)
        for other in _foreign_async_fixtures(definition, item):
            declaration.warnings += (
                f"the shared fixture {name} is built on the async fixture {other}, whose event loop"
                " turns only while its worker runs an async test, so other workers may wait in vain."
                f" Make {other} a shared fixture, which gets a loop of its own.",
            )
        return declaration


def _session_fixtures(definition: Definition, item: pytest.Item) -> list[Definition]:
    """Return the ordinary fixtures that a shared one is built on, other than pytest's own."""

    def ordinary_arguments(one: Definition) -> list[Definition]:
        return [other for other in arguments_of(one, item) if not spec_of(other)]

    found = reach(ordinary_arguments(definition), ordinary_arguments)
    return [one for one in found if one.scope == "session" and not is_built_in(one)]


def _foreign_async_fixtures(definition: Definition, item: pytest.Item) -> Iterator[str]:
    """Yield the names of the ordinary async fixtures that a shared one is built on."""
    todo = [definition]
    for one in todo:
        for other in arguments_of(one, item):
            if other not in todo and not spec_of(other):
                todo.append(other)
                function = inspect.unwrap(other.func)
                if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
                    yield other.argname


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def _definition_digest(spec: SharedSpec) -> str:
    """Return a digest of a kept fixture's own code, which counts whatever `watch=` says."""
    if spec.watch is None:
        return ""
    source = ""
    if spec.watch:
        with suppress(OSError):  # it has no file
            source = inspect.getsource(spec.function)
    return _digest(repr((spec.watch, source)))


def _exact_text(value: object, depth: int = 8) -> str | None:
    """Return a text that differs for values of other types or contents, in any process.

    None if there is none.
    """
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    parts: list[object]
    if value is None or isinstance(value, (Enum, str, bytes, Number, PurePath, date, UUID, re.Pattern)):
        return f"{kind} {value!r}"
    if inspect.isclass(value) or inspect.isfunction(value):
        return None if "<" in value.__qualname__ else f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, (list, tuple, set, frozenset)):
        parts = list(value)
    elif is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in fields(value)]
    elif hasattr(value, "__dict__") and not (callable(value) or inspect.ismodule(value)):
        parts = list(vars(value).items())
    else:
        return None
    texts = []
    for part in parts:
        text = _exact_text(part, depth - 1) if depth else None
        if text is None:
            return None
        texts.append(text)
    if isinstance(value, (set, frozenset, dict)):
        texts.sort()
    return f"{kind}({', '.join(texts)})"


def _as_text(value: object, depth: int = 4) -> str | None:
    """Return a short text for a label. None for a value whose text might differ between processes."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, (str, bytes, int, float, PurePath)):
        return repr(value)
    kind = ""
    if is_dataclass(value):
        kind = type(value).__name__
        parts = [getattr(value, field.name, None) for field in fields(value)]
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, (list, tuple)):
        parts = list(value)
    else:
        return None
    texts = [_as_text(part, depth - 1) if depth else None for part in parts]
    if None in texts:
        return None
    return f"{kind}({','.join(map(str, texts))})"
