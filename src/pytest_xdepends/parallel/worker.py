"""The role of an xdist worker: greet the controller, and hand over to worker_loop.py if need be.

Every worker loads this, so it uses only public names.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from .. import __version__
from ..collect.hooks import CollectionHooks, Confirm
from ..internals import check_session
from ..settings import Settings
from . import greeting

if TYPE_CHECKING:
    from .worker_loop import PlanningWorker


class WorkerRole:
    """The plugin in an xdist worker. It greets the controller, and plans if the suite declares something."""

    def __init__(self, config: pytest.Config) -> None:
        workerinput: dict[str, Any] = config.workerinput  # type: ignore[attr-defined]
        invitation = workerinput.pop(greeting.KEY, None)
        self._channel = greeting.take_channel() if invitation else None
        self._invitation: greeting.Invitation | None = None
        self._planning: PlanningWorker | None = None
        if self._channel:
            self._channel.send(greeting.hello(__version__))
            if invitation[0] == __version__:
                self._invitation = greeting.Invitation(*invitation)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self._invitation:
            CollectionHooks(session, self._plan)

    def _plan(self, collection: CollectionHooks) -> Confirm | None:
        """Begin planning if the run needs it, and return the function that confirms the plan."""
        assert self._invitation and self._channel
        try:
            settings = Settings(collection.session.config)
            if not (self._invitation.wants_plan or collection.sees_declarations(settings.order_marks)):
                return None
            check_session(collection.session)
            from .worker_loop import PlanningWorker

            self._planning = PlanningWorker(collection, settings, self._channel)
            return self._planning.confirm
        except pytest.UsageError as error:  # raised here, xdist would take it for a crash
            from ..runtime.messages import Refused
            from .encoding import send_to_controller

            send_to_controller(self._channel, Refused(str(error)))
        except ConnectionError:
            pass  # the controller has given up, and says why
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        """Run our loop if there is a plan. None leaves the tests to xdist's own loop."""
        if self._planning and self._planning.run(session):
            return True
        return None
