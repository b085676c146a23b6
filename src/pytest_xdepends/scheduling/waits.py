"""Why each test did not start sooner, noted at the moment when the scheduler sends it.

The event before a dispatch has taken away the last obstacle of each test that the dispatch sends. So that
event, and what it has made ready or has freed, is what the test has waited for.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..graph.edges import ORDER, STAGE, USES
from ..graph.plan import ALONE as ALONE_LOCK
from ..graph.plan import Plan, fixture_id
from ..graph.results import ALONE, BATCH, LOCK, ORDER_OF_WORKERS, PREREQUISITE, PROCESS, STAGES, TIE, Wait
from .locks import Locks, Want, gate


class Waits:
    """Notes what each test has waited for."""

    def __init__(self, plan: Plan, locks: Locks) -> None:
        self.of: dict[int, Wait] = {}  # by test, and by service counting on from the tests
        self._plan = plan
        self._locks = locks
        self._numbers = {one.key: number for number, one in enumerate(plan.services, len(plan.tests))}
        self._unit_of = {test: unit for unit in plan.units for test in unit.tests}
        self._last_ended: int | None = None
        self._settled = ""  # the service that has come up
        self._made_ready: dict[int, int] = {}  # with the node that each has waited for last
        self._was_used: dict[str, int] = {}  # the slots of the locks that have been freed

    # What has happened since the last dispatch

    def ended(self, test: int) -> None:
        self._last_ended = test

    def settled(self, service: str) -> None:
        self._settled = service

    def made_ready(self, test: int, by: int) -> None:
        self._made_ready[test] = by

    def about_to_free(self, locks: Sequence[str]) -> None:
        for lock in locks:
            self._was_used.setdefault(lock, self._locks.used(lock))

    def dispatched(self) -> None:
        self._settled = ""
        self._made_ready.clear()
        self._was_used.clear()

    # What is sent

    def started_service(self, service: str) -> None:
        if self._settled in self._numbers:
            self.of[self._numbers[service]] = Wait(fixture_id(self._settled), self._numbers[self._settled])
        elif self._last_ended is not None:
            self.of[self._numbers[service]] = Wait(PREREQUISITE, self._last_ended)

    def sent(self, test: int, wants: Sequence[Want], *, is_pinned: bool, has_idle_workers: bool) -> None:
        """Note what a test has waited for, unless that was only its worker."""
        self.of.pop(test, None)
        if self._settled in self._plan.tests[test].shared:
            self.of[test] = Wait(fixture_id(self._settled), self._numbers.get(self._settled))
        elif kind := self._obstacle(test, wants):
            self.of[test] = Wait(kind, self._last_ended)
        elif has_idle_workers and self._last_ended is not None:
            self.of[test] = Wait(TIE if is_pinned else ORDER_OF_WORKERS, self._last_ended)

    def _obstacle(self, test: int, wants: Sequence[Want]) -> str:
        """Return what has kept a test from starting until now, or "" if it only lacked a worker."""
        tests, unit = self._plan.tests, self._unit_of.get(test)
        if test in self._made_ready and self._last_ended is not None:
            return self._kind_of_edge(test, self._made_ready[test])
        for lock, slots in wants:
            is_named = lock != ALONE_LOCK and not lock.startswith(gate(""))
            if is_named and lock in self._was_used and self._was_used[lock] + slots > self._locks.size(lock):
                return LOCK + lock
        if unit and unit.is_isolated and test == unit.tests[0] and not self._was_used:
            return PROCESS
        if self._last_ended is None:
            return ""
        if tests[test].alone or tests[self._last_ended].alone:
            return ALONE
        return ""

    def _kind_of_edge(self, test: int, other: int) -> str:
        """Return the kind of wait that the edge from a test to this node stands for."""
        plan, unit = self._plan, self._unit_of.get(test)
        kinds = {kind for node, kind in plan.edges[test] if node == other}
        is_tied = unit is not None and unit is self._unit_of.get(other)
        if STAGE in kinds:
            return STAGES
        if kinds - {ORDER, USES} or (kinds and not is_tied):
            return PREREQUISITE
        # The rest are the waits that only a parallel run has.
        locks = self._locks.contended_by(test)
        if is_tied and unit and unit.ties:
            return TIE
        if plan.strict_batches and other >= len(plan.edges):
            return BATCH
        if locks:
            return LOCK + locks[0]
        if plan.tests[test].alone:
            return ALONE
        return TIE if is_tied else STAGES
