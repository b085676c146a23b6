"""What the controller knows of one worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from . import messages
from .xdist_internals import XdistWorker, is_single_use, name_of, new_channel, seat_of


class Collected(NamedTuple):
    worker: str
    ids: Sequence[str]
    plan: bytes | None


class Peer:
    def __init__(self, worker: XdistWorker) -> None:
        self.worker = worker
        self.name = name_of(worker)
        self.channel = new_channel(worker)
        self.hello: messages.Hello | None = None
        self.seat = seat_of(worker)
        self.is_single_use = is_single_use(worker)
        self.planned: messages.Planned | None = None
        self.collected: Collected | None = None
        self.is_up = False
        self.is_down = False

    @property
    def lack(self) -> str | None:
        """Why it cannot take part in our schedule."""
        if self.hello is None:
            return f"worker {self.name} does not have pytest-xdepends, or has an older release"
        if self.hello.version != messages.VERSION:
            return f"worker {self.name} has pytest-xdepends {self.hello.release}, unlike the controller"
        return None

    def send(self, message: messages.ToWorker) -> None:
        messages.send(self.channel, message)
