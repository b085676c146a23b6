"""One scheduler with its run and its workers, and the reports that a dead worker could not send.

A session has one pool, or one for each worker under `--dist each`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal

import pytest

from .. import clock
from ..graph.estimates import Durations, estimate, estimate_fixtures, with_setups
from ..graph.plan import fixture_id
from ..graph.results import PASSING, crashed
from ..graph.text import some
from ..internals.xdist import attribute_to, is_single_use, retire
from ..run.ledger import Ledger
from ..run.run import Run
from ..runtime import messages
from ..scheduling.scheduler import Scheduler
from ..scheduling.workers import EndService, Retire, Send
from .greeting import WorkerHandle


class WorkerPool:
    """The workers that share the tests of one plan. It carries out the scheduler's instructions."""

    def __init__(
        self, ledger: Ledger, durations: Durations, slots: Mapping[str, int], workers: int, *, any_order: bool
    ) -> None:
        self.ledger = ledger
        self.plan = plan = ledger.plan
        seconds = estimate([test.id for test in plan.tests], durations.tests)
        entry_costs = estimate_fixtures(plan.fixture_groups, seconds, durations.fixtures)
        setups = {one.key: durations.tests.get(fixture_id(one.key), 0.0) for one in plan.services}
        seconds = with_setups(seconds, plan, setups)
        self.scheduler = Scheduler(
            plan, seconds, slots, workers, entry_costs=entry_costs, any_order=any_order
        )
        ledger.waits = self.scheduler.waits.of
        self._senders: dict[str, WorkerHandle] = {}  # also those that have gone, which may still be answered
        self.run = Run(ledger, self.scheduler, lambda name, message: self._senders[name].send(message))
        self.handles: dict[str, WorkerHandle] = {}  # that have joined
        self.retired: set[str] = set()
        self._without_a_test: dict[str, int] = {}  # with no test so far: how many fixtures each was told of

    def dispatch(self) -> None:
        """Ask the scheduler for instructions, and send each to its worker."""
        may_have_freed_locks = False
        for instruction in self.scheduler.dispatch():
            if isinstance(instruction, EndService):
                self.run.services.end(instruction.service)
                may_have_freed_locks = True
                continue
            handle = self.handles[instruction.worker]
            if isinstance(instruction, Retire):
                self.retired.add(handle.name)
                if not self.run.services.owns_any(handle.name):  # which has to last until the end of the run
                    retire(handle.worker)
            else:
                at = clock.now()
                if isinstance(instruction, Send):
                    self._without_a_test.pop(handle.name, None)
                handle.send(instruction)
                self._note_running_test(handle, at)
        if may_have_freed_locks:
            self.dispatch()
        self._set_up_waiting_workers()

    def _set_up_waiting_workers(self) -> None:
        """Tell workers that have had no test yet to set up their session fixtures.

        That is done only as far as tests are left for them.
        """
        fixtures = list(self.run.session_fixtures)
        if not (fixtures and self._without_a_test) or self.scheduler.is_stopped:
            return
        if any(self.plan.tests[test].alone for test, _ in self.ledger.running.values()):
            return
        for name in list(self._without_a_test)[: self.scheduler.progress.open - len(self.ledger.running)]:
            if self._without_a_test[name] < len(fixtures):
                self._without_a_test[name] = len(fixtures)
                self.handles[name].send(messages.SetUpSession(fixtures))

    def running_test(self, handle: WorkerHandle) -> int | None:
        """Return the test that a worker is running."""
        worker = self.scheduler.workers.get(handle.name)
        if worker and worker.queue:
            return worker.queue[0]
        return None

    def ready(self, handle: WorkerHandle, seat: int | None) -> None:
        """Add a worker that is ready for tests."""
        self.handles[handle.name] = self._senders[handle.name] = handle
        if not is_single_use(handle.worker):
            self.ledger.workers[handle.name] = None
            self._without_a_test[handle.name] = 0
        self.scheduler.joined(handle.name, is_single_use=is_single_use(handle.worker), seat=seat)

    def receive(self, handle: WorkerHandle, message: messages.ToController, at: float) -> None:
        """Take a worker's message. Those about its queue are for the scheduler, and the rest for the run."""
        self._senders[handle.name] = handle
        match message:
            case messages.Returned(tests, _):
                if self.running_test(handle) in tests:
                    del self.ledger.running[handle.name]
                self.scheduler.returned(handle.name, tests)
            case messages.ScopesEnded():
                self.scheduler.scopes_ended(handle.name)
            case _:
                self.run.receive(handle.name, message, at)
        self._note_running_test(handle, at)

    def _note_running_test(self, handle: WorkerHandle, at: float) -> None:
        if handle.name not in self.ledger.running and (test := self.running_test(handle)) is not None:
            self.ledger.began(handle.name, test, at)

    def lost(self, handle: WorkerHandle, *, fails_its_test: bool) -> list[str]:
        """Handle a worker's death, and return the shared fixtures that are lost with it."""
        test, crash = self.running_test(handle), None
        if test is not None and fails_its_test:
            _, since = self.ledger.running[handle.name]
            crash = crashed(self.plan.label(test), handle.name, self.ledger.now() - since)
            self.ledger.ended(handle.name, test, crash, clock.now())
        elif test is not None:
            self.ledger.values.forget(test)  # a retry starts clean
            self.ledger.attempt_failed(test, f"worker {handle.name} crashed")
        self.ledger.running.pop(handle.name, None)
        self.handles.pop(handle.name, None)
        self._without_a_test.pop(handle.name, None)
        if handle.name in self.scheduler.workers:
            self.scheduler.lost(handle.name, crash)
        return self.run.services.lost(handle.name)

    def waits(self) -> list[str]:
        """Return a line for each open test, on what it waits for."""
        progress, plan = self.scheduler.progress, self.plan
        lines = []
        for test in range(len(plan.tests)):
            if progress.ended[test]:
                continue
            names = [self._name_of(other) for other, _ in progress.edges[test] if not progress.ended[other]]
            lines.append(f"  {plan.label(test)} waits for {some(names) or 'a worker or a lock'}")
        return lines

    def _name_of(self, node: int) -> str:
        """Return what messages call a node. Joins that planning or scheduling has added have no label."""
        if node < len(self.plan.edges) and self.plan.label(node):
            return self.plan.label(node)
        return "other tests"


