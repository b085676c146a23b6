"""The role of a process without workers. pytest's own loop runs the tests, in the plan's order."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING

import pytest

from ..collect.hooks import CollectionHooks, Confirm
from ..notices import say
from .role import Role

if TYPE_CHECKING:
    from ..collect.plan_inputs import PlanInputs
    from ..collect.planning import PlannedSuite, Planning
    from .serial_loop import Isolation, SerialLoop


class Serial(Role):
    suite: PlannedSuite | None = None
    _loop: SerialLoop | None = None
    _plan_inputs: PlanInputs

    def __init__(self, session: pytest.Session, isolation: Callable[..., Isolation]) -> None:
        """`isolation` makes what starts the processes of isolated tests, which needs xdist."""
        super().__init__(session)
        self._isolation = isolation

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        CollectionHooks(self.session, self._plan)

    def _plan(self, collection: CollectionHooks) -> Confirm | None:
        if not (self.wants_plan or collection.sees_declarations(self.settings.order_marks)):
            return None
        from ..internals.check import check_pytest

        check_pytest(self.session)
        from ..collect.planning import Planning

        self._plan_inputs = self.history.plan_inputs()
        return partial(self._confirm, Planning(collection, self.settings, self._plan_inputs))

    def _confirm(self, planning: Planning) -> None:
        self.suite = planning.confirm()
        if self.suite is None:
            return
        plan = self.suite.plan
        # An editor collects at every save, and such a listing has no results and no exit code of ours.
        is_mere_listing = self.config.option.collectonly and not self.settings.saves_something
        if plan.may_be_empty or not is_mere_listing:
            self.need_state().open(plan)
        for line in plan.listings:
            say(self.config, line)

    def pytest_report_collectionfinish(self) -> list[str]:
        if self.suite is None:
            return []
        notes = self.notes(self.suite.plan)
        if self.suite.plan.has_isolated and not (self.settings.runs_nothing or self._may_isolate()):
            notes.append("xdepends: isolated tests need -n 1 or more; without it they share this process")
        return notes

    def _may_isolate(self) -> bool:
        """Not under `-n0`, under `-p no:xdist`, or in a debugger."""
        from ..compat.debuggers import is_debugged

        return getattr(self.config.option, "numprocesses", 0) is None and not is_debugged(self.config)

    @pytest.hookimpl(specname="pytest_runtestloop", tryfirst=True)
    def pytest_runtestloop_with_isolation(self) -> bool | None:
        """Take the place of pytest's loop, which cannot leave a test to another process."""
        if self._loop is None or self._loop.isolation is None:
            return None
        self._loop.run_all()
        return True

    def _stop_gently(self, reason: str) -> bool:
        __tracebackhide__ = True
        if self._loop:
            self._loop.interrupt(reason)
        return self._loop is not None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config, suite = session.config, self.suite
        is_refused = session.testsfailed and not config.option.continue_on_collection_errors
        if self.settings.runs_nothing:
            config.option.collectonly = True  # only now, or pytest would print its tree too
        if self.settings.plan and suite and not is_refused:
            from ..report.plan import plan_lines

            say(config, "\n".join(["", *plan_lines(suite.plan)]))
        if suite is None or is_refused or config.option.collectonly:
            return (yield)
        from .serial_loop import SerialLoop

        run_state = self.need_state()
        self._loop = SerialLoop(session, suite, run_state, self.settings.slots)
        if suite.plan.has_isolated and self._may_isolate():
            self._loop.isolation = self._isolation(config, suite.plan, self._plan_inputs, self._loop)
        if suite.plan.needs_orderly_stop or self._loop.isolation:
            self.take_signals()
        if self.signals:
            self._loop.share_signals(self.signals)
        self.begin()
        with self._loop.running():
            return (yield)
