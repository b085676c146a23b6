"""Allure, which writes a file for each test.

pytest-testmon, which notes the code that each test has run, and passes over it until that changes.

pytest-timeout, whose timer for a test must not count the setup and teardown of shared fixtures.

pytest-forked, which runs a test in a child process that cannot reach the rest of the run.

syrupy, which deletes the snapshots that a run has not used.

pytest-playwright, which empties its output folder once in every process.

pytest-cov, which decides before collection whether a run has workers.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from ... import clock
from ...internals.pytest import all_fixture_definitions, switch_off
from ...settings import LATE

if TYPE_CHECKING:
    from ...runtime.runner import Runner
LEAST_FOR_SERVICES = 300.0  # seconds


def pytest_xdepends_runner(runner: Runner) -> None:
    config, manager = runner.config, runner.config.pluginmanager
    if listener := manager.getplugin("allure_listener"):
        manager.register(Allure(runner, listener))
    if recorder := manager.getplugin("TestmonCollect"):
        manager.register(Testmon(runner, recorder))
    if "pytest_timeout" in sys.modules and runner.plan.shares_fixtures:
        manager.register(Timers(config))
    if manager.has_plugin("pytest_forked"):
        manager.register(Forked(runner))
    if snapshots := getattr(config, "_syrupy", None):
        manager.register(Syrupy(runner, snapshots))
    if LATE in getattr(config, "workerinput", ()) and runner.items:
        keep_output_folder(runner.items[0].session)


class Allure:
    """The plugin that lets an error in a late teardown into Allure's result for the test.

    Allure writes that result when the test's protocol ends. This puts that off until the next test begins.
    """

    def __init__(self, runner: Runner, listener: Any) -> None:
        self._runner = runner
        self._listener = listener
        self._open: str | None = None  # the id of the result that is not written yet
        self._close = listener.allure_logger.close_test
        listener.allure_logger.close_test = self._put_off
        runner.late_teardowns.left_out.append(listener)

    def _put_off(self, result: str) -> None:
        self._write()
        self._open = result

    def _write(self) -> None:
        if self._open:
            self._close(self._open)
        self._open = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._write()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._runner.test is not None or self._open is None:
            return (yield)
        results = self._listener._cache._items
        results[id(item.nodeid)] = self._open
        try:
            return (yield)
        finally:
            del results[id(item.nodeid)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._write()


class Testmon:
    """The plugin that keeps pytest-testmon's notes of the code that each test has run true.

    testmon sends them in batches, and the last batch when there is no next test. A worker cannot know its
    last test, and a retry drops reports, so those send each note at once.
    """

    def __init__(self, runner: Runner, recorder: Any) -> None:
        self._runner = runner
        self._recorder = recorder
        self._in_batches = not (runner.is_worker or runner.plan.retries)
        self._blocked: set[str] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "setup":
            if self._runner.is_blocked:
                self._blocked.add(item.nodeid)
            else:
                self._blocked.discard(item.nodeid)
            if not self._in_batches:
                self._recorder.testmon.start_testmon(item.nodeid, None)
        report = yield
        # A blocked test has run none of its code, so no change would ever bring it back.
        notes = getattr(report, "nodes_files_lines", None) or {}
        for nodeid in self._blocked.intersection(notes):
            del notes[nodeid]
        return report


class Timers:
    """The plugin that stops pytest-timeout's timer while a service is set up or torn down."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._running: tuple[pytest.Item, Any, float] | None = None  # with its settings, and since when

    def default_for_services(self) -> float | None:
        """Return the timeout of a shared fixture that names none."""
        if not hasattr(self._config.option, "timeout_method"):
            return None
        seconds = sys.modules["pytest_timeout"].get_env_settings(self._config).timeout
        return max(seconds, LEAST_FOR_SERVICES) if seconds else None

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Generator[None, object, object]:
        self._running = item, settings, clock.now()
        return (yield)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> Generator[None, object, object]:
        self._running = None
        return (yield)

    def pytest_xdepends_pause_timer(self) -> AbstractContextManager[float | None]:
        return self._paused()

    @contextmanager
    def _paused(self) -> Iterator[float | None]:
        """Stop the timer, and yield the timeout of a shared fixture that names none."""
        __tracebackhide__ = True
        if self._running is None:
            yield self.default_for_services()
            return
        item, settings, since = self._running
        left = max(0.1, round(settings.timeout - (clock.now() - since), 1))
        self._config.hook.pytest_timeout_cancel_timer(item=item)
        try:
            yield max(settings.timeout, self.default_for_services() or LEAST_FOR_SERVICES)
        finally:
            self._config.hook.pytest_timeout_set_timer(item=item, settings=settings._replace(timeout=left))


class Forked:
    """The plugin that fetches a test's `handoff` values before pytest-forked forks, since a fork cannot
    ask."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        will_fork = item.config.getoption("forked", False) or item.get_closest_marker("forked")
        client = self._runner.handoff_clients.for_test()
        if will_fork and client and "handoff" in getattr(item, "fixturenames", ()):
            client.fetch_all()
        return (yield)


class Syrupy:
    """The plugin that keeps a blocked test's snapshots. If it is reported as failed, syrupy would delete
    them."""

    def __init__(self, runner: Runner, session: Any) -> None:
        self._runner = runner
        self._session = session

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._runner.test is not None and self._runner.is_blocked:
                self._session.ran_item(item.nodeid, "skipped")


def keep_output_folder(session: pytest.Session) -> None:
    """Keep pytest-playwright from emptying its output folder in a process that starts late."""
    for definition in all_fixture_definitions(session):
        if definition.argname == "delete_output_dir":
            if definition.func.__module__.startswith("pytest_playwright"):
                switch_off(definition)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    """Make it gather the data of workers too.

    Its two controllers differ only in that, once they have started.
    """
    controller: Any = getattr(config.pluginmanager.getplugin("_cov"), "cov_controller", None)
    if controller and not hasattr(controller, "configure_node"):
        controller.__class__ = sys.modules["pytest_cov.engine"].DistMaster
