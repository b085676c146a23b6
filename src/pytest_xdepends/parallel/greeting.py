"""How the controller and a worker learn that both have this plugin, and in the same release.

Every parallel run loads this, and every release must be able to read it, so its form never changes.
"""

from __future__ import annotations

import sys
from json import dumps, loads  # bound now, because suites mock them
from typing import NamedTuple

import execnet

KEY = "xdepends-invitation"  # in `workerinput`
PLACE = "xdepends_channel"  # in a worker's `sys`, from before pytest starts there until our plugin does


class Invitation(NamedTuple):
    """The controller's entry in `workerinput`. It is a plain list there, so as to be fit for JSON."""

    release: str
    wants_plan: bool


def open_channel(gateway: execnet.Gateway) -> execnet.Channel:
    """A channel to a worker that is about to start. In `workerinput` it would make that unfit for JSON."""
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
