"""A plugin and helpers for the suites that the tests generate. It notes what happens in $PROBE_DIR."""

import json
import os
import time
from contextlib import nullcontext
from pathlib import Path

import pytest

PATIENCE = 30  # seconds; only a failing test waits this long


def folder():
    return Path(os.environ["PROBE_DIR"])


def worker():
    return os.environ.get("PYTEST_XDIST_WORKER", "main")


def _turn():
    """On Windows, appends from several processes overwrite each other."""
    if os.name != "nt":
        return nullcontext()
    from filelock import FileLock

    return FileLock(folder() / "lock.pyc")  # a name that discovery does not take for the tests' own state


def note(event, name=""):
    with _turn(), open(folder() / "events", "a", encoding="utf-8") as file:
        file.write(json.dumps([event, name, worker()]) + "\n")


def signal(name):
    (folder() / f"signal-{name}").touch()


def signalled(name):
    return (folder() / f"signal-{name}").exists()


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.005)


def wait_for(*names):
    wait_until(lambda: all(map(signalled, names)), names)


def meet(me, *others):
    """Returns only if the others are running at the same time."""
    signal(me)
    wait_for(*others)


def first_time(name):
    was_signalled = signalled(name)
    signal(name)
    return not was_signalled


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    note("process", [os.getpid(), item.nodeid])
    note("start", item.nodeid)
    try:
        return (yield)
    finally:
        note("end", item.nodeid)


class Reports:
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            outcome = "error" if report.failed and report.when in ("setup", "teardown") else report.outcome
            if hasattr(report, "wasxfail"):
                outcome = "xfailed" if report.skipped else "xpassed"
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            note("report", [report.nodeid, outcome, text.removeprefix("Skipped: ")])


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reports())
