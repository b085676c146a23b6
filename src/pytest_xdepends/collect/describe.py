"""What the scheduler must know of each item, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

import pytest

from ..core.declarations import Test
from ..core.plan import Planned
from ..core.planning.planner import Layout
from ..core.planning.problems import Problems
from .state.fixtures import StateFinder, session_variant


def describe(
    config: pytest.Config,
    layout: Layout,
    problems: Problems,
    state: StateFinder,
    added: Container[Test],
    dist: str,
) -> tuple[list[Planned], list[int]]:
    """The plan's tests and scopes. `added` are the tests that the user did not select."""
    scopes: dict[object, int] = {}
    parents: list[int] = []

    def scope_of(node: Any) -> int:
        if node not in scopes:
            parents.append(scope_of(node.parent) if node.parent else 0)
            scopes[node] = len(parents) - 1
        return scopes[node]

    keys: dict[object, int] = {}

    def warm(item: pytest.Item) -> list[int]:
        shared = session_variant(item)
        nodes = sorted({scope_of(node) for _, node in state.fixtures.get(id(item), ())})
        own = [keys.setdefault((shared, node), len(keys) + 1) for node in nodes]
        return [-keys.setdefault(shared, len(keys) + 1), *own] if shared else own

    goes_first = _goes_first(config, layout.tests)
    planned = []
    for test, batch, stage in zip(layout.tests, layout.batch, layout.stage, strict=True):
        item: Any = test.item
        nodeid = item.nodeid
        locks: tuple[str, ...] = ()
        alone = False
        for declaration in test.declarations:
            if declaration.locks:
                locks = tuple(sorted({*locks, *declaration.locks}))
            alone = alone or declaration.alone
        planned.append(
            Planned(
                test.id,
                batch,
                scope_of(item.parent),
                warm(item) if test.params or id(item) in state.fixtures else (),
                stage,
                locks,
                alone,
                test.is_cleanup,
                test in added,
                bool(goes_first and goes_first(nodeid)),
                _group(item, test.place.address, test.place.file, dist) if dist else "",
                "" if nodeid == test.id else nodeid,
                problems.blocks.get(test),
            )
        )
    return planned, parents or [0]


def _goes_first(config: pytest.Config, tests: Sequence[Test]) -> Callable[[str], bool] | None:
    if config.getoption("failedfirst", False) and (failed := config.cache.get("cache/lastfailed", {})):
        return lambda nodeid: nodeid in failed
    if config.getoption("newfirst", False):
        known = set(config.cache.get("cache/nodeids", []))
        items: list[Any] = [test.item for test in tests]
        newest = max({item.path: None for item in items}, key=lambda path: path.stat().st_mtime, default=None)
        # With no new test, what comes first is the file that was saved last.
        first = {item.nodeid for item in items} - known or {
            item.nodeid for item in items if item.path == newest
        }
        return first.__contains__
    return None


def _group(item: pytest.Item, scope: str, file: str, dist: str) -> str:
    if dist == "loadgroup":
        marks = item.iter_markers("xdist_group")
        return "_".join(
            sorted({str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks})
        )
    return {"loadscope": scope, "loadfile": file}.get(dist, "")
