"""Watching pytest's own collection, and starting to plan where a suite declares something.

This runs for every suite, so it stays small, and it loads private names only once there is a sign of that.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import pytest

from ..internals import check_session
from ..shared import has_been_used

Confirm = Callable[[], None]


class Recorder:
    """Keeps each collector's children. It is the innermost wrapper, to get ahead of `--lf`."""

    def __init__(self, config: pytest.Config) -> None:
        self.reports: dict[pytest.Collector, pytest.CollectReport] = {}
        self.last_failed_only = bool(config.getoption("lf", False))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = self.reports[collector] = yield
        if self.last_failed_only and isinstance(collector, pytest.File):
            if report.passed and not report.result:
                del self.reports[collector]  # --lf has not looked inside
            else:
                self.reports[collector] = copy.copy(report)
                self.reports[collector].result = list(report.result)  # --lf filters the list in place
        return report


class CollectionHooks:
    """Notes who deselects what, and has the run planned when collection finishes.

    Other plugins see the planned items in `pytest_collection_finish`, and may change them yet again. So
    `plan` returns a function that confirms the plan after them, or None if there is nothing to plan.
    The `announcers`, which tell the world what was collected, come last of all.

    Register it during `pytest_collection`: the later a `tryfirst` wrapper comes, the further out it is.
    """

    def __init__(
        self,
        session: pytest.Session,
        plan: Callable[[CollectionHooks], Confirm | None],
    ) -> None:
        self.session = session
        self.recorder = Recorder(session.config)
        self.collected: list[pytest.Item] | None = None  # before any plugin changed the list
        self.deselections: list[tuple[str, list[pytest.Item]]] = []  # by the name of the plugin
        self._plan = plan
        self.announcers = [session.config.pluginmanager.getplugin("terminalreporter")]
        session.config.pluginmanager.register(self.recorder)
        session.config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, object, object]:
        collected = list(items)
        result = yield
        self.collected = collected
        return result

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        # The hook does not say who calls it, but the stack does.
        plugins = {
            getattr(hook.function, "__code__", None): hook.plugin_name
            for hook in self.session.config.hook.pytest_collection_modifyitems.get_hookimpls()
        }
        frame = inspect.currentframe()
        while frame and frame.f_code not in plugins:
            frame = frame.f_back
        real = [item for item in items if isinstance(item, pytest.Item)]  # some plugins pass stand-ins
        caller = plugins[frame.f_code] if frame else ""
        self.deselections.append((caller, real))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self) -> Generator[None, object, object]:
        config = self.session.config
        try:
            if self.collected is None:  # collection has failed, and pytest is on its way out
                return (yield)
            confirm = self._plan(self)
            if confirm is None:
                return (yield)
            from ..internals.pytest import called_last

            with called_last(config.hook.pytest_collection_finish, self.announcers):
                result = yield
                confirm()
            return result
        finally:
            config.pluginmanager.unregister(self.recorder)
            config.pluginmanager.unregister(self)

    def sees_declarations(self, order_marks: str) -> bool:
        """Return whether the collected tests declare anything, in our terms or in another plugin's."""
        config = self.session.config
        items = [*(self.collected or ()), *self.session.items]
        parents = {
            node for parent in {item.parent for item in items} if parent for node in parent.listchain()
        }
        nodes = [*items, *parents]
        if _is_marked(nodes) or self._has_our_fixtures() or self._may_have_missed_a_cleanup():
            return True
        return bool(config.hook.pytest_xdepends_declares(config=config, nodes=nodes, order_marks=order_marks))

    def _has_our_fixtures(self) -> bool:
        """Return whether the suite has a shared fixture, or a wide one that takes `handoff` or `lock_slots`.

        Only private names can tell, so they are used only if there is a sign of one.
        """
        names = (getattr(item, "fixturenames", ()) for item in self.session.items)
        if not (any("handoff" in own or "lock_slots" in own for own in names) or has_been_used()):
            return False
        check_session(self.session)
        from .fixtures import has_shared_fixture, has_wide_reader

        return has_shared_fixture(self.session) or has_wide_reader(self.session)

    def _may_have_missed_a_cleanup(self) -> bool:
        """Return whether the rest of a partly selected file may hold the cleanup of a selected test."""
        config, reports = self.session.config, self.recorder.reports
        if not (self.recorder.last_failed_only or any("::" in str(arg) for arg in config.args)):
            return False
        nodes = [node for report in reports.values() for node in report.result]
        if _is_marked(nodes):
            return True
        if any(_has_marked_method(node.obj) for node in nodes if isinstance(node, pytest.Class)):
            return True
        return any(b"cleans_up" in Path(name).read_bytes() for name in conftests(config))


def _has_marked_method(cls: type) -> bool:
    """Return whether a method of a class has our mark. A class that was not selected has no items to ask."""
    for base in cls.__mro__:
        for method in filter(inspect.isfunction, vars(base).values()):
            marks = getattr(method, "pytestmark", [])
            if not isinstance(marks, list):
                marks = [marks]
            if any(getattr(mark, "name", "") == "depends" for mark in marks):
                return True
    return False


def conftests(config: pytest.Config) -> dict[str, Any]:
    plugins = config.pluginmanager.list_name_plugin()
    return {name: plugin for name, plugin in plugins if name.endswith("conftest.py") and plugin}


def _is_marked(nodes: Iterable[Any]) -> bool:
    return any(mark.name == "depends" for node in nodes for mark in node.own_markers)
