"""The state of the tests and the workers, and the instructions that workers get. A test goes through:

    WAITING --> READY --> SENT --> ENDED
                  |  ^______|        ^
                  |__________________|

A test is READY once all that it waits for has ended, whether or not its locks are free. It goes back
from SENT when it is recalled or its worker dies, and ends unsent when the run has been stopped.

A unit is *pinned* to the worker that takes its first test. An isolated unit goes to a *spare*, which is a
single-use worker that has run nothing yet. Where workers have different settings, a single-use one shares the
*seat* of the worker whose settings it has, and only one of the two is busy at a time.

The end of a stage is a *checkpoint*. A worker keeps a module's fixtures up in case it gets another test
there, and their teardown may yet fail. So a checkpoint passes only when every worker has ended such fixtures.

What stays true: a worker is busy while its queue has a test, and no more are busy than the capacity. The
tests of a unit are all pinned to one worker, or none is. An open checkpoint awaits answers only from live
workers.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from ..graph.plan import Unit
from ..graph.results import Block

WAITING, READY, SENT, ENDED = range(4)
UNSENT = (WAITING, READY)
NAMES = ("waiting", "ready", "sent", "ended")
_MOVES = ((READY,), (SENT, ENDED), (READY, ENDED), ())  # by state: where a test may go from there
BEFORE_ALL = -1  # the position of a worker that may take any test


class SchedulingError(Exception):
    """One of the scheduler's own rules is broken. This is a bug in the plugin."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise SchedulingError(rule)


class States:
    """The state of each test."""

    def __init__(self, size: int) -> None:
        self.of = bytearray(size)  # read it freely, but change it only through `move`

    def move(self, test: int, state: int) -> None:
        if state not in _MOVES[self.of[test]]:
            raise SchedulingError(f"test {test} cannot go from {NAMES[self.of[test]]} to {NAMES[state]}")
        self.of[test] = state

    def all_in(self, state: int) -> list[int]:
        return [test for test, own in enumerate(self.of) if own == state]


class Job(NamedTuple):
    """One test as a worker is told to run it."""

    test: int
    block: Block | None
    guess: int | None  # the test that pytest is told will run next, so that it keeps those fixtures up
    slots: Mapping[str, Sequence[int]] | None = None  # by lock


class Send(NamedTuple):
    """Adds to a worker's queue. Each job comes back as `ended` or `returned`."""

    worker: str
    jobs: list[Job]


class Recall(NamedTuple):
    """Asks for all of a worker's tests that have not started. It answers with `returned`."""

    worker: str


class EndScopes(NamedTuple):
    """Asks a worker to end the scopes that it has left up. It answers with `scopes_ended`."""

    worker: str
    keep_for: int  # the scopes of this test stay up


class Retire(NamedTuple):
    """Says that a single-use worker has run its tests. The scheduler has forgotten it."""

    worker: str


class StartService(NamedTuple):
    """Asks a worker to set a service up in the background. It will settle or fail."""

    worker: str
    service: str


class EndService(NamedTuple):
    """Says that a service has no user left, wherever it is. `service_down` will follow."""

    service: str


Instruction = Send | Recall | EndScopes | Retire | StartService | EndService


class Worker:
    """What the scheduler knows of one worker."""

    __slots__ = (
        "has_ended_scopes",
        "is_recalling",
        "is_single_use",
        "name",
        "pinned",
        "position",
        "queue",
        "reached",
        "seat",
        "streak",
    )

    def __init__(self, name: str, *, is_single_use: bool = False, seat: int | None = None) -> None:
        self.name = name
        self.seat = seat
        self.is_single_use = is_single_use  # it was started for one isolated unit
        self.position = BEFORE_ALL  # it takes only tests after this one
        self.reached = BEFORE_ALL  # the last test that it has ended
        self.queue: deque[int] = deque()  # it runs the first; the rest were sent ahead
        self.pinned: list[int] = []  # a heap of the unsent tests that only this worker may run
        self.streak = 0  # short tests in a row, less those given back: how far ahead it may be sent
        self.is_recalling = False
        self.has_ended_scopes = True  # it has ended no test since it was last asked to end them

    def next_pinned(self) -> int | None:
        return self.pinned[0] if self.pinned else None


