"""Which tests go to a worker that is still busy, and when they are taken back.

A round trip to the controller idles a worker for up to a millisecond, which matters only for short tests.
A queue saves that, but the other workers move on past the queued tests, and cannot help if those prove
slow. So only short tests are queued, behind short ones, and never more than a moment's work.

What stays true: a queued test has no lock and no pin, and can be recalled until it starts. A worker earns
its queue by ending short tests and forfeits what it gives back, so the tests that are sent back and forth
stay in proportion to those that are run.
"""

from __future__ import annotations

from collections.abc import Container

from ..graph.estimates import LEAST, SHORT
from .backward_pass import Bounds
from .locks import Locks
from .workers import BEFORE_ALL, Worker

MOST_SECONDS = 0.5  # of estimated work in one queue
MOST_SHARE = 0.25  # of what is left for one worker, so that queues shrink towards the end
URGENT = 1.5  # a test with this many times the urgency of queued ones does not wait behind them


class Prefetch:
    """Says how many tests a busy worker may be sent ahead."""

    def __init__(
        self, bounds: Bounds, locks: Locks, in_units: Container[int], watched: Container[int]
    ) -> None:
        self._bounds = bounds
        self._locks = locks
        self._in_units = in_units
        self._watched = watched

    def ended(self, worker: Worker, seconds: float) -> None:
        if seconds < SHORT:
            worker.streak += 1
        else:
            worker.streak = 0

    def given_back(self, worker: Worker, tests: int) -> None:
        worker.streak = max(0, worker.streak - tests)

    def depth(self, worker: Worker, even_share: float) -> int:
        """Return how long a busy worker's queue may grow now. It is filled up only when it is half empty."""
        last = worker.queue[-1]
        if worker.is_recalling or not self.may_queue(last):
            return 0
        seconds = min(MOST_SECONDS, MOST_SHARE * even_share)
        depth = min(worker.streak, int(seconds / max(self._bounds.seconds[last], LEAST)))
        if len(worker.queue) <= depth // 2:
            return depth
        return 0

    def may_queue(self, test: int) -> bool:
        if self._bounds.seconds[test] > SHORT or test in self._in_units:
            return False
        return not self._locks.concern(test)

    def may_follow(self, test: int) -> bool:
        """Return whether a test may be queued behind this one.

        The worker of a watched test may have to take its dependents next.
        """
        return test not in self._watched

    def holds_up(self, worker: Worker, test: int) -> bool:
        """Return whether a worker's queue keeps a far more urgent test waiting."""
        urgency = self._bounds.urgency
        could_take_it = worker.position == BEFORE_ALL or worker.queue[0] < test
        return could_take_it and urgency[test] > URGENT * urgency[worker.queue[1]]
