"""What the process that runs a test tells and asks the one that reports the run, which may be itself."""

from __future__ import annotations

from collections.abc import Sequence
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
    """Answered with a `Provided` once the fixture is up or broken, or with None: set it up yourself."""

    fixture: str


class Provided(NamedTuple):
    fixture: str
    text: str | None  # its value, unless it is broken
    cause: Cause | None = None


class Release(NamedTuple):
    """This process is done with a shared fixture. Its owner is answered when all the others are."""

    fixture: str


class TornDown(NamedTuple):
    fixture: str


class Revised(NamedTuple):
    """A test that had ended has run again."""

    test: int
    result: Result


class LateTeardown(NamedTuple):
    """Sent before a teardown that belongs to no running test, and again after it."""

    last: int  # the test that any error is reported on
    has_failed: bool | None = None  # None before


Request = Write | Forget | Read | ListKeys | Claim | Provided | Release | TornDown | Revised | LateTeardown


class Connection(Protocol):
    """The way to the request handler, run/request_handler.py."""

    def tell(self, request: Request) -> None: ...

    def ask(self, request: Request) -> Any: ...
