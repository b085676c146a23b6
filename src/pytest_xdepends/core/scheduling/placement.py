"""The next test for one worker. This is all policy: the scheduler makes the moves.

A worker looks only at its *window*: the tests after its position, and before the next one that is pinned
to it. Of these it takes the first that it may skip ahead to (see backlog.py):

1. the next test of its chunk, unless one elsewhere is pressing and clearly due sooner;
2. of the tests that no other worker has claimed: after a chunk or unit, the next on that route, if it is
   about as soon due as any; else the one that is due soonest, unless it is short; else the first;
3. a test of the chunk that will end last, and else of the first, if that pays for its fixtures.

Where another plugin has set an order, the window also ends at the first divider after a ready test.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from ..estimates import SHORT
from ..plan import Plan
from .affinity import Affinity, Chunk
from .backlog import Backlog
from .bounds import Bounds
from .ready import ReadyTests
from .rehearsal import Rehearsal
from .workers import BEFORE_ALL, Worker

PRESSING = 0.5  # a test is, if its chain takes this share of the time that the run has left
ABOUT_AS_SOON = 0.97  # of the longest lead
CLEARLY_SOONER = 1.25  # times the lead
WORTH_A_SETUP = 3  # a gain of this many times its cost; smaller ones make workers hop between chunks


class Placement:
    def __init__(
        self,
        plan: Plan,
        bounds: Bounds,
        rehearsal: Rehearsal,
        *,
        ready: ReadyTests,
        backlog: Backlog,
        affinity: Affinity,
        any_order: bool,
    ) -> None:
        self._plan = plan
        self._in_units = {test for unit in plan.units for test in unit.tests}
        self._held_for = {test for unit in plan.units for test in unit.held_for}
        self._lead = rehearsal.lead
        self._urgency = bounds.urgency
        self._ready = ready
        self._backlog = backlog
        self._affinity = affinity
        self._any_order = any_order

    def is_pressing(self, test: int) -> bool:
        return self._urgency[test] > PRESSING * self._backlog.even_share()

    def next_test(self, worker: Worker) -> int | None:
        for test in self._candidates(worker):
            if test is not None and self._may_skip_to(worker, test):
                return test
        return None

    def may_take(self, worker: Worker, test: int) -> bool:
        if test == worker.next_pinned():
            is_in_reach = test < self._next_divider(worker)
        else:
            is_in_reach = worker.position < test < min(self._limit(worker), self._next_divider(worker))
        return is_in_reach and self._may_skip_to(worker, test)

    def best_placed(self, worker: Worker, test: int) -> Worker:
        """The idle worker that has chosen a test, or another that has its fixtures up already."""
        warm = self._affinity.idle_with_fixtures(test)
        if worker in warm:
            return worker
        for other in warm:
            if self.may_take(other, test):
                return other
        return worker

    def position_after(self, worker: Worker, test: int) -> int:
        """Where a worker stands once it has been sent a test."""
        own = worker.next_pinned()
        if own is not None and own in self._held_for:
            if self._any_order or self._backlog.is_safe(worker, own):
                return own - 1  # just before it, so that no test in between ends its fixtures
        if self._any_order:
            return self._position_in_any_order(worker, test)
        return test

    def _position_in_any_order(self, worker: Worker, test: int) -> int:
        own = worker.next_pinned()
        tests = self._plan.tests
        if own is None or not tests[own].fixture_group:
            return BEFORE_ALL
        # Between two users of a fixture, it keeps to the tests that a serial run has there.
        if test in self._in_units and tests[test].fixture_group == tests[own].fixture_group:
            return test
        return worker.position

    def _may_skip_to(self, worker: Worker, test: int) -> bool:
        return self._any_order or self._backlog.may_skip_to(worker, test)

    def _limit(self, worker: Worker) -> int:
        """In any order, a worker has a position only while it keeps a fixture up for its unit."""
        own = worker.next_pinned()
        if own is None or (self._any_order and worker.position == BEFORE_ALL):
            return len(self._plan.tests)
        return own

    def _next_divider(self, worker: Worker) -> int:
        dividers, size = self._plan.dividers, len(self._plan.tests)
        if not dividers:
            return size
        first = self._ready.first(worker.position + 1, self._limit(worker))
        if first is None or first >= dividers[-1]:
            return size
        return dividers[bisect_right(dividers, first)]

    def _candidates(self, worker: Worker) -> Iterator[int | None]:
        ready = self._ready
        start, stop = worker.position + 1, min(self._limit(worker), self._next_divider(worker))
        best = ready.best(start, stop)
        if chunk := self._affinity.occupied.get(worker):
            warm = ready.first(max(start, chunk.tests.start), min(stop, chunk.tests.stop))
            if warm is not None and best is not None and self._outranks(best, warm):
                yield best
            yield warm
        if best is not None:
            first = ready.first_unclaimed(start, stop)
            is_short = max(self._urgency[best], self._affinity.entry_cost(best)) <= SHORT
            if is_short and not self._any_order:
                yield first  # skipping for it would gain nothing, and each gap is a risk to a suite
            yield self._next_on_route(worker, range(start, stop), best)
            yield best
            if first != best:
                yield first
        if self._affinity.occupied:
            yield from self._to_help_with(start, stop)

    def _next_on_route(self, worker: Worker, window: range, best: int) -> int | None:
        """Chunks and units are long, so their routes add up to the same time only as they were rehearsed."""
        if worker not in self._affinity.occupied and worker.position not in self._in_units:
            return None
        test = self._backlog.next_on_route(worker)
        if test not in window or not self._ready.is_open(test):
            return None
        if self._lead[test] < ABOUT_AS_SOON * self._lead[best]:
            return None
        return test

    def _outranks(self, best: int, warm: int) -> bool:
        setups = self._affinity.entry_cost(best) + self._affinity.entry_cost(warm)
        is_sooner = self._lead[best] > CLEARLY_SOONER * self._lead[warm] + WORTH_A_SETUP * setups
        return is_sooner and self.is_pressing(best)

    def _to_help_with(self, start: int, stop: int) -> list[int]:
        """Claimed tests for which a further worker would have its fixtures up in time to be of use."""
        chunks: dict[int, Chunk] = {}
        for chunk in self._affinity.occupied.values():
            test = self._ready.first(max(start, chunk.tests.start), min(stop, chunk.tests.stop))
            if test is None or any(not other.queue and other.position < test for other in chunk.inside):
                continue
            if chunk.time_left() >= chunk.entry_cost or not self._affinity.is_claimed(test):
                chunks[test] = chunk
        if not chunks:
            return []
        in_slowest_chunk = max(chunks, key=lambda test: chunks[test].time_left())
        return [in_slowest_chunk, min(chunks)]
