"""The HTML page: the files in assets/ and the run's data, in one document."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Literal

from ...graph.edges import CARRIES, REQUIRES, USES, reach
from ...graph.plan import Join, fixture_id
from ...graph.results import NOT_RUN
from ...graph.text import without_colours
from ...record import verdict
from ...record.model import Entry, Record
from .timing import Timing, measure, services_as_tests

SCRIPTS = "model traits folds labels layout graph timeline place causes panel details live main".split()


def _json(data: object) -> str:
    # With no "<", no text can end the script element that holds it.
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _result(node: int, entry: Entry) -> dict[str, object]:
    """Return what the page shows of a result, without the empty fields.

    Handoff values are never part of it.
    """
    fields = {
        "verdict": entry.outcome,
        "cause": entry.cause and [entry.cause.id, str(entry.cause), entry.cause.failure],
        "reason": without_colours(entry.failure_text if entry.is_failure else entry.reason),
        "worker": entry.worker,
        "start": entry.start,
        "end": entry.end,
        "waitedFor": entry.waited_for,
        "teardownError": entry.teardown_error,
        "failures": list(map(without_colours, entry.failed_attempts)),
        "repeated": entry.executions,
        "traceback": entry.traceback,
        "output": entry.output,
        "properties": entry.properties,
    }
    return {"node": node, "waitedOn": entry.waited_on, **{name: own for name, own in fields.items() if own}}


def _traits(entry: Entry) -> dict[str, object]:
    """Return a test's stage, locks and flags for the page, without the empty ones."""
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


def _column(record: Record, node: int) -> float:
    """Return a test's column in the graph, which is its batch.

    A service stands between the batches, before its users and after what it is built on.
    """
    entry = record.tests[node]
    if not entry.is_service:
        return entry.batch
    below = reach([node], lambda one: [other for other, kind in record.edges[one] if kind == USES])
    return entry.batch - 1 / (1 + len(below))


def _join(join: Join) -> list[object]:
    cause = join.cause and [str(join.cause), join.cause.failure]
    return [join.label, join.absent, cause, join.is_checkpoint]


def _problems(record: Record) -> list[str]:
    """Return the errors outside any test that the page shows at its top."""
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
    """Return the HTML page for a record. `script` is the name of the file that a live page reloads."""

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
    """Return what assets/model.js reads."""
    pytest_line = verdict.as_pytest_counts(record) if is_done else ""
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
        "tests": [
            (entry.id, _column(record, node), _traits(entry)) for node, entry in enumerate(record.tests)
        ],
        "errors": len([text for text in problems if "Collection error" in text]),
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
        self,
        entries: Sequence[Entry | None],
        running: Sequence[tuple[int, str, float]],
        now: float,
        mask: Callable[[Entry], Entry] = lambda entry: entry,
    ) -> str:
        """Return the script with the present state.

        `entries` has the tests and then the services. `running` has a node, its worker, and since when.
        """
        for node, entry in enumerate(entries):
            if entry and self._encoded.get(node) is not entry:  # a retry may revise a result
                self._encoded[node] = entry
                self._rows[node] = _json(_result(node, mask(entry)))
        head = _json({"run": self._run, "now": now, "running": running})
        return f"xdependsLive({head},[{','.join(self._rows.values())}]);\n"
