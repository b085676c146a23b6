"""Which worker a test must go to: the one that took the first test of its unit.

An isolated unit goes to a *spare*, which is a single-use worker that has run nothing yet.

What stays true: the tests of a unit are all pinned to one worker, or none is. A pin lasts as long as its
worker, whose `pinned` has those of its tests that are unsent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush

from ..plan import Unit
from .states import ENDED, UNSENT, States, require
from .workers import Worker


class Units:
    def __init__(self, units: Sequence[Unit], states: States) -> None:
        self._states = states
        self.of = {test: unit for unit in units for test in unit.tests}
        self.isolated = {test for test, unit in self.of.items() if unit.is_isolated}
        self.worker_of: dict[int, Worker] = {}
        self.writer_of: dict[int, int] = {}  # for a test that is pinned because of what that one has changed
        self._visited: set[int] = set()
        self.spares: dict[Worker, None] = {}
        # The last test of each isolated unit that is still to get a worker.
        self.homeless = {unit.tests[-1] for unit in units if unit.is_isolated}

    def pin(self, test: int, worker: Worker) -> Sequence[int]:
        """Pin a test's unit, if it has one that is not pinned yet. Returns what is newly pinned."""
        if test not in self.of or test in self.worker_of:
            return ()
        tests = self.of[test].tests
        self.spares.pop(worker, None)
        self.homeless.discard(tests[-1])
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
        """A test has been sent or dropped."""
        self.homeless.discard(test)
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
                self.homeless.add(self.of[test].tests[-1])
        return tests

    def check(self, workers: Sequence[Worker]) -> None:
        for test, unit in self.of.items():
            require(self.worker_of.get(test) is self.worker_of.get(unit.tests[0]), "a unit has one worker")
        for worker in workers:
            for test in worker.queue:
                require(self.worker_of.get(test, worker) is worker, "a pinned test goes to its own worker")
                require((test in self.isolated) == worker.is_single_use, "only isolated tests are single-use")
