"""Whether a record is green, and its totals. The exit code, `--depends-retry` and `xdepends report` all ask
here.

What stays true: no merge or retry is greener than the runs behind it, and only a pass clears a failure. So
whatever has made a run's status other than 0 is in its record, as a test's result or else as a fault.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..graph.edges import BLOCKS, dependents, reach
from ..graph.plan import Shard
from ..graph.results import (
    BLOCKED,
    ERROR,
    FAILED,
    INTERRUPTED,
    NOT_RUN,
    PASSED,
    SHARED_ERROR,
    SKIPPED,
    XFAILED,
)
from ..graph.text import count, some, without_colours
from .model import Entry, Record

MOST_MISSING = 100  # shards that are looked for, since a record may claim any number
FLAKY = "flaky"
ORDER = (FAILED, ERROR, SHARED_ERROR, INTERRUPTED, BLOCKED, NOT_RUN, FLAKY, PASSED, SKIPPED, XFAILED)
LONGEST_LINE = 300
MOST_TRACED = 50  # failures whose dependents are looked for; each costs a walk over the graph


def objections(record: Record) -> Iterator[str]:
    """Yield why the job, or the jobs of a merged record, have not passed. Nothing if they have."""
    for entry in record.own_entries():
        is_earlier = entry.run != record.run and not record.jobs
        if entry.is_failure and is_earlier:
            yield f"{entry.id} failed in an earlier attempt, and has not passed since"
        elif entry.is_failure:
            yield f"{entry.id} has failed"
        elif entry.is_blocked_by_failure and is_earlier:
            yield f"{entry.id} was blocked in an earlier attempt, and has not passed since"
        elif entry.is_blocked_by_failure:
            yield f"tests were blocked by {entry.cause}"
    yield from faults(record)


def faults(record: Record) -> list[str]:
    """Return the objections other than failures. A lone job's record lacks the other shards, as it should."""
    lines = list(record.faults)
    if record.jobs and not record.may_be_incomplete:
        lines = [*_shard_faults(record.shards), *lines]
        if record.selected_stages:
            lines = [*stage_faults(record), *lines]
    for outcome in (INTERRUPTED, NOT_RUN):
        if unrun := [
            entry.id for entry in record.own_entries() if entry.is_unrun and entry.outcome == outcome
        ]:
            lines.append(f"{count(len(unrun), 'test')} {outcome}: {some(unrun)}")
    return lines


def with_status(record: Record, status: int, meaning: str) -> Record:
    """Return the record with its session's exit status.

    If nothing in it explains that, the status is a fault.
    """
    record = record._replace(exit_status=status)
    if status == 0 or any(objections(record)):
        return record
    return record._replace(faults=[f"pytest exited with status {status}{meaning}, which no test explains"])


def in_no_job(record: Record) -> list[str]:
    """Return the tests that were collected, but have no result in a merged record."""
    return [*record.unselected, *(entry.id for entry in record.tests if entry.is_excused)]


def stage_faults(record: Record) -> list[str]:
    """Return a line for each stage that no job has selected, or has run a test of for its own sake."""
    ran = {*record.selected_stages, *(entry.stage for entry in record.tests if not entry.pulled)}
    return [f"the stage {stage} ran in no job" for stage in record.stages if stage not in ran]


def _shard_faults(shards: Sequence[Shard]) -> Iterator[str]:
    """Yield a fault for each missing shard.

    Each split must be there whole. A pipeline may have several, as for its stages.
    """
    present: dict[tuple[int, str], set[int]] = defaultdict(set)
    for shard in shards:
        present[shard.total, shard.cut].add(shard.which)
    incomplete: dict[int, list[set[int]]] = defaultdict(list)
    for (total, _), numbers in present.items():
        if len(numbers) < total:
            incomplete[total].append(numbers)
    for total, splits in incomplete.items():
        every = set().union(*splits)
        if len(splits) > 1 or len(incomplete) > 1:
            groups = " | ".join(
                ", ".join(f"{which}/{total}" for which in sorted(numbers)) for numbers in splits
            )
            yield (
                "shards were cut from different suites, selections or durations,"
                f" so tests may lie in none: {groups}"
            )
        highest = min(total, len(every) + MOST_MISSING)
        missing = [f"shard {which}/{total}" for which in range(1, highest + 1) if which not in every]
        if missing:
            verb = "is" if len(missing) == 1 else "are"
            yield f"{some(missing, 20)} {verb} missing"


class RootCause(NamedTuple):
    """A failure or another cause, with the tests that it has blocked."""

    title: str
    message: str
    is_failure: bool
    blocked: list[int]
    node: int | None = None  # if it is a test of the record


