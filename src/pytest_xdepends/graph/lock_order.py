"""Making the serial order one in which every holder gets its locks.

Two holders *clash* if one starts while the other has what it needs, as when the steps of two scenarios on
one phone alternate. Their tests are then moved together, so that they take turns. Where that is not
enough, a search tries the other orders. If there is none, the later holder is refused.

For that search, running a test can only do harm if it opens a holder that stays open. So it runs all other
tests as soon as it can, and goes back only on which holder it opens next. No set of opened holders is tried
twice.

What stays true: an order with no clash is left as it is. If there is such an order, it is found, unless that
takes more than `MOST_STEPS`. The holders that are not refused can all be served in the serial order, which
scheduling/locks.py builds on.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from .declarations import Test
from .edges import WAITS, Edges, Partition, dependents
from .holders import with_lent_slots, without_overlaps
from .order import gathered
from .plan import ALONE, Holder, contended, demand, fixture_id, size, total_demand
from .problems import Problems
from .text import count

MOST_STEPS = 300_000  # looks at a test, beside a few for each test


class Clash(NamedTuple):
    """A holder that would start while others have the lock that it needs."""

    holder: int
    lock: str
    rivals: Sequence[int]  # the holders that have the lock
    intruder: int | None = None  # or a test in the middle of an `alone` holder


class Turns:
    """Reorders the tests so that the holders of each lock take turns."""

    def __init__(
        self,
        tests: Sequence[Test],
        edges: Edges,
        slots: Mapping[str, int],
        problems: Problems,
        *,
        strict_batches: bool,
    ) -> None:
        self._tests = tests
        self._edges = edges
        self._slots = slots
        self._problems = problems
        self._strict_batches = strict_batches
        self._holders: Sequence[Holder] = ()

    def take(self, holders: Sequence[Holder], serial: Sequence[int]) -> tuple[Sequence[int], list[Holder]]:
        """Return the new serial order, and the holders that it serves."""
        # Scenarios take turns among themselves first, since a fixture may merge several into one holder.
        fixtures = [holder for holder in holders if holder.fixtures]
        served = [holder for holder in holders if not holder.fixtures]
        serial, served = self._serve(served, serial)
        if fixtures:
            serial, served = self._serve(without_overlaps([*served, *fixtures]), serial)
        return serial, with_lent_slots(served, self._slots)

    def _serve(self, holders: Sequence[Holder], serial: Sequence[int]) -> tuple[Sequence[int], list[Holder]]:
        """Return an order in which these holders get their locks, and the holders that do.

        Each of the others is reported as an error.
        """
        self._holders = with_lent_slots(holders, self._slots)
        serial = self._gather(serial)
        if any(self._clashes(serial)):
            serial = order_without_clash(self._holders, self._edges, serial, self._slots) or serial
        refused = set()
        for clash in self._clashes(serial):
            refused.add(clash.holder)
            tests = [self._tests[test] for test in self._holders[clash.holder].tests]
            self._problems.add_unschedulable(tests, self._in_words(clash))
        return serial, [holder for number, holder in enumerate(holders) if number not in refused]

    def _gather(self, serial: Sequence[int]) -> Sequence[int]:
        """Move the tests of each holder that clashes together."""
        together: Partition[int] = Partition()
        moved: set[int] = set()
        while True:
            clashing: set[int] = set()
            for clash in self._clashes(serial):
                clashing.update([clash.holder, *clash.rivals])
            if clashing <= moved:
                return serial
            for holder in clashing - moved:
                together.merge_all(self._holders[holder].tests)
            moved |= clashing
            serial = gathered(self._edges, serial, together.find)

    def _clashes(self, serial: Sequence[int]) -> Iterator[Clash]:
        """Yield each holder that would not get its locks in a serial run in this order.

        Such a holder takes nothing.
        """
        position = {test: place for place, test in enumerate(serial)}
        places = [sorted(position[test] for test in holder.tests) for holder in self._holders]
        holding: list[tuple[int, int]] = []  # a heap: where each ends, and which it is
        taken: Counter[str] = Counter()
        by_start = sorted(range(len(places)), key=lambda one: (places[one][0], -places[one][-1]))
        for number in by_start:  # and of two that start together, the longer is first
            holder = self._holders[number]
            first, last = places[number][0], places[number][-1]
            while holding and holding[0][0] < first:
                _, ended = heappop(holding)
                taken.subtract(demand(self._holders[ended]))
            wanted = demand(holder)
            short = [lock for lock in wanted if taken[lock] + wanted[lock] > size(lock, self._slots)]
            if short:
                rivals = [other for _, other in holding if short[0] in demand(self._holders[other])]
                yield Clash(number, short[0], rivals)
            elif holder.alone and last - first >= len(holder.tests):
                gap = next(place for place, own in enumerate(places[number], first) if own != place)
                yield Clash(number, ALONE, rivals=(), intruder=serial[gap])
            else:
                taken.update(wanted)
                heappush(holding, (last, number))

    def _in_words(self, clash: Clash) -> str:
        """Return the error message for a clash."""
        holder, lock = self._holders[clash.holder], clash.lock
        name, slots = self._name(clash.holder), size(lock, self._slots)
        if clash.intruder is not None:
            return f"{name} runs alone, but {self._tests[clash.intruder].id} has to run in the middle of it"
        if demand(holder)[lock] > slots:
            return (
                f"{name} takes {holder.locks[lock]} slots of the lock {lock}, which has {slots}."
                f" Give it more with depends_locks = {lock}={holder.locks[lock]}."
            )
        rival = self._name(clash.rivals[0])
        if lock == ALONE:
            return f"{name} has to run in the middle of {rival}, but one of them runs alone"
        fix = "Remove what makes each wait for the other, or add slots."
        if self._strict_batches:
            fix += " --depends-schedule=batches makes each batch wait for the one before, so try without it."
        return (
            f"{name} has to run in the middle of {rival}, but both need the lock {lock}, which has"
            f" {count(slots, 'slot')}. {fix}"
        )

    def _name(self, number: int) -> str:
        """Return how a message names a holder."""
        holder = self._holders[number]
        first = self._tests[holder.tests[0]].id
        last = self._tests[holder.tests[-1]].id
        if holder.service:
            return f"the shared {fixture_id(holder.service)}"
        if holder.fixtures:
            return f"the fixture {holder.fixtures[0]} of {first}"
        if len(holder.tests) > 1:
            return f"the sequence from {first} to {last}"
        return first


def order_without_clash(
    holders: Sequence[Holder], edges: Edges, serial: Sequence[int], slots: Mapping[str, int]
) -> list[int] | None:
    """Return an order of the tests in which no holders clash, or None if none is found.

    Tests without a contended lock move only as far as they must.
    """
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
    """Make each of these tests wait for the one before it."""
    for before, test in pairwise(tests):
        edges[test] = [*edges[test], (before, WAITS)]


class _Search:
    """A depth-first search for an order with no clash."""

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
        """Return an order of all nodes, or None if there is none or the search gives up."""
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
        """Run every ready node that fits and leaves no holder open, until none is left."""
        before = -1
        while before < len(self._order) and self._steps_left > 0:
            before = len(self._order)
            for node in self._in_given_order():
                if self._fits(node) and all(len(holder.tests) == 1 for holder in self._opens(node)):
                    self._run(node)

    def _opens(self, node: int) -> list[Holder]:
        """Return the holders whose first test this node would be."""
        return [self._holders[one] for one in self._holders_of.get(node, ()) if not self._tests_run[one]]

    def _fits(self, node: int) -> bool:
        """Return whether a node can run now, with the slots that are free."""
        self._steps_left -= 1
        if self._alone is not None and node in self._place and self._alone not in self._holders_of[node]:
            return False
        wanted = total_demand(self._opens(node))
        return all(self._taken[lock] + slots <= size(lock, self._slots) for lock, slots in wanted.items())

    def _run(self, node: int) -> None:
        """Append a node to the order, and make its dependents ready."""
        self._order.append(node)
        self._ready.remove(node)
        self._count(node, 1)
        for other in self._below[node]:
            self._waiting[other] -= 1
            if not self._waiting[other]:
                self._ready.add(other)

    def _undo(self) -> None:
        """Take the last node off the order again."""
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
