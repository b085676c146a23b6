"""Every private name of xdist that the plugin uses. Checked against xdist 3.6.1 to 3.9."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pytest

from . import require, unsupported

XdistWorker = Any  # xdist's WorkerController

MODEL = "_xdepends_model"  # in the specification of a single-use worker: the seat of its model

# By the name of the scheduler's class.
MODES = {
    "LoadFileScheduling": "loadfile",
    "LoadGroupScheduling": "loadgroup",
    "LoadScopeScheduling": "loadscope",
    "EachScheduling": "each",
}


def name_of(worker: XdistWorker) -> str:
    return str(worker.gateway.id)


def seat_of(worker: XdistWorker) -> int:
    """Return a number that a worker shares with its replacement and its single-use copies."""
    spec = worker.gateway.spec
    return int(vars(spec).get(MODEL, id(spec)))


def is_single_use(worker: XdistWorker) -> bool:
    return MODEL in vars(worker.gateway.spec)


def can_be_copied(worker: XdistWorker) -> bool:
    """Return whether another worker can be started like this one.

    execnet's socket server takes one connection at a time, so a second would wait for ever.
    """
    return not worker.gateway.spec.socket


def retire(worker: XdistWorker) -> None:
    worker.shutdown()


def origin_of(report: pytest.TestReport) -> tuple[XdistWorker, int | None]:
    """Return the worker that a report came from, and the index of its item."""
    return getattr(report, "node", None), getattr(report, "item_index", None)


def is_crash(report: pytest.TestReport) -> bool:
    """Return whether xdist has made the report, for a worker that has died."""
    return str(report.when) == "???" and hasattr(report, "node")


def attribute_to(report: pytest.TestReport, worker: XdistWorker) -> pytest.TestReport:
    vars(report)["node"] = worker
    return report


class Session:
    """xdist's `DSession`, the controller's event loop."""

    def __init__(self, config: pytest.Config) -> None:
        self._session: Any = config.pluginmanager.getplugin("dsession")
        require(self._session, "dsession")
        require(self._session.nodemanager, "node manager")
        # The loop calls the method `worker_<name>` for each event.
        self._session.worker_xdepends = lambda call: call()
        self._shut_down: Callable[[], None] = self._session.triggershutdown

    def call_soon(self, call: Callable[[], None]) -> None:
        """Run `call` in xdist's loop, in order with its own events. Any thread may ask for that."""
        self._session.queue.put(("xdepends", {"call": call}))

    @cached_property
    def mode(self) -> str:
        """By the scheduler that was made, since a conftest may have chosen another than `--dist` names."""
        return next(
            (MODES[kind.__name__] for kind in self.scheduler_class.__mro__ if kind.__name__ in MODES), "load"
        )

    def pool_of(self, worker: XdistWorker) -> int:
        """Return a number for the workers that share one run of the tests. Only `--dist each` has several."""
        if self.mode == "each":
            return seat_of(worker)
        return 0

    @cached_property
    def scheduler_class(self) -> type:
        """As it is when first asked for, which is before the take-over."""
        return type(self._session.sched)

    def take_over(self, scheduler: object, on_shutdown: Callable[[], None]) -> None:
        """Put our scheduler and our shutdown in the place of xdist's.

        xdist makes its scheduler before collection, and shuts down before cleanups could run.
        """
        require(self._session, "running dsession")
        _ = self.scheduler_class
        self._session.sched = scheduler
        self._session.triggershutdown = on_shutdown

    def shut_down(self) -> None:
        self._shut_down()

    def start_single_use(self, model: XdistWorker) -> None:
        """Start one more worker, as xdist does after a crash."""
        session, spec = self._session, copy.copy(model.gateway.spec)
        vars(spec).update({"id": None, MODEL: seat_of(model)})
        if session.terminal:
            session.trdist._isatty = False  # or it would write its count of workers over the progress
        session.nodemanager.group.allocate_id(spec)
        session._active_nodes.add(session.nodemanager.setup_node(spec, session.queue.put))

    @cached_property
    def has_unlike_workers(self) -> bool:
        """Whether `--tx` has given the workers different settings, such as a device for each."""
        specs = self._session.nodemanager.specs
        return len({repr({**vars(spec), "id": None, "_spec": None}) for spec in specs}) > 1

    @property
    def worker_count(self) -> int:
        return len(self._session.nodemanager.specs)

    @property
    def active_nodes(self) -> set[XdistWorker]:
        """The live workers, also those that are still starting, which no hook announces as gone or coming."""
        nodes: set[XdistWorker] = self._session._active_nodes
        return nodes

    @property
    def stop_reason(self) -> str:
        return str(self._session.shouldstop or "")

    def stop(self, reason: str) -> None:
        """Make xdist's loop end the run as interrupted."""
        self._session.shouldstop = self._session.shouldstop or reason


