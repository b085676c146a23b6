"""The locks' slots, and which holder has them. Serial and parallel runs share this.

A holder is *open* from when its first test is sent until its last has ended, or its service is down.

A holder that takes several slots would starve while others took each slot as it came free. So when it is
the next in the serial order for that lock, and ready, its slots are reserved.

A service has a *gate*, which is a lock with one slot: whoever passes it sets the service up, and the other
users would only sit and wait. Once the service is up or broken its gate is lifted.

**No set of holders can deadlock.** A holder keeps its locks while it waits for its next test, and that test
may wait for one that needs them. Planning has made sure that the serial order serves every holder (see
graph/lock_order.py). So the only danger is a holder that starts ahead of its turn, and there are two kinds:

- A *contiguous* holder is an unbroken stretch of the serial order, on one worker, that needs no further lock
  on the way. Its first test waits for the prerequisites of all. Then it runs like one long test, and may
  start whenever its locks are free. If its worker dies, it gives them back and asks again.
- Any other holder waits until the earlier holders that contend with it have had their turn: until the
  contiguous ones have ended, and the others have started.

Now suppose that nothing runs. No contiguous holder is under way, or it could go on. Every other one that is
under way, and contends with the first unsent test, has started before that test in the serial order, and so
holds its locks at that test in a serial run too. So that test can start.

What stays true: a holder has all its slots or none, and no slot has two holders.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count, groupby, islice, pairwise

from ..graph.edges import WAITS, Edges, add_join, reach, topological
from ..graph.plan import ALONE, Holder, Plan, contended, demand, lent_lock, size
from .workers import require

Want = tuple[str, int]  # a lock, and a number of its slots
Slots = Mapping[str, Sequence[int]]  # by lock, counted from 0
BACKGROUND = -1  # in place of a test, at the gate of a service that is set up eagerly


def holders_by_test(plan: Plan) -> dict[int, list[int]]:
    """Return the numbers of the holders that each test belongs to."""
    found: dict[int, list[int]] = defaultdict(list)
    for number, holder in enumerate(plan.holders):
        for test in holder.tests:
            found[test].append(number)
    return dict(found)


def contiguous_holders(plan: Plan) -> set[int]:
    """Return the holders whose tests run in a row on one worker, and need no further locks."""
    of_test = holders_by_test(plan)
    unit_of = {test: unit.tests[0] for unit in plan.units for test in unit.tests}

    def is_contiguous(holder: Holder) -> bool:
        first, last = holder.tests[0], holder.tests[-1]
        if holder.service or last - first >= len(holder.tests):
            return False
        at_first = set(of_test[first])
        for test in holder.tests:
            is_on_one_worker = unit_of.get(test, test) == unit_of.get(first, first)
            if not is_on_one_worker or not at_first.issuperset(of_test[test]):
                return False
        return True

    return {number for number, holder in enumerate(plan.holders) if is_contiguous(holder)}


def add_lock_waits(edges: Edges, plan: Plan, slots: Mapping[str, int]) -> None:
    """Add the waits for holders. No list of edges is changed in place, since the plan has those."""
    if all(len(holder.tests) == 1 and not holder.service for holder in plan.holders):
        return
    for holder in plan.holders:
        if not holder.service:  # even on several workers, its tests have the slots one at a time
            for before, test in pairwise(holder.tests):
                edges[test] = [*edges[test], (before, WAITS)]
    contiguous, scarce = contiguous_holders(plan), contended(plan.holders, slots)
    latest = _latest_tests(edges, len(plan.tests))
    waits: dict[int, list[int]] = defaultdict(list)
    for number in contiguous:
        holder = plan.holders[number]
        if holder.alone or not scarce.isdisjoint(demand(holder)):
            waits[holder.tests[0]] += _prerequisites(holder.tests, edges, latest)
    for holder, earlier in _earlier_turns(plan, contiguous, scarce):
        join = add_join(edges, earlier)
        for test in holder.tests:
            waits[test].append(join)
    for test, nodes in waits.items():
        edges[test] = [*edges[test], *((node, WAITS) for node in nodes)]


def _earlier_turns(plan: Plan, contiguous: set[int], scarce: set[str]) -> Iterator[tuple[Holder, list[int]]]:
    """Yield each holder that is not contiguous, with the tests that end the turns before its own."""
    turns: dict[str, list[int]] = defaultdict(list)  # by lock; one test may stand for all that it waits for
    since = 0  # the first test of the latest holder that runs alone
    for first, starting in groupby(enumerate(plan.holders), key=lambda pair: pair[1].tests[0]):
        own: dict[str, list[int]] = defaultdict(list)
        served = set()
        for number, holder in starting:
            locks = sorted(scarce.intersection(demand(holder)))
            for lock in locks:
                own[lock].append(holder.tests[-1] if number in contiguous else first)
            if number in contiguous:
                continue
            served.update(locks)
            earlier = [test for lock in locks for test in turns[lock]]
            if holder.alone:  # which contends with every test
                earlier += range(since, first)
                since = first
            if earlier:
                yield holder, earlier
        for lock, tests in own.items():
            if lock in served:
                turns[lock].clear()
            turns[lock] += tests


def _latest_tests(edges: Edges, size: int) -> list[int]:
    """Return, by node, the last test of the serial order that it stands for."""
    latest = list(range(len(edges)))
    for node in topological(edges):
        if node >= size:
            latest[node] = max((latest[other] for other, _ in edges[node]), default=-1)
    return latest


def _prerequisites(tests: Sequence[int], edges: Edges, latest: Sequence[int]) -> list[int]:
    """Return what the tests after the first wait for, other than each other."""
    first = tests[0]

    def inwards(node: int) -> list[int]:
        if node == first or latest[node] < first:
            return []
        return [other for other, _ in edges[node]]

    return [node for node in reach(tests, inwards) if latest[node] < first]


def gate(service: str) -> str:
    return f"\0\0{service}"  # no lock that a user has named


class Locks:
    """The slots of all locks, and which holder has each."""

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
        self._contiguous = contiguous_holders(plan)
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
        """Return whether a test has anything to take or give back."""
        if test in self._of:
            return True
        shared = self._tests[test].shared
        if not shared:
            return False
        return any(gate(service) not in self._lifted for service in shared)

    def wants(self, test: int) -> Sequence[Want]:
        """Return what a test has yet to take."""
        if not self.concern(test):
            return ()
        wanted = Counter(gate(key) for key in self._tests[test].shared if gate(key) not in self._lifted)
        for holder in self._of.get(test, ()):
            if holder not in self._open:
                wanted.update(self._demands[holder])
        return list(wanted.items())

    def is_free(self, want: Want, test: int | None = None) -> bool:
        """Return whether the slots are free for this test, or else for one that has no reservation."""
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
        """Return the locks of a test's holders."""
        return [lock for holder in self._of.get(test, ()) for lock in self._holders[holder].locks]

    def contended_by(self, test: int) -> list[str]:
        return [lock for lock in self.held_by(test) if lock in self._contended]

    def admit(self, test: int) -> bool:
        return all(self.is_free(want, test) for want in self.wants(test))

    def reserved_for(self, lock: str) -> int | None:
        """Return the test for which slots of a lock are reserved."""
        reserver = self._reserver(lock)
        if reserver is None:
            return None
        return self._holders[reserver].tests[0]

    def _reserver(self, lock: str) -> int | None:
        """Return the holder for which slots of a lock are reserved."""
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
        """Return whether a test belongs to a contiguous holder that has started."""
        return any(holder in self._open and holder in self._contiguous for holder in self._of.get(test, ()))

    def is_last_of_several(self, test: int) -> bool:
        """Return whether a test ends a scenario, or the life of a wide fixture, that holds locks."""
        for number in self._of.get(test, ()):
            holder = self._holders[number]
            if not holder.service and len(holder.tests) > 1 and test == holder.tests[-1]:
                return True
        return False

    def slots(self, test: int) -> Slots:
        """Return the slots of a test that has been sent. A service's are its own, unless it has lent them."""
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
        """Return whether a service could start in the background now."""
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
        """Give these holders their slots, and return the tests of those that had none yet."""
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
        """Free the gates of a test that has left its worker, whether or not it has set its services up."""
        services = self._tests[test].shared
        return [lock for service in services for lock in self.leave_gate(service, test)]

    def leave_gate(self, service: str, test: int) -> list[str]:
        """Free a service's gate if this test is at it, and return the locks that are freed."""
        if self._at_gate.get(gate(service)) != test:
            return []
        del self._at_gate[gate(service)]
        self._used[gate(service)] -= 1
        return [gate(service)]

    def lift(self, service: str) -> None:
        self._lifted.add(gate(service))

    def ended(self, test: int) -> list[str]:
        """Note a test's end, and return the locks that are freed by it."""
        freed: list[str] = []
        for holder in self._of.get(test, ()):
            self._unended[holder] -= 1
            if not (self._unended[holder] or self._holders[holder].service):
                freed += self._close(holder)
        return freed

    def services_done_with(self, test: int) -> Iterator[str]:
        """Yield the services that have no user left once this test has ended."""
        for holder in self._of.get(test, ()):
            if holder in self._open and not self._unended[holder]:
                yield self._holders[holder].service

    def service_down(self, service: str) -> list[str]:
        holder = self._of_service.get(service)
        if holder is None or self._unended[holder]:
            return []
        return self._close(holder)

    def give_up(self, tests: Iterable[int]) -> list[str]:
        """Free the locks of the contiguous holders whose tests have lost their worker.

        They will have to ask again.
        """
        freed: list[str] = []
        theirs = {holder for test in tests for holder in self._of.get(test, ())}
        for holder in sorted(theirs & self._contiguous):
            if holder in self._open:
                freed += self._close(holder)
                self._enqueue(holder)
        return freed

    def _close(self, holder: int) -> list[str]:
        """Take a holder's slots back, and return the names of its locks."""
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
        """Check this object's invariants, for the tests."""
        for test in sent:
            require(self._open.keys() >= set(self._of.get(test, ())), "a sent test has its slots")
        had = [(lock, slot) for own in self._open.values() for lock, slots in own.items() for slot in slots]
        taken = [(lock, slot) for lock, slots in self._taken.items() for slot in slots]
        require(sorted(had) == sorted(taken), "each taken slot has one holder")
        require(all(slot < self._sizes.get(lock, 1) for lock, slot in taken), "a lock has no further slots")
        require(self._used[ALONE] <= size(ALONE, {}), "no scenario is under way beside an alone holder")
