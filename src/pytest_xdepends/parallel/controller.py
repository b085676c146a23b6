"""The role of the xdist controller: hear the workers' plans, and take over only if there is one."""

from __future__ import annotations

import json
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

import pytest

from .. import clock
from ..notices import say, warn
from ..session.role import Role
from . import messages as wire
from .peer import Peer
from .xdist_internals import Node, Session

if TYPE_CHECKING:
    from .dispatcher import Dispatcher


class Controller(Role):
    def __init__(self, session: pytest.Session) -> None:
        super().__init__(session)
        self._xdist = Session(self._config)
        self._brief = json.dumps({**self._inputs.brief(), "dist": self._config.getoption("dist")})
        self._peers: dict[Node, Peer] = {}
        self._dispatcher: Dispatcher | None = None
        self._error: BaseException | None = None
        self._noticed = False

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: Node) -> None:
        peer = self._peers[node] = Peer(node)
        node.workerinput[wire.KEY] = (peer.channel, wire.VERSION, self._brief)

        def arrived(text: str) -> None:
            at = clock.now()
            self._xdist.call_soon(lambda: self._receive(peer, text, at))

        peer.channel.setcallback(arrived)

    def _receive(self, peer: Peer, text: str, at: float) -> None:
        name, arguments = wire.parse(text)
        if name == "hello":
            peer.version, peer.release = arguments[:2]
        elif name == "plan":
            peer.plan = arguments[0]
        elif name == "refused":
            self._fail(pytest.UsageError(arguments[0]))
        elif self._dispatcher and not peer.is_down:
            self._dispatcher.receive(peer, name, arguments, at)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodeready(self, node: Node) -> None:
        self._peers[node].is_up = True
        node.workerinput.pop(wire.KEY, None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Node, error: object | None) -> None:
        peer = self._peers[node]
        if error and peer.version is None and not peer.is_up and self._settings.given:
            # It has choked on our option, and so would every worker that xdist starts in its place.
            last_line = str(error).strip().splitlines()[-1:]
            raise pytest.UsageError(
                f"worker {peer.name} failed to start, and may not have pytest-xdepends,"
                f" which {self._settings.given[0]} needs: {''.join(last_line).strip()}"
            )
        if self._dispatcher and not peer.is_down:
            self._dispatcher.went_down(peer, crashed=error is not None)
        peer.is_down = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_node_collection_finished(self, node: Node, ids: Sequence[str]) -> None:
        peer = self._peers[node]
        peer.ids = list(ids)
        collected = [other for other in self._peers.values() if other.ids is not None]
        planner = next((other for other in collected if other.plan), None)
        lack = next(filter(None, (other.lack for other in collected)), None)
        if lack and (planner or self._settings.given):
            why = "this suite declares dependencies" if planner else f"{self._settings.given[0]} is set"
            self._fail(pytest.UsageError(f"{lack}, but {why}: install the same version on every worker"))
        elif planner and not self._error:
            self._take_over(planner, collected)
        elif (
            lack
            and not self._noticed
            and sum(not other.is_down for other in collected) >= self._xdist.worker_count
        ):
            self._noticed = True
            say(
                self._config,
                f"xdepends: {lack}, so xdist schedules this run and any dependencies are ignored",
            )

    def _need_dispatcher(self) -> Dispatcher:
        from .dispatcher import Dispatcher

        if self._dispatcher is None:
            self._dispatcher = Dispatcher(
                self._session, self._xdist, self._peers, self._need_finish(), self._settings, self._inputs
            )
        return self._dispatcher

    def _take_over(self, planner: Peer, collected: list[Peer]) -> None:
        from .agreement import disagreement

        other = self._xdist.scheduler_class
        if self._dispatcher is None and not other.__module__.startswith("xdist."):
            warn(
                self._config,
                f"this suite declares dependencies, so pytest-xdepends schedules it, not {other.__name__}",
            )
        dispatcher = self._need_dispatcher()
        for peer in collected:
            # Under `--dist each` a worker need only agree with the one that it replaces.
            model = next((one for one in collected if one.plan and dispatcher.same_lane(one, peer)), planner)
            if text := disagreement(model, peer):
                self._config.hook.pytest_collectreport(
                    report=pytest.CollectReport(peer.name, "failed", text, [])
                )
                return self._fail(self._session.Interrupted("the workers disagree about the tests"))
        errors = dispatcher.open_lanes(collected).errors
        if errors and not self._config.option.continue_on_collection_errors:
            errors = max(errors, self._session.testsfailed)
            self._fail(self._session.Interrupted(f"{errors} error{'s' * (errors > 1)} during collection"))

    def _fail(self, error: BaseException) -> None:
        """Shut the workers down in good order, and raise the error when they are gone."""
        self._error = self._error or error
        self._need_dispatcher().abort()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._dispatcher:
                self._dispatcher.close()
            if self._error:
                raise self._error from None
