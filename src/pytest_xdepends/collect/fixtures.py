"""An item's fixtures: which instance of each wide one it gets, and which of those undo something when they
end.

A fixture that starts a server and stops it again takes its tests' work with it. One that opens a client and
closes it does not. The difference is guessed from the names in its code, and a doubtful teardown counts,
which only costs time.
"""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import pytest

from ..graph.declarations import Test
from ..graph.edges import reach
from ..graph.pairing import comparable
from ..internals.pytest import (
    all_fixture_definitions,
    closest_fixture,
    definitions_of,
    fixture_definitions,
    is_built_in,
    taken_fixtures,
    visible_fixtures,
    xunit_name,
)
from ..shared import spec_of

Definition = pytest.FixtureDef[object]

NODE_TYPES = {"class": pytest.Class, "module": pytest.Module}  # by scope
HANDOFF, LOCK_SLOTS = OWN = ("handoff", "lock_slots")
CLOSING = frozenset({"close", "aclose", "quit", "dispose", "disconnect"})
CLIENT = re.compile(r"(?i)client$|session$|^connect$")


class Instance(NamedTuple):
    """Tests get the same value of a fixture if these are equal."""

    definition: Definition
    node: object  # that it lives on, for a class or module fixture
    variant: tuple[object, ...]


def _parameters(item: Any) -> dict[str, object]:
    return getattr(getattr(item, "callspec", None), "params", {})


def aliases(item: pytest.Item) -> tuple[tuple[str, str], ...]:
    """Return the arguments that another plugin's parameters turn into fixtures, with the fixtures' names."""
    params = _parameters(item)
    if not params:
        return ()
    return tuple(
        pair for found in item.config.hook.pytest_xdepends_fixture_aliases(params=params) for pair in found
    )


def named_by_parameters(item: Any) -> tuple[str, ...]:
    """Return the fixtures that a test's parameters name, which `getfixturevalue` may be asked for."""
    if "request" not in getattr(item, "fixturenames", ()):
        return ()
    values = _parameters(item).values()
    return tuple(value for value in values if type(value) is str and visible_fixtures(item, value))


def late_definitions(item: pytest.Item, steps: Iterable[FunctionType]) -> list[Definition]:
    """Return the fixtures that a test asks for only as it runs, and those that they take."""
    names = [*named_by_parameters(item), *(fixture for _, fixture in aliases(item))]
    names += [name for step in steps for name in parameter_names(step)]
    if "request" in getattr(item, "fixturenames", ()):
        askers = [one.func for one in definitions_of(item) if one.scope == "function"]
        for function in (getattr(item, "function", None), *askers):
            code = getattr(function, "__code__", None)
            if code and "getfixturevalue" in code.co_names:
                names += [constant for constant in code.co_consts if type(constant) is str]
    found: list[Definition] = []
    for name in names:
        definition = closest_fixture(item, name)
        if definition and definition not in found:
            found.append(definition)
            names += definition.argnames
    return found


def local_instances(item: pytest.Item, late: Iterable[Definition] = ()) -> list[Instance]:
    """Return the instances of an item's class and module fixtures."""
    instances = []
    for definition in [*definitions_of(item), *late]:
        if definition.scope in ("class", "module") and not _is_empty_class_setup(definition, item):
            instance = instance_of(definition, item)
            if instance.node:
                instances.append(instance)
    return instances


def own_wide_fixtures(item: pytest.Item) -> set[Definition]:
    """Return those of an item's wide fixtures that are neither pytest's nor shared."""
    wide = [definition for definition in definitions_of(item) if definition.scope != "function"]
    return {definition for definition in wide if not is_built_in(definition) and not spec_of(definition)}


def instance_of(definition: Definition, item: pytest.Item) -> Instance:
    """Return which instance of a fixture an item gets."""
    node = None
    if definition.scope in NODE_TYPES:
        # The outermost, since a nested class gets the instance that is already up.
        node = next((one for one in item.listchain() if isinstance(one, NODE_TYPES[definition.scope])), None)
    return Instance(definition, node, _variant(definition, item))


def fixture_name(definition: Definition) -> str:
    """Return what the user calls it: pytest wraps the xunit functions in fixtures of its own."""
    return xunit_name(definition) or definition.argname


def fixture_title(definition: Definition) -> str:
    return f"fixture {fixture_name(definition)} ({definition.scope} scope)"


