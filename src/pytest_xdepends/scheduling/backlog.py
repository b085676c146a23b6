"""The unsent tests in serial order, and who may skip ahead among them.

A worker's *position* is the last test that it was sent, and it takes only tests after that. So the tests
that it skips are lost to it for good, and two questions decide whether it may skip them:

- Is it *safe*? Every test that it skips must have another worker behind it.
- Can the run *afford* it? Either each route of the backward pass keeps a worker behind it, or those that
  stay behind can do the skipped work with time to spare.

What stays true: an unsent test that is not pinned has a worker behind it. After a crash that may be the
replacement, which starts before the first test. So the first unsent test can always be run, by a worker
that skips nothing for it, and no run can hang.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Container, Sequence
from heapq import heapify, heappop, heappush
from math import ceil

from .backward_pass import Bounds
from .workers import BEFORE_ALL, Worker, WorkerTable, require

SPARE = 1 / 3  # the share of the available time that skipped work may take, as estimates are rough


class Backlog:
    """The unsent tests. It says whether a worker may skip some of them."""

    def __init__(
        self, bounds: Bounds, route: Sequence[int], isolated: Container[int], table: WorkerTable
    ) -> None:
        """The `isolated` tests need no worker behind them, since each gets a new process."""
        self._bounds = bounds
        self._size = size = len(route)
        self.unsent = bytearray(test not in isolated for test in range(size))
        self.unpinned = bytearray(self.unsent)  # and unsent
        self._positions = table.positions
        self._work = _Work(bounds, self.unsent)
        self._by_chain = [self._chain(test) for test in range(size)]
        heapify(self._by_chain)
        self._route = route
        self._next_on_route = [size] * size
        self._head = [size] * bounds.workers  # by route: its first test that has not ended
        self._has_ended = bytearray(size)
        for test in reversed(range(size)):
            if self.unsent[test]:
                self._next_on_route[test] = self._head[route[test]]
                self._head[route[test]] = test
        self._heads = sorted(self._head)

    # Tests

    def remove(self, test: int) -> None:
        self.unsent[test] = False
        self.unpinned[test] = False
        self._work.add(test, -1)

    def put_back(self, test: int, *, is_pinned: bool) -> None:
        self.unsent[test] = True
        self.unpinned[test] = not is_pinned
        self._work.add(test, 1)
        heappush(self._by_chain, self._chain(test))

    def _chain(self, test: int) -> tuple[float, int]:
        """Return a test's key in the heap of the longest chains.

        Locks do not count, since their later users may have run already.
        """
        return -self._bounds.seconds[test] - self._bounds.time_after[test], test

    def ended(self, test: int) -> None:
        """Note a test's end, and move the head of its route past the tests that have ended."""
        self._has_ended[test] = True
        head = self._head[self._route[test]]
        if head != test:
            return
        del self._heads[bisect_left(self._heads, head)]
        while head < self._size and self._has_ended[head]:
            head = self._next_on_route[head]
        insort(self._heads, head)
        self._head[self._route[test]] = head

    def set_pinned(self, test: int, is_pinned: bool) -> None:
        self.unpinned[test] = self.unsent[test] and not is_pinned

    def first(self) -> int | None:
        test = self.unsent.find(1)
        if test < 0:
            return None
        return test

    def even_share(self) -> float:
        """Return how long the unsent tests would take if they spread evenly."""
        return self._work.total / self._bounds.workers

    def time_left(self) -> float:
        """Return the least time that the unsent tests can take, by their work or by their longest chain."""
        while self._by_chain:
            negated_seconds, test = self._by_chain[0]
            if self.unsent[test]:
                return max(self.even_share(), -negated_seconds)
            heappop(self._by_chain)
        return self.even_share()

    # Workers

    def next_on_route(self, worker: Worker) -> int:
        """Return the first open test on the route of the worker's last, or else a number past all tests."""
        if worker.position == BEFORE_ALL:
            return self._size
        return self._head[self._route[worker.position]]

    def is_safe(self, worker: Worker, test: int) -> bool:
        """Return whether the tests that a worker would skip for this one keep another behind them."""
        skipped = self.unpinned.find(1, worker.position + 1, test)
        return skipped < 0 or self._workers_behind(skipped) > 1

    def _workers_behind(self, test: int) -> int:
        return bisect_left(self._positions, test)

    def may_skip_to(self, worker: Worker, test: int) -> bool:
        """Return whether a worker may pass over the unsent tests before this one."""
        skipped = self.unpinned.find(1, worker.position + 1, test)
        if skipped < 0:
            return True
        if self._workers_behind(skipped) <= 1:  # only this one
            return False
        place = bisect_left(self._positions, worker.position)
        return self._keeps_routes(place, test) or self._leaves_enough(place, test)

    def _keeps_routes(self, place: int, test: int) -> bool:
        """Return whether each route before `test` keeps a worker, without the one at `place`."""
        routes = bisect_left(self._heads, test)
        if routes >= len(self._positions):
            return False
        # Each worker after it would have to stand in for the route of the one before.
        return all(self._positions[index + 1] <= self._heads[index] for index in range(place, routes))

    def _leaves_enough(self, place: int, test: int) -> bool:
        """Return whether the workers behind can do all the work before `test` in time."""
        time_left, own_seconds = self.time_left(), self._bounds.seconds[test]
        point = test
        while True:
            work, time_after = self._work.before(point)
            time = SPARE * max(time_left - time_after, 0.0) + own_seconds
            behind = self._workers_behind(point) - 1
            if work > behind * time:
                return False
            # Before the next point there is less work, so only one with fewer workers can fall short.
            if work <= 0:
                return True
            needed = ceil(work / time)
            if needed <= place + 1:
                return True
            point = self._positions[min(needed, behind)]
            if point <= self._positions[place]:
                return True

    def check(self, *, is_fully_staffed: bool) -> None:
        """Check this object's invariants, for the tests."""
        first = self.unpinned.find(1)
        if first >= 0 and is_fully_staffed:
            require(self._positions[0] < first, "every unsent test has a worker behind it")
        for head in self._heads:
            require(head == self._size or not self._has_ended[head], "a route begins with an open test")


