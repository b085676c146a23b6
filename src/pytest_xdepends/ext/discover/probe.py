"""The plugin in a trial's processes. It runs the tests that it is told to, and logs what happens.

A process can also serve as a *template*. It then collects the suite once, and forks for each trial. The fork
goes on from there as a new process would.

Each process has a log of its own, since appends from several would overwrite each other on Windows. A line is
a JSON list that starts with the kind of event, and ends with the time.
"""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from json import dumps, loads  # these are bound now, because suites mock them
from os import F_OK, access, getcwd, write
from pathlib import Path
from time import sleep, time
from typing import Any

import pytest

from ...collect import rule_text
from ...collect.deselection import PROBE, REORDERING_PROBE, negations_only
from ...collect.fixtures import used_fixtures
from ...graph.rules import ALONE, ANY_ORDER, IN_ORDER, ISOLATED, SHARES
from ...internals.pytest import autouse_names, is_built_in, xunit_name
from ...parallel.encoding import encode_plan
from ...shared import spec_of
from ..state.code import is_in_project
from ..state.snapshot import Snapshot, Snapshots, differences
from .file_watch import WRITES, FileWatch
from .processes import CALL, TEARDOWN, VARIABLE, Orders, Pause

# The options that would change the order, end the run early or start another search.
SWITCHED_OFF = (
    *("maxfail", "looponfail", "randomly_reorganize", "random_order_enabled"),
    *("depends_discover", "depends_check", "depends_explain"),
)
ONLY_FOR_PLANNING = (IN_ORDER, ANY_ORDER, SHARES, ALONE, ISOLATED)  # the lanes have taken account of these
SNAPSHOT_SHARE = 0.2  # of the time, beyond a first second; after that only the ends of files get one


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.pluginmanager.register(Probe(early_config), PROBE)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    for name in SWITCHED_OFF:
        if getattr(config.option, name, None):
            setattr(config.option, name, False)
    probe: Any = config.pluginmanager.getplugin(PROBE)
    if probe.orders.whole_suite:
        _widen_selection(config)
    return (yield)


def _widen_selection(config: pytest.Config) -> None:
    """Select the whole suite. What the user has ruled out stays out, since it may be unsafe to run."""
    if config.args_source is config.ArgsSource.ARGS:
        root = config.rootpath
        suite = [path for entry in config.getini("testpaths") for path in sorted(root.glob(entry))] or [root]
        typed = [(config.invocation_params.dir / arg.partition("::")[0]).resolve() for arg in config.args]
        outside = [path for path in typed if not any(path.is_relative_to(top.resolve()) for top in suite)]
        config.args = list(map(str, dict.fromkeys([*suite, *outside])))
    for name in ("keyword", "markexpr"):
        setattr(config.option, name, negations_only(getattr(config.option, name)) or "")
    config.option.continue_on_collection_errors = True


def _sockets() -> set[str]:
    """Return the sockets that this process has open, on Linux."""
    found = set()
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            found.add(os.readlink(descriptor))
    return {link for link in found if link.startswith("socket:")}


