"""Messages as they travel.

A worker may be another machine, and the controller must run nothing that it sends. So workers send JSON,
from which the controller builds only the named tuples that the annotations of a message ask for. The
controller may send pickles, since a worker runs its code in any case.
"""

from __future__ import annotations

from contextlib import suppress
from json import dumps, loads  # all four bound now, because suites mock them
from pickle import dumps as pickled
from pickle import loads as unpickled
from typing import cast, get_args

import execnet

from ..graph.edges import gc_paused
from ..graph.plan import Plan
from ..record.decoding import from_json
from ..runtime.messages import Asked, Question, ToController, ToWorker

PICKLE_PROTOCOL = 4
MESSAGES = {kind.__name__: kind for kind in (*get_args(ToController), *get_args(Question))}


def send_to_worker(channel: execnet.Channel, message: ToWorker) -> None:
    _send(channel, pickled(message, PICKLE_PROTOCOL))


def from_controller(data: bytes) -> ToWorker:
    message: ToWorker = unpickled(data)
    return message


def send_to_controller(channel: execnet.Channel, message: ToController) -> None:
    if isinstance(message, Asked):
        _send(channel, dumps([type(message.question).__name__, message.question, message.serial]))
    else:
        _send(channel, dumps([type(message).__name__, message]))


def from_worker(text: str) -> ToController:
    """Return the message that a worker has sent as JSON."""
    name, fields, *serial = loads(text)
    message = from_json(MESSAGES[name], fields)
    return Asked(message, serial[0]) if serial else cast(ToController, message)


def encode_plan(plan: Plan) -> str:
    return dumps(plan, separators=(",", ":"), default=sorted)  # a set becomes a list


@gc_paused()
def decode_plan(text: str) -> Plan:
    plan: Plan = from_json(Plan, loads(text))
    return plan


def _send(channel: execnet.Channel, data: str | bytes) -> None:
    with suppress(OSError):  # the other side is gone, which xdist reports
        channel.send(data)
