"""A stand-in for the test that a worker will run next, which nobody knows yet.

pytest tears down what the next test does not need. The hint is an unsent test that shares the
deepest scope, so a scope stays up exactly while it has tests left.
"""

from __future__ import annotations

from ..plan import Plan


class Hints:
    def __init__(self, plan: Plan) -> None:
        self._tests = plan.tests
        self._parents = plan.scopes
        self.sent = bytearray(len(plan.tests))
        self._unsent: list[list[int]] = [[] for _ in plan.scopes]  # sent ones are dropped from the end
        for test in reversed(range(len(plan.tests))):
            self.put_back(test)

    def put_back(self, test: int) -> None:
        self.sent[test] = False
        scope = self._tests[test].scope
        self._unsent[scope].append(test)
        while scope:
            scope = self._parents[scope]
            self._unsent[scope].append(test)

    def after(self, test: int) -> int | None:
        scope, sent = self._tests[test].scope, self.sent
        while True:
            unsent = self._unsent[scope]
            while unsent and sent[unsent[-1]]:
                unsent.pop()
            if unsent:
                return unsent[-1]
            if not scope:
                return None
            scope = self._parents[scope]
