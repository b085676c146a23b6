"""How the controller and a worker learn that both have this plugin, and what the controller knows of a
worker.

Every parallel run loads this, and every release must be able to read the greeting, so its form stays the
same.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from json import dumps, loads  # bound now, because suites mock them
from typing import TYPE_CHECKING, Any, NamedTuple

import execnet

from .. import __version__

if TYPE_CHECKING:
    from ..runtime import messages

KEY = "xdepends-invitation"  # in `workerinput`
PLACE = "xdepends_channel"  # in a worker's `sys`, from before pytest starts there until our plugin does


class Invitation(NamedTuple):
    """The controller's entry in `workerinput`. It is a plain list there, so as to be fit for JSON."""

    release: str
    wants_plan: bool


def open_channel(gateway: execnet.Gateway) -> execnet.Channel:
    """Return a channel to a worker that is about to start.

    It is not put into `workerinput`, which other plugins write out as JSON.
    """
    channel = gateway.newchannel()
    courier = gateway.remote_exec(f"import sys; sys.{PLACE} = channel.receive()")
    courier.send(channel)
    courier.waitclose()
    return channel


def take_channel() -> execnet.Channel | None:
    channel: execnet.Channel | None = vars(sys).pop(PLACE, None)
    return channel


def hello(release: str) -> str:
    """Return a worker's first message, which names its release."""
    return dumps(["hello", release])


def release_in(hello: str) -> str:
    return str(loads(hello)[-1])


class Collected(NamedTuple):
    """What one worker has collected, with its plan as JSON."""

    worker: str
    ids: Sequence[str]
    plan: str | None


class WorkerHandle:
    """What the controller knows of one worker, with the channel to it."""

    def __init__(self, worker: Any, channel: execnet.Channel) -> None:
        self.worker = worker  # xdist's node
        self.name = str(worker.gateway.id)
        self.channel = channel
        self.release: str | None = None  # of its plugin, once it has said hello
        self.planned: messages.HasPlanned | None = None
        self.collected: Collected | None = None
        self.reads_code = False  # of the tests, for the others too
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
