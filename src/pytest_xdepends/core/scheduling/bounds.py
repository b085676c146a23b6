"""What the graph and the locks say about time, whichever worker runs what.

These are lower bounds, worked out once from the estimates. A test's *aftermath* is the least time from its
end to the end of the run. Its *urgency* is the same from its start, where the tests that queue for one lock
count as a chain too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

from ..graph import topological
from ..plan import Plan
from .progress import Progress


class Bounds:
    """Lower bounds on time. Each list is by test, in seconds."""

    def __init__(
        self, progress: Progress, seconds: Sequence[float], slots: Mapping[str, int], workers: int
    ) -> None:
        self.edges = edges = progress.edges
        self.below = progress.below
        self.seconds = seconds
        self.slots = slots
        self.workers = workers
        self.backwards = topological(edges)[::-1]  # the tests in it are in reverse serial order
        self.aftermath = self._aftermath()
        self.urgency = self.chains(self._lock_queues(progress.plan), {})

    def _aftermath(self) -> list[float]:
        """The longest chain of dependents, or their work over all workers if that takes longer."""
        joins = len(self.edges) - len(self.seconds)
        seconds = list(self.seconds) + [0.0] * joins
        after = [0.0] * len(self.edges)
        for node in self.backwards:
            if not self.below[node]:
                continue
            longest, work, least = 0.0, 0.0, float("inf")
            for other in self.below[node]:
                work += seconds[other]
                longest = max(longest, seconds[other] + after[other])
                least = min(least, after[other])
            after[node] = max(longest, work / self.workers + least)
        return after[: len(self.seconds)]

    def _lock_queues(self, plan: Plan) -> dict[int, float]:
        """By test, the time until its locks have served it and all less urgent tests, and those end."""
        users: dict[str, list[int]] = defaultdict(list)
        for test, planned in enumerate(plan.tests):
            for lock in planned.locks:
                users[lock].append(test)
        queues: dict[int, float] = {}
        for lock, tests in users.items():
            behind = min(self.aftermath[test] for test in tests)
            for test in sorted(tests, key=lambda test: (self.seconds[test] + self.aftermath[test], -test)):
                behind += self.seconds[test] / self.slots.get(lock, 1)
                queues[test] = max(behind, queues.get(test, 0.0))
        return queues

    def chains(self, at_least: Mapping[int, float], followed_by: Mapping[int, int]) -> list[float]:
        """The time of the longest chain that starts with each test. `followed_by` has further links."""
        size = len(self.seconds)
        longest = [0.0] * len(self.edges)
        for node in self.backwards:
            own = longest[node]
            if node in followed_by:
                own = max(own, longest[followed_by[node]])
            if node < size:
                own += self.seconds[node]
            if node in at_least:
                own = max(own, at_least[node])
            longest[node] = own
            for other, _ in self.edges[node]:
                if longest[other] < own:
                    longest[other] = own
        return longest[:size]

    def leeway(self, plan: Plan) -> list[float]:
        """How long each test's fixture group has been ready when workers in serial order get past it."""
        size = len(self.seconds)
        reached = [work / self.workers for work in accumulate(self.seconds, initial=0.0)]
        groups = [test.fixture_group for test in plan.tests]
        free_since = [0.0] * len(self.edges)
        for node in reversed(self.backwards):
            for other, _ in self.edges[node]:
                if other >= size or (node < size and groups[node] == groups[other]):
                    since = free_since[other]
                else:
                    since = reached[other + 1]
                free_since[node] = max(free_since[node], since)
        return [reached[test + 1] - free_since[test] for test in range(size)]
