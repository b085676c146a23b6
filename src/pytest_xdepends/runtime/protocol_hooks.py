"""What a test meets inside pytest's protocol: it is blocked or let through, and its reports are read.

The hooks also time the wide fixtures, so that their cost is not put down to the test that paid it. And they
watch the finalizers, since a report does not say whether a test's own fixture has failed or a shared one.

What stays true: a blocked test sets up no fixture, and only the test between `begin` and `end` is judged.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import pytest

from .. import clock
from ..collect.fixtures import fixture_name, local_instances, own_wide_fixtures
from ..graph.edges import CARRIES, reach
from ..graph.plan import Plan
from ..graph.results import (
    BLOCKED,
    ERROR,
    FAILED,
    LONGEST_OUTPUT,
    LONGEST_REASON,
    LONGEST_TRACEBACK,
    NOT_RUN,
    PASSED,
    SHARED_ERROR,
    SKIPPED,
    XFAILED,
    Block,
    Result,
)
from ..graph.text import shortened, without_colours
from ..internals.pytest import crash_of, ending_finalizers, has_skip_mark, item_state, scopes_kept

MOST_MESSAGES = 50  # of one test, beside its reason; and as many properties
CUT = " […]"
MOST_SHARERS = 20


class Attempt:
    """Works out a test's verdict from the reports of one attempt."""

    def __init__(self, started: bool = False) -> None:
        self.verdict = NOT_RUN
        self.started = started  # in this attempt or an earlier one
        self.teardown_error = False
        self.is_wide_error = False  # whether the error of the teardown is a wide fixture's alone
        self._report: pytest.TestReport | None = None  # that has decided the verdict
        self.failures: list[pytest.TestReport] = []
        self.properties: Sequence[tuple[str, str]] = ()

    def add(self, report: pytest.TestReport) -> None:
        """Update the attempt's verdict with the report of one phase."""
        if report.user_properties:
            properties = report.user_properties[:MOST_MESSAGES]
            self.properties = [(str(name), str(value)[:LONGEST_REASON]) for name, value in properties]
        if report.failed:
            self.failures.append(report)
        if report.when == "setup" and not report.skipped:
            self.started = True
        if report.failed and report.when == "teardown" and self.is_wide_error:
            self.teardown_error = True
            if self.verdict == PASSED:
                self.verdict = SHARED_ERROR
                self._report = report
        elif self.verdict in (FAILED, ERROR):
            return
        elif report.failed:  # a subtest's too, though its parent's report may say "passed"
            self.verdict = FAILED if report.when == "call" else ERROR
            self._report = report
        elif report.skipped and not _is_of_subtest(report):
            self.verdict = XFAILED if hasattr(report, "wasxfail") else SKIPPED
            self._report = report
        elif report.passed and self.verdict == NOT_RUN:
            self.verdict = PASSED

    def reason(self) -> str:
        return message_of(self._report) if self._report else ""

    def other_errors(self) -> Sequence[str]:
        others = [report for report in self.failures if report is not self._report]
        return [f"{one.when}: {message_of(one)}" for one in others[:MOST_MESSAGES]]


class Failure(NamedTuple):
    """What a report says, taken at once, since a plugin that reruns a test may change the report."""

    message: str
    traceback: str
    output: str

    @classmethod
    def of(cls, report: pytest.TestReport) -> Failure:
        output = "".join(f"--- {title} ---\n{text.rstrip()}\n" for title, text in report.sections if text)
        traceback = shortened(without_colours(report.longreprtext), LONGEST_TRACEBACK)
        return cls(message_of(report), traceback, without_colours(output[-LONGEST_OUTPUT:]))


def message_of(report: pytest.TestReport) -> str:
    text = _message(report)
    return text if len(text) <= LONGEST_REASON else text[:LONGEST_REASON] + CUT


def _is_of_subtest(report: pytest.TestReport) -> bool:
    """Return whether a report is a subtest's. pytest's and pytest-subtests' have a class of their own."""
    return any(kind.__name__.lower() == "subtestreport" for kind in type(report).__mro__)


def _message(report: pytest.TestReport) -> str:
    """Return the reason of a skip, or the message of a failure."""
    longrepr = report.longrepr
    text: object
    if report.skipped and hasattr(report, "wasxfail"):
        text = report.wasxfail
    elif isinstance(longrepr, tuple) and longrepr:
        text = str(longrepr[-1]).removeprefix("Skipped: ")
    else:
        text = getattr(crash_of(report), "message", None) or longrepr
    return "" if text is None else str(text).strip()


class FixtureTimes:
    """The seconds that wide fixtures have taken in one test's protocol."""

    def __init__(self) -> None:
        self.local = 0.0  # those of a class or module
        self.session = 0.0  # and wider ones

    @property
    def total(self) -> float:
        return self.local + self.session

    def add(self, seconds: float, *, is_local: bool) -> None:
        if is_local:
            self.local += seconds
        else:
            self.session += seconds


