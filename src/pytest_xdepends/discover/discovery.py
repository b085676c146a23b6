"""The search as a whole:

1. Run the suite serially, for the outcomes that every other run must match.
2. Probe it in the reversed order and in four stripes, and explain what differs.
3. Part dependents from their prerequisites, and run tests that write the same file at the same moment.
4. Probe it again under the rules so far, since one fault can hide another.
5. Run it on several numbers of workers, until three runs in a row match.
"""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from ..core.text import count
from ..record.checks import RecordError
from ..record.format import load
from .clashes import Clashes
from .experiments import TARGET_COST, Experiments, FlakyError
from .known_suite import KnownSuite
from .lost_state import LostState
from .order_causes import OrderCauses
from .proof import PROOFS, Proof
from .subprocess_runner import ExperimentError, RunLog, SubprocessRunner

STRIPES, MOST_ROUNDS = 4, 3
RESERVE = 0.75  # of a serial run, for explaining what an optional probe shows


def run_serially(runner: SubprocessRunner, written: str, workers: int) -> KnownSuite:
    record = runner.folder / "serial.json"
    run = runner.run(None, written, f"--depends-save={record}", *runner.history, reset=False)
    if run.code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise ExperimentError("no tests were selected", run.code)
    if run.code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or run.running or not run.spans:
        raise ExperimentError(
            f"the serial run must get through its tests. It ended like this:\n{run.output[-3000:]}"
        )
    try:
        suite = KnownSuite(run, load(record), written, workers)
    except RecordError as error:
        raise ExperimentError(f"the serial run left no record: {error}") from None
    runner.known_seconds = suite.seconds
    runner.startup_seconds = max(0.0, run.seconds - sum(suite.seconds.values()))
    return suite


class Discovery:
    def __init__(self, experiments: Experiments) -> None:
        self._experiments = experiments
        self._suite = experiments.suite
        self._order_causes = OrderCauses(experiments)
        self._suspects: set[str] = set()  # victims of the last probes, whose new rules may not be enough
        self._has_put_off = False  # some of them, without any explanation of their own

    def run(self) -> Proof:
        experiments = self._experiments
        self._probe()
        lost_state, clashes = LostState(experiments), Clashes(experiments)
        lost_state.try_edges()
        clashes.try_shared_resources()
        self._probe_again()
        proof = Proof(experiments, self._order_causes, clashes, lost_state)
        proof.seek()
        return proof

    def _probe(self) -> None:
        suite, units = self._suite, self._suite.units()
        self._experiments.step("in the reversed order")
        runs = self._run_through(suite.tests[::-1], suite.written)
        for stripe in range(min(STRIPES, len(units))):
            self._experiments.step(f"every fourth test, from number {stripe + 1}")
            runs += self._run_through(suite.sorted(_flat(units[stripe::STRIPES])), suite.written)
        self._explain_all(runs)

    def _probe_again(self) -> None:
        suite = self._suite
        if self._can_afford(2):
            # Between them these two reverse every pair, and run a test's successors without its neighbour,
            # which may be the one that tidies up.
            units, runs = suite.units(), []
            for half in (0, 1):
                self._experiments.step(f"every second test, from number {half + 1}, then the rest reversed")
                runs += self._run_under_rules([*units[half::2], *units[1 - half :: 2][::-1]])
            self._explain_all(runs)
        for _ in range(MOST_ROUNDS):
            units = suite.units()[::-1]
            while units and self._suspects.isdisjoint(units[-1]):
                units.pop()  # what runs after the last suspect cannot affect it
            if not units or not (self._has_put_off or self._can_afford(len(_flat(units)) / len(suite.tests))):
                return
            self._experiments.step("in the reversed order, under the rules so far")
            self._explain_all(self._run_under_rules(units))

    def _can_afford(self, cost: float) -> bool:
        return self._experiments.cost + cost + RESERVE + PROOFS <= TARGET_COST

    def _run_under_rules(self, units: list[list[str]]) -> list[RunLog]:
        """Known spoilers go last, or their rules would draw the victims ahead of any other spoiler."""
        units = sorted(units, key=lambda unit: not self._suite.spoilers.isdisjoint(unit))
        return self._run_through(_flat(units), self._suite.rules)

    def _run_through(self, tests: Sequence[str], rules: str) -> list[RunLog]:
        """After a test that hangs or kills its process, the rest get another."""
        runs = [self._experiments.runner.run(tests, rules)]
        while runs[-1].running and (rest := [test for test in tests if test not in runs[-1].spans]):
            if rest == tests:  # a prerequisite that is pulled in would stop them again
                break
            tests = rest
            runs.append(self._experiments.runner.run(tests, rules))
        return runs

    def _explain_all(self, runs: Sequence[RunLog]) -> None:
        suite = self._suite
        before = self._victims(runs)
        victims = suite.sorted(before)
        if victims:
            self._experiments.step(f"explaining {count(len(victims), 'failure')}")
        protection = {victim: suite.protection(victim) for victim in victims}
        self._has_put_off = False
        while victims and not self._experiments.is_spent:
            victim, *victims = victims
            try:
                explained = self._order_causes.explain(victim, before[victim], victims)
            except FlakyError:
                suite.flaky.append(victim)
                continue
            victims = [test for test in victims if test not in explained]
            # Where a file is now in order, the next probe shows which of its victims still fail.
            waiting = [test for test in victims if suite.protection(test) == protection[test]]
            self._has_put_off |= len(waiting) < len(victims)
            victims = waiting
        self._suspects = set(before) - suite.left_out

    def _victims(self, runs: Sequence[RunLog]) -> dict[str, list[str]]:
        """Each with the tests that ran before it; the fewest, if it failed more than once."""
        suite = self._suite
        found: dict[str, list[str]] = {}
        for run in runs:
            order = [test for test in run.order if test in suite.position]
            for test in set(suite.differing(run)).intersection(order):
                before = order[: order.index(test)]
                # A stripe can lack a test that this one is known to need, which is no news.
                had_its_needs = set(suite.with_needs(test)) <= {*before, test}
                if had_its_needs and (test not in found or len(before) < len(found[test])):
                    found[test] = before
        return found


def _flat(units: Sequence[Sequence[str]]) -> list[str]:
    return [test for unit in units for test in unit]
