"""What the controller knows of one worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import execnet

from .. import __version__

if TYPE_CHECKING:
    from . import messages


class Collected(NamedTuple):
    worker: str
    ids: Sequence[str]
    plan: str | None


class WorkerHandle:
    def __init__(self, worker: Any, channel: execnet.Channel) -> None:
        self.worker = worker  # xdist's node
        self.name = str(worker.gateway.id)
        self.channel = channel
        self.release: str | None = None  # of its plugin, once it has said hello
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
