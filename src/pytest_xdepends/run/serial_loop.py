"""Gating each test as pytest's own loop comes to it, and running the cleanups after an early stop."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from threading import Condition, current_thread, main_thread
from typing import Any, Protocol

import pytest

from .. import clock
from ..collect.planning import PlannedSuite
from ..core.results import FAILED, NOT_RUN, Cause, Result
from ..core.scheduling.locks import Locks, Slots
from ..core.scheduling.progress import Progress
from ..core.scheduling.services import Services
from ..core.scheduling.workers import Job
from ..internals.pytest import abandon_scopes
from ..runtime.attempt import Attempt
from ..runtime.requests import Request
from ..runtime.runner import Runner
from ..services.table import Reply, ServiceTable
from ..signals import Signals
from .request_handler import RequestHandler
from .state import RunState

WORKER = "main"


class Isolation(Protocol):
    """The processes of the isolated tests. See parallel/isolation.py."""

    def run(self, job: Job, is_interrupted: Callable[[], bool]) -> Result: ...
    def take_event(self) -> None: ...
    def end_service(self, worker: str, service: str) -> None: ...
    def retire_all(self) -> None: ...
    def close(self, *, at_once: bool) -> None: ...


class SerialLoop:
    """The plugin that wraps pytest's loop. To the runner it stands in for the controller."""

    def __init__(
        self, session: pytest.Session, suite: PlannedSuite, run_state: RunState, slots: Mapping[str, int]
    ) -> None:
        self._session = session
        self._plan = suite.plan
        self._run_state = run_state
        self._ledger = run_state.ledgers[0]
        self.progress = Progress(suite.plan)
        self.progress.start()
        self._ledger.pass_results_to(self)
        self._locks = Locks(suite.plan, slots)
        self._services = Services(suite.plan, self.progress, self._locks)
        self._changed = Condition()  # eager services report from threads of their own
        self.isolation: Isolation | None = None
        self._chores: deque[Callable[[], None]] = deque()
        self.table = ServiceTable(
            self._ledger,
            self,
            ask_to_start=self._ask_to_start,
            ask_to_end=self._ask_to_end,
            only_owner=WORKER,
        )
        self._request_handler = RequestHandler(self._ledger, self.table)
        self._runner = Runner(session, suite, self, is_worker=False)
        self._next = 0
        self._is_cleaning_up = False
        self._bypassed: dict[str, Attempt] = defaultdict(Attempt)  # by node id
        self._numbers: dict[int, deque[int]] = defaultdict(deque)  # one item may be listed twice
        for test, item in enumerate(suite.items):
            self._numbers[id(item)].append(test)
        if session.items != suite.items and not suite.plan.is_watched:  # a plugin has reordered them since
            session.items.sort(key=self._place_of)
        session.config.pluginmanager.register(self)

    def _place_of(self, item: pytest.Item) -> int:
        """An item that the plan does not know goes last."""
        if id(item) in self._numbers:
            return self._numbers[id(item)][0]
        return len(self._plan.tests)

    def tell(self, request: Request) -> None:
        self.handle(WORKER, request, lambda answer: None)

    def ask(self, request: Request) -> Any:
        answers: list[object] = []
        self.handle(WORKER, request, answers.append)
        while not answers:
            self._wait_a_moment(lambda: answers)
        return answers[0]

    def handle(self, worker: str, request: Request, reply: Reply) -> None:
        with self._changed:
            self._request_handler.handle(worker, request, reply)
            self._changed.notify_all()

    def _wait_a_moment(self, is_over: Callable[[], object]) -> None:
        """Windows delivers no signal during a wait, so each is short."""
        if self.isolation and current_thread() is main_thread():
            self.isolation.take_event()
            return
        with self._changed:
            self._changed.wait_for(is_over, 0.1)

    def lost(self, worker: str) -> None:
        """The process of an isolated test is gone."""
        with self._changed:
            for fixture in self.table.lost(worker):
                self._run_state.add_fault(f"the shared fixture {fixture} was lost with worker {worker}")

    def stop_for_worker(self, reason: str) -> None:
        """The process of an isolated test wants the run to stop, unless the reason is empty."""
        if reason and not self._session.shouldfail:
            self._run_state.stop(reason)

    def ended(self, name: str, test: int, result: Result) -> None:
        with self._changed:
            self.progress.end(test, result)
            self._locks.leave_gates(test)
            self._locks.ended(test)
            for service in list(self._locks.services_done_with(test)):
                self.table.end(service)

    def service_settled(self, service: str, cause: Cause | None) -> None:
        self._services.settled(service)
        self._locks.lift(service)
        if cause:
            self.progress.break_fixture(service, cause)

    def background_setup_failed(self, service: str) -> None:
        self._services.settled(service)

    def service_down(self, service: str) -> None:
        self._locks.service_down(service)

    def service_slots(self, service: str) -> Slots:
        return self._locks.service_slots(service)

    def _ask_to_start(self, worker: str, service: str) -> None:
        self._chores.append(partial(self._runner.start_service, service))

    def _ask_to_end(self, worker: str, service: str) -> None:
        if self.isolation and worker != WORKER:
            self.isolation.end_service(worker, service)
        else:
            self._chores.append(partial(self._runner.end_service, service))

    def do_chores(self) -> None:
        """Start and end the services that this process has been asked to."""
        while self._chores:
            self._chores.popleft()()

    def _tend_services(self, test: int) -> None:
        """End and start the services that are due, and wait for those that this test needs."""

        def may_go_on() -> bool:
            is_starting = not self._services.starting.keys().isdisjoint(self._plan.tests[test].shared)
            return not (is_starting or self.table.is_ending)

        def has_news(starting: int) -> bool:
            return may_go_on() or bool(self._chores) or len(self._services.starting) < starting

        while True:
            self.do_chores()
            with self._changed:
                due = None if self._run_state.stop_reason else self._services.next_startable()
                if due:
                    self._services.start(due, WORKER)
                elif may_go_on():
                    return
                starting = len(self._services.starting)
            if due:
                self._runner.start_service(due)
            else:
                self._wait_a_moment(partial(has_news, starting))

    def share_signals(self, signals: Signals) -> None:
        def on_escape() -> None:
            if not self._run_state.signals:
                self._run_state.signalled(clock.now())

        self._runner.share_signals(signals, on_escape)

    def interrupt(self, reason: str) -> None:
        __tracebackhide__ = True
        self._run_state.stop(reason)
        self._runner.interrupt(reason)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around pytest's loop. A run that is in a hurry, after a second signal, leaves all as it is."""
        try:
            try:
                yield
                self._raise_if_interrupted()
            except (Exception, KeyboardInterrupt) as stop:  # an internal error too
                self._run_state.stop(str(stop) or type(stop).__name__)
                if not self._run_state.is_in_a_hurry:
                    self._clean_up()
                    self._finish()
                raise
            self._finish()
            self._count_bypassed()
            if self._request_handler.exit:  # from a service that was still starting
                self._raise_if_interrupted()
        finally:
            if self._run_state.is_in_a_hurry:
                abandon_scopes(self._session)
            if self.isolation:
                self.isolation.close(at_once=True)

    def _finish(self) -> None:
        if self.isolation:
            self.isolation.retire_all()
        self._runner.finish()
        if self.isolation:
            self.isolation.close(at_once=False)

    def _raise_if_interrupted(self) -> None:
        if self._is_cleaning_up:
            return
        if self._request_handler.exit:
            pytest.exit(*self._request_handler.exit)
        if self._run_state.stop_reason:
            raise self._session.Interrupted(self._run_state.stop_reason)

    def run_all(self) -> None:
        """Do as pytest's loop does, but leave the isolated tests to their own processes."""
        session = self._session
        for item, following in zip_longest(session.items, session.items[1:]):
            self._run(item, following)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> None:
        numbers = self._numbers.get(id(item))
        if not (self.isolation and numbers and numbers[0] in self._ledger.isolated):
            self._session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            return
        self._raise_if_interrupted()
        job, result = self._begin(item), Result(NOT_RUN)
        is_cleanup = self._plan.tests[job.test].cleanup
        try:
            result = self.isolation.run(job, lambda: bool(self._run_state.signals) and not is_cleanup)
        finally:
            self._ledger.ended(WORKER, job.test, result, clock.now())
        if result.verdict == FAILED and result.cause:  # its process has died
            self.progress.lose_state([job.test], result.reason)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self._runner.is_repeating or not self._numbers.get(id(item)):  # or added by another plugin's loop
            return (yield)
        self._raise_if_interrupted()
        if self.progress.ended[self._numbers[id(item)][0]]:  # another plugin's loop has put it off
            self._numbers[id(item)].popleft()
            return (yield)
        test, block, _, slots = self._begin(item)
        try:
            with self._runner.running(
                test, block, slots or {}, nextitem, may_end_session=self._may_end_session()
            ):
                return (yield)
        finally:
            self._ledger.ended(WORKER, test, self._runner.result, clock.now())

    def _may_end_session(self) -> bool:
        """In the last test's own teardown. An isolated process may still have to release a service."""
        return not (self._is_cleaning_up or self.isolation)

    def _begin(self, item: pytest.Item) -> Job:
        """Make all ready for an item's next test."""
        test = self._numbers[id(item)][0]
        self._pass_over(test)
        self._runner.tear_down_for(test)
        if self._plan.services:
            self._tend_services(test)
            self._raise_if_interrupted()
        self._next = self._numbers[id(item)].popleft() + 1
        self._ledger.began(WORKER, test, clock.now())
        with self._changed:
            self._locks.take(test)
        return Job(test, self.progress.block(test), None, self._locks.slots(test))

    def _pass_over(self, until: int) -> None:
        for test in range(self._next, until):
            self.ended(WORKER, test, Result(NOT_RUN))
        self._next = max(self._next, until)

    def _clean_up(self) -> None:
        self._is_cleaning_up = True
        self._runner.report_withheld()
        for test in range(self._next, len(self._plan.tests)):
            self._pass_over(test)
            if self.progress.survives_stop(test):
                self._run(self._runner.items[test], None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._ledger.running:
            self._bypassed[report.nodeid].add(report)

    def _count_bypassed(self) -> None:
        """Note the tests that a plugin has run without pytest's protocol, if they waited for nothing."""
        if not self._bypassed:
            return
        for test, planned in enumerate(self._plan.tests):
            attempt = self._bypassed.get(planned.pytest_id)
            if attempt and not (self._ledger.entries[test] or self._plan.edges[test]):
                self._ledger.note(WORKER, test, Result(attempt.verdict, reason=attempt.reason()), clock.now())
