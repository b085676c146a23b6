"""What has become of each test of one plan, and the record's entries made from that.

Every result is given to the ledger once, and it passes the result on to whoever decides what is ready.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence

from .. import clock
from ..graph.declarations import containers
from ..graph.edges import CARRIES, prerequisites, reach, setups_of
from ..graph.plan import Plan, fixture_id, shared_name
from ..graph.results import (
    BLOCKED,
    ERROR,
    INTERRUPTED,
    LONGEST_TRACEBACK,
    NOT_RUN,
    PASSED,
    SHARED_ERROR,
    SKIPPED,
    WORKER,
    Result,
    Wait,
)
from ..graph.text import bare, shortened
from ..graph.values import Values
from ..plain_data import encode
from ..record.masking import Masker
from ..record.model import Entry, Execution
from ..runtime.messages import Provided, TornDown

MOST_TRACEBACKS = 200  # in one run; later failures keep only their messages
GONE = "other cases of this test have taken its place"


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
        self.waits: Mapping[int, Wait] = {}  # the scheduler's notes
        # In setup or teardown: the worker, and since when.
        self.services_running: dict[str, tuple[str, float]] = {}
        self.interrupted: list[tuple[str, str, float]] = []  # what was running, its worker, and its seconds
        self._secrets: list[str] = []  # what services have given
        self._teardown_errors: dict[str, str] = {}  # by service
        self._tracebacks_left = MOST_TRACEBACKS
        self._last_ended: dict[str, int] = {}  # by worker
        self._earlier = earlier
        self.isolated = plan.isolated_tests()
        self._late_errors: dict[int, list[tuple[str, str]]] = defaultdict(list)  # with their tracebacks
        self._crashes: dict[int, list[str]] = defaultdict(list)  # after which a plugin has run a test again
        self._service_numbers = {one.key: at for at, one in enumerate(plan.services, len(plan.tests))}
        self._zero = clock.now()
        stale = set(plan.stale)
        for node, join in enumerate(plan.joins, len(plan.tests)):
            if join.absent and join.label in earlier and join.label not in stale:
                for key, text in earlier[join.label].handoff.items():
                    self.values.write(node, key, text)

    def now(self) -> float:
        return clock.now() - self._zero

    def began(self, worker: str, test: int, at: float) -> None:
        self.workers[worker] = None
        self.running[worker] = (test, at - self._zero)
        self.last_tests[worker] = test

    def ended(self, worker: str, test: int, result: Result, at: float) -> None:
        """Enter a result that did not come in the ordinary way, such as a crash, without passing it on."""
        _, sent = self.running.pop(worker, (test, 0.0))
        end = max(sent, at - self._zero)
        entry = self._entry(test, result, worker, round(max(sent, end - result.seconds), 6), round(end, 6))
        entry = self._with_wait(test, entry, sent)
        if result.repeats:
            entry = self._share_out(test, entry, result.repeats)
        if entry.outcome == INTERRUPTED:
            self.interrupted.append((entry.id, worker, end - sent))
        self._enter(test, entry)
        for fixture in result.rebuilt:
            self.rebuilt[fixture].append(test)
        if result.started:
            self.save_pending(test)

    def _with_wait(self, test: int, entry: Entry, sent: float) -> Entry:
        """Add what a test has waited for. If it has set a service up, that has waited in its place."""
        before = self._last_ended.get(entry.worker)
        self._last_ended[entry.worker] = test
        wait = self.waits.get(test) or Wait(WORKER if before is not None else "", before)
        for key in self.plan.tests[test].shared:
            service = self.services.get(key)
            if service and service.worker == entry.worker and not service.eager and service.end > sent:
                self.services[key] = service._replace(waited_for=wait.kind, waited_on=wait.on)
                wait = Wait(service.id, self._service_numbers[key])
        return entry._replace(waited_for=wait.kind, waited_on=wait.on) if wait.kind else entry

    def masker(self) -> Masker:
        """Return a function that masks all values of the run so far."""
        earlier = [text for entry in self._earlier.values() for text in entry.handoff.values()]
        kept = [one.text for one in self.kept_services.values() if one.text]
        return Masker([*self.values.ever_written, *earlier], [*self._secrets, *kept])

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
        """Replace the result of a test that has ended already, and keep its times."""
        if entry := self.entries[test]:
            new = self._entry(test, result, entry.worker, entry.start, entry.end)
            new = new._replace(
                duration=entry.duration,
                retried=entry.retried,
                executions=entry.all_executions,
                waited_for=entry.waited_for,
                waited_on=entry.waited_on,
            )
            self._enter(test, new)
            if result.started:
                self.save_pending(test)

    def _enter(self, test: int, entry: Entry) -> None:
        """Store a test's entry, with what is known of the test from outside its last attempt."""
        for message, traceback in self._late_errors.get(test, ()):
            entry = _with_teardown_error(entry, message, traceback)
        if entry.traceback:
            self._tracebacks_left -= 1
            if self._tracebacks_left < 0:
                entry = entry._replace(traceback="", output="")
        if test in self._crashes:
            entry = entry._replace(failed_attempts=[*self._crashes[test], *entry.failed_attempts])
        self.entries[test] = entry

    def attempt_failed(self, test: int, message: str) -> None:
        self._crashes[test].append(message)

    def teardown_failed(self, test: int, message: str, traceback: str) -> None:
        """Enter an error of a late teardown.

        The test may still be running, if it is a step that starts its scenario over.
        """
        self._late_errors[test].append((message, traceback))
        if entry := self.entries[test]:
            self.entries[test] = _with_teardown_error(entry, message, traceback)

    def service_began(self, key: str, worker: str) -> None:
        """Note the start of a service's setup, or of its teardown."""
        self.services_running[key] = worker, self.now()

    def service_torn_down(self, done: TornDown) -> None:
        """Note the end of a service's teardown, with its error if it had one."""
        self.fixtures_up.pop(done.service, None)
        if done.error == INTERRUPTED:
            self._interrupt_service(done.service)
        elif done.service in self.services_running:
            entry = self._with_teardown(done.service, ERROR if done.error else PASSED)
            if done.error:
                self._teardown_errors[done.service] = done.error
                entry = entry._replace(
                    verdict=ERROR, reason=f"teardown: {done.error}", traceback=done.traceback
                )
            self.services[done.service] = entry

    def _with_teardown(self, key: str, verdict: str) -> Entry:
        (worker, since), entry = self.services_running.pop(key), self.services[key]
        teardown = Execution(worker, round(since, 6), round(self.now(), 6), verdict)
        return entry._replace(executions=[*entry.all_executions, teardown])

    def _interrupt_service(self, key: str) -> None:
        """Note that a service's setup or teardown was cut short."""
        if key not in self.services_running:
            return
        worker, since = self.services_running[key]
        phase = "teardown" if key in self.services else "setup"
        self.interrupted.append((f"the {phase} of the shared {fixture_id(key)}", worker, self.now() - since))
        if key in self.services:
            entry = self._with_teardown(key, INTERRUPTED)
        else:
            del self.services_running[key]
            entry = self._service_entry(key)._replace(
                worker=worker, start=round(since, 6), end=round(self.now(), 6)
            )
        self.services[key] = entry._replace(verdict=NOT_RUN, reason=INTERRUPTED)

    def service_settled(self, provided: Provided, worker: str) -> None:
        """Note that a service's setup has ended, with its value or its failure."""
        key, cause, end = provided.service, provided.cause, self.now()
        self.warnings.update(dict.fromkeys(provided.warnings))
        self.service_tokens[key] = provided.token
        self._secrets += [provided.text or "null", encode(list(provided.environment.values()))]
        if cause and cause.detail == INTERRUPTED:
            self._interrupt_service(key)
            return
        self.services_running.pop(key, None)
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
            entry = self.services[key]._replace(verdict=verdict, reason=cause.detail)
            self.services[key] = entry._replace(traceback=provided.traceback)

    def _service_entry(self, key: str) -> Entry:
        """Return a new entry for a service, with what the plan and the scheduler know of it."""
        entry = Entry(fixture_id(key))
        for service in self.plan.services:
            if service.key == key:
                batch = self.plan.tests[service.first_user].batch
                wait = self.waits.get(self._service_numbers[key], Wait("", None))
                entry = entry._replace(waited_for=wait.kind, waited_on=wait.on, eager=service.is_eager)
                return entry._replace(batch=batch, locks=service.locks, node=service.node)
        return entry

    def service_entries(self) -> list[Entry]:
        """Return an entry for each service, also for those that have not been set up."""
        keys = dict.fromkeys([*(service.key for service in self.plan.services), *self.services])
        return [self.services.get(key) or self._service_entry(key) for key in keys]

    def close(self) -> None:
        """Enter what is still running as interrupted.

        It has no verdict, but it is the thing to look for after a hang.
        """
        for worker, (test, since) in list(self.running.items()):
            result = Result(NOT_RUN, started=True, seconds=self.now() - since, reason=INTERRUPTED)
            self.ended(worker, test, result, clock.now())
        for key in list(self.services_running):
            self._interrupt_service(key)
        for error in self.unshown_errors.values():
            self.add_fault(error)

    def _entry(
        self, test: int, result: Result, worker: str = "", start: float = 0.0, end: float = 0.0
    ) -> Entry:
        """Return the entry for a test's result, with what the plan knows of the test."""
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
            traceback=result.traceback,
            output=result.output,
            properties=result.properties,
            pulled=planned.pulled,
            cleanup=planned.cleanup,
            locks=planned.locks,
            alone=planned.alone,
            isolated=test in self.isolated,
            shared=tuple(map(shared_name, planned.shared)),
            series=self.plan.fixture_groups[planned.fixture_group].label,
        )

    def snapshot(self) -> list[Entry]:
        entries = [entry or self._unrun(test) for test, entry in enumerate(list(self.entries))]
        for key, message in self._teardown_errors.items():
            self._move_to_last_user(entries, key, message)
        return entries

    def _move_to_last_user(self, entries: list[Entry], key: str, message: str) -> None:
        """Move the error of a service's teardown to its last user.

        pytest shows the error of a service's teardown on whichever test came last, user or not.
        """
        tests, text = self.plan.tests, message.partition(": ")[2] or message
        users = [
            test
            for test, entry in enumerate(entries)
            if key in tests[test].shared and entry.duration is not None
        ]
        for test, entry in enumerate(entries):
            has_only_this = entry.verdict == SHARED_ERROR and not entry.errors and text in entry.reason
            if users and has_only_this and test not in users:
                entries[users[-1]] = _with_teardown_error(entries[users[-1]], entry.reason, entry.traceback)
                entries[test] = entry._replace(
                    verdict=PASSED, reason="", teardown_error=False, traceback="", output=""
                )

    def _may_need_values(self, entries: Sequence[Entry]) -> Container[int]:
        """Return the tests whose values a later job could need: those upstream of one that has not passed."""
        if not self.plan.has_whole_suite:
            return range(len(entries))
        unpassed = [test for test, entry in enumerate(entries) if entry.verdict != PASSED]
        needs = prerequisites(self.plan.edges, CARRIES)
        return reach(
            [*self.plan.needed_later, *(one for test in unpassed for one in needs[test])], needs.__getitem__
        )

    def without_needless_values(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the entries without the values that no later job could need.

        A record may be uploaded, and a value may be a secret.
        """
        needed = self._may_need_values(entries) if self.values.written else ()
        return [
            entry._replace(handoff={}, dropped_values=True) if entry.handoff and test not in needed else entry
            for test, entry in enumerate(entries)
        ]

    def _unrun(self, test: int) -> Entry:
        """Return the entry of a test that has no result.

        A test that planning has blocked is blocked, even if the run never got to it.
        """
        block = self.plan.tests[test].block
        if block:
            return self._entry(test, Result(BLOCKED, reason=str(block), cause=block.passed_on))
        return self._entry(test, Result(NOT_RUN))

    def unrun_cleanups(self) -> list[str]:
        """Return the cleanups that did not run, or not to their end, though a setup of theirs has started."""
        entries = self.snapshot()

        def may_have_started(setup: int) -> bool:
            return setup >= len(entries) or entries[setup].duration is not None

        unrun = []
        for test, entry in enumerate(entries):
            if (
                entry.cleanup
                and entry.verdict == NOT_RUN
                and any(map(may_have_started, self._setups([test])))
            ):
                unrun.append(entry.id)
        return unrun

    def results(self, run: str) -> tuple[list[Entry], list[Entry]]:
        """Return this run's entries, and the earlier ones that still stand."""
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
        """Return the earlier results that a retry need not clear.

        Those are of files that import now, and of cases with a new id. A test that is merely not collected
        this time keeps its result, since the code is the same.
        """
        new = [entry for entry in self.entries if entry and entry.id not in self._earlier]
        renewed = {bare(entry.id) for entry in new if entry.verdict == PASSED}
        return {name for name in self.plan.gone if "::" not in name or bare(name) in renewed}

    def paths_that_ran(self) -> set[str]:
        files = {entry.id.partition("::")[0] for entry in self.entries if entry}
        return {path for file in files for path in containers(file)}

    def _setups(self, cleanups: list[int]) -> list[int]:
        return setups_of(self.plan.edges, self.plan.is_test, cleanups)


def _with_teardown_error(entry: Entry, message: str, traceback: str) -> Entry:
    """Return an entry with the error of a wide fixture's teardown added."""
    entry = entry._replace(
        traceback=shortened(f"{entry.traceback}\n\n{traceback}".strip(), LONGEST_TRACEBACK)
    )
    if entry.verdict == PASSED:
        return entry._replace(teardown_error=True, verdict=SHARED_ERROR, reason=message)
    return entry._replace(teardown_error=True, errors=[*entry.errors, f"teardown: {message}"])


def _after(entry: Entry, before: Entry) -> Entry:
    """Return an entry that takes the place of an earlier run's, with that one's failures added."""
    attempts = list(before.failed_attempts)
    if before.is_failure:
        attempts.append(before.failure_text)
    if attempts and not entry.traceback:
        entry = entry._replace(traceback=before.traceback, output=before.output)
    return entry._replace(failed_attempts=[*attempts, *entry.failed_attempts])


def _supersedes(entry: Entry, before: Entry) -> bool:
    """Return whether a new result takes the place of an earlier run's.

    A skip says more than an old pass, but only a pass or a new failure replaces a failure.
    """
    if entry.verdict == PASSED or entry.is_failure:
        return True
    if before.teardown_error and entry.verdict == before.verdict != NOT_RUN:  # the error was not its own
        return True
    if entry.verdict == BLOCKED:
        return before.verdict != PASSED and not before.is_failure
    if entry.verdict == NOT_RUN:
        return before.verdict == NOT_RUN and not before.is_failure
    return not before.is_failure
