"""What a worker may run between two tests of a unit.

There the worker *holds* the unit's state, which the later test needs intact. It keeps working, but
not on a test that would:

- leave the scope of a held fixture, since pytest would tear the fixture down;
- use that fixture out of serial order, or with other parameters;
- write state that the unit keeps;
- begin a second unit that might have to wait with a fixture up, since the two could block each other.

What stays true: a worker has one hold for each unit that it has begun and not finished, and that hold
awaits the unit's next test.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from ..plan import SESSION, Plan, Unit
from .states import ENDED, States, require


class Hold(NamedTuple):
    last: int  # the unit's latest test
    awaited: int
    scope: int  # whose fixtures must stay up
    unit: Unit


class Holds:
    def __init__(self, plan: Plan, unit_of: Mapping[int, Unit], may_pause: Container[int]) -> None:
        """`may_pause` has the first test of each unit that may have to wait once it has begun."""
        self._plan = plan
        self._unit_of = unit_of
        self._may_pause = may_pause
        self._place = {test: place for unit in plan.units for place, test in enumerate(unit.tests)}
        self.of: dict[str, dict[int, Hold]] = defaultdict(dict)  # by worker and awaited test
        # Parts of `of`, so that a worker with many holds is judged as quickly as one with few.
        self._on_fixtures: dict[str, dict[int, Hold]] = defaultdict(dict)
        self._state: dict[str, Counter[int]] = defaultdict(Counter)

    def next_in_unit(self, test: int) -> int | None:
        unit = self._unit_of.get(test)
        return unit.tests[self._place[test] + 1] if unit and test != unit.tests[-1] else None

    def ended(self, worker: str, test: int) -> None:
        """A worker has ended a test of a unit, so it awaits the next."""
        if hold := self.of[worker].pop(test, None):
            self._on_fixtures[worker].pop(test, None)
            self._count_state(worker, hold, -1)
        if (awaited := self.next_in_unit(test)) is not None:
            unit = self._unit_of[test]
            hold = self.of[worker][awaited] = Hold(test, awaited, unit.keeps[self._place[test]], unit)
            self._count_state(worker, hold, 1)
            if hold.scope != SESSION or self._plan.tests[test].variant:
                self._on_fixtures[worker][awaited] = hold

    def _count_state(self, worker: str, hold: Hold, change: int) -> None:
        for key in hold.unit.state:
            self._state[worker][key] += change

    def on_fixture(self, worker: str) -> Hold | None:
        """The latest of a worker's holds that keep a fixture up."""
        holds = self._on_fixtures.get(worker)
        return next(reversed(holds.values())) if holds else None

    def admit(self, worker: str, test: int) -> bool:
        """Whether the worker can run the test, and still have all that it holds."""
        holds = self.of.get(worker)
        if not holds:
            return True
        others = [hold for hold in self._on_fixtures[worker].values() if hold.awaited != test]
        if test in holds:
            return all(self._plan.is_inside(test, hold.scope) for hold in others)
        unit = self._unit_of.get(test)
        if unit and test in self._may_pause and any(unit.keeps):
            return False
        state = self._state[worker]
        for member in unit.tests[self._place[test] :] if unit else [test]:
            spoils_state = any(state[key] for key in self._plan.tests[member].writes)
            if spoils_state or not all(self._keeps_fixtures(hold, member) for hold in others):
                return False
        return True

    def _keeps_fixtures(self, hold: Hold, test: int) -> bool:
        planned, last = self._plan.tests[test], self._plan.tests[hold.last]
        if last.variant and planned.variant not in (0, last.variant):
            return False
        if hold.scope == SESSION:
            return True
        in_turn = not planned.series or (planned.series == last.series and hold.last < test < hold.awaited)
        return in_turn and self._plan.is_inside(test, hold.scope)

    def give_up_fixtures(self, worker: str, test: int) -> None:
        """The worker has to run this test. The fixtures that this ends are no reason to hold back."""
        holds = self._on_fixtures[worker]
        for hold in list(holds.values()):
            if not self._plan.is_inside(test, hold.scope):
                del holds[hold.awaited]

    def release(self, worker: str) -> None:
        for by_worker in (self.of, self._on_fixtures, self._state):
            by_worker.pop(worker, None)

    def check(self, states: States, worker_of: Mapping[int, str]) -> None:
        for worker, holds in self.of.items():
            require(self._on_fixtures[worker].keys() <= holds.keys(), "a held fixture belongs to a hold")
            state = Counter(key for hold in holds.values() for key in hold.unit.state)
            require(+self._state[worker] == state, "the held state is that of the holds")
            for hold in holds.values():
                require(worker_of.get(hold.awaited) == worker, "a worker awaits only its own tests")
                is_between = states.of[hold.last] == ENDED != states.of[hold.awaited]
                require(is_between, "a hold lies between an ended test and an open one")
