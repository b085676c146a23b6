"""One test's verdict, from the reports of its last attempt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pytest

from ..core.results import (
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
)
from ..core.text import shortened, without_colours
from ..internals.pytest import crash_of

MOST_MESSAGES = 50  # of one test, beside its reason; and as many properties
CUT = " […]"


class Attempt:
    def __init__(self, started: bool = False) -> None:
        self.verdict = NOT_RUN
        self.started = started  # in this attempt or an earlier one
        self.teardown_error = False
        self.is_wide_error = False  # whether the error of the teardown is a wide fixture's alone
        self._report: pytest.TestReport | None = None  # that has decided the verdict
        self.failures: list[pytest.TestReport] = []
        self.properties: Sequence[tuple[str, str]] = ()

    def add(self, report: pytest.TestReport) -> None:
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
