"""The workers, their queues, and their positions in the serial order.

What stays true: a worker is busy while its queue has a test, and no more are busy than the capacity.
Single-use workers count towards that, but have no position, since each runs only its own unit.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator

from .states import require
from .workers import BEFORE_ALL, Worker


class WorkerTable:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.workers: dict[str, Worker] = {}
        self.busy: dict[Worker, None] = {}
        self.with_queue: dict[Worker, None] = {}  # that have tests which can still be recalled
        self.positions: list[int] = []  # sorted
        self._idle: list[tuple[int, str]] = []  # positions and names, sorted
        self._turn = (BEFORE_ALL, "")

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
        self._enter(worker)

    def unqueue(self, worker: Worker, test: int) -> None:
        worker.queue.remove(test)
        if len(worker.queue) < 2:
            self.with_queue.pop(worker, None)
        if not worker.queue:
            del self.busy[worker]
            if not worker.is_single_use:
                insort(self._idle, (worker.position, worker.name))

    def _enter(self, worker: Worker) -> None:
        if not worker.is_single_use:
            insort(self.positions, worker.position)
            if not worker.queue:
                insort(self._idle, (worker.position, worker.name))

    def _leave(self, worker: Worker) -> None:
        if not worker.is_single_use:
            del self.positions[bisect_left(self.positions, worker.position)]
            if not worker.queue:
                del self._idle[bisect_left(self._idle, (worker.position, worker.name))]

    def has_room(self) -> bool:
        return len(self.busy) < self.capacity

    def has_idle(self) -> bool:
        return bool(self._idle) and self.has_room()

    def idle(self) -> Iterator[Worker]:
        """The furthest on comes first."""
        return (self.workers[name] for _, name in reversed(self._idle))

    def idle_in_turn(self) -> Iterator[Worker]:
        """The same, but going on from where the last round was broken off."""
        for _ in range(len(self._idle)):
            if not self.has_idle():
                return
            self._turn = self._idle[bisect_left(self._idle, self._turn) - 1]
            yield self.workers[self._turn[1]]

    def idle_behind(self, test: int) -> Worker | None:
        """The closest one."""
        place = bisect_left(self._idle, (test, ""))
        return self.workers[self._idle[place - 1][1]] if place else None

    def check(self) -> None:
        ordinary = [worker for worker in self.workers.values() if not worker.is_single_use]
        idle = sorted((worker.position, worker.name) for worker in ordinary if not worker.queue)
        busy = {worker for worker in self.workers.values() if worker.queue}
        require(self._idle == idle and self.busy.keys() == busy, "a worker is busy while it has a test")
        require(self.positions == sorted(worker.position for worker in ordinary), "a worker has one position")
        require(len(self.busy) <= self.capacity, "no more tests run at once than there are workers")
