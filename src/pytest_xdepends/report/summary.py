"""The lines of the terminal summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..core.words import count
from ..record.model import Entry, Record
from .timing import measure

SLOWEST = 3


def root_causes(entries: Sequence[Entry]) -> list[str]:
    blocked = Counter(str(entry.cause) for entry in entries if entry.cause)
    return [f"{count(tests, 'test')} blocked by {cause}" for cause, tests in blocked.most_common()]


def timing(record: Record, workers: int, *, whole: bool) -> list[str]:
    times = measure(record, workers)
    if not (times.span and times.bound and times.critical_path):
        return []
    path = [record.tests[test] for test in times.critical_path]
    head = f"critical path: {times.critical:.2f}s in {count(len(path), 'test')}"
    lines = [
        f"span {times.span:.2f}s, lower bound {times.bound:.2f}s ({times.span / times.bound:.2f}x);"
        f" {count(workers, 'worker')} {times.busy:.0%} busy"
    ]
    if whole:
        return [*lines, head, *(f"  {entry.end - entry.start:6.2f}s {entry.id}" for entry in path)]
    slowest = sorted(path, key=lambda entry: entry.start - entry.end)[:SLOWEST]
    return [
        *lines,
        head,
        "slowest on it: " + ", ".join(f"{one.id} ({one.end - one.start:.2f}s)" for one in slowest),
    ]
