"""The plugin inside an experiment's process. It runs the tests in the given order, and logs what happens.

Each line of the log is a JSON list that starts with "start", "end" or "report".
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from json import dumps, loads  # bound now, because suites mock these
from os import write
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..compat.selector_plugins import PROBE, REORDERING_PROBE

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
    "trace",
    "looponfail",
    "randomly_reorganize",
    "random_order_enabled",
    "depends_discover",
    "xmlpath",
)
WRITING_EVENTS = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "shutil.rmtree", "sqlite3.connect")
APPENDS, READS, WRITES = 1, 2, 4  # bits: what a test does to a file or port
NOT_STATE = (".py", ".pyc", "__pycache__", os.devnull, ":memory:")


class Orders(NamedTuple):
    log: str
    tests: list[str] | None = None  # None runs the user's selection
    meeting: list[str] | None = None  # before the last test, make the first file and wait for the second
    watches_files: bool = False


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    for name in SWITCHED_OFF:
        if getattr(config.option, name, None):
            setattr(config.option, name, False)
    orders = Orders(*loads(Path(os.environ[VARIABLE]).read_bytes()))
    config.pluginmanager.register(Probe(config, orders), PROBE)
    if orders.tests is not None:
        config.pluginmanager.register(object(), REORDERING_PROBE)
    return (yield)


def _use(flags: int) -> int:
    if not flags & (os.O_WRONLY | os.O_RDWR):
        return READS
    if flags & os.O_APPEND and flags & os.O_WRONLY:
        return APPENDS
    return WRITES


def _state_files(arguments: Iterable[object]) -> Iterator[str]:
    for argument in arguments:
        path = ""
        if isinstance(argument, (str, os.PathLike)):
            path = str(argument)
        if path and not path.endswith(NOT_STATE) and "__pycache__" not in path:
            with suppress(OSError):  # a test may have removed the current folder
                yield os.path.abspath(path)


class Probe:
    def __init__(self, config: pytest.Config, orders: Orders) -> None:
        self._config = config
        self._orders = orders
        self._log = os.open(orders.log, os.O_WRONLY | os.O_APPEND)
        self._touched: dict[str, int] | None = None  # by the running test
        if orders.watches_files:
            sys.addaudithook(self._audit)

    def _note(self, event: str, test: str, *details: object, _clock: Any = time.time) -> None:
        is_grouped = self._config.getoption("loadgroup", False) or self._config.option.dist == "loadgroup"
        if is_grouped and test.rfind("@") > max(test.rfind("]"), test.find("::")):
            test = test.rpartition("@")[0]  # xdist has added the group's name
        write(self._log, f"{dumps([event, test, *details, _clock()])}\n".encode())

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._touched is None:
            return
        if event == "socket.bind" and isinstance(arguments[1], tuple) and arguments[1][1]:
            self._touched[f"port {arguments[1][1]}"] = WRITES
        elif event == "open" or event in WRITING_EVENTS:
            use = _use(arguments[2]) if event == "open" else WRITES
            paths = arguments[:2] if event == "os.rename" else arguments[:1]
            for path in _state_files(paths):
                self._touched[path] = self._touched.get(path, 0) | use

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
