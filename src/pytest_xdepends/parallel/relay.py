"""A quicker way to the controller for the events that xdist sends of every test.

execnet encodes them in pure Python and sends each on its own, and the next test waits behind that. So a
worker that we schedule pickles them, and sends those that end a test in one parcel with its result. The
controller hands them to xdist as if they had come on its own channel.

What stays true:
- xdist gets the same events in the same order.
- Only a passed teardown and a `logfinish` ever wait, so a crash or a hang hides no error.
- An event with anything but plain data is left to xdist, so the controller imports no class of the suite.
"""

from __future__ import annotations

from contextlib import suppress
from io import BytesIO
from pickle import Pickler, PicklingError
from typing import Any, NoReturn

import execnet

from . import messages

Event = tuple[str, dict[str, Any]]

OF_EVERY_TEST = frozenset({"logstart", "testreport", "logfinish"})


class Relay:
    def __init__(self, channel: execnet.Channel) -> None:
        self._channel = channel
        self._waiting: list[bytes] = []

    def take(self, event: Event) -> bool:
        """False if xdist must send it itself."""
        pickled = _pickled(event) if event[0] in OF_EVERY_TEST else None
        if pickled:
            self._waiting.append(pickled)
        if not (pickled and _may_wait(event)):
            self.flush()
        return pickled is not None

    def flush(self, result: messages.Ended | None = None) -> None:
        events, self._waiting = self._waiting, []
        if events or result:
            parcel: messages.Parcel = (*events, messages.pack(result) if result else b"")
            with suppress(OSError):  # the controller has stopped listening
                self._channel.send(parcel)


def _may_wait(event: Event) -> bool:
    name, fields = event
    if name == "testreport":
        return (fields["data"].get("when"), fields["data"].get("outcome")) == ("teardown", "passed")
    return name == "logfinish"


class _PlainPickler(Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        """pickle asks here about all that is not exactly a built-in number, text or container."""
        raise PicklingError(type(value))


def _pickled(event: Event) -> bytes | None:
    file = BytesIO()
    try:
        _PlainPickler(file, messages.PROTOCOL).dump(event)
    except PicklingError:
        return None
    return file.getvalue()
