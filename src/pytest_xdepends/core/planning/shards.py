"""Splitting a run into self-contained shards. Only ids, edges and weights decide, never the order.

First each prerequisite is merged with its dependents into a *cluster*, from the last batch up. One that
would make its cluster more than one shard's share stays out of all clusters: it is *common*, and every
shard that needs it runs it. Then the clusters go to the lightest shard, the heaviest first, each with
all that it needs. If it costs little balance, the clusters of a file go together, so that its fixtures are
set up once.

What stays true: every test is in some shard, and a shard has what its tests require, what they are tied or
grouped with, their cleanups, and those cleanups' setups. Weights are whole numbers, so sums are exact in any
order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush, heappushpop
from itertools import pairwise

from ..edges import REQUIRES
from ..graph import Partition, dependents, prerequisites, reach, setups_of
from .draft import Draft

UNEVEN = 1.1  # times the load of the heaviest shard, which is what whole files may cost


def split(
    draft: Draft, batch: Sequence[int], ties: Sequence[Sequence[int]], weights: Sequence[int], shards: int
) -> list[list[int]]:
    """The tests of each shard that has any."""
    size = draft.size
    needs = prerequisites(draft.edges, REQUIRES)
    cleanups = _bind_cleanups(draft, needs)
    clustering = _Clustering(draft, ties, weights, share=sum(weights) / shards, cleanups=cleanups)
    clusters = clustering.clusters(batch)
    clustered = {test for tests in clusters for test in tests}
    for tied in ties:
        # A common test takes along what may have left state for it, and the tie's own shard has it all.
        in_order = sorted(tied, key=lambda test: (batch[test], draft.tests[test].id))
        for earlier, test in pairwise(in_order):
            needs[test].append(earlier)
        for test in clustered.intersection(tied):
            needs[test].append(in_order[-1])

    dealer = _Dealer(draft, needs, weights, min(shards, len(clusters)))
    contents = dealer.one_by_one(clusters)
    limit = UNEVEN * max(map(dealer.load, contents), default=0)
    by_file = dealer.by_file(clusters, limit)
    if all(nodes and dealer.load(nodes) <= limit for nodes in by_file):
        contents = by_file
    return [sorted(node for node in nodes if node < size) for nodes in contents if nodes]


class _Dealer:
    """Deals clusters out. Each shard is a set of nodes, with all that its clusters need."""

    def __init__(self, draft: Draft, needs: list[list[int]], weights: Sequence[int], shards: int) -> None:
        self._tests = draft.tests
        self._needs = needs
        self._weights = weights
        self._shards = shards

    def load(self, nodes: Iterable[int]) -> int:
        return sum(self._weights[node] for node in nodes if node < len(self._weights))

    def _heaviest_first(self, tests: list[int]) -> tuple[int, str]:
        return -self.load(tests), self._first_id(tests)

    def _first_id(self, tests: list[int]) -> str:
        return min(self._tests[test].id for test in tests)

    def one_by_one(self, clusters: list[list[int]]) -> list[set[int]]:
        contents: list[set[int]] = [set() for _ in range(self._shards)]
        loads = [(0, shard) for shard in range(self._shards)]
        dealt: set[int] = set()
        for tests in sorted(clusters, key=self._heaviest_first):
            if dealt.issuperset(tests):  # another cluster has brought it along, as a setup of its cleanup
                continue
            load, shard = heappop(loads)
            new = _missing(tests, self._needs, contents[shard])
            contents[shard].update(new)
            dealt.update(new)
            heappush(loads, (load + self.load(new), shard))
        return contents

    def by_file(self, clusters: list[list[int]], limit: float) -> list[set[int]]:
        """A file that would take its shard past the limit fills it evenly, and goes on in another."""
        files: dict[str, list[list[int]]] = defaultdict(list)
        for tests in sorted(clusters, key=self._first_id):
            files[self._first_id(tests).partition("::")[0]].append(tests)
        whole = {file: [test for tests in own for test in tests] for file, own in files.items()}
        contents: list[set[int]] = [set() for _ in range(self._shards)]
        loads = [(0, shard) for shard in range(self._shards)]
        for file in sorted(files, key=lambda file: self._heaviest_first(whole[file])):
            load, shard = heappop(loads)
            pieces = files[file]
            if load + self.load(_missing(whole[file], self._needs, contents[shard])) <= limit:
                pieces = [whole[file]]
            for tests in pieces:
                new = _missing(tests, self._needs, contents[shard])
                if len(pieces) > 1 and load + self.load(new) > limit / UNEVEN:
                    load, shard = heappushpop(loads, (load, shard))
                    new = _missing(tests, self._needs, contents[shard])
                contents[shard].update(new)
                load += self.load(new)
            heappush(loads, (load, shard))
        return contents


def _missing(tests: list[int], needs: list[list[int]], present: set[int]) -> set[int]:
    """What a shard with the `present` nodes lacks of these tests and their needs."""

    def lacking(node: int) -> list[int]:
        return [other for other in needs[node] if other not in present]

    return reach(tests, lacking).keys() - present


def _bind_cleanups(draft: Draft, needs: list[list[int]]) -> set[int]:
    """Make cleanups and their setups need each other. Returns the cleanups with a setup in the run."""
    cleanups = set()
    for test in range(draft.size):
        for setup in setups_of(draft.edges, lambda node: node < draft.size, [test]):
            needs[setup].append(test)
            needs[test].append(setup)
            cleanups.add(test)
    return cleanups


class _Clustering:
    def __init__(
        self,
        draft: Draft,
        ties: Sequence[Sequence[int]],
        weights: Sequence[int],
        *,
        share: float,
        cleanups: set[int],
    ) -> None:
        self._draft = draft
        self._share = share
        self._cleanups = cleanups  # these go wherever their setups go
        self._below = dependents(draft.edges, REQUIRES)
        self._tie_of = {test: number for number, tests in enumerate(ties) for test in tests}
        self._anchors: dict[int, int] = {}  # by tie: a test of it that is in a cluster
        self._sets: Partition[int] = Partition()
        self._weight = dict(enumerate(weights))  # by the root of each cluster
        self._common: set[int] = set()
        # The tests of a group have the same dependents. What the first of them joined stands for those
        # from then on, which keeps the cost linear. None says that it is common.
        self._joined: dict[tuple[int, ...], set[int] | None] = {}

    def clusters(self, batch: Sequence[int]) -> list[list[int]]:
        tests = [test for test in range(self._draft.size) if test not in self._cleanups]
        for test in sorted(tests, key=lambda test: (-batch[test], self._draft.tests[test].id)):
            self._place(test)
        clusters: dict[int, list[int]] = defaultdict(list)
        for test in tests:
            if test not in self._common:
                clusters[self._sets.find(test)].append(test)
        return list(clusters.values())

    def _place(self, test: int) -> None:
        key, sets, weight = tuple(self._below[test]), self._sets, self._weight
        roots = self._clusters_below(test, key)
        if roots is None:
            self._joined[key] = None
            self._common.add(test)
            return
        self._joined[key] = {test} if roots else set()
        if test in self._tie_of:
            roots.add(self._anchors.setdefault(self._tie_of[test], test))
        for root in roots:
            one, other = sets.find(test), sets.find(root)
            if one != other:
                weight[sets.merge(one, other)] = weight[one] + weight[other]

    def _clusters_below(self, test: int, key: tuple[int, ...]) -> set[int] | None:
        """The roots of the clusters of a test's dependents, or None if the test has to be common."""
        if key in self._joined:
            users = self._joined[key]
            if users is None:
                return None
        else:
            users = self._tests_below(test)
            if not self._common.isdisjoint(users):
                return None
        roots = {self._sets.find(user) for user in users}
        if len(roots) > 1 and sum(self._weight[root] for root in roots) >= self._share:
            return None
        return roots

    def _tests_below(self, test: int) -> set[int]:
        size = self._draft.size

        def through_joins(node: int) -> list[int]:
            if node < size:
                return []
            return self._below[node]

        found = reach(self._below[test], through_joins)
        return {node for node in found if node < size} - self._cleanups
