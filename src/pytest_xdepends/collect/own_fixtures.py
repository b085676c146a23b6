"""The fixtures that need a plan even where no test has a mark: shared ones, and wide ones that take our
`handoff` or `lock_slots`, which pytest alone would refuse them."""

from __future__ import annotations

import pytest

from ..internals.pytest import all_fixture_definitions, closest_fixture
from ..shared import recipe_of

HANDOFF, LOCK_SLOTS = OWN = ("handoff", "lock_slots")


def wide_arguments(definition: pytest.FixtureDef[object]) -> list[str]:
    """The names of our fixtures among the arguments of a wide one."""
    if definition.scope == "function":
        return []
    return [name for name in OWN if name in definition.argnames and name != definition.argname]


def has_ours(item: pytest.Item, name: str) -> bool:
    """False where the suite has put a fixture of its own in its place."""
    definition = closest_fixture(item, name)
    return definition is not None and definition.func.__module__ == "pytest_xdepends.plugin"


def has_wide_reader(session: pytest.Session) -> bool:
    names = {name for definition in all_fixture_definitions(session) for name in wide_arguments(definition)}
    return any(has_ours(item, name) for name in names for item in session.items)


def has_shared_fixture(session: pytest.Session) -> bool:
    return any(map(recipe_of, all_fixture_definitions(session)))
