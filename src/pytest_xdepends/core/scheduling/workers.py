"""The workers: the instructions that they get, their queues, and their positions in the serial order.

What stays true: a worker is busy while its queue has a test, and no more are busy than the capacity.
Single-use workers count towards that, but have no position, since each runs only its own unit. Where workers
have different settings, a single-use one shares the *seat* of the worker whose settings it has, and only one
of the two is busy at a time.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..results import Block
from .states import require

BEFORE_ALL = -1  # the position of a worker that may take any test


class Job(NamedTuple):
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
        """The worker's queue must be empty."""
        del self.workers[worker.name]
        self._leave(worker)

    def move(self, worker: Worker, position: int) -> None:
        self._leave(worker)
        worker.position = position
        self._enter(worker)

    def queue(self, worker: Worker, test: int, position: int) -> None:
        self._leave(worker)
        if worker.queue:
            self.with_queue[worker] = None
        worker.queue.append(test)
        worker.position = position
        self.busy[worker] = None
        self._seat(worker, is_busy=True)
        self._enter(worker)

    def unqueue(self, worker: Worker, test: int) -> None:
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
        """The furthest on comes first."""
        return (self.workers[name] for _, name in reversed(self._idle))

    def idle_in_turn(self) -> Iterator[Worker]:
        """The idle workers, going on from where the last round was broken off."""
        for _ in range(len(self._idle)):
            if not self.has_idle():
                return
            self._turn = self._idle[bisect_left(self._idle, self._turn) - 1]
            yield self.workers[self._turn[1]]

    def idle_behind(self, test: int) -> Worker | None:
        """The closest one."""
        place = bisect_left(self._idle, (test, ""))
        if not place:
            return None
        return self.workers[self._idle[place - 1][1]]

    def check(self) -> None:
        ordinary = [worker for worker in self.workers.values() if not worker.is_single_use]
        idle = sorted((worker.position, worker.name) for worker in ordinary if self._is_idle(worker))
        busy = {worker for worker in self.workers.values() if worker.queue}
        require(self._idle == idle and self.busy.keys() == busy, "a worker is busy while it has a test")
        require(self.positions == sorted(worker.position for worker in ordinary), "a worker has one position")
        seats = [worker.seat for worker in busy if worker.seat is not None]
        require(len(seats) == len(set(seats)), "a seat has one busy worker")
        require(len(self.busy) <= self.capacity, "no more tests run at once than there are workers")
