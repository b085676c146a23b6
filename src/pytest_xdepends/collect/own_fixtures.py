"""The fixtures that need a plan even where no test has a mark: shared ones, and wide ones that take our
`handoff`, which pytest alone would refuse them."""

from __future__ import annotations

import pytest

from ..internals.pytest import all_fixture_definitions, visible_fixtures
from ..shared import recipe_of

FIXTURE = "handoff"


def is_wide_reader(definition: pytest.FixtureDef[object]) -> bool:
    return definition.scope != "function" and FIXTURE in definition.argnames and definition.argname != FIXTURE


def has_our_handoff(item: pytest.Item) -> bool:
    """False where the suite has put a fixture of its own in its place."""
    closest = visible_fixtures(item, FIXTURE)[-1:]
    return any(definition.func.__module__ == "pytest_xdepends.plugin" for definition in closest)


def has_wide_reader(session: pytest.Session) -> bool:
    if not any(map(is_wide_reader, all_fixture_definitions(session))):
        return False
    return any(map(has_our_handoff, session.items))


def has_shared_fixture(session: pytest.Session) -> bool:
    return any(map(recipe_of, all_fixture_definitions(session)))
