"""A quicker way to the controller for the events that xdist sends of every test.

execnet encodes them in pure Python, which is a third of what a short test costs, and the next test waits
behind that. So a worker that we schedule pickles them, and the controller hands them to xdist as if they
had come on its own channel.

What stays true: xdist gets the same events in the same order, each sent before the test goes on. An event
with anything but plain data in it is left to xdist, so the controller never imports a suite's classes.
"""

from __future__ import annotations

from contextlib import suppress
from io import BytesIO
from pickle import Pickler, PicklingError, loads

import execnet

Event = tuple[str, dict[str, object]]
Relayed = tuple[bytes]  # in a tuple, which none of our own messages is

OF_EVERY_TEST = frozenset({"logstart", "testreport", "logfinish"})


class _PlainPickler(Pickler):
    def reducer_override(self, value: object) -> object:
        """pickle asks here about all that is not exactly a built-in number, text or container."""
        raise PicklingError(type(value))


def send(channel: execnet.Channel, event: Event) -> bool:
    """False if xdist must send it itself."""
    if event[0] not in OF_EVERY_TEST:
        return False
    pickled = BytesIO()
    try:
        _PlainPickler(pickled, 4).dump(event)
    except PicklingError:
        return False
    with suppress(OSError):  # the controller has stopped listening
        channel.send((pickled.getvalue(),))
    return True


def unpack(relayed: Relayed) -> Event:
    event: Event = loads(relayed[0])
    return event
