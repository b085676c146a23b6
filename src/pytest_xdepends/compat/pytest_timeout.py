"""pytest-timeout, whose timer for a test must not count the setup and teardown of shared fixtures."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from .. import clock

LEAST_FOR_SERVICES = 300.0  # seconds


class Timers:
    """The plugin that follows the running test's timer. It does nothing without pytest-timeout."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._running: tuple[pytest.Item, Any, float] | None = None  # with its settings, and since when
        config.pluginmanager.register(self)

    def default_for_services(self) -> float | None:
        """The timeout of a shared fixture that names none."""
        if "pytest_timeout" not in sys.modules or not hasattr(self._config.option, "timeout_method"):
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

    @contextmanager
    def paused(self) -> Iterator[float | None]:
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
