"""The role of the xdist controller: greet the workers, and hand over to coordinator.py if one of them plans.

Every parallel run loads this, so it uses only xdist's hooks and execnet's public names.
"""

from __future__ import annotations

import _thread
from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from .. import __version__, clock
from ..internals import check_names
from ..notices import say
from ..run.role import Role
from ..settings import LATE
from . import greeting
from .greeting import Collected, WorkerHandle

if TYPE_CHECKING:
    from ..internals.xdist import Session
    from .coordinator import Coordinator


class Controller(Role):
    """The plugin in xdist's controller. It greets the workers, and passes their events to the coordinator."""

    def __init__(self, session: pytest.Session) -> None:
        super().__init__(session)
        self._handles: dict[Any, WorkerHandle] = {}  # by xdist's node
        self._worker_count = 0
        self._has_noticed_lack = False
        self._coordinator: Coordinator | None = None
        self._xdist: Session | None = None
        self._xdist_lock = _thread.allocate_lock()
        self._unsupported: pytest.UsageError | None = None

    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._worker_count = len(specs)

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: Any) -> None:
        handle = self._handles[node] = WorkerHandle(node, greeting.open_channel(node.gateway))
        invitation = greeting.Invitation(__version__, self.wants_plan)
        node.workerinput[greeting.KEY] = list(invitation)
        if self._coordinator and self._coordinator.has_begun():
            node.workerinput[LATE] = True
        handle.channel.setcallback(partial(self._hand_over, handle))

    def _hand_over(self, handle: WorkerHandle, text: str) -> None:
        """Queue a worker's message for xdist's loop.

        This runs on execnet's thread, which may do nothing else.
        """
        if handle.release is None:
            handle.release = greeting.release_in(text)
            return
        at = clock.now()
        try:
            self._need_xdist().call_soon(lambda: self._need_coordinator().receive(handle, text, at))
        except pytest.UsageError as error:
            self._unsupported = error
            handle.channel.close()  # so that the worker does not wait for an answer

    def _need_xdist(self) -> Session:
        """Return our view of xdist's session, which is made at the first call."""
        with self._xdist_lock:
            if self._xdist is None:
                from ..internals.xdist import Session

                check_names()  # as the coordinator will, where no error could be reported
                self._xdist = Session(self.config)
            return self._xdist

    def _need_coordinator(self) -> Coordinator:
        """Return the coordinator, which is made at the first call."""
        if self._coordinator is None:
            from .coordinator import Coordinator

            self._coordinator = Coordinator(self, self._need_xdist(), self._handles)
        return self._coordinator

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodeready(self, node: Any) -> None:
        self._handles[node].is_up = True
        node.workerinput.pop(greeting.KEY, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Any, error: object | None) -> None:
        handle = self._handles[node]
        complaints = [line.strip() for line in str(error).splitlines() if "unrecognized arguments" in line]
        if complaints and handle.release is None and self.settings.given:
            # It has choked on our option, and so would every worker that xdist starts in its place.
            raise pytest.UsageError(
                f"worker {handle.name} failed to start, and may not have pytest-xdepends,"
                f" which {self.settings.given[0]} needs: {complaints[-1]}"
            )
        if self._coordinator and not handle.is_down:
            self._coordinator.went_down(handle, crashed=error is not None)
        handle.is_down = True
        handle.planned = handle.collected = None  # there may be a process for each of many isolated tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        if self._unsupported:
            raise self._unsupported
        handle = self._handles[node]
        handle.collected = Collected(handle.name, list(ids), handle.planned and handle.planned.plan)
        collected = [other for other in self._handles.values() if other.collected]
        is_everyone_here = len(collected) >= self._worker_count
        lacks = [other.lack for other in collected if other.lack]
        if lacks and (why := self._why_plugin_is_needed(collected)):
            error = pytest.UsageError(f"{lacks[0]}, but {why}: install the same version on every worker")
            self._need_coordinator().fail(error)
        elif self._coordinator and any(other.planned for other in collected):
            self._coordinator.has_collected(collected, is_everyone_here=is_everyone_here)
        elif lacks and is_everyone_here and not self._has_noticed_lack:
            self._has_noticed_lack = True
            say(
                self.config,
                f"xdepends: {lacks[0]}, so xdist schedules this run and any dependencies are ignored",
            )

    def _why_plugin_is_needed(self, collected: Sequence[WorkerHandle]) -> str | None:
        """Return why every worker must have this plugin, or None if it need not."""
        declares = any(other.planned and not other.planned.is_watched for other in collected)
        if self.settings.given and not declares:
            return f"{self.settings.given[0]} is set"
        if declares or self.wants_plan:
            return "this suite declares dependencies"
        return None

    def _stop_gently(self, reason: str) -> bool:
        return self._coordinator is not None and self._coordinator.stop_gently(reason)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._coordinator:
                self._coordinator.close()
