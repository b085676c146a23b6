"""Running the tests of a plan in this process, one at a time. Serial runs and workers share it.

The caller says which test comes next and whether it is blocked:

    runner.tear_down_for(test)
    with runner.running(test, block, slots, following):
        ...  # pytest's protocol
    runner.result

and calls `finish` after the last.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pytest

from ..collect.fixtures import HANDOFF, LOCK_SLOTS
from ..collect.planning import PlannedSuite
from ..graph.plan import SESSION, fixture_id
from ..graph.results import ERROR, FAILED, INTERRUPTED, NOT_RUN, Block, Cause, Result
from ..internals.pytest import end_scopes, has_leftovers, is_skipped_by_mark, reset_item
from ..scheduling.locks import Slots
from ..signals import Signals
from .interrupts import FAILURES, STOPS, SignalHooks, traceback_text
from .messages import Connection, Exit, Fault, Forget, Revised, SavePending, TeardownBegan, TeardownEnded
from .own_fixtures import HandoffClients, WideArguments, as_lock_slots
from .protocol_hooks import Failure, ProtocolHooks
from .retries import RetryState
from .session_start import SessionStart
from .teardown import HeldFixtures, LateTeardowns, call_guarded


class Runner:
    """Runs the tests of a plan in this process, with their retries, late teardowns and services."""

    def __init__(
        self,
        session: pytest.Session,
        suite: PlannedSuite,
        connection: Connection,
        *,
        is_worker: bool,
        reporting_for: Callable[[int], None] = lambda test: None,
    ) -> None:
        """`reporting_for` is told whose reports come next."""
        self.config = session.config
        self.items = suite.items
        self.is_worker = is_worker  # of our scheduler
        self.changed: dict[int, str] = {}  # by test: what any of its attempts has changed in this process
        self.result = Result(NOT_RUN)  # of the latest test, even if it was interrupted
        self.interruption = ""  # why this process has been told to stop, if it has
        self.is_repeating = False  # running the steps of a scenario again
        self._session = session
        self.plan = plan = suite.plan
        self._connection = connection
        self._reporting_for = reporting_for
        self.late_teardowns = LateTeardowns(session)
        self._sharing = self._service_reports = None
        if plan.shares_fixtures:
            from ..services.fixtures import SharedFixtures
            from ..services.reports import ServiceReports

            self._sharing = SharedFixtures(session, plan, suite.items, connection)
            self._service_reports = ServiceReports(session.config, self._sharing)
        self._deferred_setups = {setup for deferred in plan.deferred for setup in deferred.setups}
        self.handoff_clients = HandoffClients(session, suite.items, connection)
        self._protocol_hooks = ProtocolHooks(
            session, plan, suite.items, self.handoff_clients.start_clean, self._kept_for_retry
        )
        self._held_fixtures = HeldFixtures(session.config, plan, self._protocol_hooks.watched_as_wide)
        self._wide_arguments = WideArguments(
            session,
            {HANDOFF: self.handoff_clients.for_wide_fixture, LOCK_SLOTS: self._held_fixtures.slots_for},
        )
        self._session_start = (
            SessionStart(session.config, plan, suite.items, connection) if is_worker else None
        )
        self._is_setting_up_session = False
        self._last: int | None = None
        retries = [RetryState(plan, retry) for retry in plan.retries]
        self._retry_of = {step: retry for retry in retries for step in retry.steps}
        self._collected_properties = {
            step: list(suite.items[step].user_properties) for step in self._retry_of
        }
        self.verdicts: dict[int, str] = {}
        session.config.hook.pytest_xdepends_runner(runner=self)

    @property
    def test(self) -> int | None:
        """The test whose protocol is running."""
        return self._protocol_hooks.test

    @property
    def is_blocked(self) -> bool:
        """Whether that test is only being reported as blocked."""
        return self._protocol_hooks.is_blocked()

    def share_signals(self, signals: Signals, on_escape: Callable[[], None] = lambda: None) -> None:
        """Keep our signal handlers out of the tests' way.

        `on_escape` hears of a Ctrl-C that a test has got, and has not caught.
        """

        def escaped() -> None:
            self.interruption = self.interruption or "SIGINT received"
            on_escape()

        hooks = SignalHooks(
            signals,
            may_be_cut_short=lambda: self._may_be_cut_short() and not self.interruption,
            on_escape=escaped,
            has_cleanups=self.plan.needs_orderly_stop,
        )
        self._session.config.pluginmanager.register(hooks)

    def _may_be_cut_short(self) -> bool:
        """Return whether a signal may interrupt what is running. It may not in a cleanup or teardown."""
        test = self._protocol_hooks.test
        if self._is_setting_up_session:
            return True
        if test is None or self._protocol_hooks.is_tearing_down:
            return False
        return not self.plan.tests[test].cleanup

    def interrupt(self, reason: str) -> None:
        """Cut the running test short, once, from a signal handler. A cleanup or a teardown may finish."""
        __tracebackhide__ = True
        if self.interruption:
            return
        self.interruption = reason
        is_unwinding = isinstance(sys.exc_info()[1], KeyboardInterrupt)  # from the same Ctrl-C
        if self._may_be_cut_short() and not is_unwinding:
            raise KeyboardInterrupt

    def _scope_of(self, test: int) -> Any:
        """Return the node of a test's fixture group.

        Scopes are the nodes above the tests, so their depths agree.
        """
        scope = self.plan.fixture_groups[self.plan.tests[test].fixture_group].scope
        depth = 0
        while scope != SESSION:
            scope = self.plan.scopes[scope]
            depth += 1
        return self.items[test].listchain()[depth]

    def tear_down_for(self, test: int | None, afresh: Any = None) -> None:
        """End the scopes that a test is not in, and the scope `afresh` even if it is."""
        following = None if test is None else self.items[test]
        if self._last is None or not (afresh or has_leftovers(self._session, following)):
            return
        self._reporting_for(self._last)
        self._connection.tell(TeardownBegan(self._last))
        report = self.late_teardowns.run(
            self.items[self._last], following, afresh, self._protocol_hooks.restore_item
        )
        ended = TeardownEnded(self._last)
        if report:
            failure = Failure.of(report)
            ended = TeardownEnded(self._last, failure.message or "failed", failure.traceback)
        self._connection.tell(ended)

    @contextmanager
    def running(
        self,
        test: int,
        block: Block | None,
        slots: Slots,
        following: pytest.Item | None,
        *,
        may_end_session: bool = False,
    ) -> Iterator[None]:
        """Wrap pytest's protocol for one test, and run the retries after it."""
        retry = self._retry_of.get(test)
        self._protocol_hooks.may_end_session = may_end_session and not retry
        with self._attempt(test, block, slots):
            yield
        if retry:
            retry.blocks[test] = block
            self._retry(retry, test, slots, following)

    @contextmanager
    def _attempt(self, test: int, block: Block | None, slots: Slots) -> Iterator[None]:
        """Wrap one attempt of a test: prepare our fixtures before it, and work out its result after."""
        protocol_hooks, retry, item = self._protocol_hooks, self._retry_of.get(test), self.items[test]
        self._reporting_for(test)
        self.handoff_clients.begin(test)
        self._held_fixtures.begin(test, slots)
        self._wide_arguments.begin(item)
        if self._service_reports:
            self._service_reports.begin(test)
        if test in self._deferred_setups and not (block or is_skipped_by_mark(item)):
            if error := self._connection.ask(SavePending(test)):  # so nothing would ever undo its work
                block = Block(Cause("its pending cleanup", ERROR, failure=True, detail=error), "fail")
        self._last = test
        was_cut_short = False
        try:
            with ExitStack() as stack:
                if retry:
                    listener = protocol_hooks.pytest_runtest_logreport
                    stack.enter_context(retry.withholding(item.session, test, listener))
                protocol_hooks.begin(test, block, as_lock_slots(slots))
                yield
        except STOPS as stop:
            was_cut_short = True
            self.interruption = self.interruption or str(stop) or "a worker was interrupted"
            raise
        finally:
            self.result = result = self._end_attempt()
            if test in self.changed:
                self.result = result._replace(changed=self.changed[test])
            if was_cut_short:
                self.result = result.interrupted()
            self.verdicts[test] = self.result.verdict
            if retry:
                self.result = retry.ended(test, self.result)

    def _end_attempt(self) -> Result:
        """Return an attempt's result, without the time that its services took."""
        self.handoff_clients.end()
        result, services = self._protocol_hooks.end(), self._service_reports
        if services is None:
            return result
        return result._replace(  # a service's time is its own
            seconds=max(0.0, result.seconds - services.seconds),
            session_seconds=max(0.0, result.session_seconds - services.seconds),
            rests_on=services.tokens(),
        )

    def set_up_session(self, names: Sequence[str]) -> None:
        """Set these autouse fixtures up, on a worker that is waiting for its first test."""
        assert self._session_start
        item = self._session_start.unlocked_item()
        if item is None or self.interruption:
            return
        with self._outside_tests("the setup of a session fixture"):
            self._is_setting_up_session = True
            try:
                call_guarded(partial(self._session_start.set_up, names, item), item, None)
            finally:
                self._is_setting_up_session = False

    def tear_down_interrupted(self) -> None:
        """Tear down the fixtures of an interrupted test before it counts as ended.

        Otherwise a cleanup or the next holder of a lock would overtake that.
        """
        assert self._last is not None
        item, planned = self.items[self._last], self.plan.tests[self._last]
        scope = item.getparent(pytest.Module) if planned.locks or planned.alone else item
        self.tear_down_for(self._last, scope)

    def start_service(self, key: str) -> None:
        assert self._sharing
        with self._outside_tests(f"the start of the shared {fixture_id(key)}"):
            self._sharing.start(key)

    def end_service(self, key: str) -> None:
        assert self._sharing
        with self._outside_tests(f"the teardown of the shared {fixture_id(key)}"):
            self._sharing.end(key)

    @contextmanager
    def _outside_tests(self, what: str) -> Iterator[None]:
        """Surround work that belongs to no test.

        Its output is captured for the next test, and an error fails the run.
        """
        capture: Any = self._session.config.pluginmanager.getplugin("capturemanager")
        if capture:
            capture.resume_global_capture()
        try:
            yield
        except STOPS as stop:
            self.interruption = self.interruption or str(stop) or "interrupted"
            self._connection.tell(Exit(self.interruption, getattr(stop, "returncode", None)))
        except FAILURES as error:
            self._connection.tell(Fault(f"{what} has failed:\n{traceback_text(error)}"))
        finally:
            if capture:
                capture.suspend_global_capture()

    def _retry(self, retry: RetryState, test: int, slots: Slots, following: pytest.Item | None) -> None:
        """Run a scenario again up to the step that has just ended, while it fails and has retries left."""
        first, retries_left = self.result, retry.retries_left
        repeats = [(test, first.seconds, first.verdict)]
        try:
            while retry.has_failed and retry.may_start_over and not self.interruption:
                retry.start_over()
                steps = list(retry.blocks)
                self._start_afresh(retry, steps)
                next_items = [*(self.items[step] for step in steps[1:]), following]
                for step, nextitem in zip(steps, next_items, strict=True):
                    self._repeat(retry, step, slots, nextitem)
                    repeats.append((step, self.result.seconds, self.result.verdict))
                    if step != test:
                        self._connection.tell(Revised(step, self.result))
                    if retry.has_failed and retry.may_start_over:
                        break
        finally:
            if retry.retries_left < retries_left:
                last = retry.results.get(test, Result(NOT_RUN, reason=INTERRUPTED))
                retried = f"{self.plan.label(test)}: {first.reason or first.verdict}"
                seconds = sum(own for _, own, _ in repeats)
                self.result = last._replace(seconds=seconds, retried=retried, repeats=repeats, started=True)
        if test == retry.steps[-1] or not retry.may_start_over:
            self._report(retry)

    def _start_afresh(self, retry: RetryState, steps: list[int]) -> None:
        """Tear down the fixtures of a failed attempt, and forget its steps' values and state."""
        scope = self._renewed_scope(retry, self.result.verdict)
        if scope is not self.items[steps[0]] or retry.is_scenario:
            self.tear_down_for(steps[0], scope)
            self._protocol_hooks.forget_instances()
        for step in steps:
            self._connection.tell(Forget(step))
            reset_item(self.items[step], self._collected_properties[step])

    def _renewed_scope(self, retry: RetryState, verdict: str) -> Any:
        """Return what a retry sets up anew.

        A plain test keeps its wide fixtures, unless one may have failed.
        """
        first = self.items[retry.steps[0]]
        if not retry.is_scenario and verdict != ERROR:
            return first
        chain = first.listchain()
        file = next(node for node in chain if isinstance(node, pytest.File))
        if self._others_keep_state_in(file, retry.steps):
            return chain[chain.index(file) + 1]
        return file

    def _kept_for_retry(self, test: int, verdict: str) -> Any:
        """Return the node that a failed attempt must leave up, even if the next test is not in it."""
        retry = self._retry_of.get(test)
        if retry and retry.may_start_over and verdict in (FAILED, ERROR):
            return self._renewed_scope(retry, verdict).parent
        return None

    def _others_keep_state_in(self, file: pytest.File, steps: Sequence[int]) -> bool:
        """Return whether a test outside the scenario has left state in this file's fixtures."""
        own, has_run = set(steps), self.verdicts
        for tie in self.plan.ties:
            last = tie.tests[-1]
            if last in has_run and last not in own:
                continue  # it needs its state no more
            for test in tie.tests:
                if test in has_run and test not in own and self._scope_of(test) is file:
                    return True
        return False

    def _repeat(self, retry: RetryState, step: int, slots: Slots, following: pytest.Item | None) -> None:
        """Run one step again, through pytest's whole protocol."""
        self.tear_down_for(step)
        self.is_repeating = True
        try:
            with self._attempt(step, retry.block(step), slots):
                self._session.config.hook.pytest_runtest_protocol(item=self.items[step], nextitem=following)
        finally:
            self.is_repeating = False

    def _report(self, retry: RetryState) -> None:
        withheld, retry.withheld = retry.withheld, []
        for step, call in withheld:
            self._reporting_for(step)
            call()

    def report_withheld(self) -> None:
        """Log the reports that were held back.

        The run has stopped, so the attempts that are under way are the last.
        """
        for retry in dict.fromkeys(self._retry_of.values()):
            self._report(retry)

    def finish(self) -> None:
        """Report what was withheld, and tear down every fixture that is still up."""
        self.report_withheld()
        self.tear_down_for(None)
        if self._last is None:  # it may have set services up all the same
            with self._outside_tests("the teardown of a session fixture"):
                end_scopes(self._session, None)
