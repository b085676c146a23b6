"""What planning asks of all the other plugins together. The file for a new one adds its line here."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

import pytest

from ..core.declarations import Test
from ..core.planning.shared_state import Use
from . import pytest_dependency, pytest_django, pytest_order, pytest_steps, xdist_modes
from .detection import order_marks_in_force


def find_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    """The state that other plugins keep for tests."""
    yield from pytest_dependency.find_uses(tests)
    yield from pytest_steps.find_uses(tests)
    if pytest_django.is_active():
        yield from pytest_django.find_uses(tests)


def order_keys(config: pytest.Config, mode: str) -> list[Callable[[Test], Hashable]]:
    """Where one of these changes along the serial order, a plugin has asked for that order."""
    keys: list[Callable[[Test], Hashable]] = []
    if order_marks_in_force(config, "all") == "all":
        keys.append(lambda test: pytest_order.order_key(test.item))
    if mode in xdist_modes.GROUPING and not config.getoption("loadscopereorder", True):
        keys.append(lambda test: xdist_modes.group_of(test, mode) or test)
    return keys
