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
# The test passed, then a wide fixture failed in its teardown. Which test gets that error depends on
# the schedule, so it holds the next stage but blocks no dependent.
SHARED_ERROR = "shared teardown error"

VERDICTS = frozenset({PASSED, FAILED, ERROR, SKIPPED, XFAILED, BLOCKED, NOT_RUN, SHARED_ERROR})
PASSING = frozenset({PASSED, SHARED_ERROR})
FAILING = frozenset({FAILED, ERROR, SHARED_ERROR})

INTERRUPTED = "interrupted"  # the reason of a test that was cut short

LONGEST_DETAIL = 200
LONGEST_REASON, LONGEST_TRACEBACK, LONGEST_OUTPUT = 2000, 8000, 4000  # characters

# The words of causes that are no verdict.
CYCLE = "dependency cycle"
NOT_FOUND = "not found"
RULED_OUT = "ruled out by "  # and then by what


class Cause(NamedTuple):
    """The root cause of a blocked test."""

    id: str
    word: str
    failure: bool = False  # holds later stages, and a run that it blocks never exits 0
    detail: str = ""

    def __str__(self) -> str:
        if self.detail:
            return f"{self.id} ({self.word}): {self.detail}"
        return f"{self.id} ({self.word})"

    @property
    def is_skip(self) -> bool:
        return not self.failure and self.word in (SKIPPED, XFAILED)


class Block(NamedTuple):
    """An order not to run a test, but to report it as `action` says: "skip" or "fail"."""

    cause: Cause
    action: str
    stage: str = ""  # that the cause holds back

    def __str__(self) -> str:
        if self.stage:
            return f"blocked by {self.cause}, which holds back the stage {self.stage}"
        return f"blocked by {self.cause}"

    @property
    def passed_on(self) -> Cause:
        """The cause as the test's own dependents get it. A test reported as failed is a failure."""
        if self.action == "fail":
            return self.cause._replace(failure=True)
        return self.cause


class Result(NamedTuple):
    """What the process that ran a test knows of it, counting all phases and attempts."""

    verdict: str
    started: bool = False  # it got as far as its fixtures, so there may be something to clean up
    seconds: float = 0.0
    reason: str = ""
    cause: Cause | None = None  # of a blocked test
    teardown_error: bool = False  # a wide fixture's, whatever the verdict
    fixture_seconds: float = 0.0  # the part of `seconds` that class and module fixtures took
    session_seconds: float = 0.0  # and the part that wider ones took
    rebuilt: Sequence[str] = ()  # tied fixtures that had to be set up again for this test
    retried: str = ""  # the first failure, if this test made its scenario start over
    rests_on: Sequence[str] = ()  # the tokens of the services that it was given
    errors: Sequence[str] = ()  # the messages of failures beside that in `reason`
    failed_attempts: Sequence[str] = ()  # the messages of failures before the last attempt
    changed: str = ""  # a variable or fixture that it has left changed in its process, if it was watched
    repeats: Sequence[tuple[int, float, str]] = ()  # of a retry: each test run, its seconds and verdict
    traceback: str = ""  # of its failures, or else of its last failed attempt
    output: str = ""  # the end of what that had printed and logged
    properties: Sequence[tuple[str, str]] = ()  # from `record_property`

    def interrupted(self) -> Result:
        """Return the result of a test that was cut short. A failure that it had by then still counts."""
        if self.verdict in (FAILED, ERROR):
            return self
        return Result(NOT_RUN, started=self.verdict != BLOCKED, seconds=self.seconds, reason=INTERRUPTED)

    def as_cause(self, test: str) -> Cause | None:
        """Return what the dependents of the test with this id are told, unless it has passed."""
        if self.verdict in PASSING:
            return None
        if self.cause:
            return self.cause
        detail = ""
        if self.verdict in (SKIPPED, XFAILED) and self.reason != "Skipped":  # which is pytest's for none
            detail = self.reason.partition("\n")[0][:LONGEST_DETAIL]
        return Cause(test, self.verdict, failure=self.verdict in FAILING, detail=detail)


def crashed(test: str, worker: str, seconds: float) -> Result:
    """Return the result of the test with this id, whose worker has died."""
    text = f"worker {worker} crashed"
    cause = Cause(test, FAILED, failure=True, detail=text)
    return Result(FAILED, started=True, seconds=seconds, reason=text, cause=cause)


class Earlier(NamedTuple):
    """What planning needs to know of a result from an earlier run: a test's, or a broken file's."""

    verdict: str
    cause: Cause | None  # what it passes on, if it failed or was blocked
    stage: str
    run: str
    replaces: Sequence[str] = ()  # the runs that had an older result of this test, or could have had one
    stale: str = ""  # why a pass is of no use, where that is known without the graph
    lacks_values: bool = False  # its record has not kept what it had written to `handoff`
    changed: str = ""  # see `Result`
    teardown_error: bool = False
    rests_on: Sequence[str] = ()  # the tokens of its services, and of the pending cleanups that will undo it


# A token stands for one life of a service, or for what one run has left to a cleanup. Files hold them, so
# their form is fixed.


def service_token(unique: str, key: str) -> str:
    return f"service {unique}:{key}"


def cleanup_token(run: str, cleanup: str) -> str:
    return f"debt {run}:{cleanup}"


def is_cleanup_token(token: str) -> bool:
    return token.startswith("debt ")


def token_name(token: str) -> str:
    """Return the key of the service, or the id of the cleanup."""
    return token.partition(":")[2]


# What a test can wait for. Records hold these words.
PREREQUISITE = "prerequisite"
STAGES = "stage"
BATCH = "batch"
TIE = "tie"
ALONE = "alone"
WORKER = "worker"
ORDER_OF_WORKERS = "worker order"  # the idle workers had gone past it
PROCESS = "process"  # of an isolated test, to start
LOCK = "lock "  # and then its name; a wait for a service is named by the service's id


class Wait(NamedTuple):
    """What a test or a service has waited for before it started."""

    kind: str
    on: int | None  # the test whose end let it start; services count on from the tests
