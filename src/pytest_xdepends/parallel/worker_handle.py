"""What the controller knows of one worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import __version__
from ..internals.xdist import XdistWorker, is_single_use, name_of, new_channel, seat_of

if TYPE_CHECKING:
    from . import messages


class Collected(NamedTuple):
    worker: str
    ids: Sequence[str]
    plan: str | None


class WorkerHandle:
    def __init__(self, worker: XdistWorker) -> None:
        self.worker = worker
        self.name = name_of(worker)
        self.channel = new_channel(worker)
        self.release: str | None = None  # of its plugin, once it has said hello
        self.seat = seat_of(worker)
        self.is_single_use = is_single_use(worker)
        self.planned: messages.HasPlanned | None = None
        self.collected: Collected | None = None
        self.is_up = False
        self.is_down = False

    @property
    def lack(self) -> str | None:
        """Why it cannot take part in our schedule."""
        if self.release is None:
            return f"worker {self.name} does not have pytest-xdepends, or has an older release"
        if self.release != __version__:
            return f"worker {self.name} has pytest-xdepends {self.release}, unlike the controller"
        return None

    def send(self, message: messages.ToWorker) -> None:
        from .encoding import send_to_worker

        send_to_worker(self.channel, message)
