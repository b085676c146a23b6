"""A queue of tests that gives the most urgent one whose locks are all free.

Walking past the tests that wait for a lock would cost more the more of them there are. So the queue is
a tree: a test lies at the end of the path that its sorted locks spell, and a search never enters a
branch whose lock is taken. Tests 0 (locks a, b), 1 (a), 2 (b) and 3 (none) lie like this:

    [3] --a--> [1] --b--> [0]
      `---b--> [2]

A test is known here by its rank, and rank 0 is the most urgent. Nothing is removed when a test is
taken: an entry that `is_listed` denies is dropped when a search meets it.

A branch at the root whose lock is found taken is *parked*, and no search meets it until the lock is free.

What stays true: unless a branch is empty or parked, its `bound` is at most every rank in it, and its
parent has a way to it with that bound.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from heapq import heappop, heappush

from .locks import Locks

NOTHING = sys.maxsize  # in place of a rank


class _Branch:
    __slots__ = ("bound", "branches", "ranks", "ways")

    def __init__(self) -> None:
        self.ranks: list[int] = []  # a heap
        self.branches: dict[str, _Branch] = {}  # by lock
        self.ways: list[tuple[int, str]] = []  # a heap of the branches' bounds and locks; some are stale
        self.bound = NOTHING

    def lower_bound(self, lock: str, bound: int) -> None:
        if bound < self.branches[lock].bound:
            self.branches[lock].bound = bound
            heappush(self.ways, (bound, lock))

    def least(self) -> int:
        return min(self.ranks[0] if self.ranks else NOTHING, self.ways[0][0] if self.ways else NOTHING)


class Queue:
    __slots__ = ("_is_listed", "_locks", "_parked", "_root")

    def __init__(self, is_listed: Callable[[int], bool], locks: Locks) -> None:
        self._root = _Branch()
        self._is_listed = is_listed
        self._locks = locks
        self._parked: set[str] = set()

    @property
    def may_wait_for_locks(self) -> bool:
        return bool(self._root.ways or self._parked)

    def add(self, rank: int, locks: Sequence[str]) -> None:
        branch = self._root
        for lock in locks:
            if lock not in branch.branches:
                branch.branches[lock] = _Branch()
            branch.lower_bound(lock, rank)
            branch = branch.branches[lock]
        heappush(branch.ranks, rank)

    def best(self) -> int:
        """The lowest listed rank whose locks are free, or NOTHING."""
        root = self._root
        ranks = root.ranks
        while ranks and not self._is_listed(ranks[0]):
            heappop(ranks)
        best = ranks[0] if ranks else NOTHING
        return self._search(best) if root.ways and root.ways[0][0] < best else best

    def _search(self, best: int) -> int:
        """Try the ways that might lead to a better rank, taking each out for the time of the search."""
        taken_out: list[tuple[_Branch, str]] = []
        path = [self._root]
        while path:
            branch = path[-1]
            if not branch.ways or branch.ways[0][0] >= best:
                path.pop()
                continue
            bound, lock = heappop(branch.ways)
            inner = branch.branches[lock]
            if bound != inner.bound:
                continue
            inner.bound = NOTHING
            is_free = self._locks.is_free(lock)
            if not is_free and branch is self._root:
                self._park(lock)
                continue
            taken_out.append((branch, lock))
            if is_free:
                while inner.ranks and not self._is_listed(inner.ranks[0]):
                    heappop(inner.ranks)
                best = min(best, inner.ranks[0]) if inner.ranks else best
                path.append(inner)
        for branch, lock in reversed(taken_out):  # inner ones first, since the outer bounds rest on them
            branch.lower_bound(lock, branch.branches[lock].least())
        return best

    def _park(self, lock: str) -> None:
        if lock not in self._parked:
            self._parked.add(lock)
            self._locks.when_free(lock, self._unpark)

    def _unpark(self, lock: str) -> None:
        self._parked.remove(lock)
        self._root.lower_bound(lock, self._root.branches[lock].least())

    def ranks(self) -> set[int]:
        """Every entry that a search could reach, now or when a lock has come free."""
        parked = [lock for lock in self._parked if not self._locks.is_free(lock)]
        branches = [self._root, *(self._root.branches[lock] for lock in parked)]
        for branch in branches:
            ways = {lock for bound, lock in branch.ways if bound <= branch.branches[lock].least()}
            branches += [branch.branches[lock] for lock in ways]
        return {rank for branch in branches for rank in branch.ranks}
