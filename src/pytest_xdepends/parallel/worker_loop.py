"""A worker that has a plan: its end of the channel, and its loop over the tests that the controller sends.

xdist's own loop starts a test only once it knows the next, which would hang. pytest needs that next test to
decide which fixtures to tear down. Our loop gives it the next queued test, or else the controller's guess,
and makes up for a wrong one with a late teardown.

In a watched run xdist's loop stays, and the worker only tells the controller what it runs.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator
from itertools import count
from threading import Condition
from typing import Any

import execnet
import pytest

from ..collect.hooks import CollectionHooks
from ..collect.items import without
from ..collect.planning import PlannedSuite, Planning
from ..graph.results import NOT_RUN, Result
from ..handoff import HandoffError
from ..internals.xdist import Interactor
from ..runtime import messages
from ..runtime.interrupts import FORKED, STOPS, traceback_text
from ..runtime.messages import Fault, HasPlanned, Notice, WantsPlanInputs
from ..runtime.runner import Runner
from ..scheduling.workers import EndScopes, EndService, Job, Recall, Send, StartService
from ..settings import Settings
from ..signals import Signals
from . import encoding
from .encoding import decode_plan, encode_plan

Task = StartService | EndService | messages.SetUpSession  # which goes ahead of the jobs


class Inbox:
    """What the controller has sent, and the runner's connection to it.

    A value is sent at once, so that it outlives a crash.
    """

    def __init__(self, channel: execnet.Channel) -> None:
        self.changed = Condition()
        self.jobs: deque[Job] = deque()
        self.start: messages.Start | None = None
        self.is_closed = False
        self.is_disconnected = False
        self.on_interrupt: Callable[[], None] = lambda: None
        self._channel = channel
        self._process = os.getpid()
        self._scope_requests: deque[EndScopes] = deque()
        self._tasks: deque[Task] = deque()
        self._is_in_test = False
        self._serials = count(1)
        self._answers: dict[int, Any] = {}
        channel.setcallback(self._receive, endmarker=None)

    def send(self, message: messages.ToController) -> None:
        __tracebackhide__ = True
        if os.getpid() != self._process:  # where execnet's thread does not exist
            raise HandoffError(f"handoff cannot be used {FORKED}")
        encoding.send_to_controller(self._channel, message)

    def _receive(self, data: bytes | None) -> None:
        """Handle a message from the controller, in execnet's thread. None means that it is gone."""
        with self.changed:
            message = None if data is None else encoding.from_controller(data)
            match message:
                case None:
                    self.is_disconnected = self.is_closed = True
                case Send(jobs=jobs):
                    self.jobs += jobs
                case Recall():
                    # Under the lock: the controller must hear of it before any later test starts.
                    self.send(messages.Returned([job.test for job in self.jobs]))
                    self.jobs.clear()
                case EndScopes():
                    self._scope_requests.append(message)
                    self._answer_scope_requests()
                case StartService() | EndService() | messages.SetUpSession():
                    self._tasks.append(message)
                case messages.Answer(serial, value):
                    self._answers[serial] = value
                case messages.Interrupt(is_final):
                    if is_final:
                        os._exit(2)
                    self.on_interrupt()
                case messages.Start() as start:
                    self.start = start
            self.changed.notify_all()

    def _answer_scope_requests(self) -> None:
        """Answer the requests to end scopes at once while a test runs.

        Its leftovers were ended before it began, and it needs the rest.
        """
        while self._is_in_test and self._scope_requests:
            self._scope_requests.pop()
            self.send(messages.ScopesEnded())

    def set_in_test(self, is_in_test: bool) -> None:
        with self.changed:
            self._is_in_test = is_in_test
            self._answer_scope_requests()

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def take(self) -> Job | EndScopes | Task | None:
        """Wait for the next thing to do, and return it. After a shutdown it is None."""
        with self.changed:
            while not (self.jobs or self._scope_requests or self._tasks or self.is_closed):
                self.changed.wait()
            if self.is_closed:
                return None
            if self._tasks:
                return self._tasks.popleft()
            if self.jobs:
                return self.jobs.popleft()
            return self._scope_requests.popleft()

    def tell(self, notice: Notice) -> None:
        __tracebackhide__ = True
        self.send(notice)

    def ask(self, question: messages.Question) -> Any:
        """Send the controller a question, and wait for its answer."""
        __tracebackhide__ = True
        serial = next(self._serials)
        self.send(messages.Asked(question, serial))
        with self.changed:
            self.changed.wait_for(lambda: serial in self._answers or self.is_disconnected)
            if serial not in self._answers:
                raise ConnectionError("the controller is gone, and the values of the run with it")
            return self._answers.pop(serial)


