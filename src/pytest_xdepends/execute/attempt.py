"""One test's verdict, from the reports of its last attempt."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import pytest

from ..core.verdicts import ERROR, FAILED, NOT_RUN, PASSED, SHARED_ERROR, SKIPPED, XFAILED

LONGEST_REASON = 300


class Result(NamedTuple):
    verdict: str
    started: bool = False
    reason: str = ""
    seconds: float = 0.0
    rebuilt: Sequence[str] = ()  # tied fixtures that had to be set up again for this test


class Attempt:
    def __init__(self, started: bool = False) -> None:
        self.verdict = NOT_RUN
        self.started = started  # in this attempt or an earlier one
        self.reason = ""
        self.where = ""
        self.failed_finalizers: set[str] = set()  # "own" and "wider"

    @property
    def only_wider_teardown(self) -> bool:
        return self.failed_finalizers == {"wider"}

    def add(self, report: pytest.TestReport) -> None:
        if self.verdict in (FAILED, ERROR):
            return
        if report.when == "setup" and not report.skipped:
            self.started = True
        if report.failed:  # a subtest's too, though its parent's report may say "passed"
            shared = report.when == "teardown" and self.only_wider_teardown and self.verdict == PASSED
            self._set(FAILED if report.when == "call" else SHARED_ERROR if shared else ERROR, report)
        elif report.skipped:
            if not hasattr(report, "context"):  # a skipped subtest leaves its parent's verdict alone
                self._set(XFAILED if hasattr(report, "wasxfail") else SKIPPED, report)
        elif report.passed and self.verdict == NOT_RUN:
            self.verdict = PASSED

    def _set(self, verdict: str, report: pytest.TestReport) -> None:
        self.verdict, self.reason = verdict, reason_of(report)
        crash = getattr(report.longrepr, "reprcrash", None)
        self.where = f"at {PurePath(crash.path).name}:{crash.lineno}" if crash else ""

    @property
    def reason_without_values(self) -> str:
        """Only the exception's name and place, for a test whose messages may quote a handoff value."""
        name = re.match(r"[\w.]*(Error|Exception)(?=:|$)", self.reason)
        raised = name[0] if name else "AssertionError" if self.reason.startswith("assert ") else ""
        return f"{raised or self.verdict} {self.where}" if self.where else raised


def reason_of(report: pytest.TestReport) -> str:
    longrepr = report.longrepr
    if report.skipped and hasattr(report, "wasxfail"):
        text = report.wasxfail
    elif isinstance(longrepr, tuple):
        text = longrepr[2].removeprefix("Skipped: ")
    else:
        text = getattr(getattr(longrepr, "reprcrash", None), "message", None) or str(longrepr)
    return text.strip()[:LONGEST_REASON]
