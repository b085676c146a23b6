"""Gating each test as pytest's own loop comes to it, and running the cleanups after an early stop."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from threading import Condition
from typing import Any

import pytest

from .. import clock
from ..collect.planning import PlannedSuite
from ..core.results import NOT_RUN, Cause, Result
from ..core.scheduling.locks import Locks, Slots
from ..core.scheduling.progress import Progress
from ..core.scheduling.services import Services
from ..internals.pytest import abandon_scopes
from ..runtime.attempt import Attempt
from ..runtime.requests import Request
from ..runtime.runner import Runner
from ..signals import Signals
from .request_handler import RequestHandler
from .service_table import ServiceTable
from .state import RunState

WORKER = "main"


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
        self._to_end: deque[str] = deque()
        self._table = ServiceTable(self._ledger, self, lambda worker, service: self._to_end.append(service))
        self._request_handler = RequestHandler(self._ledger, self._table)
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
        self._handle(request)

    def ask(self, request: Request) -> Any:
        answers = self._handle(request)
        with self._changed:
            self._changed.wait_for(lambda: answers)
        return answers[0]

    def _handle(self, request: Request) -> list[object]:
        answers: list[object] = []
        with self._changed:
            self._request_handler.handle(WORKER, request, answers.append)
            self._changed.notify_all()
        return answers

    def ended(self, name: str, test: int, result: Result) -> None:
        with self._changed:
            self.progress.end(test, result)
            self._locks.leave_gates(test)
            self._locks.ended(test)
            for service in list(self._locks.services_done_with(test)):
                self._table.end(service)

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

    def _tend_services(self, test: int) -> None:
        """End and start the services that are due, and wait for those that this test needs."""
        while True:
            while self._to_end:
                self._runner.end_service(self._to_end.popleft())
            with self._changed:
                due = None if self._run_state.stop_reason else self._services.next_startable()
                if due:
                    self._services.start(due, WORKER)
                elif self._services.starting.keys().isdisjoint(self._plan.tests[test].shared):
                    return
                else:
                    self._changed.wait(0.1)  # Windows delivers no signal during a wait
            if due:
                self._runner.start_service(due)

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
        session = self._session
        try:
            try:
                yield
                self._raise_if_interrupted()
            except (Exception, KeyboardInterrupt) as stop:  # an internal error too
                self._run_state.stop(str(stop) or type(stop).__name__)
                if not self._run_state.is_in_a_hurry:
                    self._clean_up()
                    self._runner.finish()
                raise
            self._runner.finish()
            self._count_bypassed()
        finally:
            if self._run_state.is_in_a_hurry:
                abandon_scopes(session)

    def _raise_if_interrupted(self) -> None:
        if self._run_state.stop_reason and not self._is_cleaning_up:
            raise self._session.Interrupted(self._run_state.stop_reason)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self._runner.is_repeating or not self._numbers.get(id(item)):  # or added by another plugin's loop
            return (yield)
        self._raise_if_interrupted()
        test = self._numbers[id(item)][0]
        if self.progress.ended[test]:  # another plugin's loop put it off, so its dependents were blocked
            self._numbers[id(item)].popleft()
            return (yield)
        self._pass_over(test)
        self._runner.tear_down_for(test)
        if self._plan.services:
            self._tend_services(test)
            self._raise_if_interrupted()
        self._next = self._numbers[id(item)].popleft() + 1
        self._ledger.began(WORKER, test, clock.now())
        with self._changed:
            self._locks.take(test)
        slots = self._locks.slots(test)
        block = self.progress.block(test)
        try:
            with self._runner.running(test, block, slots, nextitem, may_end_session=not self._is_cleaning_up):
                return (yield)
        finally:
            self._ledger.ended(WORKER, test, self._runner.result, clock.now())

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
                self._session.config.hook.pytest_runtest_protocol(
                    item=self._runner.items[test], nextitem=None
                )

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
                self._ledger.note(
                    WORKER, test, Result(attempt.verdict, reason=attempt.reason(())), clock.now()
                )
