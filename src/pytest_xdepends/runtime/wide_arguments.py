"""Giving `handoff` and `lock_slots` to fixtures wider than a function, which pytest would refuse them.

Such a fixture is made to hide the argument from pytest, and gets it from us when it is called. Where a suite
has a fixture of its own by one of these names, all is left to pytest.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import pytest

from ..collect.own_fixtures import has_ours, wide_arguments
from ..internals.pytest import all_fixture_definitions, given_arguments, set_argument_names

Source = Callable[[pytest.FixtureRequest], object]


class WideArguments:
    def __init__(self, session: pytest.Session, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._takers = {one: one.argnames for one in all_fixture_definitions(session) if wide_arguments(one)}
        self._hidden: set[str] = set()
        if self._takers:
            session.config.pluginmanager.register(self)

    def begin(self, item: pytest.Item) -> None:
        if not self._takers:
            return
        hidden = {name for name in self._sources if has_ours(item, name)}
        if hidden != self._hidden:
            self._hidden = hidden
            for definition, names in self._takers.items():
                set_argument_names(definition, tuple(name for name in names if name not in hidden))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        names = self._hidden.intersection(self._takers.get(fixturedef, ()))
        if not names:
            return (yield)
        with given_arguments(fixturedef, {name: self._sources[name](request) for name in names}):
            return (yield)


def as_lock_slots(slots: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """A number for one slot, and a tuple for several."""
    return {lock: own[0] if len(own) == 1 else tuple(own) for lock, own in slots.items()}
