"""Messages as they travel.

A worker may be another machine, and the controller must run nothing that it sends. So workers send JSON,
from which the controller builds only the named tuples that the annotations of a message ask for. The
controller may send pickles, since a worker runs its code in any case.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from json import dumps, loads  # all four bound now, because suites mock them
from pickle import dumps as pickled
from pickle import loads as unpickled
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import execnet

from ..core.gc import gc_paused
from ..core.plan import Plan
from .messages import Asked, Question, ToController, ToWorker

PICKLE_PROTOCOL = 4
MESSAGES = {kind.__name__: kind for kind in (*get_args(ToController), *get_args(Question))}

Builder = Callable[[Any], Any]


def send_to_worker(channel: execnet.Channel, message: ToWorker) -> None:
    _send(channel, pickled(message, PICKLE_PROTOCOL))


def from_controller(data: bytes) -> ToWorker:
    message: ToWorker = unpickled(data)
    return message


def send_to_controller(channel: execnet.Channel, message: ToController) -> None:
    if isinstance(message, Asked):
        _send(channel, dumps([type(message.request).__name__, message.request, message.serial]))
    else:
        _send(channel, dumps([type(message).__name__, message]))


def from_worker(text: str) -> ToController:
    name, fields, *serial = loads(text)
    build = _builder(MESSAGES[name])
    if serial:
        return Asked(build(fields), serial[0])
    message: ToController = build(fields)
    return message


def encode_plan(plan: Plan) -> str:
    return dumps(plan, separators=(",", ":"), default=sorted)  # a set becomes a list


@gc_paused()
def decode_plan(text: str) -> Plan:
    plan: Plan = _builder(Plan)(loads(text))
    return plan


def _send(channel: execnet.Channel, data: str | bytes) -> None:
    with suppress(OSError):  # the other side is gone, which xdist reports
        channel.send(data)


def _as_it_is(value: Any) -> Any:
    return value


@cache
def _builder(annotation: Any) -> Builder:
    """A function that makes a value of this type from its JSON, where every tuple has become a list."""
    if hasattr(annotation, "_fields"):
        return _named_tuple_builder(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return tuple
    inner = [_builder(argument) for argument in arguments if argument is not NoneType]
    if all(builder is _as_it_is for builder in inner):
        return _as_it_is
    (build,) = inner
    if origin in (Union, UnionType):
        return lambda value: None if value is None else build(value)
    return lambda values: [build(value) for value in values]


def _named_tuple_builder(kind: Any) -> Builder:
    builders = enumerate(map(_builder, get_type_hints(kind).values()))
    nested = [(place, builder) for place, builder in builders if builder is not _as_it_is]

    def build(fields: list[Any]) -> Any:
        for place, builder in nested:
            fields[place] = builder(fields[place])
        return kind._make(fields)

    return build
