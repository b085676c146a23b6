"""Tests that get in each other's way on different workers, mostly over a *resource*: a file or a port."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations, groupby, islice, pairwise
from pathlib import Path

from ..paths import relative
from .experiments import Experiments, FlakyError
from .known_suite import file_of
from .probe import APPENDS, READS, WRITES
from .subprocess_runner import RunLog

MOST_RESOURCES, MOST_USERS, MOST_PAIRS = 12, 20, 3  # to try, and the last two for each resource
MOST_NEIGHBOURS = 6  # to try, of the tests that ran beside a victim
FEW_USERS = 4


class Clashes:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self._suite = experiments.suite
        uses: dict[str, dict[str, int]] = defaultdict(dict)
        for test, touched in self._suite.serial.touched.items():
            for resource, use in touched.items():
                if not resource.startswith(str(experiments.runner.folder)):
                    uses[resource][test] = use
        # The fewer tests use a resource, the better it explains a clash between two of them.
        by_size = sorted(uses.items(), key=lambda item: len(item[1]))
        self._shared = {resource: own for resource, own in by_size if _may_clash(list(own.values()))}

    def try_shared_resources(self) -> None:
        """A clash shows only by luck in a parallel run, so make the likely ones happen."""
        if self._shared:
            self._experiments.step("tests that write the same file or port, side by side")
        for resource in islice(self._shared, MOST_RESOURCES):
            if self._try_coming_between(resource):
                continue
            for one, other in self._likely_pairs(resource):
                with suppress(FlakyError):  # the parallel runs will find out which of the two it is
                    if self._clash(one, other):
                        self._separate(resource, one, other)
                        break

    def _likely_pairs(self, resource: str) -> list[tuple[str, str]]:
        suite, uses = self._suite, self._shared[resource]
        left_out = suite.left_out
        by_file: dict[str, list[str]] = defaultdict(list)
        for test in sorted(uses, key=uses.__getitem__, reverse=True):  # writers first
            if test not in left_out:
                by_file[file_of(test)].append(test)
        # Tests of different files are the likeliest to write different things.
        ranked = sorted((rank, test) for tests in by_file.values() for rank, test in enumerate(tests))
        pairs = combinations([test for _, test in ranked[:MOST_USERS]], 2)
        free = (
            (one, other)
            for one, other in pairs
            if _may_clash([uses[one], uses[other]]) and not suite.are_kept_apart(one, other)
        )
        return list(islice(free, MOST_PAIRS))

    def _clash(self, one: str, other: str) -> bool:
        suite, experiments = self._suite, self._experiments
        orders = suite.with_needs(one), suite.with_needs(other)
        runs = experiments.runner.run_together(*orders, suite.written)
        return any(map(suite.differing, runs)) and all(
            experiments.is_fine(order, times=2) for order in orders
        )

    def _try_coming_between(self, resource: str) -> bool:
        """Put another writer between two tied tests, of which the second reads what the first has left.

        A lock is no cure for that, since it is given up between the two. The users must take turns.
        """
        suite, experiments, uses = self._suite, self._experiments, self._shared[resource]
        turns = [list(turn) for _, turn in groupby(uses, suite.unit_of)]
        victim = next((turn[-1] for turn in turns if len(turn) > 1), None)
        if not victim:
            return False
        writers = (test for test in uses if uses[test] & WRITES and not suite.are_in_sequence(victim, test))
        other = next(writers, None)
        if not other:
            return False
        base = suite.with_needs(victim)
        order = list(dict.fromkeys([*base[:-1], *suite.with_needs(other), victim]))
        try:
            if (
                experiments.is_fine(order)
                or experiments.is_fine(order, times=2)
                or not experiments.is_fine(base, times=2)
            ):
                return False
        except FlakyError:
            return False
        rules = [rule for earlier, later in pairwise(turns) for rule in suite.put_after(later, earlier)]
        evidence = f"{victim} fails if {other} gets at {self._shown(resource)} just before it."
        experiments.note(rules, evidence, experiments.command(order))
        return True

    def _separate(self, resource: str, one: str, other: str) -> None:
        shown = self._shown(resource)
        self._lock(list(self._shared[resource]), shown, one, other, f", over {shown}")

    def _shown(self, resource: str) -> str:
        root = self._experiments.runner.root
        if Path(resource).is_relative_to(root):
            return relative(resource, root)
        return os.path.basename(resource)

    def _lock(self, tests: Sequence[str], name: str, one: str, other: str, over: str = "") -> None:
        evidence = f"{one} and {other} clash when they run at the same moment{over}."
        self._experiments.note(
            self._suite.lock(tests, name), evidence, self._experiments.command([one, other], workers=2)
        )

    def _beside(self, victim: str, run: RunLog) -> list[str]:
        own = run.spans.get(victim)
        overlapping = (
            test
            for test, span in run.spans.items()
            if own and span.start <= own.end and own.start <= span.end
        )
        return [test for test in overlapping if test != victim and test in self._suite.position]

    def explain_by_resource(self, victim: str, run: RunLog) -> bool:
        """A race may not happen again on demand, so it is enough that another user ran beside it."""
        beside = self._beside(victim, run)
        for resource, uses in self._shared.items():
            other = next((test for test in beside if test in uses), None)
            if victim not in uses or not other:
                continue
            # What most tests use would be there beside any failure, and a lock on it ends all parallelism.
            is_common = len(uses) > max(FEW_USERS, len(self._suite.tests) // 2)
            if not is_common or self._clash(victim, other):
                self._separate(resource, victim, other)
                return True
        return False

    def explain_by_neighbour(self, victim: str, run: RunLog) -> bool:
        """Over something that we cannot see, so other tests of the two files may use it too."""
        suite = self._suite
        longest = sorted(self._beside(victim, run), key=suite.seconds.__getitem__, reverse=True)
        other = next((test for test in longest[:MOST_NEIGHBOURS] if self._clash(victim, test)), None)
        if other:
            files = suite.sorted([*suite.members(file_of(victim)), *suite.members(file_of(other))])
            # One name for all that clash with either, since they probably want the same thing.
            held = sorted(suite.locks.get(victim, set()) | suite.locks.get(other, set()))
            name = next(
                (name for name in held if name.startswith("with-")), f"with-{Path(file_of(victim)).stem}"
            )
            self._lock([victim, other] if suite.is_heavy(files) else files, name, victim, other)
        return bool(other)


def _may_clash(uses: Sequence[int]) -> bool:
    """Tests that only read do not, nor do tests that only append, as to a log."""
    is_read_and_grown = any(use & READS for use in uses) and any(use & APPENDS for use in uses)
    return len(uses) > 1 and (any(use & WRITES for use in uses) or is_read_and_grown)
