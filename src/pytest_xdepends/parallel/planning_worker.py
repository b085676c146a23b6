"""A worker that plans: it does so like every other, tells the controller, and runs what that sends."""

from __future__ import annotations

import execnet
import pytest

from ..collect.hooks import CollectionHooks
from ..collect.planning import PlannedSuite, Planning
from ..compat.playwright import keep_output_folder
from ..internals.xdist import Interactor
from ..settings import Settings
from .encoding import decode_plan, encode_plan
from .inbox import Inbox
from .loop import Loop
from .messages import HasPlanned, WantsPlanInputs


class PlanningWorker:
    def __init__(self, collection: CollectionHooks, settings: Settings, channel: execnet.Channel) -> None:
        self._xdist = Interactor(collection.session.config)
        self._inbox = Inbox(channel)
        self._suite: PlannedSuite | None = None
        self._planning: Planning | None = Planning(collection, settings, self._inbox.ask(WantsPlanInputs()))
        collection.announcers.append(self._xdist.plugin)

    def confirm(self) -> None:
        assert self._planning
        self._suite = self._planning.confirm()
        self._planning = None  # which holds much memory
        if self._suite:
            self._inbox.send(HasPlanned(encode_plan(self._suite.plan), self._suite.plan.is_watched))

    def run(self, session: pytest.Session) -> bool:
        """False if xdist's loop is to run the tests."""
        suite, inbox = self._suite, self._inbox
        if suite is None:
            return False
        if suite.plan.is_watched:
            from .watching_worker import WorkerNotes

            WorkerNotes(session, suite, inbox, self._xdist)
            return False
        self._xdist.on_shutdown(inbox.close)
        with inbox.changed:
            inbox.changed.wait_for(lambda: inbox.start or inbox.is_closed)
        if inbox.start is None:
            return True
        if inbox.start.plan:
            suite = suite.renumbered(decode_plan(inbox.start.plan))
        if inbox.start.is_late:
            keep_output_folder(session)
        loop = Loop(session, suite, inbox, self._xdist)
        loop.run()
        return True
