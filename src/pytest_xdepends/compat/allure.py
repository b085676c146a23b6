"""Allure, which writes a file for each test."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest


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
