"""An item's fixtures, and which instance of each wide one it gets."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType
from typing import Any, NamedTuple

import pytest

from ..compat import pytest_cases
from ..compat.lazy_fixtures import lazy_names
from ..core.linking.pairing import comparable
from ..internals.pytest import (
    closest_fixture,
    definitions_of,
    fixture_definitions,
    is_built_in,
    visible_fixtures,
    xunit_name,
)
from ..shared import recipe_of
from .code import class_member, parameter_names

Definition = pytest.FixtureDef[object]

NODE_TYPES = {"class": pytest.Class, "module": pytest.Module}  # by scope
SETUPS = (
    "setup_function",
    "teardown_function",
    "setup_method",
    "teardown_method",
    "setUp",
    "tearDown",
    "asyncSetUp",
)


class Instance(NamedTuple):
    """Tests get the same value of a fixture if these are equal."""

    definition: Definition
    node: object  # that it lives on, for a class or module fixture
    variant: tuple[object, ...]


def setups(item: Any) -> list[object]:
    """The xunit functions that run around a test."""
    cls = getattr(item, "cls", None)
    if cls is None:
        namespace = vars(item.getparent(pytest.Module).obj)
        found = [namespace.get(name) for name in SETUPS]
    else:
        found = [class_member(cls, name) for name in SETUPS]
    return [function for function in found if type(function) is FunctionType]


def _parameters(item: Any) -> dict[str, object]:
    return getattr(getattr(item, "callspec", None), "params", {})


def aliases(item: pytest.Item) -> tuple[tuple[str, str], ...]:
    """The arguments and fixtures that a plugin's parameter makes stand for a fixture, each with its name."""
    params = _parameters(item)
    lazy = [(name, fixture) for name, value in params.items() for fixture in lazy_names(value)]
    return (*lazy, *pytest_cases.chosen_fixtures(params))


def named_by_parameters(item: Any) -> tuple[str, ...]:
    """The fixtures that `getfixturevalue` is likely to be asked for, where its argument is not plain."""
    if "request" not in getattr(item, "fixturenames", ()):
        return ()
    values = _parameters(item).values()
    return tuple(value for value in values if type(value) is str and visible_fixtures(item, value))


def late_definitions(item: pytest.Item, steps: Iterable[FunctionType]) -> list[Definition]:
    """The fixtures that a test asks for only as it runs, and those that they take."""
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
    """The instances of an item's class and module fixtures."""
    instances = []
    for definition in [*definitions_of(item), *late]:
        if definition.scope in ("class", "module") and not _is_empty_class_setup(definition, item):
            instance = instance_of(definition, item)
            if instance.node:
                instances.append(instance)
    return instances


def own_wide_fixtures(item: pytest.Item) -> set[Definition]:
    """Those of an item's wide fixtures that are neither pytest's nor shared."""
    wide = [definition for definition in definitions_of(item) if definition.scope != "function"]
    return {definition for definition in wide if not is_built_in(definition) and not recipe_of(definition)}


def instance_of(definition: Definition, item: pytest.Item) -> Instance:
    node = None
    if definition.scope in NODE_TYPES:
        # The outermost, since a nested class gets the instance that is already up.
        node = next((one for one in item.listchain() if isinstance(one, NODE_TYPES[definition.scope])), None)
    return Instance(definition, node, _variant(definition, item))


def fixture_name(definition: Definition) -> str:
    """What the user calls it: pytest wraps the xunit functions in fixtures of its own."""
    return xunit_name(definition) or definition.argname


def fixture_title(definition: Definition) -> str:
    return f"fixture {fixture_name(definition)} ({definition.scope} scope)"


def session_variant(item: Any) -> tuple[object, ...]:
    """The parameters of an item's session and package fixtures. Changing one rebuilds the fixture."""
    variant = []
    for name in _parameters(item):
        definitions = fixture_definitions(item).get(name)
        if definitions and definitions[-1].scope in ("session", "package"):
            variant.append((definitions[-1], _variant(definitions[-1], item)))
    return tuple(variant)


def _variant(definition: Definition, item: Any) -> tuple[object, ...]:
    """A fixture has an instance for each value of its own and its fixtures' parameters."""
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
    """Every TestCase has a `setUpClass`, but unittest's own shares nothing."""
    return xunit_name(definition) == "setUpClass" and all(
        getattr(getattr(item.cls, name), "__module__", "") == "unittest.case"
        for name in ("setUpClass", "tearDownClass")
    )
