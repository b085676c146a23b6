"""Running one trial: a pytest process for each of its *lanes*, which is ended if a test in it hangs.

A process is forked from a template where that is safe (see probe.py), and started anew otherwise.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ...notices import WaitNotices
from ...options import OUTPUTS
from ...processes import guard
from ...processes.launcher import start_pytest
from ...processes.owner import Owner
from ...processes.waiting import CutShort, Limit, wait_until

VARIABLE = "XDEPENDS_TRIAL"  # the folder that has the `Orders`, as JSON
CALL, TEARDOWN = "call", "teardown"
LONGEST_SILENCE = 3600.0  # seconds, while nothing is known of the tests; and for the reset command
LEAST_SILENCE, SLOWER = 5.0, 5.0  # later: this many seconds, plus this many times the slowest test's time
GRACE = 3.0  # seconds for cleanups, after a process has been told to stop
Event = list[Any]  # the name of its process, and then a line of that one's log


class Pause(NamedTuple):
    """Where a process waits until the folder `go` is made."""

    test: str
    point: str = CALL  # before its call, before its teardown, or else before its second use of this resource
    delay: float = 0.0  # seconds that it waits longer


class Orders(NamedTuple):
    """What one process of a trial is to do."""

    tests: Sequence[str] | None = None  # None runs the user's selection
    pause: Sequence[Any] = ()
    whole_suite: bool = False  # collect it, whatever the user has selected
    only_plan: bool = False
    is_template: bool = False
    takes_snapshots: bool = False


class TrialError(Exception):
    """No trial can be run. The message says why."""

    def __init__(self, message: str, code: int = pytest.ExitCode.USAGE_ERROR) -> None:
        super().__init__(message)
        self.code = code


class Trial(NamedTuple):
    """One run of some tests, in given processes and orders."""

    lanes: Sequence[Sequence[str]] = ()  # the tests of each process; none runs the user's selection
    at_once: int = 1  # lanes
    # One for each of the first lanes. The next lane starts meanwhile, and all go on when no other is running.
    pauses: Sequence[Pause] = ()
    workers: int = 0
    rules: str = ""  # the text of the rules file
    durations: Sequence[tuple[str, float]] = ()
    whole_suite: bool = False
    only_plan: bool = False
    is_fresh: bool = False  # it may not be forked


class Child:
    """One process of a trial, with its workers if it has any."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events: list[Event] = []
        self.owner = Owner(grace=GRACE)
        self.process: subprocess.Popen[bytes] | None = None  # unless it is forked
        self.heard = time.monotonic()
        self.is_paused = False
        self._fork = 0
        self._read: dict[Path, int] = {}  # bytes of each log

    def has_ended(self) -> bool:
        """Read what it has logged, and return whether that is all."""
        if self.process:
            has_ended = self.process.poll() is not None
        else:
            has_ended = bool(self._fork) and not guard.status_of(self._fork)
        for log in self.folder.glob("*.log"):
            with log.open("rb") as file:
                file.seek(self._read.setdefault(log, 0))
                *lines, _ = file.read().split(b"\n")  # the last may be half written
            for line in lines:
                self._read[log] += len(line) + 1
                self._take([f"{self.folder.name}/{log.stem}", *json.loads(line)])
        return has_ended

    def _take(self, event: Event) -> None:
        """Store an event from the process's log."""
        self.events.append(event)
        self.heard = time.monotonic()
        if event[1] == "forked":
            self._fork = event[3]
        elif event[1] == "paused":
            self.is_paused = True

    def release(self) -> None:
        (self.folder / "go").mkdir()
        self.is_paused = False
        self.heard = time.monotonic()

    def end(self) -> None:
        """End it and all that it has started."""
        if self._fork and sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._fork, signal.SIGTERM)
                guard.end_all([-self._fork], [], GRACE)
        self.owner.end()
        guard.remove(str(self.folder / "cache"))
        for temporary in self.folder.glob("pytest-of-*"):
            guard.remove(str(temporary))


