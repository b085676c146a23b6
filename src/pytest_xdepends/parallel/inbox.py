"""A worker's end of its channel. execnet's thread fills it, also while a test is running."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from itertools import count
from threading import Condition
from typing import Any

import execnet

from ..compat.pytest_forked import FORKED
from ..core.scheduling.workers import EndScopes, EndService, Job, Recall, Send, StartService
from ..handoff import HandoffError
from ..runtime.requests import Request
from . import encoding, messages

Chore = StartService | EndService | messages.SetUpSession  # which goes ahead of the jobs


class Inbox:
    """What the controller has sent, and the runner's connection to it.

    A value is sent at once, so that it outlives a crash.
    """

    def __init__(self, channel: execnet.Channel) -> None:
        self.changed = Condition()
        self.jobs: deque[Job] = deque()
        self.start: messages.Start | None = None
        self.is_closed = False
        self.is_disconnected = False
        self.on_interrupt: Callable[[], None] = lambda: None
        self._channel = channel
        self._process = os.getpid()
        self._scope_requests: deque[EndScopes] = deque()
        self._chores: deque[Chore] = deque()
        self._is_in_test = False
        self._serials = count(1)
        self._answers: dict[int, Any] = {}
        channel.setcallback(self._receive, endmarker=None)

    def send(self, message: messages.ToController) -> None:
        __tracebackhide__ = True
        if os.getpid() != self._process:  # where execnet's thread does not exist
            raise HandoffError(f"handoff cannot be used {FORKED}")
        encoding.send_to_controller(self._channel, message)

    def _receive(self, data: bytes | None) -> None:
        with self.changed:
            message = None if data is None else encoding.from_controller(data)
            match message:
                case None:
                    self.is_disconnected = self.is_closed = True
                case Send(jobs=jobs):
                    self.jobs += jobs
                case Recall():
                    # Under the lock: the controller must hear of it before any later test starts.
                    self.send(messages.Returned([job.test for job in self.jobs]))
                    self.jobs.clear()
                case EndScopes():
                    self._scope_requests.append(message)
                    self._answer_scope_requests()
                case StartService() | EndService() | messages.SetUpSession():
                    self._chores.append(message)
                case messages.Answer(serial, value):
                    self._answers[serial] = value
                case messages.Interrupt(is_final):
                    if is_final:
                        os._exit(2)
                    self.on_interrupt()
                case messages.Start() as start:
                    self.start = start
            self.changed.notify_all()

    def _answer_scope_requests(self) -> None:
        """A running test has had its leftovers ended before it began, and needs the rest."""
        while self._is_in_test and self._scope_requests:
            self._scope_requests.pop()
            self.send(messages.ScopesEnded())

    def set_in_test(self, is_in_test: bool) -> None:
        with self.changed:
            self._is_in_test = is_in_test
            self._answer_scope_requests()

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def take(self) -> Job | EndScopes | Chore | None:
        """What to do next. Nothing after a shutdown: nothing new starts then."""
        with self.changed:
            while not (self.jobs or self._scope_requests or self._chores or self.is_closed):
                self.changed.wait()
            if self.is_closed:
                return None
            if self._chores:
                return self._chores.popleft()
            if self.jobs:
                return self.jobs.popleft()
            return self._scope_requests.popleft()

    def tell(self, request: Request) -> None:
        __tracebackhide__ = True
        self.send(messages.Asked(request, 0))

    def ask(self, request: messages.Question) -> Any:
        __tracebackhide__ = True
        serial = next(self._serials)
        self.send(messages.Asked(request, serial))
        with self.changed:
            self.changed.wait_for(lambda: serial in self._answers or self.is_disconnected)
            if serial not in self._answers:
                raise ConnectionError("the controller is gone, and the values of the run with it")
            return self._answers.pop(serial)
