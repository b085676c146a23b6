"""One plan being run. Messages from the processes that run its tests go in, and instructions for them come
out.

Serial, parallel and watched runs differ only in their scheduler, and in how the messages travel. A watched
run has no scheduler, since xdist chooses its tests.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from ..graph.results import Result
from ..runtime import messages
from ..scheduling.progress import Progress
from ..scheduling.workers import EndService, StartService
from ..services.table import Reply, ServiceListener, ServiceTable
from .ledger import Ledger


class Scheduling(ServiceListener, Protocol):
    """Whoever decides which test is ready, and so must hear of every result."""

    progress: Progress

    def ended(self, name: str, test: int, result: Result) -> None: ...


class Run:
    """Takes the messages of one plan's processes, enters them in the ledger, and answers them."""

    def __init__(
        self,
        ledger: Ledger,
        scheduler: Scheduling | None,
        send: Callable[[str, messages.ToWorker], None],
        *,
        only_owner: str | None = None,
    ) -> None:
        """`send` is given a worker's name and an instruction. `only_owner` is to own all planned services."""
        self.ledger = ledger
        self.tearing_down: dict[str, int] = {}  # the workers in a late teardown, with their last tests
        self.exit: messages.Exit | None = None
        self.session_fixtures: dict[str, None] = {}  # the autouse ones that some test has begun to set up
        self._scheduler = scheduler
        self._send = send
        self._only_owner = only_owner
        self._setups = {setup for deferred in ledger.plan.deferred for setup in deferred.setups}

    @cached_property
    def services(self) -> ServiceTable:
        """Which process has each service."""
        assert self._scheduler, "a watched run has no services"
        return ServiceTable(
            self.ledger,
            self._scheduler,
            ask_to_start=lambda worker, service: self._send(worker, StartService(worker, service)),
            ask_to_end=lambda worker, service: self._send(worker, EndService(service)),
            only_owner=self._only_owner,
        )

    def receive(self, worker: str, message: messages.ToController, at: float) -> None:
        """Take a message that a worker has sent. `at` is the time of its arrival."""
        ledger, scheduler = self.ledger, self._scheduler
        match message:
            case messages.Asked(question, serial):
                self._answer(
                    worker, question, lambda value: self._send(worker, messages.Answer(serial, value))
                )
            case messages.Began(test):
                ledger.began(worker, test, at)
                if scheduler is None:  # xdist may run a test again after a crash
                    ledger.values.forget(test)
            case messages.Ended(test, result, _):
                self._ended(worker, test, result, at)
            case messages.Revised(test, result):
                ledger.revised(test, result)
                if scheduler:
                    scheduler.progress.revise(test, result)
            case messages.Write(test, key, text):
                ledger.values.write(test, key, text)
                if test in self._setups:
                    ledger.save_pending(test)
            case messages.Forget(test):
                ledger.values.forget(test)
            case messages.TeardownBegan(last):
                self.tearing_down[worker] = last
            case messages.TeardownEnded(last, error, traceback):
                self.tearing_down.pop(worker, None)
                if error:
                    ledger.teardown_failed(last, error, traceback)
                if error and scheduler:
                    scheduler.progress.teardown_failed(last)
            case messages.Provided() | messages.TornDown():
                self.services.handle(worker, message, lambda value: None)
            case messages.SessionFixtureBegan(name):
                self.session_fixtures[name] = None
            case messages.Waiting(what, process):
                ledger.announce(what, process)
            case messages.Fault(text):
                ledger.add_fault(text)
            case messages.Exit():
                self.exit = self.exit or message

    def _ended(self, worker: str, test: int, result: Result, at: float) -> None:
        """Enter a test's result in the ledger, and tell the scheduler."""
        earlier = self.ledger.entries[test]
        self.ledger.ended(worker, test, result, at)
        if self._scheduler:
            self._scheduler.ended(worker, test, result)
        elif earlier and earlier.is_failure:  # a crash still counts if xdist runs the test again
            self.ledger.entries[test] = earlier

    def _answer(self, worker: str, question: messages.Question, reply: Reply) -> None:
        """Answer a process's question about `handoff` values, a pending cleanup or a service."""
        values = self.ledger.values
        match question:
            case messages.Read(test, key, hidden_too, readers) if readers:
                reply(values.read_in_common(test, key, hidden_too, readers))
            case messages.Read(test, key, hidden_too):
                reply(values.read(test, key, hidden_too))
            case messages.ListKeys(test):
                reply(values.keys(test))
            case messages.SavePending(setup):
                reply(self.ledger.save_pending(setup))
            case messages.Claim() | messages.SlotsOf() | messages.Release():
                self.services.handle(worker, question, reply)
