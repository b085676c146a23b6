"""Tearing fixtures down at other times than pytest would.

A *late teardown* ends the scopes that were kept up for a next test that is not coming. It is one more
`pytest_runtest_teardown` for the last test, so capture, logging and every plugin's hook see it. Only the
warning filters and timers of the protocol's wrappers are put around it, since the other wrappers would count
the test twice. Only an error is reported, and it goes on that last test: left to the next one it would blame
the wrong test, and left to the end of the session it would be lost.

A wide fixture that holds a lock, or has a holder's slots, goes down in the teardown of the holder's last
test, and so before the locks are free.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from traceback import walk_tb
from typing import Any

import pytest

from ..graph.plan import Plan, declared_name
from ..internals.pytest import (
    end_scopes,
    fixture_finisher,
    forget_output,
    has_leftovers,
    hook_of,
    merge_junit_case,
)
from ..scheduling.locks import holders_by_test
from .interrupts import STOPS
from .own_fixtures import as_lock_slots

# Modules whose wrappers of the whole protocol must cover a late teardown too. Others would count a test.
GUARDS = ("warnings", "faulthandler", "pytest_timeout")
Finalizer = Callable[[], object]


def call_guarded(function: Callable[[], None], item: pytest.Item, following: pytest.Item | None) -> None:
    """Call a function under the warning filters and timers that a test's protocol has."""

    def protocol() -> bool:
        function()
        return True

    hooks = item.config.hook.pytest_runtest_protocol.get_hookimpls()
    others = [one.plugin for one in hooks if one.function.__module__.rpartition(".")[2] not in GUARDS]
    guarded = item.config.pluginmanager.subset_hook_caller("pytest_runtest_protocol", others)
    guarded.call_extra([protocol], {"item": item, "nextitem": following})


class LateTeardowns:
    """Runs late teardowns. It is a plugin, since ending a scope afresh takes a hook."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self.left_out: list[object] = []  # plugins that cannot tear one test down twice
        self._afresh: Any = None
        session.config.pluginmanager.register(self)

    def run(
        self, last: pytest.Item, following: pytest.Item | None, afresh: Any, restore: Callable[[], None]
    ) -> pytest.TestReport | None:
        """End what `following` is not in, and the scope `afresh` even if it is. Returns any error."""
        calls: list[pytest.CallInfo[None]] = []

        def tear_down() -> None:
            call = partial(self._call_hooks, last, following, restore)
            calls.append(pytest.CallInfo.from_call(call, "teardown", reraise=STOPS))

        forget_output(last)
        self._afresh = afresh
        try:
            call_guarded(tear_down, last, following)
        finally:
            self._afresh = None
        if calls[0].excinfo is None:
            return None
        report: pytest.TestReport = last.ihook.pytest_runtest_makereport(item=last, call=calls[0])
        if not report.failed:
            return None
        vars(report)["is_late_teardown"] = True
        last.ihook.pytest_runtest_logreport(report=report)
        merge_junit_case(last.config)
        return report

    def _call_hooks(
        self, last: pytest.Item, following: pytest.Item | None, restore: Callable[[], None]
    ) -> None:
        """Call the teardown hooks once more, leaving out a plugin that cannot bear a second call."""
        __tracebackhide__ = True
        config, hooks = last.config, last.ihook.pytest_runtest_teardown.get_hookimpls()
        tear_down = hook_of(
            config, "pytest_runtest_teardown", [one.plugin for one in hooks], but=self.left_out
        )
        restore()
        try:
            tear_down(item=last, nextitem=following)
        except (LookupError, AttributeError) as error:
            # A hook that misses what it removed the first time has found no fault in the suite.
            plugins = {getattr(one.function, "__code__", None): one.plugin for one in hooks}
            codes = [frame.f_code for frame, _ in walk_tb(error.__traceback__) if frame.f_code in plugins]
            culprit = plugins[codes[-1]]
            if culprit in (self, config.pluginmanager.getplugin("runner")):
                raise
            self.left_out.append(culprit)
            if has_leftovers(self._session, following) or self._afresh:
                self._call_hooks(last, following, restore)
        finally:
            end_scopes(self._session, following)  # in case a hook has failed before pytest's own could

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if self._afresh:
            scope, self._afresh = self._afresh, None
            end_scopes(self._session, scope.parent)


class HeldFixtures:
    """The plugin that tears down the wide fixtures that end with a holder. Call `begin` before each test."""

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
        """Return the slots for a wide fixture: its own, else its scenario's, else its test's."""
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
