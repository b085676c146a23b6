"""Plugins that watch tests run, and need a word from us: timers, syrupy, pytest-forked and Allure."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

# Modules whose wrappers of the whole protocol must cover a late teardown too. Others would count a test.
GUARDS = ("warnings", "faulthandler", "pytest_timeout")


def keep_snapshots(item: pytest.Item) -> None:
    """syrupy takes a blocked test that is reported as failed to have run, and would delete its snapshots."""
    if session := getattr(item.config, "_syrupy", None):
        session.ran_item(item.nodeid, "skipped")


def will_fork(item: pytest.Item) -> bool:
    is_asked = item.config.getoption("forked", False) or item.get_closest_marker("forked")
    return bool(is_asked) and item.config.pluginmanager.has_plugin("pytest_forked")


class Allure:
    """Allure writes a test's result when its protocol ends. This puts that off until the next test
    begins, so that an error in a late teardown still gets into it."""

    def __init__(self, config: pytest.Config) -> None:
        self.listener: Any = config.pluginmanager.getplugin("allure_listener")
        self._open: str | None = None
        if self.listener:
            self._close = self.listener.allure_logger.close_test
            self.listener.allure_logger.close_test = self._put_off

    def _put_off(self, result: str) -> None:
        self.write()
        self._open = result

    def write(self) -> None:
        if self._open:
            self._close(self._open)
        self._open = None

    @contextmanager
    def reopened(self, item: pytest.Item) -> Iterator[None]:
        results = self.listener._cache._items if self._open else {}
        results[id(item.nodeid)] = self._open
        try:
            yield
        finally:
            del results[id(item.nodeid)]
