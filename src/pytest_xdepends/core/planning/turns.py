"""Making the serial order one in which every holder gets its locks.

Two holders *clash* if one starts while the other has what it needs, as when the steps of two scenarios on
one phone alternate. Their tests are then moved together, so that they take turns. Where that is not
enough, a search tries the other orders. If there is none, the later holder is refused.

What stays true: an order with no clash is left as it is, and the holders that are not refused can all be
served in the serial order. scheduling/lock_waits.py builds on that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from ..declarations import Test
from ..edges import Edges
from ..graph import Partition
from ..lock_demands import ALONE, demand, size
from ..plan import Holder, fixture_id
from ..text import count
from .holders import with_lent_slots, without_overlaps
from .lock_order import order_without_clash
from .order import gathered
from .problems import Problems


class Clash(NamedTuple):
    holder: int
    lock: str
    rivals: Sequence[int]  # the holders that have the lock
    intruder: int | None = None  # or a test in the middle of an `alone` holder


class Turns:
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
        """Go through a serial run. A holder that clashes takes nothing."""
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
        cure = "Remove what makes each wait for the other, or add slots."
        if self._strict_batches:
            cure += " --depends-schedule=batches makes each batch wait for the one before, so try without it."
        return (
            f"{name} has to run in the middle of {rival}, but both need the lock {lock}, which has"
            f" {count(slots, 'slot')}. {cure}"
        )

    def _name(self, number: int) -> str:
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
