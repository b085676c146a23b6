"""What the scheduler knows of a worker, and the instructions that it gives to one."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from ..results import Block

BEFORE_ALL = -1  # the position of a worker that may take any test


class Job(NamedTuple):
    test: int
    block: Block | None
    guess: int | None  # the test that pytest is told will run next, so that it keeps those fixtures up
    slots: Mapping[str, int] | None = None  # by lock


class Send(NamedTuple):
    """Adds to a worker's queue. Each job comes back as `ended` or `returned`."""

    worker: str
    jobs: list[Job]


class Recall(NamedTuple):
    """Asks for all of a worker's tests that have not started. It answers with `returned`."""

    worker: str


class Settle(NamedTuple):
    """Asks a worker to end the scopes that it has left up. It answers with `settled`."""

    worker: str
    keep_for: int  # the scopes of this test stay up


class Retire(NamedTuple):
    """Says that a single-use worker has run its tests. The scheduler has forgotten it."""

    worker: str


Instruction = Send | Recall | Settle | Retire


class Worker:
    __slots__ = (
        "is_recalling",
        "is_settled",
        "is_single_use",
        "name",
        "pinned",
        "position",
        "queue",
        "reached",
        "streak",
    )

    def __init__(self, name: str, *, is_single_use: bool = False) -> None:
        self.name = name
        self.is_single_use = is_single_use  # it was started for one isolated unit
        self.position = BEFORE_ALL  # it takes only tests after this one
        self.reached = BEFORE_ALL  # the last test that it has ended
        self.queue: deque[int] = deque()  # it runs the first; the rest were sent ahead
        self.pinned: list[int] = []  # a heap of the unsent tests that only this worker may run
        self.streak = 0  # short tests in a row, less those given back: how far ahead it may be sent
        self.is_recalling = False
        self.is_settled = True  # it has ended no test since it was last asked to settle

    def next_pinned(self) -> int | None:
        return self.pinned[0] if self.pinned else None
