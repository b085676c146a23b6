"""Which files, ports and servers a test uses, as far as Python's audit events tell."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from os import stat  # bound now, because suites mock it
from typing import Any

APPENDS, READS, WRITES, CONNECTS = 1, 2, 4, 8  # bits: what is done to a resource
SUBPROCESS = "a subprocess"  # which may reach any server
NOT_STATE = (".py", ".pyc", os.devnull, ":memory:")
NOT_STATE_IN = ("__pycache__", ".hypothesis", "site-packages", "/dev/", "/proc/")
# For each event that changes a path: the places of its paths among the arguments, and of their `dir_fd`.
WRITING_EVENTS = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
    "os.link": [(1, 3)],
    "os.truncate": [(0, 2)],
    "shutil.rmtree": [(0, 1)],
}
EVENTS = {*WRITING_EVENTS, "open", "sqlite3.connect", "socket.bind", "socket.connect", "subprocess.Popen"}
EVENTS |= {"os.mkdir", "os.system"}


class FileWatch:
    """Notes the files, ports and servers that this process uses."""

    def __init__(self) -> None:
        self.uses: dict[str, int] | None = None  # by resource; None while nothing is being watched
        self.before_use: Callable[[str], None] = lambda resource: None
        self.folders_made: set[str] = set()
        self._databases: dict[str, object] = {}  # SQLite's, by path: when each was last seen to change
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Note the file, port or subprocess of an audit event as used by the running test."""
        if event not in EVENTS or self.uses is None:
            return
        if event in ("socket.bind", "socket.connect"):
            self._note_socket(arguments[1], is_bound=event == "socket.bind")
        elif event in ("subprocess.Popen", "os.system"):
            self._add(SUBPROCESS, CONNECTS)
        elif event == "os.mkdir":
            if (path := _path(arguments[0])) and not os.path.isdir(path):
                self.folders_made.add(path)
        elif event == "open":
            path, mode, flags = arguments
            is_folder_walk = mode is None and _use(flags) == READS  # `os.open`, whose `dir_fd` is not told
            if not is_folder_walk:
                self._add(_path(path), _use(flags))
        elif event == "sqlite3.connect" and (path := _path(arguments[0])) and "memory" not in path:
            self._databases.setdefault(path, _version(path))
            self._add(path, READS)
        for place, folder in WRITING_EVENTS.get(event, ()):
            if folder >= len(arguments) or arguments[folder] in (None, -1):
                self._add(_path(arguments[place]), WRITES)

    def _note_socket(self, address: Any, *, is_bound: bool) -> None:
        """Note that a port or a Unix socket is bound or connected to."""
        use = WRITES if is_bound else CONNECTS
        if not isinstance(address, tuple):
            self._add(_path(address), use)
        elif len(address) > 1 and address[1]:
            self._add(f"port {address[1]}", use)

    def _add(self, resource: str, use: int) -> None:
        if resource and self.uses is not None:
            self.uses[resource] = self.uses.get(resource, 0) | use
            self.before_use(resource)

    def note_database_writes(self) -> None:
        """Note the SQLite databases that have been written.

        SQLite writes without an audit event, so look at its files.
        """
        for path, before in list(self._databases.items()):
            self._databases[path] = _version(path)
            if self._databases[path] != before and self.uses is not None:
                self.uses[path] = self.uses.get(path, 0) | WRITES


def _path(path: object) -> str:
    """Return the absolute path, or nothing if it is no path or holds no state."""
    if isinstance(path, (str, bytes, os.PathLike)) and (text := os.fsdecode(path)):
        if not text.endswith(NOT_STATE) and not any(part in text for part in NOT_STATE_IN):
            with suppress(OSError):  # a test may have removed the current folder
                return os.path.abspath(text)
    return ""


def _version(database: str) -> list[tuple[int, int]]:
    """Return the times and sizes of an SQLite database's files, which change when it is written."""
    found = []
    for path in (database, f"{database}-wal"):
        with suppress(OSError, ValueError):
            if (status := stat(path)).st_size:
                found.append((status.st_mtime_ns, status.st_size))
    return found


def _use(flags: int) -> int:
    """Return what the flags of an `open` mean: reading, appending or writing."""
    if not flags & (os.O_WRONLY | os.O_RDWR):
        return READS
    if flags & os.O_APPEND and flags & os.O_WRONLY:
        return APPENDS
    return WRITES
