"""Gating each test as pytest's own loop comes to it, and running the cleanups after an early stop."""

from __future__ import annotations

import itertools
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
from ..graph.results import FAILED, NOT_RUN, Result
from ..internals.pytest import abandon_scopes
from ..runtime import messages
from ..runtime.protocol_hooks import Attempt
from ..runtime.runner import Runner
from ..scheduling.progress import SerialScheduler
from ..scheduling.workers import EndService, Job, StartService
from ..signals import Signals
from .run import Run
from .state import RunState

WORKER = "main"


class Isolation(Protocol):
    """The processes of the isolated tests. See parallel/isolation.py."""

    def run(self, job: Job, is_interrupted: Callable[[], bool]) -> Result: ...
    def take_event(self) -> None: ...
    def send(self, worker: str, message: messages.ToWorker) -> None: ...
    def retire_all(self) -> None: ...
    def close(self, *, at_once: bool) -> None: ...


class SerialLoop:
    """The plugin that wraps pytest's loop, and connects this process's runner to the run."""

    def __init__(
        self, session: pytest.Session, suite: PlannedSuite, run_state: RunState, slots: Mapping[str, int]
    ) -> None:
        self._session = session
        self._plan = suite.plan
        self._run_state = run_state
        self._ledger = run_state.ledgers[0]
        self._scheduler = SerialScheduler(suite.plan, slots)
        self._progress = self._scheduler.progress
        self.run = Run(self._ledger, self._scheduler, self._send, only_owner=WORKER)
        self._changed = Condition()  # eager services report from threads of their own
        self.isolation: Isolation | None = None
        self._tasks: deque[StartService | EndService] = deque()
        self._serials = itertools.count(1)
        self._answers: dict[int, Any] = {}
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
        """Return an item's place in the plan. An item that the plan does not know goes last."""
        if id(item) in self._numbers:
            return self._numbers[id(item)][0]
        return len(self._plan.tests)

    def tell(self, notice: messages.ToController) -> None:
        self.receive(WORKER, notice)

    def ask(self, question: messages.Question) -> Any:
        """Put a question to the run, and wait for its answer."""
        serial = next(self._serials)
        self.tell(messages.Asked(question, serial))
        while serial not in self._answers:
            self._wait_a_moment(lambda: serial in self._answers)
        return self._answers.pop(serial)

    def receive(self, worker: str, message: messages.ToController) -> None:
        """Pass a message of this process, or of an isolated test's, on to the run."""
        with self._changed:
            self.run.receive(worker, message, clock.now())
            self._end_unused_services()
            self._changed.notify_all()

    def _end_unused_services(self) -> None:
        for instruction in self._scheduler.dispatch():
            self.run.services.end(instruction.service)

    def _send(self, worker: str, message: messages.ToWorker) -> None:
        """Take an instruction of the run, for this process or for an isolated test's."""
        if self.isolation and worker != WORKER:
            self.isolation.send(worker, message)
        elif isinstance(message, messages.Answer):
            self._answers[message.serial] = message.value
        elif isinstance(message, (StartService, EndService)):
            self._tasks.append(message)

    def _wait_a_moment(self, is_over: Callable[[], object]) -> None:
        """Wait a moment for something to change.

        Windows delivers no signal during a wait, so each is short.
        """
        if self.isolation and current_thread() is main_thread():
            self.isolation.take_event()
            return
        with self._changed:
            self._changed.wait_for(is_over, 0.1)

    def lost(self, worker: str) -> None:
        """Handle the end of an isolated test's process."""
        with self._changed:
            for fixture in self.run.services.lost(worker):
                self._run_state.add_fault(f"the shared fixture {fixture} was lost with worker {worker}")

    def stop_for_worker(self, reason: str) -> None:
        """Stop the run because an isolated test's process asks for that, unless the reason is empty."""
        if reason and not self._session.shouldfail:
            self._run_state.stop(reason)

    def do_tasks(self) -> None:
        """Start and end the services that this process has been asked to."""
        while self._tasks:
            task = self._tasks.popleft()
            if isinstance(task, StartService):
                self._runner.start_service(task.service)
            else:
                self._runner.end_service(task.service)

    def _prepare_services(self, test: int) -> None:
        """End and start the services that are due, and wait for those that this test needs."""

        def may_go_on() -> bool:
            is_starting = not self._scheduler.services.starting.keys().isdisjoint(
                self._plan.tests[test].shared
            )
            return not (is_starting or self.run.services.is_ending)

        def has_news(starting: int) -> bool:
            return may_go_on() or bool(self._tasks) or len(self._scheduler.services.starting) < starting

        while True:
            self.do_tasks()
            with self._changed:
                due = None if self._run_state.stop_reason else self._scheduler.services.next_startable()
                if due:
                    self._scheduler.services.start(due, WORKER)
                elif may_go_on():
                    return
                starting = len(self._scheduler.services.starting)
            if due:
                self._runner.start_service(due)
            else:
                self._wait_a_moment(partial(has_news, starting))

    def share_signals(self, signals: Signals) -> None:
        """Let tests get Ctrl-C as usual, and count one that escapes from a test as a signal."""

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
        """Surround pytest's loop, and run the cleanups if it stops early.

        After a second signal, nothing more runs.
        """
        try:
            try:
                yield
                self._raise_if_interrupted()
            except (Exception, KeyboardInterrupt) as stop:  # an internal error too
                self._run_state.stop(str(stop) or type(stop).__name__)
                if not self._run_state.must_end_at_once:
                    self._clean_up()
                    self._finish()
                raise
            self._finish()
            self._count_bypassed()
            if self.run.exit:  # from a service that was still starting
                self._raise_if_interrupted()
        finally:
            if self._run_state.must_end_at_once:
                abandon_scopes(self._session)
            if self.isolation:
                self.isolation.close(at_once=True)

    def _finish(self) -> None:
        """Tear down what is left in this process, and end the isolated ones."""
        if self.isolation:
            self.isolation.retire_all()
        self._runner.finish()
        if self.isolation:
            self.isolation.close(at_once=False)

    def _raise_if_interrupted(self) -> None:
        """Raise what ends pytest's loop if the run has been stopped, unless cleanups are running."""
        if self._is_cleaning_up:
            return
        if self.run.exit:
            pytest.exit(*self.run.exit)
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
        """Run one item, in this process or in its isolated one."""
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
            self.tell(messages.Ended(job.test, result, stop=""))
        if result.verdict == FAILED and result.cause:  # its process has died
            self._progress.lose_state([job.test], result.reason)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self._runner.is_repeating or not self._numbers.get(id(item)):  # or added by another plugin's loop
            return (yield)
        self._raise_if_interrupted()
        if self._progress.ended[self._numbers[id(item)][0]]:  # another plugin's loop has put it off
            self._numbers[id(item)].popleft()
            return (yield)
        test, block, _, slots = self._begin(item)
        try:
            with self._runner.running(
                test, block, slots or {}, nextitem, may_end_session=self._may_end_session()
            ):
                return (yield)
        finally:
            self.tell(messages.Ended(test, self._runner.result, stop=""))

    def _may_end_session(self) -> bool:
        """Return whether the last test's own teardown may end the session.

        An isolated process may still have to release a service.
        """
        return not (self._is_cleaning_up or self.isolation)

    def _begin(self, item: pytest.Item) -> Job:
        """Make all ready for an item's next test."""
        test = self._numbers[id(item)][0]
        self._pass_over(test)
        self._runner.tear_down_for(test)
        if self._plan.services:
            self._prepare_services(test)
            self._raise_if_interrupted()
        self._next = self._numbers[id(item)].popleft() + 1
        self.tell(messages.Began(test))
        with self._changed:
            return self._scheduler.start(test)

    def _pass_over(self, until: int) -> None:
        """Count the tests before `until` that pytest's loop has not come to as not run."""
        for test in range(self._next, until):
            with self._changed:
                self._scheduler.ended(WORKER, test, Result(NOT_RUN))
                self._end_unused_services()
        self._next = max(self._next, until)

    def _clean_up(self) -> None:
        """Run the cleanups that are left after a stop."""
        self._is_cleaning_up = True
        self._runner.report_withheld()
        for test in range(self._next, len(self._plan.tests)):
            self._pass_over(test)
            if self._progress.survives_stop(test):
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
                self._ledger.ended(
                    WORKER, test, Result(attempt.verdict, reason=attempt.reason()), clock.now()
                )
