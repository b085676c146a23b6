"""The wait at the end of a stage.

A worker keeps a module's fixtures up in case it gets another test there. Their teardown may yet fail,
which must hold the next stage. So a checkpoint passes only when every worker that might have such
fixtures up has ended them. Tests that are in no stage run on meanwhile.

What stays true: an open checkpoint awaits at least one answer, and only from live workers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

from .states import require


class Checkpoints:
    def __init__(self) -> None:
        self.open: list[int] = []
        self._owed: Counter[str] = Counter()  # answers, by worker

    def asked(self, worker: str) -> None:
        self._owed[worker] += 1

    def reached(self, join: int) -> list[int]:
        """Like the two methods below, this returns the checkpoints that can pass now."""
        self.open.append(join)
        return self._passing()

    def answered(self, worker: str) -> list[int]:
        self._owed -= Counter([worker])
        return self._passing()

    def lost(self, worker: str) -> list[int]:
        del self._owed[worker]
        return self._passing()

    def _passing(self) -> list[int]:
        if self._owed:
            return []
        passing, self.open = self.open, []
        return passing

    def check(self, workers: Container[str]) -> None:
        require(bool(self.open) == bool(self._owed), "a checkpoint is open while an answer is owed")
        require(all(worker in workers for worker in self._owed), "answers are owed by live workers")
