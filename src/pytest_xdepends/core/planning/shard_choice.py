"""Which tests this run's shard has. shards.py does the splitting, on the graph that the planner draws."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple
from zlib import crc32

from ..declarations import Test
from ..edges import REQUIRES
from ..estimates import estimate
from ..graph import Partition, dependents, reach
from ..plan import Shard
from . import shards
from .draft import Draft
from .planner import Planner
from .problems import Problems

LOPSIDED = 1.3  # times the load that the heaviest shard would have without its closing tests
MOST_CLOSING = 8  # tests
MOST_CLOSING_BATCHES = 3

Weights = Mapping[Test, int]  # in milliseconds


class ChosenShard(NamedTuple):
    tests: list[Test]
    shard: Shard
    closing: list[Test]  # tests that need so much that they make the split lopsided


def choose_shard(
    planner: Planner,
    tests: list[Test],
    shard: tuple[int, int],
    problems: Problems,
    durations: Mapping[str, float],
) -> ChosenShard:
    """`tests` must come in an order that no shuffle has touched."""
    which, total = shard
    seconds = estimate([test.id for test in tests], durations)
    weights = {test: round(own * 1000) for test, own in zip(tests, seconds, strict=True)}
    weights.update(dict.fromkeys(filter(planner.sources.is_skipped, tests), 1))
    parts = _split(planner, tests, weights, total, problems)
    own = []
    if which <= len(parts):
        own = parts[which - 1]
    closing = _closing(planner, tests, weights, total, parts)
    return ChosenShard(own, Shard(which, total, _digest(parts, weights)), closing)


def _digest(parts: list[list[Test]], weights: Weights) -> str:
    contents = []
    for part in parts:
        contents.append(sorted((test.id, weights[test]) for test in part))
    checksum = crc32(repr(contents).encode("utf-8", "surrogatepass"))
    return f"{checksum:08x}"


def _split(
    planner: Planner, tests: list[Test], weights: Weights, total: int, problems: Problems | None = None
) -> list[list[Test]]:
    graph = planner.graph(tests, problems)
    together: Partition[int] = Partition()
    for tie in planner.ties(graph, range(len(tests))).sets:
        together.merge_all(tie.tests)
    first_of: dict[str, int] = {}  # by xdist's group
    for number, test in enumerate(tests):
        group = planner.sources.group_of(test)
        if group:
            together.merge(first_of.setdefault(group, number), number)
    parts = shards.split(graph.draft, graph.batch, together.sets(), [weights[test] for test in tests], total)
    return [[tests[number] for number in part] for part in parts]


def _closing(
    planner: Planner, tests: list[Test], weights: Weights, total: int, parts: list[list[Test]]
) -> list[Test]:
    """Leave out the last tests of the heaviest shard, a batch at a time, and see whether that helps."""

    def load(part: list[Test]) -> int:
        return sum(weights[test] for test in part)

    heaviest = max(parts, key=load, default=[])
    if load(heaviest) * total < LOPSIDED * load(tests):
        return []
    graph = planner.graph(tests)
    batch = dict(zip(tests, graph.batch, strict=False))
    depths = sorted({batch[test] for test in heaviest if not test.is_cleanup}, reverse=True)
    after_the_first = depths[:-1]
    for depth in after_the_first[:MOST_CLOSING_BATCHES]:
        closing = [test for test in tests if batch[test] >= depth and not test.is_cleanup]
        closing = _with_namesakes(closing, graph.draft)
        if len(closing) > MOST_CLOSING:
            break
        rest = _split(planner, [test for test in tests if test not in closing], weights, total)
        # Fewer tests help a little in any case, so that much does not count.
        if LOPSIDED * max(map(load, rest)) <= load(heaviest) - load(closing):
            return closing
    return []


def _with_namesakes(closing: list[Test], draft: Draft) -> list[Test]:
    """`--deselect` leaves out every id that starts with its own. So those must go along, and what needs them.

    It stops looking once there are too many.
    """
    below = dependents(draft.edges, REQUIRES)
    nodes = {draft.number[test] for test in closing}
    while len(closing) <= MOST_CLOSING:
        starts = tuple(test.bare for test in closing)
        namesakes = [node for node, test in enumerate(draft.tests) if test.address.startswith(starts)]
        found = {node for node in reach(namesakes, below.__getitem__) if node < draft.size}
        if found <= nodes:
            break
        nodes |= found
        closing = [draft.tests[node] for node in sorted(nodes)]
    return closing
