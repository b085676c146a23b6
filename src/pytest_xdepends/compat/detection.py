"""Whether a suite declares anything in another plugin's terms. Every suite runs this, so it stays small."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping

import pytest

from . import pytest_ordering
from .replaced import is_replaced

MARK_NAMES = frozenset({"dependency", "incremental"})
WITHIN_FILES = ""  # the default of --depends-order-marks: numbers count within each file


def order_marks_in_force(config: pytest.Config, setting: str) -> str:
    """The marks of pytest-order and pytest-ordering mean nothing without them."""
    if not (config.pluginmanager.has_plugin("orderingplugin") or pytest_ordering.is_active(config)):
        return "none"
    return setting


def is_order_edge(mark: pytest.Mark, in_force: str) -> bool:
    if mark.name not in ("order", "run"):
        return False
    if in_force == "relative":
        return bool(mark.kwargs.get("after") or mark.kwargs.get("before"))
    return in_force != "none"


def may_call_depends(config: pytest.Config) -> bool:
    """Whether we have to answer pytest-dependency's `depends()`, which may be called from anywhere."""
    return is_replaced(config, "pytest_dependency")


def is_depends_imported() -> bool:
    return "pytest_dependency" in sys.modules


def imports_depends(config: pytest.Config, modules: Iterable[object]) -> bool:
    """Whether the suite has imported that function, which needs no mark under automark."""
    if not may_call_depends(config):
        return False
    if config.getini("automark_dependency"):
        return True
    return any(depends_names(vars(module)) for module in modules)


def depends_names(namespace: Mapping[str, object]) -> set[str]:
    """The names under which a module has pytest-dependency or its `depends`."""
    package = sys.modules.get("pytest_dependency")
    if package is None:
        return set()
    wanted = (package, getattr(package, "depends", package))
    return {name for name, value in namespace.items() if any(value is one for one in wanted)}
