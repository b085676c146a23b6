"""Writing a file so that nobody ever reads half of it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from stat import S_IMODE
from threading import Event

TRIES, PAUSE = 10, 0.02  # seconds


class _Real:
    """The system's own functions. We write while tests run, and pyfakefs replaces those in a module."""

    open, write, close, replace, unlink = os.open, os.write, os.close, os.replace, os.unlink
    stat, chmod, realpath = os.stat, os.chmod, os.path.realpath


def write_atomically(path: Path, text: str, *, private: bool = False) -> None:
    """Replace a file in one step. A link to it stays one, and its mode stays too."""
    path = type(path)(_Real.realpath(path))
    # A test's name may hold half a surrogate pair, which UTF-8 cannot.
    data = memoryview(text.encode("utf-8", "backslashreplace"))
    temporary, descriptor = _create_beside(path, 0o600 if private else 0o666)
    try:
        try:
            while data:
                data = data[_Real.write(descriptor, data) :]
        finally:
            _Real.close(descriptor)
        is_linked = False
        with suppress(FileNotFoundError):
            status = _Real.stat(path)
            _Real.chmod(temporary, S_IMODE(status.st_mode))
            is_linked = status.st_nlink > 1
        if is_linked:  # a rename would part it from its other names
            path.write_bytes(temporary.read_bytes())
        else:
            _replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            _Real.unlink(temporary)


def _replace(temporary: Path, path: Path) -> None:
    """Rename a file over another.

    Windows refuses while another process has the target open. So this tries a few times, and then writes into
    the target, which is allowed but not atomic.
    """
    for _ in range(TRIES):
        with suppress(PermissionError):
            _Real.replace(temporary, path)
            return
        Event().wait(PAUSE)
    path.write_bytes(temporary.read_bytes())


def append(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.write(text)


def check_writable(path: Path) -> None:
    """Raise the OSError that writing would, and leave an existing file as it is."""
    if path.exists() and not path.is_file():
        raise OSError(0, "it is a folder" if path.is_dir() else "it is not a regular file")
    temporary, descriptor = _create_beside(path, 0o600)
    os.close(descriptor)
    temporary.unlink()


def _create_beside(path: Path, mode: int) -> tuple[Path, int]:
    """Create a temporary file next to a path, and return it with its descriptor."""
    temporary = path.with_name(f".xdepends-{os.urandom(6).hex()}.tmp")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    with suppress(FileNotFoundError):
        return temporary, _Real.open(temporary, flags, mode)
    path.parent.mkdir(parents=True, exist_ok=True)
    return temporary, _Real.open(temporary, flags, mode)
