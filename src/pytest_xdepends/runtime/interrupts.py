"""What can end or hold up a test from outside: pytest's own exceptions, signals and debuggers.

While a test sets up and runs, Ctrl-C has Python's own handler. So the test can catch a SIGINT of its own, and
asyncio and trio can install theirs. Only a KeyboardInterrupt that gets out of the test stops the run.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import pytest

from ..graph.results import INTERRUPTED, LONGEST_DETAIL
from ..signals import Handlers, Signals, note_signal

FORKED = "in a forked process, which has no line to the rest of the run. Run this test without forking."
STOPS = (pytest.exit.Exception, KeyboardInterrupt)
SKIPS = (pytest.skip.Exception, pytest.xfail.Exception)
FAILURES = (Exception, pytest.fail.Exception, pytest.skip.Exception)  # pytest's are no `Exception`


def traceback_text(error: BaseException) -> str:
    """Return a traceback without our own frames at its top."""
    if isinstance(error, pytest.fail.Exception) and not error.pytrace:
        return f"{error}\n"
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _is_ours(module: str) -> bool:
    return module.startswith("pytest_xdepends.") or module == "contextlib"


def one_line(error: BaseException) -> str:
    """Return an error's class and the start of its message. Our own errors have a name that says more."""
    if name := getattr(error, "xdepends_name", ""):
        return str(name)
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".removesuffix(": ")[:LONGEST_DETAIL]


class SignalHooks:
    """The plugin that gives Ctrl-C to a running test, and puts our handlers back afterwards."""

    def __init__(
        self,
        signals: Signals,
        *,
        may_be_cut_short: Callable[[], bool],
        on_escape: Callable[[], None],
        has_cleanups: bool,
    ) -> None:
        """With `has_cleanups`, a handler that a test has left behind is replaced, so that they still run."""
        self._signals = signals
        self._may_be_cut_short = may_be_cut_short
        self._on_escape = on_escape
        self._has_cleanups = has_cleanups
        self._of_suite: list[Handlers] = [signals.handlers()]  # set before the run, or by wide fixtures

    @contextmanager
    def _out_of_the_way(self) -> Iterator[None]:
        """Let a test in this block get Ctrl-C as without us, then put our handlers back."""
        __tracebackhide__ = True
        if self._may_be_cut_short():
            self._signals.lend_ctrl_c()
        try:
            yield
        except KeyboardInterrupt:
            note_signal()
            self._on_escape()
            raise
        finally:
            self._signals.install()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        with self._out_of_the_way():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        with self._out_of_the_way():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        before = self._signals.handlers()
        try:
            return (yield)
        finally:
            self._of_suite.append(dict(self._signals.handlers().items() - before.items()))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._has_cleanups:
                self._signals.reclaim(but=self._of_suite)
            self._signals.install()


def is_debugged(config: pytest.Config) -> bool:
    """Return whether a person is debugging this process, by pytest's options or with an IDE."""
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False)) or is_attached()


def is_attached() -> bool:
    """Return whether a debugger is attached to this process."""
    if "pydevd" in sys.modules:  # PyCharm's, and VS Code's
        return True
    if hasattr(sys, "monitoring") and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID):
        return True
    return getattr(sys.gettrace(), "__module__", "") == "bdb"
