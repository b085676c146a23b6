"""The locks' slots, and who has them.

What stays true: a test has one slot of each of its locks or none at all, and no slot has two tests.

A shared fixture is a lock too, with one slot: its first user sets it up, and the others would only
sit and wait. Once the fixture is up or broken the lock is lifted, and restrains nobody.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from ..plan import Planned
from .states import require


def fixture_lock(name: str) -> str:
    return f"\0{name}"  # no lock that a user has named


class Locks:
    def __init__(self, tests: Sequence[Planned], sizes: Mapping[str, int]) -> None:
        self.of = [
            (*map(fixture_lock, test.shared), *test.locks) if test.shared else test.locks for test in tests
        ]
        self._sizes = sizes
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._slots: dict[int, dict[str, int]] = {}  # by test
        self._lifted: set[str] = set()

    def is_free(self, lock: str) -> bool:
        return len(self._taken[lock]) < self._sizes.get(lock, 1) or lock in self._lifted

    def admit(self, test: int) -> bool:
        return all(map(self.is_free, self.of[test]))

    def restrain(self, test: int) -> bool:
        return not self._lifted.issuperset(self.of[test])

    def take(self, test: int) -> dict[str, int]:
        """The lowest free slot of each lock."""
        slots = self._slots[test] = {}
        for lock in self.of[test]:
            if lock not in self._lifted:
                taken = self._taken[lock]
                slots[lock] = next(slot for slot in count() if slot not in taken)
                taken.add(slots[lock])
        return slots

    def release(self, test: int) -> None:
        for lock, slot in self._slots.pop(test).items():
            self._taken[lock].remove(slot)

    def lift(self, lock: str) -> None:
        self._lifted.add(lock)

    def check(self, sent: Iterable[int]) -> None:
        require(
            self._slots.keys() == {test for test in sent if self.of[test]}, "just the sent tests have slots"
        )
        had = [pair for slots in self._slots.values() for pair in slots.items()]
        taken = [(lock, slot) for lock, slots in self._taken.items() for slot in slots]
        require(sorted(had) == sorted(taken), "each taken slot has one test")
        require(all(slot < self._sizes.get(lock, 1) for lock, slot in taken), "a lock has no further slots")
