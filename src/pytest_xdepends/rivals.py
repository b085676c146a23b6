"""Standing in for the plugins whose markers this one handles."""

from __future__ import annotations

import sys
from importlib.util import find_spec

import pytest

# By module: the distribution, and the name of its entry point.
RIVALS = {
    "pytest_depends": ("pytest-depends", "depends"),
    "pytest_dependency": ("pytest-dependency", "dependency"),
    "pytest_node_dependency": ("pytest-node-dependency", "dependency"),
}


def replace_rivals(manager: pytest.PytestPluginManager) -> list[str]:
    """Switch off the installed ones, and return their names.

    Each is loaded first, so that there is one load order to deal with and `required_plugins` holds.
    """
    installed = [module for module in RIVALS if module in sys.modules or find_spec(module)]
    for module in installed:
        manager.load_setuptools_entrypoints("pytest11", name=RIVALS[module][1])
    for name, plugin in manager.list_name_plugin():
        if getattr(plugin, "__name__", "").partition(".")[0] in installed:
            manager.set_blocked(name)
    for module in installed:
        manager.set_blocked(module)
    return [RIVALS[module][0] for module in installed]
