"""One scheduler, its ledger and its workers. A run has one lane, or one a worker under `--dist each`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import clock
from ..core.estimates import Durations, estimate
from ..core.scheduling.scheduler import Scheduler
from ..core.scheduling.workers import Recall, Retire, Send, Settle
from ..core.verdicts import FAILED, Cause, Result
from ..core.words import some
from ..execute.requests import Request
from ..session.desk import Desk
from ..session.ledger import Ledger
from . import messages
from .peer import Peer
from .xdist_internals import retire


class Lane:
    def __init__(
        self, ledger: Ledger, durations: Durations, slots: Mapping[str, int], workers: int, *, any_order: bool
    ) -> None:
        self.ledger = ledger
        self.plan = plan = ledger.plan
        seconds = estimate([test.id for test in plan.tests], durations.tests)
        entry_costs = [durations.fixtures.get(series.label, 0.0) for series in plan.series]
        self.scheduler = Scheduler(
            plan, seconds, slots, workers, entry_costs=entry_costs, any_order=any_order
        )
        ledger.pass_results_to(self.scheduler)
        self.desk = Desk(ledger, self.scheduler.fixture_done)
        self.peers: dict[str, Peer] = {}  # that have joined
        self.retired: set[str] = set()

    def dispatch(self) -> None:
        for instruction in self.scheduler.dispatch():
            peer = self.peers[instruction.worker]
            match instruction:
                case Send(jobs=jobs):
                    at = clock.now()
                    peer.send(messages.Run(jobs))
                    self._note_head(peer, at)
                case Recall():
                    peer.send(messages.Recall())
                case Settle(keep_for=test):
                    peer.send(messages.Settle(test))
                case Retire():
                    self.retired.add(peer.name)
                    if not self.desk.owns_fixture(peer.name):  # which has to last until the end of the run
                        retire(peer.worker)

    def head(self, peer: Peer) -> int | None:
        """The test that a worker is running."""
        worker = self.scheduler.workers.get(peer.name)
        return worker.queue[0] if worker and worker.queue else None

    def ready(self, peer: Peer) -> None:
        self.peers[peer.name] = peer
        if not peer.is_single_use:
            self.ledger.workers[peer.name] = None
        self.scheduler.joined(peer.name, is_single_use=peer.is_single_use)

    def ended(self, peer: Peer, test: int, result: Result, at: float) -> None:
        self.ledger.ended(peer.name, test, result, at)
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
            self.ledger.note(peer.name, head, crash, clock.now())
        elif head is not None:
            self.ledger.values.forget(head)  # a retry starts clean
        self.ledger.running.pop(peer.name, None)
        self.peers.pop(peer.name, None)
        if peer.name in self.scheduler.workers:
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
