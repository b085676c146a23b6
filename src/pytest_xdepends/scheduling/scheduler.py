"""Which worker runs which test, and when. Events go in, and `dispatch` gives the instructions.

A suite's author has tested one order, so **what any one worker runs is the serial order with gaps**.
Speed comes only from the choice of a worker: one may skip ahead while others stay behind. `any_order`
lifts this rule, and so does a stop, for a cleanup that has no worker behind it.

The other rules:
- A test is sent only when it is ready and its locks are free, and to one worker at a time.
- A worker runs the first test of its queue. The rest were sent ahead, and can be recalled until they start.
- A unit is pinned to the worker that takes its first test, and that worker skips none of its tests.
- What is downstream of a test that has changed its process is pinned to that test's worker too.
- An isolated unit gets a single-use worker. With those, no more than `workers` tests run at once.
- An `alone` test starts when nothing runs and no scenario is under way.
- An eager service starts on a worker that is between two tests, and does not keep it busy.
- After `stop`, only cleanups are sent.

This file makes the moves, and `check` says what they must keep true. backward_pass.py works out each test's
priority, backlog.py who may skip ahead, placement.py which test a worker takes, and locks.py why locks cannot
deadlock.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from ..graph.edges import gc_paused
from ..graph.plan import Plan, state_dependents
from ..graph.results import NOT_RUN, Cause, Result
from .backlog import Backlog
from .backward_pass import Bounds, backward_pass
from .locks import BACKGROUND, Locks, Slots, gate
from .placement import Affinity, AloneTests, Placement, guess_after, guess_to_end_scopes
from .prefetch import Prefetch
from .progress import Progress, Services, parallel_edges
from .ready import ReadyTests
from .waits import Waits
from .workers import (
    ENDED,
    READY,
    SENT,
    WAITING,
    Checkpoints,
    EndScopes,
    EndService,
    Instruction,
    Job,
    Recall,
    Retire,
    Send,
    StartService,
    States,
    Units,
    Worker,
    WorkerTable,
    require,
)

# One dispatch goes on offering tests to idle workers until OFFERS / workers² of them have declined.
# A fraction carries over to the next.
OFFERS = 2048


class Scheduler:
    """Decides which worker runs which test. It takes events, and `dispatch` returns the instructions."""

    @gc_paused()
    def __init__(
        self,
        plan: Plan,
        seconds: Sequence[float],
        slots: Mapping[str, int],
        workers: int = 2,
        *,
        entry_costs: Sequence[float] = (),
        any_order: bool = False,
    ) -> None:
        """Prepare to schedule a plan.

        `seconds` and `entry_costs` are the estimates for tests and for fixture groups. `slots` has the sizes
        of the locks with more than one, and `workers` is how many tests may run at once.
        """
        self.plan = plan
        self.progress = Progress(plan, parallel_edges(plan, slots), stops_at_checkpoints=True)
        self.is_stopped = False
        self._any_order = any_order
        self._states = States(len(plan.tests))
        self._table = WorkerTable(workers)
        self.workers = self._table.workers
        self._locks = Locks(plan, slots, self._may_reserve_slots)
        self._services = Services(plan, self.progress, self._locks)
        self._units = Units(plan.units, self._states)
        self._checkpoints = Checkpoints()
        self.waits = Waits(plan, self._locks)
        self._carriers: list[list[int]] = []  # by node: those that its state reaches; made on first need

        entry_costs = entry_costs or [0.0] * len(plan.fixture_groups)
        self._bounds = Bounds(self.progress, seconds, slots, workers)
        backward = backward_pass(plan, self._bounds, entry_costs, any_order=any_order)
        self._backlog = Backlog(self._bounds, backward.route, self._units.isolated, self._table)
        self._affinity = Affinity(plan, backward.chunks, seconds, entry_costs)
        self._prefetch = Prefetch(self._bounds, self._locks, self._units.of, set(plan.watched_tests))

        # A ready test is in `_ready`, `_ready_isolated` or `_alone`, or else it is pinned.
        by_rank = sorted(range(len(seconds)), key=backward.priority.__getitem__, reverse=True)
        self._ready = ReadyTests(by_rank, self._locks, self._affinity.is_claimed)
        self._ready_isolated = ReadyTests(by_rank if self._units.isolated else (), self._locks)
        self._placement = Placement(
            plan,
            self._bounds,
            backward,
            ready=self._ready,
            backlog=self._backlog,
            affinity=self._affinity,
            any_order=any_order,
        )

        self._alone = AloneTests(
            table=self._table,
            units=self._units,
            placement=self._placement,
            backlog=self._backlog,
            bounds=self._bounds,
            any_order=any_order,
        )
        self._with_ready_pins: dict[Worker, None] = {}  # whose next pinned test may be ready
        self._changed: dict[Worker, None] = {}  # whose queues have changed since the last dispatch
        self._may_decline = 0.0
        self._fresh: list[int] = []  # tests made ready since the last dispatch
        self._instructions: list[Instruction] = []
        self._admit(self.progress.start())

    @property
    def is_finished(self) -> bool:
        return not self.progress.open

    @property
    def is_busy(self) -> bool:
        """Whether some worker owes an answer."""
        return bool(
            self._table.busy or self._checkpoints.open or self._services.starting or self._services.ending
        )

    @property
    def spares_lacking(self) -> int:
        """How many single-use workers should be starting, so that each is up before it is needed."""
        return min(self._table.capacity, len(self._units.unassigned)) - len(self._units.spares)

    def service_slots(self, service: str) -> Slots:
        return self._locks.service_slots(service)

    # Events

    def joined(self, name: str, *, is_single_use: bool = False, seat: int | None = None) -> None:
        worker = Worker(name, is_single_use=is_single_use, seat=seat)
        self._table.add(worker)
        if is_single_use:
            self._units.spares[worker] = None

    def ended(self, name: str, test: int, result: Result) -> None:
        """Note that a worker has ended a test, and make ready what has waited for it."""
        worker = self.workers[name]
        worker.has_ended_scopes = False
        worker.reached = test
        self._unqueue(worker, test)
        self._prefetch.ended(worker, result.seconds - result.session_seconds)
        if not worker.streak:
            self._recall(worker)  # the estimates were wrong
        if result.changed and not (worker.is_single_use or worker.queue):
            self._keep_dependents(test, worker)
        self._end(test, result)

    def _keep_dependents(self, writer: int, worker: Worker) -> None:
        """Pin to this worker all that is downstream of a test which has changed its process."""
        self._carriers = self._carriers or state_dependents(self.plan)
        if not self._any_order:
            self._table.move(worker, writer)  # it may have meant to skip ahead
        for test in self._units.pin_downstream(writer, worker, self._carriers.__getitem__):
            self._backlog.set_pinned(test, True)
            if self._states.of[test] == READY:  # the first of a unit
                self._unlist(test)
                self._list(test)

    def returned(self, name: str, tests: Sequence[int]) -> None:
        """Note that a worker has given queued tests back, and make them ready again."""
        worker = self.workers[name]
        worker.is_recalling = False
        self._prefetch.given_back(worker, len(tests))
        for test in tests:
            self._unqueue(worker, test)
        if tests and not self._any_order:
            self._table.move(worker, worker.queue[-1] if worker.queue else worker.reached)
        for test in tests:
            self._put_back(test)

    def scopes_ended(self, name: str) -> None:
        self._admit(self._pass(self._checkpoints.answered(name)))

    def service_settled(self, service: str, cause: Cause | None) -> None:
        """Note that a service is up, or else broken for this cause."""
        self._services.settled(service)
        self.waits.settled(service)
        self._locks.lift(service)
        self._fresh += self._ready.wake_all(gate(service))
        self._ready_isolated.wake_all(gate(service))
        if cause:
            self.progress.break_fixture(service, cause)
            self._recall_all()  # queued users were sent unblocked

    def background_setup_failed(self, service: str) -> None:
        """Note that a service has failed in the background. One user is let through, to report the error."""
        self._services.settled(service)
        self._wake(self._locks.leave_gate(service, BACKGROUND))

    def service_down(self, service: str) -> None:
        self._services.ending.discard(service)
        self.waits.about_to_free(list(self._locks.service_slots(service)))
        self._wake(self._locks.service_down(service))

    def lost(self, name: str, crash: Result | None) -> None:
        """Handle the loss of a worker.

        `crash` is the result of its running test, unless that is to run again. The rest of its queue will run
        elsewhere.
        """
        worker = self.workers[name]
        queue = list(worker.queue)
        for test in queue:
            self._unqueue(worker, test)
        self._forget(worker)
        pinned = self._units.release(worker)
        self._wake(self._locks.give_up([*queue, *pinned]))
        for service, host in list(self._services.starting.items()):
            if host == name:
                self.background_setup_failed(service)
        writers = [test for test in pinned if self.progress.has_started(test)]
        if crash:
            writers += queue[:1]
        self.progress.lose_state(writers, f"worker {name} crashed")
        for test in pinned:
            if test in self._units.writer_of:
                self.progress.lose_change(test, self._units.writer_of.pop(test), f"worker {name} crashed")
        for test in pinned:
            self._backlog.set_pinned(test, False)
            if self._states.of[test] == READY and not self.plan.tests[test].alone:
                self._list(test)
        if crash:
            self._end(queue.pop(0), crash)
        for test in queue:
            self._put_back(test)
        self._admit(self._pass(self._checkpoints.lost(name)))

    def stop(self) -> None:
        """Stop the run: recall queued tests, and drop all that are not cleanups."""
        if self.is_stopped:
            return
        self.is_stopped = True
        self._recall_all()
        for test in self._states.all_in(READY):
            self._unlist(test)
            if self.progress.survives_stop(test):
                self._list(test)  # in case it was parked behind a test that is dropped now
            else:
                self._admit(self._drop(test))

    # Decisions

    def dispatch(self) -> list[Instruction]:
        """Decide what can start now, and return the instructions for the workers."""
        self._start_services()
        if not self._serve_alone():
            self._serve_pinned()
            self._serve_isolated()
            self._serve_idle()
            self._fill_queues()
            self._take_back()
            if not self.is_busy:
                self._start_first_unsent()
            self._changed.clear()
            self._fresh.clear()
        self.waits.dispatched()
        instructions, self._instructions = self._instructions, []
        return instructions

    def _start_services(self) -> None:
        """Have idle workers start the eager services that are ready."""
        if self.is_stopped or self._locks.alone is not None:
            return
        while service := self._services.next_startable():
            hosts = list(self._services.starting.values())
            worker = self.workers.get(self._services.host_of(service))
            worker = worker or min(self._table.idle(), key=lambda one: hosts.count(one.name), default=None)
            if worker is None:
                self._recall_all()  # or no worker would ever come free
                return
            self._unpark(self._services.start(service, worker.name))
            self.waits.started_service(service)
            self._instructions.append(StartService(worker.name, service))

    def _may_reserve_slots(self, test: int) -> bool:
        """Return whether slots are reserved for a test.

        An `alone` test would hold up every scenario with that.
        """
        if self._states.of[test] != READY:
            return False
        return not self.plan.tests[test].alone or self._backlog.first() == test

    def _can_start(self, test: int) -> bool:
        return self._states.of[test] == READY and self._locks.admit(test) and not self.plan.tests[test].alone

    def _serve_pinned(self) -> None:
        """Send each idle worker its next pinned test, if that is ready."""
        for worker in list(self._with_ready_pins):
            own = worker.next_pinned()
            if worker.queue or own is None or self._states.of[own] != READY:
                del self._with_ready_pins[worker]
            elif self._table.has_room_for(worker) and self._can_start(own):
                has_no_choice = worker.is_single_use or self._locks.is_under_way(own)
                if has_no_choice or self._placement.may_take(worker, own):
                    self._send(worker, own)

    def _serve_isolated(self) -> None:
        """Send ready isolated tests to spare single-use workers."""
        while (test := self._next_isolated()) is not None:
            spare = next(filter(self._table.has_room_for, self._units.spares), None)
            if spare is None:
                self._recall_all()  # or no worker would ever come free
                return
            self._send(spare, test)

    def _next_isolated(self) -> int | None:
        """Return an isolated test that is ready, and has a spare to go to."""
        if not self._units.spares:
            return None
        return self._ready_isolated.best(0, self.progress.size)

    def _serve_idle(self) -> None:
        """Offer the ready tests to the idle workers."""
        for test in self._fresh:
            if self._ready.is_listed(test) and (worker := self._table.idle_behind(test)):
                self._offer(worker)
        for worker in list(self._changed):
            self._offer(worker)
        # One that has declined may be able to skip ahead by now. Asking them all each time costs too much.
        self._may_decline = min(self._may_decline, 1) + OFFERS / self._table.capacity**2
        if self._may_decline >= 1:
            for worker in self._table.idle_in_turn():
                if not self._offer(worker):
                    self._may_decline -= 1
                if self._may_decline < 1:
                    return

    def _offer(self, worker: Worker) -> bool:
        """Let an idle worker choose a test. Returns whether it has one now."""
        while not (worker.queue or worker.is_single_use) and self._table.has_room_for(worker):
            test = self._placement.next_test(worker)
            if test is None:
                return False
            self._send(self._placement.best_placed(worker, test), test)
        return bool(worker.queue)

    def _fill_queues(self) -> None:
        """Queue more tests on the workers whose tests have been short."""
        for worker in list(self._changed):
            if self.is_stopped or worker.streak <= 1 or not worker.queue:
                continue
            if self._next_isolated() is None:  # a queue would keep it from getting room
                self._fill(worker, self._prefetch.depth(worker, self._backlog.even_share()))

    def _fill(self, worker: Worker, depth: int) -> None:
        """Queue tests on a worker up to this depth, other than those that should start at once."""
        while len(worker.queue) < depth and self._prefetch.may_follow(worker.queue[-1]):
            test = self._placement.next_test(worker)
            if test is None or not self._prefetch.may_queue(test):
                return
            if self._placement.is_pressing(test) or self._suits_an_idle_worker(test):
                return
            self._send(worker, test)

    def _suits_an_idle_worker(self, test: int) -> bool:
        if not self._table.has_idle():
            return False
        worker = self._table.idle_behind(test)
        return worker is not None and self._placement.may_take(worker, test)

    def _take_back(self) -> None:
        """Recall queued tests for an idle worker, or to let a more urgent test go first."""
        if not self._table.with_queue:
            return
        if not self._fresh and not self._table.has_idle():
            return
        startable = [test for test in self._fresh if self._can_start(test)]
        waiting = max(startable, key=self._bounds.urgency.__getitem__, default=None)
        for worker in list(self._table.with_queue):
            is_in_the_way = waiting is not None and self._prefetch.holds_up(worker, waiting)
            if is_in_the_way or self._suits_an_idle_worker(worker.queue[-1]):
                self._recall(worker)

    def _serve_alone(self) -> bool:
        """Start an `alone` test, or let the workers run dry for it. False if other tests may start."""
        if self._locks.alone is not None:
            self._go_on_alone(self.plan.holders[self._locks.alone].tests)
            return True
        if not self._alone.ready:
            return False
        test = self._alone.ready[0]
        if not self._locks.admit(test):
            return False
        if self._table.busy:
            drains = self._alone.is_worth_a_drain(test)
            if drains:
                self._recall_all()
            return drains
        worker = self._alone.worker_for(test)
        if worker is None:
            return False
        self._send(worker, test)
        return True

    def _go_on_alone(self, tests: Sequence[int]) -> None:
        """Send the next of the tests of the open holder that runs alone."""
        test = self._alone.first_between(tests[0], tests[-1])
        if self._table.busy or test is None or not self._locks.admit(test):
            return
        worker = self._alone.worker_for(test)
        if self._locks.is_under_way(test):
            worker = self._units.worker_of.get(test, worker)
        if worker:
            self._send(worker, test)
        else:
            self._start_first_unsent()

    def _start_first_unsent(self) -> None:
        """Send the test that a serial run would start now.

        This is for when nothing runs, and no worker has chosen a test.
        """
        test = self._backlog.first()
        if test is None or self._states.of[test] != READY or not self._locks.admit(test):
            return
        if self._locks.alone is not None and not self.plan.tests[test].alone:
            return
        worker = self._units.worker_of.get(test) or self._table.idle_behind(test)
        if worker is None and (self._any_order or self.is_stopped):
            worker = next(self._table.idle(), None)
        if worker:
            self._send(worker, test)

    # Moves of tests

    def _admit(self, nodes: list[int]) -> None:
        """Take in the tests and checkpoints that have become ready, and what follows from them."""
        for node in nodes:
            if node >= self.progress.size:
                nodes += self._pass(self._reach_checkpoint(node))
                continue
            self._states.move(node, READY)
            if self.is_stopped and not self.progress.survives_stop(node):
                nodes += self._drop(node)
            else:
                self._list(node)
                self._fresh.append(node)
                if node in self.progress.last_awaited:
                    self.waits.made_ready(node, self.progress.last_awaited.pop(node))

    def _list(self, test: int) -> None:
        """Put a ready test where the workers that may run it will look."""
        if self.plan.tests[test].alone:
            self._alone.add(test)
        elif test in self._units.worker_of:
            self._with_ready_pins[self._units.worker_of[test]] = None
        elif test in self._units.isolated:
            self._ready_isolated.add(test)
        else:
            self._ready.add(test)

    def _unlist(self, test: int) -> None:
        """Take a test out of the ready ones."""
        if self.plan.tests[test].alone:
            self._alone.remove(test)
        elif test in self._units.isolated:
            self._ready_isolated.remove(test)
        else:
            self._ready.remove(test)

    def _take_out(self, test: int) -> None:
        """Note that a test has been sent or dropped."""
        self._units.taken_out(test)
        if test not in self._units.isolated:
            self._backlog.remove(test)
        if worker := self._units.worker_of.get(test):
            self._with_ready_pins[worker] = None

    def _drop(self, test: int) -> list[int]:
        """End a ready test without running it. Returns what that makes ready."""
        self._states.move(test, ENDED)
        self._backlog.ended(test)
        self._take_out(test)
        self._free_locks(test)
        return self.progress.end(test, Result(NOT_RUN))

    def _send(self, worker: Worker, test: int) -> None:
        """Give a test to a worker: pin its unit there, take its locks, and make the instruction."""
        wants = self._locks.wants(test)
        if not worker.queue:
            has_idle = len(self._table.busy) + 1 < self._table.capacity and worker in self._changed
            self.waits.sent(test, wants, is_pinned=test in self._units.worker_of, has_idle_workers=has_idle)
        self._states.move(test, SENT)
        self._unlist(test)
        for pinned in self._units.pin(test, worker):
            self._backlog.set_pinned(pinned, True)
        self._take_out(test)
        self._table.queue(worker, test, self._placement.position_after(worker, test))
        self._changed[worker] = None
        if not worker.is_single_use:
            for chunk in self._affinity.sent(worker, test):
                self._ready.review_claims(chunk)
        slots = None
        guess = guess_after(test, worker, self.plan, self._backlog, self._table)
        if self._locks.concern(test):
            self._unpark(self._locks.take(test))
            self._wake([lock for lock, _ in wants], test)  # slots may be left for the next in the queue
            slots = self._locks.slots(test)
            if self._locks.is_last_of_several(test):
                guess = guess_to_end_scopes(test, worker, self.plan, guess)
        self._add_job(worker, Job(test, self.progress.block(test), guess, slots))

    def _add_job(self, worker: Worker, job: Job) -> None:
        """Add a job to the instructions. Jobs in a row for one worker travel together."""
        if self._instructions:
            last = self._instructions[-1]
            if isinstance(last, Send) and last.worker == worker.name:
                last.jobs.append(job)
                return
        self._instructions.append(Send(worker.name, [job]))

    def _unqueue(self, worker: Worker, test: int) -> None:
        """Take a sent test off its worker. The caller then ends it or puts it back."""
        self._table.unqueue(worker, test)
        if self.plan.tests[test].shared:
            self._wake(self._locks.leave_gates(test), test)
        self._changed[worker] = None
        if worker.pinned:
            self._with_ready_pins[worker] = None

    def _end(self, test: int, result: Result) -> None:
        """End a test: free its locks, retire its single-use worker, and admit its dependents."""
        self._states.move(test, ENDED)
        self._backlog.ended(test)
        self.waits.ended(test)
        self._free_locks(test)
        self._units.unassigned.discard(test)  # if it has crashed
        worker = self._units.worker_of.get(test)
        if worker and worker.is_single_use and not worker.pinned:
            self._forget(worker)
            self._instructions.append(Retire(worker.name))
            self._admit(self._pass(self._checkpoints.lost(worker.name)))
        self._admit(self.progress.end(test, result))

    def _put_back(self, test: int) -> None:
        """Make a sent test unsent and ready again."""
        self._units.put_back(test)
        if test not in self._units.isolated:
            self._backlog.put_back(test, is_pinned=test in self._units.worker_of)
            self._affinity.put_back(test)
        self._admit([test])

    # Moves of locks

    def _free_locks(self, test: int) -> None:
        """Free the locks that end with a test, and end the locked services that it was the last to use."""
        if self._locks.concern(test):
            self.waits.about_to_free(self._locks.held_by(test))
            self._wake(self._locks.ended(test), test)
            for service in self._locks.services_done_with(test):
                self._services.ending.add(service)
                self._instructions.append(EndService(service))

    def _wake(self, locks: Sequence[str], test: int = 0) -> None:
        self._fresh += self._ready.wake(locks, test)
        self._ready_isolated.wake(locks, test)

    def _unpark(self, tests: Sequence[int]) -> None:
        self._fresh += self._ready.unpark(tests)
        self._ready_isolated.unpark(tests)

    # Moves of workers

    def _forget(self, worker: Worker) -> None:
        """Remove a worker from all tables."""
        self._table.remove(worker)
        self._with_ready_pins.pop(worker, None)
        self._changed.pop(worker, None)
        for chunk in self._affinity.leave(worker):
            self._ready.review_claims(chunk)

    def _recall(self, worker: Worker) -> None:
        self._table.with_queue.pop(worker, None)
        if len(worker.queue) > 1 and not worker.is_recalling:
            worker.is_recalling = True
            self._instructions.append(Recall(worker.name))

    def _recall_all(self) -> None:
        for worker in list(self._table.with_queue):
            self._recall(worker)

    # Checkpoints

    def _reach_checkpoint(self, join: int) -> list[int]:
        """Ask workers to keep only what a serial run has up at this point, and what their units need."""
        tests = [other for other, _ in self.progress.edges[join] if other < self.progress.size]
        following = min(max(tests, default=-1) + 1, self.progress.size - 1)
        for worker in self.workers.values():
            if not worker.has_ended_scopes:
                worker.has_ended_scopes = True
                own = worker.next_pinned()
                keep_for = following
                if own is not None and (worker.is_single_use or own == worker.position + 1):
                    keep_for = own
                self._instructions.append(EndScopes(worker.name, keep_for))
                self._checkpoints.asked(worker.name)
        return self._checkpoints.reached(join)

    def _pass(self, checkpoints: list[int]) -> list[int]:
        return [node for join in checkpoints for node in self.progress.pass_checkpoint(join)]

    def check(self) -> None:
        """Raise a SchedulingError unless all the parts agree. It takes time, so only tests call it."""
        state, workers = self._states.of, list(self.workers.values())
        queued = [test for worker in workers for test in worker.queue]
        require(sorted(queued) == self._states.all_in(SENT), "a sent test is in the queue of one worker")
        require(len(queued) < 2 or not any(self.plan.tests[test].alone for test in queued), "alone is alone")
        for test, waiting in enumerate(self.progress.waiting[: self.progress.size]):
            require((state[test] == WAITING) == bool(waiting), "a test waits while it must")
            require((state[test] == ENDED) == bool(self.progress.ended[test]), "an ended test has a result")
        if not (self._any_order or self.is_stopped):
            for worker in workers:
                path = [worker.reached, *worker.queue, *sorted(worker.pinned)]
                require(all(one < other for one, other in pairwise(path)), "a worker never goes backwards")
            self._backlog.check(is_fully_staffed=len(self._table.positions) >= self._table.capacity)
        ready = set(self._states.all_in(READY)).difference(self._alone.ready, self._units.worker_of)
        self._ready.check(ready - self._units.isolated)
        self._ready_isolated.check(ready & self._units.isolated)
        self._table.check()
        self._units.check(workers)
        self._locks.check(queued)
        self._checkpoints.check(self.workers)
