"""The end of a run: it hands the run's state to the outputs, the history, the exit code and the summary.

Stopping a run early is not done here, but in serial_loop.py and parallel/dispatcher.py.

What stays true: the exit code is only ever made worse here, except that a shard or retry with no test to run
is a success. A command that runs no test leaves a saved record as it is.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ..notices import warn
from ..record import cache
from ..record.model import Record
from ..report import outputs
from ..settings import Settings
from . import learning, summary
from .history import History
from .recording import Recording
from .state import RunState

if TYPE_CHECKING:
    from .live import Live

ENDINGS = {
    pytest.ExitCode.INTERRUPTED: "The run was interrupted.",
    pytest.ExitCode.INTERNAL_ERROR: "The run ended with an internal error.",
    pytest.ExitCode.USAGE_ERROR: "The run ended with a usage error.",
}
ONLY_LOOKING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")
OUTCOMES = ("failed", "passed", "skipped", "xfailed", "xpassed", "error")


class SessionFinish:
    """The plugin that ends a run. It is registered only where there is a plan or something to write."""

    def __init__(
        self, session: pytest.Session, settings: Settings, history: History, run_state: RunState
    ) -> None:
        self._session = session
        self._config = config = session.config
        self._settings = settings
        self._history = history
        self._run_state = run_state
        self._recording = Recording(run_state, settings, history)
        self._live: Live | None = None
        self._timing: list[str] = []
        self._reason_to_fail: str | None = None
        try:
            outputs.check(settings.outputs, "--depends-")
        except outputs.OutputError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(self, "xdepends-finish")

    def begin(self) -> None:
        self._recording.begin()
        if self._settings.live:
            from .live import Live

            path = self._settings.outputs["html"]
            self._live = Live(
                path, self._recording.record(), self._config.rootpath.name, self._run_state.ledgers[0]
            )

    # Innermost: after pytest has written its list of failures, and before it prints the summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        config, run_state, session = self._config, self._run_state, self._session
        run_state.close()
        is_looking = self._settings.runs_nothing or any(
            config.getoption(name, False) for name in ONLY_LOOKING
        )
        self._make_record(is_looking)
        if run_state.has_begun and not is_looking:
            learning.learn(config, run_state)
        self._warn()
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and run_state.plan.may_be_empty:
            session.exitstatus = pytest.ExitCode.OK
        if session.exitstatus == pytest.ExitCode.OK:
            self._reason_to_fail = run_state.reason_to_fail()
        if self._reason_to_fail:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        still_failing = learning.still_failing(config, run_state)
        result = yield
        cache.add_last_failed(config, still_failing)
        return result

    def _make_record(self, is_looking: bool) -> None:
        run_state, settings, verbosity = self._run_state, self._settings, self._config.getoption("verbose", 0)
        is_timed = (
            run_state.has_begun
            and run_state.is_parallel
            and verbosity >= 0
            and (run_state.plan.constrains() or settings.always)
        )
        if self._live:
            self._live.stop()
        if not (is_timed or settings.saves_something):
            return
        from ..report import findings

        record = self._recording.record(self._ending(), self._outcomes())
        if run_state.has_begun and not is_looking:
            is_ours = run_state.is_parallel and not run_state.plan.is_watched
            record = findings.explained(record, worker_order=settings.worker_order if is_ours else "")
            if is_timed:
                self._timing = findings.lines(record, whole=verbosity > 0)
            self._keep(record)
        self._write(record, is_looking)

    def _ending(self) -> str:
        run_state, status = self._run_state, self._session.exitstatus
        if status == pytest.ExitCode.INTERRUPTED and run_state.collection_errors and not run_state.has_begun:
            return ""  # which is how pytest refuses to run after a collection error
        return next((text for code, text in ENDINGS.items() if code == status), "")

    def _outcomes(self) -> dict[str, int]:
        stats = getattr(self._config.pluginmanager.getplugin("terminalreporter"), "stats", {})
        counts = {
            name: sum(getattr(one, "count_towards_summary", True) for one in stats.get(name, ()))
            for name in OUTCOMES
        }
        return {name: number for name, number in counts.items() if number}

    def _keep(self, record: Record) -> None:
        kept, ledger = self._history.kept, self._run_state.ledgers[0]
        try:
            if kept and self._settings.cleanup:
                for fault in kept.clean_up(ledger.plan, record.tests):
                    self._run_state.add_fault(fault)
            elif kept and self._settings.keep:
                kept.keep(ledger, record.tests)
        except OSError as error:
            self._run_state.add_fault(f"the kept results could not be written: {error.strerror}")

    def _write(self, record: Record, is_looking: bool) -> None:
        run_state = self._run_state
        # With no test and no fault there is nothing to save, so a record that is there stays as it is.
        has_news = (
            record.tests
            or run_state.collection_errors
            or self._session.exitstatus == pytest.ExitCode.INTERRUPTED
        )
        saves_over_retried = self._settings.retry == self._settings.outputs.get("save")
        is_empty_shard = run_state.plan.may_be_empty and not saves_over_retried
        for kind, path in self._settings.outputs.items():
            is_drawing = kind in ("graph", "html") and (bool(run_state.ledgers) or not is_looking)
            is_stale = kind == "save" and not (has_news or is_empty_shard) and path.exists()
            if is_drawing or not (is_looking or is_stale):
                try:
                    outputs.write(kind, path, record, self._config.rootpath.name, ran=not is_looking)
                    run_state.wrote(str(path), None)
                except OSError as error:
                    run_state.wrote(str(path), error.strerror or str(error))
        if self._live:
            self._live.remove_script()

    def _warn(self) -> None:
        for text in summary.rebuilds(self._run_state):
            warn(self._config, text)
        for ledger in self._run_state.ledgers:
            for text in ledger.warnings:
                warn(self._config, text)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        run_state = self._run_state
        is_verbose = self._config.getoption("verbose", 0) > 0
        for title, lines in summary.sections(run_state, self._timing, is_verbose=is_verbose).items():
            if lines:
                terminalreporter.write_sep("=", title, yellow=title != "schedule")
            for line in lines:
                terminalreporter.write_line(line)
        for path, error in run_state.written.items():
            if error:
                line = f"xdepends: cannot write {path}: {error}"
            else:
                line = f"xdepends: wrote {path}"
            terminalreporter.write_line(line, red=bool(error))
        if self._reason_to_fail:
            terminalreporter.write_line(f"xdepends: exit code 1, because {self._reason_to_fail}", red=True)
