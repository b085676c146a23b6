"""A suite as the planner sees it under some rules. Nothing here interprets a rule itself.

A *unit* is a set of tests that share a worker, or else a single test.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ...graph.edges import CARRIES, KINDS, reach
from ...graph.plan import Plan, Planned
from ...graph.text import bare
from ...parallel.encoding import decode_plan
from ...scheduling.backward_pass import Bounds
from ...scheduling.progress import Progress, parallel_edges

Unit = list[str]


class Fixture(NamedTuple):
    """What discovery knows of one fixture."""

    scope: str  # or "shared"
    is_autouse: bool
    may_lock: bool  # a rule may name it, and its lock then keeps its users apart


def file_of(test: str) -> str:
    return test.partition("::")[0]


def flat(units: Iterable[Sequence[str]]) -> list[str]:
    return [test for unit in units for test in unit]


class Suite:
    """A suite's plan under some rules, with the questions that discovery asks of it."""

    def __init__(self, told: list[Any]) -> None:
        """Build it from what probe.py has logged."""
        fixtures, plan, self.errors = told
        self.fixtures = {
            test: {name: Fixture(*fields) for name, fields in own.items()} for test, own in fixtures.items()
        }
        self.tests = list(fixtures)  # in serial order
        self.position = {test: index for index, test in enumerate(self.tests)}
        self.plan = Plan([Planned(test) for test in self.tests], edges=[[] for _ in self.tests])
        if plan:
            self.plan = decode_plan(plan)
        self._number = {planned.pytest_id: number for number, planned in enumerate(self.plan.tests)}
        self._units = {test: unit for unit in self.plan.units for test in self._ids(unit.tests)}
        self._before = {test: [before] for unit in self.plan.units for before, test in pairwise(unit.tests)}
        self.members: dict[str, list[str]] = defaultdict(list)  # of each file and function
        self.users: dict[str, list[str]] = defaultdict(list)  # of each fixture
        for test in self.tests:
            for container in {bare(test), file_of(test)}:
                self.members[container].append(test)
            for name in self.fixtures[test]:
                self.users[name].append(test)

    def _ids(self, nodes: Iterable[int]) -> list[str]:
        return [self.plan.tests[node].pytest_id for node in nodes if node < len(self.plan.tests)]

    def planned(self, test: str) -> Planned:
        return self.plan.tests[self._number[test]]

    def sorted(self, tests: Iterable[str]) -> list[str]:
        return sorted(self.position.keys() & set(tests), key=self.position.__getitem__)

    def unit(self, test: str) -> Unit:
        return self._ids(self._units[test].tests) if test in self._units else [test]

    def units(self, tests: Iterable[str]) -> list[Unit]:
        """Return these tests, grouped by their units."""
        by_first: dict[object, Unit] = defaultdict(list)
        for test in tests:
            by_first[self._units[test].tests[0] if test in self._units else test].append(test)
        return list(by_first.values())

    def is_isolated(self, test: str) -> bool:
        return test in self._units and self._units[test].is_isolated

    def upstream(self, tests: Iterable[str], kinds: Collection[str] = CARRIES) -> list[str]:
        """Return these tests with all that they wait for, and with the earlier tests of their units."""

        def step(node: int) -> list[int]:
            edges = self.plan.edges[node]
            return [*(other for other, kind in edges if kind in kinds), *self._before.get(node, ())]

        return self.sorted(self._ids(reach(map(self._number.__getitem__, tests), step)))

    def lane(self, tests: Sequence[str]) -> list[str]:
        """Return what one process has to run for these tests.

        If they are not in serial order, theirs is kept.
        """
        if list(tests) == self.sorted(tests):
            return self.upstream(tests)
        return list(dict.fromkeys(flat(self.upstream(unit) for unit in self.units(tests))))

    def are_kept_apart(self, units: Sequence[Unit]) -> bool:
        """Return whether no two of these can run at the same time. They are in serial order."""
        planned = [self.planned(test) for test in flat(units) if not self.planned(test).alone]
        if not planned or set(planned[0].locks).intersection(*(one.locks for one in planned)):
            return True
        return all(self.waits_for(later[0], earlier[-1]) for earlier, later in pairwise(units))

    def waits_for(self, test: str, other: str) -> bool:
        return other in self.upstream([test], KINDS)

    def least_seconds(self, seconds: Mapping[str, float], slots: Mapping[str, int], workers: int) -> float:
        """Return how long a run must take, by its work, its chains, its units and its locks."""
        own = [seconds.get(planned.pytest_id, 0.0) for planned in self.plan.tests]
        progress = Progress(self.plan, parallel_edges(self.plan, slots))
        return max(sum(own) / workers, *Bounds(progress, own, slots, workers).urgency)
