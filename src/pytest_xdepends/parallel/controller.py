"""The role of the xdist controller: hear the workers' plans, and take over only if there is one."""

from __future__ import annotations

import _thread
from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pytest

from .. import __version__, clock
from ..internals.xdist import Session, XdistWorker
from ..notices import say, warn
from ..run.role import Role
from . import greeting
from .worker_handle import Collected, WorkerHandle

if TYPE_CHECKING:
    from ..collect.plan_inputs import PlanInputs
    from ..core.plan import Plan
    from .dispatcher import Dispatcher
    from .watching import Watcher


class Controller(Role):
    _dispatcher: Dispatcher | None = None
    _watcher: Watcher | None = None
    _plan_inputs: PlanInputs | None = None  # made once, since all workers must be told the same

    def __init__(self, session: pytest.Session) -> None:
        super().__init__(session)
        self._xdist = Session(self._config)
        self._handles: dict[XdistWorker, WorkerHandle] = {}
        self._error: BaseException | None = None
        self._has_noticed_lack = False
        self._has_announced = False
        self._unchecked: list[
            WorkerHandle
        ] = []  # that have collected, and have not been compared with the others

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: XdistWorker) -> None:
        handle = self._handles[node] = WorkerHandle(node)
        invitation = greeting.Invitation(__version__, handle.channel.id, self._wants_plan)
        node.workerinput[greeting.KEY] = list(invitation)
        handle.channel.setcallback(partial(self._hand_over, handle))

    def _hand_over(self, handle: WorkerHandle, text: str) -> None:
        """On execnet's thread, which may only note the time and queue what has come."""
        self._xdist.call_soon(partial(self._receive, handle, text, clock.now()))

    def _receive(self, handle: WorkerHandle, text: str, at: float) -> None:
        if handle.release is None:
            handle.release = greeting.release_in(text)
            return
        from . import encoding, messages

        match encoding.from_worker(text):
            case messages.Asked(messages.WantsPlanInputs(), serial):
                self._plan_inputs = self._plan_inputs or self._history.plan_inputs(self._xdist.mode)
                handle.send(messages.Answer(serial, self._plan_inputs))
            case messages.HasPlanned() as planned:
                handle.planned = planned
            case messages.Refused(usage_error):
                self._fail(pytest.UsageError(usage_error))
            case message if self._dispatcher and not handle.is_down:
                self._dispatcher.receive(handle, message, at)
            case message if self._watcher:
                self._watcher.receive(handle, message, at)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodeready(self, node: XdistWorker) -> None:
        self._handles[node].is_up = True
        node.workerinput.pop(greeting.KEY, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: XdistWorker, error: object | None) -> None:
        handle = self._handles[node]
        if handle.release is None and self._settings.given and "unrecognized arguments" in str(error):
            # It has choked on our option, and so would every worker that xdist starts in its place.
            complaint = next(
                line for line in reversed(str(error).splitlines()) if "unrecognized arguments" in line
            )
            raise pytest.UsageError(
                f"worker {handle.name} failed to start, and may not have pytest-xdepends,"
                f" which {self._settings.given[0]} needs: {complaint.strip()}"
            )
        if self._dispatcher and not handle.is_down:
            self._dispatcher.went_down(handle, crashed=error is not None)
        handle.is_down = True
        handle.planned = handle.collected = None  # there may be a process for each of many isolated tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self, node: XdistWorker, ids: Sequence[str]) -> None:
        handle = self._handles[node]
        handle.collected = Collected(handle.name, list(ids), handle.planned and handle.planned.plan)
        self._unchecked.append(handle)
        collected = [other for other in self._handles.values() if other.collected]
        planner = next((other for other in collected if other.planned and not other.planned.is_watched), None)
        lack = next(filter(None, (other.lack for other in collected)), None)
        is_everyone_here = len(collected) >= self._xdist.worker_count
        if lack and (planner or self._settings.given or self._wants_plan):
            why = (
                f"{self._settings.given[0]} is set"
                if self._settings.given and not planner
                else "this suite declares dependencies"
            )
            self._fail(pytest.UsageError(f"{lack}, but {why}: install the same version on every worker"))
        elif self._error:
            return
        elif planner or self._dispatcher:
            self._take_over(planner or handle, is_everyone_here)
        elif handle.planned:
            self._watch(handle)
        elif lack and is_everyone_here and not self._has_noticed_lack:
            self._has_noticed_lack = True
            say(
                self._config,
                f"xdepends: {lack}, so xdist schedules this run and any dependencies are ignored",
            )

    def _need_dispatcher(self) -> Dispatcher:
        from .dispatcher import Dispatcher

        if self._dispatcher is None:
            run_state, ending = self._report_run()
            self._dispatcher = Dispatcher(self._session, self._xdist, self._handles, run_state, ending.begin)
        return self._dispatcher

    def _watch(self, handle: WorkerHandle) -> None:
        from .watching import Watcher

        if self._watcher is None:
            run_state, ending = self._report_run()
            self._watcher = Watcher(self._config, self._xdist, run_state, ending.begin)
        self._announce(self._watcher.add(handle))

    def _announce(self, plan: Plan) -> None:
        if not self._has_announced:
            self._has_announced = True
            for line in [*plan.listings, *self._notes(plan)]:
                say(self._config, line)

    def _take_over(self, planner: WorkerHandle, is_everyone_here: bool) -> None:
        other = self._xdist.scheduler_class
        if self._dispatcher is None and not other.__module__.startswith("xdist."):
            warn(
                self._config,
                f"this suite declares dependencies, so pytest-xdepends schedules it, not {other.__name__}",
            )
        dispatcher = self._need_dispatcher()
        while self._unchecked:
            handle = self._unchecked.pop()
            if text := dispatcher.disagreement(handle, planner):
                report = pytest.CollectReport(handle.name, "failed", text, [], from_xdepends=True)
                self._config.hook.pytest_collectreport(report=report)
                if self._report_run()[0].has_begun:
                    return dispatcher.dismiss(handle)
                return self._fail(self._session.Interrupted("the workers disagree about the tests"))
        if not is_everyone_here or dispatcher.has_pools:
            return
        try:
            plan = dispatcher.open_pools(self._history.durations(), self._settings)
        except pytest.UsageError as error:
            return self._fail(error)
        self._announce(plan)
        if plan.has_cleanups:
            self._take_signals()
        if plan.errors and not self._config.option.continue_on_collection_errors:
            from ..core.text import count

            errors = max(plan.errors, self._session.testsfailed)
            self._fail(self._session.Interrupted(f"{count(errors, 'error')} during collection"))

    def _fail(self, error: BaseException) -> None:
        """Shut the workers down in good order, and raise the error when they are gone."""
        self._error = self._error or error
        self._need_dispatcher()
        self._report_run()[0].abort()

    def _stop_gently(self, reason: str) -> bool:
        if not (self._dispatcher and self._report_run()[0].has_begun):
            return False
        # From another thread, since this one may have been interrupted while it held the queue's lock.
        _thread.start_new_thread(self._xdist.call_soon, (partial(self._dispatcher.interrupt, reason),))
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._dispatcher:
                self._dispatcher.close()
            if self._error:
                raise self._error from None
