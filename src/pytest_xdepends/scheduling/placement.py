"""Which test a worker takes next. This is all policy: the scheduler makes the moves.

The backward pass has cut the users of class and module fixtures into chunks. A worker is *inside* the chunk
of the last test that it was sent, and has a claim to the tests there that lie ahead of it.

A worker looks only at its *window*: the tests after its position, and before the next one that is pinned
to it. Of these it takes the first that it may skip ahead to (see backlog.py):

1. the next test of its chunk, unless one elsewhere is pressing and clearly due sooner;
2. of the tests that no other worker has claimed: after a chunk or unit, the next on that route, if it is
   about as soon due as any; else the one that is due soonest, unless it is short; else the first;
3. a test of the chunk that will end last, and else of the first, if that pays for its fixtures.

Where another plugin has set an order, the window also ends at the first divider after a ready test.

A test that runs alone needs every worker to be idle. It starts for free whenever that happens anyway.
Otherwise the scheduler may *drain* the workers for it, by sending nothing else, which idles them all for a
moment. Putting that off idles one worker instead, which has to stay behind the test. The cheaper of the two
wins.

A worker is also given a *guess* of the test that it will run next, since pytest tears down what that does not
need. A wrong guess costs a late teardown, or a second setup.

What stays true: a worker is inside one chunk at most, and each chunk knows the time of its unsent tests.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence

from ..graph.estimates import SHORT
from ..graph.plan import Plan
from .backlog import Backlog
from .backward_pass import BackwardPass, Bounds
from .ready import ReadyTests
from .workers import BEFORE_ALL, Units, Worker, WorkerTable

PRESSING = 0.5  # a test is, if its chain takes this share of the time that the run has left
ABOUT_AS_SOON = 0.97  # of the longest priority
CLEARLY_SOONER = 1.25  # times the priority
WORTH_A_SETUP = 3  # a gain of this many times its cost; smaller ones make workers hop between chunks


class Chunk:
    """A stretch of tests that use the same wide fixtures, and would rather have one worker."""

    def __init__(self, tests: range, fixture_group: int, entry_cost: float, seconds: float) -> None:
        self.fixture_group = fixture_group
        self.tests = tests
        self.entry_cost = entry_cost  # the time that its fixtures take
        self.unsent_seconds = seconds
        self.inside: list[Worker] = []

    def time_left(self) -> float:
        """Return how long its unsent tests will take with the workers that are inside."""
        return self.unsent_seconds / len(self.inside)


class Affinity:
    """Knows which chunk each worker is inside."""

    def __init__(
        self, plan: Plan, chunks: Sequence[range], seconds: Sequence[float], entry_costs: Sequence[float]
    ) -> None:
        self._seconds = seconds
        self.chunk_of: dict[int, Chunk] = {}  # by test
        self.occupied: dict[Worker, Chunk] = {}
        for tests in chunks:
            fixture_group = plan.tests[tests.start].fixture_group
            work = sum(seconds[test] for test in tests)
            chunk = Chunk(tests, fixture_group, entry_costs[fixture_group], work)
            self.chunk_of.update(dict.fromkeys(tests, chunk))

    def is_claimed(self, test: int) -> bool:
        chunk = self.chunk_of.get(test)
        return chunk is not None and any(worker.position < test for worker in chunk.inside)

    def idle_with_fixtures(self, test: int) -> list[Worker]:
        """Return the idle workers that have this test's wide fixtures up."""
        if test not in self.chunk_of:
            return []
        fixture_group = self.chunk_of[test].fixture_group
        return [
            worker
            for worker, chunk in self.occupied.items()
            if chunk.fixture_group == fixture_group and not worker.queue
        ]

    def entry_cost(self, test: int) -> float:
        if test in self.chunk_of:
            return self.chunk_of[test].entry_cost
        return 0.0

    def sent(self, worker: Worker, test: int) -> list[range]:
        """Note that a worker has been sent a test, and return the chunks that it has left and entered."""
        chunk = self.chunk_of.get(test)
        if chunk:
            chunk.unsent_seconds -= self._seconds[test]
        if chunk is self.occupied.get(worker):
            return []
        changed = self.leave(worker)
        if chunk:
            self.occupied[worker] = chunk
            chunk.inside.append(worker)
            changed.append(chunk.tests)
        return changed

    def leave(self, worker: Worker) -> list[range]:
        """Take a worker out of its chunk, and return that chunk, if any."""
        chunk = self.occupied.pop(worker, None)
        if chunk is None:
            return []
        chunk.inside.remove(worker)
        return [chunk.tests]

    def put_back(self, test: int) -> None:
        if test in self.chunk_of:
            self.chunk_of[test].unsent_seconds += self._seconds[test]


