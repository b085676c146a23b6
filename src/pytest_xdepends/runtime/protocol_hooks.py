"""What a test meets inside pytest's protocol: it is blocked or let through, and its reports are read.

The hooks also time the wide fixtures, so that their cost is not put down to the test that paid it. And they
watch the finalizers, since a report does not say whether a test's own fixture has failed or a shared one.

What stays true: a blocked test sets up no fixture, and only the test between `begin` and `end` is judged.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import nullcontext

import pytest

from .. import clock
from ..compat.pytest_django import rollback_hint
from ..core.edges import CARRIES, REQUIRES
from ..core.graph import reach
from ..core.plan import Plan
from ..core.results import BLOCKED, Block, Result
from ..internals.pytest import ending_finalizers, fixture_instance, has_skip_mark, item_state, session_kept
from ..state_reader.fixtures import fixture_name, local_instances, own_wide_fixtures
from .attempt import MOST_MESSAGES, Attempt, Message, safe_message

MOST_SHARERS = 20


class ProtocolHooks:
    """The plugin that blocks, times and judges a test. Call `begin` and `end` around each one's protocol."""

    def __init__(
        self,
        session: pytest.Session,
        plan: Plan,
        items: Sequence[pytest.Item],
        on_new_attempt: Callable[[], None],
    ) -> None:
        self.test: int | None = None
        self.slots: Mapping[str, object] = {}
        self.may_end_session = True
        self.is_tearing_down = False
        self.restore_item: Callable[[], None] = lambda: None  # for a late teardown
        self._session = session
        self._plan = plan
        self._items = items
        self._on_new_attempt = on_new_attempt
        self._tie = {test: number for number, tie in enumerate(plan.ties) for test in tie.tests}
        self._instances: dict[object, object] = {}
        self._reset(None)
        session.config.pluginmanager.register(self, "xdepends-protocol")

    def _reset(self, block: Block | None) -> None:
        self.attempt = Attempt()
        self._block = block
        self._failures: dict[int, tuple[pytest.TestReport, Message]] = {}  # of this attempt, by identity
        self._failed_attempts: list[Message] = []
        self._rebuilt: list[str] = []
        self._seconds = {"fixture": 0.0, "session": 0.0}
        self._finalizers: dict[str, list[bool]] = {"own": [], "wide": []}  # whether each has failed
        self._began = clock.now()

    def begin(self, test: int, block: Block | None, slots: Mapping[str, object]) -> None:
        self.test, self.slots = test, slots
        self._reset(block)

    def end(self, secrets: Collection[str]) -> Result:
        attempt, block = self.attempt, self._block
        self.test, self.is_tearing_down = None, False
        if block:
            verdict, started, reason = BLOCKED, False, str(block)
        else:
            verdict, started, reason = attempt.verdict, attempt.started, attempt.reason(secrets)
        seconds = clock.now() - self._began
        cause = block and block.passed_on
        fixture, session = self._seconds.values()
        return Result(
            verdict=verdict,
            started=started,
            seconds=seconds,
            reason=reason,
            cause=cause,
            teardown_error=attempt.teardown_error,
            fixture_seconds=fixture,
            session_seconds=session,
            rebuilt=self._rebuilt or (),
            errors=attempt.other_errors(secrets) if attempt.failures else (),
            failed_attempts=tuple(
                safe_message(one, secrets) for one in self._failed_attempts[:MOST_MESSAGES]
            ),
        )

    def is_blocked(self) -> bool:
        return self._block is not None

    def forget_instances(self) -> None:
        """Fixtures are about to be set up again on purpose."""
        self._instances.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.test is None:
            return
        self.attempt, self.is_tearing_down = Attempt(self.attempt.started), False
        self._failed_attempts += [message for _, message in self._failures.values()][:1]  # a plugin reruns it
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
        if fixturedef.scope == "function":
            return (yield)
        began, nested = clock.now(), sum(self._seconds.values())
        try:
            return (yield)
        finally:
            spent = clock.now() - began - (sum(self._seconds.values()) - nested)
            is_local = fixturedef.scope in ("class", "module")
            self._seconds["fixture" if is_local else "session"] += spent

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" and call.excinfo:
            self._judge_teardown(report, call.excinfo)
        elif call.when == "setup" and self._block:
            self._word_block(self._block, item, call, report)
        elif call.when == "setup" and self.test in self._tie and report.passed:
            self._note_instances(item)
        self._note_failure(report)
        if report.failed and call.when == "call" and self.test is not None:
            self._hint_at_rollback(item, self.test, report)
        if report.failed and own_wide_fixtures(item):
            # For the controller's hint about lost state.
            vars(report)["xdepends_sharers"] = self._sharers(item)
        return report

    def _hint_at_rollback(self, item: pytest.Item, test: int, report: pytest.TestReport) -> None:
        needs = [
            other for other, kind in self._plan.edges[test] if kind in REQUIRES and other < len(self._items)
        ]
        if hint := rollback_hint(item, [self._items[other] for other in needs]):
            report.sections.append(("xdepends", hint))

    def _note_failure(self, report: pytest.TestReport) -> None:
        """Some plugins log the failure of an attempt under an outcome of their own, and some not at all."""
        if self.test is not None and not self._block and report.outcome in ("failed", "rerun", "retried"):
            self._failures.setdefault(id(report), (report, Message.of(report)))

    def _sharers(self, item: pytest.Item) -> list[int]:
        """The nearest tests upstream that use one of the same wide fixtures."""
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
        own, wide = self._finalizers.values()
        # An exception in a thread, or an unraisable one, comes as a warning after all the finalizers.
        is_aftermath = len(wide) > 0 and all(
            isinstance(one, Warning) for one in getattr(error.value, "exceptions", [error.value])
        )
        self.attempt.is_wide_error = self.test is None or (not any(own) and (any(wide) or is_aftermath))
        if self.attempt.is_wide_error and hasattr(report, "wasxfail") and not self._plan.is_watched:
            del report.wasxfail  # the test's xfail mark does not excuse a fixture that others share
            report.outcome = "failed"

    def _word_block(
        self, block: Block, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        is_ours = call.excinfo is not None and getattr(call.excinfo.value, "msg", None) == str(block)
        if is_ours and block.action == "fail":
            report.when = "call"  # FAILED, where a failed setup would be an ERROR
        elif is_ours and report.skipped:
            path, line, _ = item.reportinfo()
            report.longrepr = (os.fspath(path), (line or 0) + 1, f"Skipped: {block}")
        elif report.failed:
            self._block = None  # another plugin's error, which is then the test's verdict

    def _note_instances(self, item: pytest.Item) -> None:
        assert self.test is not None
        for instance in local_instances(item):
            value = fixture_instance(instance.definition)
            key = (self._tie[self.test], instance)
            if self._instances.get(key, value) is not value:
                self._rebuilt.append(fixture_name(instance.definition))
            self._instances[key] = value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self.test is None:
            return (yield)
        session = self._session
        self.is_tearing_down = True
        self.restore_item = item_state(item)
        self._finalizers = {"own": [], "wide": []}
        is_stopping = session.shouldfail or session.shouldstop
        is_too_early = (
            nextitem is None and self._plan.keeps_session and (is_stopping or not self.may_end_session)
        )
        with session_kept(session) if is_too_early else nullcontext():
            if nextitem is None or nextitem.parent is not item.parent:
                for node, finalizers in ending_finalizers(item, nextitem):
                    first = 0 if node is item else 1  # a collector's own `teardown` is no fixture's
                    finalizers[first:] = [self._watched(one, node, item) for one in finalizers[first:]]
            return (yield)

    def watched_as_wide(self, finalizer: Callable[[], object], item: pytest.Item) -> Callable[[], object]:
        return self._watched(finalizer, item.parent, item)

    def _watched(
        self, finalizer: Callable[[], object], node: object, item: pytest.Item
    ) -> Callable[[], object]:
        def watched() -> None:
            __tracebackhide__ = True
            began = clock.now()
            outcomes = self._finalizers["own" if node is item else "wide"]
            outcomes.append(True)
            try:
                finalizer()
                outcomes[-1] = False
            finally:
                if node is not item:
                    is_local = isinstance(node, (pytest.Class, pytest.Module))
                    self._seconds["fixture" if is_local else "session"] += clock.now() - began

        return watched

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.test is not None:
            self._note_failure(report)
            self.attempt.add(report)
