"""Our scheduler in xdist's terms: its protocol and its events on one side, lanes on the other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest

from ..core.plan import Plan
from ..execute.attempt import Result
from ..notices import say
from ..record import cache
from ..session.finish import Finish
from ..session.history import Inputs
from ..settings import Settings
from .lane import Lane
from .peer import Peer
from .xdist_internals import Node, Session


class Dispatcher:
    def __init__(
        self,
        session: pytest.Session,
        xdist: Session,
        peers: dict[Node, Peer],
        finish: Finish,
        settings: Settings,
        inputs: Inputs,
    ) -> None:
        self.config = session.config  # pytest-rerunfailures reads it
        self._session = session
        self._xdist = xdist
        self._peers = peers
        self._finish = finish
        self._slots = settings.slots
        self._history = {**cache.durations(self.config), **inputs.durations}
        self._each = self.config.getoption("dist") == "each"
        self._lanes: dict[int, Lane] = {}
        self._told_to_start: set[Peer] = set()
        self._starting: set[Peer] = set()  # told to start, and not ready yet
        self._crash: tuple[Peer, int] | None = None  # until xdist has reported it
        self._retry = False
        self._aborted = False
        xdist.take_over(self, self._on_shutdown)
        self.config.pluginmanager.register(self)

    def _key(self, node: Node) -> int:
        return id(node.gateway.spec) if self._each else 0  # a replacement gets the same spec

    def same_lane(self, one: Peer, other: Peer) -> bool:
        return self._key(one.node) == self._key(other.node)

    def open_lanes(self, collected: Sequence[Peer]) -> Plan:
        """Returns the plan of the lane with the most errors."""
        for peer in collected:
            if self._key(peer.node) not in self._lanes and peer.plan:
                plan = Plan.from_json(peer.plan)
                for note in () if self._lanes else plan.notes:
                    say(self.config, note)
                lane = Lane(self._finish.open(plan), self._history, self._slots, each=self._each)
                self._lanes[self._key(peer.node)] = lane
        return max((lane.plan for lane in self._lanes.values()), key=lambda plan: plan.errors)

    # Events from workers

    def receive(self, peer: Peer, name: str, arguments: list[Any], at: float) -> None:
        lane = self._lanes.get(self._key(peer.node))
        if lane is None or peer not in self._told_to_start:
            return
        stop = ""
        if name == "ended":
            test, result, stop = arguments
            lane.ended(peer, test, Result(*result), at)
        elif name == "returned":
            tests, stop = arguments
            lane.returned(peer, tests, at)
        elif name == "ready":
            self._starting.discard(peer)
            lane.ready(peer)
            if self._starting and not self.config.getoption("ramp", 0):
                return  # the first tests are placed best with every worker in view
        elif name == "tidying":
            peer.is_tidying = True
        elif name == "tidy-done":
            lane.tidy_done(peer)
        elif name == "tidied":
            succeeded, stop = arguments
            peer.is_tidying = False
            if not succeeded and peer.last is not None:
                lane.teardown_failed(peer.last)
        else:
            return lane.values(peer, name, arguments)
        if stop:
            self._xdist.stop(stop)
        self._dispatch()

    def went_down(self, peer: Peer, *, crashed: bool) -> None:
        self._starting.discard(peer)
        lane = self._lanes.get(self._key(peer.node))
        if lane is None:
            return
        head = lane.head(peer)
        if not crashed:
            if not self._finished() and self._finish.began:
                # Ctrl-C or pytest.exit() on the worker, which end a serial run at once too.
                if not self._aborted:
                    self._xdist.stop(f"worker {peer.name} was interrupted")
                self._aborted = True
            return
        if peer.is_tidying and peer.last is not None:
            self._report_crash_in_teardown(peer, lane, peer.last)
        elif head is not None:
            self._crash, self._retry = (peer, head), False
            return
        self._settle(peer, None)

    def _report_crash_in_teardown(self, peer: Peer, lane: Lane, last: int) -> None:
        nodeid = lane.plan.tests[last].nodeid or lane.plan.tests[last].id
        file = nodeid.partition("::")[0]
        text = f"worker {peer.name!r} crashed while tearing down the fixtures of {nodeid!r}"
        report = pytest.TestReport(nodeid, (file, None, file), {}, "failed", text, "teardown", node=peer.node)
        lane.teardown_failed(last)
        self.config.hook.pytest_runtest_logreport(report=report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Any:
        if report.failed and not self._crash:
            self._add_hint(report)
        result = yield
        if self._crash:  # by now a plugin has had its chance to ask for a retry
            (peer, test), self._crash = self._crash, None
            self._settle(peer, None if self._retry else test)
        return result

    def _add_hint(self, report: pytest.TestReport) -> None:
        node: Node = getattr(report, "node", None)
        test = getattr(report, "item_index", None)
        lane = node and self._lanes.get(self._key(node))
        if not lane or test is None or report.when == "teardown" or len(lane.ledger.workers) < 2:
            return
        if elsewhere := lane.prerequisite_elsewhere(test, node.gateway.id):
            hint = (
                f"This test ran on {node.gateway.id}, and its prerequisite {elsewhere}:"
                " if they share state in the process, add same_worker=True to the depends mark."
            )
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("xdepends", hint)  # type: ignore[union-attr]
            else:
                report.longrepr = f"{report.longrepr}\n{hint}"

    def _settle(self, peer: Peer, crashed: int | None) -> None:
        self._lanes[self._key(peer.node)].lost(peer, crashed)
        if self._session.shouldfail or self._session.shouldstop:  # xdist does not count crashes for -x
            self._xdist.stop(str(self._session.shouldfail or self._session.shouldstop))
        # Only after xdist has decided whether to go on, which it does before its next event.
        self._xdist.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        if self._aborted:
            return
        for lane in self._lanes.values():
            if self._xdist.stop_reason:
                lane.scheduler.stop()
            lane.dispatch(more_workers=len(lane.peers) < len(self._xdist.active_nodes) and not self._each)

    # The end of the run

    def abort(self) -> None:
        self._aborted = True

    def _on_shutdown(self) -> None:
        """xdist wants to stop: for -x, for too many crashes, or because we have finished."""
        if not self._finished():
            if not self._xdist.stop_reason and not self._finish.cut_short:
                self._finish.cut_short.append("Too many workers crashed: see --max-worker-restart.")
            for lane in self._lanes.values():
                lane.scheduler.stop()
            if self._finish.began:
                self._dispatch()
        if self._finished() or not self._finish.began:
            self._xdist.shut_down()

    def _finished(self) -> bool:
        if self._aborted:
            return True
        for key, lane in self._lanes.items():
            scheduler = lane.scheduler
            if not scheduler.finished and (
                scheduler.running or not scheduler.stopped or self._is_staffed(key)
            ):
                return False
        return self._finish.began

    def _is_staffed(self, key: int) -> bool:
        return any(
            self._key(node) == key and not self._peers[node].is_down for node in self._xdist.active_nodes
        )

    def _check_stuck(self) -> None:
        everyone = sum(len(lane.peers) for lane in self._lanes.values()) >= len(self._xdist.active_nodes)
        if everyone and not self._crash:
            self._dispatch()
            if not any(lane.is_busy for lane in self._lanes.values()) and not self._finished():
                waits = [line for lane in self._lanes.values() for line in lane.waits()]
                self._finish.cut_short += ["Nothing is running and nothing can start:", *waits]
                self._xdist.stop("nothing can start")
                self.abort()

    def close(self) -> None:
        self._xdist.shut_down()  # after Ctrl-C, so that no queued test starts while the files are written
        for lane in self._lanes.values():
            ended = lane.scheduler.progress.ended
            lane.ledger.dropped.update(test for test in range(len(lane.plan.tests)) if ended[test])

    # xdist's Scheduling protocol

    @property
    def nodes(self) -> list[Node]:
        return [node for node, peer in self._peers.items() if peer.is_up and not peer.is_down]

    @property
    def collection_is_completed(self) -> bool:
        collected = sum(peer.ids is not None and not peer.is_down for peer in self._peers.values())
        return not self._aborted and (self._finish.began or collected >= self._xdist.worker_count)

    @property
    def has_pending(self) -> bool:
        return self._finish.began

    @property
    def tests_finished(self) -> bool:
        """xdist asks after every event."""
        for lane in self._lanes.values():
            if lane.is_busy:
                return self._aborted
        if self._finish.began and not self._finished():
            self._check_stuck()
        return self._finished()

    def schedule(self) -> None:
        if not self._finish.began:
            self._finish.workers = 0 if self._each else self._xdist.worker_count
            self._finish.begin()
        for peer in self._peers.values():
            if peer.ids is not None and not peer.is_down and peer not in self._told_to_start:
                self._told_to_start.add(peer)
                self._starting.add(peer)
                peer.send("start")

    def remove_node(self, node: Node) -> str | None:
        """The node id of the test that a crash has taken down."""
        if self._crash is None:
            return None
        planned = self._lanes[self._key(node)].plan.tests[self._crash[1]]
        return planned.nodeid or planned.id

    def mark_test_pending(self, item: str) -> None:
        if self._crash is None:
            raise NotImplementedError("pytest-xdepends can only run a test again after it has crashed")
        self._retry = True

    def add_node(self, node: Node) -> None:
        """The controller has noted it in its peers."""

    def add_node_collection(self, node: Node, collection: Sequence[str], group_names: object = None) -> None:
        """The worker's plan holds its tests and groups."""
