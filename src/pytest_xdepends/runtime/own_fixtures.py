"""Our fixtures `handoff` and `lock_slots`, for tests and for wide fixtures.

pytest would refuse them to a wide fixture. So such a fixture is made to hide the argument from pytest, and
gets it from us when it is called. Where a suite has a fixture of its own by one of these names, all is left
to pytest.

A wide fixture serves many tests, and any of them may be the first. So it sees only what was written
upstream of them all, which is the same in every schedule, and it cannot write.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import pytest

from ..collect.fixtures import HANDOFF, has_ours, instance_of, wide_arguments
from ..handoff import Handoff, HandoffError
from ..internals.pytest import (
    all_fixture_definitions,
    definition_of,
    definitions_of,
    given_arguments,
    set_argument_names,
)
from .interrupts import FORKED
from .messages import Connection, Forget, ListKeys, Read, Write

# By key: the writers and values that a reader sees, and those with the hidden ones too.
Fetched = dict[str, list[list[tuple[str, str]]]]
Source = Callable[[pytest.FixtureRequest], object]


class HandoffClient:
    """Reads and writes the run's `handoff` values, for one test or one wide fixture."""

    def __init__(
        self, connection: Connection, test: int, readers: Sequence[int] = (), fixture: str = ""
    ) -> None:
        if fixture:
            self.upstream = f"upstream of all the users of the fixture {fixture}"
        else:
            self.upstream = "upstream"
        self.has_written = False
        self._connection = connection
        self._test = test
        self._readers = readers
        self._fixture = fixture
        self._process = os.getpid()
        self.fetched: Fetched | None = None

    def fetch_all(self) -> Fetched:
        """Read every value now, for a fork or a keeper, which cannot ask for them."""
        self.fetched = {
            key: [self.read(key, hidden_too) for hidden_too in (False, True)] for key in self.keys()
        }
        return self.fetched

    def write(self, key: str, text: str | None) -> None:
        """Send the run a key's value as JSON text. None deletes the key."""
        __tracebackhide__ = True
        if self._fixture:
            raise HandoffError(
                f"the fixture {self._fixture} outlives its tests, so it can only read handoff."
                " To give its own value to every worker, use @pytest_xdepends.shared_fixture."
            )
        if os.getpid() != self._process:
            raise HandoffError(f"handoff cannot be written {FORKED}")
        self.has_written = True
        self._connection.tell(Write(self._test, str.__str__(key), text))

    def read(self, key: str, hidden_too: bool) -> list[tuple[str, str]]:
        """Return the values of a key that this test can see, each with the test that wrote it."""
        __tracebackhide__ = True
        if self.fetched is not None:
            return self.fetched[key][hidden_too] if key in self.fetched else []
        found: list[tuple[str, str]] = self._connection.ask(
            Read(self._test, str.__str__(key), hidden_too, self._readers)
        )
        return found

    def keys(self) -> list[str]:
        """Return the keys that this test can see."""
        if self.fetched is not None:
            return sorted(self.fetched)
        keys: list[str] = self._connection.ask(ListKeys(self._test))
        if self._readers:
            return [key for key in keys if self.read(key, hidden_too=False)]
        return keys


class HandoffClients:
    """The plugin that gives each test, and each wide fixture that takes `handoff`, its client."""

    def __init__(self, session: pytest.Session, items: Sequence[pytest.Item], connection: Connection) -> None:
        self._items = items
        self._connection = connection
        self._test: int | None = None
        self._own: HandoffClient | None = None
        self._users: dict[object, list[int]] = {}  # by instance of a wide fixture
        readers = {one for one in all_fixture_definitions(session) if HANDOFF in wide_arguments(one)}
        if readers:
            for test, item in enumerate(items):
                for definition in readers.intersection(definitions_of(item)):
                    self._users.setdefault(instance_of(definition, item), []).append(test)
        session.config.pluginmanager.register(self, "xdepends-handoff")

    def begin(self, test: int) -> None:
        self._test = test
        self._own = HandoffClient(self._connection, test)

    def end(self) -> None:
        self._test = None
        self._own = None

    def for_test(self) -> HandoffClient | None:
        return self._own

    def start_clean(self) -> None:
        if self._test is not None and self._own and self._own.has_written:
            self._connection.tell(Forget(self._test))

    def for_wide_fixture(self, request: pytest.FixtureRequest) -> Handoff:
        """Return a read-only `handoff` with the values that all users of a wide fixture see."""
        if self._test is None:  # for an eager service, which is set up between two tests
            return Handoff()
        definition = definition_of(request)
        users = self._users.get(instance_of(definition, self._items[self._test]), [])
        return Handoff(HandoffClient(self._connection, self._test, [self._test, *users], definition.argname))


class WideArguments:
    """The plugin that passes `handoff` and `lock_slots` to wide fixtures."""

    def __init__(self, session: pytest.Session, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._takers = {one: one.argnames for one in all_fixture_definitions(session) if wide_arguments(one)}
        self._hidden: set[str] = set()
        if self._takers:
            session.config.pluginmanager.register(self)

    def begin(self, item: pytest.Item) -> None:
        """Hide our own fixtures from the arguments of wide ones, so that pytest's check of scopes passes."""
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
    """Return the slots as `lock_slots` gives them: a number for one slot, and a tuple for several."""
    return {lock: own[0] if len(own) == 1 else tuple(own) for lock, own in slots.items()}
