"""pytest-forked, which runs a test in a child process that cannot reach the rest of the run."""

from __future__ import annotations

import pytest

FORKED = "in a forked process, which has no line to the rest of the run. Run this test without forking."


def will_fork(item: pytest.Item) -> bool:
    is_asked = item.config.getoption("forked", False) or item.get_closest_marker("forked")
    return bool(is_asked) and item.config.pluginmanager.has_plugin("pytest_forked")
