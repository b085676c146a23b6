"""One scheduler, its ledger and its workers. A run has one lane, or one a worker under `--dist each`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import clock
from ..core.estimates import Durations, estimate
from ..core.plan import Plan
from ..core.scheduling.scheduler import Scheduler
from ..core.scheduling.workers import Recall, Send
from ..core.verdicts import FAILED, Cause, Result
from ..core.words import some
from ..execute.requests import Request
from ..session.desk import Desk
from ..session.ledger import Ledger
from . import messages
from .peer import Peer


class Lane:
    def __init__(
        self, ledger: Ledger, durations: Durations, slots: Mapping[str, int], workers: int | None
    ) -> None:
        """With `workers` None it has one, which runs the whole suite in serial order."""
        self.ledger = ledger
        self.plan = plan = ledger.plan
        seconds = estimate([test.id for test in plan.tests], durations.tests)
        entry_costs = [durations.fixtures.get(series.label, 0.0) for series in plan.series]
        self.scheduler = Scheduler(
            plan if workers else _in_serial_order(plan), seconds, slots, workers or 1, entry_costs
        )
        self.desk = Desk(ledger, self.scheduler.progress, self.scheduler.fixture_done)
        self.peers: dict[str, Peer] = {}  # that have joined

    def dispatch(self, *, more_workers: bool) -> None:
        for instruction in self.scheduler.dispatch(more_workers=more_workers):
            peer = self.peers[instruction.worker]
            if isinstance(instruction, Send):
                at = clock.now()
                peer.send(messages.Run(instruction.jobs))
                self._note_head(peer, at)
            else:
                peer.send(
                    messages.Recall()
                    if isinstance(instruction, Recall)
                    else messages.Settle(instruction.keep_for)
                )

    def head(self, peer: Peer) -> int | None:
        """The test that a worker is running."""
        worker = self.scheduler.workers.get(peer.name)
        return worker.queue[0] if worker and worker.queue else None

    def ready(self, peer: Peer) -> None:
        self.peers[peer.name] = peer
        self.ledger.workers[peer.name] = None
        self.scheduler.joined(peer.name)

    def ended(self, peer: Peer, test: int, result: Result, at: float) -> None:
        self.ledger.ended(peer.name, test, result, at)
        self.scheduler.ended(peer.name, test, result)
        self._note_head(peer, at)

    def returned(self, peer: Peer, tests: Sequence[int], at: float) -> None:
        if self.head(peer) in tests:
            del self.ledger.running[peer.name]
        self.scheduler.returned(peer.name, tests)
        self._note_head(peer, at)

    def asked(self, peer: Peer, request: Request, serial: int) -> None:
        self.desk.handle(peer.name, request, lambda value: peer.send(messages.Answer(serial, value)))

    def _note_head(self, peer: Peer, at: float) -> None:
        if peer.name not in self.ledger.running and (head := self.head(peer)) is not None:
            self.ledger.began(peer.name, head, at)

    def lost(self, peer: Peer, *, fails_its_test: bool) -> list[str]:
        """Returns the shared fixtures that are lost with it."""
        head, crash = self.head(peer), None
        if head is not None and fails_its_test:
            text, seconds = (
                f"worker {peer.name} crashed",
                self.ledger.now() - self.ledger.running[peer.name][1],
            )
            crash = Result(FAILED, True, seconds, text, Cause(self.plan.label(head), FAILED, True, text))
            self.ledger.ended(peer.name, head, crash, clock.now())
        elif head is not None:
            self.ledger.values.forget(head)  # a retry starts clean
        self.ledger.running.pop(peer.name, None)
        if self.peers.pop(peer.name, None):
            self.scheduler.lost(peer.name, crash)
        return self.desk.lost(peer.name)

    def waits(self) -> list[str]:
        """Who waits for what."""
        progress, plan = self.scheduler.progress, self.plan
        lines = []
        for test in range(len(plan.tests)):
            if not progress.ended[test]:
                nodes = [other for other, _ in progress.edges[test] if not progress.ended[other]]
                names = [(node < len(plan.edges) and plan.label(node)) or "other tests" for node in nodes]
                lines.append(f"  {plan.label(test)} waits for {some(names) or 'a worker or a lock'}")
        return lines


def _in_serial_order(plan: Plan) -> Plan:
    tests = [
        test._replace(tier=index, series=0, variant=0, follower=None) for index, test in enumerate(plan.tests)
    ]
    return plan._replace(tests=tests, units=())
