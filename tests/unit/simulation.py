"""Running a plan through the scheduler on made-up workers, to see how long it would take."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from pytest_xdepends.graph.estimates import with_setups
from pytest_xdepends.graph.plan import Plan
from pytest_xdepends.graph.results import PASSED, Result
from pytest_xdepends.scheduling.scheduler import Scheduler
from pytest_xdepends.scheduling.workers import EndScopes, EndService, Recall, Send, StartService

UP, DOWN, TEST = range(3)


class Simulation(NamedTuple):
    """A run in which every test passes in the given time, and messages take none. No test is isolated."""

    plan: Plan
    seconds: Sequence[float]
    slots: Mapping[str, int]
    workers: int
    entry_costs: Sequence[float] = ()
    any_order: bool = False
    setups: Mapping[str, float] = {}  # the seconds that each service takes
    teardowns: Mapping[str, float] = {}

    def scheduler(self):
        """One that knows the true times."""
        seconds = with_setups(self.seconds, self.plan, self.setups)
        return Scheduler(
            self.plan,
            seconds,
            self.slots,
            self.workers,
            entry_costs=self.entry_costs,
            any_order=self.any_order,
        )

    def span(self):
        return self.span_with(self.scheduler())

    def span_with(self, scheduler, listen=lambda event, at, worker, subject: None):
        return _Workers(self, scheduler, listen).run()


class _Workers:
    def __init__(self, simulation, scheduler, listen):
        self._simulation = simulation
        self._scheduler = scheduler
        self._listen = listen
        self._queues = defaultdict(deque)
        self._fixture_group = {}  # whose fixtures each worker has up
        self._ends = []  # a heap of what is under way: when it ends, its kind, and its worker or service
        self._begun = set()  # services
        self._now = 0.0

    def run(self):
        for number in range(self._simulation.workers):
            self._scheduler.joined(str(number))
        self._obey()
        last_end = 0.0
        while self._ends:
            self._now, kind, name = heappop(self._ends)
            if kind == UP:
                self._listen("up", self._now, "", name)
                self._scheduler.service_settled(name, None)
            elif kind == DOWN:
                self._listen("down", self._now, "", name)
                self._scheduler.service_down(name)
            else:
                test, last_end = self._queues[name].popleft(), self._now
                result = Result(PASSED, True, self._simulation.seconds[test])
                self._listen("ended", self._now, name, (test, result))
                if self._queues[name]:
                    self._start(name)
                self._scheduler.ended(name, test, result)
            self._obey()
        return last_end

    def _obey(self):
        """Follow the scheduler's instructions, until none of them has an answer."""
        while sum(map(self._follow, self._scheduler.dispatch())):
            continue

    def _follow(self, instruction):
        """Returns whether the scheduler was answered at once."""
        match instruction:
            case Send(worker, jobs):
                was_idle = not self._queues[worker]
                self._queues[worker].extend(job.test for job in jobs)
                if was_idle:
                    self._start(worker)
            case StartService(worker, service):
                self._set_up(worker, service, self._now)
            case EndService(service):
                self._listen("stopping", self._now, "", service)
                heappush(self._ends, (self._now + self._simulation.teardowns.get(service, 0), DOWN, service))
            case Recall(worker):
                queue = self._queues[worker]
                self._scheduler.returned(worker, [queue.pop() for _ in range(len(queue) - 1)])
            case EndScopes(worker, _):
                self._scheduler.scopes_ended(worker)
        return isinstance(instruction, (Recall, EndScopes))

    def _start(self, worker):
        simulation, test = self._simulation, self._queues[worker][0]
        self._listen("began", self._now, worker, test)
        seconds, fixture_group = simulation.seconds[test], simulation.plan.tests[test].fixture_group
        if fixture_group and simulation.entry_costs and self._fixture_group.get(worker) != fixture_group:
            seconds += simulation.entry_costs[fixture_group]
            self._fixture_group[worker] = fixture_group
        start = self._now
        for service in simulation.plan.tests[test].shared:
            if service not in self._begun:
                start = self._set_up(worker, service, start)
        heappush(self._ends, (start + seconds, TEST, worker))

    def _set_up(self, worker, service, start):
        """Returns when it is up."""
        self._begun.add(service)
        self._listen("starting", self._now, worker, service)
        end = start + self._simulation.setups.get(service, 0.0)
        heappush(self._ends, (end, UP, service))
        return end
