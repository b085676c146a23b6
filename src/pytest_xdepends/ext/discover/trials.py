"""Running trials on a suite under its present rules, and the log of what they have shown.

The trials of a search that has not ended are kept in a journal, which holds no output. The same command then
takes their results from there, as long as no source file has changed.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ...graph.text import count
from ...processes.owner import Owner
from ...settings import Settings
from .file_watch import APPENDS, CONNECTS, READS, WRITES
from .processes import Event, Processes, Trial, TrialError
from .suite import Suite, file_of, flat

PASSED, FAILED = "passed", "failed"
LONGEST_QUIET = 8.0  # seconds without a line of output


class FlakyError(Exception):
    """The same trial has given two outcomes."""


class OutOfTimeError(Exception):
    """The budget is spent."""


class Span(NamedTuple):
    """Where and when a test has run."""

    start: float
    end: float
    process: str


class Log:
    """What the events of one trial say. A test that hangs or kills its process has failed."""

    def __init__(self, trial: Trial, events: list[Event], seconds: float, output: str = "") -> None:
        self.trial = trial
        self.seconds = seconds
        self.output = output
        self.code: int | None = None  # of the last process that has ended properly
        self.has_hung = False
        self.outcomes: dict[str, str] = {}
        self.spans: dict[str, Span] = {}  # in the order of the starts
        self.unended: set[str] = set()
        self.uses: dict[str, dict[str, dict[str, int]]] = {}  # by test, by wide fixture or "", by resource
        self.session_seconds: dict[str, float] = {}  # the part of each test that session fixtures took
        # By test and variable: its hashes before and after.
        self.changes: dict[str, dict[str, list[int]]] = {}
        self.plan: list[Any] = []
        for event in events:
            self._read(event)
        self.outcomes.update(dict.fromkeys(self.unended, FAILED))

    def _read(self, event: Event) -> None:
        """Update the log with one event of a trial's process."""
        match event:
            case [_, "plan", _, plan, _]:
                self.plan = plan
            case [_, "exit", _, code, _]:
                self.code = code
            case [_, "hung", *_]:
                self.has_hung = True
            case [process, "start", test, at]:
                self.spans[test] = Span(at, at, process)
                self.unended.add(test)
            case [_, "end", test, uses, session_seconds, at]:
                self.spans[test] = self.spans[test]._replace(end=at)
                self.unended.discard(test)
                self.uses[test], self.session_seconds[test] = uses, session_seconds
            case [_, "changed", test, changes, _] if changes:
                self.changes[test] = changes
            case [_, "report", test, when, outcome, _]:
                # A new attempt starts clean, and within one a failure counts.
                if when == "setup" or outcome == FAILED or self.outcomes.get(test) == PASSED:
                    self.outcomes[test] = outcome


