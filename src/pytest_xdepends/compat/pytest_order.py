"""pytest-order's marks. It sorts the tests and warns of bad names itself; here they make tests wait."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby, pairwise

import pytest

from ..core.declarations import Test
from ..core.linking.steps import scenarios_by_value
from ..core.planning.soft_edges import Ordering
from . import pytest_ordering
from .detection import WITHIN_FILES, is_order_edge

Position = tuple[int, int]
Move = tuple[Sequence[int], Sequence[int], Callable[..., Position]]

FROM_START, IN_BETWEEN, FROM_END = range(3)
UNNUMBERED = (IN_BETWEEN, 0)


def position(item: pytest.Item) -> Position:
    """Sorts as it does: numbers from 0 up, then tests without one, then negative numbers."""
    words = getattr(sys.modules.get("pytest_order.sorter"), "orders_map", {})
    for mark in item.iter_markers("order") if item.config.pluginmanager.has_plugin("orderingplugin") else ():
        index = mark.args[0] if mark.args else mark.kwargs.get("index")
        number = words.get(index) if isinstance(index, str) else index
        if isinstance(number, int):
            if number >= 0:
                return FROM_START, number
            return FROM_END, number
    number = pytest_ordering.order_key(item) if pytest_ordering.is_active(item.config) else None
    if isinstance(number, int):
        return (FROM_START if number >= 0 else FROM_END), number
    return UNNUMBERED


def has_relative_mark(test: Test) -> bool:
    return any(is_order_edge(mark, "relative") for mark in test.item.iter_markers("order"))


def order_key(item: pytest.Item) -> Hashable:
    return position(item), tuple(
        id(mark) for mark in item.iter_markers("order") if is_order_edge(mark, "relative")
    )


def find_orderings(config: pytest.Config, tests: Sequence[Test], in_force: str) -> Iterator[Ordering]:
    if in_force == "none":
        return
    has_relative = config.pluginmanager.has_plugin("orderingplugin")
    marked = [
        (index, mark)
        for index, test in enumerate(tests)
        for mark in test.item.iter_markers("order")
        if has_relative and is_order_edge(mark, "relative")
    ]
    relative = list(_relative(tests, marked)) if marked else []
    yield from relative
    if in_force != "relative":
        positions = _positions(tests, {index for index, _ in marked}, relative)
        yield from _numbered(config, tests, positions, is_by_file=in_force == WITHIN_FILES)


def _positions(tests: Sequence[Test], marked: set[int], relative: Sequence[Ordering]) -> list[Position]:
    """A test with only a relative mark stays among the unnumbered, unless the mark takes it out of them.

    The steps of a scenario for each of several values go as one, since the values take turns.
    """
    positions = [position(test.item) for test in tests]
    movable = {index for index in marked if positions[index] == UNNUMBERED}
    for steps in scenarios_by_value(tests):
        first = min(positions[index] for index in steps)
        for index in steps:
            positions[index] = first
    moves = [(one.before, one.after, max) for one in relative]
    while _move(positions, movable, moves):
        pass
    moves = [(one.after, one.before, min) for one in reversed(relative)]
    while _move(positions, movable, moves):
        pass
    return positions


def _move(positions: list[Position], movable: set[int], moves: Sequence[Move]) -> bool:
    """Take each test as far as those that it must pass. False if none had to move."""
    has_moved = False
    for fixed, moving, furthest in moves:
        goal = furthest(positions[index] for index in fixed)
        for index in movable.intersection(moving):
            if furthest(positions[index], goal) != positions[index]:
                positions[index] = goal
                has_moved = True
    return has_moved


def _relative(tests: Sequence[Test], marked: list[tuple[int, pytest.Mark]]) -> Iterator[Ordering]:
    """A name is the end of a test's or class's id, and the rest of that id must begin the asker's."""
    by_address: dict[str, list[int]] = defaultdict(list)
    for index, test in enumerate(tests):
        for address in {test.address, test.bare, test.place.address}:
            by_address[address].append(index)
    askers: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, mark in marked:
        address = tests[index].address
        starts = [address[: match.end()] for match in re.finditer("^|/|::", address.partition("[")[0])]
        for keyword in ("after", "before"):
            names = mark.kwargs.get(keyword) or ()
            if not isinstance(names, (list, tuple)):
                names = [names]
            for name in names:
                for start in starts:
                    target = f"{start}{name}"
                    if target in by_address:
                        askers[keyword, target].append(index)
    for (keyword, target), own in askers.items():
        if others := sorted(set(by_address[target]).difference(own)):
            if keyword == "after":
                yield Ordering(others, own, target)
            else:
                yield Ordering(own, others, f"before {target}")


def _numbered(
    config: pytest.Config, tests: Sequence[Test], positions: list[Position], *, is_by_file: bool
) -> Iterator[Ordering]:
    scope, level = config.getoption("order_scope", None), int(config.getoption("order_scope_level", 0) or 0)
    sorted_apart: dict[object, list[int]] = defaultdict(list)
    for index, test in enumerate(tests):
        if scope == "module" or (is_by_file and scope != "class"):
            sorted_apart[test.place.file].append(index)
        elif scope == "class":
            sorted_apart[test.place.address].append(index)
        else:
            folders = test.place.file.split("/")[:level]
            sorted_apart[tuple(folders)].append(index)
    # With these it may put equal numbers apart, so only the order that it has made can tell.
    keeps_gaps = config.getoption("sparse_ordering", False) or config.getoption("order_group_scope", None)
    for indices in sorted_apart.values():
        if keeps_gaps:
            in_order = indices
        else:
            in_order = sorted(indices, key=positions.__getitem__)
        levels = [(key, list(same)) for key, same in groupby(in_order, positions.__getitem__)]
        for (key, before), (_, after) in pairwise(levels):
            if key == UNNUMBERED:
                label = "the tests with no order"
            else:
                label = f"order {key[1]}"
            yield Ordering(before, after, label)
