"""The entry point: adds the options, markers and fixtures, and gives this process its role.

A suite that declares nothing pays for what is imported here, so the rest is imported on demand.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import pytest

from . import hooks
from .handoff import Handoff
from .internals import check_names, skip_assert_rewriting
from .options import add_options
from .settings import LATE
from .shared import has_been_used, running_configs

ROLE = "xdepends-role"
BUILT_IN = ("state", "keep", "discover", "reports", "compat")  # the plugins in ext/
MARKERS = (
    "depends(on=None, name=None, after=None, cleans_up=None, allow_skipped=False, per=None, same_worker=None,"
    " lock=None, alone=False, isolated=False, steps=False, retries=0, in_order=None): run this test only"
    " when the tests in 'on' have passed. On a class or module, steps=True makes each test depend on the one"
    " before, and in_order=True keeps them in order on one worker, unless a narrower mark has False.",
    "dependency(name=None, depends=[], scope='module'): the same, in pytest-dependency's terms.",
    "incremental: keep the tests of this class in order on one worker, for the hooks in pytest's manual.",
)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    _forget_unloaded_modules()
    skip_assert_rewriting(pluginmanager)
    pluginmanager.add_hookspecs(hooks)
    for name in BUILT_IN:
        if not pluginmanager.is_blocked(f"xdepends-{name}"):
            pluginmanager.register(import_module(f".ext.{name}", __package__), f"xdepends-{name}")
    add_options(parser)  # after compat has loaded the plugins that may have some of the same


def _forget_unloaded_modules() -> None:
    """Remove our unloaded modules from their packages.

    After a run in its own process, pytester unloads what that run imported on demand. Our packages would
    still hand those modules out, and the next run would mix two copies of a class.
    """
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        members = vars(sys.modules[name])
        for key, member in list(members.items()):
            if isinstance(member, ModuleType) and member.__name__ not in sys.modules:
                del members[key]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if LATE in getattr(config, "workerinput", ()):
        from .processes.helper import keep_earlier_output

        keep_earlier_output(config)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    running_configs.append(config)
    config.add_cleanup(running_configs.pop)  # type: ignore[arg-type]
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    only_shows_plan = config.getoption("depends_plan") or config.getoption("depends_why")
    if only_shows_plan and hasattr(config.option, "dist"):
        config.option.dist = "no"  # nothing runs, so no workers are needed
    if hasattr(config, "workerinput"):
        from .parallel.worker import WorkerRole

        config.pluginmanager.register(WorkerRole(config), ROLE)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    manager = session.config.pluginmanager
    if manager.has_plugin(ROLE):
        return
    if manager.has_plugin("dsession"):
        from .parallel.controller import Controller

        manager.register(Controller(session), ROLE)
    else:
        from .run.role import Serial

        manager.register(Serial(session, _isolated_processes), ROLE)


def _isolated_processes(*arguments: Any) -> Any:
    from .parallel.isolation import IsolatedProcesses

    return IsolatedProcesses(*arguments)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if has_been_used():
        check_names(metafunc=metafunc, session=metafunc.definition.session)
        from .collect.services import reveal_shared_arguments

        reveal_shared_arguments(metafunc)


@pytest.fixture
def handoff(request: pytest.FixtureRequest) -> Handoff:
    """Values that this test passes to the tests downstream of it, and gets from those upstream."""
    clients = request.config.pluginmanager.getplugin("xdepends-handoff")
    if clients is None:  # a run with no plan
        return Handoff()
    return Handoff(clients.for_test())


@pytest.fixture
def lock_slots(request: pytest.FixtureRequest) -> dict[str, Any]:
    """For each lock that this test holds, its slot, counted from 0, or a tuple if it has taken several."""
    protocol = request.config.pluginmanager.getplugin("xdepends-protocol")
    if protocol is None:
        return {}
    return dict(protocol.slots)
