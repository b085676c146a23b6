"""Whether a person is stepping through this process."""

from __future__ import annotations

import sys

import pytest


def is_debugged(config: pytest.Config) -> bool:
    """By pytest's own options, or from outside, as by an IDE or `python -m pdb`."""
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False)) or is_attached()


def is_attached() -> bool:
    if "pydevd" in sys.modules:  # PyCharm's, and VS Code's
        return True
    if hasattr(sys, "monitoring") and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID):
        return True
    return getattr(sys.gettrace(), "__module__", "") == "bdb"
