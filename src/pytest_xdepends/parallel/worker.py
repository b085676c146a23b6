"""The role of an xdist worker: plan like everyone else, tell the controller, and run what it sends."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from .. import __version__
from ..collect.hooks import CollectionHooks, Confirm
from ..internals.xdist import Interactor
from ..settings import Settings
from . import greeting

if TYPE_CHECKING:
    from ..collect.planning import PlannedSuite, Planning
    from .inbox import Inbox


class WorkerRole:
    def __init__(self, config: pytest.Config) -> None:
        workerinput: dict[str, Any] = config.workerinput  # type: ignore[attr-defined]
        invitation = workerinput.pop(greeting.KEY, None)
        self._invitation: greeting.Invitation | None = None
        self._planned: tuple[PlannedSuite, Inbox] | None = None
        self._saves_something = False
        if invitation:
            self._xdist = Interactor(config)
            self._channel = self._xdist.channel(invitation[1])
            self._channel.send(greeting.hello(__version__))
            if invitation[0] == __version__:
                self._invitation = greeting.Invitation(*invitation)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self._invitation:
            CollectionHooks(session, partial(self._plan, self._invitation.wants_plan), [self._xdist.plugin])

    def _plan(self, is_wanted: bool, collection: CollectionHooks) -> Confirm | None:
        try:
            settings = Settings(collection.session.config)
            if not (is_wanted or collection.sees_declarations(settings.order_marks)):
                return None
            from ..collect.planning import Planning
            from .inbox import Inbox
            from .messages import WantsPlanInputs

            inbox = Inbox(self._channel)
            self._saves_something = settings.saves_something
            return partial(self._confirm, Planning(collection, settings, inbox.ask(WantsPlanInputs())), inbox)
        except pytest.UsageError as error:  # raised here, xdist would take it for a crash
            from .encoding import send_to_controller
            from .messages import Refused

            send_to_controller(self._channel, Refused(str(error)))
            return None

    def _confirm(self, planning: Planning, inbox: Inbox) -> None:
        from .encoding import encode_plan
        from .messages import HasPlanned

        if suite := planning.confirm():
            self._planned = suite, inbox
            inbox.send(HasPlanned(encode_plan(suite.plan), suite.plan.is_watched))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._planned is None:
            return None
        suite, inbox = self._planned
        if suite.plan.is_watched:
            from .watching import Observer

            Observer(session, suite, inbox, self._xdist)
            return None
        from .encoding import decode_plan
        from .loop import Loop

        self._xdist.on_shutdown(inbox.close)
        with inbox.changed:
            inbox.changed.wait_for(lambda: inbox.start or inbox.is_closed)
        if inbox.start is None:
            return True
        if inbox.start.plan:
            suite = suite.renumbered(decode_plan(inbox.start.plan))
        Loop(session, suite, inbox, self._xdist).run(
            takes_signals=self._saves_something or suite.plan.has_cleanups
        )
        return True