class Processes:
    """Starts or forks the processes of a trial, and waits for them."""

    def __init__(self, config: pytest.Config, owner: Owner, reset: str, tick: Callable[[], None]) -> None:
        """`tick` is called all the time while a trial runs."""
        self.folder = owner.folder().resolve()
        self.reset_command = reset
        self.slowest: float | None = None  # of the tests, once that is known
        self.startup_seconds = 1.0  # of a new process
        self.may_fork = guard.HAS_PROC
        self._config = config
        self._owner = owner  # of what the reset command starts
        self._tick = tick
        self._numbers = count()
        # By whether it has the whole suite; with its pipe.
        self._templates: dict[bool, tuple[Child, int]] = {}

    def close(self) -> None:
        for template, pipe in self._templates.values():
            os.close(pipe)
            template.end()

    def run(self, trial: Trial) -> tuple[list[Event], str]:
        """Return the events by their times, and the end of the output."""
        if not trial.only_plan:
            self.reset()
        orders = Orders(whole_suite=trial.whole_suite, only_plan=trial.only_plan)
        todo = deque(orders._replace(tests=lane) for lane in trial.lanes)
        for number, pause in enumerate(trial.pauses):
            todo[number] = todo[number]._replace(pause=pause)
        if not todo:
            todo.append(orders._replace(takes_snapshots=not trial.workers))
        running: list[Child] = []
        ended: list[Child] = []
        try:
            while todo or running:
                if todo and sum(not child.is_paused for child in running) < trial.at_once:
                    running.append(self._start(trial, todo.popleft()))
                    continue
                time.sleep(0.02 if trial.workers else 0.002)
                self._tick()
                for child in list(filter(self._is_over, running)):
                    child.end()
                    running.remove(child)
                    ended.append(child)
                if not todo and all(map(self._is_waiting, running)):
                    for child in [child for child in running if child.is_paused]:
                        child.release()
        finally:
            for child in running:
                child.end()
        events = sorted((event for child in ended for event in child.events), key=lambda event: event[-1])
        return events, self._output(ended[-1], trial)

    def _is_over(self, child: Child) -> bool:
        """Return whether a process has ended, or has been silent for so long that it counts as hung."""
        if child.has_ended():
            return True
        silence = time.monotonic() - child.heard
        if child.is_paused or silence < LEAST_SILENCE:
            return False
        patience = LONGEST_SILENCE
        if self.slowest is not None:  # any test may have to set up the fixtures of the slowest
            patience = LEAST_SILENCE + SLOWER * self.slowest
            if not any(event[1] == "start" for event in child.events):
                patience += 30 + SLOWER * self.startup_seconds
        if silence < patience:
            return False
        child.events.append([child.folder.name, "hung", "", time.time()])
        return True

    def _is_waiting(self, child: Child) -> bool:
        """Return whether it has paused, or may well be waiting for something that a paused one holds."""
        has_begun = any(event[1] == "start" for event in child.events)
        return child.is_paused or (has_begun and time.monotonic() - child.heard > 1 + 2 * (self.slowest or 0))

    def _output(self, child: Child, trial: Trial) -> str:
        if child.process is None:
            child, _ = self._templates[trial.whole_suite]
        return (child.folder / "output").read_text("utf-8", "replace")[-3000:]

    def _start(self, trial: Trial, orders: Orders) -> Child:
        """Start a process for one lane, by a fork where that is safe."""
        pipe = None if trial.is_fresh or trial.workers else self._template(trial.whole_suite)
        child = self._prepare(trial, orders)
        if pipe is None:
            self._launch(child, trial)
        else:
            os.write(pipe, os.fsencode(f"{child.folder}\n"))
        return child

    def _prepare(self, trial: Trial, orders: Orders) -> Child:
        """Make the folder from which a new process reads its orders and rules."""
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        (folder / "orders").write_text(json.dumps(orders), "utf-8")
        (folder / "rules").write_text(trial.rules, "utf-8", "backslashreplace")
        return Child(folder)

    def _launch(self, child: Child, trial: Trial) -> None:
        """Start one process of a trial.

        Of an option that is given twice, the later counts. So these come after the user's.
        """
        folder = child.folder
        options = [f"-p{__package__}.probe", f"-n{trial.workers}", f"--basetemp={folder / 'tmp'}", "-qq"]
        options += [f"--depends-rules-file={folder / 'rules'}", "-odepends_live=false", "-odepends_retry="]
        options += ["--tb=line", *(f"-odepends_{kind}=" for kind in OUTPUTS)]
        if self._config.pluginmanager.has_plugin("cacheprovider"):
            options.append(f"-ocache_dir={folder / 'cache'}")
            history = folder / "cache" / "v" / "xdepends" / "durations"
            history.parent.mkdir(parents=True)
            history.write_text(json.dumps({"version": 1, "seconds": dict(trial.durations)}), "utf-8")
        # NumPy's import would start threads, which rule forks out.
        variables = {
            VARIABLE: str(folder),
            "OPENBLAS_NUM_THREADS": os.environ.get("OPENBLAS_NUM_THREADS", "1"),
        }
        child.process = start_pytest(
            self._config, child.owner, options, folder / "output", variables=variables
        )

    def _template(self, whole_suite: bool) -> int | None:
        """Return the pipe to a process that has collected the suite, if forks of that are safe."""
        if self.may_fork and whole_suite not in self._templates and sys.platform != "win32":
            template = self._prepare(Trial(), Orders(whole_suite=whole_suite, is_template=True))
            os.mkfifo(template.folder / "pipe")
            self._templates[whole_suite] = template, os.open(template.folder / "pipe", os.O_RDWR)
            self._launch(template, Trial())
            while not (self._is_over(template) or template.events):
                time.sleep(0.005)
                self._tick()
            self.may_fork = any(event[1] == "template" and event[3] for event in template.events)
        if not self.may_fork or self._templates[whole_suite][0].has_ended():
            return None
        return self._templates[whole_suite][1]

    def reset(self) -> None:
        """Run the command of `--depends-reset`. Raises TrialError if it fails."""
        if not self.reset_command:
            return
        output = self.folder / "reset"
        with output.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            directory = self._config.invocation_params.dir
            process = self._owner.start(self.reset_command, shell=True, cwd=directory, **streams)
        title = f"--depends-reset: {self.reset_command!r}"
        limit = Limit(title, WaitNotices(self._config), timeout=LONGEST_SILENCE)
        limit.process = process.pid
        try:
            wait_until(lambda: process.poll() is not None, limit)
        except CutShort as error:
            raise TrialError(str(error)) from None
        if process.returncode:
            said = output.read_text("utf-8", "replace").strip()[-1000:]
            raise TrialError(f"{title} exited with {process.returncode}. {said}")
