"""Watching a shared fixture's setup: the children that it starts, their output, and what it changes here.

An eager setup runs in a thread beside tests, so nothing here may go by the process as a whole. A context
variable tells the setup's own doings from theirs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from subprocess import Popen
from typing import Any

from ..internals.children import children_watched
from ..processes.owner import MARKER, Owner
from ..shared import current_setup

MOST_BYTES = 64 * 1024  # of one log in one report; the end is kept


class SetupWatch:
    """Owns the child processes that a setup starts, and notes their output and the variables that it sets."""

    def __init__(self, name: str, *, captures: bool, exported: set[str], record: Path | None = None) -> None:
        """`exported` has the variables that services have set in this process, and gets this one's too."""
        self.owner = Owner(record=record)
        self.logs: list[str] = []
        self.warnings: list[str] = []
        self.environment: dict[str, str | None] = {}  # None for a variable that it has removed
        self.last_output = ""  # once it is closed
        self._name = name
        self._captures = captures
        self._exported = exported
        self._touched: dict[str, str | None] = {}  # the last value that it has given to each variable
        self._has_changed_folder = False
        self._shell_marker = ""
        self._own_log = ""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note the children, environment variables and change of folder that this block makes."""
        __tracebackhide__ = True
        _listen_for_changes()
        before, folder = os.environ.copy(), os.getcwd()
        token = current_setup.set(self)
        try:
            with children_watched(self):
                yield
        finally:
            current_setup.reset(token)
            if self._shell_marker:
                os.unsetenv(self._shell_marker)
        for name, value in self._touched.items():
            # An equal value may have come from another service, which other workers have not had.
            if before.get(name) != value or name in self._exported:
                self.environment[name] = value
        self._touched.clear()
        self._exported.update(self.environment)
        if self._has_changed_folder and folder != os.getcwd():
            self.warnings.append(
                f"the shared fixture {self._name} has changed the current folder, which only the one process"
                " that sets it up will see. Return the folder, and change to it in a session fixture."
            )

    def heard(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Take note of one of Python's audit events."""
        if event == "os.chdir":
            self._has_changed_folder = True
        elif event == "os.system":  # which takes no environment, so the marker goes into the process's own
            self._shell_marker = self.owner.marker()
            os.putenv(self._shell_marker, "1")
        elif not (name := os.fsdecode(arguments[0])).startswith(MARKER):
            self._touched[name] = os.fsdecode(arguments[1]) if event == "os.putenv" else None

    @contextmanager
    def starting(self, child: Popen[Any], options: dict[str, Any]) -> Iterator[None]:
        """Make the child that starts in this block belong to the service, with its output in a log."""
        self.owner.prepare(options)
        inherited = [stream for stream in ("stdout", "stderr") if options.get(stream) is None]
        if inherited and self._captures:  # or it would write into the capture of whichever test runs here
            self._own_log = self._own_log or self.new_log()
            with open(self._own_log, "ab") as log:
                options.update(dict.fromkeys(inherited, log))
                yield
        else:
            yield
        self.owner.adopt(child)

    def started(self, process: int) -> None:
        if sys.platform != "win32":
            with suppress(OSError):  # which only a fork allows
                os.setpgid(process, process)
        self.owner.adopt_id(process)

    def new_log(self) -> str:
        """Make a file whose text goes into the reports of tests that fail, and return its path."""
        self.logs.append(str(self.owner.folder() / f"{len(self.logs)}.log"))
        return self.logs[-1]

    def close(self, *, is_clean: bool) -> None:
        """End the children. After a clean teardown, a daemon that is still there is meant to be."""
        if not is_clean:
            self.last_output = added_text(self.logs, since={})
        self.owner.end(spare_daemons=is_clean)


@cache
def _listen_for_changes() -> None:
    """Install the audit hook that tells a setup of changes to the environment and the folder."""

    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.putenv", "os.unsetenv", "os.chdir", "os.system"):
            if isinstance(setup := current_setup.get(), SetupWatch):
                setup.heard(event, arguments)

    sys.addaudithook(listen)


def sizes(logs: Sequence[str]) -> dict[str, int]:
    """Return the size of each log. A log that is missing counts as empty. It may be on another machine."""
    return {log: os.path.getsize(log) for log in logs if os.path.isfile(log)}


def added_text(logs: Sequence[str], since: dict[str, int]) -> str:
    """Return the end of what has been added to these logs since they had these sizes."""
    texts = []
    for log, size in sizes(logs).items():
        with suppress(OSError), open(log, "rb") as file:
            file.seek(max(since.get(log, 0), size - MOST_BYTES))
            texts.append(file.read(MOST_BYTES).decode("utf-8", "replace"))
    return "".join(texts)