class Placement:
    """Chooses the next test for a worker."""

    def __init__(
        self,
        plan: Plan,
        bounds: Bounds,
        backward: BackwardPass,
        *,
        ready: ReadyTests,
        backlog: Backlog,
        affinity: Affinity,
        any_order: bool,
    ) -> None:
        self._plan = plan
        self._in_units = {test for unit in plan.units for test in unit.tests}
        self._held_for = {test for unit in plan.units for test in unit.held_for}
        self._priority = backward.priority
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
        """Return whether the rule of order lets a worker run this test next."""
        if test == worker.next_pinned():
            is_in_reach = test < self._next_divider(worker)
        else:
            is_in_reach = worker.position < test < min(self._limit(worker), self._next_divider(worker))
        return is_in_reach and self._may_skip_to(worker, test)

    def best_placed(self, worker: Worker, test: int) -> Worker:
        """Return the idle worker that has chosen a test, or another that has its fixtures up already."""
        warm = self._affinity.idle_with_fixtures(test)
        if worker in warm:
            return worker
        for other in warm:
            if self.may_take(other, test):
                return other
        return worker

    def position_after(self, worker: Worker, test: int) -> int:
        """Return where a worker stands once it has been sent a test."""
        own = worker.next_pinned()
        if own is not None and own in self._held_for:
            if self._any_order or self._backlog.is_safe(worker, own):
                return own - 1  # just before it, so that no test in between ends its fixtures
        if self._any_order:
            return self._position_in_any_order(worker, test)
        return test

    def _position_in_any_order(self, worker: Worker, test: int) -> int:
        """Return a worker's position after a test, in a run whose workers may go back."""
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
        """Return where a worker's window ends.

        In any order, a worker has a position only while it keeps a fixture up for its unit.
        """
        own = worker.next_pinned()
        if own is None or (self._any_order and worker.position == BEFORE_ALL):
            return len(self._plan.tests)
        return own

    def _next_divider(self, worker: Worker) -> int:
        """Return the divider that a worker must not pass while a test before it is ready."""
        dividers, size = self._plan.dividers, len(self._plan.tests)
        if not dividers:
            return size
        first = self._ready.first(worker.position + 1, self._limit(worker))
        if first is None or first >= dividers[-1]:
            return size
        return dividers[bisect_right(dividers, first)]

    def _candidates(self, worker: Worker) -> Iterator[int | None]:
        """Yield the ready tests that a worker might take, the most suitable first."""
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
        """Return the next test of the worker's route, if it is about as urgent as the best.

        Chunks and units are long, so their routes add up to the same time only as they were planned.
        """
        if worker not in self._affinity.occupied and worker.position not in self._in_units:
            return None
        test = self._backlog.next_on_route(worker)
        if test not in window or not self._ready.is_open(test):
            return None
        if self._priority[test] < ABOUT_AS_SOON * self._priority[best]:
            return None
        return test

    def _outranks(self, best: int, warm: int) -> bool:
        setups = self._affinity.entry_cost(best) + self._affinity.entry_cost(warm)
        is_sooner = self._priority[best] > CLEARLY_SOONER * self._priority[warm] + WORTH_A_SETUP * setups
        return is_sooner and self.is_pressing(best)

    def _to_help_with(self, start: int, stop: int) -> list[int]:
        """Return claimed tests for which a further worker would have its fixtures up in time to be of use."""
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


class AloneTests:
    """The ready tests that run alone. It says when the others should stop for one."""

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
        """Return an idle worker that may take the test."""
        own = self._units.worker_of.get(test)
        if test in self._units.isolated:
            return own or next(iter(self._units.spares), None)
        for worker in self._table.idle():
            if own in (None, worker) and self._placement.may_take(worker, test):
                return worker
        return None

    def is_worth_a_drain(self, test: int) -> bool:
        """Return whether to let all workers run empty now, for a test that runs alone."""
        has_dependents = self._bounds.time_after[test] > 0
        if has_dependents and self._placement.is_pressing(test) and self.worker_for(test):
            return True
        if self._any_order or self._backlog.first() != test:
            return False  # no worker has to wait for it
        longest = max(self._bounds.seconds[worker.queue[0]] for worker in self._table.busy)
        idled = longest * len(self._table.busy) / 2
        return idled < self._backlog.even_share()


def guess_after(test: int, worker: Worker, plan: Plan, backlog: Backlog, table: WorkerTable) -> int | None:
    """Return the nearest test that the worker might get next.

    A scope then stays up while it has such a test.
    """
    own = worker.next_pinned()
    if worker.is_single_use:
        return own
    ahead = backlog.unpinned.find(1, max(test, worker.position) + 1, own)
    if ahead < 0 and own is not None:
        return own
    behind = backlog.unpinned.rfind(1, worker.position + 1, test)  # only a worker in any order has one
    if ahead >= 0 and (behind < 0 or plan.is_inside(ahead, plan.tests[test].scope)):
        return ahead
    if behind >= 0:
        return behind
    # With no next test pytest ends the session's fixtures, on which other workers' tests may still rely.
    first = backlog.first()
    if first is not None:
        return first
    for other in table.with_queue:
        if other is not worker:
            return other.queue[-1]
    return None


def guess_to_end_scopes(test: int, worker: Worker, plan: Plan, guess: int | None) -> int | None:
    """Return a next test that makes a holder's last test end the scopes that a serial run would.

    They have to end before its locks are free.
    """
    own = worker.next_pinned()
    needs_them_again = own is not None and plan.is_inside(own, plan.tests[test].scope)
    if worker.is_single_use or needs_them_again or test + 1 == len(plan.tests):
        return guess
    return test + 1
