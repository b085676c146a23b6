"""The plugin behind `--depends-keep` and `--depends-cleanup`: results, cleanups and services between runs.

store.py           the folder in pytest's cache; pending.py, the cleanups in it
kept.py            what any run does about those, and `--depends-cleanup`
keeping.py         what a run with `--depends-keep` does
planning.py        which edits make the kept results stale, and which cleanups are put off
keeper.py          a process that keeps one service up, and how a run starts and stops it
keeper_process.py  the inside of that process
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pytest

from ...internals import check_names
from ...record import KEEPING, OWED

if TYPE_CHECKING:
    from ...collect.plan_inputs import KeptInputs
    from ...collect.planning import NewPlan
    from ...graph.declarations import Test
    from ...run.history import EarlierRuns, History
    from ...services.fixtures import KeptService
    from ...services.hosts import Host


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if config.getoption("depends_keep") or config.getoption("depends_cleanup"):
        check_names(config=config)
        from ...record.added_options import added_options

        added_options(config)  # while they are as they were typed
        import_module(".keeper", __name__)  # now, and not in a test that has mocked what it imports
    if config.getoption("cacheclear", False) and not hasattr(config, "workerinput"):
        from ...record.cache import folder_before_start

        folder = folder_before_start(config) / "d" / "xdepends" / "keepers"
        if folder.exists():  # they would stop by themselves, but still be tearing down during this run
            from .keeper import stop_all

            stop_all(folder, config)


def pytest_sessionstart(session: pytest.Session) -> None:
    """Remind of what is pending, even in a run that needs no plan."""
    role: Any = session.config.pluginmanager.getplugin("xdepends-role")
    if hasattr(role, "need_history") and _has_kept_before(session.config):
        role.need_history()


def _has_kept_before(config: pytest.Config) -> bool:
    cache = getattr(config, "cache", None)
    return cache is not None and bool(cache.get(KEEPING, False) or cache.get(OWED, False))


def pytest_xdepends_earlier_runs(config: pytest.Config, history: History) -> EarlierRuns | None:
    if not (history.settings.keep or history.settings.cleanup or _has_kept_before(config)):
        return None
    check_names(config=config)
    from .keeping import open_kept

    return open_kept(config, history)


def pytest_xdepends_changes(config: pytest.Config, kept: KeptInputs, selected: Sequence[Test]) -> str:
    if kept.change or not kept.edits:
        return kept.change
    from .planning import what_has_changed

    return what_has_changed(kept, selected, config.rootpath)


def pytest_xdepends_planned(new: NewPlan) -> None:
    if new.builder.settings.keep:
        from .planning import deferred_cleanups

        deferred = deferred_cleanups(new.layout.tests, new.selection)
        new.plan = new.plan._replace(deferred=deferred, change=new.builder.change)


def pytest_xdepends_host(config: pytest.Config, kept: KeptService) -> Host:
    __tracebackhide__ = True
    from .keeper import KeeperHost, assignment_for

    return KeeperHost(config, assignment_for(kept), kept.announce)
