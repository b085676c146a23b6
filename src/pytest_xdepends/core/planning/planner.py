"""From a selection to a plan: the graph, its problems, ties, the shard and the serial order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..barriers import add_batches
from ..declarations import Options, Test, containers
from ..estimates import estimate
from ..graph import ON, CyclicError, Edges, batches, prerequisites, reach, topological
from ..plan import Join, Tie
from . import shards
from .cycles import find_knots
from .draft import Draft, Stages
from .order import Path, serial_order, with_ties
from .problems import Problems
from .selection import Selection
from .ties import FIXTURE, FindState, find_ties


class Layout(NamedTuple):
    """The graph of the run, numbered in serial order."""

    tests: list[Test]
    batch: list[int]
    stage: list[str]
    joins: list[Join]
    edges: Edges
    ties: list[Tie]
    absent: list[Test]  # those that block something


class Planner:
    def __init__(self, selection: Selection, options: Options, stages: Stages, find_state: FindState) -> None:
        self._selection = selection
        self._options = options
        self._stages = stages
        self._find_state = find_state

    def tied_sets(self, tests: list[Test]) -> list[list[Test]]:
        _, _, ties = self._draft(tests, None)
        return [[tests[test] for test in tied] for tied, _ in ties]

    def lay_out(
        self,
        tests: list[Test],
        problems: Problems,
        may_move: Callable[[Test], bool],
        durations: Mapping[str, float],
    ) -> Layout:
        """`may_move` says whether a test may be moved to keep its file or class together."""
        options = self._options
        for test in tests:
            problems.check(test)
        draft, order, ties = self._draft(tests, problems)
        if options.shard:
            which, total = options.shard
            weights = [round(seconds * 1000) for seconds in estimate([test.id for test in tests], durations)]
            parts = shards.split(draft, order, [tied for tied, _ in ties], weights, total)
            tests = [tests[test] for test in parts[which - 1]] if which <= len(parts) else []
            draft, order, ties = self._draft(tests, None)
        size, edges = draft.size, draft.edges
        batch = batches(edges, size, order)[:size]
        serial = list(range(size))
        if (
            options.strict_batches
            or [node for node in order if node < size] != serial
            or any(tied[-1] - tied[0] >= len(tied) for tied, _ in ties)
        ):
            paths = with_ties(_paths(tests, may_move), [tied for tied, _ in ties])
            serial = serial_order(add_batches(edges, batch) if options.strict_batches else edges, paths)
            number = list(range(len(edges)))
            for new, old in enumerate(serial):
                number[old] = new
            edges = [[(number[other], kind) for other, kind in own] for own in edges]
            edges[:size] = [edges[old] for old in serial]
            ties = sorted((sorted(number[test] for test in tied), reasons) for tied, reasons in ties)
        layout = Layout(
            [tests[old] for old in serial],
            [batch[old] for old in serial],
            [draft.stage[old] for old in serial],
            draft.joins,
            edges,
            [],
            _blocking(draft),
        )
        return layout._replace(ties=self._with_holding(layout, ties))

    def _draft(
        self, tests: list[Test], problems: Problems | None
    ) -> tuple[Draft, list[int], list[tuple[list[int], list[str]]]]:
        draft = Draft(tests, self._selection)
        draft.add_stages(self._stages)
        draft.add_cleanups()
        try:
            order = topological(draft.edges)
        except CyclicError:
            _cut_cycles(draft, problems)
            order = topological(draft.edges)
        linker = self._selection.linker
        return draft, order, find_ties(draft, order, linker, self._options.same_worker, self._find_state)

    def _with_holding(self, layout: Layout, ties: list[tuple[list[int], list[str]]]) -> list[Tie]:
        """Waiting out a whole stage or batch is worth it only for a fixture that a serial run keeps."""
        if not ties:
            return []
        moves = [0, *accumulate(one.place.file != other.place.file for one, other in pairwise(layout.tests))]
        result = []
        for tied, reasons in ties:
            crosses = len({layout.stage[test] for test in tied} - {""}) > 1 or (
                self._options.strict_batches and len({layout.batch[test] for test in tied}) > 1
            )
            kept = moves[tied[0]] == moves[tied[-1]] and any(reason.startswith(FIXTURE) for reason in reasons)
            result.append(Tie(tied, reasons, holds=kept or not crosses))
        return result


def _blocking(draft: Draft) -> list[Test]:
    if not any(join.cause for join in draft.joins):
        return []
    needed = reach(range(draft.size), prerequisites(draft.edges, (ON,)).__getitem__)
    absent = [
        draft.nodes[node] for node in needed if node >= draft.size and draft.joins[node - draft.size].cause
    ]
    return [node for node in absent if isinstance(node, Test)]


def _cut_cycles(draft: Draft, problems: Problems | None) -> None:
    """Report each cycle, and cut it so that the rest can be planned. Its tests will be blocked."""
    for knot in find_knots(draft.edges, draft.size):
        if problems:
            problems.add_knot(knot, draft)
        inside = set(knot.nodes)
        for node in knot.nodes:
            # A join keeps its tests, which other dependents still have to wait for.
            draft.edges[node] = [
                (other, kind)
                for other, kind in draft.edges[node]
                if other not in inside or other < draft.size <= node
            ]


def _paths(tests: Sequence[Test], may_move: Callable[[Test], bool]) -> list[Path]:
    """Each unbroken stretch of a folder, file or class is a unit: what was apart stays apart."""
    paths: list[Path] = []
    place, path = "", list[tuple[str, int]]()
    shared: tuple[Hashable, ...] = ()
    for index, test in enumerate(tests):
        if not may_move(test):
            paths.append(())
            continue
        if test.place.address != place:
            place = test.place.address
            before = dict(path)
            path = [(address, before.get(address, index)) for address in reversed(containers(place))]
            shared = tuple(path)
        paths.append(shared)
    return paths
