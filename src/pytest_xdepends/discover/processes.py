"""Running one experiment: pytest processes of its own, which are ended if a test in them hangs."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..notices import WaitNotices
from ..options import OUTPUTS
from ..processes.launcher import start_pytest
from ..processes.owner import Owner
from ..processes.waiting import CutShort, Limit, wait_until
from . import meeting, probe

PASSED, SKIPPED, FAILED, HUNG = "passed", "skipped", "failed", "hung"
# How the lanes of an experiment run. Each lane is a process.
IN_TURN, SIDE_BY_SIDE, MEETING, SCHEDULED = "in turn", "side by side", "meeting", "scheduled"
LONGEST_SILENCE = 3600.0  # seconds, while nothing is known of the tests; and for the reset command
LEAST_SILENCE, SLOWER = 5.0, 5.0  # later: this many seconds, plus this many times the slowest test's time
GRACE = 3.0  # seconds for cleanups, after a process has been told to stop


class ExperimentError(Exception):
    """No experiment can be run. The message says why."""

    def __init__(self, message: str, code: int = pytest.ExitCode.USAGE_ERROR) -> None:
        super().__init__(message)
        self.code = code


class Experiment(NamedTuple):
    lanes: Sequence[Sequence[str]] = ()  # none runs the user's selection
    how: str = IN_TURN  # in a meeting, the last tests start together; scheduled lanes keep the plan's edges
    workers: int = 0
    rules: str = ""  # the text of the rules file
    ignored_rules: Sequence[str] = ()
    durations: Sequence[tuple[str, float]] = ()
    whole_suite: bool = False
    only_plan: bool = False
    contested: str = ""  # the file or port that a meeting is about, if that is known


class Span(NamedTuple):
    start: float
    end: float
    process: str


class RunLog:
    """What an experiment's logs say. `raw` is all that it is made from, as JSON data."""

    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw
        self.code: int | None = raw["code"]  # None after a hang
        self.output: str = raw["output"]
        self.seconds: float = raw["seconds"]
        self.processes: int = raw["processes"]
        self.outcomes: dict[str, str] = {}
        self.spans: dict[str, Span] = {}  # in the order of the starts
        self.running: set[str] = set()
        # By test, by wide fixture or "", by file or port.
        self.uses: dict[str, dict[str, dict[str, int]]] = {}
        self.teardown_errors: set[str] = set()
        self.plan: list[Any] = []
        for process, event in raw["events"]:
            self._read(process, event)
        self.outcomes.update(dict.fromkeys(self.running, HUNG if self.code is None else FAILED))

    def _read(self, process: str, event: list[Any]) -> None:
        match event:
            case ["plan", _, plan, _]:
                self.plan = plan
            case ["start", test, _, at]:
                self.spans[test] = Span(at, at, process)
                self.running.add(test)
            case ["end", test, uses, at]:
                self.spans[test] = self.spans[test]._replace(end=at)
                self.running.discard(test)
                self.uses[test] = uses
            case ["report", test, "teardown", "failed", _]:
                self.teardown_errors.add(test)
            case ["report", test, when, outcome, _] if when == "setup" or outcome != PASSED:
                # A new attempt starts clean, and within one the first bad report counts.
                if when == "setup" or self.outcomes.get(test) == PASSED:
                    self.outcomes[test] = outcome

    def failing(self) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome in (FAILED, HUNG)]


Started = tuple["subprocess.Popen[bytes]", Path]


