"""One scheduler, its ledger and its workers. A run has one pool, or one a worker under `--dist each`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import clock
from ..core.estimates import Durations, estimate, estimate_fixtures, with_setups
from ..core.plan import fixture_id
from ..core.results import Result, crashed
from ..core.scheduling.scheduler import Scheduler
from ..core.scheduling.workers import EndService, Retire, Send, StartService
from ..core.text import some
from ..internals.xdist import is_single_use, retire
from ..run.ledger import Ledger
from ..run.request_handler import RequestHandler
from ..runtime.requests import Request
from ..services.table import ServiceTable
from . import messages
from .worker_handle import WorkerHandle


class WorkerPool:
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
        ledger.pass_results_to(self.scheduler)
        ledger.waits = self.scheduler.waits.of
        self.services = ServiceTable(
            ledger, self.scheduler, ask_to_start=self._ask_to_start, ask_to_end=self._ask_to_end
        )
        self.request_handler = RequestHandler(ledger, self.services)
        self.handles: dict[str, WorkerHandle] = {}  # that have joined
        self.retired: set[str] = set()
        self._newcomers: dict[str, int] = {}  # with no test so far: how many fixtures each was told of

    def dispatch(self) -> None:
        may_have_freed_locks = False
        for instruction in self.scheduler.dispatch():
            if isinstance(instruction, EndService):
                self.services.end(instruction.service)
                may_have_freed_locks = True
                continue
            handle = self.handles[instruction.worker]
            if isinstance(instruction, Retire):
                self.retired.add(handle.name)
                if not self.services.owns_any(handle.name):  # which has to last until the end of the run
                    retire(handle.worker)
            else:
                at = clock.now()
                if isinstance(instruction, Send):
                    self._newcomers.pop(handle.name, None)
                handle.send(instruction)
                self._note_running_test(handle, at)
        if may_have_freed_locks:
            self.dispatch()
        self._set_up_waiting_workers()

    def _set_up_waiting_workers(self) -> None:
        """As many of those that have had no test as there are tests left for."""
        fixtures = list(self.request_handler.session_fixtures)
        if not (fixtures and self._newcomers) or self.scheduler.is_stopped:
            return
        if any(self.plan.tests[test].alone for test, _ in self.ledger.running.values()):
            return
        for name in list(self._newcomers)[: self.scheduler.progress.open - len(self.ledger.running)]:
            if self._newcomers[name] < len(fixtures):
                self._newcomers[name] = len(fixtures)
                self.handles[name].send(messages.SetUpSession(fixtures))

    def _ask_to_start(self, worker: str, service: str) -> None:
        self.handles[worker].send(StartService(worker, service))

    def _ask_to_end(self, worker: str, service: str) -> None:
        self.handles[worker].send(EndService(service))

    def running_test(self, handle: WorkerHandle) -> int | None:
        """The test that a worker is running."""
        worker = self.scheduler.workers.get(handle.name)
        if worker and worker.queue:
            return worker.queue[0]
        return None

    def ready(self, handle: WorkerHandle, seat: int | None) -> None:
        self.handles[handle.name] = handle
        if not is_single_use(handle.worker):
            self.ledger.workers[handle.name] = None
            self._newcomers[handle.name] = 0
        self.scheduler.joined(handle.name, is_single_use=is_single_use(handle.worker), seat=seat)

    def ended(self, handle: WorkerHandle, test: int, result: Result, at: float) -> None:
        self.ledger.ended(handle.name, test, result, at)
        self._note_running_test(handle, at)

    def returned(self, handle: WorkerHandle, tests: Sequence[int], at: float) -> None:
        if self.running_test(handle) in tests:
            del self.ledger.running[handle.name]
        self.scheduler.returned(handle.name, tests)
        self._note_running_test(handle, at)

    def asked(self, handle: WorkerHandle, request: Request, serial: int) -> None:
        self.request_handler.handle(
            handle.name, request, lambda value: handle.send(messages.Answer(serial, value))
        )

    def _note_running_test(self, handle: WorkerHandle, at: float) -> None:
        if handle.name not in self.ledger.running and (test := self.running_test(handle)) is not None:
            self.ledger.began(handle.name, test, at)

    def lost(self, handle: WorkerHandle, *, fails_its_test: bool) -> list[str]:
        """A worker has died. Returns the shared fixtures that are lost with it."""
        test, crash = self.running_test(handle), None
        if test is not None and fails_its_test:
            _, since = self.ledger.running[handle.name]
            crash = crashed(self.plan.label(test), handle.name, self.ledger.now() - since)
            self.ledger.note(handle.name, test, crash, clock.now())
        elif test is not None:
            self.ledger.values.forget(test)  # a retry starts clean
            self.ledger.attempt_failed(test, f"worker {handle.name} crashed")
        self.ledger.running.pop(handle.name, None)
        self.handles.pop(handle.name, None)
        self._newcomers.pop(handle.name, None)
        if handle.name in self.scheduler.workers:
            self.scheduler.lost(handle.name, crash)
        return self.services.lost(handle.name)

    def waits(self) -> list[str]:
        """Who waits for what."""
        progress, plan = self.scheduler.progress, self.plan
        lines = []
        for test in range(len(plan.tests)):
            if progress.ended[test]:
                continue
            names = [self._name_of(other) for other, _ in progress.edges[test] if not progress.ended[other]]
            lines.append(f"  {plan.label(test)} waits for {some(names) or 'a worker or a lock'}")
        return lines

    def _name_of(self, node: int) -> str:
        """Joins that planning or scheduling has added have no label."""
        if node < len(self.plan.edges) and self.plan.label(node):
            return self.plan.label(node)
        return "other tests"
