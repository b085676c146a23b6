"""What the controller and one worker say to each other, on an execnet channel of their own.

A worker's first message is a greeting in JSON, which every release can read. Only if the versions agree
do the pickled messages below follow. (Both ends run each other's code anyway, which is what execnet is.)
Reports share the channel by way of relay.py. The shutdown travels on xdist's own, and execnet keeps the
order across the two.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from json import dumps, loads  # all four bound now, because suites mock them
from pickle import dumps as pickled
from pickle import loads as unpickled
from typing import TYPE_CHECKING, Any, NamedTuple

import execnet

if TYPE_CHECKING:
    from ..core.scheduling.workers import Job
    from ..core.verdicts import Result
    from ..execute.requests import Request

VERSION = 3  # raise it when a message, the brief or the plan changes
PROTOCOL = 4  # of pickle
KEY = "xdepends-invitation"  # in `workerinput`


class Invitation(NamedTuple):
    """In `workerinput`, as a plain list, since other plugins may write that as JSON."""

    version: int
    channel: int
    wants_plan: bool


class Hello(NamedTuple):
    version: int
    release: str


# To the controller


class WantsBrief(NamedTuple):
    """It is about to plan. Answered with the brief."""


class Planned(NamedTuple):
    plan: bytes  # still pickled, since equal plans need be opened only once
    is_watched: bool


class Refused(NamedTuple):
    usage_error: str


class Ready(NamedTuple):
    """After `Start` and any `--ramp` delay."""

    unplanned: Sequence[str]  # items that a plugin has added since the plan


class Began(NamedTuple):
    """Only in a watched run, where xdist has chosen the test."""

    test: int


class Ended(NamedTuple):
    test: int
    result: Result
    stop: str  # why this worker wants the run to stop, if it does


class Returned(NamedTuple):
    """Tests that it has not started, and will not."""

    tests: Sequence[int]
    stop: str = ""


class Settled(NamedTuple):
    stop: str = ""


class Asked(NamedTuple):
    request: Request | WantsBrief
    serial: int  # 0 if it wants no answer


# To a worker


class Start(NamedTuple):
    plan: bytes | None  # the first worker's, if that differs from its own


class Run(NamedTuple):
    jobs: Sequence[Job]


class Recall(NamedTuple):
    pass


class Settle(NamedTuple):
    keep_for: int


class Answer(NamedTuple):
    serial: int
    value: Any


class Interrupt(NamedTuple):
    is_final: bool  # the process is to end at once


ToController = Hello | Planned | Refused | Ready | Began | Ended | Returned | Settled | Asked
ToWorker = Start | Run | Recall | Settle | Answer | Interrupt
Parcel = tuple[bytes, ...]  # from relay.py: xdist's events, and last a message or nothing, each pickled


def pack(value: object) -> bytes:
    return pickled(value, PROTOCOL)


def send(channel: execnet.Channel, message: ToController | ToWorker) -> None:
    with suppress(OSError):  # the other side is gone, which xdist reports
        channel.send(dumps(["hello", *message]) if isinstance(message, Hello) else pack(message))


def unpack(data: str | bytes) -> Any:
    return Hello(*loads(data)[1:3]) if isinstance(data, str) else unpickled(data)
