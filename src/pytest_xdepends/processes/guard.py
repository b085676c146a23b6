"""The guard: a small process that ends an owner's processes and removes its folder, when the owner is done.

It runs as a script, with the standard library only. The owner writes one line to its standard input for each
thing to look after. The guard acts when that pipe closes, which the system sees to however the owner ends.

A *target* is a process id, or the negative id of a process group, as `kill` takes them. On Linux the guard
also finds the processes that have left their group, such as daemons, by a *marker* in their environment.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

TARGET, FOLDER, SPARE_DAEMONS, RELEASE = "target", "folder", "spare daemons", "release"
HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/stat")
PERIOD = 0.5  # seconds between looks at the targets
AFTER_KILL = 2.0  # seconds to wait for a killed process to go


def guard(marker: str, grace: float) -> None:
    """Read what the owner has from standard input. When that closes, end and remove it all."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):  # it must outlast whatever ends the owner
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    lines: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_read, args=[lines], daemon=True).start()
    folders = []
    targets: set[int] = set()
    while True:
        try:
            kind, _, value = os.fsdecode(lines.get(timeout=PERIOD)).rstrip("\n").partition("=")
        except Empty:
            targets = set(filter(_exists, targets))  # before the system gives its id to another
            continue
        if kind == TARGET:
            targets.add(int(value))
        elif kind == FOLDER:
            folders.append(value)
        elif kind == SPARE_DAEMONS:
            marker = ""
        elif kind == RELEASE:
            return
        else:
            break
    end_all(targets, [marker] if marker else [], grace)
    for folder in folders:
        remove(folder)


def _read(lines: SimpleQueue[bytes]) -> None:
    with open(0, "rb") as pipe:
        for line in pipe:
            lines.put(line)
    lines.put(b"")


def end_all(targets: Collection[int], markers: Collection[str], grace: float) -> None:
    """Ask the processes to end, and kill those that are left after `grace` seconds."""
    if sys.platform == "win32":  # where a job object does that
        return
    for target in _living(targets, markers):
        _send(target, signal.SIGTERM)
    kill_at = time.monotonic() + grace
    while (left := _living(targets, markers)) and time.monotonic() < kill_at + AFTER_KILL:
        if time.monotonic() >= kill_at:
            for target in left:
                _send(target, signal.SIGKILL)
        time.sleep(0.01)


def _send(target: int, number: int) -> bool:
    with suppress(OSError):
        os.kill(target, number)
        return True
    return False


def _exists(target: int) -> bool:
    return _send(target, 0)


def _living(targets: Collection[int], markers: Collection[str]) -> list[int]:
    """Return the ids of the running processes that are targets, in a target group, or have a marker."""
    if not (HAS_PROC and (targets or markers)):
        return list(filter(_exists, targets))
    found = []
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = status_of(process)
        if not fields or fields[0] == "Z" or process == os.getpid():
            continue
        if process in targets or -int(fields[2]) in targets or _has_marker(process, markers):
            found.append(process)
    return found


def status_of(process: int) -> list[str]:
    """Return the fields of Linux's /proc/PID/stat from the state on. Empty if there is no such file."""
    with suppress(OSError), open(f"/proc/{process}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split()
    return []


def _has_marker(process: int, markers: Collection[str]) -> bool:
    """Return whether a process has one of these variables in its environment."""
    if markers:
        with suppress(OSError), open(f"/proc/{process}/environ", "rb") as file:
            environment = file.read()
            return any(f"{marker}=".encode() in environment for marker in markers)
    return False


def remove(folder: str) -> None:
    """Remove a folder.

    Windows refuses for a moment while the processes that had its files open are ending.
    """
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if sys.platform != "win32" or not os.path.exists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    guard(sys.argv[1], float(sys.argv[2]))
    os._exit(0)  # without waiting for the thread that reads
