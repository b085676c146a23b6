"""How early each test has to start, worked out before the run by scheduling it backwards.

Workers that take the tests in serial order end raggedly: whoever comes to a long chain at the end is
late. Going from the last test to the first turns that round. Each test is put as late as it can be on
one of the *routes*, of which there is one for each worker. All routes then end together, and a long
chain at the end of the suite lies early in time, beside the tests that come before it:

    serial order:  a b c d e f  x-y-z          route 0:  a c e x-y-z     would be ragged
                                               route 1:  b d f

                                               route 0:  a  x-y-z        is what the backward pass finds
                                               route 1:  b c d e f

A test's *priority* is the time from its start there to the end of the run, and ready tests go by it. No
worker is bound to a route, so estimates may be wrong. The routes only tell how many workers must stay
behind (see backlog.py), and where to cut the users of a costly fixture into *chunks*, each of which
would rather have a worker to itself.

Units and fixture groups that come first would now make the start ragged. So there is a second
pass, which reserves routes for them beforehand. The shorter of the two counts.

`Bounds` has what the graph and the locks say about time, whichever worker runs what. A test's *urgency* is
the least time from its start to the end of the run, where the tests that queue for one lock count as a chain
too.

What stays true: a route is in serial order, and a unit lies on one route.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heapreplace
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from ..graph.edges import topological
from ..graph.plan import Plan
from .progress import Progress

FEW = 12  # items in a bin; with more, the first step is even enough
MOST_TRIES = 100  # each compares all items of two bins
CLOSE_ENOUGH = 1.005  # times the least possible span; a second backward pass could gain nothing
WORTH_PACKING = 0.1  # of one worker's share
LONGEST_CHUNK = 0.5  # of one worker's share, since a wrong estimate there is hard to make up for
NEGLIGIBLE = 0.01  # the share of a chunk's time that its fixtures may take, for that limit to apply


class Bounds:
    """Lower bounds on time. Each list is by test, in seconds."""

    def __init__(
        self, progress: Progress, seconds: Sequence[float], slots: Mapping[str, int], workers: int
    ) -> None:
        self.edges = edges = progress.edges
        self.below = progress.below
        self.seconds = seconds
        self.slots = slots
        self.workers = workers
        self.backwards = topological(edges)[::-1]  # the tests in it are in reverse serial order
        self.time_after = self._time_after()
        self.urgency = self.chains(self._lock_queues(progress.plan), {})

    def _time_after(self) -> list[float]:
        """Return the least time from each test's end to the run's.

        That is its longest chain of dependents, or their work over all workers if that takes longer.
        """
        joins = len(self.edges) - len(self.seconds)
        seconds = list(self.seconds) + [0.0] * joins
        after = [0.0] * len(self.edges)
        for node in self.backwards:
            if not self.below[node]:
                continue
            longest, work, least = 0.0, 0.0, float("inf")
            for other in self.below[node]:
                work += seconds[other]
                longest = max(longest, seconds[other] + after[other])
                least = min(least, after[other])
            after[node] = max(longest, work / self.workers + least)
        return after[: len(self.seconds)]

    def _lock_queues(self, plan: Plan) -> dict[int, float]:
        """Return, by test, the time until it and the less urgent tests on its locks have ended."""
        users: dict[str, list[int]] = defaultdict(list)
        for test, planned in enumerate(plan.tests):
            for lock in planned.locks:
                users[lock].append(test)
        queues: dict[int, float] = {}
        for lock, tests in users.items():
            behind = min(self.time_after[test] for test in tests)
            for test in sorted(tests, key=lambda test: (self.seconds[test] + self.time_after[test], -test)):
                behind += self.seconds[test] / self.slots.get(lock, 1)
                queues[test] = max(behind, queues.get(test, 0.0))
        return queues

    def chains(self, at_least: Mapping[int, float], followed_by: Mapping[int, int]) -> list[float]:
        """Return the time of the longest chain that starts with each test.

        `followed_by` has further links.
        """
        size = len(self.seconds)
        longest = [0.0] * len(self.edges)
        for node in self.backwards:
            own = longest[node]
            if node in followed_by:
                own = max(own, longest[followed_by[node]])
            if node < size:
                own += self.seconds[node]
            if node in at_least:
                own = max(own, at_least[node])
            longest[node] = own
            for other, _ in self.edges[node]:
                if longest[other] < own:
                    longest[other] = own
        return longest[:size]

    def slack(self, plan: Plan) -> list[float]:
        """Return how long each test's fixture group has been ready when workers in serial order pass it."""
        size = len(self.seconds)
        reached = [work / self.workers for work in accumulate(self.seconds, initial=0.0)]
        groups = [test.fixture_group for test in plan.tests]
        free_since = [0.0] * len(self.edges)
        for node in reversed(self.backwards):
            for other, _ in self.edges[node]:
                if other >= size or (node < size and groups[node] == groups[other]):
                    since = free_since[other]
                else:
                    since = reached[other + 1]
                free_since[node] = max(free_since[node], since)
        return [reached[test + 1] - free_since[test] for test in range(size)]


