"""pytest-ordering, the forerunner of pytest-order. It turns all its marks into `run(order=N)`."""

from __future__ import annotations

import sys
from collections.abc import Hashable

import pytest


def is_active(config: pytest.Config) -> bool:
    return "pytest_ordering" in sys.modules and config.pluginmanager.is_registered(
        sys.modules["pytest_ordering"]
    )


def order_key(item: pytest.Item) -> Hashable:
    mark = item.get_closest_marker("run")
    return mark.kwargs.get("order") if mark else None
