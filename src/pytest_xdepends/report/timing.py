"""How near a run came to its lower bound, and which tests set that bound."""

from __future__ import annotations

from typing import NamedTuple

from ..core.graph import topological
from ..record.model import Record


class Timing(NamedTuple):
    span: float  # from the first start to the last end
    bound: float
    busy: float
    critical: float
    critical_path: list[int]


def measure(record: Record, workers: int) -> Timing:
    ran = [entry for entry in record.tests if entry.worker]
    if not ran:
        return Timing(0, 0, 0, 0, [])
    size = len(record.tests)
    seconds = [entry.end - entry.start for entry in record.tests]
    longest = [0.0] * len(record.edges)  # of the chains that end with each node
    before: dict[int, int] = {}
    for node in topological(record.edges):
        if own := record.edges[node]:
            before[node] = max((other for other, _ in own), key=longest.__getitem__)
            longest[node] = longest[before[node]]
        longest[node] += seconds[node] if node < size else 0
    chain = [max(range(size), key=longest.__getitem__)]
    while chain[-1] in before:
        chain.append(before[chain[-1]])
    span = max(entry.end for entry in ran) - min(entry.start for entry in ran)
    share = sum(seconds) / max(workers, 1)
    path = [node for node in reversed(chain) if node < size and record.tests[node].duration is not None]
    critical = longest[chain[0]]
    return Timing(span, max(critical, share), share / span if span else 0, critical, path)
