"""How near a run came to its lower bound, and its critical path.

The *lower bound* is the longest of: a chain of tests, where a tie's tests follow each other too; the work
behind one lock over its slots; all work over the workers, where an `alone` test takes them all; and the
stages, one after another.

The *critical path* is what really happened: from the last test to end, back along what each waited for.

`services_as_tests` first puts the services among the tests, so that there is only one kind of node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...graph.edges import USES, WAITS, CyclicError, reach, topological
from ...graph.plan import fixture_id
from ...record.model import Entry, Record


def services_as_tests(record: Record) -> Record:
    """Return a record in which the services count as tests.

    The services follow the tests, in the place of their joins. An eager one gets a worker of its own.
    """
    if not record.fixtures:
        return record
    size = len(record.tests)
    number = {node: node for node in range(size)}
    number.update(
        (entry.node, at) for at, entry in enumerate(record.fixtures, size) if entry.node is not None
    )
    joins = [node for node in range(size, len(record.edges)) if node not in number]
    number.update((node, at) for at, node in enumerate(joins, size + len(record.fixtures)))
    first_user = first_users(record)
    edges = list(record.edges[:size])
    for entry in record.fixtures:
        own = [] if entry.node is None else list(record.edges[entry.node])
        if not entry.eager and entry.node in first_user:  # it starts only when a user could
            of_user = record.edges[first_user[entry.node]]
            own += [(other, WAITS) for other, kind in of_user if kind != USES and (other, kind) not in own]
        edges.append(own)
    edges += [record.edges[node] for node in joins]
    services = [_in_own_lane(entry) for entry in record.fixtures]
    return record._replace(
        tests=[*_after_their_services(record), *services],
        joins=[record.joins[node - size] for node in joins],
        edges=[[(number[other], kind) for other, kind in own] for own in edges],
        workers=list(dict.fromkeys([*record.workers, *(entry.worker for entry in services if entry.worker)])),
        fixtures=(),
    )


def first_users(record: Record) -> dict[int, int]:
    """Return the first user of each service, by the service's join."""
    found: dict[int, int] = {}
    for test in reversed(range(len(record.tests))):
        found.update((other, test) for other, kind in record.edges[test] if kind == USES)
    return found


def _in_own_lane(service: Entry) -> Entry:
    """Return an eager service's entry with a worker of its own.

    Its locks are left out, since it holds them for longer than its setup takes.
    """
    if service.eager and service.worker:
        lane = f"{service.worker} ({service.id})"
        executions = [one._replace(worker=lane) for one in service.executions]
        return service._replace(worker=lane, executions=executions, locks=())
    return service._replace(locks=())


def _after_their_services(record: Record) -> list[Entry]:
    """Move each test that has set a service up to after that service.

    A test that has set a service up has spent a moment of its own before that.
    """
    ends = {entry.node: entry.end for entry in record.fixtures if entry.node is not None}
    tests = []
    for entry, edges in zip(record.tests, record.edges, strict=False):
        is_up_at = max((ends.get(other, 0.0) for other, kind in edges if kind == USES), default=0.0)
        if entry.start < is_up_at <= entry.end:
            later = [
                one._replace(start=is_up_at) if one.start < is_up_at <= one.end else one
                for one in entry.executions
            ]
            entry = entry._replace(start=is_up_at, executions=later)
        tests.append(entry)
    return tests


class Timing(NamedTuple):
    """A run's span, its lower bound and its critical path."""

    span: float = 0.0  # from the first start to the last end
    bound: float = 0.0
    busy: float = 0.0
    critical: float = 0.0
    critical_path: Sequence[int] = ()


def measure(record: Record) -> Timing:
    """Return a run's span, its lower bound and its critical path."""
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
    """Return the tests that lead up to the last, each the one that the next has waited on."""

    def waited_on(test: int) -> list[int]:
        other = record.tests[test].waited_on
        return [] if other is None else [other]

    return [test for test in reversed(reach([last], waited_on)) if record.tests[test].duration is not None]


def _bounds(record: Record, seconds: Sequence[float], work: float) -> Iterator[float]:
    """Yield lower bounds of the span, from the longest chain, the locks, `alone` and the stages."""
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
    """Return the seconds that the busiest lock needs to serve these tests with its slots.

    A service holds its locks for at least its setup and its slowest user.
    """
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
    """Return the chain of dependent or tied tests that takes the most time."""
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
