"""How near a run came to its lower bound, what sets that bound, and its critical path.

The *lower bound* is the longest of: a chain of tests, where a tie's tests follow each other too; the work
behind one lock over its slots; and all work over the workers, where an `alone` test takes them all.

The *critical path* is what really happened: from the last test to end, back along what each waited for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..core.graph import WAITS, CyclicError, Edges, topological
from ..record.model import Record

CHAIN, TIE, LOCK, WORK, ALONE = "chain", "tie", "lock", "work", "alone"
CLEARLY = 1.05  # times the plainer reason, for a tie or an `alone` test to be the reason instead


class Limit(NamedTuple):
    seconds: float
    kind: str
    tests: Sequence[int] = ()
    lock: str = ""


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
    span = max(tests[test].end for test in ran) - min(tests[test].start for test in ran)
    backwards = {max(ran, key=lambda test: tests[test].end): None}
    while (other := tests[next(reversed(backwards))].waited_on) is not None and other not in backwards:
        backwards[other] = None
    path = [test for test in reversed(backwards) if tests[test].duration is not None]
    seconds = seconds_of(record)
    busy = sum(seconds) / max(record.capacity, 1) / span if span else 0.0
    return Timing(span, limit_of(record).seconds, busy, sum(seconds[test] for test in path), path)


def seconds_of(record: Record) -> list[float]:
    return [entry.end - entry.start for entry in record.tests]


def limit_of(record: Record) -> Limit:
    """The lower bound, and what sets it. A lock comes before the others that are as long."""
    return max(_limits(record, seconds_of(record)), key=lambda limit: round(limit.seconds, 9))


def _limits(record: Record, seconds: Sequence[float]) -> Iterator[Limit]:
    workers = max(record.capacity, 1)
    users: dict[str, list[int]] = defaultdict(list)
    for test, entry in enumerate(record.tests if workers > 1 else ()):
        for lock in entry.locks:
            users[lock].append(test)
    for lock, tests in users.items():
        yield Limit(sum(seconds[test] for test in tests) / record.slots.get(lock, 1), LOCK, tests, lock)
    chain = _longest_chain(record.edges, seconds)
    tied = _longest_chain(_with_ties(record), seconds) if record.ties and workers > 1 else chain
    yield tied._replace(kind=TIE if tied.seconds > CLEARLY * chain.seconds else CHAIN)
    alone = [test for test, entry in enumerate(record.tests) if entry.alone]
    lonely, share = sum(seconds[test] for test in alone), sum(seconds) / workers
    with_alone = share + lonely * (1 - 1 / workers)
    yield Limit(
        with_alone, ALONE if lonely > with_alone / 2 and with_alone > CLEARLY * share else WORK, alone
    )


def _with_ties(record: Record) -> Edges:
    edges = list(record.edges)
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
        longest[node] += seconds[node] if node < len(seconds) else 0
    chain = [max(range(len(seconds)), key=longest.__getitem__)]
    while chain[-1] in before:
        chain.append(before[chain[-1]])
    return Limit(longest[chain[0]], CHAIN, [node for node in reversed(chain) if node < len(seconds)])
