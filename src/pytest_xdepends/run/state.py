"""The one state of a run, the same with and without workers. It writes nothing and prints nothing.

    collecting --begin--> running --stop, cut_short--> stopping
         |                   |                            |
         `-------------------`-----------abort------------`--> aborted

A run that has a `stop_reason` starts only cleanups, and one that `is_aborted` starts nothing. A stop is
*requested* by `-x`, a signal, `pytest.exit` or a plugin, and then the tests that it leaves unrun are no
fault. A run that is *cut short* has stopped for a reason of its own, and must say which tests it has not run.

The exit code, the record, the summary and the history are all made from this state. The tests' results
are in its ledgers: one, or under `--dist each` one for each worker.

What stays true: `has_begun`, `stop_reason` and `is_aborted` are each set once, and never taken back. So the
first reason for a stop is the one that counts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..graph.plan import Plan, Planned
from ..graph.results import NOT_RUN
from ..record.model import Entry
from ..signals import ECHO
from .ledger import Ledger


class CollectionError(NamedTuple):
    """A file that failed to import, or a fault in the declarations."""

    path: str  # of the file or folder that failed to import; empty if the fault is in the declarations
    text: str


class RunState:
    """The state of the whole run. Read the attributes freely, but change them only through the events."""

    def __init__(self, earlier: Mapping[str, Entry]) -> None:
        self.earlier = earlier
        self.has_begun = False  # to run tests
        self.is_aborted = False
        self.capacity = 1  # workers that share the tests
        self.is_parallel = False
        self.stop_reason = ""
        self.why_cut_short: Sequence[str] = ()  # lines for the summary
        self.signals = 0
        self._signalled_at = 0.0
        self.ledgers: list[Ledger] = []
        self.collection_errors: list[CollectionError] = []
        self.unplanned: Sequence[str] = ()  # items that came too late to be run
        self.faults: list[str] = []  # whatever else makes the run fail though no test did

    # Events

    def open(self, plan: Plan) -> Ledger:
        self.ledgers.append(Ledger(plan, self.earlier, self.add_fault))
        return self.ledgers[-1]

    def share_between(self, workers: int) -> None:
        """Note that this many workers share the tests of one plan.

        Otherwise each process runs a whole plan.
        """
        self.capacity = workers
        self.is_parallel = True

    def begin(self) -> None:
        """Note that the first test is about to start."""
        self.has_begun = True

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def cut_short(self, reason: str, details: Sequence[str] = ()) -> None:
        self.why_cut_short = [*self.why_cut_short, reason, *details]
        self.stop(reason)

    def abort(self) -> None:
        self.is_aborted = True

    def signalled(self, at: float) -> bool:
        """Count a signal.

        Returns False for a repeat of the last one, as a wrapper such as `timeout` sends it.
        """
        if self.signals and at - self._signalled_at < ECHO:
            return False
        self.signals += 1
        self._signalled_at = at
        return True

    def collection_failed(self, error: CollectionError) -> None:
        self.collection_errors.append(error)

    def found_unplanned(self, tests: Sequence[str]) -> None:
        self.unplanned = tests

    def add_fault(self, text: str) -> None:
        self.faults.append(text)

    def close(self) -> None:
        for ledger in self.ledgers:
            ledger.close()

    # Questions

    @property
    def must_end_at_once(self) -> bool:
        """Whether a second signal has come, after which not even cleanups are waited for."""
        return self.signals > 1

    @property
    def plan(self) -> Plan:
        if self.ledgers:
            return self.ledgers[0].plan
        return Plan()

    def ended(self) -> Iterator[tuple[Planned, Entry]]:
        for ledger in self.ledgers:
            for planned, entry in zip(ledger.plan.tests, ledger.entries, strict=True):
                if entry:
                    yield planned, entry

    def without_verdict(self) -> list[str]:
        """Return the tests that should have run and did not. After a requested stop, none should have."""
        is_stopped_on_request = self.stop_reason and not self.why_cut_short
        if not self.has_begun or self.plan.is_watched or is_stopped_on_request:
            return []
        unrun = []
        for ledger in self.ledgers:
            for planned, entry in zip(ledger.plan.tests, ledger.entries, strict=True):
                if entry is None or entry.verdict == NOT_RUN:
                    unrun.append(planned.id)
        return [*unrun, *self.unplanned]