class BackwardPass(NamedTuple):
    """What scheduling a plan backwards has found."""

    priority: list[float]  # by test, in seconds
    route: list[int]  # by test
    chunks: list[range]


def backward_pass(
    plan: Plan, bounds: Bounds, entry_costs: Sequence[float], *, any_order: bool
) -> BackwardPass:
    """Schedule a plan backwards, to find each test's priority.

    `entry_costs` has the time that the fixtures of each fixture group take.
    """
    slack = bounds.slack(plan) if len(plan.fixture_groups) > 1 else []
    plain = _Routes(plan, bounds, entry_costs, slack)
    plain.fill()
    best = plain
    least = max(plain.share, *bounds.urgency, 0.0)
    if plain.span > CLOSE_ENOUGH * least and (plan.units or slack):
        packed = _Routes(plan, bounds, entry_costs, slack)
        if packed.plan_reservations():
            packed.fill()
            best = min(plain, packed, key=lambda routes: routes.span)
    chunks = _chunks(plan, best.route)
    if not any_order:
        return BackwardPass(best.priority[: len(plan.tests)], best.route, chunks)
    # Workers that may go back do best with the longest chain first, where a chunk is a chain too.
    links = {one: other for chunk in chunks for one, other in pairwise(chunk)}
    return BackwardPass(bounds.chains(dict(enumerate(bounds.urgency)), links), best.route, chunks)


def _chunks(plan: Plan, route: Sequence[int]) -> list[range]:
    """Return the stretches of the serial order in which one route has the users of one fixture group."""
    chunks: list[range] = []
    latest = None
    for test, planned in enumerate(plan.tests):
        if not planned.fixture_group:
            continue
        if (planned.fixture_group, route[test]) == latest:
            chunks[-1] = range(chunks[-1].start, test + 1)
        else:
            chunks.append(range(test, test + 1))
        latest = planned.fixture_group, route[test]
    return chunks


class _Reservation(NamedTuple):
    """Time on a route that is set aside for a unit or a fixture group."""

    route: int
    seconds: float


