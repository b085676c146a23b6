"""What the two roles that report a run have in common: the serial process and the controller."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from .. import clock
from ..notices import WaitNotices, outlast_terminal
from ..settings import Settings
from .history import History

if TYPE_CHECKING:
    from ..core.plan import Plan
    from ..signals import Signals
    from .session_finish import SessionFinish
    from .state import RunState


class Role:
    def __init__(self, session: pytest.Session) -> None:
        self.session = session
        self.config = session.config
        self.settings = Settings(session.config)
        try:
            self.history = History(session.config, self.settings)
        except pytest.UsageError:
            if "save" in self.settings.outputs and not self.settings.only_looks:
                from .recording import discredit

                discredit(self.settings.outputs["save"])
            raise
        self._failed_collections: list[pytest.CollectReport] = []
        self._state: RunState | None = None
        self._finish: SessionFinish | None = None
        self.signals: Signals | None = None
        if self.settings.saves_something:
            self.need_state()  # even an interrupted collection leaves a record
            self.take_signals()

    @property
    def wants_plan(self) -> bool:
        return self.settings.wants_plan or bool(self.history.rules)

    def need_state(self) -> RunState:
        """The run's state, made on first need. A suite that declares nothing never gets here."""
        if self._state is None:
            from .session_finish import SessionFinish
            from .state import RunState

            self._state = RunState(self.history.earlier)
            self._finish = SessionFinish(self.session, self.settings, self.history, self._state)
            for report in self._failed_collections:
                self.pytest_collectreport(report)
        return self._state

    def begin(self, workers: int | None = None) -> None:
        """The first test is about to start, on this many workers that share the tests."""
        run_state = self.need_state()
        if self.history.kept and run_state.ledgers and not self.config.getoption("setupplan", False):
            try:
                self.history.kept.begin(run_state.ledgers[0])
            except pytest.fail.Exception as cut_short:  # by a signal
                raise KeyboardInterrupt(str(cut_short)) from None
        if run_state.plan.shares_fixtures:
            announce = WaitNotices(self.config)
            for ledger in run_state.ledgers:
                ledger.announce = announce
        run_state.begin(workers)
        assert self._finish
        self._finish.begin()

    def notes(self, plan: Plan) -> list[str]:
        notes = [*self.history.notes, *plan.notes]
        if not plan.tests and self.history.retried:
            notes.append("xdepends: nothing to retry")
        if self.history.kept:
            notes += self.history.kept.notes(plan)
        return notes

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.failed:
            return
        if self._state is None:
            self._failed_collections.append(report)
            return
        from .state import CollectionError

        raised = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
        if raised:
            text = f"{report.nodeid}: {raised[-1]}"
        else:
            text = report.longreprtext
        path = report.nodeid.partition("::")[0] or "."
        if hasattr(report, "from_xdepends"):
            path = ""
        self._state.collection_failed(CollectionError(path, text[:2000]))

    def take_signals(self) -> None:
        from ..signals import Signals

        if self.signals is None:
            self.signals = Signals(self._on_signal)
            self.signals.install()
            self.config.add_cleanup(self.signals.remove)

    def _on_signal(self, name: str) -> None:
        __tracebackhide__ = True
        if name == "SIGHUP":
            outlast_terminal(self.config)
        run_state = self.need_state()
        if not run_state.signalled(clock.now()):
            return
        if run_state.is_in_a_hurry or not self._stop_gently(f"{name} received"):
            raise KeyboardInterrupt(name)

    def _stop_gently(self, reason: str) -> bool:
        """From a signal handler: stop so that the cleanups still run. False if no test has started."""
        raise NotImplementedError

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        result = yield
        if self.history.kept:
            for line in self.history.kept.reminders():
                terminalreporter.write_line(line, yellow=True)
        return result
