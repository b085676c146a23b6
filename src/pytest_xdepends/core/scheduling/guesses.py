"""A guess at the test that a worker will run next, which nobody knows yet.

pytest tears down what the next test does not need. So the guess is the nearest test that the worker might
get, and a scope stays up for as long as it has such a test.
"""

from __future__ import annotations

from ..plan import Plan
from .backlog import Backlog
from .worker_table import WorkerTable
from .workers import Worker


def guess_after(test: int, worker: Worker, plan: Plan, backlog: Backlog, table: WorkerTable) -> int | None:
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
    if (first := backlog.first()) is not None:
        return first
    return next((other.queue[-1] for other in table.with_queue if other is not worker), None)
