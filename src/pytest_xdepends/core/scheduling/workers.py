"""What the scheduler knows of a worker, and the instructions that it gives to one."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from ..verdicts import Block


class Job(NamedTuple):
    test: int
    block: Block | None
    guess: int | None  # see guesses.py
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


Instruction = Send | Recall | Settle


class Worker:
    __slots__ = ("has_earned_queue", "is_recalling", "is_settled", "name", "queue", "streak")

    def __init__(self, name: str) -> None:
        self.name = name
        self.queue: deque[int] = deque()  # it runs the first; the rest were sent ahead
        self.streak = 0  # short tests in a row, less those given back: how far ahead it may be sent
        self.is_recalling = False
        self.has_earned_queue = False  # it has ended a test since it last gave any back
        self.is_settled = True  # it has ended no test since it was last asked to settle
