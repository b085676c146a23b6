"""What has happened so far in a run, as the controller sees it, and the record made from that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from .. import clock
from ..core.graph import CLEANS_UP, tests_behind
from ..core.plan import Plan
from ..core.values import Values
from ..core.verdicts import BLOCKED, FAILING, NOT_RUN, PASSED, SHARED_ERROR, SKIPPED, XFAILED, Block
from ..execute.attempt import Result
from ..record.model import Entry


class Ledger:
    """Times are seconds since the ledger was opened, all read from this process's clock."""

    def __init__(self, plan: Plan, earlier: Mapping[str, Entry]) -> None:
        self.plan = plan
        self.values = Values(plan)
        self.entries: list[Entry | None] = [None] * len(plan.tests)
        self.running: dict[str, tuple[int, float]] = {}  # by worker: its test, and since when
        self.workers: dict[str, None] = {}
        self.rebuilt: dict[str, list[int]] = defaultdict(list)  # by fixture
        self.dropped: set[int] = set()  # tests that the scheduler ended without running them
        self._earlier = earlier
        self._zero = clock.now()
        for node, join in enumerate(plan.joins, len(plan.tests)):
            if join.absent and join.label in earlier:
                for key, text in earlier[join.label].handoff.items():
                    self.values.write(node, key, text)

    def now(self) -> float:
        return clock.now() - self._zero

    def began(self, worker: str, test: int, at: float) -> None:
        self.workers[worker] = None
        self.running[worker] = (test, at - self._zero)

    def ended(self, worker: str, test: int, result: Result, block: Block | None, at: float) -> None:
        _, sent = self.running.pop(worker, (test, 0.0))
        end = max(sent, at - self._zero)
        planned = self.plan.tests[test]
        self.entries[test] = Entry(
            planned.id,
            result.verdict,
            block.cause if block and result.verdict == BLOCKED else None,
            result.reason,
            worker,
            round(max(sent, end - result.seconds), 6),
            round(end, 6),
            round(result.seconds, 6) if result.started else None,
            planned.batch,
            planned.stage,
        )
        for fixture in result.rebuilt:
            self.rebuilt[fixture].append(test)

    def close(self) -> None:
        """A test that is still running has no verdict, but it is the one to look for after a hang."""
        for worker, (test, since) in list(self.running.items()):
            self.ended(
                worker, test, Result(NOT_RUN, False, "interrupted", self.now() - since), None, clock.now()
            )

    def teardown_failed(self, test: int) -> None:
        entry = self.entries[test]
        if entry and entry.verdict == PASSED:
            self.entries[test] = entry._replace(
                verdict=SHARED_ERROR, reason="a wider fixture's teardown failed"
            )

    def snapshot(self) -> list[Entry]:
        return [
            entry or Entry(planned.id, batch=planned.batch, stage=planned.stage)
            for planned, entry in zip(self.plan.tests, list(self.entries), strict=True)
        ]

    def results(self, run: str) -> tuple[list[Entry], list[Entry]]:
        """This run's entries, and the earlier ones that still stand."""
        cleaned = self._cleaned_up()
        earlier = {
            test: entry._replace(cleaned_up=True) if test in cleaned else entry
            for test, entry in self._earlier.items()
        }
        earlier_runs = sorted({entry.run for entry in earlier.values()})
        entries = []
        for test, entry in enumerate(self.snapshot()):
            before = self._earlier.get(entry.id)
            # A skip says more than an old pass, but only a pass or a new failure replaces a failure.
            decisive = entry.verdict == PASSED or entry.verdict in FAILING
            if before and (
                decisive or (entry.verdict in (SKIPPED, XFAILED) and before.verdict not in FAILING)
            ):
                outlives = earlier_runs if before.cleaned_up else before.outlives
                entry = entry._replace(replaces=sorted({*before.replaces, before.run}), outlives=outlives)
                earlier.pop(entry.id, None)
            handoff = self.values.written.get(test, {})
            entries.append(entry._replace(handoff=handoff, cleaned_up=entry.id in cleaned, run=run))
        return entries, list(earlier.values())

    def _cleaned_up(self) -> set[str]:
        plan = self.plan
        named = [
            other
            for test, entry in enumerate(self.entries)
            if entry and entry.duration is not None and plan.tests[test].cleanup
            for other, kind in plan.edges[test]
            if kind == CLEANS_UP
        ]
        return set(map(plan.label, tests_behind(plan.edges, plan.is_test, named)))
