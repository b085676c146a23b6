"""What is known of the suite from its serial run, and the rules that have been found for it since."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from ..core.edges import CARRIES, CLEANS_UP, ON, REQUIRES
from ..core.graph import Partition, reach
from ..core.linking.rules import ALONE, IN_ORDER, LOCKS, RUNS_AFTER, SHARES
from ..core.text import bare
from ..record.model import Record
from .rules_file import Finding, can_name, has_rule, quoted
from .subprocess_runner import FAILED, HUNG, RunLog

HEAVY, HEAVY_BY_SECONDS = 1.2, 0.3  # how far beyond one worker's share of the run is too much for one worker


def file_of(test: str) -> str:
    return test.partition("::")[0]


def class_of(test: str) -> str:
    """Its outermost class, or else its file."""
    return "::".join(bare(test).split("::")[:-1][:2])


class KnownSuite:
    def __init__(self, serial: RunLog, record: Record, written: str, workers: int) -> None:
        """`written` is the text of the rules file."""
        self.serial = serial
        self.tests = serial.order
        self.position = {test: index for index, test in enumerate(self.tests)}
        self.seconds = {test: span.end - span.start for test, span in serial.spans.items()}
        self.failing = [test for test in self.tests if serial.outcomes.get(test) in (FAILED, HUNG, None)]
        self.flaky: list[str] = []
        self.findings: list[Finding] = []
        self.written = written
        self.workers = workers
        self.spoilers: set[str] = set()
        self._providers: dict[str, set[str]] = defaultdict(set)  # found by experiment
        self._in_order: set[str] = set()  # the files and classes
        self.cleanups = [entry.id for entry in record.tests if entry.cleanup and entry.id in self.position]
        self._record = record
        self._number = {entry.id: number for number, entry in enumerate(record.tests)}
        self._members: dict[str, list[str]] = defaultdict(list)
        for test in self.tests:
            for container in {bare(test), class_of(test), file_of(test)}:
                self._members[container].append(test)
        self._ties: Partition[str] = Partition()
        self.declares = any(record.edges) or any(
            entry.locks or entry.alone or entry.shared for entry in record.tests
        )
        if self.declares:
            for tie in record.ties:
                self._ties.merge_all([record.tests[test].id for test in tie.tests])
        self.locks = {entry.id: set(entry.locks) for entry in record.tests}
        for entry in record.tests:
            if entry.alone:
                self.locks[entry.id].add(ALONE)

    @property
    def rules(self) -> str:
        return "\n".join([self.written, *(finding.text() for finding in self.findings)])

    @property
    def left_out(self) -> set[str]:
        return {*self.failing, *self.flaky}

    def differing(self, run: RunLog) -> list[str]:
        """The tests whose outcome is not the serial one, in serial order. Left-out ones do not count."""
        left_out, serial = self.left_out, self.serial
        found = {test for test, outcome in run.outcomes.items() if outcome != serial.outcomes.get(test)}
        # A wide fixture's error lands on any test, so teardowns count only if the serial run's were clean.
        if not serial.teardown_errors:
            found.update(run.teardown_errors)
        found = {test for test in found - left_out if test in self.position}
        if self.declares:  # a test that a difference has blocked is no news
            moved = found | {test for test in left_out if run.outcomes.get(test) != serial.outcomes.get(test)}
            found = {
                test
                for test in found
                if run.outcomes[test] == FAILED or moved.isdisjoint(self.upstream(test, REQUIRES))
            }
        return self.sorted(found)

    def sorted(self, tests: Iterable[str]) -> list[str]:
        return sorted(set(tests), key=self.position.__getitem__)

    def members(self, container: str) -> list[str]:
        return self._members[container]

    def upstream(self, test: str, kinds: Collection[str] = CARRIES) -> list[str]:
        """What the suite's own declarations put before a test."""
        edges, tests = self._record.edges, self._record.tests
        starts = [self._number[test]] if test in self._number else []
        nodes = reach(starts, lambda node: [other for other, kind in edges[node] if kind in kinds])
        return self.sorted(
            tests[node].id
            for node in list(nodes)[1:]
            if node < len(tests) and tests[node].id in self.position
        )

    def cleanups_of(self, tests: Collection[str]) -> list[str]:
        return [
            test for test in self.cleanups if set(self.upstream(test, (CLEANS_UP, ON))).intersection(tests)
        ]

    def units(self) -> list[list[str]]:
        """The tests, with those that are tied kept together."""
        by_root: dict[str, list[str]] = defaultdict(list)
        for test in self.tests:
            by_root[self._ties.find(test)].append(test)
        return list(by_root.values())

    def unit_of(self, test: str) -> str:
        """The same for all the tests that are tied together."""
        return self._ties.find(test)

    def with_tied(self, *tests: str) -> list[str]:
        """Tests, after the earlier ones that they are tied to."""
        ends = {self.unit_of(test): self.position[test] for test in self.sorted(tests)}
        return [test for place, test in enumerate(self.tests) if place <= ends.get(self.unit_of(test), -1)]

    def with_needs(self, *tests: str) -> list[str]:
        """Tests, after all that they are known to need."""
        found: list[str] = []
        more = self.with_tied(*tests)
        while len(more) > len(found):
            found = more
            needed = {other for test in found for other in (*self.upstream(test), *self._providers[test])}
            more = self.with_tied(*found, *needed)
        return found

    def is_heavy(self, tests: Iterable[str]) -> bool:
        """Whether these tests, one after the other, would decide how long a parallel run takes."""
        share = max(sum(self.seconds.values()) / self.workers, *self.seconds.values())
        return sum(self.seconds[test] for test in tests) > max(HEAVY * share, share + HEAVY_BY_SECONDS)

    def are_in_sequence(self, one: str, other: str) -> bool:
        """Whether it is settled which of the two runs first."""
        is_tied = self.unit_of(one) == self.unit_of(other)
        return is_tied or one in self.with_needs(other) or other in self.with_needs(one)

    def are_kept_apart(self, one: str, other: str) -> bool:
        locks, others = self.locks.get(one, set()), self.locks.get(other, set())
        return bool(locks & others) or ALONE in locks | others or self.are_in_sequence(one, other)

    def protection(self, test: str) -> tuple[bool, int]:
        """This changes when a rule that was found for another test covers this one too."""
        is_in_order = not self._in_order.isdisjoint({file_of(test), class_of(test)})
        return is_in_order, len(self.locks.get(test, ()))

    # Rules. Each method notes what its rules mean for later experiments, and returns their text.

    def keep_in_order(self, container: str) -> list[str]:
        self._in_order.add(container)
        self._ties.merge_all(self.members(container))
        return [f"{quoted(container)} {IN_ORDER}"]

    def put_after(self, later: Collection[str], earlier: Collection[str]) -> list[str]:
        return [
            f"{left} {RUNS_AFTER} {right}" for left in self._names(later) for right in self._names(earlier)
        ]

    def provide(self, tests: Collection[str], providers: Collection[str]) -> list[str]:
        for test in tests:
            self._providers[test].update(providers)
        return self.put_after(tests, providers)

    def tie(self, tests: Collection[str], others: Collection[str]) -> list[str]:
        self._ties.merge_all([*tests, *others])
        return [f"{left} {SHARES} {right}" for left in self._names(tests) for right in self._names(others)]

    def chain(self, tests: Sequence[str]) -> list[str]:
        """One after the other, on one worker."""
        return [
            rule
            for earlier, later in pairwise(tests)
            for rule in (*self.put_after([later], [earlier]), *self.tie([later], [earlier]))
        ]

    def lock(self, tests: Collection[str], what: str) -> list[str]:
        name = re.sub(r"[^\w.-]+", "-", what).strip("-")
        for test in tests:
            self.locks.setdefault(test, set()).add(name)
        return [f"{left} {LOCKS} {name}" for left in self._names(tests)]

    def _names(self, tests: Collection[str]) -> list[str]:
        """The fewest references that name just these tests."""
        counts = Counter(
            container for test in tests for container in {file_of(test), class_of(test), bare(test)}
        )

        def name(test: str) -> str:
            whole = (
                one
                for one in (file_of(test), class_of(test), bare(test))
                if counts[one] == len(self.members(one)) > 1
            )
            return next(whole, test if can_name(test) else bare(test))

        return [quoted(one) for one in dict.fromkeys(map(name, self.sorted(tests)))]

    def add(self, finding: Finding) -> Finding | None:
        """Without the rules that are there already. None if that is all of them."""
        present = self.rules
        rules = [rule for rule in dict.fromkeys(finding.rules) if not has_rule(present, rule)]
        if not rules:
            return None
        self.findings.append(finding._replace(rules=rules))
        return self.findings[-1]
