"""Splitting a run into self-contained shards. Only ids, edges and weights decide, never the order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import pairwise

from ..graph import CLEANS_UP, ON, Partition, batches, dependents, prerequisites, reach, tests_behind
from .draft import Draft


def split(
    draft: Draft, order: Sequence[int], ties: Sequence[Sequence[int]], weights: Sequence[int], shards: int
) -> list[list[int]]:
    """The tests of each shard that has any. Weights are whole numbers, so sums are exact in any order."""
    size, edges = draft.size, draft.edges
    needs = prerequisites(edges, (ON,))
    followers = set()
    for test in range(size):
        named = [other for other, kind in edges[test] if kind == CLEANS_UP]
        for setup in tests_behind(edges, lambda node: node < size, named) if named else ():
            needs[setup].append(test)  # a cleanup goes wherever its setup goes
            needs[test].append(setup)  # and may read the values of all its setups
            followers.add(test)
    batch = batches(edges, size, order)
    clusters = _clusters(draft, batch, ties, weights, sum(weights) / shards, followers)
    clustered = {test for tests in clusters for test in tests}
    for tied in ties:
        # A shared test takes along what may have left state for it, and the set's own shard has it all.
        in_order = sorted(tied, key=lambda test: (batch[test], draft.tests[test].id))
        for earlier, test in pairwise(in_order):
            needs[test].append(earlier)
        for test in clustered.intersection(tied):
            needs[test].append(in_order[-1])

    def heaviest_first(tests: list[int]) -> tuple[int, str]:
        return -sum(weights[test] for test in tests), min(draft.tests[test].id for test in tests)

    held: list[set[int]] = [set() for _ in range(min(shards, len(clusters)))]
    loads = [(0, shard) for shard in range(len(held))]
    for tests in sorted(clusters, key=heaviest_first):
        load, shard = heappop(loads)
        nodes = held[shard]
        new = reach(tests, lambda node: [other for other in needs[node] if other not in nodes]).keys() - nodes  # noqa: B023
        nodes.update(new)
        heappush(loads, (load + sum(weights[node] for node in new if node < size), shard))
    return [sorted(node for node in nodes if node < size) for nodes in held]


def _clusters(
    draft: Draft,
    batch: Sequence[int],
    ties: Sequence[Sequence[int]],
    weights: Sequence[int],
    fair_share: float,
    followers: set[int],
) -> list[list[int]]:
    """Merge each prerequisite with its dependents, from the last batch up.

    A prerequisite that would make its cluster more than one shard's share stays out of all
    clusters. It is shared: every shard that needs it runs it.
    """
    size = draft.size
    below = dependents(draft.edges, (ON,))
    tie_of = {test: number for number, tests in enumerate(ties) for test in tests}
    anchors: dict[int, int] = {}
    sets: Partition[int] = Partition()
    weight = dict(enumerate(weights))
    shared: set[int] = set()

    def merge(node: int, others: set[int]) -> None:
        for other in others:
            one, other = sets.find(node), sets.find(other)
            if one != other:
                weight[sets.merge(one, other)] = weight[one] + weight[other]

    def tests_below(node: int) -> list[int]:
        found = reach(below[node], lambda other: below[other] if other >= size else ())
        return [other for other in found if other < size and other not in followers]

    # The tests of a group have the same dependents. What the first one joined (None: it is shared)
    # stands for them from then on, which keeps the cost linear.
    joined: dict[tuple[int, ...], set[int] | None] = {}
    for node in sorted(range(size), key=lambda test: (-batch[test], draft.tests[test].id)):
        if node in followers:
            continue
        key = tuple(below[node])
        if key not in joined:
            users = tests_below(node)
            joined[key] = set(users) if shared.isdisjoint(users) else None
        known = joined[key]
        roots = {sets.find(other) for other in known or ()}
        if known is None or (len(roots) > 1 and sum(weight[root] for root in roots) >= fair_share):
            joined[key] = None
            shared.add(node)
            continue
        joined[key] = {node} if roots else set()
        if node in tie_of:
            roots.add(anchors.setdefault(tie_of[node], node))
        merge(node, roots)
    clusters: dict[int, list[int]] = defaultdict(list)
    for test in range(size):
        if test not in shared and test not in followers:
            clusters[sets.find(test)].append(test)
    return list(clusters.values())
