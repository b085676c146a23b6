"""Making two tests in different processes overlap, however short they are.

Each waits for the other before it starts, and again before each use of the file or port that they contest. So
both have written before either reads, and both have read before either removes. A process says that it has
reached its n-th meeting point, or its end, by making a folder.

What stays true: a test is only ever delayed, as it could be in any parallel run.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from os import F_OK, access, mkdir  # bound now, because suites mock these
from time import monotonic, sleep

PATIENCE = 30.0  # seconds that a test waits for the other to start
PATIENCE_INSIDE = 2.0  # for all later points together, since the other may be waiting for this test


class Meeting:
    def __init__(self, mine: str, other: str, clock: Callable[[], float] = monotonic) -> None:
        """The two paths are the stems of the points' names. freezegun does not find a clock in a default."""
        self._mine = mine
        self._other = other
        self._clock = clock
        self._points = count()
        self._patience = 0.0

    def start(self) -> None:
        self._patience = PATIENCE
        self.wait()
        self._patience = PATIENCE_INSIDE

    def wait(self) -> None:
        if self._patience <= 0:
            return
        point = str(next(self._points))
        self._reach(point)
        deadline = self._clock() + self._patience
        while not self._has_other_reached(point) and self._clock() < deadline:
            sleep(0.001)
        self._patience = deadline - self._clock()

    def leave(self) -> None:
        self._reach("end")

    def _reach(self, point: str) -> None:
        with suppress(FileExistsError):  # a forked child counts on from the same number
            mkdir(f"{self._mine}-{point}")

    def _has_other_reached(self, point: str) -> bool:
        return access(f"{self._other}-{point}", F_OK) or access(f"{self._other}-end", F_OK)
