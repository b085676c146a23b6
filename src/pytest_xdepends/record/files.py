"""Writing a file so that nobody ever reads half of it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from threading import Event

TRIES, PAUSE = 10, 0.02  # seconds


def write_atomically(path: Path, text: str, *, private: bool = False) -> None:
    temporary, descriptor = _create_beside(path, 0o600 if private else 0o666)
    try:
        # A test's name may hold half a surrogate pair, which UTF-8 cannot.
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text)
        _replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _replace(temporary: Path, path: Path) -> None:
    """Windows refuses while another process has the file open, but lets us write into it."""
    for _ in range(TRIES):
        with suppress(PermissionError):
            os.replace(temporary, path)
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
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".xdepends-{os.urandom(6).hex()}.tmp")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    return temporary, os.open(temporary, flags, mode)
