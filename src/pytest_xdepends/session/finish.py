"""The end of a run, on the controller: the cache, the files, the summary and the exit code."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from ..core.plan import Plan, Planned
from ..core.verdicts import NOT_RUN, PASSED
from ..core.words import count, some
from ..notices import warn
from ..record import cache
from ..record.model import Entry
from ..report import summary
from ..settings import Settings
from .history import Inputs
from .ledger import Ledger
from .outputs import Outputs


class Finish:
    """A plugin, registered only where there is a plan."""

    def __init__(self, session: pytest.Session, settings: Settings, inputs: Inputs) -> None:
        self.ledgers: list[Ledger] = []
        self.outputs = Outputs(settings, session.config.rootpath.name)
        self.began = False
        self.workers = 0  # in a parallel run whose workers share the tests
        self.cut_short: list[str] = []  # why tests were left unrun, if nobody asked for that
        self._session = session
        self._config = session.config
        self._settings = settings
        self._inputs = inputs
        self._written: list[tuple[str, bool]] = []
        self._timing: list[str] = []
        self._red_for: str | None = None
        session.config.pluginmanager.register(self, "xdepends-finish")

    def open(self, plan: Plan) -> Ledger:
        self.ledgers.append(Ledger(plan, self._inputs.earlier))
        return self.ledgers[-1]

    def begin(self) -> None:
        self.began = True
        self.outputs.follow(self.ledgers[0])

    def _ended(self) -> Iterator[tuple[Planned, Entry]]:
        for ledger in self.ledgers:
            yield from (
                (test, entry) for test, entry in zip(ledger.plan.tests, ledger.entries, strict=True) if entry
            )

    # Innermost: after pytest has written its list of failures, and before it prints the summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        config = self._config
        if not self.ledgers:
            self.open(Plan())  # interrupted while collecting: resumed results still go forward
        for ledger in self.ledgers:
            ledger.close()
        self._write_outputs()
        if self.began and not config.getoption("setuponly", False):
            cache.add_durations(
                config, {e.id: e.duration for _, e in self._ended() if e.duration is not None}
            )
            if config.getoption("stepwise", False):
                self._remember_stepwise()
        self._warn_of_rebuilds()
        self._set_exit_code()
        blocked = [(test.nodeid or test.id, entry.cause) for test, entry in self._ended() if entry.cause]
        failed_before = cache.last_failed(config) if blocked else {}
        result = yield
        cache.add_last_failed(
            config, [nodeid for nodeid, cause in blocked if cause.failure or nodeid in failed_before]
        )
        return result

    def _write_outputs(self) -> None:
        verbosity = self._config.option.verbose
        timed = self.began and self.workers > 0 and verbosity >= 0 and any(self.ledgers[0].plan.edges)
        if timed or self._settings.wants_record:
            record = self.outputs.record(self.ledgers, self._problems())
            ran = not (self._config.option.collectonly or self._config.getoption("setuponly", False))
            self._written = self.outputs.write(record, ran=ran)
            self._timing = summary.timing(record, self.workers, whole=verbosity > 0) if timed else []

    def _problems(self) -> list[str]:
        terminal: Any = self._config.pluginmanager.getplugin("terminalreporter")
        problems = []
        for report in terminal.stats.get("error", ()) if terminal else ():
            if isinstance(report, pytest.CollectReport):
                raised = [
                    line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")
                ]
                text = f"{report.nodeid}: {raised[-1]}" if raised else report.longreprtext
                problems.append(f"Collection error: {text[:2000]}")
        endings = {
            pytest.ExitCode.INTERRUPTED: "The run was interrupted.",
            pytest.ExitCode.INTERNAL_ERROR: "The run ended with an internal error.",
            pytest.ExitCode.USAGE_ERROR: "The run ended with a usage error.",
        }
        ending = [text for code, text in endings.items() if code == self._session.exitstatus]
        return problems + (self.cut_short[:1] or ending)

    def _remember_stepwise(self) -> None:
        passed = set(cache.stepwise_passed(self._config) if self.ledgers[0].plan.stepwise_resumed else ())
        passed.update(test.nodeid or test.id for test, _ in self._ended())
        passed.difference_update(
            test.nodeid or test.id for test, entry in self._ended() if entry.verdict != PASSED
        )
        cache.set_stepwise_passed(self._config, passed)

    def _warn_of_rebuilds(self) -> None:
        texts: dict[str, None] = {}
        for ledger in self.ledgers:
            plan = ledger.plan
            tie_of = {test: tie for tie in plan.ties for test in tie.tests} if ledger.rebuilt else {}
            for fixture, tests in ledger.rebuilt.items():
                for test in tests:
                    tied = some([plan.tests[other].id for other in tie_of[test].tests[:200]], 10)
                    texts[
                        f"fixture {fixture!r} was torn down and set up again between tied tests: {tied}"
                    ] = None
        for text in texts:
            warn(self._config, f"{text}. If it has parameters, pair the tests by them with per=.")

    def _set_exit_code(self) -> None:
        session = self._session
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self.ledgers[0].plan.empty_shard:
            session.exitstatus = pytest.ExitCode.OK
        if session.exitstatus != pytest.ExitCode.OK:
            return
        # No test has failed in this run, so pytest would call it a success.
        causes = (entry.cause for _, entry in self._ended() if entry.cause and entry.cause.failure)
        if cause := next(causes, None):
            self._red_for = f"tests were blocked by {cause}"
        elif self.cut_short:
            self._red_for = "tests were not run"
        elif not all(written for _, written in self._written):
            self._red_for = "a file could not be written"
        if self._red_for:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        sections = {
            "blocked tests": summary.root_causes([entry for _, entry in self._ended()]),
            "tests that were not run": self._not_run() if self.cut_short else [],
            "cleanups that did not run": self._cleanups_not_run()
            if self.began and self._session.exitstatus
            else [],
            "schedule": self._timing,
        }
        for title, lines in sections.items():
            if lines:
                terminalreporter.write_sep("=", title, yellow=title != "schedule")
            for line in lines:
                terminalreporter.write_line(line)
        for line, written in self._written:
            terminalreporter.write_line(line, red=not written)
        if self._red_for:
            terminalreporter.write_line(f"xdepends: exit code 1, because {self._red_for}", red=True)

    def _not_run(self) -> list[str]:
        ids = [entry.id for ledger in self.ledgers for entry in ledger.snapshot() if entry.verdict == NOT_RUN]
        shown = ids if self._config.option.verbose > 0 else ids[:50]
        more = [f"  and {len(ids) - len(shown)} more (-v lists all)"] if len(shown) < len(ids) else []
        return [
            *self.cut_short,
            f"{count(len(ids), 'test')} not run:",
            *(f"  {test}" for test in shown),
            *more,
        ]

    def _cleanups_not_run(self) -> list[str]:
        return [
            entry.id
            for ledger in self.ledgers
            for test, entry in enumerate(ledger.snapshot())
            if ledger.plan.tests[test].cleanup and entry.verdict == NOT_RUN and test not in ledger.dropped
        ]
