"""The end of a run: its record, its exit code, its part of the summary, and what later runs learn from it.

What stays true: the exit code is only ever made worse here, except that a shard, stage or retry with no test
to run is a success.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from ..graph.plan import shared_name
from ..graph.results import PASSED, PASSING
from ..graph.text import count, some
from ..notices import warn
from ..record import cache, verdict
from ..record.model import EXCUSED, Record, measured
from ..settings import Settings
from .history import History
from .recording import Recording
from .state import RunState

ENDINGS: dict[int, str] = {
    pytest.ExitCode.INTERRUPTED: "The run was interrupted.",
    pytest.ExitCode.INTERNAL_ERROR: "The run ended with an internal error.",
    pytest.ExitCode.USAGE_ERROR: "The run ended with a usage error.",
}
OUTCOMES = ("failed", "passed", "skipped", "xfailed", "xpassed", "error")
MOST_LINES = 20  # of one section, without -v


class SessionFinish:
    """The plugin that ends a run. It is registered only where there is a plan or something to write."""

    def __init__(
        self, session: pytest.Session, settings: Settings, history: History, run_state: RunState
    ) -> None:
        self.session = session
        self.settings = settings
        self.run_state = run_state
        self.recording = Recording(run_state, settings, history)
        self._config = config = session.config
        self._reason_to_fail: str | None = None
        self._record: Record | None = None  # once the session has finished; without its status
        config.hook.pytest_xdepends_recording(finish=self)
        config.pluginmanager.register(self, "xdepends-finish")

    def pytest_xdepends_run_start(self) -> None:
        self.recording.begin()

    # Innermost: after pytest has written its list of failures, and before it prints the summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, object, object]:
        config, run_state, session = self._config, self.run_state, self.session
        run_state.close()
        if run_state.has_begun and not self.settings.only_looks:
            config.hook.pytest_xdepends_run_end(run_state=run_state)
            learn(config, run_state)
        self._warn()
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and run_state.plan.may_be_empty:
            session.exitstatus = pytest.ExitCode.OK
        self._record = record = self._make_record()
        if not self.settings.only_looks:
            self.fail_because(next(verdict.objections(record), None))
        blocked = still_failing(config, run_state)
        try:
            return (yield)
        finally:  # other plugins have had their say on the status
            cache.add_last_failed(config, blocked)
            config.hook.pytest_xdepends_record(record=record)

    def fail_because(self, objection: str | None) -> None:
        if objection and self.session.exitstatus == pytest.ExitCode.OK:
            self._reason_to_fail = objection.partition("\n")[0].rstrip(":")
            self.session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _make_record(self) -> Record:
        """Return the record of this run."""
        run_state = self.run_state
        record = self.recording.record(self._ending(), self._outcomes())
        if self.session.exitstatus == pytest.ExitCode.OK and not run_state.without_verdict():
            # Someone has ended the run on purpose, as with `pytest.exit(returncode=0)`.
            tests = [entry._replace(reason=EXCUSED) if entry.is_unrun else entry for entry in record.tests]
            record = record._replace(tests=tests)
        return record

    def _ending(self) -> str:
        run_state, status = self.run_state, self.session.exitstatus
        if status == pytest.ExitCode.INTERRUPTED and run_state.collection_errors and not run_state.has_begun:
            return ""  # which is how pytest refuses to run after a collection error
        return ENDINGS.get(status, "")

    def _outcomes(self) -> dict[str, int]:
        stats = getattr(self._config.pluginmanager.getplugin("terminalreporter"), "stats", {})
        counts = {name: sum(_is_counted(report, name) for report in stats.get(name, ())) for name in OUTCOMES}
        return {name: number for name, number in counts.items() if number}

    def _warn(self) -> None:
        """Issue the warnings that have come up during the run."""
        for text in rebuilds(self.run_state):
            warn(self._config, text)
        for ledger in self.run_state.ledgers:
            for text in ledger.warnings:
                warn(self._config, text)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        is_verbose = self._config.getoption("verbose", 0) > 0
        for title, lines in sections(self.run_state, self._record, is_verbose=is_verbose).items():
            if lines:
                terminalreporter.write_sep("=", title, yellow=title != "stages")
            for line in lines:
                terminalreporter.write_line(line)

    @pytest.hookimpl(specname="pytest_terminal_summary", trylast=True)
    def pytest_terminal_summary_of_exit_code(self, terminalreporter: Any) -> None:
        if self._reason_to_fail:
            terminalreporter.write_line(f"xdepends: exit code 1, because {self._reason_to_fail}", red=True)


def _is_counted(report: object, outcome: str) -> bool:
    """Return whether a report counts in pytest's last line.

    pytest-sugar keeps the setups and teardowns that have passed among the tests.
    """
    is_phase = outcome == "passed" and getattr(report, "when", "call") != "call"
    return getattr(report, "count_towards_summary", True) and not is_phase


def sections(run_state: RunState, record: Record | None, *, is_verbose: bool) -> dict[str, Sequence[str]]:
    """Return our sections of the terminal summary, by title."""

    def abridged(lines: Sequence[str]) -> Sequence[str]:
        if is_verbose or len(lines) <= MOST_LINES:
            return lines
        return [*lines[:MOST_LINES], f"  and {len(lines) - MOST_LINES} more (-v lists all)"]

    entries = [entry for _, entry in run_state.ended()]
    results = record.own_tests() if record and run_state.has_begun else []
    flaky = verdict.flaky_lines(results)
    blocked = abridged(verdict.blocked_lines(entries))
    if blocked:
        blocked = [*blocked, *run_state.plan.advice]
    return {
        "blocked tests": blocked,
        count(len(flaky), "flaky test"): abridged(flaky),
        "interrupted": [
            f"{what} had been running on {worker} for {seconds:.1f}s"
            for ledger in run_state.ledgers
            for what, worker, seconds in ledger.interrupted
        ],
        "tests that were not run": abridged(_not_run(run_state)),
        "cleanups that did not run": abridged(_left_over(run_state)),
        "errors outside any test": [line for fault in run_state.faults for line in fault.splitlines()],
        "stages": verdict.stage_lines(results),
    }


def _not_run(run_state: RunState) -> list[str]:
    """Return the lines that name the tests without a verdict, and say why."""
    tests = run_state.without_verdict()
    if not (tests or run_state.why_cut_short):
        return []
    why = run_state.why_cut_short or [
        "Another plugin has changed or passed over them after the run was planned."
    ]
    return [why[0], f"{count(len(tests), 'test')} not run:", *why[1:], *(f"  {test}" for test in tests)]


def _left_over(run_state: RunState) -> list[str]:
    """Return a line for each cleanup, and each shared fixture's teardown, that has not run."""
    if not run_state.has_begun:
        return []
    lines = []
    for ledger in run_state.ledgers:
        lines += ledger.unrun_cleanups()
        lines += [f"the teardown of the shared fixture {shared_name(key)}" for key in ledger.fixtures_up]
    return lines


