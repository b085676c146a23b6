"""The ready tests that are not pinned, to be searched by rank or by place within a range of the serial order.

A search gives only tests whose locks are free. It *parks* any other that it meets with a lock that is
taken, so a long queue for a lock costs nothing later. Parked tests that want the same form one queue, which
waits at one lock. When that comes free, the queue's best tests come back, or it moves on to another lock.

A test in a chunk that some worker is going through is *claimed*, and most searches leave it to that worker.

What stays true: a test that was added and not removed is either listed or parked. The tree holds the
ranks of the listed tests that are not claimed, and each of its nodes has the lowest rank below it.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from .locks import Locks, Want
from .workers import require

Wants = tuple[Want, ...]
MOST_QUEUES = 16  # that are looked at for one free lock, if one of them can go on


class ReadyTests:
    """The ready tests that any worker may take, with quick searches over ranges of them."""

    def __init__(
        self, by_rank: Sequence[int], locks: Locks, is_claimed: Callable[[int], bool] = lambda test: False
    ) -> None:
        self._by_rank = by_rank
        self._locks = locks
        self._is_claimed = is_claimed
        self._size = size = len(by_rank)  # which also stands for "no rank"
        self._rank = [0] * size
        for rank, test in enumerate(by_rank):
            self._rank[test] = rank
        self._listed = bytearray(size)
        self._unclaimed = bytearray(size)  # and listed
        self._tree = [size] * (2 * size)  # the leaves are from `size` on
        self._queues: dict[Wants, list[int]] = {}  # the ranks of the parked tests, sorted
        self._queues_at: dict[str, dict[Wants, None]] = defaultdict(dict)  # by lock
        self._lock_of: dict[Wants, str] = {}  # at which each queue waits
        self._parked_with: dict[int, Wants] = {}

    def add(self, test: int) -> None:
        self._listed[test] = True
        if not self._is_claimed(test):
            self._show(test)

    def remove(self, test: int) -> None:
        """Remove a test, whether it is listed or parked at a lock."""
        if test in self._parked_with:
            wants = self._parked_with.pop(test)
            queue = self._queues[wants]
            del queue[bisect_left(queue, self._rank[test])]
            if not queue:
                del self._queues[wants], self._queues_at[self._lock_of.pop(wants)][wants]
        self._listed[test] = False
        if self._unclaimed[test]:
            self._hide(test)

    def review_claims(self, chunk: range) -> None:
        """Update which tests of a chunk are claimed, after a worker has entered or left it."""
        test = self._listed.find(1, chunk.start, chunk.stop)
        while test >= 0:
            if not self._is_claimed(test):
                self._show(test)
            elif self._unclaimed[test]:
                self._hide(test)
            test = self._listed.find(1, test + 1, chunk.stop)

    def _show(self, test: int) -> None:
        """Enter a test's rank in the tree, so that searches find it."""
        self._unclaimed[test] = True
        tree, rank, node = self._tree, self._rank[test], self._size + test
        while node and tree[node] > rank:
            tree[node] = rank
            node >>= 1

    def _hide(self, test: int) -> None:
        """Take a test's rank out of the tree, so that searches pass it by."""
        self._unclaimed[test] = False
        tree, rank, node = self._tree, self._rank[test], self._size + test
        lowest = self._size
        while node and tree[node] == rank:
            tree[node] = lowest
            sibling = node ^ 1
            if tree[sibling] < lowest:
                lowest = tree[sibling]
            node >>= 1

    # Searches. Each looks from `start` up to, but not at, `stop`.

    def best(self, start: int, stop: int) -> int | None:
        """Return the unclaimed test of the lowest rank."""
        while (rank := self._lowest_rank(start, stop)) < self._size:
            if self._admit_or_park(self._by_rank[rank]):
                return self._by_rank[rank]
        return None

    def _lowest_rank(self, start: int, stop: int) -> int:
        """Return the lowest rank in a range of tests.

        It climbs from both ends, and takes in each node whose parent reaches outside the range.
        """
        tree, lowest = self._tree, self._size
        left, right = start + self._size, stop + self._size
        while left < right:
            if left & 1:
                if tree[left] < lowest:
                    lowest = tree[left]
                left += 1
            if right & 1 and tree[right - 1] < lowest:
                lowest = tree[right - 1]
            left >>= 1
            right >>= 1
        return lowest

    def first(self, start: int, stop: int) -> int | None:
        return self._first_in(self._listed, start, stop)

    def first_unclaimed(self, start: int, stop: int) -> int | None:
        return self._first_in(self._unclaimed, start, stop)

    def _first_in(self, flags: bytearray, start: int, stop: int) -> int | None:
        while (test := flags.find(1, start, stop)) >= 0:
            if self._admit_or_park(test):
                return test
        return None

    def is_open(self, test: int) -> bool:
        """Return whether a test is listed and unclaimed, and its locks are free."""
        return bool(self._unclaimed[test]) and self._locks.admit(test)

    def is_listed(self, test: int) -> bool:
        return bool(self._listed[test])

    # Locks

    def _admit_or_park(self, test: int) -> bool:
        """Return whether a test's locks are free, and park it if they are not."""
        wants = tuple(self._locks.wants(test))
        lock = self._taken_lock(wants, test)
        if lock is None:
            return True
        self.remove(test)
        self._parked_with[test] = wants
        insort(self._queues.setdefault(wants, []), self._rank[test])
        self._wait_at(lock, wants)
        # It may have come back for another of them, which is still free.
        self._wake_best([other for other, _ in wants if other != lock], test)
        return False

    def _taken_lock(self, wants: Wants, test: int | None = None) -> str | None:
        return next((want[0] for want in wants if not self._locks.is_free(want, test)), None)

    def _wait_at(self, lock: str, wants: Wants) -> None:
        if wants in self._lock_of:
            del self._queues_at[self._lock_of[wants]][wants]
        self._lock_of[wants] = lock
        self._queues_at[lock][wants] = None

    def wake(self, locks: Sequence[str], test: int) -> list[int]:
        """Bring back and return parked tests for these locks, which `test` has freed or left slots of."""
        reserving = [other for other in map(self._locks.reserved_for, locks) if other is not None]
        return self.unpark(reserving) + self._wake_best(locks, test)

    def _wake_best(self, locks: Iterable[str], test: int) -> list[int]:
        """Bring back the best test of each queue that can go on.

        The best after `test` comes back too, since that test's worker may be past the other.
        """
        ranks: set[int] = set()
        for lock in locks:
            if not self._queues_at.get(lock) or not self._locks.is_free((lock, 1)):
                continue
            moves = []
            for looked_at, wants in enumerate(self._queues_at[lock]):
                if ranks and looked_at >= MOST_QUEUES:
                    break
                if taken := self._taken_lock(wants):
                    moves.append((taken, wants))
                else:
                    queue = self._queues[wants]
                    following = bisect_left(queue, self._rank[test])
                    ranks.update([queue[0], *queue[following : following + 1]])
            for taken, wants in moves:
                self._wait_at(taken, wants)
                reserving = self._locks.reserved_for(taken)
                if reserving in self._parked_with and self._locks.admit(reserving):
                    ranks.add(self._rank[reserving])
        return self._unpark(sorted(ranks))

    def wake_all(self, lock: str) -> list[int]:
        return self._unpark([rank for wants in self._queues_at[lock] for rank in self._queues[wants]])

    def unpark(self, tests: Iterable[int]) -> list[int]:
        return self._unpark([self._rank[test] for test in tests if test in self._parked_with])

    def _unpark(self, ranks: Sequence[int]) -> list[int]:
        """Move the tests with these ranks from their locks' queues back to the list, and return them."""
        tests = [self._by_rank[rank] for rank in ranks]
        for test in reversed(tests):
            self.remove(test)
            self.add(test)
        return tests

    def check(self, expected: Iterable[int]) -> None:
        """Check this object's invariants, for the tests."""
        listed = [test for test in range(self._size) if self._listed[test]]
        require(sorted([*listed, *self._parked_with]) == sorted(expected), "a ready test is listed or parked")
        ranks = [self._rank[test] for test in listed if self._unclaimed[test]]
        lowest = self._lowest_rank(0, self._size)
        require(lowest == min(ranks, default=self._size), "the tree has the lowest rank")
