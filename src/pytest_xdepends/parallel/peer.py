"""What the controller knows of one worker."""

from __future__ import annotations

import execnet

from . import messages as wire
from .xdist_internals import Node


class Peer:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.name: str = node.gateway.id
        self.channel: execnet.Channel = node.gateway.newchannel()
        self.version: int | None = None
        self.release = ""
        self.plan: str | None = None  # as JSON
        self.ids: list[str] | None = None  # once it has collected
        self.is_up = False
        self.is_down = False
        self.last: int | None = None  # the test that it ended last
        self.is_tidying = False

    @property
    def lack(self) -> str | None:
        """Why it cannot take part in our schedule."""
        if self.version is None:
            return f"worker {self.name} does not have pytest-xdepends"
        if self.version != wire.VERSION:
            return f"worker {self.name} has pytest-xdepends {self.release}, unlike the controller"
        return None

    def send(self, *message: object) -> None:
        wire.send(self.channel, *message)
