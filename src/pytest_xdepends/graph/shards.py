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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from heapq import heappop, heappush, heappushpop
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

from .declarations import Test
from .draft import Draft
from .edges import REQUIRES, Partition, dependents, prerequisites, reach, setups_of
from .estimates import estimate
from .plan import Shard
from .planner import Graph, Planner
from .text import count, some

LOPSIDED = 1.3  # times the load that the heaviest shard would have without its last tests
MOST_LAST_TESTS = 8  # tests
MOST_LAST_BATCHES = 3
UNEVEN = 1.1  # times the load of the heaviest shard, which is what whole files may cost


class ChosenShard(NamedTuple):
    """The tests of this run's shard."""

    tests: list[Test]
    shard: Shard
    last_tests: list[Test]  # tests that need so much that they make the split uneven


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
    last_tests = _lopsiding_tests(graph, together, weights, total, parts)
    contents = [sorted((draft.tests[test].id, weights[test]) for test in part) for part in parts]
    digest = crc32(repr(contents).encode("utf-8", "surrogatepass"))
    return ChosenShard([draft.tests[test] for test in own], Shard(which, total, f"{digest:08x}"), last_tests)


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


def _lopsiding_tests(
    graph: Graph, together: list[list[int]], weights: list[int], total: int, parts: list[list[int]]
) -> list[Test]:
    """Return the few last tests that need so much of the suite that the split is uneven."""
    draft, batch = graph.draft, graph.batch

    def load(tests: Iterable[int]) -> int:
        return sum(weights[test] for test in tests)

    heaviest = max(parts, key=load, default=[])
    if load(heaviest) * total < LOPSIDED * sum(weights):
        return []
    plain = {number for number, test in enumerate(draft.tests) if not test.is_cleanup}
    depths = sorted({batch[test] for test in plain.intersection(heaviest)}, reverse=True)
    for depth in depths[:-1][:MOST_LAST_BATCHES]:
        last_tests = _with_namesakes({test for test in plain if batch[test] >= depth}, draft)
        if len(last_tests) > MOST_LAST_TESTS:
            break
        rest = copy(draft)
        rest.edges = [[] if node in last_tests else own for node, own in enumerate(draft.edges)]
        lighter = [0 if test in last_tests else weight for test, weight in enumerate(weights)]
        ties = [[test for test in tests if test not in last_tests] for tests in together]
        loads = [load(set(part) - last_tests) for part in split(rest, batch, ties, lighter, total)]
        # Fewer tests help a little in any case, so that much does not count.
        if LOPSIDED * max(loads) <= load(heaviest) - load(last_tests):
            return [draft.tests[test] for test in sorted(last_tests)]
    return []


def _with_namesakes(last_tests: set[int], draft: Draft) -> set[int]:
    """Add the tests whose ids start like these, and all that needs them.

    `--deselect` drops those too.
    """
    below = dependents(draft.edges, REQUIRES)
    while len(last_tests) <= MOST_LAST_TESTS:
        starts = tuple(draft.tests[test].bare for test in last_tests)
        namesakes = [node for node, test in enumerate(draft.tests) if test.address.startswith(starts)]
        found = {node for node in reach(namesakes, below.__getitem__) if node < draft.size}
        if found <= last_tests:
            break
        last_tests = last_tests | found
    return last_tests


def shard_notes(chosen: ChosenShard, total: int) -> Iterator[str]:
    """Yield the lines that tell the user of this shard, with advice if the split is uneven."""
    if chosen.tests:
        share = f"has {len(chosen.tests)} of {count(total, 'test')}"
    else:
        share = "is empty"
    yield f"xdepends: shard {chosen.shard.which}/{chosen.shard.total} {share}"
    last_tests = sorted({test.bare for test in chosen.last_tests})
    if last_tests:
        need, them = ("needs", "it") if len(last_tests) == 1 else ("need", "them")
        deselect = " ".join(f"--deselect={test}" for test in last_tests)
        last_job = f"pytest {' '.join(last_tests)} --depends-resume=records"
        yield f"xdepends: the shards are uneven, because {some(last_tests)} {need} so much of the suite."
        yield f"  Leave {them} out of every shard: {deselect} --depends-save=records/K.json"
        yield f"  Then resume from their records in a last job: {last_job}"


def split(
    draft: Draft, batch: Sequence[int], ties: Sequence[Sequence[int]], weights: Sequence[int], shards: int
) -> list[list[int]]:
    """Return the tests of each shard that has any."""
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

    distributor = _Distributor(draft, needs, weights, min(shards, len(clusters)))
    contents = distributor.one_by_one(clusters)
    limit = UNEVEN * max(map(distributor.load, contents), default=0)
    by_file = distributor.by_file(clusters, limit)
    if all(nodes and distributor.load(nodes) <= limit for nodes in by_file):
        contents = by_file
    return [sorted(node for node in nodes if node < size) for nodes in contents if nodes]


class _Distributor:
    """Distributes clusters to shards. Each shard is a set of nodes, with all that its clusters need."""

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
        """Return the tests of each shard. Each cluster, heaviest first, goes to the lightest shard."""
        contents: list[set[int]] = [set() for _ in range(self._shards)]
        loads = [(0, shard) for shard in range(self._shards)]
        distributed: set[int] = set()
        for tests in sorted(clusters, key=self._heaviest_first):
            # Another cluster may have brought it along, as a setup of its cleanup.
            if distributed.issuperset(tests):
                continue
            load, shard = heappop(loads)
            new = _missing(tests, self._needs, contents[shard])
            contents[shard].update(new)
            distributed.update(new)
            heappush(loads, (load + self.load(new), shard))
        return contents

    def by_file(self, clusters: list[list[int]], limit: float) -> list[set[int]]:
        """Distribute the clusters file by file.

        A file that would take its shard past the limit fills it evenly, and goes on in another.
        """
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
    """Return what a shard with the `present` nodes lacks of these tests and their needs."""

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
    """Merges each prerequisite with its dependents, as far as one shard can hold them."""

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
        """Return the sets of tests that go to a shard together. `batch` is by test."""
        tests = [test for test in range(self._draft.size) if test not in self._cleanups]
        for test in sorted(tests, key=lambda test: (-batch[test], self._draft.tests[test].id)):
            self._place(test)
        clusters: dict[int, list[int]] = defaultdict(list)
        for test in tests:
            if test not in self._common:
                clusters[self._sets.find(test)].append(test)
        return list(clusters.values())

    def _place(self, test: int) -> None:
        """Put a test into one cluster with its dependents, or mark it as common to several."""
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
        """Return the roots of the clusters of a test's dependents, or None if the test has to be common."""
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
        """Return the tests that wait for this one directly or through joins, without cleanups."""
        size = self._draft.size

        def through_joins(node: int) -> list[int]:
            if node < size:
                return []
            return self._below[node]

        found = reach(self._below[test], through_joins)
        return {node for node in found if node < size} - self._cleanups