def totals(entries: Iterable[Entry]) -> str:
    counts = Counter(FLAKY if entry.is_flaky and not entry.is_failure else entry.outcome for entry in entries)
    return _listed({verdict: counts[verdict] for verdict in ORDER if counts[verdict]}) or "no tests"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(
        count(number, name) if name.endswith(ERROR) else f"{number} {name}" for name, number in counts.items()
    )


def as_pytest_counts(record: Record) -> str:
    """Return pytest's last line and why it differs from our totals, if it does."""
    counts, verdicts = record.outcomes, Counter(entry.verdict for entry in record.tests)
    has_flaky = any(entry.is_flaky for entry in record.tests)
    if not counts or (counts == verdicts and not has_flaky):
        return ""
    has_extra = counts.get(ERROR, 0) > verdicts[ERROR] or (
        sum(counts.values()) > len(record.tests) - verdicts[NOT_RUN]
    )
    sentences = [f"pytest's last line: {_listed(counts)}."]
    if verdicts[BLOCKED]:
        sentences.append("It counts a blocked test as skipped or failed.")
    if has_extra:
        sentences.append("It counts an error in a teardown or in collection on top of the tests.")
    if has_flaky:
        sentences.append("It counts a flaky test as passed.")
    if counts.get("xpassed"):
        sentences.append("It counts an unexpected pass as xpassed.")
    if verdicts[NOT_RUN]:
        sentences.append("It leaves out the tests that were not run.")
    return " ".join(sentences)


def blocked_lines(entries: Iterable[Entry]) -> list[str]:
    blocked = Counter(str(entry.cause) for entry in entries if entry.cause)
    return [f"{count(tests, 'test')} blocked by {cause}" for cause, tests in blocked.most_common()]


def first_line(message: str) -> str:
    line = without_colours(message.partition("\n")[0])
    if len(line) <= LONGEST_LINE:
        return line
    return line[:LONGEST_LINE] + " [...]"


def flaky_lines(entries: Iterable[Entry]) -> list[str]:
    """Return a line for each test that passed only after it had failed."""
    return [
        f"{entry.id} passed after it had failed with {first_line(entry.failed_attempts[0])}"
        for entry in entries
        if entry.is_flaky
    ]


def stage_lines(entries: Sequence[Entry]) -> list[str]:
    """Return the totals of each stage, in the order of the stages."""
    if not any(entry.stage for entry in entries):
        return []
    stages: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (not entry.stage, entry.cleanup, entry.batch)):
        if entry.stage:
            stages[f"stage {entry.stage}"].append(entry)
        elif entry.cleanup:
            stages["cleanups, which are in no stage"].append(entry)
        else:
            stages["in no stage"].append(entry)
    return [f"{title}: {totals(own)}" for title, own in stages.items()]


def root_causes(record: Record) -> list[RootCause]:
    """Return every failure, and whatever else has blocked a test.

    Failures come first, then the most blocking.
    """
    tests = record.tests
    causes: dict[str, RootCause] = {}

    def add_failure(entry: Entry, word: str, message: str, node: int | None = None) -> None:
        causes[entry.id] = RootCause(f"{entry.id} ({word})", message, is_failure=True, blocked=[], node=node)

    for entry in record.files:
        if entry.is_failure:
            add_failure(entry, "failed to import", entry.reason)
    for entry in (*record.fixtures, *tests):
        if entry.outcome == INTERRUPTED:
            seconds = sum(one.end - one.start for one in entry.all_executions[-1:])
            add_failure(entry, INTERRUPTED, f"it had been running on {entry.worker} for {seconds:.1f}s")
        elif entry.is_failure and entry.is_service:
            add_failure(entry, entry.verdict, entry.reason)
    for node, entry in enumerate(tests):
        if entry.verdict in (FAILED, ERROR):
            add_failure(entry, entry.verdict, entry.failure_text, node)
        elif entry.is_failure:
            add_failure(entry, SHARED_ERROR, entry.failure_text, node)
    for entry in record.own_entries()[len(tests) :]:  # from an earlier attempt of the job
        if entry.is_failure and entry.id not in causes:
            add_failure(entry, entry.verdict, entry.failure_text)
    for node, entry in enumerate(tests):
        if cause := entry.cause:
            if cause.id not in causes:
                causes[cause.id] = RootCause(str(cause), "", is_failure=cause.failure, blocked=[])
            causes[cause.id].blocked.append(node)
    _add_second_causes(record, [cause for cause in causes.values() if cause.node is not None][:MOST_TRACED])
    return sorted(causes.values(), key=lambda cause: (not cause.is_failure, -len(cause.blocked)))


def _add_second_causes(record: Record, failures: Sequence[RootCause]) -> None:
    """Count each blocked test for every failure upstream of it.

    A blocked test names one cause, but any failure among its prerequisites would have blocked it.
    """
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
