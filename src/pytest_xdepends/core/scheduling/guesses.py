"""A guess at the test that a worker will run next, which nobody knows yet.

pytest tears down what the next test does not need. The guess is an unsent test that shares the deepest
scope, so a scope stays up exactly while it has tests left. What stays true: every unsent test is in
the list of each scope around it. Sent ones are dropped when they come to the end of a list.
"""

from __future__ import annotations

from ..plan import SESSION, Plan
from .states import SENT, States


class Guesses:
    def __init__(self, plan: Plan, states: States) -> None:
        self._tests = plan.tests
        self._parents = plan.scopes
        self._states = states
        self._unsent: list[list[int]] = [[] for _ in plan.scopes]
        for test in reversed(range(len(plan.tests))):
            self.put_back(test)

    def put_back(self, test: int) -> None:
        scope = self._tests[test].scope
        self._unsent[scope].append(test)
        while scope != SESSION:
            scope = self._parents[scope]
            self._unsent[scope].append(test)

    def after(self, test: int) -> int | None:
        scope, state = self._tests[test].scope, self._states.of
        while True:
            unsent = self._unsent[scope]
            while unsent and state[unsent[-1]] >= SENT:
                unsent.pop()
            if unsent:
                return unsent[-1]
            if scope == SESSION:
                return None
            scope = self._parents[scope]
