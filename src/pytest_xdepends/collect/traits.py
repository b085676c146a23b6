"""What the plan needs to know of pytest's items: their scopes, fixtures, xdist groups and checksums."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any
from zlib import crc32

import pytest

from ..graph.declarations import Test
from ..graph.plan import SESSION, Checksums, Plan
from ..graph.planner import Layout, Scopes, Traits, build_plan
from ..graph.results import Block
from ..internals.pytest import is_built_in, taken_fixtures
from .fixtures import Instance, has_shared_fixture, local_instances, session_variant
from .items import items_of

GROUPING = ("loadscope", "loadfile", "loadgroup")


def make_plan(
    session: pytest.Session,
    layout: Layout,
    *,
    mode: str,
    same_worker: str,
    blocks: Mapping[Test, Block],
    pulled: Container[Test],
    untied: Container[Test],
) -> Plan:
    """Give the core's builder what only pytest knows. `mode` is xdist's, or empty in a serial run."""

    def may_follow(first: Test, second: Test) -> bool:
        if not mode or same_worker == "never" or second in untied:
            return False
        is_one_class = first.place is second.place and first.place.address != first.place.file
        return is_one_class or not _wide_fixtures(first.item).isdisjoint(_wide_fixtures(second.item))

    reader = TraitReader(session, mode)
    traits = [reader.traits(test) for test in layout.tests]
    is_parallel = mode not in ("", "each")
    plan = build_plan(
        layout,
        traits,
        reader.scopes(),
        blocks=blocks,
        pulled=pulled,
        may_follow=may_follow,
        is_parallel=is_parallel,
    )
    dividers = _dividers(session.config, layout.tests, mode)
    return plan._replace(dividers=dividers, shares_fixtures=has_shared_fixture(session))


class TraitReader:
    """Reads each test's scope, wide fixtures and xdist group from its item."""

    def __init__(self, session: pytest.Session, mode: str) -> None:
        self._mode = mode
        self._scopes: dict[object, int] = {}
        self._parents: list[int] = []
        self._labels: list[str] = []
        self._scope_of(session)

    def scopes(self) -> Scopes:
        """Return the scopes of the tests that have been read."""
        return Scopes(self._parents, self._labels)

    def traits(self, test: Test) -> Traits:
        """Return a test's scope, wide fixtures and xdist group."""
        item = test.item
        group = ""
        if self._mode in GROUPING:
            group = group_of(test, self._mode)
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
        """Return the number of a folder, file or class, and give it one if it is new."""
        if node not in self._scopes:
            self._parents.append(self._scope_of(node.parent) if node.parent else SESSION)
            self._labels.append(node.nodeid)
            self._scopes[node] = len(self._parents) - 1
        return self._scopes[node]

    def _instances(self, test: Test, local: Sequence[Instance]) -> dict[Hashable, int]:
        """Return the instances of a test's class and module fixtures, else one for its session parameters."""
        variant = session_variant(test.item) if test.wide_params else ()
        if local:
            return {(instance, variant): self._scope_of(instance.node) for instance in local}
        if variant:
            return {variant: SESSION}
        return {}


def _dividers(config: pytest.Config, tests: Sequence[Test], mode: str) -> list[int]:
    """Return where the serial order has a priority that a plugin, `--ff` or `--nf` has asked for."""
    dividers: set[int] = set()
    keys: list[Callable[[Test], Hashable]] = []  # where one changes, the order was asked for
    if sorting := config.hook.pytest_xdepends_sorting(config=config):
        keys.append(sorting.order_key)
    if mode in GROUPING and not config.getoption("loadscopereorder", True):
        keys.append(lambda test: group_of(test, mode) or test)
    for key in keys:
        values = list(map(key, tests))
        dividers.update(index for index in range(1, len(tests)) if values[index] != values[index - 1])
    goes_first = _goes_first(config, tests)
    first = [index for index, test in enumerate(tests) if test.item.nodeid in goes_first]
    if first:
        dividers.add(first[-1] + 1)
    return sorted(dividers)


def _wide_fixtures(item: pytest.Item) -> set[object]:
    return {definition for definition in taken_fixtures(item) if definition.scope != "function"}


def _goes_first(config: pytest.Config, tests: Sequence[Test]) -> Container[str]:
    """Return the node ids that `--ff` or `--nf` puts first."""
    if config.getoption("failedfirst", False):
        failed: dict[str, bool] = config.cache.get("cache/lastfailed", {})
        if failed:
            return failed
    if not config.getoption("newfirst", False) or not tests:
        return ()
    items = items_of(tests)
    new = {item.nodeid for item in items} - set(config.cache.get("cache/nodeids", []))
    if new:
        return new
    files = dict.fromkeys(item.path for item in items)
    saved_last = max(files, key=lambda path: path.stat().st_mtime)
    return {item.nodeid for item in items if item.path == saved_last}


def group_of(test: Test, mode: str) -> str:
    if mode == "loadgroup":
        marks = test.item.iter_markers("xdist_group")
        return "_".join(sorted(set(map(_group_name, marks))))
    return {"loadscope": test.place.address, "loadfile": test.place.file}.get(mode, "")


def _group_name(mark: pytest.Mark) -> str:
    if mark.args:
        return str(mark.args[0])
    return str(mark.kwargs.get("name", "default"))


def checksums(collected: Sequence[pytest.Item], plan: Plan, tests: Sequence[Test]) -> Checksums:
    """Return the checksums by which the controller sees how two workers' collections differ.

    `tests` are the plan's.
    """
    values = cases = 0
    for unit in plan.units:
        if not unit.is_isolated:
            continue
        for number in unit.tests:
            test = tests[number]
            params = test.params or {}
            text = _plain_text(list(params.values()))
            values += _checksum(test.bare + text)
            cases += _checksum(test.id + text)
    return Checksums(_checksum("\n".join(item.nodeid for item in collected)), values, cases)


def _checksum(text: str) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"))


def _plain_text(value: object, depth: int = 3) -> str:
    """Return a text for the plain parts of a value.

    It leaves out the suite's own objects, whose `repr` may do anything.
    """
    if type(value) in (str, bytes, bool, float):
        return repr(value)
    if type(value) is int:
        return hex(value)  # which has no limit on its length
    if isinstance(value, (tuple, list)) and depth:
        return ",".join(_plain_text(one, depth - 1) for one in value)
    return ""
