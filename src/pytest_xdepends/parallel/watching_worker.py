"""A worker's half of a run that is only watched. watching.py is the controller's."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..collect.own_fixtures import HANDOFF, LOCK_SLOTS
from ..collect.planning import PlannedSuite
from ..internals.xdist import Interactor
from ..runtime.errors import STOPS
from ..runtime.handoff_clients import HandoffClients
from ..runtime.protocol_hooks import ProtocolHooks
from ..runtime.wide_arguments import WideArguments
from . import messages
from .inbox import Inbox


class WorkerNotes:
    """The plugin on a worker, which tells the controller of each test that xdist runs there."""

    def __init__(self, session: pytest.Session, suite: PlannedSuite, inbox: Inbox, xdist: Interactor) -> None:
        self._items = suite.items
        self._numbers = {id(item): test for test, item in enumerate(suite.items)}
        self._inbox = inbox
        self._xdist = xdist
        self._handoff_clients = HandoffClients(session, suite.items, inbox)
        self._protocol_hooks = ProtocolHooks(
            session, suite.plan, suite.items, self._handoff_clients.start_clean
        )
        self._wide_arguments = WideArguments(
            session, {HANDOFF: self._handoff_clients.for_wide_fixture, LOCK_SLOTS: lambda request: {}}
        )
        session.config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._protocol_hooks.test is not None or id(item) not in self._numbers:
            return (yield)
        test = self._xdist.item_index  # one item may be listed twice
        if self._items[test : test + 1] != [item]:
            test = self._numbers[id(item)]
        self._inbox.send(messages.Began(test))
        self._handoff_clients.begin(test)
        self._wide_arguments.begin(item)
        self._protocol_hooks.begin(test, None, {})
        was_cut_short = False
        try:
            return (yield)
        except STOPS:
            was_cut_short = True
            raise
        finally:
            self._handoff_clients.end()
            result = self._protocol_hooks.end()
            if was_cut_short:
                result = result.interrupted()
            self._inbox.send(messages.Ended(test, result, stop=""))
