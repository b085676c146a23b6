"""How near a run came to its lower bound, what sets that bound, and its critical path.

The *lower bound* is the longest of: a chain of tests, where a tie's tests follow each other too; the work
behind one lock over its slots; all work over the workers, where an `alone` test takes them all; and the
stages, one after another.

The *critical path* is what really happened: from the last test to end, back along what each waited for.

These functions take a record in which the services stand among the tests: see services.py.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..core.edges import STAGE, WAITS, Edges
from ..core.graph import CyclicError, reach, topological
from ..record.model import Record

CHAIN, TIE, LOCK, WORK, ALONE, STAGES = "chain", "tie", "lock", "work", "alone", "stages"
CLEARLY = 1.25  # times a plainer limit, for another to be named instead


class Limit(NamedTuple):
    seconds: float
    kind: str
    tests: Sequence[int] = ()
    name: str = ""  # of the lock, or of the longest stage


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
    span = span_of(record)
    path = _critical_path(record, last=max(ran, key=lambda test: tests[test].end))
    seconds = seconds_of(record)
    busy = 0.0
    if span:
        busy = work_of(record) / max(record.capacity, 1) / span
    bound = max(limit.seconds for limit in _limits(record, seconds))
    return Timing(span, bound, busy, sum(seconds[test] for test in path), path)


def _critical_path(record: Record, last: int) -> list[int]:
    def waited_on(test: int) -> list[int]:
        other = record.tests[test].waited_on
        return [] if other is None else [other]

    backwards = reach([last], waited_on)
    return [test for test in reversed(backwards) if record.tests[test].duration is not None]


def span_of(record: Record) -> float:
    first, last = record.stretch()
    return last - first


def seconds_of(record: Record) -> list[float]:
    return [entry.seconds for entry in record.tests]


def work_of(record: Record) -> float:
    """The time that workers were busy. An eager service needs none."""
    return sum(entry.seconds for entry in record.tests if not entry.eager)


def limit_of(record: Record) -> Limit:
    """The plainest limit that comes near the lower bound."""
    limits = list(_limits(record, seconds_of(record)))
    bound = max(limit.seconds for limit in limits)
    return next(limit for limit in limits if CLEARLY * limit.seconds >= bound)


def _limits(record: Record, seconds: Sequence[float]) -> Iterator[Limit]:
    """The plainest first."""
    workers = max(record.capacity, 1)
    stages = by_stage(record)
    edges = record.edges
    if len(stages) > 1:
        edges = [[edge for edge in own if edge[1] != STAGE] for own in edges]
    if workers > 1:
        locks = _locks(record, seconds, range(len(seconds)))
    else:
        locks = []
    work = Limit(work_of(record) / workers, WORK)
    yield max(*locks, _longest_chain(edges, seconds), work, key=lambda limit: round(limit.seconds, 9))
    if workers == 1:
        return
    if record.ties:
        yield _longest_chain(_with_ties(record, edges), seconds)._replace(kind=TIE)
    if alone := [test for test, entry in enumerate(record.tests) if entry.alone]:
        yield Limit(work.seconds + sum(seconds[test] for test in alone) * (1 - 1 / workers), ALONE, alone)
    if len(stages) > 1:
        yield _stages(record, seconds, stages)


def by_stage(record: Record) -> dict[str, list[int]]:
    stages: dict[str, list[int]] = defaultdict(list)
    for test, entry in enumerate(record.tests):
        if entry.stage:
            stages[entry.stage].append(test)
    return stages


def _locks(record: Record, seconds: Sequence[float], among: Iterable[int]) -> list[Limit]:
    users: dict[str, list[int]] = defaultdict(list)
    for test in among:
        for lock in record.tests[test].locks:
            users[lock].append(test)
    return [
        Limit(sum(seconds[test] for test in tests) / record.slots.get(lock, 1), LOCK, tests, lock)
        for lock, tests in users.items()
    ]


def _stages(record: Record, seconds: Sequence[float], stages: dict[str, list[int]]) -> Limit:
    """Each stage takes as long as its part of the longest chain, its work, or its busiest lock."""
    on_chain = set(_longest_chain(_with_ties(record, record.edges), seconds).tests)
    least = {
        stage: max(
            sum(seconds[test] for test in tests if test in on_chain),
            sum(seconds[test] for test in tests) / record.capacity,
            *(lock.seconds for lock in _locks(record, seconds, tests)),
        )
        for stage, tests in stages.items()
    }
    longest = max(least, key=least.__getitem__)
    chain = sum(seconds[test] for test in on_chain)  # it may have tests of no stage too
    return Limit(max(sum(least.values()), chain), STAGES, stages[longest], longest)


def _with_ties(record: Record, edges: Edges) -> Edges:
    edges = list(edges)
    for tie in record.ties:
        for before, test in pairwise(tie.tests):
            edges[test] = [*edges[test], (before, WAITS)]
    return edges


def _longest_chain(edges: Edges, seconds: Sequence[float]) -> Limit:
    longest = [0.0] * len(edges)  # of the chains that end with each node
    before: dict[int, int] = {}
    try:
        order = topological(edges)
    except CyclicError:  # ties from the jobs of a merged record may contradict each other
        return Limit(0.0, CHAIN)
    for node in order:
        if own := edges[node]:
            before[node] = max((other for other, _ in own), key=longest.__getitem__)
            longest[node] = longest[before[node]]
        if node < len(seconds):
            longest[node] += seconds[node]
    chain = [max(range(len(seconds)), key=longest.__getitem__)]
    while chain[-1] in before:
        chain.append(before[chain[-1]])
    return Limit(longest[chain[0]], CHAIN, [node for node in reversed(chain) if node < len(seconds)])
