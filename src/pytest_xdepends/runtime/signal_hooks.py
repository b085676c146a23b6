"""Keeping our signal handlers out of the tests' way, and putting them back afterwards.

While a test sets up and runs, Ctrl-C has Python's own handler. So the test can catch a SIGINT of its own, and
asyncio and trio can install theirs. Only a KeyboardInterrupt that gets out of the test stops the run.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import pytest

from ..signals import Handlers, Signals, note_signal


class SignalHooks:
    def __init__(
        self,
        signals: Signals,
        *,
        may_be_cut_short: Callable[[], bool],
        on_escape: Callable[[], None],
        owes_cleanups: bool,
    ) -> None:
        """With `owes_cleanups`, a handler that a test has left behind is replaced, so that they still run."""
        self._signals = signals
        self._may_be_cut_short = may_be_cut_short
        self._on_escape = on_escape
        self._owes_cleanups = owes_cleanups
        self._of_suite: list[Handlers] = [signals.handlers()]  # set before the run, or by wide fixtures

    @contextmanager
    def _out_of_the_way(self) -> Iterator[None]:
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
            if self._owes_cleanups:
                self._signals.reclaim(but=self._of_suite)
            self._signals.install()
