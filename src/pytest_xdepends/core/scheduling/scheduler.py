"""Which worker runs which test, and when. Events go in; `dispatch` gives the instructions.

The rules:
- A test is sent only when it is ready, and to one worker at a time.
- A worker runs the first test of its queue. The rest were sent ahead: they are short, hold no lock
  and are not tied, and they can be recalled until they start.
- A unit (a tied set or an xdist group) is pinned to the worker that takes its first test.
- Between two tests of a tied set a worker holds: it takes nothing else while any test is running.
- An `alone` test starts when nothing runs. Once it is the most urgent, nothing else starts.
- After `stop`, only cleanups are sent.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..barriers import add_batches, add_ties
from ..estimates import SHORT
from ..garbage import gc_paused
from ..plan import Plan
from ..verdicts import FAILED, NOT_RUN, Block
from .guesses import Hints
from .priorities import priorities
from .progress import Progress
from .ready import Pool, find_units

MOST_AHEAD = 200  # enough to keep a worker busy while the controller catches up on reports
URGENT = 1.5  # a test with this many times the priority of queued ones does not wait behind them


class Job(NamedTuple):
    test: int
    block: Block | None
    hint: int | None  # see hints.py


class Send(NamedTuple):
    worker: str
    jobs: list[Job]


class Recall(NamedTuple):
    """Asks for all of a worker's tests that have not started. It answers with `returned`."""

    worker: str


class Worker:
    __slots__ = ("held", "name", "queue", "recalling", "streak", "tied_next")

    def __init__(self, name: str) -> None:
        self.name = name
        self.queue: deque[int] = deque()
        self.streak = 0  # short tests in a row, which is how far ahead it may be sent
        self.recalling = False
        self.tied_next: int | None = None
        self.held: dict[int, int] = {}  # tied tests that it waits for, each with where serial order is


