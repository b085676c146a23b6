"""What became of a run's tests, in numbers and by root cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core.edges import BLOCKS
from ..core.graph import dependents, reach
from ..core.results import BLOCKED, ERROR, FAILED, NOT_RUN, PASSED, SHARED_ERROR, SKIPPED, XFAILED
from ..core.text import count, some
from ..record.combine import shard_faults
from ..record.model import Entry, Record

ORDER = (FAILED, ERROR, SHARED_ERROR, BLOCKED, NOT_RUN, PASSED, SKIPPED, XFAILED)
LONGEST_LINE = 300
MOST_TRACED = 50  # failures whose dependents are looked for; each costs a walk over the graph


class RootCause(NamedTuple):
    title: str
    message: str
    is_failure: bool
    node: int | None  # if it is a test of the record
    blocked: list[int]


def totals(entries: Iterable[Entry]) -> str:
    counts = Counter(entry.verdict for entry in entries)
    return _listed({verdict: counts[verdict] for verdict in ORDER if counts[verdict]}) or "no tests"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(
        count(number, name) if name.endswith(ERROR) else f"{number} {name}" for name, number in counts.items()
    )


def as_pytest_counts(record: Record) -> str:
    """pytest's last line and why it differs from our totals, if it does."""
    counts, verdicts = record.outcomes, Counter(entry.verdict for entry in record.tests)
    if not counts or counts == verdicts:
        return ""
    has_extra = counts.get(ERROR, 0) > verdicts[ERROR] or (
        sum(counts.values()) > len(record.tests) - verdicts[NOT_RUN]
    )
    reasons = {
        "counts a blocked test as skipped or failed": verdicts[BLOCKED],
        "counts an error in a teardown or in collection on top of the tests": has_extra,
        "counts an unexpected pass as xpassed": counts.get("xpassed"),
        "leaves out the tests that were not run": verdicts[NOT_RUN],
    }
    differences = (f" It {reason}." for reason, applies in reasons.items() if applies)
    return f"pytest's last line: {_listed(counts)}.{''.join(differences)}"


def blocked_lines(entries: Iterable[Entry]) -> list[str]:
    blocked = Counter(str(entry.cause) for entry in entries if entry.cause)
    return [f"{count(tests, 'test')} blocked by {cause}" for cause, tests in blocked.most_common()]


def first_line(message: str) -> str:
    line = message.partition("\n")[0]
    if len(line) <= LONGEST_LINE:
        return line
    return line[:LONGEST_LINE] + " [...]"


def retry_lines(entries: Iterable[Entry]) -> list[str]:
    """A scenario is named by the class or file of its steps, and by their parameters."""
    first: dict[str, str] = {}
    for entry in entries:
        if entry.retried:
            bare, bracket, case = entry.id.partition("[")
            first.setdefault(bare.rpartition("::")[0] + bracket + case, first_line(entry.retried))
    return [f"{scenario} ran again after {failure}" for scenario, failure in first.items()]


def root_causes(record: Record) -> list[RootCause]:
    """Every failure, and whatever else has blocked a test. Failures come first, then the most blocking."""
    tests = record.tests
    causes = {
        entry.id: RootCause(f"{entry.id} (failed to import)", entry.reason, True, None, [])
        for entry in record.files
        if entry.is_failure
    }
    for node, entry in enumerate(tests):
        if entry.is_failure:
            if entry.verdict in (FAILED, ERROR):
                word = entry.verdict
            else:
                word = SHARED_ERROR
            causes[entry.id] = RootCause(f"{entry.id} ({word})", entry.reason, True, node, [])
    for node, entry in enumerate(tests):
        if cause := entry.cause:
            causes.setdefault(cause.id, RootCause(str(cause), "", cause.failure, None, [])).blocked.append(
                node
            )
    _add_second_causes(record, [cause for cause in causes.values() if cause.node is not None][:MOST_TRACED])
    return sorted(causes.values(), key=lambda cause: (not cause.is_failure, -len(cause.blocked)))


def _add_second_causes(record: Record, failures: Sequence[RootCause]) -> None:
    """A blocked test names one cause, but any failure among its prerequisites would have blocked it."""
    tests = record.tests
    if len(failures) < 2 or not any(entry.cause for entry in tests):
        return
    below = dependents(record.edges, BLOCKS)

    def step(node: int) -> list[int]:
        return [other for other in below[node] if other >= len(tests) or tests[other].verdict == BLOCKED]

    for failure in failures:
        if failure.node is not None and tests[failure.node].verdict in (FAILED, ERROR):
            found = [node for node in reach(step(failure.node), step) if node < len(tests)]
            failure.blocked[:] = sorted({*failure.blocked, *found})


def faults(record: Record) -> list[str]:
    """What is wrong beside the root causes. A lone job's record lacks the other shards, as it should."""
    unrun = [entry.id for entry in record.tests if entry.verdict == NOT_RUN]
    lines = list(record.faults)
    if record.jobs:
        lines[:0] = shard_faults(record.shards)
    if unrun:
        lines.append(f"{count(len(unrun), 'test')} not run: {some(unrun)}")
    return lines
