"""Setting up the autouse session fixtures on a worker that has to wait for its first test.

Under stock xdist every worker sets them up at the start of the run, and suites rely on that. One that
empties an output folder would otherwise do so after other workers have written to it.

What stays true: a waiting worker sets a fixture up only once a test has begun to, on another worker. So
whatever skips the tests, a mark, a hook or an earlier fixture, holds for it too.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from ..collect.fixtures import OWN, arguments_of
from ..graph.edges import reach
from ..graph.plan import Plan
from ..internals.pytest import (
    autouse_names,
    closest_fixture,
    is_skipped_by_mark,
    request_outside_test,
    requesting_item,
)
from ..shared import spec_of
from .interrupts import FAILURES
from .messages import Connection, SessionFixtureBegan


class SessionStart:
    """The plugin that tells of such a fixture's setup, and repeats it on a waiting worker."""

    def __init__(
        self, config: pytest.Config, plan: Plan, items: Sequence[pytest.Item], connection: Connection
    ) -> None:
        self._plan = plan
        self._items = items
        self._connection = connection
        self._has_failed = False
        config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "session" and fixturedef.argname in autouse_names(requesting_item(request)):
            if self._is_the_same_for_all(fixturedef):
                self._connection.tell(SessionFixtureBegan(fixturedef.argname))
        return (yield)

    def _is_the_same_for_all(self, definition: pytest.FixtureDef[object]) -> bool:
        """Return whether every test would get one and the same instance of a session fixture."""
        samples = list({item.parent: item for item in self._items}.values())
        for item in samples:
            if (
                not isinstance(item, pytest.Function)
                or closest_fixture(item, definition.argname) is not definition
            ):
                return False
        params = getattr(getattr(samples[0], "callspec", None), "params", {})
        for one in reach([definition], lambda one: arguments_of(one, samples[0])):
            if one.params or one.argname in params or one.argname in OWN or spec_of(one):
                return False
        return True

    def unlocked_item(self) -> pytest.Item | None:
        """Return a test that would set those fixtures up without holding any lock."""
        for planned, item in zip(self._plan.tests, self._items, strict=True):
            if not (planned.locks or planned.alone or planned.block or is_skipped_by_mark(item)):
                return item
        return None

    def set_up(self, names: Sequence[str], item: pytest.Item) -> None:
        """Set up the fixtures with these names.

        pytest keeps an error for the first test, which reports it.
        """
        for name in names:
            definition = closest_fixture(item, name)
            if definition is None or self._has_failed:
                return
            try:
                request_outside_test(item, definition, as_argument=True).getfixturevalue(name)
            except FAILURES:
                self._has_failed = True
