"""From a layout to a plan: what the scheduler must know of each item, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import pytest

from ..core.declarations import Test
from ..core.graph import Partition, reach
from ..core.plan import SESSION, Plan, Planned, Series
from ..core.planning.planner import Layout
from ..core.planning.units import find_units
from ..core.verdicts import Block
from ..dialects import combined, xdist_modes
from ..pytest_internals import all_fixture_definitions, fixture_definitions, visible_fixtures
from ..shared import key_of, recipe_of
from .state.fixtures import local_instances, session_variant


class Description:
    def __init__(self, session: pytest.Session, layout: Layout, mode: str, same_worker: str) -> None:
        self._config = session.config
        self._layout = layout
        self._mode = mode
        self._same_worker = same_worker
        self._shares_fixtures = any(map(recipe_of, all_fixture_definitions(session)))
        self._scopes: dict[object, int] = {}
        self._parents: list[int] = []
        self._scope_of(session)

    def plan(
        self,
        blocks: Mapping[Test, Block],
        pulled: Container[Test],
        untied: Container[Test],
        *,
        strict_batches: bool,
    ) -> Plan:
        layout = self._layout
        series, series_of = self._series()
        locks = self._locks()
        planned = []
        for index, test in enumerate(layout.tests):
            item = test.item
            own_locks, is_alone = locks.get(index, ((), False))
            planned.append(
                Planned(
                    id=test.id,
                    batch=layout.batch[index],
                    scope=self._scope_of(item.parent),
                    stage=layout.stage[index],
                    locks=own_locks,
                    alone=is_alone,
                    cleanup=test.is_cleanup,
                    pulled=test in pulled,
                    nodeid="" if item.nodeid == test.id else str(item.nodeid),
                    block=blocks.get(test),
                    series=series_of.get(index, 0),
                    shared=self._shared(item) if self._shares_fixtures else (),
                )
            )
        plan = Plan(
            planned,
            layout.joins,
            layout.edges,
            ties=layout.ties,
            scopes=self._parents,
            series=series,
            dividers=self._dividers(),
            retries=layout.retries,
            strict_batches=strict_batches,
            shares_fixtures=self._shares_fixtures,
            cycles=layout.cycles,
        )
        units = find_units(plan, self._groups(), layout.isolation, partial(self._may_follow, untied))
        return plan._replace(units=units)

    def _scope_of(self, node: Any) -> int:
        if node not in self._scopes:
            self._parents.append(self._scope_of(node.parent) if node.parent else SESSION)
            self._scopes[node] = len(self._parents) - 1
        return self._scopes[node]

    def _groups(self) -> list[str]:
        tests, mode = self._layout.tests, self._mode
        return [xdist_modes.group_of(test, mode) for test in tests] if mode in xdist_modes.GROUPING else []

    def _series(self) -> tuple[list[Series], dict[int, int]]:
        """The series, and each test's. Failing a class or module fixture, a session parameter makes one."""
        sets: Partition[int] = Partition()
        first_user: dict[Hashable, int] = {}
        outermost: dict[int, int] = {}  # by test: the scope of its fixtures
        for index, test in enumerate(self._layout.tests):
            instances = local_instances(test.item)
            variant = session_variant(test.item) if test.wide_params else ()
            if instances or variant:
                keys: list[Hashable] = [(instance, variant) for instance in instances] or [variant]
                sets.merge_all([index, *(first_user.setdefault(key, index) for key in keys)])
                # A parent is numbered before its children.
                outermost[index] = min((self._scope_of(one.node) for one in instances), default=SESSION)
        series, series_of = [Series()], {}
        nodes = list(self._scopes)
        for tests in sorted(map(sorted, sets.sets())):
            scope = min(outermost[test] for test in tests)
            series_of.update(dict.fromkeys(tests, len(series)))
            series.append(Series(getattr(nodes[scope], "nodeid", ""), scope))
        return series, series_of

    def _locks(self) -> dict[int, tuple[Sequence[str], bool]]:
        """By test, its locks and whether it runs alone. A step that may be retried runs all the steps."""
        tests = self._layout.tests
        sets: dict[int, Sequence[int]] = {retry.tests[0]: retry.tests for retry in self._layout.retries}
        in_retry = {test for own in sets.values() for test in own}
        for index, test in enumerate(tests):
            for declaration in test.declarations:
                if (declaration.locks or declaration.alone) and index not in in_retry:
                    sets[index] = [index]
        found: dict[int, tuple[Sequence[str], bool]] = {}
        for own in sets.values():
            declarations = [declaration for index in own for declaration in tests[index].declarations]
            locks = sorted({lock for declaration in declarations for lock in declaration.locks})
            found.update(dict.fromkeys(own, (locks, any(declaration.alone for declaration in declarations))))
        return found

    def _dividers(self) -> list[int]:
        tests = self._layout.tests
        dividers: set[int] = set()
        for key in combined.order_keys(self._config, self._mode):
            values = list(map(key, tests))
            dividers.update(index for index in range(1, len(tests)) if values[index] != values[index - 1])
        if goes_first := _goes_first(self._config, tests):
            first = [index for index, test in enumerate(tests) if goes_first(test.item.nodeid)]
            dividers.update(index + 1 for index in first[-1:])
        return sorted(dividers)

    def _may_follow(self, untied: Container[Test], one: int, other: int) -> bool:
        """Whether two links of a plain chain may share state that cannot be seen."""
        first, second = self._layout.tests[one], self._layout.tests[other]
        if not self._mode or self._same_worker == "never" or second in untied:
            return False
        is_one_class = first.place is second.place and first.place.address != first.place.file
        return is_one_class or not _wide_fixtures(first.item).isdisjoint(_wide_fixtures(second.item))

    def _shared(self, item: pytest.Item) -> list[str]:
        """The shared fixtures that an item needs, also through other shared fixtures."""

        def needs(definition: pytest.FixtureDef[object]) -> list[pytest.FixtureDef[object]]:
            recipe = recipe_of(definition)
            names = recipe.needs if recipe else definition.argnames
            return [one for name in names for one in visible_fixtures(item, name)[-1:]]

        direct = [found[-1] for found in fixture_definitions(item).values() if recipe_of(found[-1])]
        recipes = filter(None, map(recipe_of, reach(direct, needs)))
        return sorted({key_of(recipe, self._config) for recipe in recipes})


def _wide_fixtures(item: pytest.Item) -> set[object]:
    return {found[-1] for found in fixture_definitions(item).values() if found[-1].scope != "function"}


def _goes_first(config: pytest.Config, tests: Sequence[Test]) -> Callable[[str], bool] | None:
    """What `--ff` or `--nf` puts first."""
    if config.getoption("failedfirst", False) and (failed := config.cache.get("cache/lastfailed", {})):
        return lambda nodeid: nodeid in failed
    if config.getoption("newfirst", False):
        known = set(config.cache.get("cache/nodeids", []))
        items = [test.item for test in tests]
        newest = max({item.path: None for item in items}, key=lambda path: path.stat().st_mtime, default=None)
        # With no new test, what comes first is the file that was saved last.
        first = {item.nodeid for item in items} - known or {
            item.nodeid for item in items if item.path == newest
        }
        return first.__contains__
    return None