class Probe:
    """The plugin that runs the tests of one process of a trial, and logs what happens."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._take_orders(Path(os.environ[VARIABLE]))
        self._fixture_uses: dict[str, dict[str, int]] = defaultdict(dict)
        self._session_seconds = 0.0
        self._session_values: dict[str, object] = {}
        self._changes: _Changes | None = None
        self._errors: list[str] = []
        self._watch = FileWatch()
        self._watch.uses = {}  # by the imports
        self._environment = set(os.environ.items())  # before the imports
        self._fork = 0  # its process id
        atexit.register(self._end_fork)  # before the suite's own handlers, so that it runs after them

    def _end_fork(self) -> None:
        """End a forked process at once. Taking the interpreter down would take longer than most trials."""
        if os.getpid() == self._fork:
            os._exit(0)

    def _take_orders(self, folder: Path) -> None:
        """Read what this process is to run from a trial's folder, and open its log there."""
        self._folder = folder
        self.orders = Orders(*loads((folder / "orders").read_bytes()))
        self._pause = Pause(*self.orders.pause) if self.orders.pause else None
        # Not named by the process id, which Windows may give to the very next process.
        self._log, _ = tempfile.mkstemp(".log", dir=folder)
        os.environ["PYTEST_DEBUG_TEMPROOT"] = str(folder)

    # freezegun does not find a clock in a default.
    def _note(self, event: str, test: str = "", *details: object, _clock: Any = time) -> None:
        is_grouped = self._config.getoption("loadgroup", False) or self._config.option.dist == "loadgroup"
        if is_grouped and test.rfind("@") > max(test.rfind("]"), test.find("::")):
            test = test.rpartition("@")[0]  # xdist has added the group's name
        write(self._log, f"{dumps([event, test, *details, _clock()])}\n".encode())

    def _role(self) -> Any:
        return self._config.pluginmanager.getplugin("xdepends-role")

    # Collection

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if not hasattr(config, "workerinput"):
            config.option.basetemp = None  # or all forks would share one

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(report.longreprtext)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, object, object]:
        if self.orders.is_template:
            self._serve_forks()
        self._watch.uses = None
        tests = self.orders.tests
        if not hasattr(self._config, "workerinput"):
            self._prepare_planning()
        result = yield
        if tests is not None:
            by_id = {item.nodeid: item for item in items}
            wanted = set(tests)
            self._config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in wanted])
            items[:] = [by_id[test] for test in tests if test in by_id]
        return result

    def _prepare_planning(self) -> None:
        """Set planning up for a trial that only plans, or that runs given tests."""
        history = self._role().need_history()
        if self.orders.only_plan:  # as it would be made for workers
            self._config.option.collectonly = True
            history.plan_inputs = partial(history.plan_inputs, "load")
        if self.orders.tests is not None:
            self._config.pluginmanager.register(object(), REORDERING_PROBE)
            history.rules = [rule for rule in history.rules if rule.verb not in ONLY_FOR_PLANNING]

    def _serve_forks(self) -> None:
        """Fork for each folder that the pipe names. This returns only in a fork."""
        files = [
            path for path, use in (self._watch.uses or {}).items() if use & WRITES and os.path.isfile(path)
        ]
        left = [*files, *filter(os.path.isdir, self._watch.folders_made)]
        has_written = any(not path.startswith(str(self._folder)) for path in left)
        # Forks would share these, where new processes would each have their own, such as a database's name.
        has_own_name = any(str(os.getpid()) in value for _, value in os.environ.items() - self._environment)
        is_safe = not (has_written or has_own_name or _sockets() or len(os.listdir("/proc/self/task")) > 1)
        self._note("template", "", is_safe)
        if is_safe:
            gc.freeze()
            handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            with (self._folder / "pipe").open("rb", buffering=0) as pipe:
                for line in pipe:
                    if sys.platform != "win32" and not os.fork():
                        os.setsid()
                        signal.signal(signal.SIGCHLD, handler)
                        self._become(Path(os.fsdecode(line.strip())))
                        return
        os._exit(0)

    def _become(self, folder: Path) -> None:
        self._take_orders(folder)
        self._fork = os.getpid()
        self._note("forked", "", self._fork)
        self._role().need_history().rules += rule_text.from_file(folder / "rules", self._config.rootpath)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.orders.only_plan:
            suite = self._role().suite
            tests = {item.nodeid: _fixtures(item) for item in session.items}
            self._note("plan", "", [tests, suite and encode_plan(suite.plan), self._errors])
        if not hasattr(self._config, "workerinput"):
            self._note("exit", "", int(exitstatus))

    # The run

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self.orders.takes_snapshots and self._changes is None:
            self._changes = _Changes(self._config.rootpath, self._session_values)
        used: set[str] = set()
        self._watch.before_use = lambda name: self._wait(item, name) if name in used else used.add(name)
        self._note("start", item.nodeid)
        self._watch.uses = {}
        try:
            return (yield)
        finally:
            self._watch.note_database_writes()
            uses, self._watch.uses = self._watch.uses, None
            self._note("end", item.nodeid, {"": uses, **self._fixture_uses}, self._session_seconds)
            self._fixture_uses.clear()
            self._session_seconds = 0.0
            if self._changes and nextitem:
                self._note("changed", item.nodeid, self._changes.since(ends_file=nextitem.path != item.path))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        self._wait(item, CALL)
        try:
            return (yield)
        finally:
            self._watch.note_database_writes()
            self._wait(item, TEARDOWN)

    def _wait(self, item: pytest.Item, point: str, _sleep: Any = sleep) -> None:
        """Pause until told to go on, if the trial asks for that at this point of this test."""
        if self._pause and self._pause[:2] == (item.nodeid, point):
            delay, self._pause = self._pause.delay, None
            self._note("paused")
            while not access(f"{self._folder}/go", F_OK):
                _sleep(0.002)
            _sleep(delay)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest, _clock: Any = time
    ) -> Generator[None, object, object]:
        """Count what a wide fixture's setup and teardown use as its own, and not as a test's."""
        if fixturedef.scope == "function":
            return (yield)
        outer: list[tuple[dict[str, int] | None, float]] = []

        def enter() -> None:
            self._watch.note_database_writes()
            outer.append((self._watch.uses, _clock()))
            self._watch.uses = self._fixture_uses[fixturedef.argname]

        def leave() -> None:
            if outer:
                self._watch.note_database_writes()
                self._watch.uses, began = outer.pop()
                if fixturedef.scope == "session":
                    self._session_seconds += _clock() - began

        request.addfinalizer(leave)  # finalizers run from the last to the first
        enter()
        try:
            value = yield
        finally:
            leave()
            request.addfinalizer(enter)
        if fixturedef.scope in ("session", "package") and self._changes:
            self._session_values[f"the fixture {fixturedef.argname}"] = value
        return value

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):
            self._note("report", report.nodeid, report.when, report.outcome)


