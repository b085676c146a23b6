"""What the controller does once a worker has begun to plan: compare the plans, then take over or watch.

If any worker's plan constrains the run, the dispatcher takes the place of xdist's scheduler. If the plans
are only there for a record, the run is *watched*. Otherwise the run is left to xdist.
"""

from __future__ import annotations

import _thread
from collections.abc import Sequence
from functools import partial

import pytest

from .. import clock
from ..collect.plan_inputs import PlanInputs
from ..graph.plan import Plan
from ..graph.results import crashed
from ..graph.text import count
from ..internals.xdist import Session, XdistWorker, is_crash, name_of, origin_of
from ..notices import say, warn
from ..run.role import Role
from ..run.run import Run
from ..runtime import messages
from . import encoding
from .dispatcher import Dispatcher
from .greeting import WorkerHandle


class Coordinator:
    """Answers the workers that plan, compares their plans, and then schedules or watches the run."""

    def __init__(self, role: Role, xdist: Session, handles: dict[XdistWorker, WorkerHandle]) -> None:
        self._role = role
        self._xdist = xdist
        self._handles = handles
        self._dispatcher: Dispatcher | None = None
        self._watched: dict[int, Run] = {}  # by pool
        self._by_name: dict[str, WorkerHandle] = {}  # the workers of those
        self._plan_inputs: PlanInputs | None = None  # made once, since all workers must be told the same
        self._compared: set[WorkerHandle] = set()
        self._has_announced = False
        self._error: BaseException | None = None

    def receive(self, handle: WorkerHandle, text: str, at: float) -> None:
        """Handle a worker's message, or pass it on to the dispatcher or the watched run."""
        match encoding.from_worker(text):
            case messages.Asked(messages.WantsPlanInputs(), serial):
                if self._plan_inputs is None:
                    self._plan_inputs = self._role.need_history().plan_inputs(self._xdist.mode)
                handle.reads_code = self._needs_reader()
                handle.send(messages.Answer(serial, self._plan_inputs._replace(reads_code=handle.reads_code)))
            case messages.HasPlanned() as planned:
                handle.planned = planned
            case messages.Refused(usage_error):
                self.fail(pytest.UsageError(usage_error))
            case message if self._dispatcher:
                if not handle.is_down:
                    self._dispatcher.receive(handle, message, at)
            case message if self._watched:
                if isinstance(message, messages.Began) and not self._role.need_state().has_begun:
                    self._role.begin(None if self._xdist.mode == "each" else self._xdist.worker_count)
                self._watched[self._xdist.pool_of(handle.worker)].receive(handle.name, message, at)

    def _needs_reader(self) -> bool:
        """Return whether the next worker to plan must read the tests' code, since no other does so for it."""
        if self._xdist.mode == "each":
            return True
        if self._dispatcher and self._dispatcher.has_pools:
            return False
        return not any(handle.reads_code and not handle.is_down for handle in self._handles.values())

    def has_collected(self, collected: Sequence[WorkerHandle], *, is_everyone_here: bool) -> None:
        """Compare a new worker's collection, and start once all have come.

        `collected` has the live workers.
        """
        if self._error:
            return
        planners = [handle for handle in collected if handle.planned]
        scheduled = [handle for handle in planners if handle.planned and not handle.planned.is_watched]
        if not (scheduled or self._dispatcher):
            self._watch(planners)
            return
        model = (scheduled or planners)[0]
        if self._all_agree(collected, model) and is_everyone_here:
            self._open_pools()

    def has_begun(self) -> bool:
        """Return whether tests have started on our schedule."""
        return self._dispatcher is not None and self._role.need_state().has_begun

    def went_down(self, handle: WorkerHandle, *, crashed: bool) -> None:
        if self._dispatcher:
            self._dispatcher.went_down(handle, crashed=crashed)

    def fail(self, error: BaseException) -> None:
        """Shut the workers down in good order, and raise the error when they are gone."""
        self._error = self._error or error
        self._need_dispatcher()
        self._role.need_state().abort()

    def stop_gently(self, reason: str) -> bool:
        """Stop the run so that the cleanups still run, from a signal handler.

        Returns False if no test has started on our schedule.
        """
        if not (self._dispatcher and self._role.need_state().has_begun):
            return False
        # From another thread, since this one may have been interrupted while it held the queue's lock.
        _thread.start_new_thread(self._xdist.call_soon, (partial(self._dispatcher.interrupt, reason),))
        return True

    def close(self) -> None:
        if self._dispatcher:
            self._dispatcher.close()
        if self._error:
            raise self._error from None

    def _need_dispatcher(self) -> Dispatcher:
        """Return the dispatcher, which is made at the first call."""
        if self._dispatcher is None:
            role = self._role
            self._dispatcher = Dispatcher(
                role.session, self._xdist, self._handles, role.need_state(), role.begin
            )
        return self._dispatcher

    def _watch(self, planners: Sequence[WorkerHandle]) -> None:
        """Take notes of these workers' tests, which xdist schedules."""
        if not self._watched:
            self._role.config.pluginmanager.register(self)
        for handle in planners:
            assert handle.planned
            key = self._xdist.pool_of(handle.worker)
            if key not in self._watched:
                ledger = self._role.need_state().open(encoding.decode_plan(handle.planned.plan))
                self._watched[key] = Run(
                    ledger, None, lambda name, message: self._by_name[name].send(message)
                )
            self._by_name[handle.name] = handle
            self._watched[key].ledger.workers[handle.name] = None
            self._announce(self._watched[key].ledger.plan)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Note a crash in a watched run, which its worker could not tell."""
        if not is_crash(report):
            return
        worker, _ = origin_of(report)
        name, ledger = name_of(worker), self._watched[self._xdist.pool_of(worker)].ledger
        tests = [test for test, planned in enumerate(ledger.plan.tests) if planned.pytest_id == report.nodeid]
        if name not in ledger.running and tests:  # xdist blames the next test, if none was running
            ledger.began(name, tests[0], clock.now())
        if report.failed and name in ledger.running:
            test, since = ledger.running[name]
            ledger.ended(
                name, test, crashed(ledger.plan.label(test), name, ledger.now() - since), clock.now()
            )
        ledger.running.pop(name, None)

    def _all_agree(self, collected: Sequence[WorkerHandle], planner: WorkerHandle) -> bool:
        """Return whether these workers have the planner's tests and graph. A difference is reported."""
        config, other = self._role.config, self._xdist.scheduler_class
        if self._dispatcher is None and not other.__module__.startswith("xdist."):
            warn(
                config,
                f"this suite declares dependencies, so pytest-xdepends schedules it, not {other.__name__}",
            )
        dispatcher = self._need_dispatcher()
        for handle in collected:
            if handle in self._compared:
                continue
            self._compared.add(handle)
            if text := dispatcher.disagreement(handle, planner):
                report = pytest.CollectReport(handle.name, "failed", text, [], from_xdepends=True)
                config.hook.pytest_collectreport(report=report)
                if self._role.need_state().has_begun:
                    dispatcher.dismiss(handle)
                else:
                    self.fail(self._role.session.Interrupted("the workers disagree about the tests"))
                return False
        return True

    def _open_pools(self) -> None:
        """Start scheduling the agreed plan, unless its errors stop the run."""
        role, dispatcher = self._role, self._need_dispatcher()
        if dispatcher.has_pools:
            return
        try:
            plan = dispatcher.open_pools(role.need_history().durations(), role.settings)
        except pytest.UsageError as error:
            self.fail(error)
            return
        self._announce(plan)
        role.take_signals()
        if plan.errors and not role.config.option.continue_on_collection_errors:
            errors = max(plan.errors, role.session.testsfailed)
            self.fail(role.session.Interrupted(f"{count(errors, 'error')} during collection"))

    def _announce(self, plan: Plan) -> None:
        if not self._has_announced:
            self._has_announced = True
            for line in [*plan.listings, *self._role.notes(plan)]:
                say(self._role.config, line)
