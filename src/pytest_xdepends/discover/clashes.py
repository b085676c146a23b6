"""Failures that no order in one process shows: state that stays behind on another worker, and tests that
clash when they run at the same moment."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, islice
from pathlib import Path

from ..core.words import some
from ..paths import relative
from .inquiry import Inquiry
from .lab import Lab, Run
from .suite import Suite, file_of

MOST_RESOURCES, MOST_PAIRS, MOST_SPLITS = 12, 3, 4


class Clashes:
    def __init__(self, lab: Lab, suite: Suite, inquiry: Inquiry, root: Path) -> None:
        self._lab = lab
        self._suite = suite
        self._inquiry = inquiry
        self._root = root
        users: dict[str, dict[str, bool]] = defaultdict(dict)
        for test, touched in suite.serial.touched.items():
            for resource, writes in touched.items():
                if not resource.startswith(str(lab.folder)):
                    users[resource][test] = writes
        # The files and ports that several tests use and one writes, with the writers first.
        self._shared = {
            resource: sorted(own, key=lambda test: not own[test])
            for resource, own in users.items()
            if len(own) > 1 and any(own.values())
        }

    def try_shared_resources(self) -> None:
        """A clash shows only by luck in a parallel run, so make the likely ones happen."""
        suite = self._suite
        for resource, users in islice(self._shared.items(), MOST_RESOURCES):
            sound = [test for test in users if test not in suite.failing and test not in suite.flaky]
            pairs = (pair for pair in islice(combinations(sound, 2), 200) if not suite.are_kept_apart(*pair))
            for one, other in islice(pairs, MOST_PAIRS if len(suite.tests) > 40 else 1):
                if self._clash(one, other):
                    self._lock(users, resource, one, other)
                    break

    def _clash(self, one: str, other: str) -> bool:
        suite, inquiry = self._suite, self._inquiry
        orders = suite.with_tied(one), suite.with_tied(other)
        runs = self._lab.run_together(*orders, suite.written)
        return any(map(suite.differing, runs)) and not any(
            suite.differing(inquiry.run(order)) for order in orders
        )

    def _lock(self, tests: Sequence[str], resource: str, one: str, other: str) -> None:
        shown = (
            relative(resource, self._root)
            if Path(resource).is_relative_to(self._root)
            else os.path.basename(resource)
        )
        over = f", over {shown}" if resource else ""
        rules = self._suite.lock(tests, shown or Path(file_of(one)).stem)
        self._inquiry.note(
            rules,
            f"{one} and {other} clash when they run at the same moment{over}.",
            self._inquiry.command([one, other], "-n2"),
        )

    def _beside(self, victim: str, run: Run) -> list[str]:
        own = run.spans.get(victim)
        overlapping = (
            test
            for test, span in run.spans.items()
            if own and span.start <= own.end and own.start <= span.end
        )
        return [test for test in overlapping if test != victim and test in self._suite.position]

    def explain_shared_resource(self, victim: str, run: Run) -> bool:
        beside = self._beside(victim, run)
        for resource, users in self._shared.items():
            if victim in users and (other := next((test for test in beside if test in users), None)):
                self._lock(users, resource, victim, other)
                return True
        return False

    def explain_clash(self, victim: str, run: Run) -> bool:
        """Over something that we cannot see, so other tests of the two files may use it too."""
        suite, beside = self._suite, self._beside(victim, run)
        longest = sorted(beside, key=suite.seconds.__getitem__, reverse=True)[: 2 * MOST_PAIRS]
        if other := next((test for test in longest if self._clash(victim, test)), None):
            self._lock([*suite.members(file_of(victim)), *suite.members(file_of(other))], "", victim, other)
            return True
        return False

    def explain_lost_state(self, victim: str, run: Run) -> Sequence[str]:
        """Run its prerequisites in one process and it in another, moving the cut back until it passes."""
        suite = self._suite
        upstream = suite.upstream(victim)
        worker = run.spans[victim].worker if victim in run.spans else ""
        if all(test in run.spans and run.spans[test].worker == worker for test in upstream):
            return []
        if victim not in self._apart(upstream, [victim]):
            return []
        cuts = range(len(upstream) - 1, max(len(upstream) - MOST_SPLITS, 0), -1)
        cut = next(
            (cut for cut in cuts if victim not in self._apart(upstream[:cut], [*upstream[cut:], victim])), 0
        )
        providers = upstream[cut:]
        # Its siblings may have been lucky so far.
        siblings = [test for test in suite.dependents(providers[-1]) if suite.upstream(test) == upstream]
        victims = suite.sorted([victim, *(self._apart(upstream, siblings) if len(siblings) > 1 else ())])
        first = self._inquiry.command(upstream, "-n0", "--depends-only-selected", "--depends-save=first.json")
        second = self._inquiry.command([victim], "-n0", "--depends-resume=first.json")
        evidence = f"{victim} fails in another process than its prerequisite {some(providers)}."
        self._inquiry.note(suite.tie(victims, providers), evidence, f"{first} && {second}")
        return victims

    def _apart(self, first: Sequence[str], second: Sequence[str]) -> list[str]:
        """The second process takes up the first one's values, and runs the cleanups."""
        record = self._lab.folder / "apart.json"
        record.unlink(missing_ok=True)
        self._inquiry.run(first, "--depends-only-selected", f"--depends-save={record}")
        run = self._inquiry.run(
            [*second, *self._suite.cleanups_of(first)], f"--depends-resume={record}", reset=False
        )
        return [test for test in self._suite.differing(run) if test in second]
