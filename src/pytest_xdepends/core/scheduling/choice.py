"""The best ready test for one worker. This is all policy: it changes no state.

Among the tests of the lowest tier that the worker accepts, it takes the first of:

1. the next test of the unit that it is running, then any other that is pinned to it, since no other
   worker can run those;
2. a test whose fixtures it has up; one of a series that would end the run late without help; one whose
   fixtures nobody has; one of the series that will end last. Each of these gives way to a *pressing*
   test whose priority is clearly higher, by more than the change of fixtures costs;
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
WORTH_A_SETUP = 3  # a gain of this many times its cost; smaller ones make workers hop between series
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
        for queue in self._preferred(worker, best):
            test = ready.best_accepted(queue, accepts)
            if test is not None and (best is None or self._may_go_before(worker, test, best)):
                return test
        return best

    def _preferred(self, worker: str, best: int | None) -> Iterator[Queue]:
        warmth, ready = self._warmth, self._ready
        if series := warmth.series_of.get(worker):
            yield ready.in_series[series]
        if variant := warmth.variant_of.get(worker):
            yield ready.in_variant[variant]
        if best is None or warmth.is_cold(best):
            yield ready.cold
            return
        # The best is in a series that others run. One more pair of hands helps most in the slowest.
        slowest = warmth.slowest()
        if warmth.time_left(slowest) > self.time_left() + WORTH_A_SETUP * warmth.entry_cost(slowest):
            yield ready.in_series[slowest]
        yield ready.cold
        yield ready.in_series[slowest]

    def _may_go_before(self, worker: str, test: int, best: int) -> bool:
        """Whether the fixtures that a preferred test saves are worth putting off the best."""
        warmth, own, other = self._warmth, self._tests[test], self._tests[best]
        if own.tier != other.tier:
            return False
        variant = warmth.variant_of.get(worker)
        if variant and other.variant not in (0, variant):
            return True  # a session fixture is not rebuilt while there is work for the one that is up
        ends_late = (
            other.series and warmth.is_cold(best) and warmth.time_left(other.series) > self.time_left()
        )
        if not (ends_late or self.is_urgent(best)):
            return True
        need = self._priority[best] if ends_late else self._urgency[best]
        setups = warmth.entry_cost(other.series) + warmth.entry_cost(own.series)
        return self._priority[test] + WORTH_A_SETUP * setups >= ABOUT_EQUAL * need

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
