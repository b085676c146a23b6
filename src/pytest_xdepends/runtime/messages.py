"""The messages between a process that runs tests and the `Run`, which may be in the same process.

Between processes they travel on an execnet channel of their own, as parallel/encoding.py says. Reports and
the shutdown go by xdist's channel, and execnet keeps the order across the two.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..graph.results import Cause, Result
from ..scheduling.workers import EndScopes, EndService, Recall, Send, StartService

YOURS, TAKEN = "set it up yourself", "another has claimed it"


class Write(NamedTuple):
    """A test has set or removed a `handoff` value."""

    test: int
    key: str
    text: str | None  # None removes the value


class Forget(NamedTuple):
    """The test starts again, with none of its values."""

    test: int


class Read(NamedTuple):
    """Asks for the upstream values of a key. The answer has each writer's id and value."""

    test: int
    key: str
    hidden_too: bool
    readers: Sequence[int] = ()  # for a wide fixture, all its users


class ListKeys(NamedTuple):
    """Asks for the keys that the tests upstream have written."""

    test: int


class Claim(NamedTuple):
    """Asks for a service. The answer is `YOURS`, a `SetUpFirst`, or a `Provided` once it is up or broken."""

    service: str
    may_wait: bool = True  # if not, it is answered with `TAKEN` where another has claimed it


class SetUpFirst(NamedTuple):
    """An answer to a claim: another worker waits for this service, which only this process can set up."""

    service: str


class Provided(NamedTuple):
    """A service is up, with its value, or else broken."""

    service: str
    text: str | None  # its value, unless it is broken
    cause: Cause | None = None
    seconds: float = 0.0
    token: str = ""
    logs: Sequence[str] = ()  # paths
    warnings: Sequence[str] = ()
    environment: Mapping[str, str | None] = {}  # the variables that its setup has set or removed
    report: str = ""  # the error of a setup in the background, which some test has yet to show
    is_kept: bool = False  # by a keeper, so that it does not depend on its owner
    traceback: str = ""  # of a broken one


class SlotsOf(NamedTuple):
    """Asks for the slots that a service holds."""

    service: str


class Release(NamedTuple):
    """This process is done with a service. Its owner is answered when all the others are."""

    service: str


class TornDown(NamedTuple):
    """A service has been torn down."""

    service: str
    error: str = ""
    traceback: str = ""


class SavePending(NamedTuple):
    """A setup with a deferred cleanup is about to start. Answered once that is on disk, or with the error."""

    setup: int


class Waiting(NamedTuple):
    """A wait has lasted long enough to be announced."""

    what: str
    process: int


class Exit(NamedTuple):
    """`pytest.exit` has been called outside any test."""

    reason: str
    code: int | None


class SessionFixtureBegan(NamedTuple):
    """A test is setting up an autouse session fixture that every worker will need."""

    name: str


class Fault(NamedTuple):
    """An error that belongs to no test."""

    text: str


class Revised(NamedTuple):
    """A test that had ended has run again."""

    test: int
    result: Result


class TeardownBegan(NamedTuple):
    """A late teardown begins, which belongs to no running test."""

    last: int  # the test that any error is reported on


class TeardownEnded(NamedTuple):
    """A late teardown has ended."""

    last: int
    error: str = ""
    traceback: str = ""


class WantsPlanInputs(NamedTuple):
    """A worker's request for what it needs to plan. It is answered with the plan's inputs."""


AboutService = Claim | Provided | SlotsOf | Release | TornDown
Question = WantsPlanInputs | Read | ListKeys | SavePending | Claim | SlotsOf | Release
Notice = (
    Write
    | Forget
    | Revised
    | TeardownBegan
    | TeardownEnded
    | Provided
    | TornDown
    | Fault
    | Waiting
    | Exit
    | SessionFixtureBegan
)


class Connection(Protocol):
    """The way from a runner to the `Run`, which may be in the same process."""

    def tell(self, notice: Notice) -> None: ...

    def ask(self, question: Question) -> Any: ...


class HasPlanned(NamedTuple):
    """A worker has made its plan."""

    plan: str  # still encoded, since equal plans need be opened only once
    is_watched: bool


class Refused(NamedTuple):
    """A worker cannot plan, because of a usage error."""

    usage_error: str


class Ready(NamedTuple):
    """A worker can take tests. It says so after `Start` and any `--ramp` delay."""

    unplanned: Sequence[str]  # items that a plugin has added since the plan


class Began(NamedTuple):
    """A test starts that the scheduler has not sent, which is so in a serial or watched run."""

    test: int


class Ended(NamedTuple):
    """A test has ended."""

    test: int
    result: Result
    stop: str  # why this worker wants the run to stop, if it does


class Returned(NamedTuple):
    """A worker gives back tests that it has not started."""

    tests: Sequence[int]
    stop: str = ""


class ScopesEnded(NamedTuple):
    """A worker has ended the scopes that it had left up."""

    stop: str = ""


class Asked(NamedTuple):
    """A question, for which its sender waits."""

    question: Question
    serial: int  # which the answer repeats


# To a process that runs tests, beside the scheduler's own instructions


class Start(NamedTuple):
    """Tells a worker to start its loop."""

    plan: str | None  # the first worker's, if that differs from its own


class SetUpSession(NamedTuple):
    """Tells a worker that has to wait for its first test to set up these session fixtures."""

    fixtures: Sequence[str]


class Answer(NamedTuple):
    """The answer to the question with this serial number."""

    serial: int
    value: Any


class Interrupt(NamedTuple):
    """Tells a worker to cut its running test short."""

    is_final: bool  # the process is to end at once


ToController = HasPlanned | Refused | Ready | Began | Ended | Returned | ScopesEnded | Asked | Notice
ToWorker = Start | SetUpSession | Send | Recall | EndScopes | StartService | EndService | Answer | Interrupt
