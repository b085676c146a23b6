"""What `xdepends report` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..core.results import FAILING
from ..core.text import count, some
from ..record import verdict
from ..record.model import Entry, Record
from . import totals

MOST_LINES = 50  # of one kind
MOST_ERRORS = 3  # of one test


def merged_lines(record: Record) -> Iterator[str]:
    tests, jobs = count(len(record.tests), "test"), count(len(record.jobs), "job")
    yield f"{tests} in {jobs}: {totals.totals(record.tests)}"
    yield from totals.stage_lines(record.tests)

    causes = totals.root_causes(record)
    for cause in causes[:MOST_LINES]:
        yield from _cause_lines(cause, record)
    if len(causes) > MOST_LINES:
        yield f"and {count(len(causes) - MOST_LINES, 'more root cause')}"
    for line in totals.flaky_lines(record.tests)[:MOST_LINES]:
        yield f"flaky: {line}"
    missed = verdict.in_no_job(record)
    if missed:
        yield f"{count(len(missed), 'test')} collected, but run in no job: {some(missed, MOST_LINES)}"

    faults = verdict.faults(record)
    for problem in record.problems[:MOST_LINES]:
        if problem not in faults:
            yield problem.partition("\n")[0]
    yield from faults
    yield from record.findings


def _cause_lines(cause: totals.RootCause, record: Record) -> Iterator[str]:
    message = totals.first_line(cause.message)
    if message:
        yield f"{cause.title}: {message}"
    else:
        yield cause.title
    if cause.node is not None:
        for error in _further_errors(record.tests[cause.node]):
            yield f"  also in {totals.first_line(error)}"
    if cause.blocked:
        blocked = [record.tests[test].id for test in cause.blocked]
        yield f"  blocked {count(len(blocked), 'test')}: {some(blocked, 3)}"


def _further_errors(entry: Entry) -> Sequence[str]:
    """The errors of a test, but for the one that its cause's line shows already."""
    if entry.verdict in FAILING:
        return entry.errors[:MOST_ERRORS]
    return entry.errors[1:MOST_ERRORS]
