"""Sending tests to a worker that is still busy, and taking them back.

A round trip to the controller idles a worker for a millisecond or more. A queue saves that, but a queued
test may then wait while it could have run elsewhere. So tests are queued in two cases only:

- Short tests go behind short ones, as many as the worker's streak.
- Once all the tests that are left are *loose*, two of any length go behind the running one, unless the
  end of the run is near. A test is loose if nothing hangs on when or where it runs.

What stays true: a queued test has no lock and no pin, and can be recalled until it starts. A worker earns
its queue by ending tests and forfeits what it gives back, so the tests that are sent back and forth stay
in proportion to those that are run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..estimates import SHORT
from .board import Board
from .choice import PRESSING
from .states import READY, SENT
from .workers import Worker

MOST_SHORT = 200  # enough to keep a worker busy while the controller catches up on reports
MOST_LOOSE = 3  # with the running test; a worker that starts one then knows the next, and needs no guess
URGENT = 1.5  # a test with this many times the urgency of queued ones does not wait behind them


class Ahead:
    def __init__(self, board: Board, seconds: Sequence[float]) -> None:
        self._board = board
        self._tests = tests = board.plan.tests
        self._seconds = seconds
        self._stacked: dict[str, Worker] = {}  # with queued tests that another worker could run
        self._unsent_rank = 0  # no test of a lower rank is unsent
        last_tier, below = max((test.tier for test in tests), default=0), board.progress.below
        self._not_loose = [
            test
            for test, planned in enumerate(tests)
            if below[test] or planned.locks or planned.tier < last_tier or self._is_placed(test)
        ]

    def ended(self, worker: Worker, seconds: float) -> None:
        """A worker has ended a test, which is off its queue by now."""
        worker.streak = worker.streak + 1 if seconds < SHORT else 0
        worker.has_earned_queue = True
        self._unstack_if_drained(worker)
        if not worker.streak and len(worker.queue) >= MOST_LOOSE:
            self.recall(worker)  # the estimates were wrong

    def given_back(self, worker: Worker, tests: Sequence[int]) -> None:
        """A worker has returned these tests or died with them. They are off its queue by now."""
        self._unstack_if_drained(worker)
        worker.streak = max(0, worker.streak - len(tests))
        worker.has_earned_queue = False
        self._unsent_rank = min([self._unsent_rank, *(self._board.ready.rank[test] for test in tests)])

    def _unstack_if_drained(self, worker: Worker) -> None:
        if len(worker.queue) < 2:
            self._stacked.pop(worker.name, None)

    def fill(self, worker: Worker) -> None:
        """Add to the queue of a worker that has a test."""
        if worker.streak > 1 and self._is_short(worker.queue[-1]):
            depth = min(worker.streak, MOST_SHORT)
            if len(worker.queue) <= depth // 2:
                self._fill(worker, depth, self._may_go_among_short)
        elif worker.has_earned_queue and self._is_all_loose():
            self._fill(worker, MOST_LOOSE, self._may_go_among_loose)

    def _fill(self, worker: Worker, depth: int, may_go: Callable[[Worker, int], bool]) -> None:
        board, name = self._board, worker.name
        is_wanted_elsewhere = board.idle or board.ready.best(board.ready.pinned[name]) is not None
        if worker.is_recalling or is_wanted_elsewhere or board.is_stopped or board.holds.on_fixture(name):
            return
        while len(worker.queue) < depth:
            test = board.choice.free(name)
            if test is None or not may_go(worker, test):
                break
            self._stacked[name] = worker
            board.send(worker, test)

    def _may_go_among_short(self, worker: Worker, test: int) -> bool:
        return self._is_short(test) and not self._board.choice.is_urgent(test) and not self._is_early(test)

    def _may_go_among_loose(self, worker: Worker, test: int) -> bool:
        """A change of series is left until the worker is free, when most is known of who needs help."""
        board, last = self._board, worker.queue[-1]
        if self._tests[test].series != self._tests[last].series or any(
            map(board.locks.restrain, (last, test))
        ):
            return False
        until_its_end = sum(self._seconds[one] for one in (*worker.queue, test))
        return until_its_end < PRESSING * board.choice.time_left()

    def _is_short(self, test: int) -> bool:
        return self._seconds[test] <= SHORT and not (
            self._is_placed(test) or self._board.locks.restrain(test)
        )

    def _is_placed(self, test: int) -> bool:
        """Whether it matters which worker runs a test, or what the others do meanwhile."""
        planned = self._tests[test]
        return planned.alone or planned.follower is not None or test in self._board.pins.unit_of

    def _is_all_loose(self) -> bool:
        while self._not_loose and self._board.progress.ended[self._not_loose[-1]]:
            self._not_loose.pop()
        return not self._not_loose

    def _is_early(self, test: int) -> bool:
        """Whether a lower tier still has an unsent test, which could then not go first."""
        by_rank, state = self._board.priorities.by_rank, self._board.states.of
        while state[by_rank[self._unsent_rank]] >= SENT:
            self._unsent_rank += 1
        return self._tests[by_rank[self._unsent_rank]].tier < self._tests[test].tier

    def take_back(self) -> None:
        """Recall queued tests for an idle worker, or to let a more urgent test go first."""
        board = self._board
        if not self._stacked or not (board.idle or board.fresh):
            return
        urgency, state = board.priorities.urgency, board.states.of
        could_start = (test for test in board.fresh if state[test] == READY and board.locks.admit(test))
        highest = max((urgency[test] for test in could_start), default=0.0)
        for worker in list(self._stacked.values()) if board.idle or highest else ():
            if board.idle or highest > URGENT * urgency[worker.queue[1]]:
                self.recall(worker)

    def recall(self, worker: Worker) -> None:
        self._stacked.pop(worker.name, None)
        self._board.recall(worker)
