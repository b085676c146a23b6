"""The reports of one pytest session: its output files, its live page, and its lines in the summary.

What stays true: from the start of a run, the file of its record holds no other run's. A command that only
looks at the suite leaves that file as it is.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from ...record import verdict
from ...record.model import Record
from ...run.session_finish import SessionFinish
from ...run.state import RunState
from . import findings
from .hints import Hints
from .timing import span_of

if TYPE_CHECKING:
    from .live import Live

MEANINGS = {2: " (interrupted)", 3: " (an internal error)", 4: " (a usage error)", 5: " (no tests)"}
SHORT_RUN = 2.0  # seconds; a shorter run gets no word on its schedule without -v


class Reports:
    """The plugin that writes them. Making it raises a UsageError for a path that must not be written."""

    def __init__(self, finish: SessionFinish) -> None:
        self._finish = finish
        self._session = finish.session
        self._config = config = finish.session.config
        self._settings = settings = finish.settings
        self._hints = Hints(finish.run_state)
        self._live: Live | None = None
        self._record: Record | None = None  # without its status
        self._schedule: list[str] = []
        self._written: dict[str, str | None] = {}  # each output's path, and why it could not be written
        self._written_status: int | None = None
        if settings.outputs:
            self._check_paths()
        if "save" in settings.outputs and not settings.only_looks:
            self._write(finish.recording.unfinished(), "save")
        config.add_cleanup(self._note_final_status)
        config.pluginmanager.register(self._hints)

    def _check_paths(self) -> None:
        """Raise a usage error if an output would replace a file that it must not."""
        from . import outputs

        try:
            outputs.check(self._settings.outputs, "--depends-")
        except outputs.OutputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_xdepends_run_start(self, run_state: RunState) -> None:
        if self._settings.live:
            from .live import Live

            path, record = self._settings.outputs["html"], self._finish.recording.record()
            self._live = Live(path, record, self._config.rootpath.name, run_state.ledgers[0])

    def pytest_xdepends_record(self, record: Record) -> None:
        run_state, kinds = self._finish.run_state, list(self._settings.outputs)
        if self._live:
            self._live.stop()
        if self._settings.only_looks:
            kinds = [kind for kind in kinds if kind in ("graph", "html") and run_state.ledgers]
        elif run_state.has_begun:
            record = self._explained(record)
        # The record comes last, so that it has any fault of the other files.
        for kind in sorted(kinds, key=lambda kind: kind == "save"):
            self._written_status = self._session.exitstatus
            if error := self._write(self._with_status(record), kind):
                self._finish.fail_because(error)
                record = record._replace(faults=[*record.faults, error])
        self._record = record
        if self._live:
            self._live.remove_script()

    def _explained(self, record: Record) -> Record:
        """Add what limited the run to its record, and choose what the summary says of that."""
        run_state, verbosity = self._finish.run_state, self._config.getoption("verbose", 0)
        is_scheduled = run_state.is_parallel and (run_state.plan.constrains() or self._settings.always)
        is_worth_telling = (
            verbosity == 0 and span_of(record) >= SHORT_RUN and not any(verdict.objections(record))
        )
        is_told = is_scheduled and (verbosity > 0 or is_worth_telling)
        if is_told or self._settings.outputs:
            record = findings.explained(record)
        if is_told:
            self._schedule = findings.lines(record, whole=verbosity > 0)
        return record

    def _with_status(self, record: Record) -> Record:
        status = int(self._session.exitstatus)
        if self._settings.only_looks:
            return record
        return verdict.with_status(record, status, MEANINGS.get(status, ""))

    def _write(self, record: Record, kind: str) -> str | None:
        """Write one output, and return what has gone wrong."""
        from . import outputs

        path = self._settings.outputs[kind]
        try:
            outputs.write(kind, path, record, self._config.rootpath.name, ran=not self._settings.only_looks)
        except OSError as error:
            self._written[str(path)] = error.strerror or str(error)
            return f"{path} could not be written"
        self._written[str(path)] = None
        return None

    def _note_final_status(self) -> None:
        """Write the record and the page again if a plugin has changed the exit status since."""
        if self._record is None or self._settings.only_looks:
            return
        if self._written_status not in (None, self._session.exitstatus):
            for kind in self._settings.outputs.keys() & {"save", "html"}:
                self._write(self._with_status(self._record), kind)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        lines = [self._hints.command, *self._schedule]
        if self._schedule and self._config.getoption("verbose", 0) > 0:
            terminalreporter.write_sep("=", "schedule")
            for line in self._schedule:
                terminalreporter.write_line(line)
            lines = [self._hints.command]
        for line in filter(None, lines):
            terminalreporter.write_line(f"xdepends: {line}")
        for path, error in self._written.items():
            if error:
                terminalreporter.write_line(f"xdepends: cannot write {path}: {error}", red=True)
            else:
                terminalreporter.write_line(f"xdepends: wrote {path}")
