"""The rules for a cause. Each is about the cause, so that it covers victims that have not failed yet.

A cause within one file puts that whole file in order. Only a file that would then decide the length of the
run gets narrower rules.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ..core.linking.catalog import FIXTURE
from ..core.linking.rules import ALONE, IN_ORDER, ISOLATED, LOCKS, RUNS_AFTER, SHARES
from ..core.text import bare
from ..paths import relative
from .experiments import Experiments
from .rules_file import can_name, quoted
from .suite import Suite, class_of, file_of

HEAVY, HEAVY_BY_SECONDS = 1.2, 0.3  # how far beyond one worker's share of the run is too much for one worker
MOST_NARROWED = 8  # causes in one file, after which it is put in order after all


class Cures:
    def __init__(self, experiments: Experiments, workers: int) -> None:
        self._experiments = experiments
        self._workers = workers
        self._narrowed: Counter[str] = Counter()  # by file

    def for_need(self, suite: Suite, victim: str, providers: Sequence[str], *, in_memory: bool) -> list[str]:
        if container := self.container(suite, [victim, *providers]):
            return [f"{quoted(container)} {IN_ORDER}"]
        self._narrowed[file_of(victim)] += 1
        users = self._users_like(suite, victim, after=providers)
        rules = self._each(suite, users, RUNS_AFTER, providers)
        if in_memory:
            rules += self._each(suite, users, SHARES, providers)
        return rules

    def for_lost_state(self, suite: Suite, victim: str, prerequisites: Sequence[str]) -> list[str]:
        cases = [
            test for test in suite.members(bare(victim)) if set(prerequisites) <= set(suite.upstream(test))
        ]
        return self._each(suite, cases, SHARES, prerequisites)

    def for_spoiler_in_memory(
        self, suite: Suite, victim: str, spoilers: Sequence[str], tidiers: Sequence[str]
    ) -> list[str]:
        """A worker only moves forward, so one that must run the tidier too does that before any victim."""
        if tidiers:
            return self._together(suite, [*spoilers, *tidiers])
        spoiler = spoilers[-1]
        if suite.with_needs(spoiler) == suite.unit(spoiler) == [spoiler]:
            return [f"{self._name(spoiler)} {ISOLATED}"]
        if victim not in suite.unit(spoiler) and file_of(victim) != file_of(spoiler):
            return [f"{quoted(file_of(spoiler))} {ISOLATED}"]
        return self._each(suite, [spoiler], RUNS_AFTER, [victim])

    def for_spoiler_outside(
        self, suite: Suite, victim: str, spoilers: Sequence[str], tidiers: Sequence[str]
    ) -> list[str]:
        """Until it is tidied up, no user may run. Else the spoiler waits for those that it could harm."""
        resources = self._experiments.common_resources([victim], spoilers)
        users = suite.sorted([victim, *(test for name in resources for test in self._users_of(suite, name))])
        if tidiers:
            involved = suite.sorted([*spoilers, *tidiers])
            if container := self.container(suite, involved):
                rules = [f"{quoted(container)} {IN_ORDER}"]
                if resources:
                    return rules + self._locks(suite, resources)
                return [*rules, f"{quoted(container)} {ALONE}"]
            later = [test for test in users if suite.position[test] > suite.position[involved[-1]]]
            rules = self._each(suite, involved[-1:], RUNS_AFTER, involved[:-1])
            return rules + self._each(suite, later, RUNS_AFTER, involved[-1:])
        spoiler = spoilers[-1]
        if container := self.container(suite, [victim, spoiler]):
            holds_all_users = set(users) <= set(suite.members(container))
            if holds_all_users and suite.position[victim] < suite.position[spoiler]:
                return [f"{quoted(container)} {IN_ORDER}"]
        if not resources and file_of(victim) != file_of(spoiler):
            users = suite.members(file_of(victim))
        earlier = [test for test in users if suite.position[test] < suite.position[spoiler]]
        return self._each(suite, [spoiler], RUNS_AFTER, earlier or [victim])

    def for_interloper(self, suite: Suite, unit: Sequence[str], other: str, resource: str) -> list[str]:
        """Tied tests pass a file on. A lock lasts from one to the next only if they run in order."""
        if container := self.container(suite, unit):
            return [f"{quoted(container)} {IN_ORDER}", *self._locks(suite, [resource])]
        if suite.position[other] > suite.position[unit[0]]:
            return self._each(suite, [other], RUNS_AFTER, unit[-1:])
        return self._each(suite, unit[:1], RUNS_AFTER, [other])

    def for_clash(self, suite: Suite, one: Sequence[str], other: Sequence[str]) -> tuple[list[str], str]:
        """The lanes that have clashed. Returns the rules, and what it was over, if that is known."""
        if resources := self._experiments.common_resources(one, other):
            return self._locks(suite, resources), self.shown(resources[0])
        first, second = suite.fixtures[one[-1]], suite.fixtures[other[-1]]
        if fixture := next((name for name in first if first[name] and name in second), None):
            return [f"{FIXTURE}{fixture} {LOCKS} {fixture}"], f"the fixture {fixture}"
        # It is over something that cannot be seen, so other tests of the two files may use it too.
        tests = suite.sorted([*suite.members(file_of(one[-1])), *suite.members(file_of(other[-1]))])
        if self._is_heavy(tests):
            tests = [one[-1], other[-1]]
        held = [lock for planned in suite.plan.tests if planned.pytest_id in tests for lock in planned.locks]
        named_so = [lock for lock in held if lock.startswith("with-")]
        name = named_so[0] if named_so else f"with-{Path(file_of(one[-1])).stem}"
        return [f"{left} {LOCKS} {name}" for left in self.names(suite, tests)], ""

    def _locks(self, suite: Suite, resources: Sequence[str]) -> list[str]:
        """One lock for every user of any of these."""
        name = re.sub(r"[^\w.-]+", "-", self.shown(resources[0])).strip("-")
        users = [user for resource in resources for user in self._experiments.uses[resource]]
        fixtures = list(dict.fromkeys(fixture for _, fixture in users if fixture))
        tests = [
            test
            for test, fixture in users
            if not fixture and suite.fixtures.get(test, {}).keys().isdisjoint(fixtures)
        ]
        lefts = [*(FIXTURE + fixture for fixture in fixtures), *self.names(suite, suite.sorted(tests))]
        return [f"{left} {LOCKS} {name}" for left in lefts]

    def _users_of(self, suite: Suite, resource: str) -> list[str]:
        users = self._experiments.uses[resource]
        fixtures = {fixture for _, fixture in users if fixture}
        tests = [test for test, fixture in users if not fixture]
        if fixtures:
            tests += [test for test in suite.tests if not fixtures.isdisjoint(suite.fixtures[test])]
        return tests

    def shown(self, resource: str) -> str:
        root = self._experiments.processes.root
        if Path(resource).is_relative_to(root):
            return relative(resource, root)
        return os.path.basename(resource)

    def _together(self, suite: Suite, tests: Sequence[str]) -> list[str]:
        if container := self.container(suite, tests):
            return [f"{quoted(container)} {IN_ORDER}"]
        first, *others = suite.sorted(tests)
        return self._each(suite, others, SHARES, [first])

    def container(self, suite: Suite, tests: Sequence[str]) -> str:
        """The file or class that holds all these tests, if it may be put in order."""
        file = file_of(tests[0])
        holding = [one for one in (file, class_of(tests[0])) if set(tests) <= set(suite.members(one))]
        for container in holding:
            if not self._is_heavy(suite.members(container)):
                return container
        if holding and self._narrowed[file] >= MOST_NARROWED:
            return holding[-1]
        return ""

    def _users_like(self, suite: Suite, victim: str, after: Sequence[str]) -> list[str]:
        """The victim's file, class or function: the widest that is light and lies after these tests."""
        for container in (file_of(victim), class_of(victim), bare(victim)):
            members = suite.members(container)
            if suite.position[members[0]] > suite.position[after[-1]] and not self._is_heavy(members):
                return members
        return [victim]

    def _is_heavy(self, tests: Collection[str]) -> bool:
        """Whether these tests, one after the other, would decide how long a parallel run takes."""
        seconds = self._experiments.seconds
        if len(seconds) < len(self._experiments.selection.tests) or self._experiments.has_selection:
            return False  # it takes the times of the whole suite to tell
        share = max(sum(seconds.values()) / self._workers, *seconds.values())
        return sum(seconds.get(test, 0.0) for test in tests) > max(HEAVY * share, share + HEAVY_BY_SECONDS)

    def _each(self, suite: Suite, lefts: Collection[str], verb: str, rights: Collection[str]) -> list[str]:
        return [
            f"{left} {verb} {right}"
            for left in self.names(suite, lefts)
            for right in self.names(suite, rights)
        ]

    def names(self, suite: Suite, tests: Collection[str]) -> list[str]:
        """The fewest references that name just these tests."""
        counts = Counter(
            container for test in set(tests) for container in {file_of(test), class_of(test), bare(test)}
        )

        def name(test: str) -> str:
            for container in (file_of(test), class_of(test), bare(test)):
                if counts[container] == len(suite.members(container)) > 1:
                    return quoted(container)
            return self._name(test)

        return list(dict.fromkeys(map(name, suite.sorted(tests))))

    @staticmethod
    def _name(test: str) -> str:
        return quoted(test if can_name(test) else bare(test))
