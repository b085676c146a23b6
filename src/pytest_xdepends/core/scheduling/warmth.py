"""Which fixtures each worker has up, and what it would cost another to set them up too.

A worker is *inside* the series of the last test that it was sent. It goes through a series forward. If
it has to go back, as for a test that was waiting when it passed, it sets the fixtures up afresh.

What stays true: `_inside` and `series_of` mirror each other, and `_unsent` has the estimated time of
each series' unsent tests.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..plan import Plan
from .states import require


class Warmth:
    def __init__(self, plan: Plan, seconds: Sequence[float], entry_costs: Sequence[float]) -> None:
        self._tests = plan.tests
        self._seconds = seconds
        self._entry_costs = entry_costs
        self.series_of: dict[str, int] = {}
        self.variant_of: dict[str, int] = {}
        self._inside: dict[int, dict[str, None]] = defaultdict(dict)
        self._reached: dict[tuple[str, int], int] = {}  # by worker and series: the last test sent there
        self._unsent = [0.0] * len(plan.series)
        self.unsent_seconds = sum(seconds)
        for planned, own in zip(plan.tests, seconds, strict=True):
            self._unsent[planned.series] += own

    def sent(self, worker: str, test: int) -> int:
        """Returns the series that this leaves with no worker inside, or 0."""
        planned = self._tests[test]
        series = planned.series
        self._unsent[series] -= self._seconds[test]
        self.unsent_seconds -= self._seconds[test]
        if planned.variant:
            self.variant_of[worker] = planned.variant
        emptied = 0 if self.series_of.get(worker, 0) == series else self.leave(worker)
        if series:
            self.series_of[worker] = series
            self._inside[series][worker] = None
            self._reached[worker, series] = test
        return emptied

    def put_back(self, worker: str, test: int) -> None:
        series = self._tests[test].series
        self._unsent[series] += self._seconds[test]
        self.unsent_seconds += self._seconds[test]
        if self._reached.get((worker, series), -1) >= test:
            self._reached[worker, series] = test - 1

    def leave(self, worker: str) -> int:
        """Returns the worker's series if no other is inside, or 0."""
        series = self.series_of.pop(worker, 0)
        self._inside[series].pop(worker, None)
        return 0 if self._inside[series] else series

    def inside(self, test: int) -> Collection[str]:
        """The workers that have this test's fixtures up."""
        return self._inside[self._tests[test].series]

    def is_cold(self, test: int) -> bool:
        return not self._inside[self._tests[test].series]

    def has_passed(self, worker: str, test: int) -> bool:
        return self._reached.get((worker, self._tests[test].series), -1) > test

    def entry_cost(self, series: int) -> float:
        return self._entry_costs[series]

    def slowest(self) -> int:
        """Of the series that have a worker inside, the one that will end last."""
        return max(self.series_of.values(), key=self.time_left)

    def time_left(self, series: int) -> float:
        """How long a series' unsent tests will take with the workers that are inside."""
        workers = len(self._inside[series])
        return self._unsent[series] / workers if workers else self._unsent[series] + self._entry_costs[series]

    def is_worth_joining(self, test: int) -> bool:
        """Whether one more worker would have its fixtures up before the others had begun the last test."""
        series = self._tests[test].series
        return self.time_left(series) >= self._entry_costs[series]

    def check(self) -> None:
        inside = {worker: series for series, workers in self._inside.items() for worker in workers}
        require(inside == self.series_of, "a worker is inside one series at most")