class _Routes:
    """One backward pass. Its times count back from the end of the run."""

    def __init__(
        self, plan: Plan, bounds: Bounds, entry_costs: Sequence[float], slack: Sequence[float]
    ) -> None:
        self._plan = plan
        self._bounds = bounds
        self._entry_costs = entry_costs
        self._slack = slack
        self._unit_of = {test: unit.tests for unit in plan.units for test in unit.tests}
        self.share = (sum(bounds.seconds) + sum(entry_costs)) / bounds.workers
        self.priority = [0.0] * len(bounds.edges)
        self.route = [0] * len(plan.tests)
        routes = range(bounds.workers)
        self._filled = [0.0 for _ in routes]
        self._reserved = [0.0 for _ in routes]
        self._by_load = [(0.0, route) for route in routes]  # filled plus reserved, sorted
        self._fixture_group = [0 for _ in routes]  # whose fixtures are up on each
        self._total = 0.0  # of `_filled`
        self._remaining_setups = sum(entry_costs)  # for the fixture groups that are yet to come
        # By fixture group: its route, and where it began.
        self._latest_chunk: dict[int, tuple[int, float]] = {}
        self._slots: dict[str, list[float]] = {}  # by lock: a heap of the times from which each is free
        self._reservations: dict[int, _Reservation] = {}  # by the last test of a unit or fixture group
        self._by_stage: dict[str, list[_Reservation]] = defaultdict(list)  # that do not count yet

    @property
    def span(self) -> float:
        return max(self._filled)

    def plan_reservations(self) -> bool:
        """Spread each stage's units and fixture groups evenly over the routes. False if all are short."""
        tests, seconds = self._plan.tests, self._bounds.seconds
        users: dict[int, list[int]] = defaultdict(list)
        for test, planned in enumerate(tests):
            if planned.fixture_group and test not in self._unit_of:
                users[planned.fixture_group].append(test)
        weights: dict[str, dict[int, float]] = defaultdict(dict)  # by stage and last test
        for members in (*(unit.tests for unit in self._plan.units), *users.values()):
            last = tests[members[-1]]
            work = sum(seconds[test] for test in members)
            weights[last.stage][members[-1]] = work + self._entry_costs[last.fixture_group]
        heaviest = max((max(own.values()) for own in weights.values()), default=0.0)
        if heaviest < WORTH_PACKING * self.share:
            return False
        for stage, own in weights.items():
            for route, chosen in enumerate(_pack(own, self._bounds.workers)):
                for test in chosen:
                    self._reservations[test] = _Reservation(route, own[test])
                    self._by_stage[stage].append(self._reservations[test])
        return True

    def fill(self) -> None:
        """Put each test on a route, from the last to the first, and give it its priority."""
        priority, edges, size = self.priority, self._bounds.edges, len(self._plan.tests)
        for node in self._bounds.backwards:
            if node < size:
                priority[node] = self._place(node, priority[node])
            for other, _ in edges[node]:
                if priority[other] < priority[node]:
                    priority[other] = priority[node]

    def _place(self, test: int, end: float) -> float:
        """Put a test on a route, to end no later than `end`. Returns its priority."""
        planned = self._plan.tests[test]
        if planned.stage in self._by_stage:
            self._open_stage(planned.stage, end)
        for lock in planned.locks:
            end = max(end, self._slots_of(lock)[0])
        route = self.route[test] = self._route_for(test, end)
        end = max(end, self._filled[route])
        if planned.fixture_group and self._fixture_group[route] != planned.fixture_group:
            if planned.fixture_group not in self._latest_chunk:
                self._remaining_setups -= self._entry_costs[planned.fixture_group]
            self._latest_chunk[planned.fixture_group] = route, end
            self._fixture_group[route] = planned.fixture_group
            end += self._entry_costs[planned.fixture_group]
        priority = end + self._bounds.seconds[test]
        self._update(route, priority, self._reserved[route])
        for lock in planned.locks:
            heapreplace(self._slots[lock], priority)
        return priority

    def _open_stage(self, stage: str, end: float) -> None:
        for route, filled in enumerate(self._filled):
            self._update(route, max(filled, end), self._reserved[route])
        for route, seconds in self._by_stage.pop(stage):
            self._update(route, self._filled[route], self._reserved[route] + seconds)

    def _slots_of(self, lock: str) -> list[float]:
        if lock not in self._slots:
            self._slots[lock] = [0.0] * min(self._bounds.slots.get(lock, 1), self._bounds.workers)
        return self._slots[lock]

    def _route_for(self, test: int, end: float) -> int:
        """Return the route for a test: its reserved one, its unit's, its fixture group's, or a free one."""
        if test in self._reservations:
            route, seconds = self._reservations[test]
            self._update(route, self._filled[route], self._reserved[route] - seconds)
            return route
        unit = self._unit_of.get(test)
        if unit and test != unit[-1]:
            return self.route[unit[-1]]
        # The fullest route that is free by then, which leaves the emptier ones for others.
        place = bisect_right(self._by_load, (end, len(self._by_load)))
        load, route = self._by_load[max(place - 1, 0)]
        fixture_group = self._plan.tests[test].fixture_group
        if not unit and fixture_group in self._latest_chunk and not self._must_cut(test, end, load):
            return self._latest_chunk[fixture_group][0]
        return route

    def _must_cut(self, test: int, end: float, other_load: float) -> bool:
        """Return whether a fixture group should go on with a new chunk, on the route that has this load."""
        fixture_group = self._plan.tests[test].fixture_group
        route, began = self._latest_chunk[fixture_group]
        cost, workers = self._entry_costs[fixture_group], self._bounds.workers
        filled = self._filled[route]
        if filled - began > max(LONGEST_CHUNK * self.share, cost / NEGLIGIBLE):
            return True
        load = filled + self._reserved[route]
        if load <= max(other_load, end) + cost:
            return False
        # What the routes will hold, on average, when they get back to where this test became ready.
        level = max(self._total / workers, end) + self._slack[test] + self._remaining_setups / workers
        return load + self._bounds.seconds[test] / 2 > level + cost / 2  # later cuts will raise the level

    def _update(self, route: int, filled: float, reserved: float) -> None:
        """Set a route's filled and reserved time, and keep the routes sorted by load."""
        before = self._filled[route] + self._reserved[route]
        del self._by_load[bisect_left(self._by_load, (before, route))]
        insort(self._by_load, (filled + reserved, route))
        self._total += filled - self._filled[route]
        self._filled[route], self._reserved[route] = filled, reserved


def _pack(weights: Mapping[int, float], bins: int) -> list[list[int]]:
    """Return the keys in each bin, spread evenly.

    The heaviest goes first, into the lightest bin, and then some are exchanged.
    """
    contents: list[list[int]] = [[] for _ in range(bins)]
    loads = [(0.0, number) for number in range(bins)]
    for key in sorted(weights, key=weights.__getitem__, reverse=True):
        load, lightest = loads[0]
        heapreplace(loads, (load + weights[key], lightest))
        contents[lightest].append(key)
    if len(weights) <= FEW * bins:
        _even_out(contents, weights)
    return contents


def _even_out(contents: list[list[int]], weights: Mapping[int, float]) -> None:
    """Lighten the heaviest bin for as long as an exchange with some other does that."""

    def load(keys: list[int]) -> float:
        return sum(weights[key] for key in keys)

    contents.sort(key=load)
    lighter = 0
    for _ in range(MOST_TRIES):
        heaviest, other = contents[-1], contents[lighter]
        if other is heaviest:
            return
        gap = load(heaviest) - load(other)
        misses = {}  # by exchange: how far it is from closing the gap
        for heavy, light in product(heaviest, other[:FEW]):
            moved = weights[heavy] - weights[light]
            if 0 < moved < gap:
                misses[heavy, light] = abs(moved - gap / 2)
        if not misses:
            lighter += 1
            continue
        heavy, light = min(misses, key=misses.__getitem__)
        heaviest[heaviest.index(heavy)] = light
        other[other.index(light)] = heavy
        contents.sort(key=load)
        lighter = 0
