"""What the plan needs to know of pytest's items: their scopes, fixtures and groups."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import pytest

from ..compat import combined, xdist_modes
from ..core.declarations import Test
from ..core.plan import SESSION, Plan
from ..core.planning.builder import Scopes, Traits, build_plan
from ..core.planning.planner import Layout
from ..core.results import Block
from ..internals.pytest import is_built_in, taken_fixtures
from ..state_reader.fixtures import Instance, local_instances, session_variant
from .own_fixtures import has_shared_fixture


class TraitReader:
    def __init__(self, session: pytest.Session, layout: Layout, mode: str, same_worker: str) -> None:
        """`mode` is xdist's, or empty in a serial run."""
        self._config = session.config
        self._layout = layout
        self._mode = mode
        self._same_worker = same_worker
        self._shares_fixtures = has_shared_fixture(session)
        self._scopes: dict[object, int] = {}
        self._parents: list[int] = []
        self._labels: list[str] = []
        self._scope_of(session)

    def plan(self, blocks: Mapping[Test, Block], pulled: Container[Test], untied: Container[Test]) -> Plan:
        plan = build_plan(
            self._layout,
            self._traits,
            Scopes(self._parents, self._labels),  # which grow as the traits are read
            blocks=blocks,
            pulled=pulled,
            may_follow=partial(self._may_follow, untied),
            is_parallel=bool(self._mode) and self._mode != "each",
        )
        return plan._replace(dividers=self._dividers(), shares_fixtures=self._shares_fixtures)

    def _traits(self, test: Test) -> Traits:
        item = test.item
        group = ""
        if self._mode in xdist_modes.GROUPING:
            group = xdist_modes.group_of(test, self._mode)
        local = local_instances(item)
        own = [one.definition for one in local if not is_built_in(one.definition)]
        return Traits(
            fixtures=tuple(f"{definition.argname}@{definition.baseid}" for definition in own),
            scope=self._scope_of(item.parent),
            instances=self._instances(test, local),
            group=group,
            nodeid="" if item.nodeid == test.id else str(item.nodeid),
        )

    def _scope_of(self, node: Any) -> int:
        if node not in self._scopes:
            self._parents.append(self._scope_of(node.parent) if node.parent else SESSION)
            self._labels.append(node.nodeid)
            self._scopes[node] = len(self._parents) - 1
        return self._scopes[node]

    def _instances(self, test: Test, local: Sequence[Instance]) -> dict[Hashable, int]:
        """The instances of a test's class and module fixtures, else one for its session parameters."""
        variant = session_variant(test.item) if test.wide_params else ()
        if local:
            return {(instance, variant): self._scope_of(instance.node) for instance in local}
        if variant:
            return {variant: SESSION}
        return {}

    def _dividers(self) -> list[int]:
        tests = self._layout.tests
        dividers: set[int] = set()
        for key in combined.order_keys(self._config, self._mode):
            values = list(map(key, tests))
            dividers.update(index for index in range(1, len(tests)) if values[index] != values[index - 1])
        goes_first = _goes_first(self._config, tests)
        first = [index for index, test in enumerate(tests) if test.item.nodeid in goes_first]
        if first:
            dividers.add(first[-1] + 1)
        return sorted(dividers)

    def _may_follow(self, untied: Container[Test], first: Test, second: Test) -> bool:
        if not self._mode or self._same_worker == "never" or second in untied:
            return False
        is_one_class = first.place is second.place and first.place.address != first.place.file
        return is_one_class or not _wide_fixtures(first.item).isdisjoint(_wide_fixtures(second.item))


def _wide_fixtures(item: pytest.Item) -> set[object]:
    return {definition for definition in taken_fixtures(item) if definition.scope != "function"}


def _goes_first(config: pytest.Config, tests: Sequence[Test]) -> Container[str]:
    """The node ids that `--ff` or `--nf` puts first."""
    if config.getoption("failedfirst", False):
        failed: dict[str, bool] = config.cache.get("cache/lastfailed", {})
        if failed:
            return failed
    if not config.getoption("newfirst", False) or not tests:
        return ()
    items = [test.item for test in tests]
    new = {item.nodeid for item in items} - set(config.cache.get("cache/nodeids", []))
    if new:
        return new
    files = dict.fromkeys(item.path for item in items)
    saved_last = max(files, key=lambda path: path.stat().st_mtime)
    return {item.nodeid for item in items if item.path == saved_last}
