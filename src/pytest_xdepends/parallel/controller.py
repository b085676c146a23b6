"""The role of the xdist controller: hear the workers' plans, and take over only if there is one."""

from __future__ import annotations

import _thread
from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pytest

from .. import __version__, clock
from ..notices import say, warn
from ..session.role import Role
from . import greeting
from .peer import Collected, Peer
from .xdist_internals import Session, XdistWorker

if TYPE_CHECKING:
    from ..collect.brief import Brief
    from ..core.plan import Plan
    from .dispatcher import Dispatcher
    from .watching import Watcher


class Controller(Role):
    _dispatcher: Dispatcher | None = None
    _watcher: Watcher | None = None
    _brief: Brief | None = None  # made once, since all workers must be told the same

    def __init__(self, session: pytest.Session) -> None:
        super().__init__(session)
        self._xdist = Session(self._config)
        self._peers: dict[XdistWorker, Peer] = {}
        self._error: BaseException | None = None
        self._has_noticed_lack = False
        self._has_announced = False
        self._unchecked: list[Peer] = []  # that have collected, and have not been compared with the others

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: XdistWorker) -> None:
        peer = self._peers[node] = Peer(node)
        invitation = greeting.Invitation(__version__, peer.channel.id, self._wants_plan)
        node.workerinput[greeting.KEY] = list(invitation)
        peer.channel.setcallback(partial(self._hand_over, peer))

    def _hand_over(self, peer: Peer, text: str) -> None:
        """On execnet's thread, which may only note the time and queue what has come."""
        self._xdist.call_soon(partial(self._receive, peer, text, clock.now()))

    def _receive(self, peer: Peer, text: str, at: float) -> None:
        if peer.release is None:
            peer.release = greeting.release_in(text)
            return
        from . import encoding, messages

        match encoding.from_worker(text):
            case messages.Asked(messages.WantsBrief(), serial):
                self._brief = self._brief or self._history.brief(self._xdist.mode)
                peer.send(messages.Answer(serial, self._brief))
            case messages.Planned() as planned:
                peer.planned = planned
            case messages.Refused(usage_error):
                self._fail(pytest.UsageError(usage_error))
            case message if self._dispatcher and not peer.is_down:
                self._dispatcher.receive(peer, message, at)
            case message if self._watcher:
                self._watcher.receive(peer, message, at)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodeready(self, node: XdistWorker) -> None:
        self._peers[node].is_up = True
        node.workerinput.pop(greeting.KEY, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: XdistWorker, error: object | None) -> None:
        peer = self._peers[node]
        if peer.release is None and self._settings.given and "unrecognized arguments" in str(error):
            # It has choked on our option, and so would every worker that xdist starts in its place.
            complaint = next(
                line for line in reversed(str(error).splitlines()) if "unrecognized arguments" in line
            )
            raise pytest.UsageError(
                f"worker {peer.name} failed to start, and may not have pytest-xdepends,"
                f" which {self._settings.given[0]} needs: {complaint.strip()}"
            )
        if self._dispatcher and not peer.is_down:
            self._dispatcher.went_down(peer, crashed=error is not None)
        peer.is_down = True
        peer.planned = peer.collected = None  # there may be a process for each of many isolated tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self, node: XdistWorker, ids: Sequence[str]) -> None:
        peer = self._peers[node]
        peer.collected = Collected(peer.name, list(ids), peer.planned and peer.planned.plan)
        self._unchecked.append(peer)
        collected = [other for other in self._peers.values() if other.collected]
        planner = next((other for other in collected if other.planned and not other.planned.is_watched), None)
        lack = next(filter(None, (other.lack for other in collected)), None)
        is_everyone_here = len(collected) >= self._xdist.worker_count
        if lack and (planner or self._settings.given or self._wants_plan):
            why = (
                f"{self._settings.given[0]} is set"
                if self._settings.given and not planner
                else "this suite declares dependencies"
            )
            self._fail(pytest.UsageError(f"{lack}, but {why}: install the same version on every worker"))
        elif self._error:
            return
        elif planner or self._dispatcher:
            self._take_over(planner or peer, is_everyone_here)
        elif peer.planned:
            self._watch(peer)
        elif lack and is_everyone_here and not self._has_noticed_lack:
            self._has_noticed_lack = True
            say(
                self._config,
                f"xdepends: {lack}, so xdist schedules this run and any dependencies are ignored",
            )

    def _need_dispatcher(self) -> Dispatcher:
        from .dispatcher import Dispatcher

        if self._dispatcher is None:
            tracker, ending = self._report_run()
            self._dispatcher = Dispatcher(self._session, self._xdist, self._peers, tracker, ending.begin)
        return self._dispatcher

    def _watch(self, peer: Peer) -> None:
        from .watching import Watcher

        if self._watcher is None:
            tracker, ending = self._report_run()
            self._watcher = Watcher(self._config, self._xdist, tracker, ending.begin)
        self._announce(self._watcher.add(peer))

    def _announce(self, plan: Plan) -> None:
        if not self._has_announced:
            self._has_announced = True
            for line in [*plan.listings, *self._notes(plan)]:
                say(self._config, line)

    def _take_over(self, planner: Peer, is_everyone_here: bool) -> None:
        other = self._xdist.scheduler_class
        if self._dispatcher is None and not other.__module__.startswith("xdist."):
            warn(
                self._config,
                f"this suite declares dependencies, so pytest-xdepends schedules it, not {other.__name__}",
            )
        dispatcher = self._need_dispatcher()
        while self._unchecked:
            peer = self._unchecked.pop()
            if text := dispatcher.disagreement(peer, planner):
                report = pytest.CollectReport(peer.name, "failed", text, [], from_xdepends=True)
                self._config.hook.pytest_collectreport(report=report)
                if self._report_run()[0].has_begun:
                    return dispatcher.dismiss(peer)
                return self._fail(self._session.Interrupted("the workers disagree about the tests"))
        if not is_everyone_here or dispatcher.has_lanes:
            return
        try:
            plan = dispatcher.open_lanes(self._history.durations(), self._settings)
        except pytest.UsageError as error:
            return self._fail(error)
        self._announce(plan)
        if plan.has_cleanups:
            self._take_signals()
        if plan.errors and not self._config.option.continue_on_collection_errors:
            from ..core.words import count

            errors = max(plan.errors, self._session.testsfailed)
            self._fail(self._session.Interrupted(f"{count(errors, 'error')} during collection"))

    def _fail(self, error: BaseException) -> None:
        """Shut the workers down in good order, and raise the error when they are gone."""
        self._error = self._error or error
        self._need_dispatcher()
        self._report_run()[0].abort()

    def _stop_gently(self, reason: str) -> bool:
        if not (self._dispatcher and self._report_run()[0].has_begun):
            return False
        # From another thread, since this one may have been interrupted while it held the queue's lock.
        _thread.start_new_thread(self._xdist.call_soon, (partial(self._dispatcher.interrupt, reason),))
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._dispatcher:
                self._dispatcher.close()
            if self._error:
                raise self._error from None
