"""What the two roles that report a run have in common: the serial process and the controller."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..settings import Settings
from .history import History

if TYPE_CHECKING:
    from ..core.plan import Plan
    from ..signals import Signals
    from .ending import Ending
    from .state import RunState


class Role:
    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._config = session.config
        self._settings = Settings(session.config)
        self._history = History(session.config, self._settings)
        self._failed_collections: list[pytest.CollectReport] = []
        self._reporting: tuple[RunState, Ending] | None = None
        self._signals: Signals | None = None
        if self._settings.saves_something:
            self._report_run()  # even an interrupted collection leaves a record
            self._take_signals()

    @property
    def _wants_plan(self) -> bool:
        return self._settings.wants_plan or bool(self._history.rules)

    def _report_run(self) -> tuple[RunState, Ending]:
        """From now on the run has a run's state. A suite that declares nothing never gets here."""
        if self._reporting is None:
            from .ending import Ending
            from .state import RunState

            run_state = RunState(self._history.earlier)
            self._reporting = run_state, Ending(self._session, self._settings, self._history, run_state)
            for report in self._failed_collections:
                self.pytest_collectreport(report)
        return self._reporting

    def _notes(self, plan: Plan) -> list[str]:
        notes = [*self._history.notes, *plan.notes]
        if not plan.tests and self._history.retried:
            notes.append("xdepends: nothing to retry")
        if not plan.tests and self._settings.cleanup:
            notes.append("xdepends: no cleanup is owed")
        return notes

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self._reporting is None:
            self._failed_collections.append(report)
        elif report.failed and self._reporting:
            from .state import CollectionError

            raised = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
            text = f"{report.nodeid}: {raised[-1]}" if raised else report.longreprtext
            path = "" if hasattr(report, "from_xdepends") else report.nodeid.partition("::")[0] or "."
            self._reporting[0].collection_failed(CollectionError(path, text[:2000]))

    def _take_signals(self) -> None:
        from ..signals import Signals

        if self._signals is None:
            self._signals = Signals(self._on_signal)
            self._signals.install()
            self._config.add_cleanup(self._signals.remove)

    def _on_signal(self, name: str) -> None:
        __tracebackhide__ = True
        run_state, _ = self._report_run()
        run_state.signalled()
        if run_state.is_in_a_hurry or not self._stop_gently(f"{name} received"):
            raise KeyboardInterrupt(name)

    def _stop_gently(self, reason: str) -> bool:
        """From a signal handler: stop so that the cleanups still run. False if no test has started."""
        raise NotImplementedError

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, object, object]:
        result = yield
        if owed := self._history.owed_cleanups():
            from ..core.text import some

            shown = some(list(map(str, owed)), 3)
            terminalreporter.write_line(
                f"xdepends: cleanups are owed; --depends-cleanup runs them: {shown}", yellow=True
            )
        return result
