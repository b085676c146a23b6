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


class StandIn:
    """Holds a replaced plugin's name. A mere block would not do, since `-p NAME` lifts it."""


def replace_rivals(manager: pytest.PytestPluginManager) -> bool:
    """Switch off the installed ones; false if there are none.

    Each is loaded first, so that there is one load order to deal with and `required_plugins` holds.
    """
    installed = [module for module in RIVALS if module in sys.modules or find_spec(module)]
    for module in installed:
        entry_point = RIVALS[module][1]
        if not _names(manager, module):
            manager.load_setuptools_entrypoints("pytest11", name=entry_point)
    for module in installed:
        for name in _names(manager, module):
            manager.unregister(name=name)
    for name in {name for module in installed for name in (module, RIVALS[module][1])}:
        if not manager.has_plugin(name):
            manager.register(StandIn(), name)
    return bool(installed)


def _names(manager: pytest.PytestPluginManager, module: str) -> list[str]:
    plugins = manager.list_name_plugin()
    return [name for name, plugin in plugins if getattr(plugin, "__name__", "").partition(".")[0] == module]


def replaced_names(config: pytest.Config) -> list[str]:
    return [name for module, (name, _) in RIVALS.items() if is_replaced(config, module)]


def is_replaced(config: pytest.Config, module: str) -> bool:
    return isinstance(config.pluginmanager.getplugin(module), StandIn)
