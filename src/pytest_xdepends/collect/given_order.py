"""The order that pytest and its plugins give the tests, which planning then changes as little as it can.

A test that is pulled in was never shown to the plugins that sort. So this works out the place that it would
have had in a full run.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Protocol

import pytest

from ..graph.declarations import Test, containers
from ..graph.features import Ordering
from ..graph.pairing import scenarios_by_value
from ..internals.pytest import reorder_items
from .deselection import Deselection, is_shuffled
from .extra_files import FileCollector
from .items import items_of


class Sorting(Protocol):
    """The order that another plugin gives to tests by their marks."""

    def position(self, test: Test) -> tuple[int, int]:
        """Return the key by which it sorts a test."""

    def is_relative(self, test: Test) -> bool:
        """Return whether a test's mark puts it before or after another test."""

    def order_key(self, test: Test) -> Hashable:
        """Return a key that is equal for neighbours whose order it leaves open."""

    def orderings(self, tests: Sequence[Test], setting: str) -> Iterable[Ordering]:
        """Return the waits that the marks ask for under this value of `--depends-order-marks`."""


def is_reordered(collected: list[pytest.Item], given: list[pytest.Item]) -> bool:
    """Return whether a plugin has set an order, which then counts for more than keeping files together."""
    if given == collected:
        return False
    kept = set(map(id, given))
    for items in (collected, reorder_items(collected)):
        if [item for item in items if id(item) in kept] == given:
            return False
    return True


def regrouped(tests: Sequence[Test]) -> list[Test]:
    """Return the tests in pytest's order for wide parameters, where those that share a value are together."""
    if not any(test.wide_params for test in tests):
        return list(tests)
    place = {id(item): index for index, item in enumerate(reorder_items(items_of(tests)))}
    return sorted(tests, key=lambda test: place.get(id(test.item), len(place)))


def scenarios_together(tests: list[Test]) -> list[Test]:
    """Part the scenarios of a class that a sorting plugin has mixed, which would end their fixtures early."""
    places = {test: (index, 0) for index, test in enumerate(tests)}
    for indices in scenarios_by_value(tests):
        steps = [tests[index] for index in indices]
        by_value = regrouped(steps)
        if by_value != steps:
            for turn, step in enumerate(by_value):
                places[step] = (indices[0], turn)
    return sorted(tests, key=places.__getitem__)


class GivenOrder:
    """Sorts tests as pytest and its plugins would have, had they seen them all."""

    def __init__(
        self,
        config: pytest.Config,
        file_collector: FileCollector,
        deselection: Deselection,
        *,
        is_reordered: bool,
    ) -> None:
        self._config = config
        self.sorting: Sorting | None = config.hook.pytest_xdepends_sorting(config=config)
        self._file_collector = file_collector
        self._deselection = deselection
        self._is_reordered = is_reordered
        self._places: dict[int, int] = {}  # by item, in the order that the hooks have made

    def as_collected(self, tests: Sequence[Test]) -> list[Test]:
        """Return the order in which a run with no arguments collects these tests."""
        paths: dict[str, int] = {}
        for index, path in enumerate(self._file_collector.suite()):
            paths.setdefault(path, index)

        @cache
        def file_order(file: str) -> tuple[int, list[str]]:
            return min(paths.get(path, len(paths)) for path in containers(file)), file.split("/")

        def key(test: Test) -> tuple[tuple[int, list[str]], int]:
            return file_order(test.place.file), self._file_collector.position(test.item)

        return sorted(tests, key=key)

    def sorted_by_marks(self, tests: list[Test]) -> list[Test]:
        if self.sorting is None:
            return tests
        return sorted(tests, key=self.sorting.position)

    def unshuffled(self, tests: list[Test]) -> list[Test]:
        """Return the tests in an order that is the same in every job."""
        if is_shuffled(self._config):
            return self._as_written(tests)
        return tests

    def within_file(self, tests: Sequence[Test]) -> list[Test]:
        """Sort tests of one file as the hooks have, unless that order lacks some of them or is a shuffle."""
        if not self._places and not is_shuffled(self._config):
            self._places = {id(item): index for index, item in enumerate(self._deselection.selected)}
        if all(id(test.item) in self._places for test in tests):
            return sorted(tests, key=lambda test: self._places[id(test.item)])
        return self.sorted_by_marks(regrouped(self._as_written(tests)))

    def as_steps(self, tests: Sequence[Test]) -> list[Test]:
        """Sort the steps of a scenario as they are written, unless a plugin has sorted them.

        pytest's regrouping by parameters does not count.
        """
        written = self.sorted_by_marks(self._as_written(tests))
        if not self._is_reordered:
            return written
        given = self.within_file(tests)
        has_relative_mark = self.sorting is not None and any(map(self.sorting.is_relative, tests))
        if any(test.wide_params for test in tests) and not has_relative_mark:
            return written
        return given

    def _as_written(self, tests: Sequence[Test]) -> list[Test]:
        return sorted(tests, key=lambda test: (test.place.file, self._file_collector.position(test.item)))
