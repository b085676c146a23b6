"""The run record: the graph of a run and what became of each test. docs/record.md gives the format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..graph.edges import Edges
from ..graph.estimates import Durations
from ..graph.plan import Holder, Join, Shard, Tie
from ..graph.results import BLOCKED, FAILING, INTERRUPTED, NOT_RUN, PASSED, PASSING, Cause, Earlier
from .code import Code

EXCUSED = "the run was ended early, with exit code 0"  # the reason of a test that is no fault of the run


class Execution(NamedTuple):
    """One time that a test ran."""

    worker: str
    start: float
    end: float
    verdict: str


class Entry(NamedTuple):
    """A test's result, or that of a service or of a file that failed to import."""

    id: str
    verdict: str = NOT_RUN
    cause: Cause | None = None  # of a blocked test
    reason: str = ""
    worker: str = ""
    start: float = 0.0  # seconds since the run began, on the controller's clock
    end: float = 0.0
    duration: float | None = None  # of a test that started, on its worker's clock
    batch: int = 1
    stage: str = ""
    handoff: Mapping[str, str] = {}  # as JSON text
    cleaned_up: bool = False
    run: str = ""
    replaces: Sequence[str] = ()  # if the test has run again: all the runs that came before
    # Format version 1 has none of the rest.
    teardown_error: bool = False  # a wide fixture's has landed on it
    fixture_seconds: float = 0.0  # the part of `duration` that class and module fixtures took
    session_seconds: float = 0.0  # and the part that wider ones took
    retried: str = ""  # the first failure, if this test made its scenario start over
    cleanup: bool = False
    locks: Sequence[str] = ()
    alone: bool = False
    shared: Sequence[str] = ()  # fixtures
    series: str = ""  # the scope of its class and module fixtures
    waited_for: str = ""  # why it did not start sooner; see graph/results.py
    waited_on: int | None = None  # the test whose end let it start
    # Versions 1 and 2 have none of the rest.
    rests_on: Sequence[str] = ()  # the tokens of its services; if it is kept, of pending cleanups too
    errors: Sequence[str] = ()  # the messages of failures beside that in `reason`, each after its phase
    failed_attempts: Sequence[str] = ()  # the messages of failures before the last attempt, in any run
    pulled: bool = False
    node: int | None = None  # of a service: its join
    eager: bool = False  # of a service: it was set up in the background
    isolated: bool = False
    executions: Sequence[Execution] = ()  # if it ran more than once; of a service, its setup and teardown
    # Versions 1 to 3 have none of the rest.
    changed: str = ""  # a variable or fixture that it has left changed in its process
    traceback: str = ""  # of its failures, or else of its last failed attempt
    output: str = ""  # the end of what that had printed and logged
    properties: Sequence[tuple[str, str]] = ()
    dropped_values: bool = False  # it has written to `handoff`, but no later job seemed to need that

    @property
    def outcome(self) -> str:
        """The verdict, as reports word it."""
        return INTERRUPTED if self.verdict == NOT_RUN and self.reason == INTERRUPTED else self.verdict

    @property
    def all_executions(self) -> Sequence[Execution]:
        if self.executions or not self.worker:
            return self.executions
        return [Execution(self.worker, self.start, self.end, self.outcome)]

    @property
    def seconds(self) -> float:
        """The time spent in this test. `end - start` would count the steps that a retry has run again."""
        if self.executions:
            return sum(one.end - one.start for one in self.executions)
        return self.end - self.start

    @property
    def is_service(self) -> bool:
        return self.id.startswith("fixture ") and "::" not in self.id.partition("[")[0]

    @property
    def is_failure(self) -> bool:
        return self.verdict in FAILING or self.teardown_error

    @property
    def is_blocked_by_failure(self) -> bool:
        return bool(self.cause and self.cause.failure)

    @property
    def needs_retry(self) -> bool:
        return self.is_failure or self.is_blocked_by_failure or self.verdict == NOT_RUN

    @property
    def is_excused(self) -> bool:
        return self.verdict == NOT_RUN and self.reason == EXCUSED

    @property
    def is_unrun(self) -> bool:
        return self.verdict == NOT_RUN and self.reason != EXCUSED

    @property
    def is_flaky(self) -> bool:
        return self.verdict in PASSING and bool(self.failed_attempts)

    @property
    def failure_text(self) -> str:
        """All that has failed in it. A test that was skipped may still have a teardown's error."""
        if self.verdict in FAILING:
            return "\n".join([self.reason, *self.errors])
        return "\n".join(self.errors) or self.reason

    @property
    def own_seconds(self) -> float:
        """The seconds of one attempt, without the fixtures that it shares with other tests."""
        return max(0.0, (self.duration or 0.0) - self.fixture_seconds - self.session_seconds)


def as_earlier(entry: Entry) -> Earlier:
    """Return what planning needs to know of a result that a later run goes on from."""
    cause = entry.cause
    if entry.verdict in FAILING:
        cause = Cause(entry.id, entry.verdict, failure=True, detail="in an earlier run")
    stale = ""
    if entry.cleaned_up:
        stale = "its cleanup has run since"
    elif entry.dropped_values:
        stale = "its record lacks its handoff values"
    return Earlier(
        verdict=entry.verdict,
        cause=cause,
        stage=entry.stage,
        run=entry.run,
        replaces=entry.replaces,
        stale=stale,
        lacks_values=entry.dropped_values,
        changed=entry.changed,
        teardown_error=entry.teardown_error,
        rests_on=entry.rests_on,
    )


