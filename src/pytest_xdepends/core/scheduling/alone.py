"""When a test that runs alone starts. This is policy: the scheduler makes the moves.

Such a test needs every worker to be idle. It starts for free whenever that happens anyway. Otherwise the
scheduler may *drain* the workers for it, by sending nothing else, which idles them all for a moment. Putting
that off idles one worker instead, which has to stay behind the test. The cheaper of the two wins.
"""

from __future__ import annotations

from bisect import bisect_left, insort

from .backlog import Backlog
from .bounds import Bounds
from .placement import Placement
from .units import Units
from .workers import Worker, WorkerTable


class AloneTests:
    def __init__(
        self,
        *,
        table: WorkerTable,
        units: Units,
        placement: Placement,
        backlog: Backlog,
        bounds: Bounds,
        any_order: bool,
    ) -> None:
        self.ready: list[int] = []  # sorted; pinned ones too
        self._table = table
        self._units = units
        self._placement = placement
        self._backlog = backlog
        self._bounds = bounds
        self._any_order = any_order

    def add(self, test: int) -> None:
        insort(self.ready, test)

    def remove(self, test: int) -> None:
        del self.ready[bisect_left(self.ready, test)]

    def first_between(self, first: int, last: int) -> int | None:
        place = bisect_left(self.ready, first)
        if place < len(self.ready) and self.ready[place] <= last:
            return self.ready[place]
        return None

    def worker_for(self, test: int) -> Worker | None:
        """An idle worker that may take the test."""
        own = self._units.worker_of.get(test)
        if test in self._units.isolated:
            return own or next(iter(self._units.spares), None)
        for worker in self._table.idle():
            if own in (None, worker) and self._placement.may_take(worker, test):
                return worker
        return None

    def is_worth_a_drain(self, test: int) -> bool:
        has_dependents = self._bounds.aftermath[test] > 0
        if has_dependents and self._placement.is_pressing(test) and self.worker_for(test):
            return True
        if self._any_order or self._backlog.first() != test:
            return False  # no worker has to wait for it
        longest = max(self._bounds.seconds[worker.queue[0]] for worker in self._table.busy)
        idled = longest * len(self._table.busy) / 2
        return idled < self._backlog.even_share()
