"""Running experiments on a suite under its present rules, and what they cost.

What stays true: each process of an experiment runs the serial order with gaps, as a worker would, unless a
caller asks for another order.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

import pytest

from ..core.text import count
from ..processes.owner import FOLDER
from .file_watch import APPENDS, MAKES_FOLDER, READS, WRITES
from .journal import Journal
from .processes import (
    FAILED,
    HUNG,
    IN_TURN,
    MEETING,
    SCHEDULED,
    Experiment,
    ExperimentError,
    Processes,
    RunLog,
)
from .suite import Suite

Lanes = Sequence[Sequence[str]]
User = tuple[str, str]  # of a file or port: a test and "", or a test and the wide fixture that it has set up


def say(line: str) -> None:
    """In ASCII, which any terminal can show."""
    print(line.encode("ascii", "backslashreplace").decode(), flush=True)


class FlakyError(Exception):
    """The same experiment has given two outcomes."""


class OutOfTimeError(Exception):
    """The budget is spent."""


class Experiments:
    def __init__(self, config: pytest.Config, processes: Processes, rules: str, budget: float | None) -> None:
        self.processes = processes
        self.rules = rules  # the text of the rules file
        self.ignored_rules: list[str] = []
        self.journal: Journal | None = None
        self.tests_run = self.processes_started = 0
        self.seconds_replayed = 0.0
        self.expected: dict[str, str] = {}  # the serial outcomes; any other test is expected not to fail
        self.seconds: dict[str, float] = {}
        self.uses: dict[str, dict[User, int]] = defaultdict(dict)  # by file or port
        self.has_selection = config.args_source is config.ArgsSource.ARGS or bool(
            config.option.keyword or config.option.markexpr
        )
        self._shuffles = bool(config.getoption("randomly_reorganize", False))
        self._budget = budget
        self._began = time.monotonic()
        self._suites: dict[object, Suite] = {}
        self._results: dict[object, bool] = {}
        self._times: Counter[object] = Counter()

    # The suite

    @property
    def selection(self) -> Suite:
        return self.suite_under(self.rules)

    @property
    def whole(self) -> Suite:
        return self.suite_under(self.rules, whole=self.has_selection)

    def suite_under(self, rules: str, *, whole: bool = False) -> Suite:
        key = (rules, tuple(self.ignored_rules), whole)
        if key not in self._suites:
            run = self.run(Experiment(only_plan=True, whole_suite=whole), rules=rules)
            if run.code == pytest.ExitCode.NO_TESTS_COLLECTED:
                raise ExperimentError("no tests were selected", run.code)
            if not run.plan or not run.plan[0]:
                raise ExperimentError(f"the tests must be collected. That ended like this:\n{run.output}")
            self._suites[key] = Suite(run.plan)
        return self._suites[key]

    # Running

    def run(self, experiment: Experiment, *, rules: str | None = None) -> RunLog:
        tests = [test for lane in experiment.lanes for test in lane]
        experiment = experiment._replace(
            rules=self.rules if rules is None else rules,
            ignored_rules=[*self.ignored_rules, *experiment.ignored_rules],
        )
        if tests and self.has_selection and not self.selection.position.keys() >= set(tests):
            experiment = experiment._replace(whole_suite=True)
        if self.journal is None:
            run = self._start(experiment)
        else:
            run = self._recall_or_start(experiment, self.journal)
        self._learn(run)
        return run

    def _recall_or_start(self, experiment: Experiment, journal: Journal) -> RunLog:
        key = journal.key(experiment)
        run = journal.get(key)
        if run:
            self.seconds_replayed += run.seconds
            return run
        run = self._start(experiment)
        journal.add(key, run)
        return run

    def _start(self, experiment: Experiment) -> RunLog:
        if self._budget is not None and time.monotonic() - self._began > self._budget:
            raise OutOfTimeError
        return self.processes.run(experiment)

    def _learn(self, run: RunLog) -> None:
        self.tests_run += len(run.spans)
        self.processes_started += run.processes
        for test, by_fixture in run.uses.items():
            self.seconds.setdefault(test, run.spans[test].end - run.spans[test].start)
            for fixture, uses in by_fixture.items():
                for resource, use in uses.items():
                    if not resource.startswith(
                        str(self.processes.folder.parent / FOLDER)
                    ):  # also of an earlier try
                        own = self.uses[resource]
                        own[test, fixture] = own.get((test, fixture), 0) | use

    def wrong(self, run: RunLog) -> list[str]:
        """The tests whose outcome is not the expected one."""
        found = [test for test, outcome in run.outcomes.items() if self._is_wrong(test, outcome)]
        return list(dict.fromkeys([*found, *sorted(run.teardown_errors - self.expected.keys())]))

    def _is_wrong(self, test: str, outcome: str) -> bool:
        if self.expected.get(test, FAILED) in (FAILED, HUNG):
            return outcome in (FAILED, HUNG)
        return outcome != self.expected[test]

    def fails(self, victim: str, lanes: Lanes, how: str = IN_TURN, *, times: int = 1) -> bool:
        """Whether the victim goes wrong. Earlier tries count towards `times`."""
        lanes = [lane for lane in lanes if lane]
        key = (victim, tuple(map(tuple, lanes)), how)
        while self._times[key] < times:
            run = self._run_until(victim, lanes, how)
            has_failed = (
                victim in self.wrong(run) or victim in run.teardown_errors or victim not in run.outcomes
            )
            if self._results.setdefault(key, has_failed) != has_failed and how != MEETING:
                raise FlakyError
            self._results[key] |= has_failed
            self._times[key] += times if run.code is None else 1  # each hang costs a whole timeout
        return self._results[key]

    def _run_until(self, victim: str, lanes: Lanes, how: str) -> RunLog:
        """A test that hangs or dies on the way says nothing about the victim, so it is left out."""
        while True:
            run = self.run(Experiment(lanes, how, workers=1 if how == SCHEDULED else 0))
            if victim in run.outcomes or run.running.isdisjoint(test for lane in lanes for test in lane):
                return run
            lanes = lanes_without(lanes, run.running)

    # Files and ports

    def contested(self) -> dict[str, dict[User, int]]:
        """Those that one user may change for another, the ones with the fewest users first."""
        found = {name: users for name, users in self.uses.items() if _is_contested(users)}
        return dict(sorted(found.items(), key=lambda item: (_is_folder(item[1]), len(item[1]), item[0])))

    def common_resources(self, one: Sequence[str], other: Sequence[str]) -> list[str]:
        """What some of these tests, or their fixtures, contest with some of those."""

        def uses(tests: Sequence[str], users: dict[User, int]) -> bool:
            fixtures = {name for test in tests for name in self.selection.fixtures.get(test, ())}
            if any(fixture in fixtures for _, fixture in users):
                return True
            return any(test in tests for test, fixture in users if not fixture)

        return [name for name, users in self.contested().items() if uses(one, users) and uses(other, users)]

    # Telling the user

    @property
    def cost(self) -> float:
        """In runs of the selection."""
        return self.tests_run / len(self.selection.tests)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began + self.seconds_replayed

    def step(self, title: str) -> None:
        say(f"[{as_time(self.elapsed):>7}, {self.cost:4.1f} runs] {title}")

    def bill(self) -> str:
        processes = "1 process" if self.processes_started == 1 else f"{self.processes_started} processes"
        return f"{count(self.tests_run, 'test')} in {processes} and {as_time(self.elapsed)}"

    def command(self, tests: Sequence[str], *options: str) -> str:
        """What the user can type to repeat an experiment."""
        unshuffled = ["-p", "no:randomly"] if self._shuffles else []
        words = ["pytest", *unshuffled, *(options or ["-n0"]), *tests]
        if os.name == "nt":
            return subprocess.list2cmdline(words)
        return shlex.join(words)


def lanes_without(lanes: Lanes, tests: Container[str]) -> list[list[str]]:
    rests = [[test for test in lane if test not in tests] for lane in lanes]
    return [rest for rest in rests if rest]


def _is_contested(users: dict[User, int]) -> bool:
    """Users that only read do no harm, nor do those that only append, as to a log."""
    uses = list(users.values())
    has_several = len(uses) > 1 or any(fixture for _, fixture in users)  # each worker has its own instance
    is_read_and_grown = any(use & READS for use in uses) and any(use & APPENDS for use in uses)
    return has_several and (any(use & (WRITES | MAKES_FOLDER) for use in uses) or is_read_and_grown)


def _is_folder(users: dict[User, int]) -> bool:
    return any(use & MAKES_FOLDER for use in users.values())


def as_time(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f}s"
    if seconds < 6000:
        return f"{seconds / 60:.0f}min"
    return f"{seconds / 3600:.1f}h"
