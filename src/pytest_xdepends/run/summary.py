"""The sections that the plugin adds to pytest's summary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..core.plan import shared_name
from ..core.text import count, some
from ..record.model import Record
from ..report import totals
from .state import RunState

MOST_LINES = 20  # of one section, without -v


def sections(run_state: RunState, record: Record | None, *, is_verbose: bool) -> dict[str, Sequence[str]]:
    def abridged(lines: Sequence[str]) -> Sequence[str]:
        if is_verbose or len(lines) <= MOST_LINES:
            return lines
        return [*lines[:MOST_LINES], f"  and {len(lines) - MOST_LINES} more (-v lists all)"]

    entries = [entry for _, entry in run_state.ended()]
    results = record.own_tests() if record and run_state.has_begun else []
    flaky = totals.flaky_lines(results)
    blocked = abridged(totals.blocked_lines(entries))
    if blocked:
        blocked = [*blocked, *run_state.plan.advice]
    return {
        "blocked tests": blocked,
        count(len(flaky), "flaky test"): abridged(flaky),
        "interrupted": [
            f"{what} had been running on {worker} for {seconds:.1f}s"
            for ledger in run_state.ledgers
            for what, worker, seconds in ledger.interrupted
        ],
        "tests that were not run": abridged(_not_run(run_state)),
        "cleanups that did not run": abridged(_left_over(run_state)),
        "errors outside any test": [line for fault in run_state.faults for line in fault.splitlines()],
        "stages": totals.stage_lines(results),
    }


def _not_run(run_state: RunState) -> list[str]:
    tests = run_state.without_verdict()
    if not (tests or run_state.why_cut_short):
        return []
    why = run_state.why_cut_short or [
        "Another plugin has changed or passed over them after the run was planned."
    ]
    return [why[0], f"{count(len(tests), 'test')} not run:", *why[1:], *(f"  {test}" for test in tests)]


def _left_over(run_state: RunState) -> list[str]:
    if not run_state.has_begun:
        return []
    lines = []
    for ledger in run_state.ledgers:
        lines += ledger.unpaid_cleanups()
        lines += [f"the teardown of the shared fixture {shared_name(key)}" for key in ledger.fixtures_up]
    return lines


def rebuilds(run_state: RunState) -> Iterator[str]:
    """A warning for each fixture that tied tests did not get the same instance of."""
    for ledger in run_state.ledgers:
        if not ledger.rebuilt:
            continue
        plan = ledger.plan
        tie_of = {test: tie for tie in plan.ties for test in tie.tests}
        for fixture, tests in ledger.rebuilt.items():
            ties = {tie_of[test].tests[0]: tie_of[test] for test in tests}
            tied = some([plan.tests[other].id for tie in ties.values() for other in tie.tests], 10)
            yield f"fixture {fixture!r} was torn down and set up again between tied tests: {tied}"
