"""One test's verdict, from the reports of its last attempt."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import NamedTuple

import pytest

from ..core.results import ERROR, FAILED, NOT_RUN, PASSED, SHARED_ERROR, SKIPPED, XFAILED
from ..core.secrets import reveals
from ..internals.pytest import crash_of

LONGEST_REASON = 2000
MOST_MESSAGES = 50  # of one test, beside its reason
CUT = " […]"


class Attempt:
    def __init__(self, started: bool = False) -> None:
        self.verdict = NOT_RUN
        self.started = started  # in this attempt or an earlier one
        self.teardown_error = False
        self.is_wide_error = False  # whether the error of the teardown is a wide fixture's alone
        self._report: pytest.TestReport | None = None  # that has decided the verdict
        self.failures: list[pytest.TestReport] = []

    def add(self, report: pytest.TestReport) -> None:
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

    def reason(self, secrets: Collection[str]) -> str:
        if self._report is None:
            return ""
        return safe_message(Message.of(self._report), secrets)

    def other_errors(self, secrets: Collection[str]) -> Sequence[str]:
        if not self.failures:
            return ()
        others = [report for report in self.failures if report is not self._report]
        return [f"{one.when}: {safe_message(Message.of(one), secrets)}" for one in others[:MOST_MESSAGES]]


class Message(NamedTuple):
    """What a report says, taken at once, since a plugin that reruns a test may change the report."""

    text: str
    place: str
    outcome: str

    @classmethod
    def of(cls, report: pytest.TestReport) -> Message:
        crash, place = crash_of(report), ""
        if crash:
            place = f" at {PurePath(crash.path).name}:{crash.lineno}"
        return cls(_message(report), place, report.outcome)


def safe_message(message: Message, secrets: Collection[str]) -> str:
    """The text, or only the exception's name and place if it shows one of these encoded values."""
    text = message.text[:LONGEST_REASON]
    if not reveals(text, secrets):
        if text == message.text:
            return text
        return text + CUT
    if name := re.match(r"[\w.]*(Error|Exception)(?=:|$)", text):
        raised = name[0]
    elif text.startswith("assert "):
        raised = "AssertionError"
    else:
        raised = message.outcome
    return f"{raised}{message.place} (the message may hold a handed-on value)"


def _is_of_subtest(report: pytest.TestReport) -> bool:
    """pytest's and pytest-subtests' have a class of their own."""
    return any(kind.__name__.lower() == "subtestreport" for kind in type(report).__mro__)


def _message(report: pytest.TestReport) -> str:
    longrepr = report.longrepr
    text: object
    if report.skipped and hasattr(report, "wasxfail"):
        text = report.wasxfail
    elif isinstance(longrepr, tuple) and longrepr:
        text = str(longrepr[-1]).removeprefix("Skipped: ")
    else:
        text = getattr(crash_of(report), "message", None) or longrepr
    return "" if text is None else str(text).strip()
