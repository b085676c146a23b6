"""Running a plan through the scheduler on made-up workers, to see how long it would take."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush

from ..plan import Plan
from ..verdicts import PASSED, Result
from .scheduler import Scheduler
from .workers import Instruction, Recall, Send


def replay(
    plan: Plan,
    seconds: Sequence[float],
    slots: Mapping[str, int],
    workers: int,
    entry_costs: Sequence[float] = (),
) -> float:
    """The span of a run in which every test passes in the given time, and messages take none."""
    scheduler = Scheduler(plan, seconds, slots, workers, entry_costs)
    for number in range(workers):
        scheduler.joined(str(number))
    queues: dict[str, deque[int]] = defaultdict(deque)
    inside: dict[str, int] = {}  # each worker's series
    ends: list[tuple[float, str]] = []  # a heap, with an entry for each running test
    now = 0.0

    def start(worker: str) -> None:
        test = queues[worker][0]
        series = plan.tests[test].series
        entry = entry_costs[series] if entry_costs and inside.get(worker) != series else 0.0
        inside[worker] = series
        heappush(ends, (now + entry + seconds[test], worker))

    while True:
        instructions = scheduler.dispatch()
        for instruction in instructions:
            if _obey(instruction, queues[instruction.worker], scheduler):
                start(instruction.worker)
        if all(isinstance(instruction, Send) for instruction in instructions):
            if not ends:
                return now
            now, worker = heappop(ends)
            test = queues[worker].popleft()
            if queues[worker]:
                start(worker)
            scheduler.ended(worker, test, Result(PASSED, True, seconds[test]))


def _obey(instruction: Instruction, queue: deque[int], scheduler: Scheduler) -> bool:
    """Returns whether an idle worker now has a test."""
    if isinstance(instruction, Send):
        queue.extend(job.test for job in instruction.jobs)
        return len(queue) == len(instruction.jobs)
    if isinstance(instruction, Recall):
        scheduler.returned(instruction.worker, [queue.pop() for _ in range(len(queue) - 1)])
    else:
        scheduler.settled(instruction.worker)
    return False
