"""Watching what a prerequisite changes in its process, so that its dependents can stay on its worker.

Reading a test's code cannot follow it into the application. So this compares snapshots (see
snapshot.py) from before and after the test's own work. That is its call, and the setup of those
of the project's function fixtures that are not autouse. Imports and the setup of wide fixtures do not count,
since they happen on every worker, and nor does what the test's own teardown undoes. Nor does a variable of
the test's module that only the tests of its tie name, such as a process that its cleanup will stop.
"""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec
from threading import current_thread, main_thread
from types import ModuleType
from typing import Any

import pytest

from ...graph.edges import reach
from ...graph.plan import WATCHED, Plan, state_dependents
from ...internals.pytest import autouse_names
from ...runtime.runner import Runner
from .code import definitions_naming, is_in_project
from .snapshot import NOTHING, Snapshot, Snapshots, differences


class ChangeWatch:
    """The plugin that tells the runner what each watched test has changed."""

    def __init__(self, runner: Runner) -> None:
        config, plan = runner.config, runner.plan
        self._runner = runner
        self._snapshots = Snapshots(lambda file: is_in_project(file, config.rootpath))
        self._naming = cache(definitions_naming)
        self._tie_of: dict[int | None, Sequence[int]] = {
            test: tie.tests for tie in plan.ties if tie.kind != WATCHED for test in tie.tests
        }
        self._watched = set(plan.watched_tests)
        self._tied_by_fixtures = _tied_to_all_fellow_users(plan, self._tie_of)
        self._item: pytest.Item | None = None  # while a watched test runs
        self._scopes: Sequence[str] = ()  # of the fixtures that are looked at
        self._will_conclude = False
        self._wide_values: dict[str, tuple[str, object]] = {}  # by name, each with its scope
        self._before: Snapshot | None = None  # while the test's own work is going on
        self._changes: dict[tuple[str, str], int] = {}
        self._below: list[list[int]] = []  # by node, once a test has changed something

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = self._runner.test
        self._item = item if test in self._watched else None
        self._scopes = ["session", "package"]
        if test not in self._tied_by_fixtures:
            self._scopes = [*self._scopes, "module", "class"]
        self._will_conclude = False
        self._changes = {}
        try:
            return (yield)
        finally:
            if test in self._runner.changed and not self._runner.plan.stores_changes:
                self._stop_watching_below(test)

    def _stop_watching_below(self, writer: int) -> None:
        """Watch nothing downstream of a test that has changed this process, since all that stays here now."""
        self._below = self._below or state_dependents(self._runner.plan)

        def step(node: int) -> list[int]:
            below, self._below[node] = self._below[node], []  # so that no node is walked twice
            return below

        self._watched.difference_update(reach([writer], step).keys() - {writer})

    def _take(self) -> Snapshot:
        """Return a snapshot of the project's variables, the test's wide fixtures and the environment."""
        names = getattr(self._item, "fixturenames", ())
        values = {
            f"the fixture {name}": value
            for name, (scope, value) in self._wide_values.items()
            if name in names and scope in self._scopes
        }
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        return self._snapshots.take({**values, "os.environ": environment})

    def _note_changes(self) -> None:
        if self._before is not None:
            self._changes = differences(self._before, self._take()) | self._changes
            self._before = None

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Note what this block changes in the process, other than by imports."""
        __tracebackhide__ = True
        if self._before is not None:  # a fixture that the test asks for as it runs
            yield
            return
        self._before = self._take()
        finder = _ImportFinder(self)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            if finder in sys.meta_path:
                sys.meta_path.remove(finder)
            self._note_changes()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave what this block changes out of the test's changes."""
        __tracebackhide__ = True
        if self._before is None:
            yield
            return
        self._note_changes()
        try:
            yield
        finally:
            self._before = self._take()

    def owns_file(self, file: object) -> bool:
        return isinstance(file, str) and self._snapshots.owns_file(file)

    def _conclude_later(self) -> None:
        """Arrange for `_conclude` to run after the test's own fixtures end, and before any wide one."""
        if self._item and not self._will_conclude:
            self._will_conclude = True
            self._item.addfinalizer(self._conclude)

    def _conclude(self) -> None:
        """Tell the runner of a change that has outlasted the test's teardown, if there is one."""
        self._will_conclude = False  # a plugin may run the test again
        if not self._changes:
            return
        now = self._take()
        lasting = [
            f"{module}.{name}" if module else name
            for (module, name), before in self._changes.items()
            if now.get(module, {}).get(name, NOTHING) != before and not self._is_private(module, name)
        ]
        if lasting and self._runner.test is not None:
            self._runner.changed[self._runner.test] = min(lasting)

    def _is_private(self, module: str, name: str) -> bool:
        """Return whether a variable is in the running test's module, and only tests of its tie name it."""
        file = self._item and self._item.parent
        if not isinstance(file, pytest.Module) or file.obj.__name__ != module:
            return False
        naming = self._naming(str(file.path))
        users = naming.get(name, set()) | naming.get("globals", set())
        tied = [self._runner.items[test] for test in self._tie_of.get(self._runner.test, ())]
        return bool(users) and users <= {
            getattr(one, "originalname", "?") for one in tied if one.parent is file
        }

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope != "function":
            with self.paused():
                value = yield
                self._wide_values[fixturedef.argname] = fixturedef.scope, value
            return value
        self._conclude_later()
        file = getattr(getattr(fixturedef.func, "__code__", None), "co_filename", None)
        if self._item is None or not self.owns_file(file) or fixturedef.argname in autouse_names(self._item):
            return (yield)
        with self._watching():
            return (yield)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function":
            self._wide_values.pop(fixturedef.argname, None)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if self._item is None:
            return (yield)
        self._conclude_later()
        with self._watching():
            return (yield)


def _tied_to_all_fellow_users(plan: Plan, tie_of: Mapping[int | None, Sequence[int]]) -> set[int]:
    """Return the tests whose class and module fixtures are used by no test outside their tie."""
    users: dict[int, list[int]] = defaultdict(list)
    for test, planned in enumerate(plan.tests):
        if planned.fixture_group:
            users[planned.fixture_group].append(test)
    whole = [own for own in users.values() if len({tie_of.get(test, [test])[0] for test in own}) == 1]
    return {test for own in whole for test in own}


class _ImportFinder:
    """Pauses the watch while one of the project's modules is imported, so that it counts from then on."""

    def __init__(self, watch: ChangeWatch) -> None:
        self._watch = watch

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find a module as usual, but pause the watch while one of the project's is imported."""
        if current_thread() is not main_thread() or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if self._watch.owns_file(spec.origin) and hasattr(spec.loader, "exec_module"):
                    vars(spec)["loader"] = _PausingLoader(spec, self._watch)
                return spec
        return None


class _PausingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, watch: ChangeWatch) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._watch = watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        self._spec.loader = module.__loader__ = self._loader
        with self._watch.paused():
            self._loader.exec_module(module)
