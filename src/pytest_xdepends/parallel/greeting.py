"""How the controller and a worker learn that both have this plugin, and in the same release.

Every parallel run loads this, and every release must be able to read it, so its form never changes.
"""

from __future__ import annotations

from json import dumps, loads  # bound now, because suites mock them
from typing import NamedTuple

KEY = "xdepends-invitation"  # in `workerinput`


class Invitation(NamedTuple):
    """The controller's entry in `workerinput`. It is a plain list there, for plugins that write it as JSON."""

    release: str
    channel: int  # the id of the channel for all later messages
    wants_plan: bool


def hello(release: str) -> str:
    """A worker's first message. Release 0.2.0 reads the second entry, and later ones the last."""
    return dumps(["hello", release, release])


def release_in(hello: str) -> str:
    return str(loads(hello)[-1])
