"""Every fact about a run, the same in serial and parallel runs. It writes nothing and prints nothing.

The exit code, the record, the summary and the history are all made from it. The tests' results are in
its ledgers: one, or under `--dist each` one for each worker.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest import ExitCode

from ..core.plan import Plan, Planned
from ..core.verdicts import BLOCKED, NOT_RUN
from ..record.model import Entry
from .ledger import Ledger


class CollectionError(NamedTuple):
    path: str  # of the file or folder that failed to import; empty if the fault is in the declarations
    text: str


class Tracker:
    def __init__(self, earlier: Mapping[str, Entry]) -> None:
        self.earlier = earlier
        self.ledgers: list[Ledger] = []
        self.collection_errors: list[CollectionError] = []
        self.has_begun = False  # running tests
        self.capacity = 1  # workers that share the tests
        self.is_parallel = False
        self.is_stopped = False  # on request: by -x, a signal, `pytest.exit` or a plugin
        self.cut_short: list[str] = []  # why tests were left unrun, if nobody asked for that
        self.unplanned: list[str] = []  # items that came too late to be run
        self.faults: list[str] = []  # whatever else makes the run fail though no test did
        self.written: dict[str, str | None] = {}  # each output's path, and why it could not be written

    def open(self, plan: Plan) -> Ledger:
        self.ledgers.append(Ledger(plan, self.earlier))
        return self.ledgers[-1]

    def close(self) -> None:
        for ledger in self.ledgers:
            ledger.close()

    @property
    def plan(self) -> Plan:
        return self.ledgers[0].plan if self.ledgers else Plan()

    def ended(self) -> Iterator[tuple[Planned, Entry]]:
        for ledger in self.ledgers:
            pairs = zip(ledger.plan.tests, ledger.entries, strict=True)
            yield from ((planned, entry) for planned, entry in pairs if entry)

    def without_verdict(self) -> list[str]:
        """The tests that should have run and did not. In a run that was stopped, none should have."""
        if not self.has_begun or self.plan.is_watched or (self.is_stopped and not self.cut_short):
            return []
        return [
            planned.id
            for ledger in self.ledgers
            for planned, entry in zip(ledger.plan.tests, ledger.entries, strict=True)
            if entry is None or entry.verdict == NOT_RUN
        ] + self.unplanned


class Exit(NamedTuple):
    code: int
    because: str = ""  # if pytest alone would have called the run a success


def exit_code(tracker: Tracker, status: int) -> Exit:
    """`status` is pytest's own."""
    if status == ExitCode.NO_TESTS_COLLECTED and tracker.plan.may_be_empty:
        status = ExitCode.OK
    because = next(_reasons_to_fail(tracker), "") if status == ExitCode.OK else ""
    return Exit(ExitCode.TESTS_FAILED if because else status, because)


def _reasons_to_fail(tracker: Tracker) -> Iterator[str]:
    for _, entry in tracker.ended():
        if entry.is_blocked_by_failure:
            yield f"tests were blocked by {entry.cause}"
        before = tracker.earlier.get(entry.id)
        if entry.verdict == BLOCKED and before and before.is_failure:
            yield f"{entry.id} failed in an earlier run, and could not be tried again"
    if tracker.cut_short or tracker.without_verdict():
        yield "tests were not run"
    yield from tracker.faults
    if any(tracker.written.values()):
        yield "a file could not be written"
