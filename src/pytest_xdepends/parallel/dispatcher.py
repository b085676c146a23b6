"""Our scheduler in xdist's terms: xdist's protocol and events on one side, pools on the other.

xdist's loop takes one event at a time, asks `tests_finished` after each, and ends when no worker is left.
So the run hangs if that never becomes true, and loses tests if it becomes true too soon. The states of the
run are in run/state.py. Each worker goes through these states:

    started --> collected --> told to start --> joined --> retired (if it is single-use)
       `------------`---------------`-------------`-----------`--> down

The rules:
- A pool opens when all the first workers have collected. It follows the plan of the one that has read the
  code.
- Every event ends in `_dispatch`, at once or as the next event.
- A crash is settled only after xdist has reported it, since a plugin may then ask for a retry.
- When xdist wants to shut down, the run stops, but the workers stay until the cleanups have ended.
- The run has finished when it is aborted, or when each pool has ended its tests or has stopped with no
  worker left.
- If every worker has joined, none is busy and the run has not finished, it is stuck. It is then cut short
  and aborted, and says who waits for what.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

import pytest

from .. import clock
from ..graph.estimates import Durations
from ..graph.plan import Plan
from ..internals.pytest import merge_junit_case
from ..internals.xdist import Session, XdistWorker, can_be_copied, is_single_use, origin_of, retire, seat_of
from ..run.state import RunState
from ..runtime import messages
from ..runtime.messages import TeardownEnded
from ..settings import Settings
from . import worker_pool
from .agreement import disagreement
from .encoding import decode_plan
from .greeting import Collected, WorkerHandle
from .worker_pool import WorkerPool


class Dispatcher:
    """Takes the place of xdist's scheduler, and passes its events on to the pools."""

    def __init__(
        self,
        session: pytest.Session,
        xdist: Session,
        handles: dict[XdistWorker, WorkerHandle],
        run_state: RunState,
        begin: Callable[[int | None], None],
    ) -> None:
        self.config = session.config  # pytest-rerunfailures reads it
        self._session = session
        self._xdist = xdist
        self._handles = handles
        self._run_state = run_state
        self._begin = begin
        self._is_each = xdist.mode == "each"
        self._key = xdist.pool_of
        self._pools: dict[int, WorkerPool] = {}
        self._models: dict[int, Collected] = {}  # by pool: what its workers must agree with
        self._told_to_start: set[WorkerHandle] = set()
        self._starting: set[WorkerHandle] = set()  # told to start, and not ready yet
        self._reported: dict[int, set[int]] = {}  # by pool: the tests whose reports have come
        self._crashed: WorkerHandle | None = None  # in a test, until xdist has reported that
        self._is_retried = False
        self._lost_spares = 0  # single-use workers that ended before they were ready
        xdist.take_over(self, self._on_shutdown)
        self.config.pluginmanager.register(self)

    def disagreement(self, handle: WorkerHandle, planner: WorkerHandle) -> str | None:
        """Return how a worker's collection differs from the others', if it does.

        Under `--dist each` a worker need only agree with the one that it replaces.
        """
        if handle.collected is None or planner.collected is None:
            return None  # it has died since
        if handle.collected.plan:
            own = handle.collected
        else:
            own = planner.collected
        return disagreement(self._models.setdefault(self._key(handle.worker), own), handle.collected)

    @property
    def has_pools(self) -> bool:
        return bool(self._pools)

    def open_pools(self, durations: Durations, settings: Settings) -> Plan:
        """Open a pool for each set of workers that share the tests.

        Returns the plan with the most errors.
        """
        capacity = 1 if self._is_each else self._xdist.worker_count
        for handle in sorted(self._handles.values(), key=lambda handle: not handle.reads_code):
            key = self._key(handle.worker)
            if key not in self._pools and handle.planned and handle.collected:
                ledger = self._run_state.open(decode_plan(handle.planned.plan))
                any_order = settings.worker_order == "any" and not self._is_each
                self._pools[key] = WorkerPool(
                    ledger, durations, settings.slots, capacity, any_order=any_order
                )
                self._models[key] = handle.collected
                self._reported[key] = set()
                if ledger.plan.has_isolated and self._model_for_single_use(key) is None:
                    raise pytest.UsageError(
                        "isolated tests need new processes, which a socket worker's server cannot start:"
                        " add a popen or ssh worker"
                    )
        return max((pool.plan for pool in self._pools.values()), key=lambda plan: plan.errors)

    def _model_for_single_use(self, key: int) -> XdistWorker | None:
        """Return the worker whose settings the next one gets: one of those that have the fewest waiting."""
        pool = self._pools[key]
        waiting = Counter(
            seat_of(handle.worker)
            for handle in self._live_handles(key)
            if is_single_use(handle.worker) and handle.name not in pool.retired
        )
        models = [one for one in self._handles if self._key(one) == key and can_be_copied(one)]
        return min(models, key=lambda one: waiting[seat_of(one)], default=None)

    # Events

    def receive(self, handle: WorkerHandle, message: messages.ToController, at: float) -> None:
        """Pass a worker's message to its pool, and send whatever can start now."""
        pool = self._pools.get(self._key(handle.worker))
        if pool is None or handle not in self._told_to_start:
            return
        if isinstance(message, messages.Ready):
            self._run_state.found_unplanned(message.unplanned)
            self._starting.discard(handle)
            pool.ready(handle, seat_of(handle.worker) if self._xdist.has_unlike_workers else None)
        else:
            pool.receive(handle, message, at)
        if pool.run.exit:
            self._stop(pool.run.exit.reason)
        if stop := getattr(message, "stop", ""):
            self._stop(stop)
        # The first tests are placed best with every worker in view.
        awaits_others = isinstance(message, messages.Ready) and self._starting
        if not awaits_others or self.config.getoption("ramp", 0):
            self._dispatch()

    def interrupt(self, reason: str) -> None:
        """Stop the run after a signal, and cut the running tests short."""
        self._stop(reason)
        for handle in self._told_to_start:
            handle.send(messages.Interrupt(is_final=False))
        self._dispatch()

    def dismiss(self, handle: WorkerHandle) -> None:
        """Stop the run because a worker that has started late disagrees with the others.

        Their cleanups still run.
        """
        handle.collected = None
        retire(handle.worker)
        if not self._run_state.why_cut_short:
            self._run_state.cut_short(f"Worker {handle.name} has not collected what the others have.")
        self._stop("the workers disagree about the tests")
        self._dispatch()

    def _stop(self, reason: str) -> None:
        self._run_state.stop(reason)
        self._xdist.stop(reason)

    def went_down(self, handle: WorkerHandle, *, crashed: bool) -> None:
        """Handle the end of a worker's process, whether it has crashed or left."""
        self._starting.discard(handle)
        pool = self._pools.get(self._key(handle.worker))
        if pool is None:
            return
        if is_single_use(handle.worker) and handle.name not in pool.handles:
            self._lost_spares += 1
        if crashed:
            self._crash(handle, pool)
        else:
            self._leave(handle, pool)

    def _leave(self, handle: WorkerHandle, pool: WorkerPool) -> None:
        """Handle a worker that has ended in good order."""
        pool.run.services.lost(handle.name)
        if handle.name in pool.retired:
            del pool.handles[handle.name]
            return
        if not self._run_state.has_begun or self._is_finished():
            return
        has_joined = handle.name in pool.handles
        if not has_joined and (is_single_use(handle.worker) or self._run_state.why_cut_short):
            self._xdist.call_soon(self._dispatch)  # which starts another spare if one is needed
            return
        self._stop(f"worker {handle.name} was interrupted")  # outside any test, so it has left for good
        self._run_state.abort()

    def _crash(self, handle: WorkerHandle, pool: WorkerPool) -> None:
        """Report what a crashed worker has withheld. Its running test is left for xdist to report."""
        for report in list(worker_pool.withheld(pool, handle, self._reported[self._key(handle.worker)])):
            self.config.hook.pytest_runtest_logreport(report=report)
        if (last := pool.run.tearing_down.get(handle.name)) is not None:
            text = (
                f"worker {handle.name!r} crashed while tearing down the fixtures of"
                f" {pool.plan.tests[last].pytest_id!r}"
            )
            pool.run.receive(handle.name, TeardownEnded(last, text), clock.now())
            self.config.hook.pytest_runtest_logreport(
                report=worker_pool.made_up(pool, handle, last, "teardown", text)
            )
            merge_junit_case(self.config)
        elif pool.running_test(handle) is not None:
            self._crashed = handle
            self._is_retried = False
            return
        self._remove_dead_worker(handle, fails_its_test=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, object, object]:
        worker, test = origin_of(report)
        if test is not None and self._key(worker) in self._pools:
            self._reported[self._key(worker)].add(test)
        result = yield
        if hasattr(report, "is_late_teardown"):
            merge_junit_case(self.config)
        if self._crashed:  # by now a plugin has had its chance to ask for a retry
            handle, self._crashed = self._crashed, None
            self._remove_dead_worker(handle, fails_its_test=not self._is_retried)
        return result

    def _remove_dead_worker(self, handle: WorkerHandle, *, fails_its_test: bool) -> None:
        """Take a dead worker out of its pool, and report the services that were lost with it."""
        for fixture in self._pools[self._key(handle.worker)].lost(handle, fails_its_test=fails_its_test):
            self._run_state.add_fault(f"the shared fixture {fixture} was lost with worker {handle.name}")
        # xdist does not count crashes for -x.
        if reason := self._session.shouldfail or self._session.shouldstop:
            self._stop(str(reason))
        # Only after xdist has decided whether to go on, which it does before its next event.
        self._xdist.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        """Let each pool send what can start now, and start the spares that it lacks."""
        if self._run_state.is_aborted:
            return
        if self._xdist.stop_reason:
            self._run_state.stop(self._xdist.stop_reason)
        for key, pool in self._pools.items():
            if self._run_state.stop_reason:
                pool.scheduler.stop()
            pool.dispatch()
            if pool.scheduler.spares_lacking > 0:
                self._start_spares(key, pool)

    def _start_spares(self, key: int, pool: WorkerPool) -> None:
        """Start the single-use workers that a pool needs for its isolated tests."""
        # Ctrl-C ends the spares that are starting, but a cleanup may need one. More losses mean a fault.
        if self._run_state.why_cut_short or self._lost_spares > 2 * self._xdist.worker_count:
            return
        starting = 0
        for handle in self._live_handles(key):
            if is_single_use(handle.worker) and handle.name not in pool.handles:
                starting += 1
        for _ in range(pool.scheduler.spares_lacking - starting):
            self._xdist.start_single_use(self._model_for_single_use(key))

    # The end of the run

    def _on_shutdown(self) -> None:
        """Handle xdist's wish to stop: for -x, for too many crashes, or because we have finished."""
        run_state = self._run_state
        if not self._is_finished():
            if self._xdist.stop_reason:
                run_state.stop(self._xdist.stop_reason)
            elif not run_state.why_cut_short:
                run_state.cut_short("Too many workers crashed: see --max-worker-restart.")
            if run_state.has_begun:
                self._dispatch()
        if self._is_finished() or not run_state.has_begun:
            self._xdist.shut_down()

    def _is_finished(self) -> bool:
        """Return whether no pool has anything left that it can run."""
        if self._run_state.is_aborted:
            return True
        for key, pool in self._pools.items():
            scheduler = pool.scheduler
            if scheduler.is_finished:
                continue
            if scheduler.is_busy or not scheduler.is_stopped or self._live_handles(key):
                return False
        return self._run_state.has_begun

    def _live_handles(self, key: int) -> list[WorkerHandle]:
        """Return the workers of a pool, also those that are still starting."""
        handles = [self._handles[worker] for worker in self._xdist.active_nodes if self._key(worker) == key]
        return [handle for handle in handles if not handle.is_down]

    def _is_everyone_here(self) -> bool:
        return sum(len(pool.handles) for pool in self._pools.values()) >= len(self._xdist.active_nodes)

    def _check_stuck(self) -> None:
        """End the run with an error if nothing is running and nothing can start."""
        if self._crashed or not self._is_everyone_here():
            return
        self._dispatch()  # which may start a test, or a spare
        is_busy = any(pool.scheduler.is_busy for pool in self._pools.values())
        if is_busy or not self._is_everyone_here() or self._is_finished():
            return
        waits = [line for pool in self._pools.values() for line in pool.waits()]
        self._run_state.cut_short("Nothing is running and nothing can start.", waits)
        self._xdist.stop("nothing can start")
        self._run_state.abort()

    def close(self) -> None:
        """Shut the workers down once xdist's loop has ended, perhaps by an interrupt.

        No queued test may start after that.
        """
        if self._xdist.stop_reason or not self._is_finished():
            self._run_state.stop(self._xdist.stop_reason or "interrupted")
        if self._run_state.must_end_at_once:
            for handle in self._told_to_start:
                handle.send(messages.Interrupt(is_final=True))
        self._xdist.shut_down()
        for handle in self._handles.values():
            with suppress(OSError):  # it is gone already
                handle.channel.close()  # so that none waits for an answer

    # xdist's Scheduling protocol

    @property
    def nodes(self) -> list[XdistWorker]:
        return [worker for worker, handle in self._handles.items() if handle.is_up and not handle.is_down]

    @property
    def collection_is_completed(self) -> bool:
        return self.has_pools and not self._run_state.is_aborted

    @property
    def has_pending(self) -> bool:
        return self._run_state.has_begun

    @property
    def tests_finished(self) -> bool:
        """Whether the run is over.

        xdist asks after every event, its own too. So a stuck run cannot be missed here, and is aborted.
        """
        for pool in self._pools.values():
            if pool.scheduler.is_busy:
                return self._run_state.is_aborted
        if self._run_state.has_begun and not self._is_finished():
            self._check_stuck()
        return self._is_finished()

    def schedule(self) -> None:
        """Tell each worker that has collected to start. xdist calls this."""
        if not self._run_state.has_begun:
            self._begin(None if self._is_each else self._xdist.worker_count)
        for handle in self._handles.values():
            if handle.collected and handle not in self._told_to_start:
                self._told_to_start.add(handle)
                self._starting.add(handle)
                model = self._models[self._key(handle.worker)]
                other_plan = None if model.plan == handle.collected.plan else model.plan
                handle.send(messages.Start(other_plan))

    def remove_node(self, node: XdistWorker) -> str | None:
        """Return the node id of the test that a crash has taken down."""
        pool = self._pools.get(self._key(node))
        if pool is None or self._crashed is None:
            return None
        test = pool.running_test(self._crashed)
        if test is None:
            return None
        return pool.plan.tests[test].pytest_id

    def mark_test_pending(self, item: str) -> None:
        if self._crashed is None:
            raise NotImplementedError("pytest-xdepends can only run a test again after it has crashed")
        self._is_retried = True

    def add_node(self, node: XdistWorker) -> None:
        """Do nothing, since the controller has noted the worker in its handles."""

    def add_node_collection(
        self, node: XdistWorker, collection: Sequence[str], group_names: object = None
    ) -> None:
        """Do nothing, since the worker's plan holds its tests and groups."""
