"""Which tests only one worker may run.

What stays true: the tests of a unit are all pinned to one worker, or none of them is. A pin lasts as
long as its worker.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from ..plan import Unit
from .states import require


class Pins:
    def __init__(self, units: Sequence[Unit]) -> None:
        self.unit_of = {test: unit for unit in units for test in unit.tests}
        self.worker_of: dict[int, str] = {}
        self._tests_of: dict[str, list[int]] = defaultdict(list)

    def pin(self, test: int, worker: str) -> Sequence[int]:
        """Pin a test with its whole unit, unless it is pinned already. Returns what is newly pinned."""
        if test in self.worker_of:
            return ()
        tests = self.unit_of[test].tests if test in self.unit_of else [test]
        self.worker_of.update(dict.fromkeys(tests, worker))
        self._tests_of[worker] += tests
        return tests

    def release(self, worker: str) -> list[int]:
        """Free and return all that was pinned to a worker that is gone."""
        tests = self._tests_of.pop(worker, [])
        for test in tests:
            del self.worker_of[test]
        return tests

    def check(self, workers: Container[str]) -> None:
        pinned = self.worker_of
        require(all(worker in workers for worker in pinned.values()), "pins are to live workers")
        for test, unit in self.unit_of.items():
            require(pinned.get(test) == pinned.get(unit.tests[0]), "a unit is pinned as a whole")
