"""The order that pytest and its plugins give the tests, which planning then changes as little as it can.

A test that is pulled in was never shown to the plugins that sort. So this works out the place that it would
have had in a full run.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import pytest

from ..compat import pytest_order
from ..compat.detection import order_marks_in_force
from ..compat.selector_plugins import is_shuffled
from ..core.declarations import Test, containers
from ..core.linking.steps import scenarios_by_value
from ..internals.pytest import reorder_items
from .deselection import Deselection
from .extra_files import FileCollector
from .items import items_of


def is_reordered(collected: list[pytest.Item], given: list[pytest.Item]) -> bool:
    """Whether a plugin has set an order, which then counts for more than keeping files together."""
    if given == collected:
        return False
    kept = set(map(id, given))
    for items in (collected, reorder_items(collected)):
        if [item for item in items if id(item) in kept] == given:
            return False
    return True


def regrouped(tests: Sequence[Test]) -> list[Test]:
    """As pytest puts together the tests that share a value of a wide parameter."""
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
    def __init__(
        self,
        config: pytest.Config,
        file_collector: FileCollector,
        deselection: Deselection,
        *,
        is_reordered: bool,
    ) -> None:
        self._config = config
        self._file_collector = file_collector
        self._deselection = deselection
        self._is_reordered = is_reordered
        self._places: dict[int, int] = {}  # by item, in the order that the hooks have made

    def as_collected(self, tests: Sequence[Test]) -> list[Test]:
        """The order in which a run with no arguments collects these tests."""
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
        if order_marks_in_force(self._config, "all") != "all":
            return tests
        return sorted(tests, key=lambda test: pytest_order.position(test.item))

    def unshuffled(self, tests: list[Test]) -> list[Test]:
        """An order that is the same in every job."""
        if is_shuffled(self._config):
            return self._as_written(tests)
        return tests

    def within_file(self, tests: Sequence[Test]) -> list[Test]:
        """Tests of one file in the order that the hooks have made, if that has them all and is no shuffle."""
        if not self._places and not is_shuffled(self._config):
            self._places = {id(item): index for index, item in enumerate(self._deselection.selected)}
        if all(id(test.item) in self._places for test in tests):
            return sorted(tests, key=lambda test: self._places[id(test.item)])
        return self.sorted_by_marks(regrouped(self._as_written(tests)))

    def as_steps(self, tests: Sequence[Test]) -> list[Test]:
        """Steps go as they are written, unless a plugin has sorted them. pytest's regrouping does not
        count."""
        written = self.sorted_by_marks(self._as_written(tests))
        if not self._is_reordered:
            return written
        given = self.within_file(tests)
        if any(test.wide_params for test in tests) and not any(map(pytest_order.has_relative_mark, tests)):
            return written
        return given

    def _as_written(self, tests: Sequence[Test]) -> list[Test]:
        return sorted(tests, key=lambda test: (test.place.file, self._file_collector.position(test.item)))
