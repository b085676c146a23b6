"""The keeper: a process that sets one service up, and keeps it up until it is told to stop.

It is a pytest session with the options of the run that has started it. It collects one user's file, so as to
get the fixture and its parameters just as that test would, but it runs no test and writes no report.
record/keepers.py describes the files by which it is reached.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Generator
from pathlib import Path
from threading import Event
from typing import NoReturn, cast

import pytest

from ..core.plan import shared_name
from ..core.results import service_token
from ..handoff import Handoff
from ..internals.pytest import end_scopes, request_outside_test, visible_fixtures
from ..record.added_options import added_options
from ..record.file_lock import lock
from ..record.keepers import Keeper
from ..shared import Recipe, recipe_of
from .errors import SKIPS, traceback_text
from .handoff_clients import HandoffClient
from .requests import Connection
from .service_body import Body, take_arguments
from .service_setup import SetupWatch

PERIOD = 0.1  # seconds between looks at its folder


class KeeperRole:
    """The plugin that takes the place of this plugin's role, and of pytest's loop."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._assignment = keeper.read("order")
        self._items: list[pytest.Item] = []
        self._is_told_to_stop = Event()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        added_options(config)  # while they are as they were typed
        config.args = [self._assignment["file"]]
        vars(config.option).update(basetemp=str(self._keeper.folder / "tmp"), usepdb=False, lf=False)
        config.pluginmanager.register(object(), "xdepends-role")
        config.pluginmanager.register(Given(self._assignment["given"]), "xdepends-sharing")
        return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if [node.name for node in item.listchain() if node.path == item.path] == self._assignment["test"]:
            self._items.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        try:
            try:
                self._live(self._items[0])
            finally:
                end_scopes(session, None)
        except SKIPS as skip:
            self._keeper.write("failed", {"skip": str(skip)})
        except BaseException as error:
            if self._keeper.folder.exists():
                self._keeper.write("failed", {"name": type(error).__name__, "report": traceback_text(error)})
        finally:
            os._exit(0)  # the end of the session would overwrite the reports of the real run

    def _live(self, item: pytest.Item) -> None:
        assignment, keeper = self._assignment, self._keeper
        definition = visible_fixtures(item, assignment["fixture"])[-1 - assignment["overridden"]]
        recipe, request = recipe_of(definition), request_outside_test(item, definition)
        assert recipe
        given = dict(assignment["given"])
        if assignment["handoff"] is not None:
            client = HandoffClient(cast(Connection, None), 0, fixture=recipe.name)
            client.fetched = assignment["handoff"]
            given["handoff"] = Handoff(client)
        body = Body(recipe, take_arguments(recipe, request, given), request)
        watch = SetupWatch(shared_name(assignment["service"]), captures=False)
        with watch.watching():
            text = body.set_up()
        try:
            signal.signal(signal.SIGTERM, lambda number, frame: self._is_told_to_stop.set())
            servers = [child for child in watch.children if child.poll() is None]
            token = service_token(os.urandom(8).hex(), assignment["service"])
            up = {"text": text, "token": token, "logs": watch.logs, "warnings": watch.warnings}
            keeper.write("up", {**up, "options": added_options(item.config)})
            while self._should_stay_up():
                if any(child.poll() is not None for child in servers):
                    keeper.ailing.touch()
        finally:
            body.tear_down()

    def _should_stay_up(self) -> bool:
        """Waits for a moment. A keeper whose folder has been deleted ends too."""
        if not self._keeper.alive.exists() or self._keeper.stop_file.exists():
            return False
        return not self._is_told_to_stop.wait(PERIOD)


class Given:
    """Stands in for the other services, which have keepers of their own."""

    def __init__(self, values: dict[str, object]) -> None:
        self._values = values

    def provide(self, recipe: Recipe, request: pytest.FixtureRequest) -> object:
        return self._values[str(request.fixturename)]


def main(folder: str) -> int:
    keeper = Keeper(Path(folder))
    lock(keeper.alive)
    arguments = [one for one in keeper.read("order")["arguments"] if one != "--cache-clear"]
    return pytest.main(["-qq", *arguments, "-n0", "--capture=no"], plugins=[KeeperRole(keeper)])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
