"""The run record: the graph of a run and what became of each test. docs/record.md gives the format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core.graph import Edges
from ..core.plan import Join
from ..core.verdicts import BLOCKED, FAILING, NOT_RUN, PASSED, Cause


class Entry(NamedTuple):
    id: str
    verdict: str = NOT_RUN
    cause: Cause | None = None  # of a blocked test
    reason: str = ""
    worker: str = ""
    start: float = 0.0  # seconds since the run began, on the controller's clock
    end: float = 0.0
    duration: float | None = None  # of a test that started, on its worker's clock
    batch: int = 1
    stage: str = ""
    handoff: Mapping[str, str] = {}  # as JSON text
    cleaned_up: bool = False
    run: str = ""
    replaces: Sequence[str] = ()  # the runs whose result for this test this one supersedes
    outlives: Sequence[str] = ()  # the runs before it was last cleaned up and run again


class Record(NamedTuple):
    run: str
    started: str
    workers: Sequence[str]
    tests: Sequence[Entry]
    joins: Sequence[Join]
    edges: Edges
    earlier: Sequence[Entry] = ()  # carried over from resumed runs
    problems: Sequence[str] = ()  # what went wrong outside any test


def merge(entries: Iterable[Entry]) -> dict[str, Entry]:
    """One result a test. A failure wins, unless a run that resumed from it has run the test again."""
    by_id: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_id[entry.id].append(entry)
    merged = {}
    for test, results in by_id.items():
        replaced = {run for entry in results for run in entry.replaces}
        current = [entry for entry in results if entry.run not in replaced] or results
        merged[test] = max(current, key=_weight)._replace(
            cleaned_up=any(entry.cleaned_up for entry in current), replaces=sorted(replaced)
        )
    return merged


def _weight(entry: Entry) -> tuple[bool, bool, bool, bool, str]:
    verdict = entry.verdict
    return (
        verdict in FAILING,
        verdict == PASSED,
        verdict not in (BLOCKED, NOT_RUN),
        verdict == BLOCKED,
        entry.run,
    )
