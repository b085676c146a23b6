"""The best ready test for one worker. This is all policy: it changes no state.

Among the tests of the lowest tier that the worker accepts, it takes the first of:

1. the next test of the unit that it is running, then any other that is pinned to it, since no other
   worker can run those;
2. a test whose fixtures it has up, then one whose fixtures nobody has, unless a test that is *pressing*
   has a clearly higher priority;
3. the test of the highest priority.

A test is pressing if putting it off might put off the end of the run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from ..plan import SESSION, Plan
from .holds import Holds
from .locks import Locks
from .priorities import Priorities
from .queues import Queue
from .ready import Ready
from .states import READY, States
from .warmth import Warmth
from .workers import Worker

ABOUT_EQUAL = 0.8  # of the best priority
PRESSING = 0.5  # of the time that the run has left


class Choice:
    def __init__(
        self,
        plan: Plan,
        priorities: Priorities,
        states: States,
        ready: Ready,
        locks: Locks,
        holds: Holds,
        warmth: Warmth,
        workers: Mapping[str, Worker],
    ) -> None:
        self._tests = plan.tests
        self._urgency, self._priority, _ = priorities
        self._states = states
        self._ready = ready
        self._locks = locks
        self._holds = holds
        self._warmth = warmth
        self._workers = workers
        self._has_tiers = any(test.tier for test in plan.tests)

    def time_left(self) -> float:
        """How long the run would go on if the unsent work spread evenly."""
        return self._warmth.unsent_seconds / len(self._workers)

    def is_urgent(self, test: int) -> bool:
        return self._urgency[test] > PRESSING * self.time_left()

    def own(self, worker: str) -> int | None:
        """A test that only this worker can run, unless a lower tier has one for it."""
        holds = self._holds.of.get(worker)
        queue = self._ready.pinned[worker]
        if not holds:
            test = self._ready.best(queue)
        elif self.can_start(worker, awaited := next(reversed(holds))):
            test = awaited
        else:
            test = self._ready.best_accepted(queue, partial(self._holds.admit, worker))
        if test is not None and self._has_tiers and (free := self.free(worker)) is not None:
            return min(test, free, key=lambda one: self._tests[one].tier)
        return test

    def can_start(self, worker: str, test: int) -> bool:
        is_ready = self._states.of[test] == READY and not self._tests[test].alone
        return is_ready and self._locks.admit(test) and self._holds.admit(worker, test)

    def free(self, worker: str) -> int | None:
        """A test that any worker could run."""
        ready = self._ready
        if not (ready.has_fixtures or self._holds.of.get(worker)):
            return ready.best(ready.anywhere)
        accepts: Callable[[int], bool] = partial(self._accepts, worker)
        hold = self._holds.on_fixture(worker)
        if hold and hold.scope != SESSION:
            return ready.best_accepted(ready.in_scope[hold.scope], accepts)
        best = ready.best_accepted(ready.anywhere, accepts)
        least = self._least_priority(worker, best)
        for queue in self._preferred(worker):
            test = ready.best_accepted(queue, accepts)
            if test is None:
                continue
            if best is None or (
                self._priority[test] >= least and self._tests[test].tier == self._tests[best].tier
            ):
                return test
        return best

    def _preferred(self, worker: str) -> Iterator[Queue]:
        if series := self._warmth.series_of.get(worker):
            yield self._ready.in_series[series]
        if variant := self._warmth.variant_of.get(worker):
            yield self._ready.in_variant[variant]
        yield self._ready.cold

    def _least_priority(self, worker: str, best: int | None) -> float:
        """What a preferred test needs in order to go before the best."""
        if best is None:
            return 0.0
        planned, variant = self._tests[best], self._warmth.variant_of.get(worker)
        if variant and planned.variant not in (0, variant):
            return 0.0  # a session fixture is not rebuilt while there is work for the one that is up
        ends_late = planned.series and self._warmth.time_left(best) > self.time_left()
        return self._priority[best] * ABOUT_EQUAL if ends_late or self.is_urgent(best) else 0.0

    def _accepts(self, worker: str, test: int) -> bool:
        if not self._holds.admit(worker, test):
            return False
        warmth = self._warmth
        inside = warmth.inside(test)
        has_passed = warmth.has_passed(worker, test)
        if not inside or (worker in inside and not has_passed):
            return True
        # It would pay for the fixtures, so it leaves the test to those who will get there soon.
        coming = [other for other in inside if not warmth.has_passed(other, test)]
        if has_passed and any(self._workers[other].streak for other in coming):
            return False
        return not coming or warmth.is_worth_joining(test)
