"""The one state of each test, and the one function that moves it.

    WAITING --> READY --> SENT --> ENDED
                  |  ^______|        ^
                  |__________________|

A test is READY once all that it waits for has ended, whether or not its locks are free. It goes back
from SENT when it is recalled or its worker dies, and ends unsent when the run has been stopped.
"""

from __future__ import annotations

WAITING, READY, SENT, ENDED = range(4)
UNSENT = (WAITING, READY)
NAMES = ("waiting", "ready", "sent", "ended")
_MOVES = ((READY,), (SENT, ENDED), (READY, ENDED), ())  # by state: where a test may go from there


class SchedulingError(Exception):
    """One of the scheduler's own rules is broken. This is a bug in the plugin."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise SchedulingError(rule)


class States:
    def __init__(self, size: int) -> None:
        self.of = bytearray(size)  # read it freely, but change it only through `move`

    def move(self, test: int, state: int) -> None:
        if state not in _MOVES[self.of[test]]:
            raise SchedulingError(f"test {test} cannot go from {NAMES[self.of[test]]} to {NAMES[state]}")
        self.of[test] = state

    def all_in(self, state: int) -> list[int]:
        return [test for test, own in enumerate(self.of) if own == state]
