"""A worker's test loop. xdist's own starts a test only once it knows the next, which would hang.

pytest needs that next test to decide which fixtures to tear down. The loop gives it the next queued
test, or else the controller's guess, and makes up for a wrong one with a late teardown.
"""

from __future__ import annotations

import execnet
import pytest

from ..collect.items import without
from ..collect.planning import PlannedSuite
from ..core.results import NOT_RUN, Result
from ..core.scheduling.workers import EndService, Job, StartService
from ..internals.xdist import Interactor
from ..runtime.errors import STOPS, traceback_text
from ..runtime.requests import Fault
from ..runtime.runner import Runner
from ..signals import Signals
from . import messages
from .inbox import Inbox


class Loop:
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
        """A serial run takes any property, and reports show it as text. xdist can send only plain data."""
        report.user_properties = [(name, _sendable(value)) for name, value in report.user_properties]

    def run(self) -> None:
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
        """A signal may come from outside and from the controller. Only the controller counts them."""
        __tracebackhide__ = True
        if self._inbox.is_disconnected:
            raise KeyboardInterrupt
        self._runner.interrupt(f"{name} received")

    def _stop_reason(self) -> str:
        return str(self._runner.interruption or self._session.shouldfail or self._session.shouldstop or "")

    def _run(self, job: Job) -> None:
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
        """What pytest is told will run next."""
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
    try:
        execnet.dumps(value)
    except execnet.DumpError:
        return str(value)
    return value
