"""pytest-order's marks. It sorts the tests and warns of bad names itself; here they make tests wait."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby, pairwise

import pytest

from ...graph.declarations import Test
from ...graph.features import Ordering
from ...graph.pairing import scenarios_by_value
from . import has_order_plugin, has_pytest_ordering, is_order_edge

Position = tuple[int, int]
Move = tuple[Sequence[int], Sequence[int], Callable[..., Position]]

FROM_START, IN_BETWEEN, FROM_END = range(3)
UNNUMBERED = (IN_BETWEEN, 0)


def pytest_xdepends_sorting(config: pytest.Config) -> OrderMarks | None:
    return OrderMarks(config) if has_order_plugin(config) else None


class OrderMarks:
    """The order that pytest-order or pytest-ordering gives to tests. `Sorting` describes the methods."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def position(self, test: Test) -> Position:
        return position(test.item)

    def is_relative(self, test: Test) -> bool:
        return bool(_relative_marks(test))

    def order_key(self, test: Test) -> Hashable:
        return position(test.item), tuple(map(id, _relative_marks(test)))

    def orderings(self, tests: Sequence[Test], setting: str) -> Iterator[Ordering]:
        """Yield what the order marks make each test wait for."""
        marked = []
        if self._config.pluginmanager.has_plugin("orderingplugin"):
            marked = [(index, mark) for index, test in enumerate(tests) for mark in _relative_marks(test)]
        relative = list(_relative(tests, marked)) if marked else []
        yield from relative
        if setting != "relative":
            positions = _positions(tests, {index for index, _ in marked}, relative)
            yield from _numbered(self._config, tests, positions, is_by_file=setting != "all")


def _relative_marks(test: Test) -> list[pytest.Mark]:
    return [mark for mark in test.item.iter_markers("order") if is_order_edge(mark, "relative")]


def position(item: pytest.Item) -> Position:
    """Return the key by which pytest-order sorts a test.

    Numbers from 0 up come first, then tests without a number, then negative numbers.
    """
    words = getattr(sys.modules.get("pytest_order.sorter"), "orders_map", {})
    marks = []
    if item.config.pluginmanager.has_plugin("orderingplugin"):
        marks = list(item.iter_markers("order"))
    for mark in marks:
        index = mark.args[0] if mark.args else mark.kwargs.get("index")
        number = words.get(index) if isinstance(index, str) else index
        if isinstance(number, int):
            if number >= 0:
                return FROM_START, number
            return FROM_END, number
    run = item.get_closest_marker("run")  # pytest-ordering turns all its marks into this one
    number = run.kwargs.get("order") if run and has_pytest_ordering(item.config) else None
    if isinstance(number, int):
        return (FROM_START if number >= 0 else FROM_END), number
    return UNNUMBERED


def _positions(tests: Sequence[Test], marked: set[int], relative: Sequence[Ordering]) -> list[Position]:
    """Return each test's position.

    A test with only a relative mark stays among the unnumbered, unless the mark takes it out of them. The
    steps of a scenario for each of several values go as one, since the values take turns.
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
    """Yield the waits that `before=` and `after=` ask for.

    A name is the end of a test's or class's id, and the rest of that id must begin the asker's.
    """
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
    """Yield orderings that make the tests of each order number wait for those of the one before."""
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
