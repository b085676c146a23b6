"""Where every test is, and the moves that change that. The scheduler decides which moves to make.

A move changes the test's state, and with it the locks, pins, holds and queues, so that they agree.
`check` says what agreeing means.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..garbage import gc_paused
from ..plan import Plan
from ..verdicts import NOT_RUN, Result
from .barriers import with_barriers
from .checkpoints import Checkpoints
from .choice import Choice
from .guesses import Guesses
from .holds import Holds
from .locks import Locks
from .pins import Pins
from .priorities import prioritize
from .progress import Progress
from .ready import Ready
from .states import ENDED, READY, SENT, WAITING, States, require
from .warmth import Warmth
from .workers import Instruction, Job, Recall, Send, Settle, Worker


class Board:
    @gc_paused()
    def __init__(
        self,
        plan: Plan,
        seconds: Sequence[float],
        slots: Mapping[str, int],
        workers: int,
        entry_costs: Sequence[float],
    ) -> None:
        edges, may_pause = with_barriers(plan, workers)
        self.plan = plan
        self.priorities = prioritize(plan, edges, seconds, slots, workers)
        self.progress = Progress(plan, edges, stops_at_checkpoints=True)
        self.states = States(len(plan.tests))
        self.locks = Locks(plan.tests, slots)
        self.pins = Pins(plan.units)
        self.holds = Holds(plan, self.pins.unit_of, may_pause)
        self.warmth = Warmth(plan, seconds, entry_costs)
        self.checkpoints = Checkpoints()
        self.ready = Ready(
            plan, self.priorities.by_rank, self.states, self.pins, self.locks, self.warmth.is_cold
        )
        self.workers: dict[str, Worker] = {}
        self.choice = Choice(
            plan, self.priorities, self.states, self.ready, self.locks, self.holds, self.warmth, self.workers
        )
        self._guesses = Guesses(plan, self.states)
        self.idle: dict[str, Worker] = {}  # in the order in which they came free
        self.stirred: dict[str, None] = {}  # workers that may have new work of their own
        self.fresh: list[int] = []  # tests made ready since the last dispatch
        self.instructions: list[Instruction] = []
        self.is_stopped = False
        self.admit(self.progress.start())

    @property
    def is_anything_running(self) -> bool:
        return len(self.idle) < len(self.workers)

    def admit(self, nodes: list[int]) -> None:
        """Take in the tests and checkpoints that have become ready, and what follows from them."""
        for node in nodes:
            if node >= self.progress.size:
                nodes += self._pass(self._reach_checkpoint(node))
                continue
            self.states.move(node, READY)
            if self.is_stopped and not self.progress.survives_stop(node):
                nodes += self.drop(node)
            else:
                self.list_ready(node)
                self.fresh.append(node)

    def list_ready(self, test: int) -> None:
        self.ready.add(test)
        if test in self.pins.worker_of:
            self.stirred[self.pins.worker_of[test]] = None

    def drop(self, test: int) -> list[int]:
        """End a ready test without running it."""
        self.states.move(test, ENDED)
        return self.progress.end(test, Result(NOT_RUN))

    def pin(self, test: int, worker: str) -> None:
        for pinned in self.pins.pin(test, worker):
            if self.states.of[pinned] == READY:
                self.list_ready(pinned)

    def send(self, worker: Worker, test: int) -> None:
        name = worker.name
        self.states.move(test, SENT)
        if test in self.pins.unit_of:
            self.pin(test, name)
        if cooled := self.warmth.sent(name, test):
            self.ready.cooled(cooled)
        if not worker.queue:
            del self.idle[name]
        worker.queue.append(test)
        slots = self.locks.take(test) if self.locks.of[test] else None
        job = Job(test, self.progress.block(test), self._guess(worker, test), slots)
        last = self.instructions[-1] if self.instructions else None
        if type(last) is Send and last.worker == name:
            last.jobs.append(job)
        else:
            self.instructions.append(Send(name, [job]))

    def _guess(self, worker: Worker, test: int) -> int | None:
        guess = self.holds.next_in_unit(test) if test in self.pins.unit_of else None
        if guess is None:
            hold = self.holds.on_fixture(worker.name)
            guess = hold.awaited if hold and hold.awaited != test else self._guesses.after(test)
        if guess is not None:
            return guess
        # With no next test pytest ends the session's fixtures, but queued tests may yet come back.
        queued = (
            other.queue[-1] for other in self.workers.values() if len(other.queue) > 1 and other is not worker
        )
        return next(queued, None)

    def unqueue(self, worker: Worker, test: int) -> None:
        """Take a sent test off its worker. The caller then ends it or puts it back."""
        worker.queue.remove(test)
        if self.locks.of[test]:
            self.locks.release(test)
        if not worker.queue:
            self.idle[worker.name] = worker
        self.stirred[worker.name] = None

    def end(self, test: int, result: Result) -> None:
        self.states.move(test, ENDED)
        if nodes := self.progress.end(test, result):
            self.admit(nodes)

    def put_back(self, worker: str, test: int) -> None:
        self._guesses.put_back(test)
        self.warmth.put_back(worker, test)
        self.admit([test])

    def recall(self, worker: Worker) -> None:
        if len(worker.queue) > 1 and not worker.is_recalling:
            worker.is_recalling = True
            self.instructions.append(Recall(worker.name))

    def _reach_checkpoint(self, join: int) -> list[int]:
        """Ask workers to keep only what a serial run has up at this point, and what they hold."""
        tests = [other for other, _ in self.progress.edges[join] if other < self.progress.size]
        following = min(max(tests, default=-1) + 1, self.progress.size - 1)
        for worker in self.workers.values():
            if not worker.is_settled:
                worker.is_settled = True
                hold = self.holds.on_fixture(worker.name)
                self.instructions.append(Settle(worker.name, hold.awaited if hold else following))
                self.checkpoints.asked(worker.name)
        return self.checkpoints.reached(join)

    def _pass(self, checkpoints: list[int]) -> list[int]:
        return [node for join in checkpoints for node in self.progress.pass_checkpoint(join)]

    def pass_checkpoints(self, checkpoints: list[int]) -> None:
        self.admit(self._pass(checkpoints))

    def check(self) -> None:
        """Raise a SchedulingError unless all the parts agree. It takes time, so only tests call it."""
        state, progress = self.states.of, self.progress
        queued = [test for worker in self.workers.values() for test in worker.queue]
        require(sorted(queued) == self.states.all_in(SENT), "a sent test is in the queue of one worker")
        for test in range(progress.size):
            require((state[test] == WAITING) == bool(progress.waiting[test]), "a test waits while it must")
            require((state[test] == ENDED) == bool(progress.ended[test]), "an ended test has a result")
        for name, worker in self.workers.items():
            require((name in self.idle) != bool(worker.queue), "a worker is idle when its queue is empty")
            pins = {self.pins.worker_of.get(test, name) for test in worker.queue}
            require(pins <= {name}, "a pinned test goes to its own worker")
        require(len(queued) < 2 or not any(self.plan.tests[test].alone for test in queued), "alone is alone")
        self.locks.check(queued)
        self.pins.check(self.workers)
        self.holds.check(self.states, self.pins.worker_of)
        self.warmth.check()
        self.ready.check()
        self.checkpoints.check(self.workers)