class Scheduler:
    @gc_paused()
    def __init__(
        self, plan: Plan, seconds: Sequence[float], slots: Mapping[str, int], *, in_order: bool = False
    ) -> None:
        """`seconds` are the estimates, and `slots` the sizes of the locks that have more than one."""
        edges = (
            add_batches(plan.edges, [test.batch for test in plan.tests])
            if plan.strict_batches
            else plan.edges
        )
        edges = edges if in_order else add_ties(edges, [tie.tests for tie in plan.ties])
        units = find_units(plan)
        self.plan = plan
        self.progress = Progress(plan, edges)
        self.workers: dict[str, Worker] = {}
        self.stopped = False
        self._in_order = in_order
        self._seconds = seconds
        self._unsent_seconds = sum(seconds)
        self._priority = [0.0] * len(seconds) if in_order else priorities(plan, edges, seconds, units)
        self._pool = Pool(plan, self._priority, units, slots)
        self._hints = Hints(plan)
        self._tie = {test: tie for tie in plan.ties for test in tie.tests}
        self._next = {test: following for tie in plan.ties for test, following in pairwise(tie.tests)}
        self._ran_on: dict[int, str] = {}  # of tied tests
        self._idle: dict[str, Worker] = {}  # and not holding; the last one is the warmest
        self._stacked: dict[str, Worker] = {}  # with queued tests that another worker could run
        self._busy = 0
        self._alone_running = False
        self._fresh: list[int] = []  # made ready since the last dispatch
        self._out: list[Send | Recall] = []
        self._admit(self.progress.start())

    @property
    def finished(self) -> bool:
        return not self.progress.open

    @property
    def running(self) -> bool:
        return bool(self._busy)

    def joined(self, name: str) -> None:
        self._rest(self.workers.setdefault(name, Worker(name)))

    def ended(self, name: str, test: int, verdict: str, started: bool, seconds: float) -> None:
        worker = self.workers[name]
        worker.streak = worker.streak + 1 if seconds < SHORT else 0
        if not worker.streak and name in self._stacked:
            self._recall(worker)  # the estimates were wrong
        if test in self._tie:
            self._follow_tie(worker, test, started)
        self._unqueue(worker, test)
        self._pool.stirred[name] = None
        if ready := self.progress.end(test, verdict, started):
            self._admit(ready)

    def returned(self, name: str, tests: Iterable[int]) -> None:
        worker = self.workers[name]
        worker.recalling = False
        for test in tests:
            self._unqueue(worker, test)
            self._put_back(test)
        self._pool.stirred[name] = None

    def lost(self, name: str, crashed: int | None) -> None:
        """A worker is gone. `crashed` fails for it; the rest of its queue will run elsewhere."""
        worker = self.workers[name]
        queue = list(worker.queue)
        for test in queue:
            self._unqueue(worker, test)
        del self.workers[name]
        self._idle.pop(name, None)
        holders = [test for test, worker in self._ran_on.items() if worker == name]
        self.progress.lose_state(
            holders if crashed is None else [*holders, crashed], f"worker {name} crashed"
        )
        self._pool.forget(name)
        for test in queue:
            if test == crashed:
                self._admit(self.progress.end(test, FAILED, True, f"worker {name} crashed"))
            else:
                self._put_back(test)

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            self._admit(self._pool.drain())
            for worker in self.workers.values():
                worker.held.clear()
                if len(worker.queue) > 1:
                    self._recall(worker)
                elif not worker.queue:
                    self._rest(worker)

    def hint_after(self, test: int) -> int | None:
        return self._hints.after(test)

    def dispatch(self, *, more_workers: bool = False) -> list[Send | Recall]:
        """`more_workers` says that some are still starting, so no holder need give up its fixtures."""
        if not self._alone_running and not self._make_room_for_alone():
            self._serve()
            if not self._busy and not more_workers:
                self._break_hold()
            if self._stacked and (self._idle or self._fresh):
                self._take_back()
        self._fresh.clear()
        out, self._out = self._out, []
        return out

    def _admit(self, ready: list[int]) -> None:
        for test in ready:
            if not self.stopped or (
                self.plan.tests[test].cleanup and self.progress.unstarted_setup(test) is None
            ):
                self._pool.add(test)
                self._fresh.append(test)
            else:
                self._hints.sent[test] = True
                ready += self.progress.end(test, NOT_RUN, False)

    def _put_back(self, test: int) -> None:
        self._hints.put_back(test)
        self._unsent_seconds += self._seconds[test]
        self._admit([test])

    def _unqueue(self, worker: Worker, test: int) -> None:
        worker.queue.remove(test)
        self._pool.release(test)
        self._alone_running = False  # while one runs, it is all that there is to unqueue
        if len(worker.queue) < 2:
            self._stacked.pop(worker.name, None)
        if not worker.queue:
            self._busy -= 1
            self._rest(worker)

    def _rest(self, worker: Worker) -> None:
        self._pool.stirred[worker.name] = None
        if not worker.held:
            self._idle[worker.name] = worker

    def _follow_tie(self, worker: Worker, test: int, started: bool) -> None:
        if started:
            self._ran_on[test] = worker.name
        worker.held.pop(test, None)
        worker.tied_next = following = self._next.get(test)
        if following is not None and self._tie[test].holds and not (self.stopped or self._in_order):
            worker.held[following] = test

    def _serve(self) -> None:
        pool, idle = self._pool, self._idle
        topped_up = []
        while True:
            if pool.stirred:
                worker = self.workers.get(pool.stirred.popitem()[0])
                if worker and (worker.queue or self._start_own(worker)):
                    topped_up.append(worker)
            elif idle and pool.best() is not None:
                worker = next(reversed(idle.values()))
                test = pool.choose(worker.name, self._unhurried())
                assert test is not None
                if (warm := self.plan.tests[test].warm) and test not in pool.home:
                    holders = pool.holders[warm[0]]
                    if worker.name not in holders:
                        worker = next((idle[name] for name in holders if name in idle), worker)
                self._send(worker, test)
                topped_up.append(worker)
            elif not pool.stirred:
                break
        for worker in topped_up:
            if worker.streak > 1:
                self._send_ahead(worker)

    def _start_own(self, worker: Worker) -> bool:
        """Give an idle worker a test that only it can run, if there is one."""
        pool = self._pool
        if worker.tied_next is not None or worker.held:
            for test in (*reversed(worker.held), None if self._in_order else worker.tied_next):
                if test is not None and self._can_start(worker, test):
                    self._send(worker, test)
                    return True
        if worker.held or (test := pool.own(worker.name)) is None:
            return False
        self._send(worker, test)
        return True

    def _can_start(self, worker: Worker, test: int) -> bool:
        pool = self._pool
        mine = pool.home.get(test, worker.name) == worker.name
        return bool(pool.ready[test]) and mine and not self.plan.tests[test].alone and pool.unlocked(test)

    def _unhurried(self) -> float:
        """The priority up to which a test is far from deciding when the run ends."""
        return self._unsent_seconds / len(self.workers) / 2

    def _send_ahead(self, worker: Worker) -> None:
        queue, depth = worker.queue, min(worker.streak, MOST_AHEAD)
        if len(queue) > depth // 2 or worker.recalling or worker.held or not self._is_light(queue[-1]):
            return
        if self.stopped or (self._idle and not self._pool.home):
            return
        pool, unhurried = self._pool, self._unhurried()
        while len(queue) < depth:
            test = pool.choose(worker.name, unhurried)
            if test is None or not self._is_light(test):
                break
            if test not in pool.home:
                if test in pool.unit or self._priority[test] > unhurried:
                    break
                self._stacked[worker.name] = worker
            self._send(worker, test)

    def _is_light(self, test: int) -> bool:
        planned = self.plan.tests[test]
        return self._seconds[test] <= SHORT and not (planned.locks or planned.alone or test in self._tie)

    def _send(self, worker: Worker, test: int) -> None:
        self._pool.take(test, worker.name)
        if not worker.queue:
            self._busy += 1
            self._idle.pop(worker.name, None)
        self._hints.sent[test] = True
        self._unsent_seconds -= self._seconds[test]
        hint = self._next.get(test)
        if hint is None and (hint := self._hints.after(test)) is None:
            # With no next test pytest ends the session's fixtures, but queued tests may yet come back.
            hint = next((other.queue[-1] for other in self._stacked.values() if other is not worker), None)
            hint = next((other.queue[-1] for other in self._recalled(worker)), None) if hint is None else hint
        worker.queue.append(test)
        job = Job(test, self.progress.block(test), hint)
        last = self._out[-1] if self._out else None
        if type(last) is Send and last.worker == worker.name:
            last.jobs.append(job)
        else:
            self._out.append(Send(worker.name, [job]))

    def _recalled(self, but: Worker) -> Iterable[Worker]:
        return (
            other for other in self.workers.values() if other.recalling and other.queue and other is not but
        )

    def _recall(self, worker: Worker) -> None:
        self._stacked.pop(worker.name, None)
        if not worker.recalling:
            worker.recalling = True
            self._out.append(Recall(worker.name))

    def _take_back(self) -> None:
        priority = self._priority
        urgency = max((priority[test] for test in self._fresh if self._pool.ready[test]), default=0.0)
        if self._idle or urgency:
            for worker in list(self._stacked.values()):
                if self._idle or urgency > URGENT * priority[worker.queue[1]]:
                    self._recall(worker)

    def _make_room_for_alone(self) -> bool:
        """Start an `alone` test or wait for its turn; false if other tests may start."""
        pool = self._pool
        test = pool.best_alone()
        if test is None or not self.workers:
            return False
        best = pool.best()
        is_due = best is None or pool.rank[test] < pool.rank[best]
        if self._busy:
            for worker in self.workers.values() if is_due else ():
                if len(worker.queue) > 1:
                    self._recall(worker)
            return is_due
        # Nothing runs, so this is the cheapest moment, unless it would cost a holder its fixtures.
        home = pool.home.get(test)
        worker = self.workers[home] if home else next(reversed((self._idle or self.workers).values()))
        if (self._in_order and not is_due) or (
            worker.held and test not in worker.held and self._has_other_work()
        ):
            return False
        self._send(worker, test)
        self._alone_running = True
        return True

    def _has_other_work(self) -> bool:
        return any(self._pool.choose(name, 0.0) is not None for name in self.workers)

    def _break_hold(self) -> None:
        """Nothing runs, so a holder must take another test: the one a serial run would, if it can."""
        tests, sent = self.plan.tests, self._hints.sent
        for worker in self.workers.values():
            for awaited, position in reversed(worker.held.items()):
                while position < awaited and sent[position]:
                    position += 1
                worker.held[awaited] = position
                if self._can_start(worker, position):
                    return self._send(worker, position)
        for worker in self.workers.values():
            if (test := self._pool.choose(worker.name, 0.0)) is not None:
                file = tests[test].id.partition("::")[0] + "::"
                # Leaving the file ends its fixtures, and with them the reason to hold.
                worker.held = {
                    other: at for other, at in worker.held.items() if tests[other].id.startswith(file)
                }
                return self._send(worker, test)
