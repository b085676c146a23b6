"""The channel between the controller and one worker. A message is a JSON list that starts with its name.

To the controller:
    hello VERSION RELEASE          first of all
    plan JSON | refused MESSAGE    after collection, where there is something to say
    ready                          after `start`, and any --ramp delay
    ended TEST RESULT STOP         STOP says why this worker wants the run to stop, if it does
    returned TESTS STOP            tests that it has not started, and will not
    tidying, tidied OK STOP        around a teardown that belongs to no running test
    tidy-done                      the answer to `tidy`
    write TEST KEY TEXT, forget TEST
    read SERIAL TEST KEY HIDDEN_TOO, keys SERIAL TEST
To a worker:
    start, run JOBS, recall, tidy HINT, answer SERIAL DATA

Reports and the shutdown travel on xdist's own channel. execnet keeps the order across the two.
"""

from __future__ import annotations

from contextlib import suppress
from json import dumps, loads  # bound now, because suites mock these
from typing import Any

import execnet

VERSION = 1  # raise it when a message or the plan changes
KEY = "xdepends"  # in `workerinput`


def send(channel: execnet.Channel, *message: object) -> None:
    with suppress(OSError):  # the other side is gone, which xdist reports
        channel.send(dumps(message))


def parse(text: str) -> tuple[str, list[Any]]:
    name, *arguments = loads(text)
    return name, arguments
