"""The locks' slots, and which holder has them. Serial and parallel runs share this.

A holder is *open* from when its first test is sent until its last has ended, or its service is down.

A holder that takes several slots would starve while others took each slot as it came free. So when it is
the next in the serial order for that lock, and ready, its slots are reserved.

A service has a *gate*, which is a lock with one slot: whoever passes it sets the service up, and the other
users would only sit and wait. Once the service is up or broken its gate is lifted.

What stays true: a holder has all its slots or none, and no slot has two holders.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count, islice

from ..lock_demands import ALONE, contended, demand, lent_lock, size
from ..plan import Plan
from .lock_waits import holders_by_test, solid_holders
from .states import require

Want = tuple[str, int]  # a lock, and a number of its slots
Slots = Mapping[str, Sequence[int]]  # by lock, counted from 0
BACKGROUND = -1  # in place of a test, at the gate of a service that is set up eagerly


def gate(service: str) -> str:
    return f"\0\0{service}"  # no lock that a user has named


class Locks:
    def __init__(
        self, plan: Plan, sizes: Mapping[str, int], may_reserve: Callable[[int], bool] = lambda test: False
    ) -> None:
        """`may_reserve` says whether slots should be reserved for a test."""
        self.alone: int | None = None  # the open holder that runs alone
        self._tests = plan.tests
        self._holders = plan.holders
        self._sizes = sizes
        self._may_reserve = may_reserve
        self._of = holders_by_test(plan)
        self._of_service = {holder.service: number for number, holder in enumerate(plan.holders)}
        self._solid = solid_holders(plan)
        self._demands = list(map(demand, plan.holders))
        self._contended = contended(plan.holders, sizes)
        self._unended = [len(holder.tests) for holder in plan.holders]
        self._open: dict[int, Slots] = {}
        self._used: Counter[str] = Counter()
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._at_gate: dict[str, int] = {}  # the test that has passed each gate
        self._lifted: set[str] = set()
        heavy = {lock for wanted in self._demands for lock, slots in wanted.items() if slots > 1}
        self._queues: dict[str, list[int]] = {lock: [] for lock in heavy}  # heaps of holders
        for holder in range(len(plan.holders)):
            self._enqueue(holder)

    # Questions

    def concern(self, test: int) -> bool:
        """Whether a test has anything to take or give back."""
        if test in self._of:
            return True
        shared = self._tests[test].shared
        if not shared:
            return False
        return any(gate(service) not in self._lifted for service in shared)

    def wants(self, test: int) -> Sequence[Want]:
        """What a test has yet to take."""
        if not self.concern(test):
            return ()
        wanted = Counter(gate(key) for key in self._tests[test].shared if gate(key) not in self._lifted)
        for holder in self._of.get(test, ()):
            if holder not in self._open:
                wanted.update(self._demands[holder])
        return list(wanted.items())

    def is_free(self, want: Want, test: int | None = None) -> bool:
        """Whether the slots are free for this test, or else for one that has no reservation."""
        lock, slots = want
        reserver = self._reserver(lock)
        if reserver is not None and self._holders[reserver].tests[0] != test:
            slots += self._demands[reserver][lock]
        return self._used[lock] + slots <= size(lock, self._sizes) or lock in self._lifted

    def used(self, lock: str) -> int:
        return self._used[lock]

    def size(self, lock: str) -> int:
        return size(lock, self._sizes)

    def held_by(self, test: int) -> list[str]:
        """The locks of a test's holders."""
        return [lock for holder in self._of.get(test, ()) for lock in self._holders[holder].locks]

    def contended_by(self, test: int) -> list[str]:
        return [lock for lock in self.held_by(test) if lock in self._contended]

    def admit(self, test: int) -> bool:
        return all(self.is_free(want, test) for want in self.wants(test))

    def reserved_for(self, lock: str) -> int | None:
        """The test for which slots of a lock are reserved."""
        reserver = self._reserver(lock)
        if reserver is None:
            return None
        return self._holders[reserver].tests[0]

    def _reserver(self, lock: str) -> int | None:
        """The holder for which slots of a lock are reserved."""
        queue = self._queues.get(lock)
        while queue:
            holder = queue[0]
            if holder in self._open or not self._unended[holder]:
                heappop(queue)
            elif self._demands[holder][lock] > 1 and self._may_reserve(self._holders[holder].tests[0]):
                return holder
            else:
                break
        return None

    def is_under_way(self, test: int) -> bool:
        """Whether a test belongs to a solid holder that has started."""
        return any(holder in self._open and holder in self._solid for holder in self._of.get(test, ()))

    def is_last_of_several(self, test: int) -> bool:
        """Whether a test ends a scenario, or the life of a wide fixture, that holds locks."""
        for number in self._of.get(test, ()):
            holder = self._holders[number]
            if not holder.service and len(holder.tests) > 1 and test == holder.tests[-1]:
                return True
        return False

    def slots(self, test: int) -> Slots:
        """The slots of a test that has been sent. A service's are its own, unless it has lent them."""
        slots: dict[str, Sequence[int]] = {}
        for holder in self._of.get(test, ()):
            if not self._holders[holder].service:
                slots.update(self._open[holder])
        for holder in self._of.get(test, ()):
            if service := self._holders[holder].service:
                for lock, own in self._open[holder].items():
                    if slots.pop(lent_lock(lock, service), None):
                        slots[lock] = own
        return slots

    def service_slots(self, service: str) -> Slots:
        if service not in self._of_service:
            return {}
        return self._open.get(self._of_service[service], {})

    # Taking. Each returns the tests of the holders that it has opened.

    def take(self, test: int) -> list[int]:
        for service in self._tests[test].shared:
            self._pass_gate(service, test)
        return self._open_all(self._of.get(test, ()))

    def take_for_service(self, service: str) -> list[int]:
        self._pass_gate(service, BACKGROUND)
        if service in self._of_service:
            return self._open_all([self._of_service[service]])
        return []

    def admit_service(self, service: str) -> bool:
        """Whether a service could start in the background now."""
        if not self.is_free((gate(service), 1)):
            return False
        holder = self._of_service.get(service)
        if holder is None or holder in self._open:
            return True
        if not self._unended[holder]:
            return False
        first = self._holders[holder].tests[0]
        return all(self.is_free(want, first) for want in self._demands[holder].items())

    def _pass_gate(self, service: str, test: int) -> None:
        if gate(service) not in self._lifted:
            self._at_gate[gate(service)] = test
            self._used[gate(service)] += 1

    def _open_all(self, holders: Iterable[int]) -> list[int]:
        tests: list[int] = []
        for holder in holders:
            if holder in self._open:
                continue
            own = self._holders[holder]
            self._used.update(self._demands[holder])
            self._open[holder] = {lock: self._lowest_free(lock, slots) for lock, slots in own.locks.items()}
            if own.alone:
                self.alone = holder
            tests += own.tests
        return tests

    def _lowest_free(self, lock: str, number: int) -> list[int]:
        taken = self._taken[lock]
        slots = list(islice((slot for slot in count() if slot not in taken), number))
        taken.update(slots)
        return slots

    # Giving back. Each returns the locks that it has freed.

    def leave_gates(self, test: int) -> list[str]:
        """A test has left its worker, whether or not it has set its services up."""
        services = self._tests[test].shared
        return [lock for service in services for lock in self.leave_gate(service, test)]

    def leave_gate(self, service: str, test: int) -> list[str]:
        if self._at_gate.get(gate(service)) != test:
            return []
        del self._at_gate[gate(service)]
        self._used[gate(service)] -= 1
        return [gate(service)]

    def lift(self, service: str) -> None:
        self._lifted.add(gate(service))

    def ended(self, test: int) -> list[str]:
        freed: list[str] = []
        for holder in self._of.get(test, ()):
            self._unended[holder] -= 1
            if not (self._unended[holder] or self._holders[holder].service):
                freed += self._close(holder)
        return freed

    def services_done_with(self, test: int) -> Iterator[str]:
        """After `ended`: the services that should go down now, since they have no user left."""
        for holder in self._of.get(test, ()):
            if holder in self._open and not self._unended[holder]:
                yield self._holders[holder].service

    def service_down(self, service: str) -> list[str]:
        holder = self._of_service.get(service)
        if holder is None or self._unended[holder]:
            return []
        return self._close(holder)

    def give_up(self, tests: Iterable[int]) -> list[str]:
        """These tests have lost their worker. The solid holders among theirs will have to ask again."""
        freed: list[str] = []
        theirs = {holder for test in tests for holder in self._of.get(test, ())}
        for holder in sorted(theirs & self._solid):
            if holder in self._open:
                freed += self._close(holder)
                self._enqueue(holder)
        return freed

    def _close(self, holder: int) -> list[str]:
        if holder not in self._open:
            return []
        for lock, slots in self._open.pop(holder).items():
            self._taken[lock].difference_update(slots)
        self._used.subtract(self._demands[holder])
        if holder == self.alone:
            self.alone = None
        return list(self._demands[holder])

    def _enqueue(self, holder: int) -> None:
        for lock in self._queues.keys() & self._demands[holder].keys():
            heappush(self._queues[lock], holder)

    def check(self, sent: Iterable[int]) -> None:
        for test in sent:
            require(self._open.keys() >= set(self._of.get(test, ())), "a sent test has its slots")
        had = [(lock, slot) for own in self._open.values() for lock, slots in own.items() for slot in slots]
        taken = [(lock, slot) for lock, slots in self._taken.items() for slot in slots]
        require(sorted(had) == sorted(taken), "each taken slot has one holder")
        require(all(slot < self._sizes.get(lock, 1) for lock, slot in taken), "a lock has no further slots")
        require(self._used[ALONE] <= size(ALONE, {}), "no scenario is under way beside an alone holder")
