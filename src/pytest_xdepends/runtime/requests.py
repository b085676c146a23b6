"""What the process that runs a test tells and asks the one that reports the run, which may be itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ..core.results import Cause, Result


class Write(NamedTuple):
    test: int
    key: str
    text: str | None  # None removes the value


class Forget(NamedTuple):
    """The test starts again, with none of its values."""

    test: int


class Read(NamedTuple):
    """Answered with the writers' ids and values."""

    test: int
    key: str
    hidden_too: bool
    readers: Sequence[int] = ()  # for a wide fixture, all its users


class ListKeys(NamedTuple):
    test: int


class Claim(NamedTuple):
    """Answered with `YOURS`, a `SetUpFirst`, or else with a `Provided` once the service is up or broken."""

    service: str
    may_wait: bool = True  # if not, it is answered with `TAKEN` where another has claimed it


YOURS, TAKEN = "set it up yourself", "another has claimed it"


class SetUpFirst(NamedTuple):
    """An answer to a claim: another worker waits for this service, which only this process can set up."""

    service: str


class Provided(NamedTuple):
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
    """Answered with the slots that a service holds."""

    service: str


class Release(NamedTuple):
    """This process is done with a service. Its owner is answered when all the others are."""

    service: str


class TornDown(NamedTuple):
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
    last: int
    error: str = ""
    traceback: str = ""


AboutService = Claim | Provided | SlotsOf | Release | TornDown
Request = (
    Write
    | Forget
    | Read
    | ListKeys
    | Revised
    | TeardownBegan
    | TeardownEnded
    | SavePending
    | Fault
    | Waiting
    | Exit
    | SessionFixtureBegan
    | AboutService
)


class Connection(Protocol):
    """The way to the request handler, run/request_handler.py."""

    def tell(self, request: Request) -> None: ...

    def ask(self, request: Request) -> Any: ...