class Loop:
    """Runs the tests and tasks that the controller sends, until it shuts the worker down."""

    def __init__(self, session: pytest.Session, suite: PlannedSuite, inbox: Inbox, xdist: Interactor) -> None:
        self._session = session
        self._plan = suite.plan
        self._inbox = inbox
        self._xdist = xdist
        self._runner = Runner(session, suite, inbox, is_worker=True, reporting_for=xdist.reports_are_for)
        self._signals = Signals(self._on_signal)
        self._isolated = suite.plan.isolated_tests()
        # A plugin may have changed the items since the plan.
        self._dropped = set(map(id, without(suite.items, session.items)))
        self._unplanned = [item.nodeid for item in without(session.items, suite.items)]
        session.items[:] = suite.items
        inbox.on_interrupt = self._signals.raise_in_main_thread
        session.config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Turn the properties that xdist cannot send into text, as a serial run's reports do."""
        report.user_properties = [(name, _sendable(value)) for name, value in report.user_properties]

    def run(self) -> None:
        """Run the tests and tasks that the controller sends, until it shuts this worker down."""
        inbox = self._inbox
        self._signals.install()
        self._runner.share_signals(self._signals)
        self._session.config.add_cleanup(self._signals.remove)
        with inbox.changed:
            inbox.changed.wait_for(lambda: inbox.is_closed, timeout=self._xdist.ramp_delay)
        inbox.send(messages.Ready(self._unplanned))
        while (order := self._inbox.take()) is not None:
            if isinstance(order, Job):
                self._run(order)
            elif isinstance(order, messages.SetUpSession):
                self._runner.set_up_session(order.fixtures)
            elif isinstance(order, StartService):
                self._runner.start_service(order.service)
            elif isinstance(order, EndService):
                self._runner.end_service(order.service)
            else:
                self._runner.tear_down_for(order.keep_for)
                self._inbox.send(messages.ScopesEnded(self._stop_reason()))
        self._runner.finish()

    def _on_signal(self, name: str) -> None:
        """Cut the running test short.

        A signal may come from outside and from the controller, and only the controller counts them.
        """
        __tracebackhide__ = True
        if self._inbox.is_disconnected:
            raise KeyboardInterrupt
        self._runner.interrupt(f"{name} received")

    def _stop_reason(self) -> str:
        return str(self._runner.interruption or self._session.shouldfail or self._session.shouldstop or "")

    def _run(self, job: Job) -> None:
        """Run one test and report its end, or give it back if the run has been stopped."""
        inbox, runner = self._inbox, self._runner
        item = runner.items[job.test]
        if id(item) in self._dropped:
            inbox.send(messages.Ended(job.test, Result(NOT_RUN), stop=""))
            return
        runner.tear_down_for(job.test)
        if self._stop_reason() and not self._plan.tests[job.test].cleanup:
            inbox.send(messages.Returned([job.test], self._stop_reason()))
            return
        following = self._following(job)
        inbox.set_in_test(True)
        self._xdist.show(item)
        try:
            with runner.running(job.test, job.block, job.slots or {}, following):
                self._session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except STOPS as stop:
            runner.interruption = runner.interruption or str(stop) or "a worker was interrupted"
            runner.tear_down_interrupted()
        except Exception as error:  # in a hook. xdist would end the run there, without the cleanups
            inbox.tell(Fault(f"an internal error during {item.nodeid}:\n{traceback_text(error)}"))
            runner.interruption = runner.interruption or "an internal error"
            runner.tear_down_interrupted()
        self._xdist.show(None)
        inbox.set_in_test(False)
        inbox.send(messages.Ended(job.test, runner.result, self._stop_reason()))

    def _following(self, job: Job) -> pytest.Item | None:
        """Return what pytest is told will run next."""
        items = self._runner.items
        with self._inbox.changed:
            if self._inbox.jobs:
                return items[self._inbox.jobs[0].test]
        if job.guess is not None:
            return items[job.guess]
        if len(items) == 1 or job.test in self._isolated or not self._plan.keeps_session:
            return None
        # Any other test will do, and leaves the session to the late teardown.
        if job.test == 0:
            return items[1]
        return items[0]


def _sendable(value: object) -> object:
    """Return a value that execnet can send: the value itself, or else its text."""
    try:
        execnet.dumps(value)
    except execnet.DumpError:
        return str(value)
    return value


class WorkerNotes:
    """The plugin that tells the controller of each test that xdist's own loop runs on this worker."""

    def __init__(self, session: pytest.Session, suite: PlannedSuite, inbox: Inbox, xdist: Interactor) -> None:
        self._numbers = {id(item): test for test, item in enumerate(suite.items)}
        self._inbox = inbox
        self._xdist = xdist
        self._runner = Runner(session, suite, inbox, is_worker=False)
        session.config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self._runner.test is not None or id(item) not in self._numbers:
            return (yield)
        test = self._xdist.item_index  # one item may be listed twice
        if self._runner.items[test : test + 1] != [item]:
            test = self._numbers[id(item)]
        self._inbox.send(messages.Began(test))
        try:
            with self._runner.running(test, None, {}, nextitem, may_end_session=True):
                return (yield)
        finally:
            self._inbox.send(messages.Ended(test, self._runner.result, stop=""))


class PlanningWorker:
    """Plans on a worker, sends the plan to the controller, and then starts the loop or takes notes."""

    def __init__(self, collection: CollectionHooks, settings: Settings, channel: execnet.Channel) -> None:
        self._xdist = Interactor(collection.session.config)
        self._inbox = Inbox(channel)
        self._suite: PlannedSuite | None = None
        self._planning: Planning | None = Planning(collection, settings, self._inbox.ask(WantsPlanInputs()))
        collection.announcers.append(self._xdist.plugin)

    def confirm(self) -> None:
        """Finish the plan, and send it to the controller."""
        assert self._planning
        self._suite = self._planning.confirm()
        self._planning = None  # which holds much memory
        if self._suite:
            self._inbox.send(HasPlanned(encode_plan(self._suite.plan), self._suite.plan.is_watched))

    def run(self, session: pytest.Session) -> bool:
        """Run the tests that the controller sends. Returns False if xdist's loop is to run them."""
        suite, inbox = self._suite, self._inbox
        if suite is None:
            return False
        if suite.plan.is_watched:
            WorkerNotes(session, suite, inbox, self._xdist)
            return False
        self._xdist.on_shutdown(inbox.close)
        with inbox.changed:
            inbox.changed.wait_for(lambda: inbox.start or inbox.is_closed)
        if inbox.start is None:
            return True
        if inbox.start.plan:
            suite = suite.renumbered(decode_plan(inbox.start.plan))
        loop = Loop(session, suite, inbox, self._xdist)
        loop.run()
        return True
