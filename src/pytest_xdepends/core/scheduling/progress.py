"""Which tests are ready and which are blocked, as verdicts come in. Serial and parallel runs share it."""

from __future__ import annotations

from collections.abc import Iterable

from ..graph import CLEANS_UP, DECLARED, ON, STAGE, Edges, dependents, reach
from ..plan import Plan
from ..verdicts import BLOCKED, FAILING, PASSED, SHARED_ERROR, Block, Cause

_ABSENT, _NEVER_STARTED, _STARTED = range(3)  # ordered, so that a group has the greatest of its tests'


class Progress:
    """A test is judged only when all that it waits for has ended, so no schedule changes its root cause."""

    def __init__(self, plan: Plan, edges: Edges | None = None) -> None:
        self.plan = plan
        self.edges = plan.edges if edges is None else edges
        self.below = dependents(self.edges)
        self.waiting = [len(own) for own in self.edges]
        self.size = len(plan.tests)
        self.open = self.size  # tests that have not ended
        self.ended = bytearray(len(self.edges))
        self._lost: dict[int, Cause] = {}  # tests whose tied state died with its worker
        self._causes: dict[int, Cause] = {}
        self._started = bytearray(len(self.edges))

    def start(self) -> list[int]:
        """The tests that are ready from the outset."""
        return self._settle([node for node, waiting in enumerate(self.waiting) if not waiting])

    def block(self, test: int) -> Block | None:
        """Whether and why a ready test must not run."""
        planned = self.plan.tests[test]
        if planned.block:
            return planned.block
        if planned.cleanup and (setup := self.unstarted_setup(test)) is not None:
            return Block(self._causes.get(setup) or Cause(self.plan.label(setup), "never started"), "skip")
        if not (self._causes or self._lost) or self.plan.failed_action == "run":
            return None
        cause = self._inherited(test) or self._lost.get(test)
        return cause and Block(cause, self.plan.failed_action)

    def unstarted_setup(self, cleanup: int) -> int | None:
        """A cleanup's setup, if there is nothing to clean up after."""
        setups = [other for other, kind in self.edges[cleanup] if kind == CLEANS_UP]
        furthest = max(setups, key=self._started.__getitem__, default=None)
        return furthest if furthest is not None and self._started[furthest] == _NEVER_STARTED else None

    def end(self, test: int, verdict: str, started: bool, detail: str = "") -> list[int]:
        """Take a verdict, and return the tests that it makes ready."""
        if verdict == BLOCKED and (block := self.block(test)):
            self._causes[test] = block.cause._replace(failure=block.cause.failure or block.action == "fail")
        elif verdict != PASSED:
            self._causes[test] = Cause(self.plan.tests[test].id, verdict, verdict in FAILING, detail)
        self._started[test] = _STARTED if started else _NEVER_STARTED
        self.open -= 1
        ready = self._release(test)
        return self._settle(ready) if ready else ready

    def teardown_failed(self, test: int) -> None:
        """A wider fixture has failed in its teardown after the test had ended. It holds later stages."""
        cause = Cause(self.plan.tests[test].id, SHARED_ERROR, True)

        def stages(node: int) -> list[int]:
            return [
                other for other in self.below[node] if other >= self.size and self.edges[other][0][1] == STAGE
            ]

        for node in reach([test], stages):
            if self.ended[node]:
                self._causes.setdefault(node, cause)

    def lose_state(self, holders: Iterable[int], detail: str) -> None:
        """The process that ran these tests is gone. Block the tests that are tied to them and need them."""
        tie_of = {test: tie for tie in self.plan.ties if not self.ended[tie.tests[-1]] for test in tie.tests}
        below = dependents(self.plan.edges, DECLARED) if tie_of else []
        for holder in holders:
            if holder in tie_of and holder not in self._lost:
                cause = Cause(self.plan.tests[holder].id, "state lost", True, detail)
                for test in reach(below[holder], below.__getitem__):
                    if tie_of.get(test) is tie_of[holder] and not self.plan.tests[test].cleanup:
                        self._lost.setdefault(test, cause)

    def _release(self, node: int) -> list[int]:
        self.ended[node] = True
        ready = []
        waiting = self.waiting
        for other in self.below[node]:
            waiting[other] -= 1
            if not waiting[other]:
                ready.append(other)
        return ready

    def _settle(self, ready: list[int]) -> list[int]:
        """End the joins among `ready`, and the joins that this makes ready in turn."""
        joins = self.plan.joins
        tests = []
        for node in ready:
            if node < self.size:
                tests.append(node)
                continue
            if node - self.size < len(joins):  # the rest are barriers, which pass nothing on
                join = joins[node - self.size]
                if cause := join.cause or (self._causes and self._inherited(node)):
                    self._causes[node] = cause
                if not join.absent:
                    members = (self._started[other] for other, _ in self.edges[node])
                    self._started[node] = max(members, default=_ABSENT)
            ready += self._release(node)
        return tests

    def _inherited(self, node: int) -> Cause | None:
        """The first failure among what a node waits for, else the first other cause."""
        found = None
        for other, kind in self.edges[node]:
            cause = self._causes.get(other)
            if cause and ((kind == ON and cause.word != SHARED_ERROR) or (kind == STAGE and cause.failure)):
                if cause.failure:
                    return cause
                found = found or cause
        return found
