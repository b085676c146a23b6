"""A late teardown: ending the scopes that were kept up for a next test that is not coming.

It is one more `pytest_runtest_teardown` for the last test, so capture, logging and every plugin's hook
see it. Only the warning filters and timers of the protocol's wrappers are put around it, since the
other wrappers would count the test twice. Only an error is reported, and it goes on that last test:
left to the next one it would blame the wrong test, and left to the end of the session it would be lost.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from traceback import walk_tb
from typing import Any

import pytest

from ..compat.allure import Allure
from ..internals.pytest import end_scopes, forget_output, has_leftovers, hook_of, merge_junit_case
from .errors import STOPS

# Modules whose wrappers of the whole protocol must cover a late teardown too. Others would count a test.
GUARDS = ("warnings", "faulthandler", "pytest_timeout")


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

    def __init__(self, session: pytest.Session, allure: Allure) -> None:
        self._session = session
        self._allure = allure
        self._unfit: list[object] = [allure.listener]  # plugins that cannot tear one test down twice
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
        with self._allure.reopened(last):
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
        __tracebackhide__ = True
        config, hooks = last.config, last.ihook.pytest_runtest_teardown.get_hookimpls()
        tear_down = hook_of(config, "pytest_runtest_teardown", [one.plugin for one in hooks], but=self._unfit)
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
            self._unfit.append(culprit)
            if has_leftovers(self._session, following) or self._afresh:
                self._call_hooks(last, following, restore)
        finally:
            end_scopes(self._session, following)  # in case a hook has failed before pytest's own could

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if self._afresh:
            scope, self._afresh = self._afresh, None
            end_scopes(self._session, scope.parent)
