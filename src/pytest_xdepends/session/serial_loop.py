"""Gating each test of a serial run, and the cleanups that follow an early stop."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Generator

import pytest

from .. import clock
from ..collect.suite import Suite
from ..core.scheduling.progress import Progress
from ..core.verdicts import NOT_RUN
from ..execute.runner import Gate
from .finish import Finish

WORKER = "main"


class Steps:
    def __init__(self, session: pytest.Session, suite: Suite, finish: Finish) -> None:
        self._session = session
        self._plan = suite.plan
        self._ledger = finish.ledgers[0]
        self._progress = Progress(suite.plan)
        self._progress.start()
        self._gate = Gate(session, suite, self._ledger.values, parallel=False)
        self._next = 0
        self._numbers: dict[int, deque[int]] = defaultdict(deque)  # one item may be listed twice
        for test, item in enumerate(self._gate.items):
            self._numbers[id(item)].append(test)
        if session.items != self._gate.items:  # a plugin has reordered them since
            session.items.sort(key=lambda item: (self._numbers.get(id(item)) or [-1])[0])
        session.config.pluginmanager.register(self)
        finish.begin()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._numbers.get(id(item)):  # added or repeated by another plugin's loop
            return (yield)
        test = self._numbers[id(item)].popleft()
        self._pass_over(test)
        self._next = test + 1
        block = self._progress.block(test)
        self._ledger.began(WORKER, test, clock.now())
        self._gate.begin(test, block)
        done = yield
        result = self._gate.end()
        self._ledger.ended(WORKER, test, result, block, clock.now())
        self._progress.end(test, result.verdict, result.started)
        return done

    def _pass_over(self, until: int) -> None:
        for test in range(self._next, until):
            self._progress.end(test, NOT_RUN, False)
            self._ledger.dropped.add(test)
        self._next = max(self._next, until)

    def clean_up(self) -> None:
        gate = self._gate
        if gate.has_leftovers(None) and not gate.tidy(None) and gate.last is not None:
            self._ledger.teardown_failed(gate.last)
        for test in range(self._next, len(self._plan.tests)):
            self._pass_over(test)
            if self._plan.tests[test].cleanup and self._progress.unstarted_setup(test) is None:
                self._session.config.hook.pytest_runtest_protocol(item=gate.items[test], nextitem=None)
        self._pass_over(len(self._plan.tests))
