"""Which worker a test would rather go to: one that has its class and module fixtures up.

The rehearsal has cut the users of such fixtures into blocks. A worker is *inside* the block of the last
test that it was sent, and has a claim to the tests there that lie ahead of it.

What stays true: a worker is inside one block at most, and each block knows the time of its unsent tests.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..plan import Plan
from .workers import Worker


class Block:
    def __init__(self, tests: range, series: int, entry_cost: float, seconds: float) -> None:
        self.series = series
        self.tests = tests
        self.entry_cost = entry_cost  # the time that its fixtures take
        self.unsent_seconds = seconds
        self.inside: list[Worker] = []

    def time_left(self) -> float:
        """How long its unsent tests will take with the workers that are inside."""
        return self.unsent_seconds / len(self.inside)


class Affinity:
    def __init__(
        self, plan: Plan, blocks: Sequence[range], seconds: Sequence[float], entry_costs: Sequence[float]
    ) -> None:
        self._seconds = seconds
        self.block_of: dict[int, Block] = {}  # by test
        self.occupied: dict[Worker, Block] = {}
        for tests in blocks:
            series = plan.tests[tests.start].series
            block = Block(tests, series, entry_costs[series], sum(seconds[tests.start : tests.stop]))
            self.block_of.update(dict.fromkeys(tests, block))

    def is_claimed(self, test: int) -> bool:
        block = self.block_of.get(test)
        return block is not None and any(worker.position < test for worker in block.inside)

    def idle_with_fixtures(self, test: int) -> list[Worker]:
        if test not in self.block_of:
            return []
        series = self.block_of[test].series
        return [
            worker for worker, block in self.occupied.items() if block.series == series and not worker.queue
        ]

    def entry_cost(self, test: int) -> float:
        return self.block_of[test].entry_cost if test in self.block_of else 0.0

    def sent(self, worker: Worker, test: int) -> list[range]:
        """Returns the blocks that the worker has left and entered."""
        block = self.block_of.get(test)
        if block:
            block.unsent_seconds -= self._seconds[test]
        if block is self.occupied.get(worker):
            return []
        changed = self.leave(worker)
        if block:
            self.occupied[worker] = block
            block.inside.append(worker)
            changed.append(block.tests)
        return changed

    def leave(self, worker: Worker) -> list[range]:
        """Returns the block that the worker was in, if any."""
        block = self.occupied.pop(worker, None)
        if block is None:
            return []
        block.inside.remove(worker)
        return [block.tests]

    def put_back(self, test: int) -> None:
        if test in self.block_of:
            self.block_of[test].unsent_seconds += self._seconds[test]
