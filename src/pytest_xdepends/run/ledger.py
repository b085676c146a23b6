"""What has become of each test of one plan, and the record's entries made from that.

Every result is given to the ledger once, and it passes the result on to whoever decides what is ready.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from .. import clock
from ..core.declarations import containers
from ..core.graph import setups_of
from ..core.plan import Plan, fixture_id, shared_name
from ..core.results import BLOCKED, ERROR, INTERRUPTED, NOT_RUN, PASSED, SHARED_ERROR, SKIPPED, Result
from ..core.scheduling.progress import Progress
from ..core.text import bare
from ..core.values import Values
from ..record.model import Entry, Execution
from ..runtime.requests import Provided

GONE = "other cases of this test have taken its place"


class Follower(Protocol):
    """The scheduler, or the loop of a serial run."""

    progress: Progress

    def ended(self, name: str, test: int, result: Result) -> None: ...


class Ledger:
    """The results of one plan. Times are seconds since it was opened, by this process's clock."""

    def __init__(self, plan: Plan, earlier: Mapping[str, Entry], add_fault: Callable[[str], None]) -> None:
        self.plan = plan
        self.values = Values(plan)
        self.entries: list[Entry | None] = [None] * len(plan.tests)
        self.running: dict[str, tuple[int, float]] = {}  # by worker: its test, and since when
        self.last_tests: dict[str, int] = {}  # by worker
        self.workers: dict[str, None] = {}
        self.rebuilt: dict[str, list[int]] = defaultdict(list)  # by fixture
        self.fixtures_up: dict[str, str] = {}  # shared ones, with their owners
        self.services: dict[str, Entry] = {}  # by key
        self.unshown_errors: dict[str, str] = {}  # of eager services, until a test has reported them
        self.add_fault = add_fault  # for an error that belongs to no test
        self.warnings: dict[str, None] = {}
        self.service_tokens: dict[str, str] = {}  # by key
        self.kept_services: dict[str, Provided] = {}  # that an earlier run has left up, by key
        # Called when a test starts, has written a value, or has ended. Returns any error.
        self.save_pending: Callable[[int], str] = lambda setup: ""
        self.announce: Callable[[str, int], None] = lambda what, process: None  # a long wait
        self._earlier = earlier
        self.isolated = plan.isolated_tests()
        self._late_errors: dict[int, list[str]] = defaultdict(list)
        self._crashes: dict[int, list[str]] = defaultdict(list)  # after which a plugin has run a test again
        self._follower: Follower | None = None
        self._zero = clock.now()
        stale = set(plan.stale)
        for node, join in enumerate(plan.joins, len(plan.tests)):
            if join.absent and join.label in earlier and join.label not in stale:
                for key, text in earlier[join.label].handoff.items():
                    self.values.write(node, key, text)

    def pass_results_to(self, follower: Follower) -> None:
        self._follower = follower

    def now(self) -> float:
        return clock.now() - self._zero

    def began(self, worker: str, test: int, at: float) -> None:
        self.workers[worker] = None
        self.running[worker] = (test, at - self._zero)
        self.last_tests[worker] = test

    def ended(self, worker: str, test: int, result: Result, at: float) -> None:
        self.note(worker, test, result, at)
        if self._follower:
            self._follower.ended(worker, test, result)

    def note(self, worker: str, test: int, result: Result, at: float) -> None:
        """Enter a result that did not come in the ordinary way, such as a crash, without passing it on."""
        _, sent = self.running.pop(worker, (test, 0.0))
        end = max(sent, at - self._zero)
        entry = self._entry(test, result, worker, round(max(sent, end - result.seconds), 6), round(end, 6))
        if result.repeats:
            entry = self._share_out(test, entry, result.repeats)
        self._enter(test, entry)
        for fixture in result.rebuilt:
            self.rebuilt[fixture].append(test)
        if result.started:
            self.save_pending(test)

    def _share_out(self, test: int, entry: Entry, repeats: Sequence[tuple[int, float, str]]) -> Entry:
        """Charge the time of a retry to the steps that have spent it."""
        start, own = entry.start, []
        for step, seconds, verdict in repeats:
            end = min(entry.end, round(start + seconds, 6))
            execution = Execution(entry.worker, start, end, verdict)
            start = end
            if step == test:
                own.append(execution)
            elif earlier := self.entries[step]:
                self.entries[step] = earlier._replace(executions=[*earlier.all_executions, execution])
        return entry._replace(executions=own, duration=round(own[-1].end - own[-1].start, 6))

    def revised(self, test: int, result: Result) -> None:
        if entry := self.entries[test]:
            new = self._entry(test, result, entry.worker, entry.start, entry.end)
            new = new._replace(
                duration=entry.duration, retried=entry.retried, executions=entry.all_executions
            )
            self._enter(test, new)
            if result.started:
                self.save_pending(test)
        if self._follower:
            self._follower.progress.revise(test, result)

    def _enter(self, test: int, entry: Entry) -> None:
        """With what is known of the test from outside its last attempt."""
        for message in self._late_errors.get(test, ()):
            entry = _with_teardown_error(entry, message)
        if test in self._crashes:
            entry = entry._replace(failed_attempts=[*self._crashes[test], *entry.failed_attempts])
        self.entries[test] = entry

    def attempt_failed(self, test: int, message: str) -> None:
        self._crashes[test].append(message)

    def teardown_failed(self, test: int, message: str) -> None:
        """The test may still be running, if it is a step that starts its scenario over."""
        self._late_errors[test].append(message)
        if entry := self.entries[test]:
            self.entries[test] = _with_teardown_error(entry, message)
        if self._follower:
            self._follower.progress.teardown_failed(test)

    def service_settled(self, provided: Provided, worker: str) -> None:
        key, cause, end = provided.service, provided.cause, self.now()
        self.warnings.update(dict.fromkeys(provided.warnings))
        self.service_tokens[key] = provided.token
        if provided.report:
            self.unshown_errors[key] = provided.report
        if provided.text is not None and not provided.is_kept:
            self.fixtures_up[key] = worker
        if key not in self.services:
            self.services[key] = self._service_entry(key)._replace(
                verdict=PASSED,
                worker=worker,
                start=round(max(0.0, end - provided.seconds), 6),
                end=round(end, 6),
                duration=round(provided.seconds, 6),
            )
        if cause:
            verdict = ERROR if cause.failure else SKIPPED
            self.services[key] = self.services[key]._replace(verdict=verdict, reason=cause.detail)

    def _service_entry(self, key: str) -> Entry:
        entry = Entry(fixture_id(key))
        for service in self.plan.services:
            if service.key == key:
                batch = self.plan.tests[service.first_user].batch
                return entry._replace(
                    batch=batch, locks=service.locks, node=service.node, eager=service.is_eager
                )
        return entry

    def service_entries(self) -> list[Entry]:
        """Also of those that have not been set up."""
        keys = dict.fromkeys([*(service.key for service in self.plan.services), *self.services])
        return [self.services.get(key) or self._service_entry(key) for key in keys]

    def close(self) -> None:
        """A test that is still running has no verdict, but it is the one to look for after a hang."""
        for worker, (test, since) in list(self.running.items()):
            result = Result(NOT_RUN, started=True, seconds=self.now() - since, reason=INTERRUPTED)
            self.note(worker, test, result, clock.now())
        for error in self.unshown_errors.values():
            self.add_fault(error)

    def _entry(
        self, test: int, result: Result, worker: str = "", start: float = 0.0, end: float = 0.0
    ) -> Entry:
        planned = self.plan.tests[test]
        return Entry(
            id=planned.id,
            verdict=result.verdict,
            cause=result.cause if result.verdict == BLOCKED else None,
            reason=result.reason,
            worker=worker,
            start=start,
            end=end,
            duration=round(result.seconds, 6) if result.started else None,
            batch=planned.batch,
            stage=planned.stage,
            teardown_error=result.teardown_error,
            fixture_seconds=round(result.fixture_seconds, 6),
            session_seconds=round(result.session_seconds, 6),
            retried=result.retried,
            changed=result.changed,
            rests_on=result.rests_on,
            errors=result.errors,
            failed_attempts=result.failed_attempts,
            pulled=planned.pulled,
            cleanup=planned.cleanup,
            locks=planned.locks,
            alone=planned.alone,
            isolated=test in self.isolated,
            shared=tuple(map(shared_name, planned.shared)),
            series=self.plan.fixture_groups[planned.fixture_group].label,
        )

    def snapshot(self) -> list[Entry]:
        return [entry or self._unrun(test) for test, entry in enumerate(list(self.entries))]

    def _unrun(self, test: int) -> Entry:
        """A test that planning has blocked is blocked, even if the run never got to it."""
        block = self.plan.tests[test].block
        if block:
            return self._entry(test, Result(BLOCKED, reason=str(block), cause=block.passed_on))
        return self._entry(test, Result(NOT_RUN))

    def unpaid_cleanups(self) -> list[str]:
        """The cleanups that did not run, or not to their end, though a setup of theirs has started."""
        entries = self.snapshot()

        def may_have_started(setup: int) -> bool:
            return setup >= len(entries) or entries[setup].duration is not None

        unpaid = []
        for test, entry in enumerate(entries):
            if (
                entry.cleanup
                and entry.verdict == NOT_RUN
                and any(map(may_have_started, self._setups([test])))
            ):
                unpaid.append(entry.id)
        return unpaid

    def results(self, run: str) -> tuple[list[Entry], list[Entry]]:
        """This run's entries, and the earlier ones that still stand."""
        entries = self.snapshot()
        cleanups = [
            test for test, entry in enumerate(entries) if entry.cleanup and entry.duration is not None
        ]
        cleaned = set(map(self.plan.label, self._setups(cleanups)))
        earlier = dict(self._earlier)
        for name in cleaned & earlier.keys():
            earlier[name] = earlier[name]._replace(cleaned_up=True)
        earlier_runs = sorted({run for entry in earlier.values() for run in (entry.run, *entry.replaces)})
        for test, entry in enumerate(entries):
            before = self._earlier.get(entry.id)
            if before and _supersedes(entry, before):
                entry = _after(entry, before)._replace(replaces=earlier_runs)
                earlier.pop(entry.id, None)
            entries[test] = entry._replace(
                handoff=self.values.written.get(test, {}), cleaned_up=entry.id in cleaned, run=run
            )
        for gone in earlier.keys() & self.replaced():
            earlier[gone] = Entry(gone, SKIPPED, reason=GONE, run=run, replaces=earlier_runs)
        return entries, list(earlier.values())

    def replaced(self) -> set[str]:
        """The earlier results that a retry need not clear: files that import now, and cases with a new id.

        A test that is merely not collected this time keeps its result, since the code is the same.
        """
        new = [entry for entry in self.entries if entry and entry.id not in self._earlier]
        renewed = {bare(entry.id) for entry in new if entry.verdict == PASSED}
        return {name for name in self.plan.gone if "::" not in name or bare(name) in renewed}

    def paths_that_ran(self) -> set[str]:
        files = {entry.id.partition("::")[0] for entry in self.entries if entry}
        return {path for file in files for path in containers(file)}

    def _setups(self, cleanups: list[int]) -> list[int]:
        return setups_of(self.plan.edges, self.plan.is_test, cleanups)


def _with_teardown_error(entry: Entry, message: str) -> Entry:
    if entry.verdict == PASSED:
        return entry._replace(teardown_error=True, verdict=SHARED_ERROR, reason=message)
    return entry._replace(teardown_error=True, errors=[*entry.errors, f"teardown: {message}"])


def _after(entry: Entry, before: Entry) -> Entry:
    """A result that takes the place of an earlier run's keeps that one's failures."""
    attempts = list(before.failed_attempts)
    if before.is_failure:
        attempts.append(before.failure_text)
    return entry._replace(failed_attempts=[*attempts, *entry.failed_attempts])


def _supersedes(entry: Entry, before: Entry) -> bool:
    """A skip says more than an old pass, but only a pass or a new failure replaces a failure."""
    if entry.verdict == PASSED or entry.is_failure:
        return True
    if before.teardown_error and entry.verdict == before.verdict != NOT_RUN:  # the error was not its own
        return True
    if entry.verdict == BLOCKED:
        return before.verdict != PASSED and not before.is_failure
    if entry.verdict == NOT_RUN:
        return before.verdict == NOT_RUN and not before.is_failure
    return not before.is_failure
