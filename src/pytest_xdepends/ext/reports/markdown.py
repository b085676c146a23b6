"""A summary in Markdown, for a CI's job summary or a merge request.

Every list and text has a limit, so the whole stays under 200 kB at any size of suite. Users' text goes
only into code spans and blocks, where nothing is read as Markdown or HTML.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ...graph.edges import CARRIES, STAGE, dependents, reach
from ...graph.results import BLOCKED
from ...graph.text import count, visible
from ...record import verdict
from ...record.model import Record
from ...record.verdict import RootCause
from .diagrams import mermaid

MOST_CAUSES, MOST_LISTED = 20, 8
MOST_NODES, MOST_EDGES_OF_NODE = 30, 3  # in the graph
LONGEST_NAME, LONGEST_MESSAGE = 160, 1000


def markdown(record: Record, title: str) -> str:
    """Return a record's summary in Markdown."""
    causes = verdict.root_causes(record)
    problems = list(dict.fromkeys([*record.problems, *verdict.faults(record)]))
    results = record.own_tests()
    parts = [f"## {_symbol(record)} {_code(title)}: {verdict.totals(results)}"]
    if record.jobs:
        parts.append(f"From {count(len(record.jobs), 'job')}.")
    elif record.shard:
        parts.append(f"Shard {record.shard.which}/{record.shard.total}.")
    parts.append("\n".join(f"- {_code(line)}" for line in verdict.stage_lines(results)[:MOST_CAUSES]))
    if problems:
        parts += ["### Problems", *map(_block, problems[:MOST_LISTED]), _more(problems, MOST_LISTED)]
    if causes:
        parts.append("### Root causes")
        for cause in causes[:MOST_CAUSES]:
            parts += _cause(record, cause)
        parts += [_more(causes, MOST_CAUSES), _graph(record, causes)]
    lists = {"Flaky tests": verdict.flaky_lines(results)}
    if record.jobs:
        lists["Tests that ran in no job"] = verdict.in_no_job(record)
    for heading, lines in lists.items():
        if lines:
            parts += [f"### {heading}", _block("\n".join(lines[:MOST_LISTED])), _more(lines, MOST_LISTED)]
    if record.findings:
        parts += ["### What limited the time", _block("\n".join(record.findings))]
    return "\n" + "\n\n".join(filter(None, parts)) + "\n"


def _symbol(record: Record) -> str:
    """Return the emoji that stands for a record's verdict."""
    if any(verdict.objections(record)):
        return "❌"
    if any(entry.verdict == BLOCKED for entry in record.own_tests()):  # by a skip, which may hide much
        return "⚠️"
    return "✅"


def _cause(record: Record, cause: RootCause) -> Iterator[str]:
    """Yield the paragraphs on one root cause: its message, and the tests that it has blocked."""
    heading = f"**{_code(cause.title)}**"
    if cause.blocked:
        heading += f" blocked {count(len(cause.blocked), 'test')}"
    yield heading
    if cause.message:
        yield _block(cause.message)
    yield "\n".join(f"- {_code(record.tests[test].id)}" for test in cause.blocked[:MOST_LISTED])
    yield _more(cause.blocked, MOST_LISTED)


def _graph(record: Record, causes: Sequence[RootCause]) -> str:
    """Return the first failures, with the nearest of the nodes that they needed and blocked."""
    failures = [cause.node for cause in causes if cause.node is not None][: MOST_NODES // 4]
    if not failures:
        return ""
    size, below = len(record.tests), dependents(record.edges, CARRIES | {STAGE})

    def step(node: int) -> list[int]:
        if node < size and node not in failures and not record.tests[node].cause:
            return []
        blocked = [other for other in below[node] if other >= size or record.tests[other].cause]
        if node not in failures:
            return blocked[:4]
        needs = [other for other, _ in record.edges[node] if other < size]
        return needs[:2] + blocked[:4]

    nodes = sorted(list(reach(failures, step))[:MOST_NODES])
    number = {node: place for place, node in enumerate(nodes)}
    tests, joins, edges = [], [], []
    for node in nodes:
        own = [(number[other], kind) for other, kind in record.edges[node] if other in number]
        edges.append(own[:MOST_EDGES_OF_NODE])
        if node < size:
            entry = record.tests[node]
            tests.append(entry._replace(id=_cut(entry.id, LONGEST_NAME)))
        else:
            join = record.joins[node - size]
            joins.append(join._replace(label=_cut(join.label, LONGEST_NAME)))
    part = record._replace(tests=tests, joins=joins, edges=edges, cycles=())
    return f"```mermaid\n{mermaid(part, coloured=True)}```"


def _more(items: Sequence[object], shown: int) -> str:
    if len(items) > shown:
        return f"… and {len(items) - shown} more."
    return ""


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[-most // 2 :]}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = visible(_cut(text, LONGEST_NAME))
    pad = " " if "`" in text else ""
    return f"{_fence(text, 1)}{pad}{text}{pad}{_fence(text, 1)}"


def _block(text: str) -> str:
    text = _cut(text, LONGEST_MESSAGE)
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"
