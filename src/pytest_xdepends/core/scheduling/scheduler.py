"""Which worker runs which test, and when. Events go in, and `dispatch` gives the instructions.

The rules:
- A test is sent only when it is ready and its locks are free, and to one worker at a time.
- A worker runs the first test of its queue. The rest were sent ahead, and can be recalled until they start.
- A unit is pinned to the worker that takes its first test. Between its tests that worker keeps the
  unit's state intact, unless nothing else in the run can move.
- An `alone` test starts when nothing runs. Other tests are held back for it only when it cannot wait.
- After `stop`, only cleanups are sent.

board.py has the state and its moves, choice.py picks among the ready tests, and ahead.py queues them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..plan import Plan
from ..verdicts import Cause, Result
from .ahead import Ahead
from .board import Board
from .locks import fixture_lock
from .states import READY
from .workers import Instruction, Worker


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        seconds: Sequence[float],
        slots: Mapping[str, int],
        workers: int = 2,
        entry_costs: Sequence[float] = (),
    ) -> None:
        """`seconds` and `entry_costs` are the estimates for tests and series. `slots` has the sizes of
        the locks with more than one, and `workers` is how many are expected."""
        self._board = board = Board(plan, seconds, slots, workers, entry_costs or [0.0] * len(plan.series))
        self.plan = plan
        self.progress = board.progress
        self.workers = board.workers
        self.check = board.check
        self._seconds = seconds
        self._ahead = Ahead(board, seconds)
        self._tied_on: dict[str, list[int]] = {}  # by worker: the tests of units that it has started
        self._locked_out: dict[str, None] = {}  # idle, with tests of their own that wait for a lock
        self._has_alone = any(test.alone for test in plan.tests)
        self._is_alone_running = False

    @property
    def is_finished(self) -> bool:
        return not self.progress.open

    @property
    def is_stopped(self) -> bool:
        return self._board.is_stopped

    @property
    def is_busy(self) -> bool:
        """Whether some worker owes an answer."""
        return self._board.is_anything_running or bool(self._board.checkpoints.open)

    # Events

    def joined(self, name: str) -> None:
        board = self._board
        board.idle[name] = board.workers[name] = Worker(name)
        board.ready.open_queue(name)
        self._tied_on[name] = []

    def ended(self, name: str, test: int, result: Result) -> None:
        board, worker = self._board, self.workers[name]
        worker.is_settled = False
        self._unqueue(worker, test)
        self._ahead.ended(worker, result.seconds - result.session_seconds)
        if test in board.pins.unit_of:
            if result.started:
                self._tied_on[name].append(test)
            if not board.is_stopped:
                board.holds.ended(name, test)
        follower = self.plan.tests[test].follower
        if follower is not None and result.started and board.holds.admit(name, follower):
            board.pin(follower, name)
        board.end(test, result)

    def returned(self, name: str, tests: Sequence[int]) -> None:
        worker = self.workers[name]
        worker.is_recalling = False
        self._board.stirred[name] = None
        for test in tests:
            self._unqueue(worker, test)
            self._board.put_back(name, test)
        self._ahead.given_back(worker, tests)

    def settled(self, name: str) -> None:
        self._board.pass_checkpoints(self._board.checkpoints.answered(name))

    def fixture_done(self, name: str, cause: Cause | None) -> None:
        """A shared fixture is up, or else broken for this cause."""
        self._board.locks.lift(fixture_lock(name))
        self._stir_locked_out()
        if cause:
            self.progress.break_fixture(name, cause)
            for worker in self.workers.values():
                self._ahead.recall(worker)  # its queued users were sent unblocked

    def lost(self, name: str, crash: Result | None) -> None:
        """A worker is gone. `crash` is the result of its running test, unless that is to run again.

        The rest of its queue will run elsewhere.
        """
        board, worker = self._board, self.workers[name]
        queue = list(worker.queue)
        for test in queue:
            self._unqueue(worker, test)
        del board.workers[name], board.idle[name], board.ready.pinned[name]
        crashed = [queue.pop(0)] if crash else []
        self.progress.lose_state([*self._tied_on.pop(name), *crashed], f"worker {name} crashed")
        board.holds.release(name)
        if cooled := board.warmth.leave(name):
            board.ready.cooled(cooled)
        for test in board.pins.release(name):
            if board.states.of[test] == READY:
                board.list_ready(test)
        self._ahead.given_back(worker, queue)
        for test in queue:
            board.put_back(name, test)
        if crash:
            board.end(crashed[0], crash)
        board.pass_checkpoints(board.checkpoints.lost(name))

    def stop(self) -> None:
        board = self._board
        if board.is_stopped:
            return
        board.is_stopped = True
        for worker in self.workers.values():
            board.holds.release(worker.name)
            board.stirred[worker.name] = None
            self._ahead.recall(worker)
        for test in board.states.all_in(READY):
            if not self.progress.survives_stop(test):
                board.admit(board.drop(test))

    def _unqueue(self, worker: Worker, test: int) -> None:
        self._board.unqueue(worker, test)
        self._is_alone_running = False  # while one runs, it is all that there is to unqueue
        if self._locked_out and self._board.locks.of[test]:
            self._stir_locked_out()

    def _stir_locked_out(self) -> None:
        self._board.stirred.update(self._locked_out)
        self._locked_out.clear()

    # Decisions

    def dispatch(self, *, more_workers: bool = False) -> list[Instruction]:
        """`more_workers` says that some are still starting, so none need give up what it holds."""
        board = self._board
        if self.workers and not (self._has_alone and (self._is_alone_running or self._make_room_for_alone())):
            served = self._serve()
            for worker in served:
                self._ahead.fill(worker)
            if not (served or more_workers or self.is_busy):
                self._break_standstill()
            self._ahead.take_back()
        board.fresh.clear()
        instructions, board.instructions = board.instructions, []
        return instructions

    def _serve(self) -> list[Worker]:
        """Give each idle worker a test, if there is one for it. Returns those with news in their queues."""
        board = self._board
        served = []
        while board.stirred:
            worker = self.workers.get(board.stirred.popitem()[0])
            if worker and (worker.queue or self._start_own(worker)):
                served.append(worker)
        passed_over: set[str] = set()
        while len(passed_over) < len(board.idle):
            worker = self._next_idle(passed_over)
            if (test := board.choice.free(worker.name)) is not None:
                served.append(self._best_placed(worker, test))
                board.send(served[-1], test)
            elif board.ready.best(board.ready.anywhere) is None:
                break
            else:
                passed_over.add(worker.name)
        return served

    def _start_own(self, worker: Worker) -> bool:
        board = self._board
        if (test := board.choice.own(worker.name)) is not None:
            board.send(worker, test)
        elif board.ready.pinned[worker.name].may_wait_for_locks:
            self._locked_out[worker.name] = None
        return test is not None

    def _next_idle(self, passed_over: set[str]) -> Worker:
        """The last to come free is the warmest. One that holds state goes last, to be free for its unit."""
        holder = None
        for name, worker in reversed(self._board.idle.items()):
            if name not in passed_over:
                if not self._board.holds.of.get(name):
                    return worker
                holder = holder or worker
        assert holder
        return holder

    def _best_placed(self, worker: Worker, test: int) -> Worker:
        """Another idle worker, if it has the test's fixtures up, or would not have to go back for it."""
        board = self._board
        if not self.plan.tests[test].series:
            return worker
        inside = board.warmth.inside(test)
        names = [*([worker.name] if worker.name in inside else ()), *inside, worker.name, *board.idle]
        for name in names:
            if (
                name in board.idle
                and not board.warmth.has_passed(name, test)
                and board.holds.admit(name, test)
            ):
                return board.idle[name]
        return worker

    def _make_room_for_alone(self) -> bool:
        """Start an `alone` test, or let the workers run dry for it. False if other tests may start."""
        board = self._board
        test = board.ready.best(board.ready.alone)
        if test is None:
            return False
        best = board.ready.best(board.ready.anywhere)
        lead = 0 if best is None else self.plan.tests[best].tier - self.plan.tests[test].tier
        if not board.is_anything_running:
            return lead >= 0 and self._start_alone(test)  # the cheapest moment that there is
        # Each drain idles workers, so a test that nothing waits for is left for one that comes anyway.
        has_dependents = board.priorities.urgency[test] > self._seconds[test]
        goes_first = best is not None and board.ready.rank[test] < board.ready.rank[best]
        is_due = lead > 0 or (goes_first and has_dependents and board.choice.is_urgent(test))
        for worker in self.workers.values() if is_due else ():
            self._ahead.recall(worker)
        return is_due

    def _start_alone(self, test: int) -> bool:
        board = self._board
        names = [board.pins.worker_of[test]] if test in board.pins.worker_of else reversed(board.idle)
        name = next((name for name in names if board.holds.admit(name, test)), None)
        if name is not None:
            board.send(self.workers[name], test)
            self._is_alone_running = True
        return name is not None

    def _break_standstill(self) -> None:
        """Nothing runs, and no worker accepts a ready test. One must: the test that a serial run would."""
        board = self._board
        state, worker_of = board.states.of, board.pins.worker_of
        name, test = next(iter(self.workers)), state.find(READY)
        for holder in self.workers:
            hold = board.holds.on_fixture(holder) or next(reversed(board.holds.of[holder].values()), None)
            between = state.find(READY, hold.last, hold.awaited + 1) if hold else -1
            if between >= 0:
                name, test = holder, between
                break
            name = name if hold else holder
        if test >= 0:
            name = worker_of.get(test, name)
            board.holds.give_up_fixtures(name, test)
            board.send(self.workers[name], test)
            self._is_alone_running = self.plan.tests[test].alone
