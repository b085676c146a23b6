"""Which tests this run's shard has. shards.py does the splitting, on the graph that the planner draws."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from typing import NamedTuple
from zlib import crc32

from ..declarations import Test
from ..edges import REQUIRES
from ..estimates import estimate
from ..graph import Partition, dependents, reach
from ..plan import Shard
from .draft import Draft
from .planner import Graph, Planner
from .shards import split

LOPSIDED = 1.3  # times the load that the heaviest shard would have without its closing tests
MOST_CLOSING = 8  # tests
MOST_CLOSING_BATCHES = 3


class ChosenShard(NamedTuple):
    tests: list[Test]
    shard: Shard
    closing: list[Test]  # tests that need so much that they make the split lopsided


def choose_shard(
    planner: Planner, graph: Graph, tests: list[Test], shard: tuple[int, int], durations: Mapping[str, float]
) -> ChosenShard:
    """Split a graph into shards, and return one. `tests` are the graph's, in an order that is no shuffle."""
    which, total = shard
    draft = graph.draft
    weights = [round(own * 1000) for own in estimate([test.id for test in draft.tests], durations)]
    for number, test in enumerate(draft.tests):
        if planner.sources.is_skipped(test):
            weights[number] = 1
    together = _kept_together(planner, graph, tests)
    parts = split(draft, graph.batch, together, weights, total)
    own = parts[which - 1] if which <= len(parts) else []
    closing = _closing(graph, together, weights, total, parts)
    contents = [sorted((draft.tests[test].id, weights[test]) for test in part) for part in parts]
    digest = crc32(repr(contents).encode("utf-8", "surrogatepass"))
    return ChosenShard([draft.tests[test] for test in own], Shard(which, total, f"{digest:08x}"), closing)


def _kept_together(planner: Planner, graph: Graph, tests: list[Test]) -> list[list[int]]:
    """Return the sets of tests that a tie or one of xdist's groups holds together."""
    place = {test: index for index, test in enumerate(tests)}
    together: Partition[int] = Partition()
    for tie in planner.ties(graph, [place[test] for test in graph.draft.tests]).sets:
        together.merge_all(tie.tests)
    first_of: dict[str, int] = {}  # by xdist's group
    for number, test in enumerate(graph.draft.tests):
        if group := planner.sources.group_of(test):
            together.merge(first_of.setdefault(group, number), number)
    return together.sets()


def _closing(
    graph: Graph, together: list[list[int]], weights: list[int], total: int, parts: list[list[int]]
) -> list[Test]:
    """Return the few last tests that need so much of the suite that they make the split lopsided, if any
    do."""
    draft, batch = graph.draft, graph.batch

    def load(tests: Iterable[int]) -> int:
        return sum(weights[test] for test in tests)

    heaviest = max(parts, key=load, default=[])
    if load(heaviest) * total < LOPSIDED * sum(weights):
        return []
    plain = {number for number, test in enumerate(draft.tests) if not test.is_cleanup}
    depths = sorted({batch[test] for test in plain.intersection(heaviest)}, reverse=True)
    for depth in depths[:-1][:MOST_CLOSING_BATCHES]:
        closing = _with_namesakes({test for test in plain if batch[test] >= depth}, draft)
        if len(closing) > MOST_CLOSING:
            break
        rest = copy(draft)
        rest.edges = [[] if node in closing else own for node, own in enumerate(draft.edges)]
        lighter = [0 if test in closing else weight for test, weight in enumerate(weights)]
        ties = [[test for test in tests if test not in closing] for tests in together]
        loads = [load(set(part) - closing) for part in split(rest, batch, ties, lighter, total)]
        # Fewer tests help a little in any case, so that much does not count.
        if LOPSIDED * max(loads) <= load(heaviest) - load(closing):
            return [draft.tests[test] for test in sorted(closing)]
    return []


def _with_namesakes(closing: set[int], draft: Draft) -> set[int]:
    """Add the tests whose ids start like these, and all that needs them, since `--deselect` drops those
    too."""
    below = dependents(draft.edges, REQUIRES)
    while len(closing) <= MOST_CLOSING:
        starts = tuple(draft.tests[test].bare for test in closing)
        namesakes = [node for node, test in enumerate(draft.tests) if test.address.startswith(starts)]
        found = {node for node in reach(namesakes, below.__getitem__) if node < draft.size}
        if found <= closing:
            break
        closing = closing | found
    return closing
