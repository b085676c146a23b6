"""The keeper: a process that sets one service up, and keeps it up until it is told to stop.

It is a pytest session with this plugin, and with the options of the run that has started it. It collects one
user's file, so as to get the fixture and its parameters just as that test would, but it runs no test.
keeper.py describes the files by which it is reached.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Generator
from pathlib import Path
from threading import Event
from typing import Any, NoReturn, cast

import pytest

from ...graph.plan import fixture_id, shared_name
from ...handoff import Handoff
from ...internals.pytest import end_scopes, request_outside_test, visible_fixtures
from ...plain_data import decode
from ...processes.owner import Owner
from ...processes.waiting import Limit, take_lock
from ...record.added_options import added_options
from ...runtime.interrupts import SKIPS, one_line, traceback_text
from ...runtime.messages import Connection
from ...runtime.own_fixtures import HandoffClient
from ...services.hosts import Body, host_here, take_arguments
from ...services.watch import SetupWatch
from ...shared import SharedSpec, spec_of
from ...signals import Signals
from .keeper import FOLDER, Keeper

PERIOD = 0.1  # seconds between looks at its folder


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    role = KeeperRole(config, Keeper(Path(os.environ.pop(FOLDER))))
    config.pluginmanager.register(role, "xdepends-role")
    config.pluginmanager.register(Given(role.assignment["given"]), "xdepends-sharing")
    return (yield)


class KeeperRole:
    """The plugin that takes the place of this plugin's role, and of pytest's loop."""

    def __init__(self, config: pytest.Config, keeper: Keeper) -> None:
        self.assignment = keeper.read("order")
        self._keeper = keeper
        self._items: list[pytest.Item] = []
        self._is_up = False
        self._is_told_to_stop = Event()
        self._lock = take_lock(keeper.lock_file, self._limit("lock"))
        keeper.write("process", {"id": os.getpid()})
        # It owns itself, so that whatever a conftest or a session fixture starts here ends with it too.
        self._owner = Owner(record=keeper.owned)
        self._owner.adopt_id(os.getpid())
        os.environ[self._owner.marker()] = "1"
        config.args = [self.assignment["file"]]
        config.option.basetemp = str(self._owner.folder() / "tmp")  # not in the cache, which may be cleared

    def _limit(self, phase: str) -> Limit:
        """Return the limit of a wait. It is silent, since the run that waits for this keeper announces it."""
        what = f"the {phase} of the shared {fixture_id(self.assignment['service'])}"
        return Limit(what, lambda what, process: None, timeout=self.assignment["timeout"])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if [node.name for node in item.listchain() if node.path == item.path] == self.assignment["test"]:
            self._items.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        Signals(self._on_signal).install()
        _ignore_breakpoints()
        try:
            try:
                self._live(self._items[0])
            finally:
                end_scopes(session, None)
        except SKIPS as skip:
            self._keeper.write("failed", {"skip": str(skip)})
        except pytest.exit.Exception as stop:
            self._keeper.write("failed", {"exit": [stop.msg, stop.returncode]})
        except BaseException as error:
            if self._keeper.folder.exists():
                self._keeper.write("failed", {"name": one_line(error), "report": traceback_text(error)})
        finally:
            # Not by the end of the session, in whose hooks a conftest may write reports of the real run.
            atexit._run_exitfuncs()
            os._exit(0)

    def _on_signal(self, name: str) -> None:
        if not self._is_up and not self._is_told_to_stop.is_set():
            self._is_told_to_stop.set()
            raise KeyboardInterrupt(name)
        self._is_told_to_stop.set()

    def _live(self, item: pytest.Item) -> None:
        """Set the service up, write its value for the run, and tear it down when told to stop."""
        assignment, keeper = self.assignment, self._keeper
        definition = visible_fixtures(item, assignment["fixture"])[-1 - assignment["overridden"]]
        spec, request = spec_of(definition), request_outside_test(item, definition)
        assert spec
        given = {name: decode(text) for name, text in assignment["given"].items()}
        if assignment["handoff"] is not None:
            client = HandoffClient(cast(Connection, None), 0, fixture=spec.name)
            client.fetched = assignment["handoff"]
            given["handoff"] = Handoff(client)
        environment = os.environ.copy()
        body = Body(spec, take_arguments(spec, request, given), request)
        watch = SetupWatch(
            shared_name(assignment["service"]), captures=False, exported=set(), record=keeper.owned
        )
        host = host_here(assignment["service"], body, watch, is_eager=False)
        try:
            provided = host.set_up(self._limit("setup"))
        except BaseException:
            print(host.last_output(), end="")
            raise
        try:
            self._is_up = True
            servers = [child for child in watch.owner.children if child.poll() is None]
            changed = {name for name, _ in environment.items() ^ os.environ.items()}
            provided = provided._replace(environment={name: os.environ.get(name) for name in changed})
            keeper.write("up", {**provided._asdict(), "options": added_options(item.config)})
            while self._should_stay_up():
                if any(child.poll() is not None for child in servers):
                    keeper.ailing.touch()
        finally:
            host.tear_down(self._limit("teardown"))

    def _should_stay_up(self) -> bool:
        """Wait for a moment, and return whether the keeper is to go on.

        One whose folder has been deleted ends too.
        """
        if self._keeper.process != os.getpid() or self._keeper.stop_file.exists():
            return False
        return not self._is_told_to_stop.wait(PERIOD)


class Given:
    """Stands in for the other services, which have keepers of their own."""

    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def provide(self, spec: SharedSpec, request: pytest.FixtureRequest) -> object:
        return decode(self._texts[str(request.fixturename)])


def _ignore_breakpoints() -> None:
    """Make breakpoints print a notice.

    A keeper has no terminal, so a debugger would quit at once and take the service with it.
    """
    import pdb

    def ignore(*arguments: Any, **options: Any) -> None:
        print("xdepends: a kept fixture cannot stop at a breakpoint. Run without --depends-keep to debug it.")

    sys.breakpointhook = pdb.set_trace = ignore