class Trials:
    """Runs trials under the present rules, within the budget, and remembers their results."""

    def __init__(self, config: pytest.Config, settings: Settings, owner: Owner, rules: str) -> None:
        self.processes = Processes(config, owner, settings.reset, self._keep_talking)
        self.root = config.rootpath
        self.rules = rules  # the text of the rules file
        self.expected: dict[str, str] = {}  # the serial outcomes; any other test is expected not to fail
        self.seconds: dict[str, float] = {}  # without session fixtures
        self.changes: dict[str, dict[str, list[int]]] = {}  # in the serial run
        self.uses: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)  # by resource, test and fixture
        self.tests_run = self.trials_run = 0
        self.has_selection = config.args_source is config.ArgsSource.ARGS or bool(
            config.option.keyword or config.option.markexpr
        )
        self._shuffles = bool(config.getoption("randomly_reorganize", False))
        self._budget = settings.budget
        self._began = self._last_said = time.monotonic()
        self._suites: dict[tuple[str, bool], Suite] = {}
        self._journal: Path | None = None
        self._journaled: dict[str, Any] = {}

    # The suite

    @property
    def selection(self) -> Suite:
        return self.suite_under(self.rules)

    def suite_under(self, rules: str, *, whole: bool = False) -> Suite:
        """Return the suite as it is planned under these rules."""
        whole = whole and self.has_selection
        if (rules, whole) not in self._suites:
            log = self.run(Trial(rules=rules, only_plan=True, whole_suite=whole))
            if log.code == pytest.ExitCode.NO_TESTS_COLLECTED:
                raise TrialError("no tests were selected", log.code)
            if not log.plan or not log.plan[0]:
                raise TrialError(f"the tests must be collected. That ended like this:\n{log.output}")
            self._suites[rules, whole] = Suite(log.plan)
        return self._suites[rules, whole]

    # Running

    def open_journal(self, path: Path) -> int:
        """Read the journal of an earlier search, write to it from now on, and return its number of trials."""
        self._journal = path
        with suppress(OSError):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a kill may have cut it
                    self._journaled.update(json.loads(line))
        return len(self._journaled)

    def run(self, trial: Trial, *, is_journaled: bool = False) -> Log:
        """Run a trial and return its log. A journaled one that has passed before is not run again."""
        if self.has_selection and any(test not in self.selection.position for test in flat(trial.lanes)):
            trial = trial._replace(whole_suite=True)
        essentials = trial if trial.workers else trial._replace(rules="")  # the lanes say it all
        key = sha256(json.dumps(essentials._replace(durations=())).encode()).hexdigest()
        if is_journaled and key in self._journaled:
            log = Log(trial, *self._journaled.pop(key))
        else:
            began = time.monotonic()
            if self._budget is not None and began - self._began > self._budget:
                raise OutOfTimeError
            events, output = self.processes.run(trial)
            log = Log(trial, events, time.monotonic() - began, output)
            if is_journaled and log.code in (0, 1) and not (self.expected and self.wrong(log)):
                self._write_journal({key: [events, log.seconds]})
        self._learn(log)
        return log

    def _write_journal(self, entry: object) -> None:
        """Append an entry to the journal, from which an interrupted search goes on."""
        if self._journal:
            with suppress(OSError):  # a search can do without it
                self._journal.parent.mkdir(parents=True, exist_ok=True)
                self._journal.touch(0o600)
                with self._journal.open("a", encoding="ascii") as file:
                    file.write(f"\n{json.dumps(entry)}")

    def _learn(self, log: Log) -> None:
        """Add what a trial has shown of times, changes and resources to what is known."""
        self.tests_run += len(log.spans)
        self.trials_run += bool(log.spans)
        self.changes.update(log.changes)
        for test, by_fixture in log.uses.items():
            start, end, _ = log.spans[test]
            if not log.trial.pauses:
                self.seconds.setdefault(test, max(0.0, end - start - log.session_seconds[test]))
            for fixture, uses in by_fixture.items():
                for resource, use in uses.items():
                    if f"{os.sep}xdepends-" not in resource:  # a trial's own temporary folder
                        own = self.uses[resource]
                        own[test, fixture] = own.get((test, fixture), 0) | use

    def wrong(self, log: Log) -> list[str]:
        """Return the tests whose outcome is not the expected one."""
        return [test for test, outcome in log.outcomes.items() if self.is_wrong(test, outcome)]

    def is_wrong(self, test: str, outcome: str) -> bool:
        if self.expected.get(test, FAILED) == FAILED:
            return outcome == FAILED
        return outcome != self.expected[test]

    # Files, ports and servers

    def users(self, suite: Suite) -> dict[str, dict[str, int]]:
        """Return, by resource and test, what is done to it by the test or its fixtures.

        What lies in a folder that some test removes counts as that folder.
        """
        written = {name for name, own in self.uses.items() if any(use & WRITES for use in own.values())}
        found: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for resource, own in self.uses.items():
            name = next((str(one) for one in Path(resource).parents[::-1] if str(one) in written), resource)
            for (test, fixture), use in own.items():
                definition = suite.fixtures.get(test, {}).get(fixture)
                if test not in suite.position or (definition and definition.scope == "shared"):
                    continue
                tests = suite.users[fixture] if definition else [test]
                if definition and definition.scope in ("class", "module"):
                    tests = [
                        other for other in suite.members[file_of(test)] if fixture in suite.fixtures[other]
                    ]
                for other in tests:
                    found[name][other] |= use
        for users in found.values():
            is_read = any(use & READS for use in users.values())
            for test, use in users.items():  # a log that nobody reads does no harm
                users[test] = use | WRITES if use & APPENDS and is_read else use
        return {
            name: own for name, own in found.items() if any(use & (WRITES | CONNECTS) for use in own.values())
        }

    # Telling the user

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def say(self, line: str) -> None:
        """Print in ASCII, which any terminal can show."""
        print(line.encode("ascii", "backslashreplace").decode(), flush=True)
        self._last_said = time.monotonic()

    def step(self, title: str) -> None:
        self.say(f"[{as_time(self.elapsed):>6}] {title}")

    def _keep_talking(self) -> None:
        if time.monotonic() - self._last_said > LONGEST_QUIET:
            self.step(f"still running, after {count(self.trials_run, 'trial')}")

    def bill(self) -> str:
        tests, trials = count(self.tests_run, "test"), count(self.trials_run, "trial")
        return f"{tests} in {trials} and {as_time(self.elapsed)}"

    def command(self, *lanes: Sequence[str], workers: int = 0) -> str:
        """Return what the user can type to run these lanes one after the other."""
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        unshuffled = ["-p", "no:randomly"] if self._shuffles else []
        members = self.selection.members
        commands = []
        for lane in lanes:
            whole = {
                file for file in set(map(file_of, lane)) if members[file] and set(members[file]) <= set(lane)
            }
            names = dict.fromkeys(file_of(test) if file_of(test) in whole else test for test in lane)
            commands.append(join(["pytest", *unshuffled, f"-n{workers}", *names]))
        return " && ".join(commands)


def as_time(seconds: float) -> str:
    """Return seconds as text, in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.1f}s"
    if seconds < 6000:
        return f"{seconds / 60:.0f}min"
    return f"{seconds / 3600:.1f}h"
