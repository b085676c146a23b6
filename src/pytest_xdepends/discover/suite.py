"""A suite as the planner sees it under some rules. Nothing here interprets a rule itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

from ..core.edges import CARRIES, KINDS
from ..core.graph import reach
from ..core.plan import Plan, Planned
from ..core.text import bare
from ..parallel.encoding import decode_plan


def file_of(test: str) -> str:
    return test.partition("::")[0]


def class_of(test: str) -> str:
    """Its outermost class, or else its file."""
    return "::".join(bare(test).split("::")[:-1][:2])


class Suite:
    def __init__(self, told: list[Any]) -> None:
        """From what probe.py has logged."""
        fixtures, plan, subjects, stale = told
        # By test: its wide fixtures, each with where it lives.
        self.fixtures: dict[str, dict[str, str]] = fixtures
        self.subjects: dict[str, list[str]] = subjects  # by rule
        self.stale: dict[str, str] = stale  # the rules with a reference that matches nothing, and that one
        self.tests = list(fixtures)  # in serial order
        self.position = {test: index for index, test in enumerate(self.tests)}
        self.plan = Plan([Planned(test) for test in self.tests], edges=[[] for _ in self.tests])
        if plan:
            self.plan = decode_plan(plan)
        self._number = {planned.pytest_id: number for number, planned in enumerate(self.plan.tests)}
        self._units = {test: unit for unit in self.plan.units for test in self._ids(unit.tests)}
        self._members: dict[str, list[str]] = defaultdict(list)
        for test in self.tests:
            for container in {bare(test), class_of(test), file_of(test)}:
                self._members[container].append(test)

    def _ids(self, nodes: Iterable[int]) -> list[str]:
        return [self.plan.tests[node].pytest_id for node in nodes if node < len(self.plan.tests)]

    def sorted(self, tests: Iterable[str]) -> list[str]:
        return sorted(self.position.keys() & set(tests), key=self.position.__getitem__)

    def members(self, container: str) -> list[str]:
        """The tests of a file, a class or a function."""
        return self._members[container]

    def unit(self, test: str) -> list[str]:
        """The tests that share its worker, with itself."""
        return self._ids(self._units[test].tests) if test in self._units else [test]

    def units(self, tests: Iterable[str]) -> list[list[str]]:
        by_first: dict[object, list[str]] = defaultdict(list)
        for test in tests:
            by_first[self._units[test].tests[0] if test in self._units else test].append(test)
        return list(by_first.values())

    def is_isolated(self, test: str) -> bool:
        return test in self._units and self._units[test].is_isolated

    def is_cleanup(self, test: str) -> bool:
        return self.plan.tests[self._number[test]].cleanup

    def upstream(self, test: str, kinds: Collection[str] = CARRIES) -> list[str]:
        edges = self.plan.edges
        nodes = reach(
            [self._number[test]], lambda node: [other for other, kind in edges[node] if kind in kinds]
        )
        return self.sorted(self._ids(list(nodes)[1:]))

    def with_needs(self, *tests: str) -> list[str]:
        """Tests, after all that they are declared to need, and the earlier ones of their units."""
        edges, before = self.plan.edges, self._before_in_unit

        def step(node: int) -> list[int]:
            return [*(other for other, kind in edges[node] if kind in CARRIES), *before.get(node, ())]

        return self.sorted(self._ids(reach(map(self._number.__getitem__, tests), step)))

    @cached_property
    def _before_in_unit(self) -> dict[int, list[int]]:
        return {test: [before] for unit in self.plan.units for before, test in pairwise(unit.tests)}

    def are_in_sequence(self, one: str, other: str) -> bool:
        """Whether it is settled which of the two runs first."""
        if one in self._units and self._units[one] is self._units.get(other):
            return True
        earlier, later = sorted([one, other], key=self.position.__getitem__)
        return earlier in self.upstream(later, KINDS) or earlier in self.with_needs(later)

    def are_kept_apart(self, one: str, other: str) -> bool:
        first, second = (self.plan.tests[self._number[test]] for test in (one, other))
        shares_a_lock = not set(first.locks).isdisjoint(second.locks)
        return shares_a_lock or first.alone or second.alone or self.are_in_sequence(one, other)

    def protection(self, test: str) -> object:
        """This changes when a rule that was found for another test covers this one too."""
        planned = self.plan.tests[self._number[test]]
        return (
            self.unit(test),
            self.with_needs(test),
            list(planned.locks),
            planned.alone,
            self.is_isolated(test),
        )

    def guarantees(self, other: Suite, tests: Collection[str]) -> bool:
        """Whether this plan gives these tests all that the other does."""
        for test in other.sorted(tests):
            planned, own = other.plan.tests[other._number[test]], self.plan.tests[self._number[test]]
            if (planned.alone and not own.alone) or other.is_isolated(test) != self.is_isolated(test):
                return False
            if not set(other.unit(test)) <= set(self.unit(test)):
                return False
            if not all(self.are_in_sequence(test, before) for before in other.upstream(test)):
                return False
            for lock in set(planned.locks).difference(own.locks):
                rivals = [
                    one.pytest_id for one in other.plan.tests if lock in one.locks and one is not planned
                ]
                if not rivals or not all(self.are_kept_apart(test, rival) for rival in rivals):
                    return False
        return True
