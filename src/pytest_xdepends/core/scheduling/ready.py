"""The ready tests, in queues by who may run them and by what they would find set up.

What stays true: a ready test is in `alone`, or in the queue of the worker that it is pinned to, or in
`anywhere`. The other queues are views of `anywhere`, and serve only preferences.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from ..plan import SESSION, Plan
from .locks import Locks
from .pins import Pins
from .queues import NOTHING, Queue
from .states import READY, States, require

MOST_REFUSED = 16  # tests that one search looks past, which keeps its cost fixed


class Ready:
    def __init__(
        self,
        plan: Plan,
        by_rank: Sequence[int],
        states: States,
        pins: Pins,
        locks: Locks,
        is_cold: Callable[[int], bool],
    ) -> None:
        self._plan = plan
        self._by_rank = by_rank
        self._states = states
        self._worker_of = pins.worker_of
        self._locks = locks
        self._refused: set[int] = set()  # ranks, during one search
        self.rank = [0] * len(by_rank)
        for rank, test in enumerate(by_rank):
            self.rank[test] = rank
        unpinned = self._listed_for(None)
        view = partial(Queue, unpinned, locks)
        self.anywhere = view()
        self.alone = Queue(lambda rank: states.of[by_rank[rank]] == READY, locks)
        self.pinned: dict[str, Queue] = {}
        self.in_series: dict[int, Queue] = defaultdict(view)
        self.in_variant: dict[int, Queue] = defaultdict(view)
        self.in_scope = {scope: view() for unit in plan.units for scope in set(unit.keeps) - {SESSION}}
        self.cold = Queue(lambda rank: unpinned(rank) and is_cold(by_rank[rank]), locks)
        self.has_fixtures = any(test.series or test.variant for test in plan.tests)

    def _listed_for(self, worker: str | None) -> Callable[[int], bool]:
        by_rank, state, worker_of, refused = self._by_rank, self._states.of, self._worker_of, self._refused

        def is_listed(rank: int) -> bool:
            test = by_rank[rank]
            return state[test] == READY and worker_of.get(test) == worker and rank not in refused

        return is_listed

    def open_queue(self, worker: str) -> None:
        self.pinned[worker] = Queue(self._listed_for(worker), self._locks)

    def add(self, test: int) -> None:
        """List a test that has become ready, or whose pin has changed."""
        planned, rank, locks = self._plan.tests[test], self.rank[test], self._locks.of[test]
        if planned.alone:
            self.alone.add(rank, ())  # it starts when nothing runs, so its locks will be free
        elif test in self._worker_of:
            self.pinned[self._worker_of[test]].add(rank, locks)
        else:
            self.anywhere.add(rank, locks)
            if self.has_fixtures:
                for queue in self._views(test):
                    queue.add(rank, locks)

    def _views(self, test: int) -> list[Queue]:
        planned = self._plan.tests[test]
        views = [self.cold]
        if planned.series:
            views.append(self.in_series[planned.series])
        if planned.variant:
            views.append(self.in_variant[planned.variant])
        scope = planned.scope if self.in_scope else SESSION
        while scope != SESSION:
            if scope in self.in_scope:
                views.append(self.in_scope[scope])
            scope = self._plan.scopes[scope]
        return views

    def cooled(self, series: int) -> None:
        """The last worker has left a series, so its next test is cold again."""
        if (test := self.best(self.in_series[series])) is not None:
            self.cold.add(self.rank[test], self._locks.of[test])

    def best(self, queue: Queue) -> int | None:
        """The most urgent test of a queue whose locks are free."""
        rank = queue.best()
        return None if rank == NOTHING else self._by_rank[rank]

    def best_accepted(self, queue: Queue, accepts: Callable[[int], bool]) -> int | None:
        """The same among the tests that a worker accepts. It gives up after a few refusals."""
        test = self.best(queue)
        while test is not None and not accepts(test):
            self._refused.add(self.rank[test])
            test = self.best(queue) if len(self._refused) < MOST_REFUSED else None
        while self._refused:
            rank = self._refused.pop()
            queue.add(rank, self._locks.of[self._by_rank[rank]])
        return test

    def check(self) -> None:
        listed = {worker: queue.ranks() for worker, queue in [(None, self.anywhere), *self.pinned.items()]}
        alone = self.alone.ranks()
        for test in self._states.all_in(READY):
            ranks = alone if self._plan.tests[test].alone else listed[self._worker_of.get(test)]
            require(self.rank[test] in ranks, "every ready test is in its queue")