class _Work:
    """Sums over the unsent tests before any point, as a Fenwick tree."""

    def __init__(self, bounds: Bounds, unsent: bytearray) -> None:
        self._bounds = bounds
        self._time_after = [
            max(after, urgency - seconds)  # which has the queue for a lock
            for after, urgency, seconds in zip(bounds.time_after, bounds.urgency, bounds.seconds, strict=True)
        ]
        self._seconds = [0.0] * (len(unsent) + 1)
        self._weighted = [0.0] * (len(unsent) + 1)  # by the time that is left after each
        for test, seconds in enumerate(bounds.seconds):
            if unsent[test]:
                self._seconds[test + 1] = seconds
                self._weighted[test + 1] = seconds * self._time_after[test]
        self.total = sum(self._seconds)
        for index in range(1, len(self._seconds)):
            parent = index + (index & -index)
            if parent < len(self._seconds):
                self._seconds[parent] += self._seconds[index]
                self._weighted[parent] += self._weighted[index]

    def add(self, test: int, sign: int) -> None:
        """Add a test's work to the sums, or with a `sign` of -1 take it out."""
        seconds = sign * self._bounds.seconds[test]
        weighted = seconds * self._time_after[test]
        self.total += seconds
        index, size = test + 1, len(self._seconds)
        while index < size:
            self._seconds[index] += seconds
            self._weighted[index] += weighted
            index += index & -index

    def before(self, point: int) -> tuple[float, float]:
        """Return the seconds of the unsent tests before a point, and the mean time that must follow them."""
        seconds = weighted = 0.0
        while point > 0:
            seconds += self._seconds[point]
            weighted += self._weighted[point]
            point -= point & -point
        if seconds < 1e-9:  # nothing but rounding errors
            return 0.0, 0.0
        return seconds, weighted / seconds
