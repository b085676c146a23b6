"""A record as a drawing: the graph for Graphviz or Mermaid, and the timeline in Chrome's trace format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from ...graph.edges import CARRIES, KINDS, ON, USES, topological
from ...graph.results import BLOCKED, ERROR, FAILED, PASSED, SHARED_ERROR, SKIPPED, XFAILED
from ...graph.text import visible
from ...record.model import Record
from .timing import services_as_tests

STYLES = {  # fill and border
    "passed": ("#d9f2e1", "#1a7f45"),
    "failed": ("#fbdcdc", "#c62f2f"),
    "blocked": ("#fdecc8", "#a86a00"),
    "skipped": ("#e4e1f7", "#6a5fc1"),
    "plain": ("#f3f4f6", "#6b7280"),
    "join": ("#ffffff", "#9ca3af"),
}
STYLE_OF = {
    PASSED: "passed",
    **dict.fromkeys((FAILED, ERROR, SHARED_ERROR), "failed"),
    BLOCKED: "blocked",
    **dict.fromkeys((SKIPPED, XFAILED), "skipped"),
}
CYCLE = "cycle"  # the kind of an edge that planning has cut
EDGE_LABELS = {name: kind.label for name, kind in KINDS.items()} | {CYCLE: "cycle"}
MERMAID_PLAIN = r"[^\W_]|[][]|(?<=[^\W_])(?:[-./]|_(?=[^\W_]))"
LINE = 200  # characters; Graphviz refuses very long strings and very wide nodes


def _nodes(record: Record, coloured: bool) -> Iterator[tuple[str, list[str], str]]:
    """Yield each node's name, the lines of its label, and its style."""
    for node, entry in enumerate(record.tests):
        if coloured:
            yield f"n{node}", [*_lines(entry.id), entry.outcome], STYLE_OF.get(entry.verdict, "plain")
        else:
            yield f"n{node}", _lines(entry.id), "plain"
    for node, join in enumerate(record.joins, len(record.tests)):
        lines = _lines(join.label)
        if join.absent:
            lines += _lines(join.cause.word if join.cause else "not in this run")
        yield f"n{node}", lines, "join"


def _lines(text: str) -> list[str]:
    text = visible(text)
    return [text[start : start + LINE] for start in range(0, len(text), LINE)]


def _edges(record: Record) -> Iterator[tuple[str, str, str]]:
    """Yield each edge to draw, as two node names and its kind. The cut edges of cycles are among them."""
    for node, own in enumerate(record.edges):
        for other, kind in dict.fromkeys(own):
            yield f"n{other}", f"n{node}", kind
    for node, other in record.cycles:
        yield f"n{other}", f"n{node}", CYCLE


def dot(record: Record, *, coloured: bool) -> str:
    """Return the graph in Graphviz's language."""

    def escape(text: str) -> str:
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    lines = [
        "digraph tests {",
        "  rankdir=LR;",
        '  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=10];',
        '  edge [color="#6b7280", fontname="Helvetica", fontsize=9];',
    ]
    for name, label, style in _nodes(record, coloured):
        fill, border = STYLES[style]
        text = "\\n".join(map(escape, label))
        shape = "" if label else ", shape=point"
        lines.append(f'  {name} [label="{text}", fillcolor="{fill}", color="{border}"{shape}];')
    for source, target, kind in _edges(record):
        if kind == ON:
            look = ""
        else:
            look = f' [style=dashed, label="{EDGE_LABELS[kind]}"]'
        lines.append(f"  {source} -> {target}{look};")
    return "\n".join([*lines, "}", ""])


def mermaid(record: Record, *, coloured: bool) -> str:
    """Return the graph as a Mermaid flowchart."""

    def escape(text: str) -> str:
        # Labels are read as HTML and Markdown, and Mermaid rewrites lines that look like a style.
        if re.search("style|classDef", text):
            kept = MERMAID_PLAIN
        else:
            kept = f"{MERMAID_PLAIN}|::"
        encoded = re.sub(f"({kept})|.", lambda match: match[1] or f"#{ord(match[0])};", text)
        # It finds line breaks, formulas and icons even after decoding, unless something parts them.
        return re.sub(r"(#92;(?=n)|#36;|#58;(?=fa-))", r"\1<wbr>", encoded)

    lines = ["flowchart LR"]
    classes = []
    for name, label, style in _nodes(record, coloured):
        if label:
            lines.append(f'  {name}["{"<br>".join(map(escape, label))}"]')
        else:
            lines.append(f'  {name}((" "))')
        classes.append(f"  class {name} {style}")
    for source, target, kind in _edges(record):
        arrow = "-->" if kind == ON else "-.->"
        if EDGE_LABELS[kind]:
            arrow += f"|{EDGE_LABELS[kind]}|"
        lines.append(f"  {source} {arrow} {target}")
    styles = [
        f"  classDef {name} fill:{fill},stroke:{border},color:#111" for name, (fill, border) in STYLES.items()
    ]
    return "\n".join([*lines, *styles, *classes, ""])


def trace(record: Record) -> str:
    """Return the timeline in Chrome's trace format, with a track for each worker."""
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
    """Yield an arrow for each edge. From a group there is one, from the test that ended last."""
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
