"""A worker's test loop. xdist's own starts a test only once it knows the next, which would hang."""

from __future__ import annotations

from collections import deque
from threading import Condition
from typing import Any

import execnet
import pytest

from ..collect.suite import Suite
from ..core.plan import block_from_json
from ..core.verdicts import NOT_RUN
from ..execute.attempt import Result
from ..execute.runner import Gate
from . import messages as wire
from .xdist_internals import Interactor


class Inbox:
    """What the controller has sent. execnet's thread fills it, also while a test is running."""

    def __init__(self, channel: execnet.Channel) -> None:
        self.channel = channel
        self.jobs: deque[list[Any]] = deque()
        self.changed = Condition()
        self.tidy_for: int | None = None
        self.started = False
        self.closed = False
        self._serial = 0
        self._answers: dict[int, Any] = {}
        self._disconnected = False
        channel.setcallback(self._receive, endmarker=None)

    def _receive(self, text: str | None) -> None:
        if text is None:
            self._disconnected = True
            return self.close()
        name, arguments = wire.parse(text)
        with self.changed:
            if name == "run":
                self.jobs += arguments[0]
            elif name == "recall":
                # Under the lock: the controller must hear of it before any later test starts.
                wire.send(self.channel, "returned", [job[0] for job in self.jobs], "")
                self.jobs.clear()
            elif name == "tidy":
                self.tidy_for = arguments[0]
            elif name == "answer":
                self._answers[arguments[0]] = arguments[1]
            else:
                self.started = True
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()

    def wait(self) -> tuple[list[Any] | None, int | None]:
        """A job, or a test to tidy up for. Neither after a shutdown: nothing new starts then."""
        with self.changed:
            while not (self.jobs or self.closed or self.tidy_for is not None):
                self.changed.wait()
            if self.closed:
                return None, None
            hint, self.tidy_for = self.tidy_for, None
            return (self.jobs.popleft() if hint is None else None), hint

    def ask(self, name: str, *arguments: object) -> Any:
        with self.changed:
            serial = self._serial = self._serial + 1
        wire.send(self.channel, name, serial, *arguments)
        with self.changed:
            self.changed.wait_for(lambda: serial in self._answers or self._disconnected)
            if serial not in self._answers:
                raise ConnectionError("the controller is gone, and the handoff values with it")
            return self._answers.pop(serial)


class RemoteStore:
    """The handoff values stay on the controller. Each write goes there at once, to outlive a crash."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def write(self, node: int, key: str, text: str | None) -> None:
        __tracebackhide__ = True
        wire.send(self._inbox.channel, "write", node, key, text)

    def forget(self, node: int) -> None:
        wire.send(self._inbox.channel, "forget", node)

    def read(self, node: int, key: str, hidden_too: bool) -> list[tuple[str, str]]:
        return [(writer, text) for writer, text in self._inbox.ask("read", node, key, hidden_too)]

    def keys(self, node: int) -> list[str]:
        return list(self._inbox.ask("keys", node))


class Loop:
    def __init__(self, session: pytest.Session, suite: Suite, channel: execnet.Channel) -> None:
        self._session = session
        self._plan = suite.plan
        self._channel = channel
        self._inbox = Inbox(channel)
        self._gate = Gate(session, suite, RemoteStore(self._inbox), parallel=True)
        self._xdist = Interactor(session.config)
        self._xdist.on_shutdown(self._inbox.close)
        self._kept = set(map(id, session.items))  # a plugin may have dropped some since the plan
        session.items[:] = self._gate.items

    def run(self, ramp: float) -> None:
        inbox = self._inbox
        with inbox.changed:
            inbox.changed.wait_for(lambda: inbox.started or inbox.closed)
            inbox.changed.wait_for(lambda: inbox.closed, timeout=ramp)
        wire.send(self._channel, "ready")
        while True:
            job, hint = inbox.wait()
            if job:
                self._run(*job)
            elif hint is not None:
                self._tidy(self._gate.items[hint])
                wire.send(self._channel, "tidy-done")
            else:
                return self._tidy(None)

    def _stop_reason(self) -> str:
        return str(self._session.shouldfail or self._session.shouldstop or "")

    def _run(self, test: int, block: Any, hint: int | None) -> None:
        gate = self._gate
        item = gate.items[test]
        if id(item) not in self._kept:
            wire.send(self._channel, "ended", test, Result(NOT_RUN), "")
            return
        self._tidy(item)
        if self._stop_reason() and not self._plan.tests[test].cleanup:
            wire.send(self._channel, "returned", [test], self._stop_reason())
            return
        with self._inbox.changed:
            following = self._inbox.jobs[0][0] if self._inbox.jobs else hint
        self._xdist.reports_are_for(test)
        gate.begin(test, block_from_json(block))
        nextitem = None if following is None else gate.items[following]
        self._session.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        wire.send(self._channel, "ended", test, gate.end(), self._stop_reason())

    def _tidy(self, item: pytest.Item | None) -> None:
        if self._gate.has_leftovers(item):
            wire.send(self._channel, "tidying")
            succeeded = self._gate.tidy(item)
            wire.send(self._channel, "tidied", succeeded, self._stop_reason())
