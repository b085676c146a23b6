"""The advice that the controller adds to the report of a test that may have missed some state."""

from __future__ import annotations

import json
import re

import pytest

from ..core.edges import BUILDS_ON, CLEANS_UP
from ..core.graph import reach
from ..core.results import PASSING
from ..internals.pytest import crash_of
from .worker_pool import WorkerPool

# What a test raises when it misses something that another left behind.
MISSING = re.compile(
    r"[\w.]*(AttributeError|KeyError|IndexError|NameError|LookupError|FileNotFoundError|DoesNotExist|OperationalError)\b"
    r"|TypeError: .*NoneType"
)
NOTHING = r"(None|False|0|''|\[\]|\{\}|set\(\))"
FOUND_NOTHING = re.compile(rf"(AssertionError: )?(assert )?({NOTHING}(\s|$)|.* in {NOTHING}$)", re.MULTILINE)
ALWAYS_FAILS = ("assert 0", "assert False")


def add_hint(report: pytest.TestReport, pool: WorkerPool, test: int, worker: str) -> None:
    """Where a failure may well come from state that a prerequisite has left on another worker."""
    message = getattr(crash_of(report), "message", "")
    is_assertion = message.startswith(("assert ", "AssertionError")) and message not in ALWAYS_FAILS
    # A wide fixture may hide any kind of state. Without one, it takes a check that has found nothing.
    is_likely = MISSING.match(message) or (
        is_assertion and (hasattr(report, "xdepends_sharers") or FOUND_NOTHING.match(message))
    )
    if not is_likely:
        return
    sharers = [one for one in getattr(report, "xdepends_sharers", ()) if _ran_elsewhere(pool, one, worker)]
    other = sharers[0] if sharers else _prerequisite_elsewhere(pool, test, worker)
    if other is None or any(unit.is_isolated and {test, other} & set(unit.tests) for unit in pool.plan.units):
        return  # a tie is no cure for an isolated test
    if entry := pool.ledger.entries[other]:
        if entry.verdict in PASSING and not pool.plan.tests[test].cleanup:
            keyword = "on"
        else:
            keyword = "after"
        hint = (
            f"This test ran on {worker}, and {entry.id} on {entry.worker}."
            " If it needs what that left in its process, add:\n"
            f"@pytest.mark.depends({keyword}={json.dumps(entry.id, ensure_ascii=False)}, same_worker=True)"
        )
        report.longrepr.addsection("xdepends", hint)  # type: ignore[union-attr]


def _ran_elsewhere(pool: WorkerPool, node: int, worker: str) -> bool:
    entry = pool.ledger.entries[node] if node < len(pool.plan.tests) else None
    return entry is not None and entry.worker != worker and entry.duration is not None


def _prerequisite_elsewhere(pool: WorkerPool, test: int, worker: str) -> int | None:
    """The nearest test upstream that another worker ran, and that has handed nothing on by `handoff`."""
    found: list[int] = []

    def step(node: int) -> list[int]:
        if _ran_elsewhere(pool, node, worker) and not pool.ledger.values.written.get(node):
            found.append(node)
        if found:
            return []
        return [other for other, kind in pool.plan.edges[node] if kind in BUILDS_ON or kind == CLEANS_UP]

    reach([test], step)
    return found[0] if found else None
