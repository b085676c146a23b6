"""From a layout to a plan: what the scheduler must know of each item, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any

import pytest

from ..core.declarations import Test
from ..core.graph import Partition, reach
from ..core.plan import SESSION, Plan, Planned, Series, Tie
from ..core.planning.planner import Layout
from ..core.planning.units import find_followers, find_units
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
        self._variants: dict[object, int] = {(): 0}
        self._scope_of(session)

    def plan(self, blocks: Mapping[Test, Block], pulled: Container[Test], untied: Container[Test]) -> Plan:
        layout = self._layout
        series, series_of, fixture_scopes = self._series()
        tiers, followers, locks = self._tiers(), self._followers(untied), self._locks()
        planned = []
        for index, test in enumerate(layout.tests):
            item = test.item
            variant = session_variant(item) if test.wide_params else ()
            planned.append(
                Planned(
                    test.id,
                    layout.batch[index],
                    self._scope_of(item.parent),
                    layout.stage[index],
                    *locks.get(index, ((), False)),
                    test.is_cleanup,
                    test in pulled,
                    "" if item.nodeid == test.id else str(item.nodeid),
                    blocks.get(test),
                    tiers[index],
                    series_of.get(index, 0),
                    self._variants.setdefault(variant, len(self._variants)),
                    followers.get(index),
                    layout.ties.writes.get(index, ()),
                    self._shared(item) if self._shares_fixtures else (),
                )
            )
        plan = Plan(
            planned,
            layout.joins,
            layout.edges,
            ties=[Tie(tie.tests, tie.reasons) for tie in layout.ties.sets],
            scopes=self._parents,
            series=series,
            fences=combined.fences([test.item for test in layout.tests]),
            retries=layout.retries,
            shares_fixtures=self._shares_fixtures,
            cycles=layout.cycles,
        )
        return plan._replace(units=find_units(plan, layout.ties.sets, self._groups(), fixture_scopes))

    def _scope_of(self, node: Any) -> int:
        if node not in self._scopes:
            self._parents.append(self._scope_of(node.parent) if node.parent else SESSION)
            self._scopes[node] = len(self._parents) - 1
        return self._scopes[node]

    def _groups(self) -> list[str]:
        tests, mode = self._layout.tests, self._mode
        return [xdist_modes.group_of(test, mode) for test in tests] if mode in xdist_modes.GROUPING else []

    def _series(self) -> tuple[list[Series], dict[int, int], dict[int, int]]:
        """The series, and by test its series and the deepest scope of its class and module fixtures."""
        sets: Partition[int] = Partition()
        first_user: dict[Hashable, int] = {}
        scopes: dict[int, list[int]] = {}
        for index, test in enumerate(self._layout.tests):
            if instances := local_instances(test.item):
                variant = session_variant(test.item) if test.wide_params else ()
                sets.merge_all([index, *(first_user.setdefault((one, variant), index) for one in instances)])
                scopes[index] = [self._scope_of(instance.node) for instance in instances]
        series, series_of = [Series()], {}
        nodes = list(self._scopes)
        for tests in sorted(map(sorted, sets.sets())):
            outermost = min(scope for test in tests for scope in scopes[test])  # a parent is numbered first
            series_of.update(dict.fromkeys(tests, len(series)))
            series.append(Series(getattr(nodes[outermost], "nodeid", ""), outermost))
        return series, series_of, {test: max(own) for test, own in scopes.items()}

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

    def _tiers(self) -> list[int]:
        tests, edges = self._layout.tests, self._layout.edges
        tiers = [0] * len(tests)
        if keys := combined.tier_keys(self._config, self._mode):
            values = [[key(test) for key in keys] for test in tests]
            for index in range(1, len(tests)):
                tiers[index] = tiers[index - 1] + (values[index] != values[index - 1])
        if goes_first := _goes_first(self._config, tests):
            first = [index for index, test in enumerate(tests) if goes_first(test.item.nodeid)]
            lead = max(tiers, default=0) + 1
            for node in reach(first, lambda node: [other for other, _ in edges[node]]):
                if node < len(tests):
                    tiers[node] -= lead
        return tiers

    def _followers(self, untied: Container[Test]) -> dict[int, int]:
        tests = self._layout.tests

        def may_share(one: int, other: int) -> bool:
            first, second = tests[one], tests[other]
            if second in untied:
                return False
            is_one_class = first.place is second.place and first.place.address != first.place.file
            return is_one_class or not _wide_fixtures(first.item).isdisjoint(_wide_fixtures(second.item))

        if not self._mode or self._same_worker == "never":
            return {}
        return find_followers(self._layout.edges, len(tests), may_share)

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
