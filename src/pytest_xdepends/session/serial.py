"""The role of a process without workers. pytest's own loop runs the tests, in the plan's order."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from ..collect.watch import Watch
from .role import Role

if TYPE_CHECKING:
    from ..collect.suite import Suite


class Serial(Role):
    _suite: Suite | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        Watch(self._session, self._plan)

    def _plan(self, watch: Watch) -> None:
        if self._settings.wants_plan or watch.sees_declarations():
            from ..collect.suite import plan_suite

            if suite := plan_suite(watch, self._settings, self._inputs.brief()):
                self._suite = suite
                self._need_finish().open(suite.plan)

    def pytest_report_collectionfinish(self) -> list[str]:
        return list(self._suite.plan.notes) if self._suite else []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config, suite = session.config, self._suite
        refused = session.testsfailed and not config.option.continue_on_collection_errors
        if self._settings.plan:
            config.option.collectonly = True  # only now, or pytest would print its tree too
            if suite and not refused:
                from ..notices import say
                from ..report.plan import plan_lines

                say(config, "\n".join(["", *plan_lines(suite.plan)]))
        if suite is None or refused or config.option.collectonly:
            return (yield)
        from .serial_loop import Steps

        steps = Steps(session, suite, self._need_finish())
        try:
            return (yield)
        except (session.Failed, session.Interrupted):
            steps.clean_up()
            raise
