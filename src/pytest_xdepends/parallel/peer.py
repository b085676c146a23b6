"""What the controller knows of one worker."""

from __future__ import annotations

from . import messages
from .xdist_internals import XdistWorker, name_of, new_channel


class Peer:
    def __init__(self, worker: XdistWorker) -> None:
        self.worker = worker
        self.name = name_of(worker)
        self.channel = new_channel(worker)
        self.hello: messages.Hello | None = None
        self.plan: bytes | None = None
        self.ids: list[str] | None = None  # once it has collected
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
