"""A lock between processes, which the system frees when its process ends in any way."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

PAUSE = 0.02  # seconds between tries


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another process has the lock.

    A child does not inherit it. It says nothing about this process's own locks, and frees them on POSIX.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if not _take(descriptor):
        os.close(descriptor)
        return None
    return descriptor


if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:  # Wine gives no error number
            return False
        return True
else:
    import fcntl

    def _take(descriptor: int) -> bool:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True


def is_locked(path: Path) -> bool:
    """By another process."""
    if not path.exists():
        return False
    descriptor = try_lock(path)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def lock(path: Path) -> int:
    while (descriptor := try_lock(path)) is None:
        pause()
    return descriptor


@contextmanager
def locked(path: Path) -> Iterator[None]:
    descriptor = lock(path)
    try:
        yield
    finally:
        os.close(descriptor)


def pause() -> None:
    Event().wait(PAUSE)  # suites mock `time.sleep`
