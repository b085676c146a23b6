"""The end of a run: it hands the run's state to the outputs, the history, the exit code and the summary.

Stopping a run early is not done here, but in serial_loop.py and parallel/dispatcher.py.

What stays true: the exit code is only ever made worse here, except that a shard, stage or retry with no test
to run is a success. From the start of a run, the file of its record holds no other run's. A command that only
looks at the suite leaves that file as it is.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from ..notices import warn
from ..record import cache, verdict
from ..record.model import EXCUSED, Record
from ..report import outputs
from ..settings import Settings
from . import learning, summary
from .history import History
from .recording import Recording
from .state import RunState

if TYPE_CHECKING:
    from .live import Live

ENDINGS: dict[int, str] = {
    pytest.ExitCode.INTERRUPTED: "The run was interrupted.",
    pytest.ExitCode.INTERNAL_ERROR: "The run ended with an internal error.",
    pytest.ExitCode.USAGE_ERROR: "The run ended with a usage error.",
}
MEANINGS = {2: " (interrupted)", 3: " (an internal error)", 4: " (a usage error)", 5: " (no tests)"}
SHORT_RUN = 2.0  # seconds; a shorter run gets no word on its schedule without -v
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
        self._is_looking = settings.only_looks
        self._record: Record | None = None  # once the session has finished; without its status
        self._written_status: int | None = None
        if "save" in settings.outputs and not self._is_looking:
            self._write(self._recording.unfinished(), ["save"])
        config.add_cleanup(self._note_final_status)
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
        if self._live:
            self._live.stop()
        if run_state.has_begun and not self._is_looking:
            self._keep()
            learning.learn(config, run_state)
        self._warn()
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and run_state.plan.may_be_empty:
            session.exitstatus = pytest.ExitCode.OK
        self._record = record = self._make_record()
        if not self._is_looking:
            self._fail_because(next(verdict.objections(record), None))
        still_failing = learning.still_failing(config, run_state)
        try:
            return (yield)
        finally:  # other plugins have had their say on the status
            cache.add_last_failed(config, still_failing)
            self._write_all(record)

    def _fail_because(self, objection: str | None) -> None:
        if objection and self._session.exitstatus == pytest.ExitCode.OK:
            self._reason_to_fail = objection.partition("\n")[0].rstrip(":")
            self._session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _make_record(self) -> Record:
        run_state, settings, verbosity = self._run_state, self._settings, self._config.getoption("verbose", 0)
        record = self._recording.record(self._ending(), self._outcomes())
        if self._session.exitstatus == pytest.ExitCode.OK and not run_state.without_verdict():
            # Someone has ended the run on purpose, as with `pytest.exit(returncode=0)`.
            tests = [entry._replace(reason=EXCUSED) if entry.is_unrun else entry for entry in record.tests]
            record = record._replace(tests=tests)
        is_timed = (
            run_state.is_parallel and verbosity >= 0 and (run_state.plan.constrains() or settings.always)
        )
        if run_state.has_begun and not self._is_looking and (is_timed or settings.outputs):
            from ..report import findings, timing

            record = findings.explained(record)
            is_worth_telling = timing.span_of(record) >= SHORT_RUN and not any(verdict.objections(record))
            if is_timed and (verbosity > 0 or is_worth_telling):
                self._timing = findings.lines(record, whole=verbosity > 0)
        return record

    def _ending(self) -> str:
        run_state, status = self._run_state, self._session.exitstatus
        if status == pytest.ExitCode.INTERRUPTED and run_state.collection_errors and not run_state.has_begun:
            return ""  # which is how pytest refuses to run after a collection error
        return ENDINGS.get(status, "")

    def _outcomes(self) -> dict[str, int]:
        stats = getattr(self._config.pluginmanager.getplugin("terminalreporter"), "stats", {})
        counts = {name: sum(_is_counted(report, name) for report in stats.get(name, ())) for name in OUTCOMES}
        return {name: number for name, number in counts.items() if number}

    def _keep(self) -> None:
        kept, ledger = self._history.kept, self._run_state.ledgers[0]
        try:
            if kept:
                kept.end(ledger, is_interrupted=self._run_state.signals > 0)
        except pytest.fail.Exception as cut_short:
            self._run_state.add_fault(str(cut_short))
        except OSError as error:
            self._run_state.add_fault(f"the kept results could not be written: {error.strerror}")

    def _write_all(self, record: Record) -> None:
        kinds = list(self._settings.outputs)
        if self._is_looking:
            kinds = [kind for kind in kinds if kind in ("graph", "html") and self._run_state.ledgers]
        # The record comes last, so that it has any fault of the other files.
        for kind in sorted(kinds, key=lambda kind: kind == "save"):
            self._written_status = self._session.exitstatus
            if error := self._write(self._with_status(record), [kind]):
                self._fail_because(error)
                self._record = record = record._replace(faults=[*record.faults, error])
        if self._live:
            self._live.remove_script()

    def _with_status(self, record: Record) -> Record:
        status = int(self._session.exitstatus)
        if self._is_looking:
            return record
        return verdict.with_status(record, status, MEANINGS.get(status, ""))

    def _write(self, record: Record, kinds: Sequence[str]) -> str | None:
        """Returns what has gone wrong."""
        for kind in kinds:
            path = self._settings.outputs[kind]
            try:
                outputs.write(kind, path, record, self._config.rootpath.name, ran=not self._is_looking)
            except OSError as error:
                self._run_state.wrote(str(path), error.strerror or str(error))
                return f"{path} could not be written"
            self._run_state.wrote(str(path), None)
        return None

    def _note_final_status(self) -> None:
        """A plugin may change the status as late as `pytest_unconfigure`. Markdown cannot be taken back."""
        if self._record is None or self._is_looking or self._written_status is None:
            return
        if self._written_status != self._session.exitstatus:
            kinds = [kind for kind in self._settings.outputs if kind in ("save", "html")]
            self._write(self._with_status(self._record), kinds)

    def _warn(self) -> None:
        for text in summary.rebuilds(self._run_state):
            warn(self._config, text)
        for ledger in self._run_state.ledgers:
            for text in ledger.warnings:
                warn(self._config, text)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        run_state = self._run_state
        is_verbose = self._config.getoption("verbose", 0) > 0
        sections = summary.sections(run_state, self._record, is_verbose=is_verbose)
        if is_verbose:
            sections["schedule"] = self._timing
        for title, lines in sections.items():
            if lines:
                terminalreporter.write_sep("=", title, yellow=title not in ("schedule", "stages"))
            for line in lines:
                terminalreporter.write_line(line)
        for line in filter(None, [run_state.hint, *([] if is_verbose else self._timing)]):
            terminalreporter.write_line(f"xdepends: {line}")
        for path, error in run_state.written.items():
            if error:
                line = f"xdepends: cannot write {path}: {error}"
            else:
                line = f"xdepends: wrote {path}"
            terminalreporter.write_line(line, red=bool(error))
        if self._reason_to_fail:
            terminalreporter.write_line(f"xdepends: exit code 1, because {self._reason_to_fail}", red=True)


def _is_counted(report: object, outcome: str) -> bool:
    """pytest-sugar keeps the setups and teardowns that have passed among the tests."""
    is_phase = outcome == "passed" and getattr(report, "when", "call") != "call"
    return getattr(report, "count_towards_summary", True) and not is_phase
