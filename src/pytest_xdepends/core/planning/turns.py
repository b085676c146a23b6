"""Making the serial order one in which every holder gets its locks.

Two holders *clash* if one starts while the other has what it needs, as when the steps of two scenarios on
one phone alternate. Their tests are then moved together, so that they take turns. Where the edges forbid
that, no schedule can serve both, and the later one is refused.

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
from .holders import without_overlaps
from .order import gathered
from .problems import Problems


class Clash(NamedTuple):
    holder: int
    lock: str
    rivals: Sequence[int]  # the holders that have the lock
    intruder: int | None = None  # or a test in the middle of an `alone` holder


def take_turns(
    tests: Sequence[Test],
    holders: Sequence[Holder],
    edges: Edges,
    serial: Sequence[int],
    *,
    slots: Mapping[str, int],
    problems: Problems,
) -> tuple[Sequence[int], list[Holder]]:
    """Returns the new serial order, and the holders that it serves."""
    # Scenarios take turns among themselves first, since a fixture may merge several into one holder.
    turns = _Turns(tests, [holder for holder in holders if not holder.fixtures], slots)
    serial = turns.order(edges, serial)
    served = turns.refuse_clashes(serial, problems)
    if fixtures := [holder for holder in holders if holder.fixtures]:
        turns = _Turns(tests, without_overlaps([*served, *fixtures]), slots)
        serial = turns.order(edges, serial)
        served = turns.refuse_clashes(serial, problems)
    return serial, served


class _Turns:
    def __init__(self, tests: Sequence[Test], holders: Sequence[Holder], slots: Mapping[str, int]) -> None:
        self._tests = tests
        self._holders = holders
        self._slots = slots

    def order(self, edges: Edges, serial: Sequence[int]) -> Sequence[int]:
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
            serial = gathered(edges, serial, together.find)

    def refuse_clashes(self, serial: Sequence[int], problems: Problems) -> list[Holder]:
        """Returns the holders that are left."""
        refused = set()
        for clash in self._clashes(serial):
            refused.add(clash.holder)
            tests = [self._tests[test] for test in self._holders[clash.holder].tests]
            problems.add_unschedulable(tests, self._in_words(clash))
        return [holder for number, holder in enumerate(self._holders) if number not in refused]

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
        return (
            f"{name} has to run in the middle of {rival}, but both need the lock {lock}, which has"
            f" {count(slots, 'slot')}. Remove what makes each wait for the other, or add slots."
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