class _Changes:
    """What the tests leave changed in the process."""

    def __init__(self, root: Path, values: dict[str, object], clock: Any = time) -> None:
        self._snapshots = Snapshots(lambda file: is_in_project(file, root))
        self._values = values
        self._clock = clock
        self._began = clock()
        self._spent = 0.0
        self._last = self._take()

    def _take(self) -> Snapshot:
        """Return a snapshot of the project's variables, the environment, `sys.path` and the folder."""
        began = self._clock()
        snapshot = self._snapshots.take(self._values)
        snapshot["os.environ"] = {name: hash(value) for name, value in os.environ.items()}
        snapshot["os.environ"].pop("PYTEST_CURRENT_TEST", None)
        snapshot["sys"] = {"path": hash(tuple(map(str, sys.path)))}
        with suppress(OSError):
            snapshot["os"] = {"getcwd()": hash(getcwd())}
        self._spent += self._clock() - began
        return snapshot

    def since(self, *, ends_file: bool) -> dict[str, tuple[int, int]]:
        """Return, by variable, its hashes at the last call and now."""
        if not ends_file and self._spent > 1 + SNAPSHOT_SHARE * (self._clock() - self._began):
            return {}
        before, self._last = self._last, self._take()
        return {
            f"{module}.{name}".lstrip("."): (old, self._last[module].get(name, hash(None)))
            for (module, name), old in differences(before, self._last).items()
        }


def _fixtures(item: pytest.Item) -> dict[str, tuple[str, bool, bool]]:
    """Return, by name, the fields of a `suite.Fixture`."""
    autouse = autouse_names(item)
    found: dict[str, tuple[str, bool, bool]] = {}
    for name, definition in used_fixtures(item).items():
        if not is_built_in(definition) or xunit_name(definition):
            may_lock = not (name.startswith("_") or is_built_in(definition) or spec_of(definition))
            found[name] = "shared" if spec_of(definition) else definition.scope, name in autouse, may_lock
    return found
