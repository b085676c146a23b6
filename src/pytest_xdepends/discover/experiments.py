"""Small experiments on a suite whose serial outcomes are known, and telling the user what they have shown."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Sequence

from .known_suite import KnownSuite
from .rules_file import Finding
from .subprocess_runner import HUNG, RunLog, SubprocessRunner

# Costs are in serial runs' worth of tests.
TARGET_COST = 10  # optional probes are left out to stay below it
MOST_COST, FEW_TESTS = 25, 500  # it gives up beyond both that cost and this many tests
MOST_REPEATS = 4  # of an experiment that a rule rests on
REPEATS_SHARE, REPEATS_TESTS = 0.2, 6  # which may take this part of a run, or else this many tests


def say(line: str) -> None:
    """In ASCII, which any terminal can show."""
    print(line.encode("ascii", "backslashreplace").decode(), flush=True)


class FlakyError(Exception):
    """The same experiment has given two outcomes."""


class Experiments:
    def __init__(self, runner: SubprocessRunner, suite: KnownSuite) -> None:
        self.runner = runner
        self.suite = suite
        self._was_fine: dict[tuple[str, ...], bool] = {}
        self._times: Counter[tuple[str, ...]] = Counter()

    @property
    def cost(self) -> float:
        return self.runner.tests_run / len(self.suite.tests)

    @property
    def is_spent(self) -> bool:
        return self.cost > MOST_COST and self.runner.tests_run > FEW_TESTS

    def step(self, title: str) -> None:
        say(f"[{self.cost:4.1f} runs] {title}")

    def run(self, tests: Sequence[str], *options: str, reset: bool = True) -> RunLog:
        """Under the user's rules alone, since ours would put right the very order that is being tried."""
        return self.runner.run(tests, self.suite.written, *options, reset=reset)

    def is_fine(self, tests: Sequence[str], *, times: int = 1) -> bool:
        """Whether the last of these tests has its serial outcome. Earlier tries count towards `times`."""
        order, last = tuple(tests), tests[-1]
        while self._times[order] < times:
            run = self.run(tests)
            while last not in run.outcomes and run.running.intersection(tests):
                # A test that hangs or dies on the way says nothing about the last one.
                tests = [test for test in tests if test not in run.running]
                run = self.run(tests)
            is_fine = last in run.outcomes and last not in self.suite.differing(run)
            if self._was_fine.setdefault(order, is_fine) != is_fine:
                raise FlakyError
            # Each hang costs a whole timeout, and few are chance.
            self._times[order] += MOST_REPEATS if run.outcomes.get(last) == HUNG else 1
        return self._was_fine[order]

    def confirm(self, *orders: Sequence[str]) -> None:
        """Chance could fake a result, but hardly several times. Small experiments are repeated most."""
        allowance = max(REPEATS_TESTS, int(REPEATS_SHARE * len(self.suite.tests)))
        for tests in orders:
            self.is_fine(tests, times=max(1, min(MOST_REPEATS, allowance // len(tests))))

    def harmless_to(self, victim: str) -> set[str]:
        """The tests after which it has been fine."""
        orders = (order for order, is_fine in self._was_fine.items() if is_fine and order[-1] == victim)
        return {test for order in orders for test in order}

    def note(self, rules: Sequence[str], evidence: str, *commands: str) -> None:
        command = " && ".join(filter(None, [self.runner.reset_command, *commands]))
        if finding := self.suite.add(Finding(rules, evidence, command)):
            say(f"  {evidence}")
            for rule in finding.rules:
                say(f"    {rule}")

    def command(self, tests: Sequence[str], *options: str, workers: int = 0) -> str:
        """What the user can type to repeat an experiment."""
        unshuffled = ["-p", "no:randomly"] if self.runner.shuffles else []
        words = ["pytest", "--depends-rules-file=none", *unshuffled, f"-n{workers}", *options, *tests]
        if os.name == "nt":
            return subprocess.list2cmdline(words)
        return shlex.join(words)