class LoneWorkers:
    """Starts xdist's workers in a run that has no `DSession`, and passes their reports on as that would."""

    def __init__(
        self, config: pytest.Config, put_event: Callable[[tuple[str, dict[str, Any]]], None]
    ) -> None:
        from xdist.workermanage import NodeManager

        self._config = config
        self._put_event = put_event
        self._manager: Any = NodeManager(config, specs=["popen"])
        require(self._manager, "node manager")
        config.hook.pytest_xdist_setupnodes(config=config, specs=self._manager.specs)
        config.add_cleanup(self._manager.teardown_nodes)
        self._started = 0

    def start(self) -> XdistWorker:
        spec = copy.copy(self._manager.specs[0])
        spec.id = f"gw{self._started}"
        self._started += 1
        return self._manager.setup_node(spec, self._put_event)

    def pass_on(self, event: str, fields: dict[str, Any]) -> bool:
        """Call the hook that a worker's event stands for. Returns whether the worker is gone."""
        hook = self._config.hook
        if event == "logstart":
            hook.pytest_runtest_logstart(nodeid=fields["nodeid"], location=fields["location"])
        elif event == "logfinish":
            hook.pytest_runtest_logfinish(nodeid=fields["nodeid"], location=fields["location"])
        elif event == "testreport":
            hook.pytest_runtest_logreport(report=fields["rep"])
        elif event == "warning_recorded" and fields["when"] == "runtest":  # this process has had the others
            hook.pytest_warning_recorded.call_historic(kwargs=fields)
        elif event == "workerready":
            node = fields["node"]
            node.workerinfo = {**fields["workerinfo"], "id": node.gateway.id, "spec": node.gateway.spec}
            hook.pytest_testnodeready(node=node)
        elif event in ("workerfinished", "errordown"):
            hook.pytest_testnodedown(node=fields["node"], error=fields.get("error"))
            fields["node"].ensure_teardown()
            return True
        return False


class Interactor:
    """xdist's `WorkerInteractor`. Its module is sent as source, so the class cannot be imported."""

    def __init__(self, config: pytest.Config) -> None:
        plugins: set[Any] = config.pluginmanager.get_plugins()
        found = [plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor"]
        if not found:
            raise unsupported("there is no WorkerInteractor")
        self.plugin = found[0]
        require(self.plugin, "interactor")
        self.ramp_delay: float = getattr(self.plugin, "rampdelay", 0.0)
        self._set_title = self.plugin.pytest_runtestloop.__globals__.get("worker_title", lambda title: None)

    def show(self, item: pytest.Item | None) -> None:
        """Show the running test in the title of the process, as xdist's own loop does."""
        self._set_title(f"[pytest-xdist running] {item.nodeid}" if item else "[pytest-xdist idle]")

    def on_shutdown(self, call: Callable[[], None]) -> None:
        """Call a function when the controller shuts this worker down, or is gone.

        With our scheduler, a shutdown and a closed connection are all that xdist's channel brings.
        """
        self.plugin.channel.setcallback(lambda _: call(), endmarker=None)

    @property
    def item_index(self) -> int:
        """Of the test that xdist's own loop is running."""
        return int(getattr(self.plugin, "item_index", 0))

    def reports_are_for(self, test: int) -> None:
        """Tell xdist whose reports come next.

        xdist labels each report with this index, and checks the node id against it.
        """
        self.plugin.item_index = test
