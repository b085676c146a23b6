"""What is known of the suite from its serial run, and the rules that have been found for it since."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..core.graph import CARRIES, CLEANS_UP, ON, REQUIRES, Partition, prerequisites, reach
from ..core.linking.rules import IN_ORDER, LOCKS, RUNS_AFTER, SHARES
from ..record.model import Record
from .lab import FAILED, HUNG, Run


class Finding(NamedTuple):
    rules: Sequence[str]
    evidence: str
    command: str  # that shows the failure

    def text(self) -> str:
        """Each rule has the comment, so that the user can move or delete any one."""
        comment = [
            f"# {' '.join(self.evidence.splitlines())}",
            f"# To see it: {' '.join(self.command.splitlines())}",
        ]
        return "".join("\n".join(["", *comment, rule, ""]) for rule in self.rules)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def bare(test: str) -> str:
    return test.partition("[")[0]


def class_of(test: str) -> str:
    return "::".join(bare(test).split("::")[:-1][:2])


class Suite:
    def __init__(self, serial: Run, record: Record, written: str) -> None:
        """`written` is the text of the rules file."""
        self.serial = serial
        self.tests = serial.order
        self.position = {test: index for index, test in enumerate(self.tests)}
        self.seconds = {test: span.end - span.start for test, span in serial.spans.items()}
        self.failing = [test for test in self.tests if serial.outcomes.get(test) in (FAILED, HUNG, None)]
        self.flaky: list[str] = []
        self.findings: list[Finding] = []
        self.written = written
        self.in_order: set[str] = set()  # the files and classes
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
        for tie in record.ties if self.declares else ():
            self._ties.merge_all([record.tests[test].id for test in tie.tests])
        self.locks = {entry.id: {*entry.locks, *["alone"] * entry.alone} for entry in record.tests}

    @property
    def rules(self) -> str:
        return "\n".join([self.written, *(finding.text() for finding in self.findings)])

    def differing(self, run: Run) -> list[str]:
        """The tests whose outcome in a run is not the serial one, in serial order. Left-out ones do not count."""
        left_out, serial = {*self.failing, *self.flaky}, self.serial
        found = {test for test, outcome in run.outcomes.items() if outcome != serial.outcomes.get(test)}
        # A wide fixture's error lands on any test, so teardowns count only if the serial run's were clean.
        found.update(() if serial.teardown_errors else run.teardown_errors)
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

    def dependents(self, test: str) -> list[str]:
        """Those that wait for it directly, or as one of a group."""
        needs, tests, own = (
            prerequisites(self._record.edges, CARRIES),
            self._record.tests,
            self._number.get(test),
        )
        sources = {own, *(join for join in range(len(tests), len(needs)) if own in needs[join])}
        return self.sorted(
            entry.id
            for entry, up in zip(tests, needs, strict=False)
            if not sources.isdisjoint(up) and not entry.cleanup
        )

    def cleanups_of(self, tests: Collection[str]) -> list[str]:
        cleanups = (entry.id for entry in self._record.tests if entry.cleanup and entry.id in self.position)
        return [test for test in cleanups if set(self.upstream(test, (CLEANS_UP, ON))).intersection(tests)]

    def units(self) -> list[list[str]]:
        """The tests, with those that are tied kept together."""
        by_root: dict[str, list[str]] = defaultdict(list)
        for test in self.tests:
            by_root[self._ties.find(test)].append(test)
        return list(by_root.values())

    def with_tied(self, test: str) -> list[str]:
        """A test after the earlier ones that it is tied to."""
        root = self._ties.find(test)
        return [other for other in self.tests[: self.position[test] + 1] if self._ties.find(other) == root]

    def are_kept_apart(self, one: str, other: str) -> bool:
        locks, others = self.locks.get(one, set()), self.locks.get(other, set())
        is_ordered = one in self.upstream(other) or other in self.upstream(one)
        return (
            self._ties.find(one) == self._ties.find(other)
            or bool(locks & others or "alone" in locks | others)
            or is_ordered
        )

    def is_in_order(self, test: str) -> bool:
        return not self.in_order.isdisjoint({file_of(test), class_of(test)})

    # Rules. Each method notes what its rules mean for later experiments, and returns their text.

    def keep_in_order(self, container: str) -> list[str]:
        self.in_order.add(container)
        self._ties.merge_all(self.members(container))
        return [f"{_quoted(container)} {IN_ORDER}"]

    def put_after(self, later: Collection[str], earlier: Collection[str], *, tied: bool) -> list[str]:
        if tied:
            self._ties.merge_all([*later, *earlier])
        verbs = (RUNS_AFTER, SHARES) if tied else (RUNS_AFTER,)
        return [
            f"{left} {verb} {right}"
            for left in self._names(later)
            for right in self._names(earlier)
            for verb in verbs
        ]

    def tie(self, tests: Collection[str], others: Collection[str]) -> list[str]:
        self._ties.merge_all([*tests, *others])
        return [f"{left} {SHARES} {right}" for left in self._names(tests) for right in self._names(others)]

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
            return next(whole, test)

        return [_quoted(one) for one in dict.fromkeys(map(name, self.sorted(tests)))]

    def add(self, finding: Finding) -> Finding | None:
        """Without the rules that are there already. None if that is all of them."""
        present = {" ".join(line.partition(" #")[0].split()) for line in self.rules.splitlines()}
        rules = [rule for rule in dict.fromkeys(finding.rules) if " ".join(rule.split()) not in present]
        self.findings += [finding._replace(rules=rules)] * bool(rules)
        return self.findings[-1] if rules else None


def _quoted(reference: str) -> str:
    return f'"{reference}"' if re.search(r"[\s#]", reference) and '"' not in reference else reference
