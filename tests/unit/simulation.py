"""Running a plan through the scheduler on made-up workers, to see how long it would take."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from pytest_xdepends.core.estimates import with_setups
from pytest_xdepends.core.plan import Plan
from pytest_xdepends.core.results import PASSED, Result
from pytest_xdepends.core.scheduling.scheduler import Scheduler
from pytest_xdepends.core.scheduling.workers import (
    EndScopes,
    EndService,
    Instruction,
    Recall,
    Send,
    StartService,
)


class Simulation(NamedTuple):
    """A run in which every test passes in the given time, and messages take none. No test is isolated."""

    plan: Plan
    seconds: Sequence[float]
    slots: Mapping[str, int]
    workers: int
    entry_costs: Sequence[float] = ()
    any_order: bool = False
    setups: Mapping[str, float] = {}  # the seconds that each service takes

    def scheduler(self) -> Scheduler:
        """One that knows the true times."""
        return Scheduler(
            self.plan,
            with_setups(self.seconds, self.plan, self.setups),
            self.slots,
            self.workers,
            entry_costs=self.entry_costs,
            any_order=self.any_order,
        )

    def span(self) -> float:
        return self.span_with(self.scheduler())

    def span_with(self, scheduler: Scheduler) -> float:
        return _Workers(self, scheduler).run()


class _Workers:
    def __init__(self, simulation: Simulation, scheduler: Scheduler) -> None:
        self._simulation = simulation
        self._scheduler = scheduler
        self._queues: dict[str, deque[int]] = defaultdict(deque)
        self._fixture_group: dict[str, int] = {}  # whose fixtures each worker has up
        # A heap of what is under way: when it ends, and the worker of a test or else the key of a service.
        self._ends: list[tuple[float, bool, str]] = []
        self._begun: set[str] = set()  # services
        self._now = 0.0

    def run(self) -> float:
        for number in range(self._simulation.workers):
            self._scheduler.joined(str(number))
        self._obey()
        while self._ends:
            self._now, is_test, worker = heappop(self._ends)
            if not is_test:
                self._scheduler.service_settled(worker, None)
                self._obey()
                continue
            test = self._queues[worker].popleft()
            if self._queues[worker]:
                self._start(worker)
            self._scheduler.ended(worker, test, Result(PASSED, True, self._simulation.seconds[test]))
            self._obey()
        return self._now

    def _obey(self) -> None:
        """Follow the scheduler's instructions, until none of them has an answer."""
        while True:
            answers = [self._follow(instruction) for instruction in self._scheduler.dispatch()]
            if not any(answers):
                return

    def _follow(self, instruction: Instruction) -> bool:
        """Returns whether the scheduler was answered at once."""
        match instruction:
            case Send(worker, jobs):
                was_idle = not self._queues[worker]
                self._queues[worker].extend(job.test for job in jobs)
                if was_idle:
                    self._start(worker)
                return False
            case StartService(_, service):
                self._set_up(service, self._now)
                return False
            case EndService(service):
                self._scheduler.service_down(service)
            case Recall(worker):
                queue = self._queues[worker]
                self._scheduler.returned(worker, [queue.pop() for _ in range(len(queue) - 1)])
            case EndScopes(worker, _):
                self._scheduler.scopes_ended(worker)
        return True

    def _start(self, worker: str) -> None:
        simulation, test = self._simulation, self._queues[worker][0]
        seconds, fixture_group = simulation.seconds[test], simulation.plan.tests[test].fixture_group
        if fixture_group and simulation.entry_costs and self._fixture_group.get(worker) != fixture_group:
            seconds += simulation.entry_costs[fixture_group]
            self._fixture_group[worker] = fixture_group
        start = self._now
        for service in simulation.plan.tests[test].shared:
            if service not in self._begun:
                start = self._set_up(service, start)
        heappush(self._ends, (start + seconds, True, worker))

    def _set_up(self, service: str, start: float) -> float:
        """Returns when it is up."""
        self._begun.add(service)
        end = start + self._simulation.setups.get(service, 0.0)
        heappush(self._ends, (end, False, service))
        return end
