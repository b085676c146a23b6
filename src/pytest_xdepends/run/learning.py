"""What later runs learn from results: durations, changes, and what `--lf` and `--sw` must know."""

from __future__ import annotations

import pytest

from ..core.results import PASSED, PASSING
from ..record import cache
from ..record.durations import measured
from .state import RunState


def learn(config: pytest.Config, run_state: RunState) -> None:
    ended = list(run_state.ended())
    unreliable = {entry.id for _, entry in ended if entry.verdict not in PASSING or entry.retried}
    services = [entry for ledger in run_state.ledgers for entry in ledger.services.values()]
    unreliable.update(entry.id for entry in services if entry.verdict != PASSED)
    cache.learn(config, measured([*(entry for _, entry in ended), *services]), unreliable)
    for ledger in run_state.ledgers:
        watched = filter(None, map(ledger.entries.__getitem__, ledger.plan.watched_tests))
        cache.learn_changed(
            config, {one.id: one.changed for one in watched if one.changed or one.verdict == PASSED}
        )
    if config.getoption("stepwise", False):
        passed = {planned.pytest_id for planned, _ in ended}
        if run_state.plan.stepwise_resumed:
            passed.update(cache.stepwise_passed(config))
        passed.difference_update(planned.pytest_id for planned, entry in ended if entry.verdict != PASSED)
        cache.set_stepwise_passed(config, passed)


def still_failing(config: pytest.Config, run_state: RunState) -> list[str]:
    """The blocked tests that `--lf` must remember. Call it before pytest forgets those that it saw skip."""
    blocked = [(planned.pytest_id, entry) for planned, entry in run_state.ended() if entry.cause]
    failed_before = cache.last_failed(config) if blocked else {}
    return [nodeid for nodeid, entry in blocked if entry.is_blocked_by_failure or nodeid in failed_before]
