"""Searching for a serial order in which every holder gets its locks.

Running a test can only do harm if it opens a holder that stays open. So the search runs all other tests as
soon as it can, and goes back only on which holder it opens next. The set of opened holders then decides all
that has run, and no such set is tried twice.

What stays true: if there is an order, it is found, unless that takes more than `MOST_STEPS`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from ..edges import WAITS, Edges
from ..graph import Partition, dependents
from ..lock_demands import contended, demand, size, total_demand
from ..plan import Holder
from .order import gathered

MOST_STEPS = 300_000  # looks at a test, beside a few for each test


def order_without_clash(
    holders: Sequence[Holder], edges: Edges, serial: Sequence[int], slots: Mapping[str, int]
) -> list[int] | None:
    """Return such an order, in which the tests without a contended lock move only as far as they must."""
    scarce = contended(holders, slots)
    holders = [holder for holder in holders if holder.alone or not scarce.isdisjoint(demand(holder))]
    edges = list(edges)
    place = {test: place for place, test in enumerate(serial)}
    for holder in holders:
        if holder.fixtures and holder.is_scenario:  # the scenarios that it has merged take turns already
            _chain(edges, sorted(holder.tests, key=place.__getitem__))
    found = _Search(holders, edges, serial, slots).find_order()
    if found is None:
        return None
    holding = {test for holder in holders for test in holder.tests}
    in_turn = [test for test in found if test in holding]
    _chain(edges, in_turn)
    unbroken: Partition[int] = Partition()
    for holder in holders:
        if holder.alone:
            unbroken.merge_all(holder.tests)
    order = gathered(edges, serial, unbroken.find)
    # That has left the tests of an unbroken holder in their given order.
    turns = iter(in_turn)
    return [next(turns) if test in holding else test for test in order]


def _chain(edges: Edges, tests: Sequence[int]) -> None:
    for before, test in pairwise(tests):
        edges[test] = [*edges[test], (before, WAITS)]


class _Search:
    def __init__(
        self, holders: Sequence[Holder], edges: Edges, serial: Sequence[int], slots: Mapping[str, int]
    ) -> None:
        self._holders = holders
        self._slots = slots
        self._place = {test: place for place, test in enumerate(serial)}
        self._holders_of: dict[int, list[int]] = defaultdict(list)
        for number, holder in enumerate(holders):
            for test in holder.tests:
                self._holders_of[test].append(number)
        self._below = dependents(edges)
        self._waiting = [len(own) for own in edges]
        self._ready = {node for node, own in enumerate(edges) if not own}
        self._order: list[int] = []  # the nodes that have run
        self._tests_run = [0] * len(holders)
        self._taken: Counter[str] = Counter()
        self._alone: int | None = None  # the open holder that runs alone
        self._steps_left = MOST_STEPS + 10 * len(edges)

    def find_order(self) -> list[int] | None:
        seen: set[frozenset[int]] = set()
        choices: list[tuple[int, list[int]]] = []  # how many nodes had run, and the tests yet to try there
        while self._steps_left > 0:
            self._run_harmless()
            if len(self._order) == len(self._waiting):
                return self._order
            opened = frozenset(number for number, run in enumerate(self._tests_run) if run)
            self._steps_left -= len(self._holders) // 10
            if opened not in seen:
                seen.add(opened)
                choices.append((len(self._order), list(filter(self._fits, self._in_given_order()[::-1]))))
            while choices and not choices[-1][1]:
                choices.pop()
            if not choices:
                break
            depth, tests = choices[-1]
            while len(self._order) > depth:
                self._undo()
            self._run(tests.pop())
        return None

    def _in_given_order(self) -> list[int]:
        return sorted(self._ready, key=lambda node: self._place.get(node, -1))

    def _run_harmless(self) -> None:
        before = -1
        while before < len(self._order) and self._steps_left > 0:
            before = len(self._order)
            for node in self._in_given_order():
                if self._fits(node) and all(len(holder.tests) == 1 for holder in self._opens(node)):
                    self._run(node)

    def _opens(self, node: int) -> list[Holder]:
        return [self._holders[one] for one in self._holders_of.get(node, ()) if not self._tests_run[one]]

    def _fits(self, node: int) -> bool:
        self._steps_left -= 1
        if self._alone is not None and node in self._place and self._alone not in self._holders_of[node]:
            return False
        wanted = total_demand(self._opens(node))
        return all(self._taken[lock] + slots <= size(lock, self._slots) for lock, slots in wanted.items())

    def _run(self, node: int) -> None:
        self._order.append(node)
        self._ready.remove(node)
        self._count(node, 1)
        for other in self._below[node]:
            self._waiting[other] -= 1
            if not self._waiting[other]:
                self._ready.add(other)

    def _undo(self) -> None:
        node = self._order.pop()
        self._ready.add(node)
        self._count(node, -1)
        for other in self._below[node]:
            self._waiting[other] += 1
            self._ready.discard(other)

    def _count(self, node: int, change: int) -> None:
        """Count a test as run, or as not run, and open or close its holders."""
        for number in self._holders_of.get(node, ()):
            holder = self._holders[number]
            was_open = 0 < self._tests_run[number] < len(holder.tests)
            self._tests_run[number] += change
            is_open = 0 < self._tests_run[number] < len(holder.tests)
            if is_open and not was_open:
                self._taken.update(demand(holder))
            elif was_open and not is_open:
                self._taken.subtract(demand(holder))
            if holder.alone:
                self._alone = number if is_open else None
