"""An item's wide fixtures, and which instance of each it gets."""

from __future__ import annotations

from typing import Any, NamedTuple

import pytest

from ...core.linking.pairing import comparable
from ...pytest_internals import fixture_definitions
from ...shared import recipe_of

Definition = pytest.FixtureDef[object]


class Instance(NamedTuple):
    """Tests get the same value of a fixture if these are equal."""

    definition: Definition
    node: object  # that it lives on, for a class or module fixture
    variant: tuple[object, ...]


def local_instances(item: pytest.Item) -> list[Instance]:
    """The instances of an item's class and module fixtures."""
    return [
        instance
        for definitions in fixture_definitions(item).values()
        for definition in definitions
        if definition.scope in ("class", "module")
        and not _is_empty_class_setup(definition, item)
        and (instance := instance_of(definition, item)).node
    ]


def has_own_wide_fixture(item: pytest.Item) -> bool:
    """Whether an item uses a wide fixture that is neither pytest's nor shared."""
    return any(
        definition.scope != "function"
        and not definition.func.__module__.startswith("_pytest.")
        and not recipe_of(definition)
        for definitions in fixture_definitions(item).values()
        for definition in definitions
    )


def instance_of(definition: Definition, item: pytest.Item) -> Instance:
    kind = {"class": pytest.Class, "module": pytest.Module}.get(definition.scope)
    # The outermost, since a nested class gets the instance that is already up.
    node = kind and next((node for node in item.listchain() if isinstance(node, kind)), None)
    return Instance(definition, node, _variant(definition, item))


def fixture_name(definition: Definition) -> str:
    """What the user calls it: pytest wraps the xunit functions in fixtures of its own."""
    names = ("setUpClass", "setup_class", "setup_module")
    return next((name for name in names if f"_{name}_fixture" in definition.argname), definition.argname)


def fixture_title(definition: Definition) -> str:
    return f"fixture {fixture_name(definition)} ({definition.scope} scope)"


def session_variant(item: Any) -> tuple[object, ...]:
    """The parameters of an item's session and package fixtures. Changing one rebuilds the fixture."""
    params = getattr(getattr(item, "callspec", None), "params", ())
    definitions = (found[-1] for name in params if (found := fixture_definitions(item).get(name)))
    return tuple((one, _variant(one, item)) for one in definitions if one.scope in ("session", "package"))


def _variant(definition: Definition, item: Any) -> tuple[object, ...]:
    """A fixture has an instance for each value of its own and its fixtures' parameters."""
    params = getattr(getattr(item, "callspec", None), "params", None)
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
    return definition.argname.startswith("_unittest_setUpClass") and all(
        getattr(getattr(item.cls, name), "__module__", "") == "unittest.case"
        for name in ("setUpClass", "tearDownClass")
    )
