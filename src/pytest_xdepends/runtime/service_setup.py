"""Watching a shared fixture's setup: where its child processes print, and what it changes in this process.

An eager setup runs in a thread beside tests, so nothing here may go by the process as a whole. A context
variable tells the setup's own doings from theirs.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from subprocess import Popen
from typing import Any

from ..internals.children import children_watched
from ..shared import current_setup

MOST_BYTES = 64 * 1024  # of one log in one report; the end is kept


class SetupWatch:
    def __init__(self, name: str, *, captures: bool) -> None:
        self.logs: list[str] = []
        self.warnings: list[str] = []
        self.children: list[Popen[Any]] = []
        self.touched: set[str | None] = set()  # variables of the environment, and None for the folder
        self._name = name
        self._captures = captures
        self._own_log = ""

    @contextmanager
    def watching(self) -> Iterator[None]:
        __tracebackhide__ = True
        _listen_for_changes()
        before = _process_state()
        token = current_setup.set(self)
        try:
            with children_watched(self._starting):
                yield
        finally:
            current_setup.reset(token)
        after = _process_state()
        changed = [name for name in self.touched if before.get(name) != after.get(name)]
        names = sorted(f"os.environ[{name!r}]" if name else "the current folder" for name in changed)
        if names:
            self.warnings.append(
                f"the shared fixture {self._name} has changed {', '.join(names)}, which only the one process"
                " that sets it up will see. Return the value, and apply it in a session fixture."
            )

    @contextmanager
    def _starting(self, child: Popen[Any], options: dict[str, Any]) -> Iterator[None]:
        """A child would inherit the capture of whichever test runs in this process."""
        if current_setup.get() is not self:
            yield
            return
        inherited = [stream for stream in ("stdout", "stderr") if options.get(stream) is None]
        if inherited and self._captures:
            with open(self._log(), "ab") as log:
                options.update(dict.fromkeys(inherited, log))
                yield
        else:
            yield
        self.children.append(child)

    def _log(self) -> str:
        if not self._own_log:
            descriptor, self._own_log = tempfile.mkstemp(".log", "xdepends-")
            os.close(descriptor)
            self.logs.append(self._own_log)
        return self._own_log

    def close(self) -> None:
        if self._own_log:
            with suppress(OSError):  # Windows refuses while a child still has it
                os.unlink(self._own_log)


def _process_state() -> dict[str | None, str]:
    state: dict[str | None, str] = {None: os.getcwd()}
    state.update(os.environ.copy().items())
    return state


@cache
def _listen_for_changes() -> None:
    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.putenv", "os.unsetenv", "os.chdir"):
            if isinstance(setup := current_setup.get(), SetupWatch):
                setup.touched.add(None if event == "os.chdir" else os.fsdecode(arguments[0]))

    sys.addaudithook(listen)


def sizes(logs: Sequence[str]) -> dict[str, int]:
    """A log that is missing counts as empty. It may be on another machine."""
    return {log: os.path.getsize(log) for log in logs if os.path.isfile(log)}


def added_text(logs: Sequence[str], since: dict[str, int]) -> str:
    texts = []
    for log, size in sizes(logs).items():
        with suppress(OSError), open(log, "rb") as file:
            file.seek(max(since.get(log, 0), size - MOST_BYTES))
            texts.append(file.read(MOST_BYTES).decode("utf-8", "replace"))
    return "".join(texts)
