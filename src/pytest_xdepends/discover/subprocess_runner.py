"""Running one experiment: a pytest process of its own, which is ended if a test in it hangs."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest

from ..options import OUTPUTS
from . import probe

PASSED, SKIPPED, FAILED, HUNG = "passed", "skipped", "failed", "hung"
LONGEST_SILENCE = 3600.0  # seconds, while nothing is known of the tests; and for the reset command
LEAST_SILENCE, SLOWER = 5.0, 5.0  # later: this many seconds, plus this many times the test's own time
GRACE = 3.0  # seconds for cleanups, after a process has been told to stop


class ExperimentError(Exception):
    """No experiment can be run. The message says why."""

    def __init__(self, message: str, code: int = pytest.ExitCode.USAGE_ERROR) -> None:
        super().__init__(message)
        self.code = code


class Span(NamedTuple):
    start: float
    end: float
    worker: str


class RunLog:
    """What an experiment's log says."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        self.spans: dict[str, Span] = {}  # in the order of the starts
        self.running: set[str] = set()
        self.touched: dict[str, Mapping[str, int]] = {}  # by test: files and ports, and how it used them
        self.teardown_errors: set[str] = set()
        self.code: int | None = None
        self.output = ""
        self.seconds = 0.0

    @property
    def order(self) -> list[str]:
        return list(self.spans)

    def read(self, line: str) -> None:
        match json.loads(line):
            case ["start", test, worker, at]:
                self.spans[test] = Span(at, at, worker)
                self.running.add(test)
            case ["end", test, touched, at]:
                self.spans[test] = self.spans[test]._replace(end=at)
                self.running.discard(test)
                self.touched[test] = touched
            case ["report", test, "teardown", "failed", _]:
                self.teardown_errors.add(test)
            case ["report", test, when, outcome, _] if when == "setup" or outcome != PASSED:
                # A new attempt starts clean, and within one the first bad report counts.
                if when == "setup" or self.outcomes.get(test) == PASSED:
                    self.outcomes[test] = outcome


class SubprocessRunner:
    def __init__(self, config: pytest.Config, folder: Path, reset: str) -> None:
        self.folder = folder
        self._has_cache = config.pluginmanager.has_plugin("cacheprovider")
        self.history = self._cache_in(folder)  # the options for runs that share their durations
        self.tests_run = 0
        self.known_seconds: Mapping[str, float] | None = None  # of the serial run, once there has been one
        self.startup_seconds = 0.0
        self.root = config.rootpath
        self.shuffles = bool(config.getoption("randomly_reorganize", False))
        self.reset_command = reset
        self._directory = config.invocation_params.dir
        self._typed = [
            argument
            for argument in map(str, config.invocation_params.args)
            if argument != "--depends-discover"
        ]
        self._numbers = count()

    def run(self, tests: Sequence[str] | None, rules: str, *options: str, reset: bool = True) -> RunLog:
        """`tests` None runs the user's selection, and `rules` is the text of the rules file."""
        if reset:
            self.reset()
        with self._started(tests, rules, options, None) as experiment:
            return self._finish(experiment)

    def run_together(self, one: Sequence[str], other: Sequence[str], rules: str) -> tuple[RunLog, RunLog]:
        """Two processes, whose last tests start at the same moment."""
        self.reset()
        meeting = [str(self.folder / f"meeting{next(self._numbers)}") for _ in range(2)]
        with ExitStack() as stack:
            first = stack.enter_context(self._started(one, rules, (), meeting))
            second = stack.enter_context(self._started(other, rules, (), meeting[::-1]))
            return self._finish(first), self._finish(second)

    def reset(self) -> None:
        if not self.reset_command:
            return
        try:
            done = subprocess.run(
                self.reset_command,
                shell=True,
                cwd=self._directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=LONGEST_SILENCE,
            )
        except subprocess.TimeoutExpired:
            raise ExperimentError(f"--depends-reset: {self.reset_command!r} did not end") from None
        if done.returncode:
            said = (done.stdout + done.stderr).decode(errors="replace").strip()[-1000:]
            raise ExperimentError(
                f"--depends-reset: {self.reset_command!r} exited with {done.returncode}. {said}"
            )

    def _cache_in(self, folder: Path) -> list[str]:
        """The user's cache must not learn of failures that an experiment has caused."""
        if not self._has_cache:
            return []
        return [f"-ocache_dir={folder / 'cache'}"]

    @contextmanager
    def _started(
        self, tests: Sequence[str] | None, rules: str, options: Sequence[str], meeting: list[str] | None
    ) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
        home = self.folder / str(next(self._numbers))
        home.mkdir()
        (home / "log").touch()
        (home / "rules").write_text(rules, "utf-8", "backslashreplace")
        orders = probe.Orders(
            str(home / "log"), None if tests is None else list(tests), meeting, self.known_seconds is None
        )
        (home / "orders").write_text(json.dumps(orders), "utf-8")
        # Of an option that is given twice, the later counts. So these come after the user's.
        own = [
            f"-p{probe.__name__}",
            "-n0",
            f"--basetemp={home / 'tmp'}",
            f"--depends-rules-file={home / 'rules'}",
        ]
        own += [
            *self._cache_in(home),
            "-odepends_live=false",
            *(f"-odepends_{kind}=" for kind in OUTPUTS),
        ]
        if "--" in self._typed:
            end = self._typed.index("--")
        else:
            end = len(self._typed)
        command = [sys.executable, "-m", "pytest", *self._typed[:end], *own, *options, *self._typed[end:]]
        with open(home / "output", "wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self._directory,
                env={**os.environ, probe.VARIABLE: str(home / "orders")},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # where there are sessions, so that its workers can be ended with it
            )
        try:
            yield process, home
        finally:
            _end(process)

    def _finish(self, experiment: tuple[subprocess.Popen[bytes], Path]) -> RunLog:
        (process, home), run = experiment, RunLog()
        began = heard = time.monotonic()
        with open(home / "log", encoding="utf-8") as log:
            text = ""
            while run.code is None and time.monotonic() - heard < self._patience(run):
                with suppress(subprocess.TimeoutExpired):
                    run.code = process.wait(0.05)
                *lines, text = (text + log.read()).split("\n")
                for line in lines:
                    run.read(line)
                    heard = time.monotonic()
        run.seconds = time.monotonic() - began
        run.outcomes.update(dict.fromkeys(run.running, HUNG if run.code is None else FAILED))
        run.output = (home / "output").read_text("utf-8", "replace")
        self.tests_run += len(run.spans)
        return run

    def _patience(self, run: RunLog) -> float:
        """How long the log may stay silent. Any test may have to set up the fixtures of the slowest."""
        if self.known_seconds is None:
            return LONGEST_SILENCE
        slowest = max(self.known_seconds.values(), default=0.0)
        if run.running:
            waiting = 0.0
        else:
            waiting = probe.PATIENCE + SLOWER * self.startup_seconds
        return LEAST_SILENCE + SLOWER * slowest + waiting


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    process.terminate()
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(GRACE)
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
