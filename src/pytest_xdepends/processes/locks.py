"""Locks between processes.

The system frees them when their process ends, so they also tell whether it lives.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from .waiting import Limit, wait_until


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """Return the lock, or None if someone else has it. It is held until it is released or collected."""
    lock = filelock.FileLock(path, thread_local=False)
    with suppress(filelock.Timeout):
        lock.acquire(timeout=0)
        return lock
    return None


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    if lock := try_lock(path):
        lock.release()
    return lock is None


def take_lock(path: Path, limit: Limit) -> filelock.BaseFileLock:
    lock = filelock.FileLock(path, thread_local=False)

    def is_taken() -> bool:
        with suppress(filelock.Timeout):
            lock.acquire(timeout=0)
        return lock.is_locked

    wait_until(is_taken, limit)
    return lock


@contextmanager
def locked(path: Path, limit: Limit) -> Iterator[None]:
    lock = take_lock(path, limit)
    try:
        yield
    finally:
        lock.release()


def has_old_lock(path: Path) -> bool:
    """Whether a keeper of release 0.3.0 holds this file. It uses `lockf`, which filelock does not see."""
    try:
        with path.open("r+b") as file:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False