class Processes:
    def __init__(self, config: pytest.Config, owner: Owner, reset: str) -> None:
        self.folder = owner.folder().resolve()
        self._owner = owner  # of what the reset command starts
        self._say_waiting = WaitNotices(config)
        self.root = config.rootpath
        self.reset_command = reset
        self.slowest: float | None = None  # of the tests, once that is known
        self.startup_seconds = 0.0
        self._has_cache = config.pluginmanager.has_plugin("cacheprovider")
        self._mode = "load" if config.option.dist == "no" else config.option.dist
        self._directory = config.invocation_params.dir
        self._config = config
        self._numbers = count()

    def run(self, experiment: Experiment) -> RunLog:
        if not experiment.only_plan:
            self.reset()
        began = time.monotonic()
        codes, homes = [], []
        for batch in self._batches(experiment):
            with ExitStack() as stack:
                started = [stack.enter_context(self._started(experiment, one)) for one in batch]
                codes += [self._wait(*one) for one in started]
                homes += [home for _, home in started]
        logs = [log for home in homes for log in home.glob("*.log")]
        raw = {
            "code": None if None in codes else max(code for code in codes if code is not None),
            "output": "".join((home / "output").read_text("utf-8", "replace")[-3000:] for home in homes),
            "seconds": time.monotonic() - began,
            "processes": len(logs),
            "events": sorted(_events(logs), key=lambda pair: pair[1][-1]),
        }
        return RunLog(raw)

    def _batches(self, experiment: Experiment) -> list[list[probe.Orders]]:
        """The orders for each process. Those of one batch run at the same time."""
        lanes = experiment.lanes
        orders = probe.Orders(
            folder="",
            whole_suite=experiment.whole_suite,
            ignored_rules=experiment.ignored_rules,
            only_plan=experiment.only_plan,
            mode=self._mode,
        )
        if not lanes:
            return [[orders]]
        if experiment.how == SCHEDULED:
            return [[orders._replace(tests=[test for lane in lanes for test in lane], lanes=lanes)]]
        if experiment.how == MEETING:
            one, other = (str(self.folder / f"meeting{next(self._numbers)}") for _ in range(2))
            orders = orders._replace(contested=experiment.contested)
            first = orders._replace(tests=lanes[0], meeting=[one, other])
            second = orders._replace(tests=lanes[1], meeting=[other, one])
            return [[first, second]]
        if experiment.how == SIDE_BY_SIDE:
            return [[orders._replace(tests=lane) for lane in lanes]]
        return [[orders._replace(tests=lane)] for lane in lanes]

    def reset(self) -> None:
        if not self.reset_command:
            return
        output = self.folder / "reset"
        with output.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = self._owner.start(self.reset_command, shell=True, cwd=self._directory, **streams)
        limit = Limit(f"--depends-reset: {self.reset_command!r}", self._say_waiting, timeout=LONGEST_SILENCE)
        limit.process = process.pid
        try:
            wait_until(lambda: process.poll() is not None, limit)
        except CutShort as error:
            raise ExperimentError(str(error)) from None
        if process.returncode:
            said = output.read_text("utf-8", "replace").strip()[-1000:]
            raise ExperimentError(
                f"--depends-reset: {self.reset_command!r} exited with {process.returncode}. {said}"
            )

    def _options(self, experiment: Experiment, home: Path) -> list[str]:
        """Of an option that is given twice, the later counts. So these come after the user's."""
        (home / "rules").write_text(experiment.rules, "utf-8", "backslashreplace")
        options = [f"-p{probe.__name__}", f"-n{experiment.workers}", f"--basetemp={home / 'tmp'}"]
        options += [f"--depends-rules-file={home / 'rules'}", "-odepends_live=false", "-odepends_retry="]
        options += [f"-odepends_{kind}=" for kind in OUTPUTS]
        if self._has_cache:  # the user's must not learn of failures that an experiment has caused
            options.append(f"-ocache_dir={home / 'cache'}")
            history = home / "cache" / "v" / "xdepends" / "durations"
            history.parent.mkdir(parents=True)
            history.write_text(json.dumps({"version": 1, "seconds": dict(experiment.durations)}), "utf-8")
        if experiment.how == SCHEDULED:  # lanes part tests that may share state, which is their purpose
            options.append("-Wignore::pytest_xdepends.DependsWarning")
        if experiment.only_plan:
            options += ["--collect-only", "-qqq"]
        return options

    @contextmanager
    def _started(self, experiment: Experiment, orders: probe.Orders) -> Iterator[Started]:
        home = self.folder / str(next(self._numbers))
        home.mkdir()
        (home / "orders").write_text(json.dumps(orders._replace(folder=str(home))), "utf-8")
        with Owner(grace=GRACE) as owner:
            options, variables = self._options(experiment, home), {probe.VARIABLE: str(home / "orders")}
            yield start_pytest(self._config, owner, options, home / "output", variables=variables), home

    def _wait(self, process: subprocess.Popen[bytes], home: Path) -> int | None:
        """Its exit code, or None if its logs have stayed silent for too long."""
        heard, size = time.monotonic(), 0
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
            logs = list(home.glob("*.log"))
            new_size = sum(log.stat().st_size for log in logs)
            if new_size != size:
                size = new_size
                heard = time.monotonic()
            silence = time.monotonic() - heard
            if silence > LEAST_SILENCE and silence > self._patience(logs):
                return None

    def _patience(self, logs: Iterable[Path]) -> float:
        """Any test may have to set up the fixtures of the slowest."""
        if self.slowest is None:
            return LONGEST_SILENCE
        kinds = [event[0] for _, event in _events(logs)]
        waiting = 0.0
        if kinds.count("start") == kinds.count("end"):
            waiting = meeting.PATIENCE + SLOWER * self.startup_seconds
        return LEAST_SILENCE + SLOWER * self.slowest + waiting


def _events(logs: Iterable[Path]) -> Iterator[tuple[str, list[Any]]]:
    for log in logs:
        *lines, _ = log.read_text("utf-8").split("\n")  # the last may be half written
        yield from ((f"{log.parent.name}/{log.stem}", json.loads(line)) for line in lines)
