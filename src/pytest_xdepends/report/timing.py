"""How near a run came to its lower bound, and its critical path.

The *lower bound* is the longest of: a chain of tests, where a tie's tests follow each other too; the work
behind one lock over its slots; all work over the workers, where an `alone` test takes them all; and the
stages, one after another.

The *critical path* is what really happened: from the last test to end, back along what each waited for.

These functions take a record in which the services stand among the tests: see services.py.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..core.edges import WAITS
from ..core.graph import CyclicError, reach, topological
from ..core.plan import fixture_id
from ..record.model import Record


class Timing(NamedTuple):
    span: float = 0.0  # from the first start to the last end
    bound: float = 0.0
    busy: float = 0.0
    critical: float = 0.0
    critical_path: Sequence[int] = ()


def measure(record: Record) -> Timing:
    tests = record.tests
    ran = [test for test, entry in enumerate(tests) if entry.worker]
    if not ran:
        return Timing()
    span, workers = span_of(record), max(record.capacity, 1)
    path = _critical_path(record, last=max(ran, key=lambda test: tests[test].end))
    # A service's teardown may come after the last test, and so outside the span.
    seconds = [entry.end - entry.start if entry.is_service else entry.seconds for entry in tests]
    work = sum(own for own, entry in zip(seconds, tests, strict=True) if not entry.eager)
    bound = max(work / workers, *_bounds(record, seconds, work))
    return Timing(
        span, bound, work / workers / span if span else 0.0, sum(seconds[test] for test in path), path
    )


def span_of(record: Record) -> float:
    first, last = record.stretch()
    return last - first


def _critical_path(record: Record, last: int) -> list[int]:
    def waited_on(test: int) -> list[int]:
        other = record.tests[test].waited_on
        return [] if other is None else [other]

    return [test for test in reversed(reach([last], waited_on)) if record.tests[test].duration is not None]


def _bounds(record: Record, seconds: Sequence[float], work: float) -> Iterator[float]:
    workers = max(record.capacity, 1)
    chain = _longest_chain(record, seconds)
    yield sum(seconds[test] for test in chain)
    yield _busiest_lock(record, seconds, range(len(seconds)))
    alone = sum(own for own, entry in zip(seconds, record.tests, strict=True) if entry.alone)
    yield (work - alone) / workers + alone
    stages: dict[str, set[int]] = defaultdict(set)
    for test, entry in enumerate(record.tests):
        if entry.stage:
            stages[entry.stage].add(test)
    yield sum(
        max(
            sum(seconds[test] for test in tests.intersection(chain)),
            sum(seconds[test] for test in tests) / workers,
            _busiest_lock(record, seconds, tests),
        )
        for tests in stages.values()
    )


def _busiest_lock(record: Record, seconds: Sequence[float], among: Collection[int]) -> float:
    """A service holds its locks for at least its setup and its slowest user."""
    setups = {
        entry.id: seconds[test]
        for test, entry in enumerate(record.tests)
        if entry.is_service and test in among
    }
    taken: dict[str, float] = defaultdict(float)
    for holder in record.holders:
        own = [seconds[test] for test in holder.tests if test in among]
        held = sum(own)
        if holder.service:
            held = setups.get(fixture_id(holder.service), 0.0) + max(own, default=0.0)
        for lock, slots in holder.locks.items():
            taken[lock] += held * slots / record.slots.get(lock, 1)
    return max(taken.values(), default=0.0)


def _longest_chain(record: Record, seconds: Sequence[float]) -> list[int]:
    edges = list(record.edges)
    for tie in record.ties:
        for before, test in pairwise(tie.tests):
            edges[test] = [*edges[test], (before, WAITS)]
    longest = [0.0] * len(edges)  # of the chains that end with each node
    previous: dict[int, int] = {}
    try:
        order = topological(edges)
    except CyclicError:  # ties from the jobs of a merged record may contradict each other
        return []
    for node in order:
        if own := edges[node]:
            previous[node] = max((other for other, _ in own), key=longest.__getitem__)
            longest[node] = longest[previous[node]]
        if node < len(seconds):
            longest[node] += seconds[node]
    chain = [max(range(len(seconds)), key=longest.__getitem__)]
    while chain[-1] in previous:
        chain.append(previous[chain[-1]])
    return [node for node in chain if node < len(seconds)]
