"""What a test meets in the process that runs it. Serial runs and workers share it."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator
from typing import Protocol

import pytest

from .. import clock
from ..collect.state.fixtures import fixture_name, variant, wide_fixtures
from ..collect.suite import Suite
from ..core.verdicts import BLOCKED, Block
from ..dialects.runtime_depends import DynamicDependencies
from ..pytest_internals import ending_finalizers, fixture_instance, has_leftovers, has_skip_mark, tear_down
from .attempt import Attempt, Result

# Modules whose wrappers must cover a late teardown too. Others might count the test twice.
GUARDS = ("warnings", "faulthandler", "pytest_timeout")


class Store(Protocol):
    """The run's handoff values: see `core.values.Values`."""

    def write(self, node: int, key: str, text: str | None) -> None: ...

    def forget(self, node: int) -> None: ...

    def read(self, node: int, key: str, hidden_too: bool) -> list[tuple[str, str]]: ...

    def keys(self, node: int) -> list[str]: ...


class Exchange:
    def __init__(self, store: Store, test: int) -> None:
        self._store, self._test = store, test

    def write(self, key: str, text: str | None) -> None:
        self._store.write(self._test, key, text)

    def read(self, key: str, hidden_too: bool) -> list[tuple[str, str]]:
        return self._store.read(self._test, key, hidden_too)

    def keys(self) -> list[str]:
        return self._store.keys(self._test)


class Gate:
    """A plugin. Call `begin` and `end` around each test's `pytest_runtest_protocol`."""

    def __init__(self, session: pytest.Session, suite: Suite, store: Store, *, parallel: bool) -> None:
        self.items = suite.items
        self.test: int | None = None
        self.last: int | None = None
        self.verdicts: dict[int, str] = {}  # of the tests that ran here
        self._session = session
        self._store = store
        self._tie = {test: number for number, tie in enumerate(suite.plan.ties) for test in tie.tests}
        self._instances: dict[object, object] = {}
        self._reset(None)
        session.config.pluginmanager.register(self, "xdepends-gate")
        if suite.resolving:
            DynamicDependencies(
                suite.plan, *suite.resolving, self.verdicts, lambda: self.test, parallel=parallel
            ).install(session.config)

    def _reset(self, block: Block | None) -> None:
        self._block = block
        self._attempt = Attempt()
        self._rebuilt: list[str] = []
        self._used_handoff = False
        self._began = clock.now()

    def begin(self, test: int, block: Block | None) -> None:
        self.test = test
        self._reset(block)

    def end(self) -> Result:
        assert self.test is not None
        attempt, seconds = self._attempt, clock.now() - self._began
        if self._block:
            result = Result(BLOCKED, False, str(self._block), seconds)
        else:
            reason = attempt.reason_without_values if self._used_handoff else attempt.reason
            result = Result(attempt.verdict, attempt.started, reason, seconds, self._rebuilt)
        self.verdicts[self.test] = result.verdict
        self.last, self.test = self.test, None
        return result

    def open_exchange(self) -> Exchange | None:
        self._used_handoff = True
        return None if self.test is None else Exchange(self._store, self.test)

    def has_leftovers(self, item: pytest.Item | None) -> bool:
        return self.last is not None and has_leftovers(self._session, item)

    def tidy(self, item: pytest.Item | None) -> bool:
        """End the scopes that were kept up for a test that is not coming. False if that fails.

        The error is reported against the last test: left to the end of the session, it would be lost.
        """
        assert self.last is not None
        last = self.items[self.last]
        calls = []

        def end_scopes() -> bool:
            stops = (pytest.exit.Exception, KeyboardInterrupt)
            calls.append(pytest.CallInfo.from_call(lambda: tear_down(last, item), "teardown", reraise=stops))
            return True

        manager = last.config.pluginmanager
        hooks = last.config.hook.pytest_runtest_protocol.get_hookimpls()
        others = [hook.plugin for hook in hooks if hook.function.__module__.rpartition(".")[2] not in GUARDS]
        guarded = manager.subset_hook_caller("pytest_runtest_protocol", others)
        guarded.call_extra([end_scopes], {"item": last, "nextitem": item})
        (call,) = calls
        if call.excinfo is None:
            return True
        report = pytest.TestReport.from_item_and_call(last, call)
        if report.failed:
            last.ihook.pytest_runtest_logreport(report=report)
        return not report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._attempt = Attempt(self._attempt.started)  # a retry starts clean
        if self._used_handoff and self.test is not None:
            self._store.forget(self.test)
        if self._block and self._block.action == "fail":
            if not has_skip_mark(item):
                pytest.fail(str(self._block), pytrace=False)
            self._block = None
        elif self._block:
            pytest.skip(str(self._block))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" and self._attempt.only_wider_teardown and hasattr(report, "wasxfail"):
            del report.wasxfail  # the test's xfail mark does not excuse a fixture that others share
            report.outcome = "failed"
        if call.when != "setup":
            return report
        if self._block and self._block.action == "fail":
            report.when = "call"  # FAILED, where a failed setup would be an ERROR
        elif self._block:
            path, line, _ = item.reportinfo()
            report.longrepr = (os.fspath(path), (line or 0) + 1, f"Skipped: {self._block}")
        elif self.test in self._tie and report.passed:
            self._note_instances(item)
        return report

    def _note_instances(self, item: pytest.Item) -> None:
        assert self.test is not None
        for definition, node in wide_fixtures(item):
            instance = fixture_instance(definition)
            key = (self._tie[self.test], definition, node, variant(definition, item))
            if self._instances.get(key, instance) is not instance:
                self._rebuilt.append(fixture_name(definition))
            self._instances[key] = instance

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if nextitem is None or nextitem.parent is not item.parent:
            for node, finalizers in ending_finalizers(item, nextitem):
                finalizers[:] = [self._watched(one, "own" if node is item else "wider") for one in finalizers]

    def _watched(self, finalizer: Callable[[], object], whose: str) -> Callable[[], object]:
        def watched() -> None:
            __tracebackhide__ = True
            try:
                finalizer()
            except BaseException:
                self._attempt.failed_finalizers.add(whose)
                raise

        return watched

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._attempt.add(report)
