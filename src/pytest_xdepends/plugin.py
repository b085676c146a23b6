"""The entry point: adds the options, markers and fixtures, and gives this process its role.

A suite that declares nothing pays for what is imported here, so the rest is imported on demand.
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from types import ModuleType
from typing import Any

import pytest

from .compat.replaced import replace_rivals, replaced_names
from .handoff import Handoff
from .internals.start_up import spare_from_rewriting
from .options import add_options
from .settings import LATE
from .shared import has_been_used, running_configs

ROLE = "xdepends-role"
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
    spare_from_rewriting(pluginmanager)
    add_options(parser, after_rivals=replace_rivals(pluginmanager))


def _forget_unloaded_modules() -> None:
    """After a run in its own process, pytester unloads what that run imported on demand.

    Our packages would still hand those modules out, and the next run would mix two copies of a class.
    """
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        members = vars(sys.modules[name])
        for key, member in list(members.items()):
            if isinstance(member, ModuleType) and member.__name__ not in sys.modules:
                del members[key]


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """Keep pytest-cov, which starts in this hook, from erasing data that the run still needs."""
    arguments = early_config.known_args_namespace
    if getattr(arguments, "cov_source", None):
        from .parallel.greeting import PLACE

        if hasattr(sys, PLACE):  # in a worker, which may start after others have ended
            arguments.cov_append = True
        elif arguments.depends_retry or early_config.getini("depends_retry"):
            from .run.job_retry import keep_coverage

            keep_coverage(early_config)
    return (yield)


def pytest_report_header(config: pytest.Config) -> str | None:
    replaced = replaced_names(config)
    if not replaced:
        return None
    return f"xdepends: handling the markers of {', '.join(replaced)}"


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if config.getoption("depends_keep") or config.getoption("depends_cleanup"):
        from .internals.check import import_internals

        import_internals()
        from .record.added_options import added_options

        added_options(config)  # while they are as they were typed
    if LATE in getattr(config, "workerinput", ()):
        from .processes.helper import spare_earlier_output

        spare_earlier_output(config)
    elif config.getoption("cacheclear", False) and not hasattr(config, "workerinput"):
        _stop_keepers(config)
    commands = ("depends_discover", "depends_check", "depends_explain")
    if not any(map(config.getoption, commands)) or config.option.help:
        return None
    from .discover.command import run_command

    return run_command(config)


def _stop_keepers(config: pytest.Config) -> None:
    """They would notice the loss of the cache themselves, but still be tearing down during this run."""
    from .record.cache import folder_before_start

    folder = folder_before_start(config) / "d" / "xdepends" / "keepers"
    if folder.exists():
        from .notices import WaitNotices
        from .services.keeper import all_in

        for keeper in all_in(folder):
            keeper.stop(WaitNotices(config))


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
        from .run.serial import Serial

        manager.register(Serial(session, _isolated_processes), ROLE)


def _isolated_processes(*arguments: Any) -> Any:
    from .parallel.isolation import IsolatedProcesses

    return IsolatedProcesses(*arguments)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if has_been_used():
        from .internals.check import import_internals

        import_internals()
        from .collect.services import reveal_shared_arguments

        reveal_shared_arguments(metafunc)


@pytest.fixture
def handoff(request: pytest.FixtureRequest) -> Handoff:
    """Values that this test passes to the tests downstream of it, and gets from those upstream."""
    _allow_in_hypothesis(request)
    clients = request.config.pluginmanager.getplugin("xdepends-handoff")
    if clients is None:  # a run with no plan
        return Handoff()
    return Handoff(clients.for_test())


@pytest.fixture
def lock_slots(request: pytest.FixtureRequest) -> dict[str, Any]:
    """For each lock that this test holds, its slot, counted from 0, or a tuple if it has taken several."""
    _allow_in_hypothesis(request)
    hooks = request.config.pluginmanager.getplugin("xdepends-protocol")
    if hooks is None:
        return {}
    return dict(hooks.slots)


def _allow_in_hypothesis(request: pytest.FixtureRequest) -> None:
    if "hypothesis" in sys.modules:
        from .compat.hypothesis import allow_our_fixtures

        allow_our_fixtures(request)
