"""Which tests and services are ready, and which are blocked, as results come in. All schedulers share this.

Each node counts what it still waits for, and is ready at zero. A ready join ends at once, and takes
over the worst cause among its own.

An eager service is set up in the background once its prerequisites have passed and those that it is built
on have settled, which means that they are up or broken. Any other is set up by its first user.

What stays true: a node ends once, and a test is judged only when all that it waits for has ended. So no
schedule changes a root cause. An eager service starts once at most, and its users wait while it does.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import pairwise

from ..graph.edges import (
    BUILDS_ON,
    CLEANS_UP,
    STAGE,
    WAITS,
    Edges,
    add_batches,
    add_join,
    blocking_cause,
    dependents,
    reach,
    setups_of,
)
from ..graph.plan import Plan
from ..graph.results import SHARED_ERROR, Block, Cause, Result
from .locks import Locks, Slots, add_lock_waits
from .workers import EndService, Job, SchedulingError

_ABSENT, _NEVER_STARTED, _STARTED = range(3)  # ordered, so that a group has the greatest of its tests'


def parallel_edges(plan: Plan, slots: Mapping[str, int]) -> Edges:
    """Return the plan's edges, with those that only a parallel run needs.

    Like all others, they make a test wait for an earlier one. `slots` has the sizes of the locks.
    """
    edges = list(plan.edges)
    if plan.strict_batches:
        add_batches(edges, [test.batch for test in plan.tests])
    for unit in plan.units:
        for before, test in pairwise(unit.tests):
            edges[test] = [*edges[test], (before, WAITS)]  # a new list, since the plan has the old one
    _add_cleanup_waits(edges, plan)
    add_lock_waits(edges, plan, slots)
    return edges


def _add_cleanup_waits(edges: Edges, plan: Plan) -> None:
    """Make each cleanup wait for the tests of later stages than its setup's that come before it serially."""
    if len(plan.stages) < 2 or not any(test.cleanup for test in plan.tests):
        return
    rank = {stage: number for number, stage in enumerate(plan.stages)}
    so_far: list[list[int]] = [[] for _ in plan.stages]  # by stage: nodes that stand for its tests up to here
    for test, planned in enumerate(plan.tests):
        if planned.stage:
            so_far[rank[planned.stage]].append(test)
        elif planned.cleanup:
            setups = [one for one in setups_of(plan.edges, plan.is_test, [test]) if one < len(plan.tests)]
            first = min((rank.get(plan.tests[one].stage, 0) for one in setups), default=0)
            for nodes in filter(None, so_far[first + 1 :]):
                if len(nodes) > 1:
                    nodes[:] = [add_join(edges, nodes)]
                edges[test] = [*edges[test], (nodes[0], WAITS)]


