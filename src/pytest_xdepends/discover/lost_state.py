"""State that a declared prerequisite leaves in its process, where reading the tests has not seen it.

The experiment runs the prerequisites in one process and their dependents in another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ..core.text import some
from .experiments import Experiments, FlakyError
from .subprocess_runner import RunLog

MOST_CUTS = 4  # places at which a line of prerequisites is split, to find the first that must stay with it
MOST_COST, FEW_TESTS = 1.0, 20  # for trying edges that have not failed yet: serial runs, or else tests


class LostState:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self._suite = experiments.suite

    def try_edges(self) -> None:
        """A dependent often lands on its prerequisite's worker by luck, so part the two on purpose."""
        suite, experiments = self._suite, self._experiments
        left_out = suite.left_out
        siblings: dict[tuple[str, ...], list[str]] = defaultdict(list)
        if suite.declares:
            for test in suite.tests:
                upstream = self._elsewhere(test)
                if upstream and left_out.isdisjoint([test, *upstream]) and test not in suite.cleanups:
                    siblings[tuple(upstream)].append(test)
        if siblings:
            experiments.step("dependents in another process than their prerequisites")
        limit = experiments.runner.tests_run + max(MOST_COST * len(suite.tests), FEW_TESTS)
        for prerequisites in sorted(siblings, key=len):
            if experiments.runner.tests_run + len(prerequisites) > limit:
                break
            with suppress(FlakyError):  # the parallel runs will list it
                self._explain(siblings[prerequisites])

    def explain(self, victim: str, run: RunLog) -> Sequence[str]:
        """Returns the victim if it is explained."""
        workers = {run.spans[test].worker for test in (victim, *self._elsewhere(victim)) if test in run.spans}
        if len(workers) > 1:
            return self._explain([victim])
        return []

    def _elsewhere(self, test: str) -> list[str]:
        """Its prerequisites that may run on another worker."""
        suite = self._suite
        return [other for other in suite.upstream(test) if suite.unit_of(other) != suite.unit_of(test)]

    def _explain(self, siblings: Sequence[str]) -> Sequence[str]:
        suite, experiments = self._suite, self._experiments
        upstream = self._elsewhere(siblings[0])
        victims = self._apart(upstream, siblings) if upstream else []
        if not victims:
            return []
        victim = victims[0]
        if not experiments.is_fine(suite.with_needs(victim), times=2) or not self._apart(upstream, [victim]):
            return []
        cuts = range(len(upstream) - 1, max(len(upstream) - MOST_CUTS, 0), -1)
        cut = next(
            (cut for cut in cuts if victim not in self._apart(upstream[:cut], [*upstream[cut:], victim])), 0
        )
        providers = upstream[cut:]
        experiments.note(
            suite.tie(victims, providers),
            f"{victim} fails in another process than its prerequisite {some(providers)}.",
            experiments.command(upstream, "--depends-only-selected", "--depends-save=first.json"),
            experiments.command([victim], "--depends-resume=first.json"),
        )
        return victims

    def _apart(self, first: Sequence[str], second: Sequence[str]) -> list[str]:
        """Those of the second that fail. Their process takes up the first's values, and runs the cleanups."""
        suite, experiments = self._suite, self._experiments
        record = experiments.runner.folder / "apart.json"
        record.unlink(missing_ok=True)
        experiments.run(suite.with_tied(*first), "--depends-only-selected", f"--depends-save={record}")
        tests = [*suite.with_tied(*second), *suite.cleanups_of(first)]
        run = experiments.run(tests, f"--depends-resume={record}", reset=False)
        return [test for test in suite.differing(run) if test in second]