class Record(NamedTuple):
    """The graph of a run, with what became of each test."""

    run: str
    started: str
    workers: Sequence[str]
    tests: Sequence[Entry]
    joins: Sequence[Join]
    edges: Edges
    earlier: Sequence[Entry] = ()  # carried over from resumed runs
    problems: Sequence[str] = ()  # what went wrong outside any test
    # Format version 1 has none of the rest.
    files: Sequence[Entry] = ()  # that failed to import, in this run or a resumed one
    ties: Sequence[Tie] = ()  # with xdist's groups
    cycles: Sequence[tuple[int, int]] = ()  # edges that were cut: a test, and what it waited for
    slots: Mapping[str, int] = {}
    capacity: int = 0  # how many workers ran at once
    strict_batches: bool = False
    is_partial: bool = False  # it was stopped before all its tests had ended
    is_planned: bool = True  # it got far enough to know its tests
    faults: Sequence[str] = ()  # what made it fail though no test did
    shards: Sequence[Shard] = ()  # that it has the results of, its own first
    shard: Shard | None = None
    resumed: Sequence[str] = ()  # the runs that it went on from
    outcomes: Mapping[str, int] = {}  # the counts in pytest's last line
    findings: Sequence[str] = ()  # what limited its time, in words
    jobs: Sequence[str] = ()  # of a merged record
    # Versions 1 and 2 have none of the rest.
    fixtures: Sequence[Entry] = ()  # the services
    holders: Sequence[Holder] = ()
    exit_status: int | None = None  # None if the session has not ended, or the record is merged
    commit: str = ""
    suite: str = ""  # see `Code`
    unselected: Sequence[str] = ()  # collected, but left out of the job
    in_other_shards: Sequence[str] = ()
    earlier_attempts: Sequence[str] = ()  # the runs of this job that it has retried
    resumed_faults: Mapping[str, Sequence[str]] = {}  # those of the other jobs that it went on from, by run
    # Versions 1 to 3 have none of the rest.
    file_digests: Mapping[str, str] | None = None  # see `Code`
    stages: Sequence[str] = ()  # all that are configured
    selected_stages: Sequence[str] = ()  # by `--depends-stage`, in this job or those that it went on from
    may_be_incomplete: bool = False  # it was merged with `--no-complete`

    @property
    def code(self) -> Code:
        return Code(self.commit, self.suite, self.file_digests)

    def entries(self) -> list[Entry]:
        return [*self.tests, *self.earlier, *self.files]

    def stretch(self) -> tuple[float, float]:
        """Return the first start and the last end of its tests and services."""
        timed = [entry for entry in (*self.tests, *self.fixtures) if entry.worker]
        firsts = (entry.executions[0].start if entry.executions else entry.start for entry in timed)
        return min(firsts, default=0.0), max((entry.end for entry in timed), default=0.0)

    def own_entries(self) -> list[Entry]:
        """Return the present results of this job, from all its attempts.

        In a merged record, those of all jobs.
        """
        if self.jobs:
            return self.entries()
        runs = {self.run, *self.earlier_attempts}
        return [*self.tests, *(entry for entry in (*self.earlier, *self.files) if entry.run in runs)]

    def own_tests(self) -> Sequence[Entry]:
        """Return the present result of each test of this job, without those of files."""
        if not self.earlier_attempts:
            return self.tests
        return list(merge(entry for entry in self.own_entries() if "::" in entry.id).values())


def merge(entries: Iterable[Entry]) -> dict[str, Entry]:
    """Return one result for each test.

    A failure wins, unless a run that resumed from it has run the test again.
    """
    by_id: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_id[entry.id].append(entry)
    return {test: _decisive(results) for test, results in by_id.items()}


def _decisive(results: list[Entry]) -> Entry:
    """Return the one of a test's results that counts: the weightiest that no later run has replaced."""
    if len(results) == 1:
        return results[0]
    replaced = {run for entry in results for run in entry.replaces}
    current = [entry for entry in results if entry.run not in replaced] or results
    cleaned_up = any(entry.cleaned_up for entry in current)
    return max(current, key=_weight)._replace(cleaned_up=cleaned_up, replaces=sorted(replaced))


def _weight(entry: Entry) -> tuple[object, ...]:
    """Return a key by which a failure outranks a pass, and a pass outranks a test that did not run."""
    verdict = entry.verdict
    has_run = verdict not in (BLOCKED, NOT_RUN)
    return (
        entry.is_failure,
        verdict == PASSED,
        has_run,
        verdict == BLOCKED,
        entry.is_blocked_by_failure,
        entry.is_unrun,
        len(entry.failed_attempts),
        entry.run,
    )


def measured(entries: Iterable[Entry]) -> Durations:
    """Return the durations in these entries.

    Where there are several measurements the longest counts, so that their order does not matter.
    """
    tests: dict[str, float] = {}
    fixtures: dict[str, float] = {}
    for entry in entries:
        if entry.duration is not None and entry.verdict != NOT_RUN:
            tests[entry.id] = max(entry.own_seconds, tests.get(entry.id, 0.0))
            if entry.series:
                fixtures[entry.series] = max(entry.fixture_seconds, fixtures.get(entry.series, 0.0))
    return Durations(tests, fixtures)
