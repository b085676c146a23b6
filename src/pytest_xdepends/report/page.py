"""The HTML page: the files in assets/ and the run's data, in one document."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Literal

from ..core.edges import CARRIES, REQUIRES, USES
from ..core.plan import Join, fixture_id
from ..core.results import NOT_RUN
from ..core.text import without_colours
from ..record import verdict
from ..record.model import Entry, Record
from . import totals
from .services import services_as_tests
from .timing import Timing, measure

SCRIPTS = "model traits folds labels layout graph timeline place causes panel details live main".split()


def _json(data: object) -> str:
    # With no "<", no text can end the script element that holds it.
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _result(test: int, entry: Entry) -> list[object]:
    """A row of what the page shows of a result. Handoff values are never part of it."""
    cause = entry.cause and [entry.cause.id, str(entry.cause), entry.cause.failure]
    row = [
        test,
        entry.verdict,
        cause,
        without_colours(entry.failure_text if entry.is_failure else entry.reason),
        entry.worker,
        entry.start,
        entry.end,
    ]
    failures = list(map(without_colours, entry.failed_attempts))
    return [*row, entry.waited_for, entry.waited_on, entry.teardown_error, failures, entry.executions]


def _traits(entry: Entry) -> dict[str, object]:
    traits = {
        "stage": entry.stage,
        "cleanup": entry.cleanup,
        "locks": entry.locks,
        "alone": entry.alone,
        "shared": entry.shared,
        "isolated": entry.isolated,
        "eager": entry.eager,
        "isFixture": entry.is_service,
    }
    return {name: value for name, value in traits.items() if value}


def _join(join: Join) -> list[object]:
    cause = join.cause and [str(join.cause), join.cause.failure]
    return [join.label, join.absent, cause, join.is_checkpoint]


def _problems(record: Record) -> list[str]:
    problems = list(record.problems)
    problems += verdict.faults(record) if record.jobs else record.faults
    # A file that failed to import in a resumed run is among the problems of that run only.
    problems += [
        f"{entry.id} failed to import: {entry.reason}"
        for entry in record.files
        if entry.is_failure and not any(entry.reason in text for text in record.problems)
    ]
    return list(dict.fromkeys(map(without_colours, problems)))


def page(record: Record, title: str, mode: Literal["plan", "live", "done"], script: str = "") -> str:
    """`script` is the name of the file that a live page reloads."""

    def asset(name: str) -> str:
        return (files(__package__) / "assets" / name).read_text(encoding="utf-8")

    data = {"title": title, "mode": mode, "script": script, **_data(record, is_done=mode == "done")}
    parts = {
        "style": asset("page.css"),
        "data": _json(data),
        "script": "\n".join(asset(f"{name}.js") for name in SCRIPTS),
    }
    return re.sub(r"/\*\{(\w+)\}\*/", lambda match: parts[match[1]], asset("page.html"))


def _data(record: Record, *, is_done: bool) -> dict[str, object]:
    """What assets/model.js reads."""
    pytest_line = totals.as_pytest_counts(record) if is_done else ""
    problems = _problems(record)
    record = services_as_tests(record)
    has_result = [
        (test, entry) for test, entry in enumerate(record.tests) if entry.worker or entry.verdict != NOT_RUN
    ]
    times = measure(record)
    if record.jobs:  # the record does not say what a job waited for
        times = Timing(times.span)
    return {
        "run": record.run,
        "started": record.started,
        "workers": record.workers,
        "capacity": record.capacity,
        "jobs": record.jobs,
        "problems": problems,
        "tests": [(entry.id, entry.batch, _traits(entry)) for entry in record.tests],
        "results": [_result(test, entry) for test, entry in has_result],
        "joins": [_join(join) for join in record.joins],
        "declaredKinds": sorted(CARRIES | {USES}),
        "requiredKinds": sorted(REQUIRES),
        "edges": record.edges,
        "cycles": record.cycles,
        "ties": [(tie.tests, tie.reasons) for tie in record.ties],
        "slots": record.slots,
        "holders": [
            (holder.tests, list(holder.locks), holder.service and fixture_id(holder.service))
            for holder in record.holders
        ],
        "inNoJob": verdict.in_no_job(record) if record.jobs else [],
        "isPartial": record.is_partial,
        "timing": times._asdict(),
        "findings": record.findings,
        "pytestLine": pytest_line,
    }


class LiveState:
    """The script that an open page reloads. Each result is encoded once, however often it is written."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._rows: dict[int, str] = {}
        self._encoded: dict[int, Entry] = {}

    def script(
        self, entries: Sequence[Entry | None], running: Mapping[str, tuple[int, float]], now: float
    ) -> str:
        for test, entry in enumerate(entries):
            if entry and self._encoded.get(test) is not entry:  # a retry may revise a result
                self._encoded[test] = entry
                self._rows[test] = _json(_result(test, entry))
        head = _json({"run": self._run, "now": now, "running": running})
        return f"xdependsLive({head},[{','.join(self._rows.values())}]);\n"
