"""Which worker a test would rather go to: one that has its class and module fixtures up.

The rehearsal has cut the users of such fixtures into chunks. A worker is *inside* the chunk of the last
test that it was sent, and has a claim to the tests there that lie ahead of it.

What stays true: a worker is inside one chunk at most, and each chunk knows the time of its unsent tests.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..plan import Plan
from .workers import Worker


class Chunk:
    def __init__(self, tests: range, fixture_group: int, entry_cost: float, seconds: float) -> None:
        self.fixture_group = fixture_group
        self.tests = tests
        self.entry_cost = entry_cost  # the time that its fixtures take
        self.unsent_seconds = seconds
        self.inside: list[Worker] = []

    def time_left(self) -> float:
        """How long its unsent tests will take with the workers that are inside."""
        return self.unsent_seconds / len(self.inside)


class Affinity:
    def __init__(
        self, plan: Plan, chunks: Sequence[range], seconds: Sequence[float], entry_costs: Sequence[float]
    ) -> None:
        self._seconds = seconds
        self.chunk_of: dict[int, Chunk] = {}  # by test
        self.occupied: dict[Worker, Chunk] = {}
        for tests in chunks:
            fixture_group = plan.tests[tests.start].fixture_group
            work = sum(seconds[test] for test in tests)
            chunk = Chunk(tests, fixture_group, entry_costs[fixture_group], work)
            self.chunk_of.update(dict.fromkeys(tests, chunk))

    def is_claimed(self, test: int) -> bool:
        chunk = self.chunk_of.get(test)
        return chunk is not None and any(worker.position < test for worker in chunk.inside)

    def idle_with_fixtures(self, test: int) -> list[Worker]:
        if test not in self.chunk_of:
            return []
        fixture_group = self.chunk_of[test].fixture_group
        return [
            worker
            for worker, chunk in self.occupied.items()
            if chunk.fixture_group == fixture_group and not worker.queue
        ]

    def entry_cost(self, test: int) -> float:
        if test in self.chunk_of:
            return self.chunk_of[test].entry_cost
        return 0.0

    def sent(self, worker: Worker, test: int) -> list[range]:
        """Returns the chunks that the worker has left and entered."""
        chunk = self.chunk_of.get(test)
        if chunk:
            chunk.unsent_seconds -= self._seconds[test]
        if chunk is self.occupied.get(worker):
            return []
        changed = self.leave(worker)
        if chunk:
            self.occupied[worker] = chunk
            chunk.inside.append(worker)
            changed.append(chunk.tests)
        return changed

    def leave(self, worker: Worker) -> list[range]:
        """Returns the chunk that the worker was in, if any."""
        chunk = self.occupied.pop(worker, None)
        if chunk is None:
            return []
        chunk.inside.remove(worker)
        return [chunk.tests]

    def put_back(self, test: int) -> None:
        if test in self.chunk_of:
            self.chunk_of[test].unsent_seconds += self._seconds[test]