def rebuilds(run_state: RunState) -> Iterator[str]:
    """Yield a warning for each fixture that tied tests did not get the same instance of."""
    for ledger in run_state.ledgers:
        if not ledger.rebuilt:
            continue
        plan = ledger.plan
        tie_of = {test: tie for tie in plan.ties for test in tie.tests}
        for fixture, tests in ledger.rebuilt.items():
            ties = {tie_of[test].tests[0]: tie_of[test] for test in tests}
            tied = some([plan.tests[other].id for tie in ties.values() for other in tie.tests], 10)
            yield f"fixture {fixture!r} was torn down and set up again between tied tests: {tied}"


def learn(config: pytest.Config, run_state: RunState) -> None:
    """Store in the cache what later runs use: durations, changed variables, and passes for `--sw`."""
    ended = list(run_state.ended())
    unreliable = {entry.id for _, entry in ended if entry.verdict not in PASSING or entry.retried}
    services = [entry for ledger in run_state.ledgers for entry in ledger.services.values()]
    unreliable.update(entry.id for entry in services if entry.verdict != PASSED)
    cache.learn(config, measured([*(entry for _, entry in ended), *services]), unreliable)
    for ledger in run_state.ledgers:
        watched = filter(None, map(ledger.entries.__getitem__, ledger.plan.watched_tests))
        cache.learn_changed(
            config, {one.id: one.changed for one in watched if one.changed or one.verdict == PASSED}
        )
    if config.getoption("stepwise", False):
        passed = {planned.pytest_id for planned, _ in ended}
        if run_state.plan.stepwise_resumed:
            passed.update(cache.stepwise_passed(config))
        passed.difference_update(planned.pytest_id for planned, entry in ended if entry.verdict != PASSED)
        cache.set_stepwise_passed(config, passed)


def still_failing(config: pytest.Config, run_state: RunState) -> list[str]:
    """Return the blocked tests that `--lf` must remember.

    Call it before pytest forgets those that it saw skip.
    """
    blocked = [(planned.pytest_id, entry) for planned, entry in run_state.ended() if entry.cause]
    failed_before = cache.last_failed(config) if blocked else {}
    return [nodeid for nodeid, entry in blocked if entry.is_blocked_by_failure or nodeid in failed_before]
