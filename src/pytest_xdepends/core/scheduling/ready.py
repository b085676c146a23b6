"""The ready tests, and the choice among them for one worker.

A test may sit in several heaps at once. Entries are not removed when it is taken: they are dropped
when they come to the top. Heaps hold ranks, and rank 0 is the most urgent.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush

from ..graph import Partition
from ..plan import Plan

ABOUT_EQUAL = 0.8  # of the best priority


def find_units(plan: Plan) -> list[list[int]]:
    """The sets of tests that one worker must run: tied sets and xdist groups, merged where they meet."""
    sets: Partition[int] = Partition()
    groups: dict[str, list[int]] = defaultdict(list)
    for index, test in enumerate(plan.tests):
        if test.group:
            groups[test.group].append(index)
    for tests in (*groups.values(), *(tie.tests for tie in plan.ties)):
        for member in tests:
            sets.merge(tests[0], member)
    return sets.sets()


class Pool:
    def __init__(
        self, plan: Plan, priority: Sequence[float], units: Sequence[Sequence[int]], slots: Mapping[str, int]
    ) -> None:
        self._tests = plan.tests
        self._priority = priority
        self._by_rank = sorted(range(len(priority)), key=priority.__getitem__, reverse=True)
        self.rank = [0] * len(priority)
        for rank, test in enumerate(self._by_rank):
            self.rank[test] = rank
        self.ready = bytearray(len(priority))
        self.unit = {test: tests for tests in units for test in tests}
        self.home: dict[int, str] = {}  # the worker that a test is pinned to
        self._anywhere: list[int] = []
        self._pinned: dict[str, list[int]] = defaultdict(list)
        self._alone: list[int] = []
        self._by_scope: dict[int, list[int]] = defaultdict(list)
        self._cold: list[int] = []  # tests whose fixtures no worker holds
        self._warm: dict[str, Sequence[int]] = {}
        self.holders: dict[int, dict[str, None]] = defaultdict(dict)  # by scope
        self._free: dict[str, int] = defaultdict(lambda: 1, slots)
        self._parked: dict[str, dict[str | None, list[int]]] = defaultdict(dict)  # by lock and home
        self.stirred: dict[str, None] = {}  # workers with new work of their own

    def add(self, test: int) -> None:
        self.ready[test] = True
        rank, planned = self.rank[test], self._tests[test]
        if planned.alone:
            heappush(self._alone, rank)
        elif (home := self.home.get(test)) is not None:
            heappush(self._pinned[home], rank)
            self.stirred[home] = None
        else:
            heappush(self._anywhere, rank)
            for scope in planned.warm:
                heappush(self._by_scope[scope], rank)
            if not (planned.warm and self.holders[planned.warm[0]]):
                heappush(self._cold, rank)

    def best(self) -> int | None:
        """The most urgent test that any worker could start."""
        return self._top(self._anywhere, None)

    def own(self, worker: str) -> int | None:
        """The most urgent test that is pinned to a worker."""
        heap = self._pinned.get(worker)
        return self._top(heap, worker) if heap else None

    def best_alone(self) -> int | None:
        while self._alone and not self.ready[self._by_rank[self._alone[0]]]:
            heappop(self._alone)
        return self._by_rank[self._alone[0]] if self._alone else None

    def choose(self, worker: str, unhurried: float) -> int | None:
        """A worker's own tests come first, since no other can run them. Then warm fixtures decide
        among tests of about equal priority, and all priorities up to `unhurried` are about equal."""
        if (test := self.own(worker)) is not None:
            return test
        best = self._top(self._anywhere, None)
        if best is None or not self._by_scope:
            return best
        least = self._priority[best] * ABOUT_EQUAL if self._priority[best] > unhurried else 0.0
        held, wanted = self._warm.get(worker, ()), self._tests[best].warm
        if held and wanted and held[0] != wanted[0] and held[0] < 0 and wanted[0] < 0:
            least = 0.0  # a session fixture is not rebuilt while there is work for the one that is up
        for heap in (*(self._by_scope[scope] for scope in reversed(held)), self._cold):
            test = self._top(heap, None)
            if test is not None and self._priority[test] >= least:
                return test
        return best

    def _top(self, heap: list[int], home: str | None) -> int | None:
        while heap:
            test = self._by_rank[heap[0]]
            if self.ready[test] and self.home.get(test) == home:
                planned = self._tests[test]
                held = heap is self._cold and planned.warm and self.holders[planned.warm[0]]
                if not held and (not planned.locks or self.unlocked(test)):
                    return test
            heappop(heap)
        return None

    def unlocked(self, test: int) -> bool:
        """Whether a test could take all its locks. If not, it is parked until one is released."""
        locks = self._tests[test].locks
        taken = next((lock for lock in locks if not self._free[lock]), None)
        if taken is not None and self.ready[test]:
            self.ready[test] = False
            heappush(self._parked[taken].setdefault(self.home.get(test), []), self.rank[test])
            self._wake(locks)  # it may have been woken for another of its locks, which it leaves unused
        return taken is None

    def take(self, test: int, worker: str) -> None:
        self.ready[test] = False
        planned = self._tests[test]
        if test in self.unit and test not in self.home:
            for other in self.unit[test]:
                self.home[other] = worker
                if self.ready[other]:
                    self.add(other)
                    self._wake(self._tests[other].locks)
        if planned.locks:
            for lock in planned.locks:
                self._free[lock] -= 1
            self._wake(planned.locks)
        if before := self._warm.get(worker):
            self._move(worker, planned.warm or [scope for scope in before if scope < 0])
        elif planned.warm:
            self._move(worker, planned.warm)

    def release(self, test: int) -> None:
        if locks := self._tests[test].locks:
            for lock in locks:
                self._free[lock] += 1
            self._wake(locks)

    def _wake(self, locks: Sequence[str]) -> None:
        """Make the best waiter of each home ready, since any one home may be busy for long."""
        for lock in locks:
            parked = self._parked[lock]
            for home, heap in list(parked.items()) if self._free[lock] else ():
                while heap:
                    test = self._by_rank[heappop(heap)]
                    self.add(test)
                    if self.home.get(test) == home and not self._tests[test].alone:
                        break
                if not heap:
                    del parked[home]

    def _move(self, worker: str, scopes: Sequence[int]) -> None:
        before, self._warm[worker] = self._warm.get(worker, ()), scopes
        for scope in before:
            del self.holders[scope][worker]
        for scope in scopes:
            self.holders[scope][worker] = None
        if before and not self.holders[before[0]] and self._by_scope[before[0]]:
            if (test := self._top(self._by_scope[before[0]], None)) is not None:
                heappush(self._cold, self.rank[test])

    def forget(self, worker: str) -> None:
        """Free what was pinned to a worker that is gone."""
        self._move(worker, ())
        self._pinned.pop(worker, None)
        for test in [test for test, home in self.home.items() if home == worker]:
            del self.home[test]
            if self.ready[test]:
                self.add(test)

    def drain(self) -> list[int]:
        """Take out every test, those that wait for a lock too."""
        tests = [test for test, ready in enumerate(self.ready) if ready]
        tests += [
            self._by_rank[rank]
            for parked in self._parked.values()
            for heap in parked.values()
            for rank in heap
        ]
        self.ready = bytearray(len(self.ready))
        self._parked.clear()
        return tests
