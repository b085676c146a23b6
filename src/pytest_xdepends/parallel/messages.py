"""What the controller and one worker say to each other, on an execnet channel of their own.

They follow the greeting, and encoding.py says how they travel. Reports and the shutdown go by xdist's own
channel, and execnet keeps the order across the two.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core.results import Result
from ..core.scheduling.workers import EndScopes, EndService, Recall, Send, StartService
from ..runtime.requests import Request

# To the controller


class WantsPlanInputs(NamedTuple):
    """A worker's request for what it needs to plan. It is answered with the plan's inputs."""


Question = Request | WantsPlanInputs


class HasPlanned(NamedTuple):
    plan: str  # still encoded, since equal plans need be opened only once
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


class ScopesEnded(NamedTuple):
    stop: str = ""


class Asked(NamedTuple):
    request: Question
    serial: int  # 0 if it wants no answer


# To a worker, beside the scheduler's own instructions


class Start(NamedTuple):
    plan: str | None  # the first worker's, if that differs from its own
    is_late: bool  # tests may have run before this process started


class SetUpSession(NamedTuple):
    """For a worker that has to wait for its first test."""

    fixtures: Sequence[str]


class Answer(NamedTuple):
    serial: int
    value: Any


class Interrupt(NamedTuple):
    is_final: bool  # the process is to end at once


ToController = HasPlanned | Refused | Ready | Began | Ended | Returned | ScopesEnded | Asked
ToWorker = Start | SetUpSession | Send | Recall | EndScopes | StartService | EndService | Answer | Interrupt
