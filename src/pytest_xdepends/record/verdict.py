"""Whether a record is green. The exit code, `--depends-retry` and `xdepends report` all ask here.

What stays true: no merge or retry is greener than the runs behind it, and only a pass clears a failure. So
whatever has made a run's status other than 0 is in its record, as a test's result or else as a fault.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..core.plan import Shard
from ..core.results import INTERRUPTED, NOT_RUN
from ..core.text import count, some
from .model import Record

MOST_MISSING = 100  # shards that are looked for, since a record may claim any number


def objections(record: Record) -> Iterator[str]:
    """Why the job, or the jobs of a merged record, have not passed. Nothing if they have."""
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
    """The objections other than failures. A lone job's record lacks the other shards, as it should."""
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
    """The record with its session's exit status. If nothing in it explains that, the status is a fault."""
    record = record._replace(exit_status=status)
    if status == 0 or any(objections(record)):
        return record
    return record._replace(faults=[f"pytest exited with status {status}{meaning}, which no test explains"])


def in_no_job(record: Record) -> list[str]:
    """The tests that were collected, but have no result in a merged record."""
    return [*record.unselected, *(entry.id for entry in record.tests if entry.is_excused)]


def stage_faults(record: Record) -> list[str]:
    """A line for each stage that no job has selected, or has run a test of for its own sake."""
    ran = {*record.selected_stages, *(entry.stage for entry in record.tests if not entry.pulled)}
    return [f"the stage {stage} ran in no job" for stage in record.stages if stage not in ran]


def _shard_faults(shards: Sequence[Shard]) -> Iterator[str]:
    """Each split must be there whole. A pipeline may have several, as for its stages."""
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
