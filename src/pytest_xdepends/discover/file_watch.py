"""Which files and ports a test uses, as far as Python's audit events tell."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

APPENDS, READS, WRITES, MAKES_FOLDER = 1, 2, 4, 8  # bits: what is done to a file or port
NOT_STATE = (".py", ".pyc", os.devnull, ":memory:")
# For each event that changes a path: the places of its paths among the arguments, and of their `dir_fd`.
WRITING_EVENTS = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "shutil.rmtree": [(0, 1)],
    "sqlite3.connect": [(0, 1)],
}


class FileWatch:
    def __init__(self) -> None:
        self.uses: dict[str, int] | None = None  # by file or port; None while nothing is being watched
        self.before_use: dict[str, Callable[[], None]] = {}  # by file or port
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.uses is None:
            return
        if event == "socket.bind" and isinstance(arguments[1], tuple) and arguments[1][1]:
            self._add(f"port {arguments[1][1]}", WRITES)
        elif event == "open":
            path, mode, flags = arguments
            is_folder_walk = mode is None and _use(flags) == READS  # `os.open`, whose `dir_fd` is not told
            if not is_folder_walk:
                self._note(path, _use(flags))
        for path, folder in WRITING_EVENTS.get(event, ()):
            if folder >= len(arguments) or arguments[folder] in (None, -1):
                self._note(arguments[path], MAKES_FOLDER if event == "os.mkdir" else WRITES)

    def _note(self, path: object, use: int) -> None:
        if not isinstance(path, (str, os.PathLike)):
            return
        if str(path) and not str(path).endswith(NOT_STATE) and "__pycache__" not in str(path):
            with suppress(OSError):  # a test may have removed the current folder
                self._add(os.path.abspath(str(path)), use)

    def _add(self, resource: str, use: int) -> None:
        uses = self.uses
        if uses is None:
            return
        uses[resource] = uses.get(resource, 0) | use
        if resource in self.before_use:
            self.before_use[resource]()


def _use(flags: int) -> int:
    if not flags & (os.O_WRONLY | os.O_RDWR):
        return READS
    if flags & os.O_APPEND and flags & os.O_WRONLY:
        return APPENDS
    return WRITES
