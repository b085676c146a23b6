"""Waiting for other processes and for their file locks.

No wait is unbounded or silent: one signal ends it, and after ten seconds it says what it waits for. The
system frees a lock when its process ends, so a lock also tells whether that process lives.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import filelock
import pytest

from .. import clock
from ..signals import signal_count

PATIENCE = 10.0  # seconds until a wait is announced
GRACE = 5.0  # seconds that a teardown or a cleanup gets after a signal
PAUSE = 0.02  # seconds between looks
TIMEOUT, INTERRUPTED = "timeout", "interrupted"

Announce = Callable[[str, int], None]  # is given what is waited for, and the id of its process


class CutShort(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """A wait has reached its timeout, or a signal has ended it. No `except Exception` swallows it."""

    def __init__(self, message: str, why: str) -> None:
        super().__init__(message)
        self.xdepends_name = why


class Limit:
    """The bounds of one wait, which starts when this is made."""

    def __init__(
        self,
        what: str,
        announce: Announce,
        *,
        timeout: float | None = None,
        grace: float = GRACE,
        is_debugging: Callable[[], bool] = lambda: False,
    ) -> None:
        """`grace` is how long it goes on after a signal. `what` completes "waiting for"."""
        self.process = os.getpid()
        self.timeout = timeout
        self.signals = signal_count()  # that came before it
        self._what = what
        self._announce: Announce | None = announce
        self._grace = grace
        self._is_debugging = is_debugging
        self._began = clock.now()
        self._signalled_at: float | None = None

    def check(self) -> CutShort | None:
        """Return the error that should end the wait, if it is time. Call it often."""
        waited = clock.now() - self._began
        if self._signalled_at is None and signal_count() > self.signals:
            self._signalled_at = waited
        if self._signalled_at is not None and waited >= self._signalled_at + self._grace:
            return CutShort(f"{self._what} was interrupted", INTERRUPTED)
        if self._is_debugging():
            return None
        if self.timeout is not None and waited > self.timeout:
            return CutShort(f"{self._what} has reached its timeout of {self.timeout:g} s", TIMEOUT)
        if self._announce and waited > PATIENCE:
            announce, self._announce = self._announce, None
            announce(self._what, self.process)
        return None


def wait_until(condition: Callable[[], object] | Event, limit: Limit) -> None:
    """Wait for a condition or an event. Raises the limit's error if that comes first."""
    __tracebackhide__ = True
    event = condition if isinstance(condition, Event) else Event()  # suites mock `time.sleep`
    is_over = condition.is_set if isinstance(condition, Event) else condition
    while not is_over():
        if error := limit.check():
            raise error
        event.wait(PAUSE)


@contextmanager
def limited(limit: Limit) -> Iterator[None]:
    """Raise the limit's error inside the block, which runs in the main thread, even during a sleep."""
    __tracebackhide__ = True
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Only SIGINT ends a sleep on Windows.
    number = signal.SIGINT if sys.platform == "win32" else signal.SIGALRM
    errors: list[CutShort] = []
    has_ended = Event()

    def handle(number: int, frame: object) -> None:
        __tracebackhide__ = True
        if errors:
            error = errors.pop()
            if not has_ended.is_set():
                raise error
        elif callable(before):
            before(number, frame)  # type: ignore[arg-type]

    def watch() -> None:
        while not has_ended.wait(PAUSE):
            if error := limit.check():
                errors.append(error)
                if sys.platform == "win32":
                    signal.raise_signal(number)
                else:
                    signal.pthread_kill(threading.main_thread().ident or 0, number)
                has_ended.wait(GRACE)  # and then again, since a `finally` may hang too

    before = signal.signal(number, handle)
    watcher = Thread(target=watch, name="xdepends limit", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()
        if signal.getsignal(number) is handle:
            signal.signal(number, before)


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """Return the lock, or None if someone else has it. It is held until it is released or collected."""
    lock = filelock.FileLock(path, thread_local=False)
    with suppress(filelock.Timeout):
        lock.acquire(timeout=0)
        return lock
    return None


def is_locked(path: Path) -> bool:
    """Return whether a process holds the lock on this file."""
    if not path.exists():
        return False
    if lock := try_lock(path):
        lock.release()
    return lock is None


def take_lock(path: Path, limit: Limit) -> filelock.BaseFileLock:
    """Wait for a file lock, and return it."""
    lock = filelock.FileLock(path, thread_local=False)

    def is_taken() -> bool:
        with suppress(filelock.Timeout):
            lock.acquire(timeout=0)
        return lock.is_locked

    wait_until(is_taken, limit)
    return lock


@contextmanager
def locked(path: Path, limit: Limit) -> Iterator[None]:
    """Hold a file lock in this block."""
    lock = take_lock(path, limit)
    try:
        yield
    finally:
        lock.release()


def has_old_lock(path: Path) -> bool:
    """Return whether a keeper of release 0.3.0 holds this file.

    It uses `lockf`, which filelock does not see.
    """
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
