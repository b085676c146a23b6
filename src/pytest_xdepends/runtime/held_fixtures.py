"""The wide fixtures that end with a holder: one that holds a lock itself, and any that has its slots.

What stays true: they go down in the teardown of the holder's last test, and so before its locks are free.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import pytest

from ..core.lock_demands import declared_name
from ..core.plan import Plan
from ..core.scheduling.lock_waits import holders_by_test
from ..internals.pytest import fixture_finisher
from .wide_arguments import as_lock_slots

Finalizer = Callable[[], object]


class HeldFixtures:
    """The plugin that ends them. Call `begin` before each test."""

    def __init__(
        self, config: pytest.Config, plan: Plan, watched: Callable[[Finalizer, pytest.Item], Finalizer]
    ) -> None:
        """`watched` makes a finalizer's time and errors count as a wide fixture's."""
        self._holders = plan.holders
        self._of_test = holders_by_test(plan)
        self._watched = watched
        self._test: int | None = None
        self._own: list[int] = []  # the holders of the running test
        self._slots: Mapping[str, Sequence[int]] = {}
        self._finishers: dict[int, list[Finalizer]] = defaultdict(list)  # by holder
        if plan.holders:
            config.pluginmanager.register(self)

    def begin(self, test: int, slots: Mapping[str, Sequence[int]]) -> None:
        self._test = test
        self._slots = slots
        self._own = [holder for holder in self._of_test.get(test, ()) if not self._holders[holder].service]

    def slots_for(self, request: pytest.FixtureRequest) -> dict[str, Any]:
        """For a wide fixture: the slots that it holds itself, else its scenario's, else its test's."""
        itself = [holder for holder in self._own if request.fixturename in self._holders[holder].fixtures]
        lasting = [holder for holder in self._own if len(self._holders[holder].tests) > 1]
        holders = itself or lasting or self._own
        for holder in holders:
            self._finishers[holder].append(fixture_finisher(request))
        locks = [declared_name(lock) for holder in holders for lock in self._holders[holder].locks]
        return as_lock_slots({lock: self._slots[lock] for lock in locks if lock in self._slots})

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, object, object]:
        for holder in self._own:
            if request.fixturename in self._holders[holder].fixtures:
                self._finishers[holder].append(fixture_finisher(request))
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        with ExitStack() as finalizers:
            for holder in self._own:
                if self._holders[holder].tests[-1] == self._test:
                    for finish in self._finishers.pop(holder, ()):
                        finalizers.callback(self._watched(finish, item))
            return (yield)