class Finalizers:
    """What has become of the finalizers that were watched in one teardown."""

    def __init__(self) -> None:
        self.own_has_failed = False
        self.wide_has_run = False
        self.wide_has_failed = False
        self.on_own_failure: Callable[[], None] = lambda: None


class ProtocolHooks:
    """The plugin that blocks, times and judges a test. Call `begin` and `end` around each one's protocol."""

    def __init__(
        self,
        session: pytest.Session,
        plan: Plan,
        items: Sequence[pytest.Item],
        on_new_attempt: Callable[[], None],
        kept_for_retry: Callable[[int, str], Any] = lambda test, verdict: None,
    ) -> None:
        """`kept_for_retry` is asked with a test and its verdict so far, and answers with a node or None."""
        self.test: int | None = None
        self.slots: Mapping[str, object] = {}
        self.may_end_session = True
        self.is_tearing_down = False
        self.restore_item: Callable[[], None] = lambda: None  # for a late teardown
        self._session = session
        self._plan = plan
        self._items = items
        self._on_new_attempt = on_new_attempt
        self._kept_for_retry = kept_for_retry
        self._tie = {test: number for number, tie in enumerate(plan.ties) for test in tie.tests}
        self._setups: Counter[object] = Counter()  # by wide fixture
        self._instances: dict[object, int] = {}  # by tie and instance: which of those setups it has had
        self._reset(None)
        session.config.pluginmanager.register(self, "xdepends-protocol")

    def _reset(self, block: Block | None) -> None:
        """Forget the last test, before a new one begins."""
        self.attempt = Attempt()
        self._block = block
        self._failures: dict[int, tuple[pytest.TestReport, Failure]] = {}  # of this attempt, by identity
        self._failed_attempts: list[Failure] = []
        self._rebuilt: list[str] = []
        self._times = FixtureTimes()
        self._finalizers = Finalizers()
        self._began = clock.now()

    def begin(self, test: int, block: Block | None, slots: Mapping[str, object]) -> None:
        self.test = test
        self.slots = slots
        self._reset(block)

    def end(self) -> Result:
        """End the current test, and return its result."""
        attempt, block = self.attempt, self._block
        self.test = None
        self.is_tearing_down = False
        failures = list(map(Failure.of, attempt.failures[:MOST_MESSAGES])) or self._failed_attempts[-1:]
        result = Result(
            verdict=attempt.verdict,
            started=attempt.started,
            seconds=clock.now() - self._began,
            reason=attempt.reason(),
            teardown_error=attempt.teardown_error,
            fixture_seconds=self._times.local,
            session_seconds=self._times.session,
            rebuilt=tuple(self._rebuilt),
            errors=attempt.other_errors(),
            failed_attempts=tuple(one.message for one in self._failed_attempts[:MOST_MESSAGES]),
            traceback=shortened("\n\n".join(one.traceback for one in failures), LONGEST_TRACEBACK),
            output=failures[-1].output if failures else "",
            properties=attempt.properties,
        )
        if block:
            result = result._replace(verdict=BLOCKED, started=False, traceback="", output="")
            return result._replace(reason=str(block), cause=block.passed_on)
        return result

    def is_blocked(self) -> bool:
        return self._block is not None

    def forget_instances(self) -> None:
        """Forget which instances the ties have had, since they are set up again on purpose."""
        self._instances.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.test is None:
            return
        self.attempt = Attempt(self.attempt.started)
        self.is_tearing_down = False
        if self._failures:  # a plugin is running it again
            _, first = next(iter(self._failures.values()))
            self._failed_attempts.append(first)
            self._failures.clear()
        self._on_new_attempt()
        if self._block and self._block.action == "fail":
            if not has_skip_mark(item):
                pytest.fail(str(self._block), pytrace=False)
            self._block = None
        elif self._block:
            pytest.skip(str(self._block))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        self._setups[fixturedef] += 1
        began, before = clock.now(), self._times.total
        try:
            return (yield)
        finally:
            nested = self._times.total - before
            self._times.add(clock.now() - began - nested, is_local=fixturedef.scope in ("class", "module"))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" and call.excinfo:
            self._judge_teardown(report, call.excinfo)
        elif call.when == "setup" and self._block:
            self._report_as_blocked(self._block, item, call, report)
        elif call.when == "setup" and self.test in self._tie and report.passed:
            self._note_instances(item)
        self._note_failure(report)
        if report.failed and own_wide_fixtures(item):
            # For the controller's hint about lost state.
            vars(report)["xdepends_sharers"] = self._sharers(item)
        return report

    def _note_failure(self, report: pytest.TestReport) -> None:
        """Remember the failure of an attempt.

        Some plugins log the failure of an attempt under an outcome of their own, and some not at all.
        """
        if self.test is not None and not self._block and report.outcome in ("failed", "rerun", "retried"):
            self._failures.setdefault(id(report), (report, Failure.of(report)))

    def _sharers(self, item: pytest.Item) -> list[int]:
        """Return the nearest tests upstream that use one of the same wide fixtures."""
        own, items, edges = own_wide_fixtures(item), self._items, self._plan.edges
        found: list[int] = []

        def step(node: int) -> list[int]:
            if len(found) == MOST_SHARERS:
                return []
            if node != self.test and node < len(items) and own & own_wide_fixtures(items[node]):
                found.append(node)
            return [other for other, kind in edges[node] if kind in CARRIES]

        if self.test is not None:
            reach([self.test], step)
        return found

    def _judge_teardown(self, report: pytest.TestReport, error: pytest.ExceptionInfo[BaseException]) -> None:
        self.attempt.is_wide_error = self._is_wide_error(error.value)
        if self.attempt.is_wide_error and hasattr(report, "wasxfail") and not self._plan.is_watched:
            del report.wasxfail  # the test's xfail mark does not excuse a fixture that others share
            report.outcome = "failed"

    def _is_wide_error(self, error: BaseException) -> bool:
        """Return whether a teardown's error is that of wide fixtures alone."""
        finalizers = self._finalizers
        if self.test is None:  # a late teardown
            return True
        if finalizers.own_has_failed:
            return False
        if finalizers.wide_has_failed:
            return True
        # An exception in a thread, or an unraisable one, comes as a warning after all the finalizers.
        errors = getattr(error, "exceptions", [error])
        return finalizers.wide_has_run and all(isinstance(one, Warning) for one in errors)

    def _report_as_blocked(
        self, block: Block, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        """Reword a blocked test's report as a failure, or as a skip at the test's own line."""
        is_ours = call.excinfo is not None and getattr(call.excinfo.value, "msg", None) == str(block)
        if is_ours and block.action == "fail":
            report.when = "call"  # FAILED, where a failed setup would be an ERROR
        elif is_ours and report.skipped:
            path, line, _ = item.reportinfo()
            report.longrepr = (os.fspath(path), (line or 0) + 1, f"Skipped: {block}")
        elif report.failed:
            self._block = None  # another plugin's error, which is then the test's verdict

    def _note_instances(self, item: pytest.Item) -> None:
        """Note the fixtures that were set up again since the last test of this one's tie."""
        assert self.test is not None
        for instance in local_instances(item):
            value = self._setups[instance.definition]
            key = (self._tie[self.test], instance)
            if self._instances.get(key, value) != value:
                self._rebuilt.append(fixture_name(instance.definition))
            self._instances[key] = value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self.test is None:
            return (yield)
        self.is_tearing_down = True
        self.restore_item = item_state(item)
        self._finalizers = Finalizers()
        if nextitem and nextitem.parent is item.parent:
            return (yield)
        test, keeping = self.test, ExitStack()

        def keep_scopes(verdict: str) -> None:
            if kept := self._kept_scope(test, verdict, nextitem):
                keeping.enter_context(scopes_kept(kept, nextitem))

        with keeping:
            keep_scopes(self.attempt.verdict)
            self._finalizers.on_own_failure = lambda: keep_scopes(ERROR)  # that may start a retry too
            for node, finalizers in ending_finalizers(item, nextitem):
                first = 0 if node is item else 1  # a collector's own `teardown` is no fixture's
                finalizers[first:] = [self._watched(one, node, item) for one in finalizers[first:]]
            return (yield)

    def _kept_scope(self, test: int, verdict: str, nextitem: pytest.Item | None) -> Any:
        """Return the node that must stay up whatever comes next, or None."""
        if kept := self._kept_for_retry(test, verdict):
            return kept
        session = self._session
        may_end_session = self.may_end_session and not (session.shouldfail or session.shouldstop)
        if nextitem is None and self._plan.keeps_session and not may_end_session:
            return session  # on `-x`, pytest forces a teardown with no next item
        return None

    def watched_as_wide(self, finalizer: Callable[[], object], item: pytest.Item) -> Callable[[], object]:
        return self._watched(finalizer, item.parent, item)

    def _watched(
        self, finalizer: Callable[[], object], node: object, item: pytest.Item
    ) -> Callable[[], object]:
        """Return a finalizer that also notes its time, and whose fixture has failed."""

        def watched() -> None:
            __tracebackhide__ = True
            began = clock.now()
            try:
                finalizer()
            except BaseException:
                if node is item:
                    self._finalizers.own_has_failed = True
                    self._finalizers.on_own_failure()
                else:
                    self._finalizers.wide_has_failed = True
                raise
            finally:
                if node is not item:
                    self._finalizers.wide_has_run = True
                    is_local = isinstance(node, (pytest.Class, pytest.Module))
                    self._times.add(clock.now() - began, is_local=is_local)

        return watched

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.test is not None:
            self._note_failure(report)
            self.attempt.add(report)