class Progress:
    """Takes results, and says which tests they make ready, and which are blocked."""

    def __init__(self, plan: Plan, edges: Edges | None = None, *, stops_at_checkpoints: bool = False) -> None:
        """With `stops_at_checkpoints`, such joins are returned like tests, for `pass_checkpoint`."""
        self.plan = plan
        self.edges = plan.edges if edges is None else edges
        self.below = dependents(self.edges)
        self.waiting = [len(own) for own in self.edges]
        self.size = len(plan.tests)
        self.open = self.size  # tests that have not ended
        self.ended = bytearray(len(self.edges))
        self.last_awaited: dict[int, int] = {}  # by ready node: the one whose end has made it so
        self._checkpoints: set[int] = set()
        if stops_at_checkpoints:
            for node, join in enumerate(plan.joins, self.size):
                if join.is_checkpoint and self.below[node]:
                    self._checkpoints.add(node)
        self._started = bytearray(len(self.edges))
        self._causes: dict[int, Cause] = {}  # of the nodes that did not pass
        self._teardown_errors: dict[int, Cause] = {}  # which pass along stage edges alone
        self._lost: dict[int, Cause] = {}  # tests whose tied state died with its worker
        self._broken: dict[str, Cause] = {}  # shared fixtures

    def start(self) -> list[int]:
        """Return the tests that are ready from the outset."""
        return self._end_joins([node for node, waiting in enumerate(self.waiting) if not waiting])

    def end(self, test: int, result: Result) -> list[int]:
        """Take a result, and return the tests that it makes ready."""
        if self.ended[test]:
            raise SchedulingError(f"test {test} has ended twice")
        self._note(test, result)
        self.open -= 1
        return self._end_joins(self._release(test))

    def pass_checkpoint(self, join: int) -> list[int]:
        self._checkpoints.remove(join)
        return self._end_joins([join])

    def revise(self, test: int, result: Result) -> None:
        """Replace the result of a test that has ended. Tests that were sent since keep their verdicts."""
        self._causes.pop(test, None)
        self._note(test, result._replace(started=result.started or self.has_started(test)))
        self._pass_on(test)

    def teardown_failed(self, test: int) -> None:
        """Note that a wide fixture has failed in its teardown after the test had ended."""
        self._note_teardown_error(test)
        self._pass_on(test)

    def _note_teardown_error(self, test: int) -> None:
        self._teardown_errors[test] = Cause(self.plan.tests[test].id, SHARED_ERROR, failure=True)

    def break_fixture(self, name: str, cause: Cause) -> None:
        self._broken.setdefault(name, cause)

    def lose_state(self, writers: Iterable[int], detail: str) -> None:
        """Block the tests that are tied to these and need them, since the process that ran these is gone."""
        tie_of = {test: tie for tie in self.plan.ties if not self.ended[tie.tests[-1]] for test in tie.tests}
        if not tie_of:
            return
        below = dependents(self.plan.edges, BUILDS_ON)
        for writer in writers:
            if writer not in tie_of or writer in self._lost:
                continue
            cause = Cause(self.plan.tests[writer].id, "state lost", failure=True, detail=detail)
            for test in reach(below[writer], below.__getitem__):
                if tie_of.get(test) is tie_of[writer] and not self.plan.tests[test].cleanup:
                    self._lost.setdefault(test, cause)

    def lose_change(self, test: int, writer: int, detail: str) -> None:
        """Block a test that was to run where a prerequisite had changed the process, which is gone."""
        if not self.plan.tests[test].cleanup:
            self._lost.setdefault(
                test, Cause(self.plan.tests[writer].id, "state lost", failure=True, detail=detail)
            )

    def block(self, test: int) -> Block | None:
        """Return why a ready test must not run, if it must not."""
        planned, action = self.plan.tests[test], self.plan.failed_action
        if planned.block:
            return planned.block
        if planned.cleanup:
            setup = self.unstarted_setup(test)
            if setup is not None:
                never_started = Cause(self.plan.label(setup), "never started")
                return Block(self._causes.get(setup, never_started), "skip")
        if action != "run":
            cause = self._inherited(test) or self._lost.get(test)
            if cause:
                return Block(cause, action, self._stage_held_back(test, cause))
        for service in planned.shared:
            if service in self._broken:
                cause = self._broken[service]
                if action == "fail" and cause.failure:
                    return Block(cause, "fail")
                return Block(cause, "skip")
        return None

    def _stage_held_back(self, test: int, cause: Cause) -> str:
        """Return the test's stage if this cause blocks the test only by blocking that, or else ""."""
        planned, edges = self.plan.tests[test], self.plan.edges[test]
        if not planned.stage or any(self.plan.label(other) == cause.id for other, _ in edges):
            return ""
        stages = [(other, kind) for other, kind in edges if kind == STAGE]
        if blocking_cause(stages, self._causes, self._teardown_errors) == cause:
            return planned.stage
        return ""

    def unstarted_setup(self, cleanup: int) -> int | None:
        """Return a cleanup's setup, if there is nothing to clean up after."""
        setups = [other for other, kind in self.edges[cleanup] if kind == CLEANS_UP]
        furthest = max(setups, key=self._started.__getitem__, default=None)
        if furthest is not None and self._started[furthest] == _NEVER_STARTED:
            return furthest
        return None

    def has_passed(self, node: int) -> bool:
        return bool(self.ended[node]) and node not in self._causes

    def has_started(self, test: int) -> bool:
        """Return whether a test that has ended got as far as its fixtures."""
        return self._started[test] == _STARTED

    def survives_stop(self, test: int) -> bool:
        """Return whether a ready test still starts after the run has been stopped."""
        return self.plan.tests[test].cleanup and self.unstarted_setup(test) is None

    def _note(self, test: int, result: Result) -> None:
        """Store whether a test has started, and the cause that it passes on."""
        if cause := result.as_cause(self.plan.tests[test].id):
            self._causes[test] = cause
        if result.teardown_error:
            self._note_teardown_error(test)
        self._started[test] = _STARTED if result.started else _NEVER_STARTED

    def _release(self, node: int) -> list[int]:
        """Mark a node as ended, and return the nodes that now wait for nothing."""
        self.ended[node] = True
        ready = []
        waiting = self.waiting
        for other in self.below[node]:
            waiting[other] -= 1
            if not waiting[other]:
                ready.append(other)
                self.last_awaited[other] = node
        return ready

    def _end_joins(self, ready: list[int]) -> list[int]:
        """End the joins among `ready`, and the joins that this makes ready in turn. Returns the rest."""
        rest = []
        for node in ready:
            if node < self.size or node in self._checkpoints:
                rest.append(node)
            else:
                self._judge_join(node)
                ready += self._release(node)
        return rest

    def _judge_join(self, node: int) -> None:
        """Work out the cause that a join passes on, and whether any of its tests has started."""
        if node >= len(self.plan.edges):
            return  # a barrier, which passes nothing on
        join = self.plan.joins[node - self.size]
        cause = join.cause or self._inherited(node)
        if cause:
            self._causes[node] = cause
        if not join.absent:
            members = [self._started[other] for other, _ in self.edges[node]]
            self._started[node] = max(members, default=_ABSENT)

    def _pass_on(self, test: int) -> None:
        """Judge again the joins that have ended below a test whose result has changed."""

        def ended_joins(node: int) -> list[int]:
            return [other for other in self.below[node] if other >= self.size and self.ended[other]]

        for node in reach(ended_joins(test), ended_joins):
            self._judge_join(node)

    def _inherited(self, node: int) -> Cause | None:
        if not self._causes and not self._teardown_errors:
            return None
        return blocking_cause(self.edges[node], self._causes, self._teardown_errors)


