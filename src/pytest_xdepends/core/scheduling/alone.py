"""When the tests start that run with no other beside them.

One starts whenever nothing runs and a worker may skip ahead to it, since that costs nothing. Otherwise
the workers must be *drained* for it, which idles them all for a moment. Putting that off idles one worker
instead, which has to stay behind the test, so a drain happens when it is the cheaper of the two.
"""

from __future__ import annotations

from .backlog import Backlog
from .bounds import Bounds
from .placement import Placement
from .units import Units
from .worker_table import WorkerTable
from .workers import Worker


def worker_for(test: int, table: WorkerTable, units: Units, placement: Placement) -> Worker | None:
    if test in units.isolated:
        return units.worker_of.get(test) or next(iter(units.spares), None)
    for worker in table.idle():
        if units.worker_of.get(test, worker) is worker and placement.may_take(worker, test):
            return worker
    return None


def is_worth_a_drain(test: int, table: WorkerTable, backlog: Backlog, bounds: Bounds) -> bool:
    """For the sake of the worker that stays behind."""
    if backlog.first() != test:
        return False
    longest = max(bounds.seconds[worker.queue[0]] for worker in table.busy)
    return longest * len(table.busy) / 2 < backlog.even_share()
