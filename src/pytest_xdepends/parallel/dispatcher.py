"""Our scheduler in xdist's terms: xdist's protocol and events on one side, lanes on the other.

xdist's loop takes one event at a time, asks `tests_finished` after each, and ends when no worker is left.
So the run hangs if that never becomes true, and loses tests if it becomes true too soon. The phases of the
run are in session/tracker.py. Each worker goes through these states:

    started --> collected --> told to start --> joined --> retired (if it is single-use)
       `------------`---------------`-------------`-----------`--> down

The rules:
- A lane opens when all the first workers have collected, and follows the plan of the first of them.
- Every event ends in `_dispatch`, at once or as the next event.
- A crash is settled only after xdist has reported it, since a plugin may then ask for a retry.
- When xdist wants to shut down, the run stops, but the workers stay until the cleanups have ended.
- The run has finished when it is aborted, or when each lane has ended its tests or has stopped with no
  worker left.
- If every worker has joined, none is busy and the run has not finished, it is stuck. It is then cut short
  and aborted, and says who waits for what.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress

import pytest

from ..core.estimates import Durations
from ..core.plan import Plan
from ..execute.requests import LateTeardown
from ..pytest_internals import merge_junit_case
from ..session.tracker import Phase, RunState
from ..settings import Settings
from . import messages, reports
from .agreement import disagreement
from .encoding import decode_plan
from .lane import Lane
from .peer import Collected, Peer
from .xdist_internals import Session, XdistWorker, can_be_copied, name_of, origin_of, retire, seat_of


class Dispatcher:
    def __init__(
        self,
        session: pytest.Session,
        xdist: Session,
        peers: dict[XdistWorker, Peer],
        tracker: RunState,
        begin: Callable[[int | None], None],
    ) -> None:
        self.config = session.config  # pytest-rerunfailures reads it
        self._session = session
        self._xdist = xdist
        self._peers = peers
        self._tracker = tracker
        self._begin = begin
        self._is_each = xdist.mode == "each"
        self._lanes: dict[int, Lane] = {}
        self._models: dict[int, Collected] = {}  # by lane: what its workers must agree with
        self._told_to_start: set[Peer] = set()
        self._starting: set[Peer] = set()  # told to start, and not ready yet
        self._reported: dict[int, set[int]] = {}  # by lane: the tests whose reports have come
        self._crashed: Peer | None = None  # in a test, until xdist has reported that
        self._is_retried = False
        self._lost_spares = 0  # single-use workers that ended before they were ready
        xdist.take_over(self, self._on_shutdown)
        self.config.pluginmanager.register(self)

    @property
    def _is_aborted(self) -> bool:
        return self._tracker.phase is Phase.ABORTED

    def _key(self, worker: XdistWorker) -> int:
        return seat_of(worker) if self._is_each else 0

    def disagreement(self, peer: Peer, planner: Peer) -> str | None:
        """Under `--dist each` a worker need only agree with the one that it replaces."""
        if peer.collected is None or planner.collected is None:
            return None  # it has died since
        own = peer.collected if peer.collected.plan else planner.collected
        return disagreement(self._models.setdefault(self._key(peer.worker), own), peer.collected)

    @property
    def has_lanes(self) -> bool:
        return bool(self._lanes)

    def open_lanes(self, durations: Durations, settings: Settings) -> Plan:
        """Each follows the plan of its first worker. Returns the plan with the most errors."""
        capacity = 1 if self._is_each else self._xdist.worker_count
        for peer in self._peers.values():
            key = self._key(peer.worker)
            if key not in self._lanes and peer.planned and peer.collected:
                ledger = self._tracker.open(decode_plan(peer.planned.plan))
                any_order = settings.worker_order == "any" and not self._is_each
                self._lanes[key] = Lane(ledger, durations, settings.slots, capacity, any_order=any_order)
                self._models[key] = peer.collected
                self._reported[key] = set()
                if ledger.plan.has_isolated and self._model_for_single_use(key) is None:
                    raise pytest.UsageError(
                        "isolated tests need new processes, which a socket worker's server cannot start:"
                        " add a popen or ssh worker"
                    )
        return max((lane.plan for lane in self._lanes.values()), key=lambda plan: plan.errors)

    def _model_for_single_use(self, key: int) -> XdistWorker | None:
        return next((one for one in self._peers if self._key(one) == key and can_be_copied(one)), None)

    # Events

    def receive(self, peer: Peer, message: messages.ToController, at: float) -> None:
        lane = self._lanes.get(self._key(peer.worker))
        if lane is None or peer not in self._told_to_start:
            return
        match message:
            case messages.Ended(test, result, _):
                lane.ended(peer, test, result, at)
            case messages.Returned(tests, _):
                lane.returned(peer, tests, at)
            case messages.Settled():
                lane.scheduler.settled(peer.name)
            case messages.Asked(request, serial) if not isinstance(request, messages.WantsBrief):
                lane.asked(peer, request, serial)
            case messages.Ready(unplanned):
                self._tracker.found_unplanned(unplanned)
                self._starting.discard(peer)
                lane.ready(peer)
        if stop := getattr(message, "stop", ""):
            self._stop(stop)
        # The first tests are placed best with every worker in view.
        awaits_others = isinstance(message, messages.Ready) and self._starting
        if not awaits_others or self.config.getoption("ramp", 0):
            self._dispatch()

    def interrupt(self, reason: str) -> None:
        """After a signal."""
        self._stop(reason)
        for peer in self._told_to_start:
            peer.send(messages.Interrupt(is_final=False))
        self._dispatch()

    def dismiss(self, peer: Peer) -> None:
        """A worker that has started during the run disagrees with the others. Their cleanups still run."""
        peer.collected = None
        retire(peer.worker)
        if not self._tracker.why_cut_short:
            self._tracker.cut_short(f"Worker {peer.name} has not collected what the others have.")
        self._stop("the workers disagree about the tests")
        self._dispatch()

    def _stop(self, reason: str) -> None:
        self._tracker.stop(reason)
        self._xdist.stop(reason)

    def went_down(self, peer: Peer, *, crashed: bool) -> None:
        self._starting.discard(peer)
        lane = self._lanes.get(self._key(peer.worker))
        if lane is None:
            return
        if peer.is_single_use and peer.name not in lane.peers:
            self._lost_spares += 1
        if crashed:
            self._crash(peer, lane)
        else:
            self._leave(peer, lane)

    def _leave(self, peer: Peer, lane: Lane) -> None:
        lane.desk.lost(peer.name)
        if peer.name in lane.retired:
            del lane.peers[peer.name]
        elif not self._tracker.has_begun or self._is_finished():
            return
        elif peer.name not in lane.peers and (peer.is_single_use or self._tracker.why_cut_short):
            self._xdist.call_soon(self._dispatch)  # which starts another spare if one is needed
        else:
            self._stop(f"worker {peer.name} was interrupted")  # outside any test, so it has left for good
            self._tracker.abort()

    def _crash(self, peer: Peer, lane: Lane) -> None:
        for report in list(reports.withheld(lane, peer, self._reported[self._key(peer.worker)])):
            self.config.hook.pytest_runtest_logreport(report=report)
        if (last := lane.desk.tearing_down.get(peer.name)) is not None:
            lane.asked(peer, LateTeardown(last, True), 0)
            text = (
                f"worker {peer.name!r} crashed while tearing down the fixtures of"
                f" {lane.plan.tests[last].pytest_id!r}"
            )
            self.config.hook.pytest_runtest_logreport(
                report=reports.made_up(lane, peer, last, "teardown", text)
            )
            merge_junit_case(self.config)
        elif lane.head(peer) is not None:
            self._crashed, self._is_retried = peer, False
            return
        self._bury(peer, fails_its_test=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, object, object]:
        worker, test = origin_of(report)
        if test is not None and (lane := self._lanes.get(self._key(worker))):
            self._reported[self._key(worker)].add(test)
            if report.failed and report.when != "teardown" and len(lane.ledger.workers) > 1:
                reports.add_hint(report, lane, test, name_of(worker))
        result = yield
        if hasattr(report, "is_late_teardown"):
            merge_junit_case(self.config)
        if self._crashed:  # by now a plugin has had its chance to ask for a retry
            peer, self._crashed = self._crashed, None
            self._bury(peer, fails_its_test=not self._is_retried)
        return result

    def _bury(self, peer: Peer, *, fails_its_test: bool) -> None:
        for fixture in self._lanes[self._key(peer.worker)].lost(peer, fails_its_test=fails_its_test):
            self._tracker.add_fault(f"the shared fixture {fixture} was lost with worker {peer.name}")
        # xdist does not count crashes for -x.
        if reason := self._session.shouldfail or self._session.shouldstop:
            self._stop(str(reason))
        # Only after xdist has decided whether to go on, which it does before its next event.
        self._xdist.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        if self._is_aborted:
            return
        if self._xdist.stop_reason:
            self._tracker.stop(self._xdist.stop_reason)
        for key, lane in self._lanes.items():
            if self._tracker.stop_reason:
                lane.scheduler.stop()
            lane.dispatch()
            # Ctrl-C ends the spares that are starting, but a cleanup may need one. More losses mean a fault.
            may_start = not self._tracker.why_cut_short and self._lost_spares <= 2 * self._xdist.worker_count
            if lane.scheduler.spares_lacking > 0 and may_start:
                self._start_spares(key, lane)

    def _start_spares(self, key: int, lane: Lane) -> None:
        peers = (self._peers[worker] for worker in self._xdist.active_nodes if self._key(worker) == key)
        starting = sum(
            peer.is_single_use and not peer.is_down and peer.name not in lane.peers for peer in peers
        )
        for _ in range(lane.scheduler.spares_lacking - starting):
            self._xdist.start_single_use(self._model_for_single_use(key))

    # The end of the run

    def _on_shutdown(self) -> None:
        """xdist wants to stop: for -x, for too many crashes, or because we have finished."""
        tracker = self._tracker
        if not self._is_finished():
            if self._xdist.stop_reason:
                tracker.stop(self._xdist.stop_reason)
            elif not tracker.why_cut_short:
                tracker.cut_short("Too many workers crashed: see --max-worker-restart.")
            if tracker.has_begun:
                self._dispatch()
        if self._is_finished() or not tracker.has_begun:
            self._xdist.shut_down()

    def _is_finished(self) -> bool:
        if self._is_aborted:
            return True
        for key, lane in self._lanes.items():
            scheduler = lane.scheduler
            can_go_on = scheduler.is_busy or not scheduler.is_stopped or self._is_staffed(key)
            if not scheduler.is_finished and can_go_on:
                return False
        return self._tracker.has_begun

    def _is_staffed(self, key: int) -> bool:
        return any(self._key(one) == key and not self._peers[one].is_down for one in self._xdist.active_nodes)

    def _is_everyone_here(self) -> bool:
        return sum(len(lane.peers) for lane in self._lanes.values()) >= len(self._xdist.active_nodes)

    def _check_stuck(self) -> None:
        if self._is_everyone_here() and not self._crashed:
            self._dispatch()
            is_busy = any(lane.scheduler.is_busy for lane in self._lanes.values())
            if self._is_everyone_here() and not is_busy and not self._is_finished():
                waits = [line for lane in self._lanes.values() for line in lane.waits()]
                self._tracker.cut_short("Nothing is running and nothing can start.", waits)
                self._xdist.stop("nothing can start")
                self._tracker.abort()

    def close(self) -> None:
        """xdist's loop has ended, perhaps by an interrupt. No queued test must start after that."""
        if self._xdist.stop_reason or not self._is_finished():
            self._tracker.stop(self._xdist.stop_reason or "interrupted")
        if self._tracker.is_in_a_hurry:
            for peer in self._told_to_start:
                peer.send(messages.Interrupt(is_final=True))
        self._xdist.shut_down()
        for peer in self._peers.values():
            with suppress(OSError):  # it is gone already
                peer.channel.close()  # so that none waits for an answer

    # xdist's Scheduling protocol

    @property
    def nodes(self) -> list[XdistWorker]:
        return [worker for worker, peer in self._peers.items() if peer.is_up and not peer.is_down]

    @property
    def collection_is_completed(self) -> bool:
        return self.has_lanes and not self._is_aborted

    @property
    def has_pending(self) -> bool:
        return self._tracker.has_begun

    @property
    def tests_finished(self) -> bool:
        """xdist asks after every event."""
        for lane in self._lanes.values():
            if lane.scheduler.is_busy:
                return self._is_aborted
        if self._tracker.has_begun and not self._is_finished():
            self._check_stuck()
        return self._is_finished()

    def schedule(self) -> None:
        if not self._tracker.has_begun:
            self._begin(None if self._is_each else self._xdist.worker_count)
        for peer in self._peers.values():
            if peer.collected and peer not in self._told_to_start:
                self._told_to_start.add(peer)
                self._starting.add(peer)
                model = self._models[self._key(peer.worker)]
                peer.send(messages.Start(None if model.plan == peer.collected.plan else model.plan))

    def remove_node(self, node: XdistWorker) -> str | None:
        """The node id of the test that a crash has taken down."""
        lane = self._lanes.get(self._key(node))
        test = lane.head(self._crashed) if lane and self._crashed else None
        return lane.plan.tests[test].pytest_id if lane and test is not None else None

    def mark_test_pending(self, item: str) -> None:
        if self._crashed is None:
            raise NotImplementedError("pytest-xdepends can only run a test again after it has crashed")
        self._is_retried = True

    def add_node(self, node: XdistWorker) -> None:
        """The controller has noted it in its peers."""

    def add_node_collection(
        self, node: XdistWorker, collection: Sequence[str], group_names: object = None
    ) -> None:
        """The worker's plan holds its tests and groups."""