class Services:
    """Says when an eager service can start, and knows which services are starting or ending."""

    def __init__(self, plan: Plan, progress: Progress, locks: Locks) -> None:
        self.starting: dict[str, str] = {}  # in the background, each with its worker
        self.ending: set[str] = set()
        self._progress = progress
        self._locks = locks
        self._unstarted = {service.key: service for service in plan.services if service.is_eager}
        self._settled: set[str] = set()
        self._groups = {service.key: service.group for service in plan.services if service.group}
        self._group_hosts: dict[str, str] = {}

    def next_startable(self) -> str | None:
        """Return an eager service that can start now."""
        for key, service in self._unstarted.items():
            is_ready = self._progress.has_passed(service.node) and self._settled.issuperset(service.needs)
            if is_ready and self._locks.admit_service(key):
                return key
        return None

    def host_of(self, key: str) -> str:
        """Return the worker that has started another service of this one's group, if any has."""
        return self._group_hosts.get(self._groups.get(key, ""), "")

    def start(self, key: str, worker: str) -> list[int]:
        """Note that a worker starts a service, and return the tests that need no longer ask for its locks."""
        del self._unstarted[key]
        self.starting[key] = worker
        if key in self._groups:
            self._group_hosts[self._groups[key]] = worker
        return self._locks.take_for_service(key)

    def settled(self, key: str) -> None:
        self._settled.add(key)
        self._unstarted.pop(key, None)
        self.starting.pop(key, None)


class SerialScheduler:
    """Follows a plan in its serial order. It takes the same events as the parallel `Scheduler`."""

    def __init__(self, plan: Plan, slots: Mapping[str, int]) -> None:
        self.progress = Progress(plan)
        self.progress.start()
        self._locks = Locks(plan, slots)
        self.services = Services(plan, self.progress, self._locks)
        self._instructions: list[EndService] = []

    def start(self, test: int) -> Job:
        """Give a test its locks, and return how it is to run."""
        self._locks.take(test)
        return Job(test, self.progress.block(test), None, self._locks.slots(test))

    def dispatch(self) -> list[EndService]:
        """Return the instructions that the events so far call for."""
        instructions, self._instructions = self._instructions, []
        return instructions

    def ended(self, name: str, test: int, result: Result) -> None:
        self.progress.end(test, result)
        self._locks.leave_gates(test)
        self._locks.ended(test)
        self._instructions += map(EndService, self._locks.services_done_with(test))

    def service_settled(self, service: str, cause: Cause | None) -> None:
        self.services.settled(service)
        self._locks.lift(service)
        if cause:
            self.progress.break_fixture(service, cause)

    def background_setup_failed(self, service: str) -> None:
        self.services.settled(service)

    def service_down(self, service: str) -> None:
        self._locks.service_down(service)

    def service_slots(self, service: str) -> Slots:
        return self._locks.service_slots(service)
