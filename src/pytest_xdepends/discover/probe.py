"""The plugin inside an experiment's process. It runs the tests in the given order, and logs what happens.

Each line of the log is a JSON list that starts with "start", "end", "report" or "broken".
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator
from json import dumps, loads  # bound now, because suites mock these
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..dialects.selectors import PROBE, REORDERING_PROBE

VARIABLE = "XDEPENDS_EXPERIMENT"  # the path of the `Orders`, as JSON
PATIENCE = 30  # seconds that a test waits for its partner in another process
# The options that would change the order, end the run early or replace a file of the user's.
SWITCHED_OFF = (
    "lf",
    "failedfirst",
    "newfirst",
    "stepwise",
    "maxfail",
    "usepdb",
    "depends_discover",
    "xmlpath",
)
WRITING_EVENTS = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "shutil.rmtree", "sqlite3.connect")
NOT_STATE = (".py", ".pyc", "__pycache__", os.devnull, ":memory:")


class Orders(NamedTuple):
    log: str
    tests: list[str] | None = None  # None runs the user's selection
    meeting: list[str] | None = None  # before the last test, make the first file and wait for the second
    watches_files: bool = False


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    for name in (*SWITCHED_OFF, "randomly_reorganize", "random_order_enabled"):
        if getattr(config.option, name, None):
            setattr(config.option, name, False)
    orders = Orders(*loads(Path(os.environ[VARIABLE]).read_bytes()))
    config.pluginmanager.register(Probe(config, orders), PROBE)
    if orders.tests is not None:
        config.pluginmanager.register(object(), REORDERING_PROBE)
    return (yield)


class Probe:
    def __init__(self, config: pytest.Config, orders: Orders) -> None:
        self._config = config
        self._orders = orders
        self._log = os.open(orders.log, os.O_WRONLY | os.O_APPEND)
        self._touched: dict[str, bool] | None = None  # by the running test, with whether it has written
        if orders.watches_files:
            sys.addaudithook(self._audit)

    def _note(self, *event: object, _clock: Any = time.time) -> None:
        os.write(self._log, f"{dumps([*event, _clock()])}\n".encode())

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._touched is None:
            return
        if event == "socket.bind" and isinstance(arguments[1], tuple) and arguments[1][1]:
            self._touched[f"port {arguments[1][1]}"] = True
        elif (event == "open" or event in WRITING_EVENTS) and isinstance(arguments[0], (str, os.PathLike)):
            path = str(arguments[0])
            writes = event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            if not path.endswith(NOT_STATE) and "__pycache__" not in path:
                path = os.path.abspath(path)
                self._touched[path] = writes or self._touched.get(path, False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, object, object]:
        result = yield
        if self._orders.tests is not None:
            place = {test: index for index, test in enumerate(self._orders.tests)}
            self._config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in place])
            items[:] = sorted(
                (item for item in items if item.nodeid in place), key=lambda item: place[item.nodeid]
            )
        return result

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._note("broken", report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        orders = self._orders
        if orders.meeting and orders.tests and item.nodeid == orders.tests[-1]:
            mine, other = orders.meeting
            Path(mine).touch()
            deadline = time.monotonic() + PATIENCE
            while not os.path.exists(other) and time.monotonic() < deadline:
                time.sleep(0.001)
        self._note("start", item.nodeid, os.environ.get("PYTEST_XDIST_WORKER", ""))
        self._touched = {}
        try:
            return (yield)
        finally:
            touched, self._touched = self._touched, None
            self._note("end", item.nodeid, touched)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(self._config, "workerinput"):
            self._note("report", report.nodeid, report.when, report.outcome)
