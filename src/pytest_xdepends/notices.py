"""Warnings that come up outside any test, where raising one would be an internal error."""

from __future__ import annotations

import warnings

import pytest

from .handoff import DependsWarning


def warn(config: pytest.Config, text: str) -> None:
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
