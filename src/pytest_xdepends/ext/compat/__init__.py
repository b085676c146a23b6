"""The plugin that supports other plugins.

Every suite loads this file. It replaces the plugins whose marks we handle, and looks for those marks. The
other files are plugins too, and each is registered only when a run is planned beside a plugin that it
supports.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Generator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest

from ...collect.hooks import conftests
from ...internals import check_session

# By module: the distribution, and the name of its entry point.
REPLACED = {
    "pytest_depends": ("pytest-depends", "depends"),
    "pytest_dependency": ("pytest-dependency", "dependency"),
    "pytest_node_dependency": ("pytest-node-dependency", "dependency"),
}
MARK_NAMES = frozenset({"dependency", "incremental"})
# By file: the modules of the plugins that it supports.
SUPPORT = {
    "dependency": "pytest",  # these marks work without their plugins
    "order": "pytest_order pytest_ordering",
    "parameters": "pytest_cases pytest_lazyfixture pytest_lazy_fixtures pytest_steps",
    "django": "pytest_django",
    "running": "allure_pytest pytest_cov pytest_forked pytest_playwright pytest_playwright_asyncio"
    " pytest_timeout syrupy testmon",
}


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    replace_plugins(pluginmanager)


def pytest_report_header(config: pytest.Config) -> str | None:
    replaced = [name for module, (name, _) in REPLACED.items() if is_replaced(config, module)]
    if not replaced:
        return None
    return f"xdepends: handling the markers of {', '.join(replaced)}"


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """Keep pytest-cov, which starts in this hook, from erasing data that the run still needs."""
    arguments = early_config.known_args_namespace
    if getattr(arguments, "cov_source", None):
        arguments.cov_append = arguments.cov_append or _needs_earlier_coverage(early_config)
    return (yield)


def pytest_collection_finish(session: pytest.Session) -> None:
    if "hypothesis" in sys.modules:
        for item in session.items:
            if isinstance(item, pytest.Function) and {"handoff", "lock_slots"}.intersection(
                item.fixturenames
            ):
                _allow_in_hypothesis(item)


def pytest_xdepends_declares(config: pytest.Config, nodes: Sequence[Any], order_marks: str) -> bool | None:
    if not has_order_plugin(config):
        order_marks = "none"
    for node in nodes:
        for mark in node.own_markers:
            if mark.name in MARK_NAMES or is_order_edge(mark, order_marks):
                return True
    if not is_replaced(config, "pytest_dependency"):
        return None
    # Its `depends()` needs no mark.
    modules = [*(node.obj for node in nodes if type(node) is pytest.Module), *conftests(config).values()]
    return config.getini("automark_dependency") or any(depends_names(vars(one)) for one in modules) or None


def pytest_xdepends_planning(config: pytest.Config) -> None:
    for name, modules in SUPPORT.items():
        if any(module in sys.modules for module in modules.split()):
            config.pluginmanager.register(import_module(f".{name}", __name__), f"xdepends-compat-{name}")


def has_order_plugin(config: pytest.Config) -> bool:
    """Return whether pytest-order or pytest-ordering is active. Their marks mean nothing without them."""
    return config.pluginmanager.has_plugin("orderingplugin") or has_pytest_ordering(config)


def has_pytest_ordering(config: pytest.Config) -> bool:
    return "pytest_ordering" in sys.modules and config.pluginmanager.is_registered(
        sys.modules["pytest_ordering"]
    )


def is_order_edge(mark: pytest.Mark, in_force: str) -> bool:
    """Return whether an order mark makes tests wait, under this `--depends-order-marks`."""
    if mark.name not in ("order", "run"):
        return False
    if in_force == "relative":
        return bool(mark.kwargs.get("after") or mark.kwargs.get("before"))
    return in_force != "none"


def depends_names(namespace: Mapping[str, object]) -> set[str]:
    """Return the names under which a module has pytest-dependency or its `depends`."""
    package = sys.modules.get("pytest_dependency")
    if package is None:
        return set()
    wanted = (package, getattr(package, "depends", package))
    return {name for name, value in namespace.items() if any(value is one for one in wanted)}


class StandIn:
    """Holds a replaced plugin's name. A mere block would not do, since `-p NAME` lifts it."""


def replace_plugins(manager: pytest.PytestPluginManager) -> None:
    """Switch off the installed plugins that this one replaces.

    Each is loaded first, so that there is one load order to deal with and `required_plugins` holds.
    """
    installed = [module for module in REPLACED if module in sys.modules or find_spec(module)]
    for module in installed:
        entry_point = REPLACED[module][1]
        if not _names(manager, module):
            manager.load_setuptools_entrypoints("pytest11", name=entry_point)
    for module in installed:
        for name in _names(manager, module):
            manager.unregister(name=name)
    for name in {name for module in installed for name in (module, REPLACED[module][1])}:
        if not manager.has_plugin(name):
            manager.register(StandIn(), name)


def _names(manager: pytest.PytestPluginManager, module: str) -> list[str]:
    plugins = manager.list_name_plugin()
    return [name for name, plugin in plugins if getattr(plugin, "__name__", "").partition(".")[0] == module]


def is_replaced(config: pytest.Config, module: str) -> bool:
    return isinstance(config.pluginmanager.getplugin(module), StandIn)


def _allow_in_hypothesis(item: pytest.Function) -> None:
    """Let a hypothesis test take our fixtures.

    It refuses function-scoped ones, which it cannot reset, but ours need no reset.
    """
    function = getattr(item.function, "__func__", item.function)
    settings = getattr(function, "_hypothesis_internal_use_settings", None)
    if settings is None:
        return
    check_session(item.session)
    from ...internals.pytest import closest_fixture

    for name in inspect.signature(function).parameters.keys() - {"handoff", "lock_slots"}:
        definition = closest_fixture(item, name)
        if definition and definition.scope == "function":
            return  # the check is right about that one
    hypothesis = sys.modules["hypothesis"]
    checks = {*settings.suppress_health_check, hypothesis.HealthCheck.function_scoped_fixture}
    function._hypothesis_internal_use_settings = hypothesis.settings(settings, suppress_health_check=checks)


def _needs_earlier_coverage(config: pytest.Config) -> bool:
    """Return whether pytest-cov must add to the data that is there: in a worker, and in a retry.

    A worker may start after others have ended, and a retry leaves out the tests that have passed.
    """
    arguments, root = config.known_args_namespace, config.rootpath
    if hasattr(sys, "xdepends_channel"):  # see parallel/greeting.py
        return True
    if arguments.depends_retry:
        path = config.invocation_params.dir / Path(arguments.depends_retry).expanduser()
    elif config.getini("depends_retry"):
        folder = config.inipath.parent if config.inipath else root
        path = folder / Path(config.getini("depends_retry")).expanduser()
    else:
        return False
    from ...run.retry import will_leave_out_passes

    return will_leave_out_passes(path, root)