def session_variant(item: Any) -> tuple[object, ...]:
    """Return the parameters of an item's session and package fixtures. Changing one rebuilds the fixture."""
    variant = []
    for name in _parameters(item):
        definitions = fixture_definitions(item).get(name)
        if definitions and definitions[-1].scope in ("session", "package"):
            variant.append((definitions[-1], _variant(definitions[-1], item)))
    return tuple(variant)


def _variant(definition: Definition, item: Any) -> tuple[object, ...]:
    """Return the parameter values that tell one instance of a fixture from another.

    A fixture has an instance for each value of its own and its fixtures' parameters.
    """
    params = _parameters(item)
    if not params:
        return ()
    names = [definition.argname, *definition.argnames]
    for name in names:
        for other in fixture_definitions(item).get(name, ()):
            names += [argname for argname in other.argnames if argname not in names]
    try:
        return tuple(comparable(params[name]) for name in names if name in params)
    except (TypeError, RecursionError):  # one instance, for all that we can tell
        return ()


def _is_empty_class_setup(definition: Definition, item: Any) -> bool:
    """Return whether a fixture only stands for unittest's own `setUpClass`, which shares nothing."""
    return xunit_name(definition) == "setUpClass" and all(
        getattr(getattr(item.cls, name), "__module__", "") == "unittest.case"
        for name in ("setUpClass", "tearDownClass")
    )


def parameter_names(function: FunctionType) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def arguments_of(definition: Definition, node: Any) -> Iterator[Definition]:
    """Yield the fixtures that one takes, as a test sees them.

    Its own name means the fixture that it overrides.
    """
    spec = spec_of(definition)
    names = spec.needs if spec else definition.argnames
    for name in names:
        found = list(visible_fixtures(node, name))
        if definition in found:
            del found[found.index(definition) :]
        if found:
            yield found[-1]


def used_fixtures(item: pytest.Item) -> dict[str, Definition]:
    """Return, by name, all fixtures that an item uses, also through others or at run time."""
    every = reach([*taken_fixtures(item), *late_definitions(item, ())], lambda one: arguments_of(one, item))
    return {definition.argname: definition for definition in reversed(every)}


def wide_arguments(definition: pytest.FixtureDef[object]) -> list[str]:
    """Return the names of our fixtures among the arguments of a wide one."""
    if definition.scope == "function":
        return []
    return [name for name in OWN if name in definition.argnames and name != definition.argname]


def has_ours(item: pytest.Item, name: str) -> bool:
    """Return whether a fixture's name means ours for this item.

    The suite may have one of its own by that name.
    """
    definition = closest_fixture(item, name)
    return definition is not None and definition.func.__module__ == "pytest_xdepends.plugin"


def has_wide_reader(session: pytest.Session) -> bool:
    names = {name for definition in all_fixture_definitions(session) for name in wide_arguments(definition)}
    return any(has_ours(item, name) for name in names for item in session.items)


def has_shared_fixture(session: pytest.Session) -> bool:
    return any(map(spec_of, all_fixture_definitions(session)))


def torn_down(test: Test) -> dict[Hashable, str]:
    """Return, with their names, a test's instances of ordinary wide fixtures that undo something."""
    found: dict[Hashable, str] = {}
    for definition in sorted(own_wide_fixtures(test.item), key=fixture_name):
        if undoes_something(definition) and "site-packages" not in inspect.getfile(
            inspect.unwrap(definition.func)
        ):
            found[instance_of(definition, test.item)] = f"fixture {fixture_name(definition)}"
    return found


def undoes_something(definition: Definition) -> bool:
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    return code is not None and _undoes_something(code)


@cache
def _undoes_something(code: CodeType) -> bool:
    """Return whether a fixture's code has a teardown that does more than close a client."""
    if "addfinalizer" in code.co_names:
        return CLOSING.isdisjoint(code.co_names)
    instructions = list(dis.get_instructions(code))
    operations = [one.opname for one in instructions]
    if "YIELD_VALUE" not in operations:
        return False
    teardown = instructions[operations.index("YIELD_VALUE") :]
    if any(one.opcode in dis.hasname and one.argval not in CLOSING for one in teardown):
        return True
    return "WITH_EXCEPT_START" in operations and not any(map(CLIENT.search, code.co_names))