def made_up(
    pool: WorkerPool,
    handle: WorkerHandle,
    test: int,
    when: Literal["setup", "call", "teardown"],
    failure: str = "",
) -> pytest.TestReport:
    """Return a report for a phase of a test, in place of one that a dead worker could not send."""
    nodeid = pool.plan.tests[test].pytest_id
    file = nodeid.partition("::")[0]
    report = pytest.TestReport(
        nodeid=nodeid,
        location=(file, None, file),
        keywords={},
        outcome="failed" if failure else "passed",
        longrepr=failure or None,
        when=when,
    )
    return attribute_to(report, handle.worker)


def withheld(pool: WorkerPool, handle: WorkerHandle, reported: set[int]) -> Iterator[pytest.TestReport]:
    """Yield the reports of the steps that had ended on a worker that died before their scenario did."""
    steps = [test for retry in pool.plan.retries for test in retry.tests]
    for test in steps:
        entry = pool.ledger.entries[test]
        if test in reported or entry is None or entry.worker != handle.name:
            continue
        call = made_up(pool, handle, test, "call", entry.reason if entry.is_failure else "")
        if entry.verdict not in PASSING and not entry.is_failure:
            call.outcome = "skipped"
            call.longrepr = (call.location[0], 0, f"Skipped: {entry.reason}")
        yield made_up(pool, handle, test, "setup")
        yield call
        yield made_up(pool, handle, test, "teardown")
