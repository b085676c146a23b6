"""The reports that a dead worker could not send."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import pytest

from ..core.results import PASSING
from ..internals.xdist import attribute_to
from .worker_handle import WorkerHandle
from .worker_pool import WorkerPool


def made_up(
    pool: WorkerPool,
    handle: WorkerHandle,
    test: int,
    when: Literal["setup", "call", "teardown"],
    failure: str = "",
) -> pytest.TestReport:
    nodeid = pool.plan.tests[test].pytest_id
    file = nodeid.partition("::")[0]
    report = pytest.TestReport(
        nodeid=nodeid,
        location=(file, None, file),
        keywords={},
        outcome="failed" if failure else "passed",
        longrepr=failure or None,
        when=when,
    )
    return attribute_to(report, handle.worker)


def withheld(pool: WorkerPool, handle: WorkerHandle, reported: set[int]) -> Iterator[pytest.TestReport]:
    """The reports of the steps that had ended on a worker that died before their scenario did."""
    steps = [test for retry in pool.plan.retries for test in retry.tests]
    for test in steps:
        entry = pool.ledger.entries[test]
        if test in reported or entry is None or entry.worker != handle.name:
            continue
        call = made_up(pool, handle, test, "call", entry.reason if entry.is_failure else "")
        if entry.verdict not in PASSING and not entry.is_failure:
            call.outcome = "skipped"
            call.longrepr = (call.location[0], 0, f"Skipped: {entry.reason}")
        yield made_up(pool, handle, test, "setup")
        yield call
        yield made_up(pool, handle, test, "teardown")
