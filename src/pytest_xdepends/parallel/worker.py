"""The role of an xdist worker: plan like everyone else, tell the controller, and run what it sends."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pytest

from .. import __version__
from ..collect.watch import Watch
from ..settings import Settings
from . import messages as wire

if TYPE_CHECKING:
    from ..collect.suite import Suite


class Worker:
    def __init__(self, config: pytest.Config) -> None:
        # Taken out again, since a channel would make `workerinput` unfit for JSON.
        workerinput: dict[str, Any] = config.workerinput  # type: ignore[attr-defined]
        self._channel, self._version, self._brief = workerinput.pop(wire.KEY, (None, None, "{}"))[:3]
        self._ramp = float(workerinput.get("rampdelay", 0.0))
        self._suite: Suite | None = None
        if self._channel:
            wire.send(self._channel, "hello", wire.VERSION, __version__)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self._version == wire.VERSION:
            Watch(session, self._plan)

    def _plan(self, watch: Watch) -> None:
        try:
            settings = Settings(watch.session.config)
            if settings.wants_plan or watch.sees_declarations():
                from ..collect.suite import plan_suite

                self._suite = plan_suite(watch, settings, json.loads(self._brief))
        except pytest.UsageError as error:  # raised here, xdist would take it for a crash
            wire.send(self._channel, "refused", str(error))
        if self._suite:
            wire.send(self._channel, "plan", self._suite.plan.to_json())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._suite is None:
            return None
        from .loop import Loop

        Loop(session, self._suite, self._channel).run(self._ramp)
        return True
