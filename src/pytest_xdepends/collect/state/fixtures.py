"""The state in the process that a test can be seen to use: wide fixtures and module variables."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import pytest

from ...core.declarations import Test
from ...core.linking.pairing import comparable
from ...core.planning.ties import FIXTURE, State
from ...pytest_internals import fixture_definitions

STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]
NOTHING: frozenset[str] = frozenset()
WIDE_SCOPES = ("class", "module")
Definition = pytest.FixtureDef[object]


def imports_dependency(namespace: Mapping[str, object]) -> set[str]:
    """The names under which a module has pytest-dependency or its run-time `depends`."""
    package = sys.modules.get("pytest_dependency")
    wanted = (package, getattr(package, "depends", package))
    return (
        {name for name, value in namespace.items() if any(value is one for one in wanted)}
        if package
        else set()
    )


def wide_fixtures(item: pytest.Item) -> list[tuple[Definition, pytest.Collector]]:
    """The class- and module-scoped fixtures of an item, each with the node that it lives on."""
    found = []
    for definitions in fixture_definitions(item).values():
        for definition in definitions:
            if definition.scope in WIDE_SCOPES and not _is_empty_class_setup(definition, item):
                kind: Any = pytest.Class if definition.scope == "class" else pytest.Module
                # The outermost, since a nested class gets the instance that is already up.
                if node := next((node for node in item.listchain() if isinstance(node, kind)), None):
                    found.append((definition, node))
    return found


def fixture_name(definition: Definition) -> str:
    """What the user calls it: pytest wraps the xunit functions in fixtures of its own."""
    xunit = [
        name
        for name in ("setUpClass", "setup_class", "setup_module")
        if f"_{name}_fixture" in definition.argname
    ]
    return xunit[0] if xunit else definition.argname


def variant(definition: Definition, item: Any) -> tuple[object, ...]:
    """Which instance: a fixture has one for each value of its own and its fixtures' parameters."""
    params = getattr(getattr(item, "callspec", None), "params", None)
    if not params:
        return ()
    names = [definition.argname, *definition.argnames]
    for name in names:
        for other in fixture_definitions(item).get(name, ()):
            names += [argname for argname in other.argnames if argname not in names]
    try:
        return tuple(comparable(params[name]) for name in names if name in params)
    except TypeError:  # one instance, for all that we can tell
        return ()


def session_variant(item: Any) -> tuple[object, ...]:
    """The parameters of an item's session and package fixtures. Changing one rebuilds the fixture."""
    params = getattr(getattr(item, "callspec", None), "params", ())
    definitions = (found[-1] for name in params if (found := fixture_definitions(item).get(name)))
    return tuple((one, variant(one, item)) for one in definitions if one.scope in ("session", "package"))


def _is_empty_class_setup(definition: Definition, item: Any) -> bool:
    """Every TestCase has a `setUpClass`, but unittest's own shares nothing."""
    return definition.argname.startswith("_unittest_setUpClass") and all(
        getattr(item.cls, name).__module__ == "unittest.case" for name in ("setUpClass", "tearDownClass")
    )


def _codes(code: CodeType) -> list[CodeType]:
    codes = [code]
    for outer in codes:
        for constant in outer.co_consts:
            if type(constant) is CodeType:
                codes.append(constant)
    return codes


def _is_shared_container(name: str, value: object) -> bool:
    if not issubclass(type(value), (dict, list, set)) or name.startswith(("__", "@")) or name == "pytestmark":
        return False
    return not (name.isupper() and value)  # filled and in capitals: a constant


class StateFinder:
    def __init__(self) -> None:
        self.fixtures: dict[int, list[tuple[Definition, pytest.Collector]]] = {}  # by the id of the item
        self._containers: dict[int, set[str]] = {}
        self._dependency_names: dict[int, set[str]] = {}

    def __call__(self, tests: Sequence[Test]) -> Iterator[tuple[int, State]]:
        functions = [self._unwrapped(test.function) for test in tests]
        distinct = dict.fromkeys(filter(None, functions))
        assigned: dict[int, set[str]] = {}  # by module
        for function in distinct:
            if names := self._assigned(function):
                assigned.setdefault(id(function.__globals__), set()).update(names)
        variables = {one: states for one in distinct if (states := self._variables(one, assigned))}
        for index, test in enumerate(tests):
            item: Any = test.item
            for state in variables.get(functions[index], ()):
                yield index, state
            fixtures = wide_fixtures(item)
            if fixtures:
                self.fixtures[id(item)] = fixtures
            for definition, node in fixtures:
                key = (definition, node, variant(definition, item))
                yield index, State(key, f"{FIXTURE}{fixture_name(definition)} ({definition.scope} scope)")
        if "pytest_dependency" in sys.modules:
            # What its `depends()` names is known only at run time, so the whole file keeps its serial order.
            files = {
                test.place.file
                for test, function in zip(tests, functions, strict=True)
                if self._calls_dependency(test.item, function)
            }
            for index, test in enumerate(tests):
                if test.place.file in files:
                    yield index, State(test.place.file, "pytest_dependency.depends()", unconditional=True)

    @staticmethod
    def _unwrapped(function: Any) -> Any:
        function = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
        function = getattr(function, "__func__", function)
        return function if inspect.isfunction(function) else None

    @staticmethod
    def _assigned(function: Any) -> set[str]:
        names: set[str] = set()
        for code in _codes(function.__code__):
            if code.co_names and STORE_GLOBAL in code.co_code[::2]:  # disassembling is slow
                names.update(
                    step.argval for step in dis.get_instructions(code) if step.opcode == STORE_GLOBAL
                )
        return names

    def _variables(self, function: Any, assigned: dict[int, set[str]]) -> list[State]:
        namespace = function.__globals__
        module = id(namespace)
        if module not in self._containers:
            self._containers[module] = {
                name for name, value in namespace.items() if _is_shared_container(name, value)
            }
        containers, rebound = self._containers[module], assigned.get(module, NOTHING)
        if not (containers or rebound):
            return []
        named = {
            step.argval
            for code in _codes(function.__code__)
            if not (containers.isdisjoint(code.co_names) and rebound.isdisjoint(code.co_names))
            for step in dis.get_instructions(code)
            if step.opname.endswith("_GLOBAL")
        }
        writes = self._assigned(function) if named & rebound else ()
        # A container is known by its identity, since other modules may import it.
        return [
            State(id(namespace[name]), f"module variable {name}") for name in sorted(named & containers)
        ] + [
            State((module, name), f"module variable {name}", name in writes)
            for name in sorted(named & rebound)
        ]

    def _calls_dependency(self, item: Any, function: Any) -> bool:
        if function and (
            self._dependency_in(function.__globals__) or "pytest_dependency" in function.__code__.co_names
        ):
            return True
        for definitions in fixture_definitions(item).values():
            for definition in definitions:
                fixture = self._unwrapped(definition.func)
                if fixture and self._dependency_in(fixture.__globals__).intersection(
                    fixture.__code__.co_names
                ):
                    return True
        return False

    def _dependency_in(self, namespace: Mapping[str, object]) -> set[str]:
        if id(namespace) not in self._dependency_names:
            self._dependency_names[id(namespace)] = imports_dependency(namespace)
        return self._dependency_names[id(namespace)]