class WorkerTable:
    """All workers, sorted by position, and which of them are idle."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.workers: dict[str, Worker] = {}
        self.busy: dict[Worker, None] = {}
        self.with_queue: dict[Worker, None] = {}  # that have tests which can still be recalled
        self.positions: list[int] = []  # sorted
        self._idle: list[tuple[int, str]] = []  # positions and names, sorted
        self._turn = (BEFORE_ALL, "")
        self._seated: dict[int, Worker] = {}  # the busy worker of each seat

    def add(self, worker: Worker) -> None:
        self.workers[worker.name] = worker
        self._enter(worker)

    def remove(self, worker: Worker) -> None:
        """Remove a worker, whose queue must be empty."""
        del self.workers[worker.name]
        self._leave(worker)

    def move(self, worker: Worker, position: int) -> None:
        self._leave(worker)
        worker.position = position
        self._enter(worker)

    def queue(self, worker: Worker, test: int, position: int) -> None:
        """Append a test to a worker's queue, and move the worker to this position."""
        self._leave(worker)
        if worker.queue:
            self.with_queue[worker] = None
        worker.queue.append(test)
        worker.position = position
        self.busy[worker] = None
        self._seat(worker, is_busy=True)
        self._enter(worker)

    def unqueue(self, worker: Worker, test: int) -> None:
        """Take a test off a worker's queue. The worker is idle if that was its last."""
        worker.queue.remove(test)
        if len(worker.queue) < 2:
            self.with_queue.pop(worker, None)
        if not worker.queue:
            del self.busy[worker]
            self._seat(worker, is_busy=False)
            if self._is_idle(worker):
                insort(self._idle, (worker.position, worker.name))

    def _seat(self, worker: Worker, *, is_busy: bool) -> None:
        """Take or free a worker's seat. The other workers of that seat are not idle while it is taken."""
        if worker.seat is None:
            return
        others = [one for one in self.workers.values() if one.seat == worker.seat and one is not worker]
        for other in others:
            self._leave(other)
        if is_busy:
            self._seated[worker.seat] = worker
        else:
            del self._seated[worker.seat]
        for other in others:
            self._enter(other)

    def _is_idle(self, worker: Worker) -> bool:
        return not (worker.queue or worker.is_single_use or worker.seat in self._seated)

    def has_room_for(self, worker: Worker) -> bool:
        return self.has_room() and worker.seat not in self._seated

    def _enter(self, worker: Worker) -> None:
        if not worker.is_single_use:
            insort(self.positions, worker.position)
            if self._is_idle(worker):
                insort(self._idle, (worker.position, worker.name))

    def _leave(self, worker: Worker) -> None:
        if not worker.is_single_use:
            del self.positions[bisect_left(self.positions, worker.position)]
            if self._is_idle(worker):
                del self._idle[bisect_left(self._idle, (worker.position, worker.name))]

    def has_room(self) -> bool:
        return len(self.busy) < self.capacity

    def has_idle(self) -> bool:
        return bool(self._idle) and self.has_room()

    def idle(self) -> Iterator[Worker]:
        """Return the idle workers, the furthest on first."""
        return (self.workers[name] for _, name in reversed(self._idle))

    def idle_in_turn(self) -> Iterator[Worker]:
        """Yield the idle workers, going on from where the last round was broken off."""
        for _ in range(len(self._idle)):
            if not self.has_idle():
                return
            self._turn = self._idle[bisect_left(self._idle, self._turn) - 1]
            yield self.workers[self._turn[1]]

    def idle_behind(self, test: int) -> Worker | None:
        """Return the closest idle worker that has not gone past a test."""
        place = bisect_left(self._idle, (test, ""))
        if not place:
            return None
        return self.workers[self._idle[place - 1][1]]

    def check(self) -> None:
        """Check this object's invariants, for the tests."""
        ordinary = [worker for worker in self.workers.values() if not worker.is_single_use]
        idle = sorted((worker.position, worker.name) for worker in ordinary if self._is_idle(worker))
        busy = {worker for worker in self.workers.values() if worker.queue}
        require(self._idle == idle and self.busy.keys() == busy, "a worker is busy while it has a test")
        require(self.positions == sorted(worker.position for worker in ordinary), "a worker has one position")
        seats = [worker.seat for worker in busy if worker.seat is not None]
        require(len(seats) == len(set(seats)), "a seat has one busy worker")
        require(len(self.busy) <= self.capacity, "no more tests run at once than there are workers")


