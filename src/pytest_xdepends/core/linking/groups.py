"""Several tests behind one reference, and what a group means to a test that is in it.

Such a test waits for the rest of the group, without the others that wait for the same or a wider one.
So `after="."` on two tests puts both last, and `on="test_login"` on the class of `test_login` is no cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from ..declarations import Reference, Test


class Group:
    """Several tests behind one reference. As a join, it keeps the graph linear in tests plus references."""

    def __init__(self, label: str, tests: list[Test]) -> None:
        self.label = label
        self.tests = tests

    @cached_property
    def members(self) -> frozenset[Test]:
        return frozenset(self.tests)


class Groups:
    def __init__(self, awaited: Callable[[Test], Iterable[tuple[Reference, list[Test]]]]) -> None:
        """`awaited` gives a test's references, each with the tests that it names."""
        self._awaited = awaited
        self._by_list: dict[int, Group] = {}  # a group keeps its list alive, so that id is never reused
        self._rests: dict[Group, Group | None] = {}
        self._covers: dict[tuple[Group, Group], bool] = {}

    def of(self, reference: Reference, tests: list[Test]) -> Group:
        if id(tests) not in self._by_list:
            self._by_list[id(tests)] = Group(str(reference), tests)
        return self._by_list[id(tests)]

    def has(self, reference: Reference, tests: list[Test], test: Test) -> bool:
        if len(tests) < 2:
            return test in tests
        return test in self.of(reference, tests).members

    def rest(self, group: Group) -> Group | None:
        """What the group's own members wait for."""
        if group not in self._rests:
            askers = {test.bare for test in group.tests if self._waits_for_all(test, group)}
            rest = [test for test in group.tests if test.bare not in askers]
            self._rests[group] = Group(group.label, rest) if rest else None
        return self._rests[group]

    def _waits_for_all(self, test: Test, group: Group) -> bool:
        """Whether a test names this group, or a wider one."""
        for reference, tests in self._awaited(test):
            if len(tests) < len(group.tests):
                continue
            named = self.of(reference, tests)
            if (named, group) not in self._covers:
                self._covers[named, group] = named.members >= group.members
            if self._covers[named, group]:
                return True
        return False
