"""The test that pytest is told will run next on a worker, though nobody knows that yet.

pytest tears down what the next test does not need. A wrong guess costs a late teardown, or a second setup.
"""

from __future__ import annotations

from ..plan import Plan
from .backlog import Backlog
from .workers import Worker, WorkerTable


def guess_after(test: int, worker: Worker, plan: Plan, backlog: Backlog, table: WorkerTable) -> int | None:
    """The nearest test that the worker might get, so that a scope stays up while it has such a test."""
    own = worker.next_pinned()
    if worker.is_single_use:
        return own
    ahead = backlog.unpinned.find(1, max(test, worker.position) + 1, own)
    if ahead < 0 and own is not None:
        return own
    behind = backlog.unpinned.rfind(1, worker.position + 1, test)  # only a worker in any order has one
    if ahead >= 0 and (behind < 0 or plan.is_inside(ahead, plan.tests[test].scope)):
        return ahead
    if behind >= 0:
        return behind
    # With no next test pytest ends the session's fixtures, on which other workers' tests may still rely.
    first = backlog.first()
    if first is not None:
        return first
    for other in table.with_queue:
        if other is not worker:
            return other.queue[-1]
    return None


def guess_to_end_scopes(test: int, worker: Worker, plan: Plan, guess: int | None) -> int | None:
    """For the last test of a holder, which must end what a serial run would before its locks are free."""
    own = worker.next_pinned()
    needs_them_again = own is not None and plan.is_inside(own, plan.tests[test].scope)
    if worker.is_single_use or needs_them_again or test + 1 == len(plan.tests):
        return guess
    return test + 1
