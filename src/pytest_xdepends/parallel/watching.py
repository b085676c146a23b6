"""Taking notes for a record or report while xdist's own scheduler and loop run a suite that declares nothing.

This is the controller's half, and watching_worker.py is the workers'.

What stays true: nothing here decides where or when a test runs, or changes an outcome.
"""

from __future__ import annotations

from collections.abc import Callable

import pytest

from .. import clock
from ..core.plan import Plan
from ..core.results import crashed
from ..internals.xdist import Session, XdistWorker, is_crash, name_of, origin_of
from ..run.ledger import Ledger
from ..run.request_handler import RequestHandler
from ..run.state import RunState
from . import messages
from .encoding import decode_plan
from .failure_hints import Hints
from .worker_handle import WorkerHandle


class ControllerNotes:
    """The plugin on the controller, which enters what the workers tell into the run's state."""

    def __init__(
        self, config: pytest.Config, xdist: Session, run_state: RunState, begin: Callable[[int | None], None]
    ):
        self._run_state = run_state
        self._begin = begin
        self._key = xdist.pool_of
        self._books: dict[int, tuple[Ledger, RequestHandler]] = {}
        self._hints = Hints(run_state)
        self._workers = None if xdist.mode == "each" else xdist.worker_count
        config.pluginmanager.register(self)

    def add(self, handle: WorkerHandle) -> Plan:
        """A worker has collected. If its tests are not those of the others, xdist runs none."""
        assert handle.planned
        key = self._key(handle.worker)
        if key not in self._books:
            ledger = self._run_state.open(decode_plan(handle.planned.plan))
            self._books[key] = ledger, RequestHandler(ledger)
        ledger, _ = self._books[key]
        ledger.workers[handle.name] = None
        return ledger.plan

    def receive(self, handle: WorkerHandle, message: messages.ToController, at: float) -> None:
        ledger, request_handler = self._books[self._key(handle.worker)]
        match message:
            case messages.Began(test):
                if not self._run_state.has_begun:
                    self._begin(self._workers)
                ledger.began(handle.name, test, at)
                ledger.values.forget(test)  # it may be running again, after a crash
            case messages.Ended(test, result, _):
                earlier = ledger.entries[test]
                ledger.ended(handle.name, test, result, at)
                if earlier and earlier.is_failure:  # some modes run a test again that has crashed
                    ledger.entries[test] = earlier
            case messages.Asked(request, serial) if not isinstance(request, messages.WantsPlanInputs):
                request_handler.handle(
                    handle.name, request, lambda value: handle.send(messages.Answer(serial, value))
                )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker, index = origin_of(report)
        if is_crash(report):
            self._note_crash(report, worker)
        elif report.failed and report.when != "teardown" and index is not None:
            if self._key(worker) in self._books:
                ledger, _ = self._books[self._key(worker)]
                self._hints.add(report, ledger, index, name_of(worker))

    def _note_crash(self, report: pytest.TestReport, worker: XdistWorker) -> None:
        name = name_of(worker)
        ledger, _ = self._books[self._key(worker)]
        tests = [test for test, planned in enumerate(ledger.plan.tests) if planned.pytest_id == report.nodeid]
        if name not in ledger.running and tests:  # xdist blames the next test, if none was running
            ledger.began(name, tests[0], clock.now())
        if report.failed and name in ledger.running:
            test, since = ledger.running[name]
            crash = crashed(ledger.plan.label(test), name, ledger.now() - since)
            ledger.ended(name, test, crash, clock.now())
        ledger.running.pop(name, None)
