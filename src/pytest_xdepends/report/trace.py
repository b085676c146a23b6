"""The run in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ..core.edges import CARRIES, USES
from ..core.graph import topological
from ..record.model import Record
from .services import services_as_tests


def trace(record: Record) -> str:
    record = services_as_tests(record)
    tracks = {worker: track for track, worker in enumerate(record.workers, 1)}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "pytest"}}
    ]
    for worker, track in tracks.items():
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": worker}})
    starts: dict[int, dict[str, int]] = {}
    for test, entry in enumerate(record.tests):
        for worker, start, end, verdict in entry.all_executions:
            place = {"pid": 1, "tid": tracks[worker], "ts": round(start * 1e6)}
            starts.setdefault(test, place)
            details = {
                "verdict": verdict,
                "reason": entry.reason if verdict == entry.outcome else "".join(entry.failed_attempts[:1]),
                "batch": entry.batch,
                "waited for": entry.waited_for,
            }
            length = round(end * 1e6) - place["ts"]
            events.append(
                {"ph": "X", "name": entry.id, "cat": verdict, **place, "dur": length, "args": details}
            )
    for number, (prerequisite, dependent) in enumerate(_arrows(record), 1):
        flow = {"name": "dependency", "cat": "dependency", "id": number}
        # Each end lies just inside its slice, which is how a viewer finds the slice.
        end = record.tests[prerequisite].all_executions[0].end
        leaves = max(starts[prerequisite]["ts"], round(end * 1e6) - 1)
        events.append({"ph": "s", **flow, **starts[prerequisite], "ts": leaves})
        events.append({"ph": "f", "bp": "e", **flow, **starts[dependent]})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, separators=(",", ":")) + "\n"


def _arrows(record: Record) -> Iterator[tuple[int, int]]:
    """An arrow for each edge. From a group there is one, from the test that ended last."""
    last = {test: test for test, entry in enumerate(record.tests) if entry.worker}
    for node in topological(record.edges):
        sources = dict.fromkeys(
            last[other]
            for other, kind in record.edges[node]
            if (kind in CARRIES or kind == USES) and other in last
        )
        if node in last:
            yield from ((source, node) for source in sources)
        elif sources and node >= len(record.tests):
            last[node] = max(sources, key=lambda test: record.tests[test].end)
