"""An owner of child processes and of a temporary folder. They end when it does, however that happens.

Each child gets a session of its own. So Ctrl-C in a terminal does not reach it, and its whole tree can be
ended. The ending is left to a guard process (guard.py), which makes an orderly end and a crash the same case.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from subprocess import Popen  # bound now, because suites mock it
from threading import RLock
from typing import IO, Any
from weakref import WeakSet

from .. import clock
from . import guard

MARKER = "PYTEST_XDEPENDS_OWNER_"  # the start of a variable's name
FOLDER = "xdepends-"
GRACE = 5.0  # seconds from the request to end until the kill
START_TIME = 19  # in `guard.status_of`


_pipes: WeakSet[IO[bytes]] = WeakSet()  # to the guards of this process


def _close_pipes() -> None:
    """Close the guards' pipes in a fork, which would keep them open after the owner's death."""
    for pipe in list(_pipes):
        pipe.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_pipes)


class Owner:
    """Owns child processes and a temporary folder, which end when it does."""

    def __init__(self, *, grace: float = GRACE, record: Path | None = None) -> None:
        """`record` is a file in which to note all that it owns, for `end_recorded`."""
        self.children: list[Popen[Any]] = []
        self._id = os.urandom(8).hex()
        self._grace = grace
        self._record = record
        self._guard: Popen[bytes] | None = None
        self._job: Any = None
        self._folder: Path | None = None
        self._lock = RLock()

    def __enter__(self) -> Owner:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def marker(self) -> str:
        """Return the name of a variable.

        On Linux, a process that is started with it belongs to this owner.
        """
        self._need_guard()
        return MARKER + self._id

    def start(self, command: Any, **options: Any) -> Popen[Any]:
        self.prepare(options)
        child = Popen(command, **options)
        self.adopt(child)
        return child

    def prepare(self, options: dict[str, Any]) -> None:
        """Change the keyword arguments of a `Popen` whose process is to be adopted."""
        environment = os.environ if options.get("env") is None else options["env"]
        options["env"] = {**environment, self.marker(): "1"}
        if sys.platform == "win32":
            options["creationflags"] = options.get("creationflags", 0) | subprocess.CREATE_NEW_PROCESS_GROUP
        elif options.get("preexec_fn") is None and options.get("process_group") is None:
            options.setdefault("start_new_session", True)

    def adopt(self, child: Popen[Any]) -> None:
        self.children.append(child)
        self.adopt_id(child.pid)

    def adopt_id(self, process: int) -> None:
        """Own a process, with its group if it leads one."""
        self._need_guard()
        if sys.platform == "win32":
            self._job.add(process)
            return
        with suppress(ProcessLookupError):
            target = -process if os.getpgid(process) == process else process
            self._tell(guard.TARGET, target)
            if status := guard.status_of(process):
                self._note(guard.TARGET, f"{target} {status[START_TIME]}")

    def folder(self) -> Path:
        """Return a temporary folder, which only this user can open."""
        with self._lock:
            if self._folder is None:
                folder = Path(tempfile.gettempdir(), FOLDER + self._id)
                self._need_guard()
                self._tell(guard.FOLDER, folder)
                self._note(guard.FOLDER, folder)
                folder.mkdir(mode=0o700)
                self._folder = folder
            return self._folder

    def end(self, *, spare_daemons: bool = False) -> None:
        """End the processes, wait for them, and remove the folder.

        Daemons are those that have left their group.
        """
        if self._job:
            self._end_on_windows()
        if spare_daemons:
            self._tell(guard.SPARE_DAEMONS)
        self._dismiss_guard("end")
        for child in self.children:
            child.poll()

    def release(self) -> None:
        """Let the processes live on, since they have an owner of their own now."""
        if self._job:
            job, self._job = self._job, None
            job.release()
        self._dismiss_guard(guard.RELEASE)
        for child in self.children:
            child.returncode = child.returncode or 0  # or Python would warn that it is still running

    def _need_guard(self) -> None:
        """Start the guard process, unless it is running."""
        with self._lock:
            if self._guard:
                return
            apart: dict[str, Any] = {"start_new_session": True}
            if sys.platform == "win32":
                from .windows import JobObject

                self._job = JobObject()
                apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
            # In an empty context, so that no other owner takes it for a service's child.
            self._guard = Context().run(
                lambda: Popen(
                    [sys.executable, "-I", "-S", guard.__file__, MARKER + self._id, str(self._grace)],
                    bufsize=0,
                    env=without_markers(os.environ),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    **apart,
                )
            )
            assert self._guard.stdin
            _pipes.add(self._guard.stdin)
            self._note("marker", MARKER + self._id)

    def _tell(self, kind: str, value: object = "") -> None:
        if self._guard and self._guard.stdin:
            with suppress(OSError, ValueError):  # someone has killed it, or this is a fork
                self._guard.stdin.write(os.fsencode(f"{kind}={value}\n"))

    def _note(self, kind: str, value: object) -> None:
        if self._record:
            with suppress(OSError), self._record.open("ab") as file:
                file.write(os.fsencode(f"{kind}={value}\n"))

    def _dismiss_guard(self, last_line: str) -> None:
        """Send the guard its last line, and wait for it to exit. If it was killed, do its work."""
        self._tell(last_line)
        process, self._guard = self._guard, None
        if process is None or (process.stdin and process.stdin.closed):
            return
        with process:
            while process.poll() is None:
                for child in self.children:  # which would look alive until they are waited for
                    child.poll()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
        if process.returncode and last_line != guard.RELEASE:  # someone has killed it
            groups = [-child.pid for child in self.children if child.poll() is None]
            guard.end_all(groups, [MARKER + self._id], self._grace)
            guard.remove(str(self._folder or ""))

    def _end_on_windows(self) -> None:
        """Ask the children to stop, and after the grace period end their job object."""
        kill_at = clock.now() + self._grace
        for child in self.children:
            # With no console, Windows refuses the signal, and Python before 3.12 reports that as a
            # SystemError.
            with suppress(subprocess.TimeoutExpired, OSError, SystemError):
                child.send_signal(vars(signal)["CTRL_BREAK_EVENT"])
                child.wait(max(0.0, kill_at - clock.now()))
        job, self._job = self._job, None
        job.end()
        for child in self.children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(guard.AFTER_KILL)


def without_markers(environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment without the owners' markers, for a process that must outlive them."""
    return {name: value for name, value in environment.items() if not name.startswith(MARKER)}


def end_recorded(record: Path) -> None:
    """End what a dead owner has noted in its record, in case its guard has died with it."""
    try:
        lines = [line.partition("=") for line in os.fsdecode(record.read_bytes()).splitlines()]
    except OSError:
        return
    targets = []
    for target, _, started in (value.partition(" ") for kind, _, value in lines if kind == guard.TARGET):
        # Only the start time tells that the id has not gone to another process since.
        if guard.status_of(abs(int(target)))[START_TIME : START_TIME + 1] == [started]:
            targets.append(int(target))
    markers = [value for kind, _, value in lines if kind == "marker" and value.startswith(MARKER)]
    guard.end_all(targets, markers, GRACE)
    for kind, _, value in lines:
        if kind == guard.FOLDER and Path(value).name.startswith(FOLDER):
            guard.remove(value)
    record.unlink(missing_ok=True)
