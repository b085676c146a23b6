"""One scheduler, its ledger and its workers. A run has one lane, or one a worker under `--dist each`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .. import clock
from ..core.estimates import estimate
from ..core.graph import DECLARED, reach
from ..core.scheduling.scheduler import Recall, Scheduler
from ..core.verdicts import FAILED, Block
from ..core.words import some
from ..execute.attempt import Result
from ..session.ledger import Ledger
from .peer import Peer


class Lane:
    def __init__(
        self, ledger: Ledger, history: Mapping[str, float], slots: Mapping[str, int], *, each: bool
    ) -> None:
        self.ledger = ledger
        self.plan = plan = ledger.plan
        seconds = estimate([test.id for test in plan.tests], history)
        self.scheduler = Scheduler(plan, seconds, slots, in_order=each)
        self.peers: dict[str, Peer] = {}  # that have joined
        self._blocks: dict[int, Block] = {}
        self._open_in_stage = Counter(test.stage for test in plan.tests if test.stage)
        self._tidying: set[Peer] = set()  # asked to, at the end of a stage

    @property
    def is_busy(self) -> bool:
        return self.scheduler.running or bool(self._tidying)

    def dispatch(self, *, more_workers: bool) -> None:
        if self._tidying:
            return
        for instruction in self.scheduler.dispatch(more_workers=more_workers):
            peer = self.peers[instruction.worker]
            if isinstance(instruction, Recall):
                peer.send("recall")
                continue
            at = clock.now()
            peer.send("run", instruction.jobs)
            self._blocks.update((job.test, job.block) for job in instruction.jobs if job.block)
            if peer.name not in self.ledger.running:
                self.ledger.began(peer.name, instruction.jobs[0].test, at)

    def head(self, peer: Peer) -> int | None:
        """The test that a worker is running."""
        worker = self.scheduler.workers.get(peer.name)
        return worker.queue[0] if worker and worker.queue else None

    def ready(self, peer: Peer) -> None:
        self.peers[peer.name] = peer
        self.ledger.workers[peer.name] = None
        self.scheduler.joined(peer.name)

    def ended(self, peer: Peer, test: int, result: Result, at: float) -> None:
        peer.last = test
        self.ledger.ended(peer.name, test, result, self._blocks.pop(test, None), at)
        self.scheduler.ended(peer.name, test, result.verdict, result.started, result.seconds)
        self._note_head(peer, at)
        if stage := self.plan.tests[test].stage:
            self._open_in_stage[stage] -= 1
            if not self._open_in_stage[stage] and self._open_in_stage.total():
                self._tidy_idle_workers()

    def _tidy_idle_workers(self) -> None:
        """A fixture that a stage has left up may yet fail in its teardown, which must hold the next stage."""
        for peer in self.peers.values():
            if peer.last is not None and self.head(peer) is None:
                if (hint := self.scheduler.hint_after(peer.last)) is not None:
                    self._tidying.add(peer)
                    peer.send("tidy", hint)

    def tidy_done(self, peer: Peer) -> None:
        self._tidying.discard(peer)

    def teardown_failed(self, test: int) -> None:
        self.ledger.teardown_failed(test)
        self.scheduler.progress.teardown_failed(test)

    def returned(self, peer: Peer, tests: list[int], at: float) -> None:
        if self.head(peer) in tests:
            del self.ledger.running[peer.name]
        self.scheduler.returned(peer.name, tests)
        self._note_head(peer, at)

    def _note_head(self, peer: Peer, at: float) -> None:
        if peer.name not in self.ledger.running and (head := self.head(peer)) is not None:
            self.ledger.began(peer.name, head, at)

    def lost(self, peer: Peer, crashed: int | None) -> None:
        if crashed is not None:
            seconds = self.ledger.now() - self.ledger.running[peer.name][1]
            result = Result(FAILED, True, f"worker {peer.name} crashed", seconds)
            self.ledger.ended(peer.name, crashed, result, None, clock.now())
        elif (head := self.head(peer)) is not None:
            self.ledger.values.forget(head)  # a retry starts clean
        self.ledger.running.pop(peer.name, None)
        self._tidying.discard(peer)
        if self.peers.pop(peer.name, None):
            self.scheduler.lost(peer.name, crashed)

    def values(self, peer: Peer, name: str, arguments: list[Any]) -> None:
        values = self.ledger.values
        if name == "write":
            values.write(*arguments)
        elif name == "forget":
            values.forget(*arguments)
        else:
            serial, *question = arguments
            peer.send("answer", serial, values.read(*question) if name == "read" else values.keys(*question))

    def prerequisite_elsewhere(self, test: int, worker: str) -> str | None:
        """Names a test upstream of this one that another worker ran."""
        entries, edges = self.ledger.entries, self.plan.edges
        found: list[str] = []

        def step(node: int) -> list[int]:
            entry = entries[node] if node < len(entries) else None
            if entry and entry.worker != worker and entry.duration is not None:
                found.append(f"{entry.id} ran on {entry.worker}")
            return [] if found else [other for other, kind in edges[node] if kind in DECLARED]

        if test not in self._blocks:
            reach([test], step)
        return found[0] if found else None

    def waits(self) -> list[str]:
        """Who waits for what."""
        progress, size = self.scheduler.progress, len(self.plan.tests)
        lines = []
        for test in range(size):
            if not progress.ended[test]:
                nodes = [other for other, _ in progress.edges[test] if not progress.ended[other]]
                names = [
                    (node < len(self.plan.edges) and self.plan.label(node)) or "other tests" for node in nodes
                ]
                lines.append(f"  {self.plan.label(test)} waits for {some(names) or 'a worker or a lock'}")
        return lines
