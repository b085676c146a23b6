"""How a test ended, and why another one did not run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

PASSED = "passed"
FAILED = "failed"
ERROR = "error"
SKIPPED = "skipped"
XFAILED = "xfailed"
BLOCKED = "blocked"
NOT_RUN = "not run"
# The test passed, then a class, module or session fixture failed in its teardown. Which test gets
# that error depends on the schedule, so it holds the next stage but blocks no dependent.
SHARED_ERROR = "shared teardown error"

VERDICTS = (PASSED, FAILED, ERROR, SKIPPED, XFAILED, BLOCKED, NOT_RUN, SHARED_ERROR)
PASSING = frozenset({PASSED, SHARED_ERROR})
FAILING = frozenset({FAILED, ERROR, SHARED_ERROR})


class Cause(NamedTuple):
    """The root cause of a blocked test."""

    id: str
    word: str
    failure: bool = False  # holds later stages, and a run that it blocks never exits 0
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.id} ({self.word})" + (f": {self.detail}" if self.detail else "")


class Block(NamedTuple):
    """An order not to run a test, but to report it as `action` says: "skip" or "fail"."""

    cause: Cause
    action: str

    def __str__(self) -> str:
        return f"blocked by {self.cause}"


class Earlier(NamedTuple):
    """What planning needs to know of a test's result in a resumed run."""

    verdict: str
    cause: Cause | None
    stage: str
    cleaned_up: bool
    run: str
    outlives: Sequence[str]  # the runs whose work on this setup went with its cleanup, before it ran again
