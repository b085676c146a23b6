"""What the controller adds to the workers' reports, and the reports that a dead worker could not send."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Literal

import pytest

from ..core.edges import BUILDS_ON, CLEANS_UP
from ..core.graph import reach
from ..core.verdicts import PASSING
from .lane import Lane
from .peer import Peer
from .xdist_internals import attribute_to

# What a test raises when it misses something that another left behind.
MISSING = re.compile(
    r"[\w.]*(AttributeError|KeyError|IndexError|NameError|LookupError|FileNotFoundError|DoesNotExist|OperationalError)\b"
    r"|TypeError: .*NoneType"
)
NOTHING = r"(None|False|0|''|\[\]|\{\}|set\(\))"
FOUND_NOTHING = re.compile(rf"(AssertionError: )?(assert )?({NOTHING}(\s|$)|.* in {NOTHING}$)", re.MULTILINE)
ALWAYS_FAILS = ("assert 0", "assert False")


def add_hint(report: pytest.TestReport, lane: Lane, test: int, worker: str) -> None:
    """Where a failure may well come from state that a prerequisite has left on another worker."""
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    is_assertion = message.startswith(("assert ", "AssertionError")) and message not in ALWAYS_FAILS
    # A wide fixture may hide any kind of state. Without one, it takes a check that has found nothing.
    is_likely = MISSING.match(message) or (
        is_assertion and (hasattr(report, "has_wide_fixture") or FOUND_NOTHING.match(message))
    )
    other = _prerequisite_elsewhere(lane, test, worker) if is_likely else None
    if other is None or any(unit.is_isolated and {test, other} & set(unit.tests) for unit in lane.plan.units):
        return  # a tie is no cure for an isolated test
    if entry := lane.ledger.entries[other]:
        keyword = "on" if entry.verdict in PASSING and not lane.plan.tests[test].cleanup else "after"
        hint = (
            f"This test ran on {worker}, and {entry.id} on {entry.worker}."
            " If it needs what that left in its process, add:\n"
            f"@pytest.mark.depends({keyword}={json.dumps(entry.id, ensure_ascii=False)}, same_worker=True)"
        )
        report.longrepr.addsection("xdepends", hint)  # type: ignore[union-attr]


def _prerequisite_elsewhere(lane: Lane, test: int, worker: str) -> int | None:
    """The nearest test upstream that another worker ran, and that has handed nothing on by `handoff`."""
    entries, edges, written = lane.ledger.entries, lane.plan.edges, lane.ledger.values.written
    found: list[int] = []

    def step(node: int) -> list[int]:
        entry = entries[node] if node < len(entries) else None
        if entry and entry.worker != worker and entry.duration is not None and not written.get(node):
            found.append(node)
        return (
            [] if found else [other for other, kind in edges[node] if kind in BUILDS_ON or kind == CLEANS_UP]
        )

    reach([test], step)
    return found[0] if found else None


def made_up(
    lane: Lane, peer: Peer, test: int, when: Literal["setup", "call", "teardown"], failure: str = ""
) -> pytest.TestReport:
    nodeid = lane.plan.tests[test].pytest_id
    file = nodeid.partition("::")[0]
    report = pytest.TestReport(
        nodeid, (file, None, file), {}, "failed" if failure else "passed", failure or None, when
    )
    return attribute_to(report, peer.worker)


def withheld(lane: Lane, peer: Peer, reported: set[int]) -> Iterator[pytest.TestReport]:
    """Those of the steps that had ended on a worker that died before their scenario did."""
    for test in (test for retry in lane.plan.retries for test in retry.tests if test not in reported):
        entry = lane.ledger.entries[test]
        if entry and entry.worker == peer.name:
            call = made_up(lane, peer, test, "call", entry.reason if entry.is_failure else "")
            if entry.verdict not in PASSING and not entry.is_failure:
                call.outcome, call.longrepr = "skipped", (call.location[0], 0, f"Skipped: {entry.reason}")
            yield from (made_up(lane, peer, test, "setup"), call, made_up(lane, peer, test, "teardown"))
