"""The sections that the plugin adds to pytest's summary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..core.plan import shared_name
from ..core.words import count, some
from ..report import totals
from .tracker import RunState

MOST_LINES = 20  # of one section, without -v


def sections(tracker: RunState, timing: Sequence[str], *, is_verbose: bool) -> dict[str, Sequence[str]]:
    def abridged(lines: Sequence[str]) -> Sequence[str]:
        if is_verbose or len(lines) <= MOST_LINES:
            return lines
        return [*lines[:MOST_LINES], f"  and {len(lines) - MOST_LINES} more (-v lists all)"]

    entries = [entry for _, entry in tracker.ended()]
    blocked = abridged(totals.blocked_lines(entries))
    return {
        "blocked tests": [*blocked, *tracker.plan.advice] if blocked else [],
        "scenarios that needed a retry": abridged(totals.retry_lines(entries)),
        "tests that were not run": abridged(_not_run(tracker)),
        "cleanups that did not run": abridged(_left_over(tracker)),
        "schedule": timing,
    }


def _not_run(tracker: RunState) -> list[str]:
    tests = tracker.without_verdict()
    if not (tests or tracker.why_cut_short):
        return []
    why = tracker.why_cut_short or [
        "Another plugin has changed or passed over them after the run was planned."
    ]
    return [why[0], f"{count(len(tests), 'test')} not run:", *why[1:], *(f"  {test}" for test in tests)]


def _left_over(tracker: RunState) -> list[str]:
    ledgers = tracker.ledgers if tracker.has_begun else []
    fixtures = [shared_name(key) for ledger in ledgers for key in ledger.fixtures_up]
    tests = [test for ledger in ledgers for test in ledger.unpaid_cleanups()]
    return [*tests, *(f"the teardown of the shared fixture {name}" for name in fixtures)]


def rebuilds(tracker: RunState) -> Iterator[str]:
    """A warning for each fixture that tied tests did not get the same instance of."""
    for ledger in tracker.ledgers:
        plan = ledger.plan
        tie_of = {test: tie for tie in plan.ties for test in tie.tests} if ledger.rebuilt else {}
        for fixture, tests in ledger.rebuilt.items():
            ties = {tie_of[test].tests[0]: tie_of[test] for test in tests}
            tied = some([plan.tests[other].id for tie in ties.values() for other in tie.tests], 10)
            yield f"fixture {fixture!r} was torn down and set up again between tied tests: {tied}"
