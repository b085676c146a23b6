"""Warnings and lines for the terminal that come up outside any test."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import suppress

import pytest

from .handoff import DependsWarning


def warn(config: pytest.Config, text: str) -> None:
    """Add a warning to pytest's summary. It is never raised, whatever the filters say."""
    try:
        config.issue_config_time_warning(DependsWarning(text), stacklevel=2)
    except DependsWarning as warning:  # `filterwarnings = error`
        message = warnings.WarningMessage(warning, DependsWarning, __file__, 0)
        config.hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": message, "when": "config", "nodeid": "", "location": None}
        )


def say(config: pytest.Config, text: str) -> None:
    if terminal := config.pluginmanager.getplugin("terminalreporter"):
        # One at a time: pytest escapes all of a text that the terminal cannot encode, line ends too.
        for line in text.split("\n"):
            terminal.write_line(line)


class WaitNotices:
    """Prints what the run is waiting for, from any thread, and also while pytest captures a test's output."""

    def __init__(self, config: pytest.Config) -> None:
        """Make it while nothing is captured."""
        self._said: set[str] = set()
        self._terminal: int | None = None
        with suppress(OSError):
            self._terminal = os.dup(1)
            config.add_cleanup(self._close)

    def __call__(self, what: str, process: int) -> None:
        if self._terminal is not None and what not in self._said:
            self._said.add(what)
            where = f", in process {process}" if process else ""
            with suppress(OSError):
                os.write(
                    self._terminal,
                    f"\nxdepends: waiting for {what}{where}\n".encode("ascii", "backslashreplace"),
                )

    def _close(self) -> None:
        terminal, self._terminal = self._terminal, None
        if terminal is not None:
            os.close(terminal)


def ignore_terminal_errors(config: pytest.Config) -> None:
    """Ignore errors in writing to the terminal from now on.

    After a hang-up, writing to the terminal fails. That must not keep the cleanups from running.
    """

    def ignoring_errors(method: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object, **options: object) -> None:
            with suppress(OSError):
                method(*arguments, **options)

        return call

    if config.pluginmanager.has_plugin("terminalreporter"):
        writer = config.get_terminal_writer()
        vars(writer).update(write=ignoring_errors(writer.write), flush=ignoring_errors(writer.flush))
