"""The processes of isolated tests in a run without `-n`. All other tests stay in pytest's own process.

Each isolated unit gets one of xdist's workers, which plans and runs as any worker does. The serial loop sends
it one test at a time and waits, so this needs no scheduler.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import pytest

from .. import __version__, clock
from ..collect.plan_inputs import PlanInputs
from ..graph.plan import Plan
from ..graph.results import NOT_RUN, Result, crashed
from ..internals.pytest import merge_junit_case
from ..internals.xdist import LoneWorkers, name_of, retire
from ..run.serial_loop import SerialLoop
from ..runtime import messages
from ..scheduling.workers import Job, Send
from ..settings import LATE
from . import encoding, greeting
from .agreement import disagreement
from .greeting import Collected, WorkerHandle

PAUSE = 0.05  # seconds; Windows delivers no signal during a wait


class IsolatedProcesses:
    """Starts a worker for each isolated unit of a run without `-n`, and runs its tests there."""

    def __init__(self, config: pytest.Config, plan: Plan, plan_inputs: PlanInputs, loop: SerialLoop) -> None:
        self._config = config
        self._plan = plan
        self._plan_inputs = plan_inputs._replace(reads_code=False)
        self._loop = loop
        self._own = Collected("main", [test.pytest_id for test in plan.tests], encoding.encode_plan(plan))
        self._units = {test: unit.tests for unit in plan.units if unit.is_isolated for test in unit.tests}
        self._events: SimpleQueue[tuple[str, dict[str, Any]]] = SimpleQueue()
        self._handles: dict[str, WorkerHandle] = {}
        self._of_unit: dict[int, WorkerHandle] = {}  # by its first test
        self._results: dict[int, Result] = {}
        self._problem = ""  # of the latest worker
        self._workers = LoneWorkers(config, self._events.put)
        config.pluginmanager.register(self)

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: Any) -> None:
        handle = self._handles[name_of(node)] = WorkerHandle(node, greeting.open_channel(node.gateway))
        node.workerinput[greeting.KEY] = list(greeting.Invitation(__version__, True))
        node.workerinput[LATE] = True
        handle.channel.setcallback(lambda text: self._events.put(("xdepends", {"node": node, "text": text})))

    def run(self, job: Job, is_interrupted: Callable[[], bool]) -> Result:
        """Run a test in the process of its unit, and wait for it."""
        unit, began = self._units[job.test], clock.now()
        handle = self._of_unit.get(unit[0])
        if handle is None or handle.is_down:
            self._problem = ""
            handle = self._of_unit[unit[0]] = self._handles[name_of(self._workers.start())]
            self._wait(lambda: handle.is_up or handle.is_down or is_interrupted())
        if is_interrupted():
            return Result(NOT_RUN)
        later = [test for test in unit if test > job.test]
        handle.send(Send(handle.name, [job._replace(guess=later[0] if later else None)]))
        self._wait(lambda: job.test in self._results or handle.is_down or is_interrupted())
        if is_interrupted():
            handle.send(messages.Interrupt(is_final=False))
            self._wait(lambda: job.test in self._results or handle.is_down)
        if job.test not in self._results:
            self._report_crash(job.test, handle)
            return crashed(self._plan.label(job.test), handle.name, clock.now() - began)
        if not later and not self._loop.run.services.owns_any(handle.name):
            retire(handle.worker)
            self._wait(lambda: handle.is_down)
        return self._results.pop(job.test)

    def send(self, worker: str, message: messages.ToWorker) -> None:
        self._handles[worker].send(message)

    def retire_all(self) -> None:
        for handle in self._handles.values():
            if not handle.is_down:
                retire(handle.worker)

    def close(self, *, at_once: bool) -> None:
        """Wait for the processes to end, or with `at_once` tell them to exit now."""
        if not at_once:
            self._wait(lambda: all(handle.is_down for handle in self._handles.values()))
        for handle in self._handles.values():
            if not handle.is_down:
                handle.send(messages.Interrupt(is_final=True))

    def _wait(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.take_event()
            self._loop.do_tasks()

    def take_event(self) -> None:
        """Handle the next event from a worker, if one comes in a moment."""
        with suppress(Empty):
            event, fields = self._events.get(timeout=PAUSE)
            handle = self._handles[name_of(fields["node"])] if "node" in fields else None
            if handle and event == "xdepends":
                self._receive(handle, fields["text"])
            elif handle and event == "collectionfinish":
                self._start(handle, fields["ids"])
            elif self._workers.pass_on(event, fields) and handle:
                handle.is_down = True
                self._problem = self._problem or str(fields.get("error", ""))
                self._loop.lost(handle.name)
            elif hasattr(fields.get("rep"), "is_late_teardown"):
                merge_junit_case(self._config)

    def _start(self, handle: WorkerHandle, ids: list[str]) -> None:
        """Send a process the plan, or retire it if it has collected other tests."""
        collected = Collected(handle.name, ids, handle.planned and handle.planned.plan)
        self._problem = self._problem or disagreement(self._own, collected) or ""
        if self._problem:
            retire(handle.worker)
        else:
            handle.send(messages.Start(self._own.plan))

    def _receive(self, handle: WorkerHandle, text: str) -> None:
        """Handle a message from an isolated test's process."""
        if handle.release is None:
            handle.release = greeting.release_in(text)
            return
        match encoding.from_worker(text):
            case messages.Asked(messages.WantsPlanInputs(), serial):
                handle.send(messages.Answer(serial, self._plan_inputs))
            case messages.HasPlanned() as planned:
                handle.planned = planned
            case messages.Refused(usage_error):
                self._problem = usage_error
            case messages.Ready():
                handle.is_up = True
            case messages.Ended(test, result, stop):
                self._results[test] = result
                self._loop.stop_for_worker(stop)
            case messages.Returned(tests, stop):
                self._results.update(dict.fromkeys(tests, Result(NOT_RUN)))
                self._loop.stop_for_worker(stop)
            case message:
                self._loop.receive(handle.name, message)

    def _report_crash(self, test: int, handle: WorkerHandle) -> None:
        """Report a test as failed, because its process has died or could not start."""
        nodeid = self._plan.tests[test].pytest_id
        file = nodeid.partition("::")[0]
        text = f"worker {handle.name!r} crashed while running {nodeid!r}"
        if not handle.is_up:
            text = f"the process for {nodeid!r} could not start: {self._problem}"
        for when, outcome in (("call", "failed"), ("teardown", "passed")):
            longrepr = text if outcome == "failed" else None
            report = pytest.TestReport(nodeid, (file, None, file), {}, outcome, longrepr, when)  # type: ignore[arg-type]
            self._config.hook.pytest_runtest_logreport(report=report)
