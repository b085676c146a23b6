"""The plugin inside an experiment's processes. It runs the tests that it is told to, and logs what happens.

Each process has a log of its own, since appends from several would overwrite each other on Windows. A line
is a JSON list that starts with "start", "end", "report" or "plan".
"""

from __future__ import annotations

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from functools import partial
from json import dumps, loads  # bound now, because suites mock these
from os import write
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ..collect.services import used_fixtures
from ..compat.selector_plugins import PROBE, REORDERING_PROBE
from ..core.declarations import Declaration, Location, Rule, Test
from ..core.linking.linker import Linker
from ..core.planning.expressions import negations_only
from ..internals.pytest import is_built_in
from ..parallel.encoding import encode_plan
from ..shared import recipe_of
from ..state_reader.fixtures import instance_of
from .file_watch import FileWatch
from .meeting import Meeting

VARIABLE = "XDEPENDS_EXPERIMENT"  # the path of the `Orders`, as JSON
# The options that would change the order, end the run early or replace a file of the user's.
SWITCHED_OFF = (
    *("lf", "failedfirst", "newfirst", "stepwise", "maxfail", "usepdb", "trace", "looponfail", "xmlpath"),
    *("randomly_reorganize", "random_order_enabled", "depends_discover", "depends_check", "depends_explain"),
)


class Orders(NamedTuple):
    folder: str  # for the logs
    tests: Sequence[str] | None = None  # None runs the user's selection
    lanes: Sequence[Sequence[str]] = ()  # each is to get an isolated process from the scheduler
    meeting: Sequence[str] = ()  # for the last test: the paths of its `Meeting`
    contested: str = ""  # the file or port before whose uses it meets the other test again
    whole_suite: bool = False  # collect it, whatever the user has selected
    ignored_rules: Sequence[str] = ()
    only_plan: bool = False
    mode: str = "load"  # xdist's, for the plan


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    for name in SWITCHED_OFF:
        if getattr(config.option, name, None):
            setattr(config.option, name, False)
    orders = Orders(*loads(Path(os.environ[VARIABLE]).read_bytes()))
    if orders.whole_suite:
        _widen_selection(config)
    config.pluginmanager.register(Probe(config, orders), PROBE)
    if orders.tests is not None:
        config.pluginmanager.register(object(), REORDERING_PROBE)
    return (yield)


def _widen_selection(config: pytest.Config) -> None:
    """What the user has ruled out stays out, since it may be unsafe to run."""
    if config.args_source is config.ArgsSource.ARGS:
        root = config.rootpath
        suite = [path for entry in config.getini("testpaths") for path in sorted(root.glob(entry))] or [root]
        typed = [(config.invocation_params.dir / arg.partition("::")[0]).resolve() for arg in config.args]
        outside = [path for path in typed if not any(path.is_relative_to(top.resolve()) for top in suite)]
        config.args = list(map(str, dict.fromkeys([*suite, *outside])))
    for name in ("keyword", "markexpr"):
        setattr(config.option, name, negations_only(getattr(config.option, name)) or "")
    config.option.continue_on_collection_errors = True


class Probe:
    def __init__(self, config: pytest.Config, orders: Orders) -> None:
        self._config = config
        self._orders = orders
        # Not named by the process id, which Windows may give to the very next process.
        self._log, _ = tempfile.mkstemp(".log", dir=orders.folder)
        self._watch = FileWatch()
        self._fixture_uses: dict[str, dict[str, int]] = defaultdict(dict)
        self._linker: Linker | None = None

    def _note(self, event: str, test: str, *details: object, _clock: Any = time.time) -> None:
        is_grouped = self._config.getoption("loadgroup", False) or self._config.option.dist == "loadgroup"
        if is_grouped and test.rfind("@") > max(test.rfind("]"), test.find("::")):
            test = test.rpartition("@")[0]  # xdist has added the group's name
        write(self._log, f"{dumps([event, test, *details, _clock()])}\n".encode())

    # What planning asks an experiment

    def rules(self, rules: Sequence[Rule]) -> list[Rule]:
        return [rule for rule in rules if rule.text not in self._orders.ignored_rules]

    def linked(self, linker: Linker, tests: Sequence[Test]) -> None:
        self._linker = linker
        process_of = {}
        for lane in self._orders.lanes:
            declaration = Declaration(Location("an experiment"), inherited=True)
            declaration.isolated = True
            process_of.update(dict.fromkeys(lane, declaration))
        for test in tests:
            if test.id in process_of and not any(one.isolated for one in test.declarations):
                linker.catalog.declare(test, process_of[test.id])

    # The plan

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if self._orders.only_plan:  # as it would be made for workers
            history = self._role().history
            history.plan_inputs = partial(history.plan_inputs, self._orders.mode)

    def _role(self) -> Any:
        return self._config.pluginmanager.getplugin("xdepends-role")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._orders.only_plan:
            return
        suite, subjects = self._role().suite, defaultdict(list)
        stale = {}
        if self._linker:
            for test in self._linker.catalog.tests:
                for declaration in test.declarations:
                    subjects[declaration.rule].append(test.id)
            remarks = list(self._linker.stray_rules)
            for own in self._linker.missing.values():
                remarks += own
            stale = {one.declaration.rule: one.text for one in remarks if one.declaration.rule}
        subjects.pop("", None)
        tests = {item.nodeid: _wide_fixtures(item) for item in session.items}
        self._note("plan", "", [tests, suite and encode_plan(suite.plan), subjects, stale])

    # The run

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
        orders, meeting = self._orders, None
        if orders.meeting and orders.tests and item.nodeid == orders.tests[-1]:
            mine, other = orders.meeting
            meeting = Meeting(mine, other)
            meeting.start()
            self._watch.before_use[orders.contested] = meeting.wait
        self._note("start", item.nodeid, os.environ.get("PYTEST_XDIST_WORKER", ""))
        self._watch.uses = {}
        try:
            return (yield)
        finally:
            uses, self._watch.uses = self._watch.uses, None
            self._note("end", item.nodeid, {"": uses, **self._fixture_uses})
            self._fixture_uses.clear()
            if meeting:
                meeting.leave()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """What a wide fixture uses in its setup and teardown is its own, and not its first or last test's."""
        if fixturedef.scope == "function":
            return (yield)
        outer: list[dict[str, int] | None] = []

        def enter() -> None:
            outer.append(self._watch.uses)
            self._watch.uses = self._fixture_uses[fixturedef.argname]

        def leave() -> None:
            if outer:
                self._watch.uses = outer.pop()

        request.addfinalizer(leave)  # finalizers run from the last to the first
        enter()
        try:
            return (yield)
        finally:
            leave()
            request.addfinalizer(enter)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):
            self._note("report", report.nodeid, report.when, report.outcome)


def _wide_fixtures(item: pytest.Item) -> dict[str, str]:
    """By name, the class or file that each lives in, if any."""
    return {
        name: getattr(instance_of(definition, item).node, "nodeid", "")
        for name, definition in used_fixtures(item).items()
        if definition.scope != "function" and not is_built_in(definition) and not recipe_of(definition)
    }