class Units:
    """Knows which worker each unit is pinned to."""

    def __init__(self, units: Sequence[Unit], states: States) -> None:
        self._states = states
        self.of = {test: unit for unit in units for test in unit.tests}
        self.isolated = {test for test, unit in self.of.items() if unit.is_isolated}
        self.worker_of: dict[int, Worker] = {}
        self.writer_of: dict[int, int] = {}  # for a test that is pinned because of what that one has changed
        self._visited: set[int] = set()
        self.spares: dict[Worker, None] = {}
        # The last test of each isolated unit that is still to get a worker.
        self.unassigned = {unit.tests[-1] for unit in units if unit.is_isolated}

    def pin(self, test: int, worker: Worker) -> Sequence[int]:
        """Pin a test's unit, if it has one that is not pinned yet. Returns what is newly pinned."""
        if test not in self.of or test in self.worker_of:
            return ()
        tests = self.of[test].tests
        self.spares.pop(worker, None)
        self.unassigned.discard(tests[-1])
        for member in tests:
            self.worker_of[member] = worker
            if self._states.of[member] in UNSENT:
                heappush(worker.pinned, member)
        return tests

    def pin_downstream(self, writer: int, worker: Worker, below: Callable[[int], Iterable[int]]) -> list[int]:
        """Pin what is downstream of a test that has changed its process. Returns what is newly pinned.

        A test that another worker has, or whose unit begins before the writer, stays as it is. `below` gives
        the nodes that a node's state reaches. Each is visited once in a run, so the cost is linear.
        """
        pinned: list[int] = []
        todo = [writer]
        for node in todo:
            for other in below(node):
                if other in self._visited:
                    continue
                self._visited.add(other)
                todo.append(other)
                if other >= len(self._states.of) or other in self.isolated:
                    continue
                if other not in self.of:
                    self.of[other] = Unit([other])
                if self.of[other].tests[0] > worker.position:
                    pinned += self.pin(other, worker)
                if self.worker_of.get(other) is worker:
                    self.writer_of[other] = writer
        return pinned

    def taken_out(self, test: int) -> None:
        """Note that a test has been sent or dropped."""
        self.unassigned.discard(test)
        if worker := self.worker_of.get(test):
            while worker.pinned and self._states.of[worker.pinned[0]] not in UNSENT:
                heappop(worker.pinned)

    def put_back(self, test: int) -> None:
        if worker := self.worker_of.get(test):
            heappush(worker.pinned, test)

    def release(self, worker: Worker) -> list[int]:
        """Free and return all that was pinned to a worker that has died."""
        self.spares.pop(worker, None)
        tests = [test for test, owner in self.worker_of.items() if owner is worker]
        for test in tests:
            del self.worker_of[test]
            if test in self.isolated and self._states.of[test] != ENDED:
                self.unassigned.add(self.of[test].tests[-1])
        return tests

    def check(self, workers: Sequence[Worker]) -> None:
        """Check this object's invariants, for the tests."""
        for test, unit in self.of.items():
            require(self.worker_of.get(test) is self.worker_of.get(unit.tests[0]), "a unit has one worker")
        for worker in workers:
            for test in worker.queue:
                require(self.worker_of.get(test, worker) is worker, "a pinned test goes to its own worker")
                require((test in self.isolated) == worker.is_single_use, "only isolated tests are single-use")


class Checkpoints:
    """The ends of stages that wait for workers to end their scopes."""

    def __init__(self) -> None:
        self.open: list[int] = []
        self._awaited: Counter[str] = Counter()  # answers, by worker

    def asked(self, worker: str) -> None:
        self._awaited[worker] += 1

    def reached(self, join: int) -> list[int]:
        """Open a checkpoint. Like the two methods below, this returns the checkpoints that can pass now."""
        self.open.append(join)
        return self._passing()

    def answered(self, worker: str) -> list[int]:
        self._awaited -= Counter([worker])
        return self._passing()

    def lost(self, worker: str) -> list[int]:
        del self._awaited[worker]
        return self._passing()

    def _passing(self) -> list[int]:
        if self._awaited:
            return []
        passing, self.open = self.open, []
        return passing

    def check(self, workers: Container[str]) -> None:
        require(bool(self.open) == bool(self._awaited), "a checkpoint is open while an answer is owed")
        require(all(worker in workers for worker in self._awaited), "answers are owed by live workers")
