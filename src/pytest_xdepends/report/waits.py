"""Why each test started when it did, worked out from the times in the record.

Of all that could have kept a test back, the answer is what ended last before its start. A test's own
worker comes last in a draw, since it is free by then in any case.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from ..core.edges import STAGE, USES
from ..core.graph import topological
from ..record.model import Entry, Record
from .services import services_as_tests

PREREQUISITE = "prerequisite"
EARLIER_STAGE = "stage"
BATCH = "batch"
TIE = "tie"
ALONE = "alone"
WORKER = "worker"
LOCK = "lock "  # and then its name; a wait for a service is named by its id

Wait = tuple[str, int]  # what for, and the test that ended it


class _Ends:
    """Some tests, by their ends."""

    def __init__(self, entries: Sequence[Entry], tests: Iterable[int]) -> None:
        self._tests = sorted(tests, key=lambda test: entries[test].end)
        self._ends = [entries[test].end for test in self._tests]
        self._starts = sorted(entries[test].start for test in self._tests)

    def last_before(self, moment: float, but: int, most: int = 1) -> list[int]:
        """The latest first."""
        place = bisect_right(self._ends, moment)
        latest = self._tests[max(place - most - 1, 0) : place][::-1]
        return [test for test in latest if test != but][:most]

    def running_until(self, moment: float) -> int:
        """How many were running just before one of them ended at this moment."""
        return bisect_right(self._starts, moment - 1e-7) - bisect_right(self._ends, moment - 1e-7)


class _Waits:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._tests = tests = record.tests
        ran = [test for test, entry in enumerate(tests) if entry.worker]
        members: dict[object, list[int]] = defaultdict(list)
        for test in ran:
            entry = tests[test]
            for key in (*entry.locks, (WORKER, entry.worker), (BATCH, entry.batch), (ALONE, entry.alone)):
                members[key].append(test)
        self._ends = {key: _Ends(tests, own) for key, own in members.items()}
        self._all = _Ends(tests, ran)
        self._tied_after = {test: before for tie in record.ties for before, test in pairwise(tie.tests)}
        self._last = self._last_tests()

    def _last_tests(self) -> dict[int, int]:
        """For each test that ran, itself, and for any other node the last to end of those behind it."""
        last = {test: test for test, entry in enumerate(self._tests) if entry.worker}
        for node in topological(self._record.edges):
            behind = [last[other] for other, _ in self._record.edges[node] if other in last]
            if behind and node not in last:
                last[node] = max(behind, key=lambda test: self._tests[test].end)
        return last

    def of(self, test: int) -> Wait | None:
        tests, entry = self._tests, self._tests[test]
        waits = [wait for wait in self._candidates(test, entry) if tests[wait[1]].end <= entry.start]
        return max(waits, key=lambda wait: tests[wait[1]].end, default=None)

    def _candidates(self, test: int, entry: Entry) -> Iterator[Wait]:
        for other, kind in self._record.edges[test]:
            if other not in self._last:
                continue
            last = self._last[other]
            if kind == USES:
                yield self._tests[last].id, last
            elif kind == STAGE:
                yield EARLIER_STAGE, last
            else:
                yield PREREQUISITE, last
        if self._record.capacity > 1:
            yield from self._constraints(test, entry)
        is_pinned = test in self._tied_after and self._record.capacity > 1
        yield from self._latest(TIE if is_pinned else WORKER, self._ends[WORKER, entry.worker], test)

    def _constraints(self, test: int, entry: Entry) -> Iterator[Wait]:
        if self._record.strict_batches:
            yield from self._latest(BATCH, self._ends.get((BATCH, entry.batch - 1)), test)
        for lock in entry.locks:
            # Of slots that come free at nearly one moment, only the first finds them all in use.
            users, slots = self._ends[lock], self._record.slots.get(lock, 1)
            for other in users.last_before(entry.start, test, slots):
                if users.running_until(self._tests[other].end) >= slots:
                    yield LOCK + lock, other
        rivals = self._all if entry.alone else self._ends.get((ALONE, True))
        yield from self._latest(ALONE, rivals, test)

    def _latest(self, kind: str, among: _Ends | None, test: int) -> Iterator[Wait]:
        if among:
            yield from ((kind, other) for other in among.last_before(self._tests[test].start, test))


def with_waits(record: Record) -> Record:
    timed = services_as_tests(record)
    waits = _Waits(timed)
    entries = [*record.tests, *record.fixtures]
    for node, entry in enumerate(timed.tests):
        if entry.worker and (wait := waits.of(node)):
            entries[node] = entries[node]._replace(waited_for=wait[0], waited_on=wait[1])
    return record._replace(tests=entries[: len(record.tests)], fixtures=entries[len(record.tests) :])
