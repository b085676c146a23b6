"""Every private name of xdist that the plugin uses. Checked against xdist 3.6.1 to 3.9."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

Node = Any  # xdist's WorkerController


class Session:
    """xdist's `DSession`, the controller's event loop."""

    def __init__(self, config: pytest.Config) -> None:
        self._session: Any = config.pluginmanager.getplugin("dsession")
        # The loop calls the method `worker_<name>` for each event.
        self._session.worker_xdepends = lambda call: call()
        self._shut_down: Callable[[], None] = self._session.triggershutdown

    def call_soon(self, call: Callable[[], None]) -> None:
        """From execnet's threads: run `call` in the loop, in order with xdist's own events."""
        self._session.queue.put(("xdepends", {"call": call}))

    @property
    def scheduler_class(self) -> type:
        return type(self._session.sched)

    def take_over(self, scheduler: object, on_shutdown: Callable[[], None]) -> None:
        """xdist makes its scheduler before collection, and shuts down before cleanups could run."""
        self._session.sched = scheduler
        self._session.triggershutdown = on_shutdown

    def shut_down(self) -> None:
        self._shut_down()

    @property
    def worker_count(self) -> int:
        return len(self._session.nodemanager.specs)

    @property
    def active_nodes(self) -> set[Node]:
        """Those that are still starting too, which no hook announces as gone or coming."""
        nodes: set[Node] = self._session._active_nodes
        return nodes

    @property
    def stop_reason(self) -> str:
        return str(self._session.shouldstop or "")

    def stop(self, reason: str) -> None:
        """The loop then ends the run as interrupted."""
        self._session.shouldstop = self._session.shouldstop or reason


class Interactor:
    """xdist's `WorkerInteractor`. Its module is sent as source, so the class cannot be imported."""

    def __init__(self, config: pytest.Config) -> None:
        plugins: set[Any] = config.pluginmanager.get_plugins()
        self._plugin = next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")

    def on_shutdown(self, call: Callable[[], None]) -> None:
        """With our scheduler, a shutdown and a closed connection are all that xdist's channel brings."""
        self._plugin.channel.setcallback(lambda _: call(), endmarker=None)

    def reports_are_for(self, test: int) -> None:
        """It labels each report with this index, and checks the node id against it."""
        self._plugin.item_index = test
