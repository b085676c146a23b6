"""The advice that the controller adds to the report of a test that has failed on a worker."""

from __future__ import annotations

import json
import re
import shlex

import pytest

from ...graph.edges import BUILDS_ON, CARRIES, CLEANS_UP, reach
from ...graph.results import PASSING
from ...internals.pytest import crash_of
from ...internals.xdist import name_of, origin_of
from ...run.ledger import Ledger
from ...run.state import RunState

# What a test raises when it misses something that another left behind.
MISSING = re.compile(
    r"[\w.]*(AttributeError|KeyError|IndexError|NameError|LookupError|FileNotFoundError|DoesNotExist|OperationalError)\b"
    r"|TypeError: .*NoneType"
)
NOTHING = r"(None|False|0|''|\[\]|\{\}|set\(\))"
FOUND_NOTHING = re.compile(rf"(AssertionError: )?(assert )?({NOTHING}(\s|$)|.* in {NOTHING}$)", re.MULTILINE)
ALWAYS_FAILS = ("assert 0", "assert False")


MOST_HINTED = 10  # failures of one run


class Hints:
    """The plugin that adds a likely cause to the report of a test that has failed on a worker."""

    def __init__(self, run_state: RunState) -> None:
        self._run_state = run_state
        self._hinted: set[int] = set()
        self.command = ""  # for the summary: how to explain the first failure

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker, test = origin_of(report)
        if test is None or not report.failed or report.when == "teardown" or not self._run_state.is_parallel:
            return
        self._add(report, self._run_state.ledgers[0], test, name_of(worker))

    def _add(self, report: pytest.TestReport, ledger: Ledger, test: int, worker: str) -> None:
        """Add a hint to a failed test's report, if another worker may be the cause."""
        if test in self._hinted or len(self._hinted) == MOST_HINTED:
            return
        if not hasattr(report.longrepr, "addsection"):  # plain text
            return
        self._hinted.add(test)
        command = shlex.join(["pytest", f"--depends-explain={ledger.plan.tests[test].id}"])
        self.command = self.command or f"to explain a failure, run: {command}"
        hint = _changed_elsewhere(ledger, test, worker) or _lost_state(report, ledger, test, worker)
        if hint := hint or _fixture_up_elsewhere(ledger, test, worker):
            report.longrepr.addsection("xdepends", hint)  # type: ignore[union-attr]


def _changed_elsewhere(ledger: Ledger, test: int, worker: str) -> str | None:
    """Return a hint if a prerequisite has changed the process of another worker.

    Two prerequisites may each change their own worker, before any run has seen that they do.
    """
    edges, untied = ledger.plan.edges, set(ledger.plan.untied)

    def prerequisites(node: int) -> list[int]:
        return [other for other, kind in edges[node] if kind in CARRIES and (node, other) not in untied]

    for node in reach([test], prerequisites):
        entry = ledger.entries[node] if _ran_elsewhere(ledger, node, worker) else None
        if entry and entry.changed and test not in ledger.isolated:
            return (
                f"{entry.id} has changed {entry.changed} on {entry.worker}. The next run keeps them on one"
                " worker. To have that without pytest's cache too, add same_worker=True to the mark."
            )
    return None


def _fixture_up_elsewhere(ledger: Ledger, test: int, worker: str) -> str | None:
    """Return a hint if another worker had one of the test's fixtures up at the same time.

    A worker has the fixtures of the test that it runs, or else of the last that it has run.
    """
    plan = ledger.plan
    own = plan.fixture_groups[plan.tests[test].fixture_group].fixtures
    if not own or worker not in ledger.running:
        return None
    since = ledger.running[worker][1]
    others = [(name, other) for name, (other, _) in ledger.running.items()]
    others += [
        (entry.worker, other) for other, entry in enumerate(ledger.entries) if entry and entry.end >= since
    ]
    others += ledger.last_tests.items()
    for name, other in others:
        theirs = plan.fixture_groups[plan.tests[other].fixture_group].fixtures
        if name != worker and (common := [fixture for fixture in own if fixture in theirs]):
            fixture = common[0].partition("@")[0]
            return (
                f"{name} had the fixture {fixture} up too. If they share something outside their processes,"
                f" add the rule: fixture:{fixture} locks {fixture}\n"
                'To keep the speed-up, see "A database for each worker" in the manual (docs/recipes.md).'
            )
    return None


def _lost_state(report: pytest.TestReport, ledger: Ledger, test: int, worker: str) -> str | None:
    """Return a hint if a failure may well come from state that a prerequisite has left on another worker."""
    if not _has_missed_something(report):
        return None
    sharers = [one for one in getattr(report, "xdepends_sharers", ()) if _ran_elsewhere(ledger, one, worker)]
    other = sharers[0] if sharers else _prerequisite_elsewhere(ledger, test, worker)
    if other is None or test in ledger.isolated or other in ledger.isolated:
        return None  # a tie is no fix for an isolated test
    entry = ledger.entries[other]
    assert entry
    if entry.verdict in PASSING and not ledger.plan.tests[test].cleanup:
        keyword = "on"
    else:
        keyword = "after"
    return (
        f"{entry.id} ran on {entry.worker}. If it needs what that left in its process, add:\n"
        f"@pytest.mark.depends({keyword}={json.dumps(entry.id, ensure_ascii=False)}, same_worker=True)"
    )


def _has_missed_something(report: pytest.TestReport) -> bool:
    """Return whether a failure looks as if state from another test were missing."""
    message = getattr(crash_of(report), "message", "")
    if MISSING.match(message):
        return True
    if not message.startswith(("assert ", "AssertionError")) or message in ALWAYS_FAILS:
        return False
    # A wide fixture may hide any kind of state. Without one, it takes a check that has found nothing.
    return hasattr(report, "xdepends_sharers") or bool(FOUND_NOTHING.match(message))


def _ran_elsewhere(ledger: Ledger, node: int, worker: str) -> bool:
    entry = ledger.entries[node] if node < len(ledger.plan.tests) else None
    return entry is not None and entry.worker != worker and entry.duration is not None


def _prerequisite_elsewhere(ledger: Ledger, test: int, worker: str) -> int | None:
    """Return the nearest test upstream that ran on another worker and wrote no `handoff` value."""
    found: list[int] = []

    def step(node: int) -> list[int]:
        if _ran_elsewhere(ledger, node, worker) and not ledger.values.written.get(node):
            found.append(node)
        if found:
            return []
        return [other for other, kind in ledger.plan.edges[node] if kind in BUILDS_ON or kind == CLEANS_UP]

    reach([test], step)
    return found[0] if found else None
