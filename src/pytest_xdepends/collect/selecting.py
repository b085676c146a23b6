"""From pytest's items to the selection: the tests that will run, with all that they need.

Following references collects more files, and hooks may mark those tests in turn. So selecting starts
over until a round finds nothing new. In a full run that is the first.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import pytest

from ..core.declarations import Options, Test, containers
from ..core.linking.catalog import Catalog
from ..core.linking.links import Linker
from ..core.linking.references import split_path
from ..core.linking.steps import scenarios_by_value
from ..core.planning.full_run import FullRun
from ..core.planning.placement import place_among
from ..core.planning.planner import Planner, Sources
from ..core.planning.selection import Selection
from ..core.verdicts import RULED_OUT, Cause
from ..dialects import pytest_order
from ..dialects.detection import order_marks_in_force
from ..dialects.selectors import find_selectors, is_shuffled
from ..paths import relative
from ..pytest_internals import reorder_items
from ..settings import Settings
from .brief import Brief
from .choice import Choice
from .finder import Finder
from .ignoring import Ignoring
from .locations import Locator
from .reader import Reader
from .stages import read_stages
from .state.finder import StateFinder
from .watch import Watch


def items_of(tests: Sequence[Test]) -> list[pytest.Item]:
    return [test.item for test in tests]


def _regrouped(tests: Sequence[Test]) -> list[Test]:
    """As pytest puts together the tests that share a value of a wide parameter."""
    if not any(test.wide_params for test in tests):
        return list(tests)
    place = {id(item): index for index, item in enumerate(reorder_items(items_of(tests)))}
    return sorted(tests, key=lambda test: place.get(id(test.item), len(place)))


def _scenarios_together(tests: list[Test]) -> list[Test]:
    """A plugin that sorts by number mixes the scenarios of a class, which ends their fixtures too soon."""
    places = {test: (index, 0) for index, test in enumerate(tests)}
    for indices in scenarios_by_value(tests):
        steps = [tests[index] for index in indices]
        if (regrouped := _regrouped(steps)) != steps:
            places.update((step, (indices[0], turn)) for turn, step in enumerate(regrouped))
    return sorted(tests, key=places.__getitem__)


class Selecting:
    def __init__(self, watch: Watch, settings: Settings, brief: Brief) -> None:
        self._session = session = watch.session
        self._config = config = session.config
        self._settings = settings
        self._brief = brief
        self.sees_declarations = bool(brief.rules) or watch.sees_declarations(settings.order_marks)
        # A run that is only watched must get no tie, which would take it away from xdist.
        self._reads_code = self.sees_declarations or settings.changes_run or settings.runs_nothing
        self.collected = watch.collected or []
        self.is_reordered = self._is_reordered()
        selectors = find_selectors(config, settings.selectors)
        ignoring = Ignoring(config, list(selectors.values()))
        self.finder = Finder(session, watch.recorder, [*self.collected, *session.items], ignoring)
        self.choice = Choice(watch, self.finder, selectors, frozenset(brief.stepwise_passed))
        self.locate = Locator(config)
        self.options = Options(
            settings.failed_action,
            settings.missing_action,
            settings.strict_batches,
            settings.same_worker,
            settings.only_selected,
            settings.with_dependents,
            brief.rules,
            None if brief.narrowing else settings.shard,
        )
        self._order_marks = order_marks_in_force(config, settings.order_marks)
        self._given: dict[int, int] = {}  # each item's place in the order that the hooks have made
        known = len(self.finder.items)
        self._stages = read_stages(config, settings.stages, self.finder)
        self.choice.add_unseen(self.finder.items[known:])
        self._narrow()

    def planner(self, selection: Selection) -> Planner:
        find_orderings = partial(pytest_order.find_orderings, self._config, in_force=self._order_marks)
        sources = Sources(self.locate, self._stages, find_orderings=find_orderings)
        if self._reads_code:
            find_uses = StateFinder(self._config, self.finder.items, self._settings.stateful_fixtures)
            sources = sources._replace(find_uses=find_uses)
        return Planner(selection, self.options, sources)

    def select(self) -> tuple[Selection, list[Test]]:
        """The selection, and the tests in it that the user chose."""
        selection, chosen = self._rounds()
        if self.choice.resume_stepwise_at(self._brief.stepwise_failed, items_of(selection.run)):
            selection, chosen = self._rounds()
        return selection, chosen

    def arrange(self, selection: Selection, chosen: list[Test]) -> tuple[list[Test], FullRun | None]:
        """The tests of the run in their given order, and the full run if they are only part of one.

        That order is the full run's, unless the arguments or a plugin have put the chosen tests in another.
        """
        known = [test for test in selection.linker.catalog.tests if not test.is_gap]
        is_whole = len(known) <= len(chosen) and not self.options.shard
        may_have_edges = self._order_marks != "none" or any(test.declarations for test in known)
        if is_whole or len(selection.run) < 2 or not may_have_edges:
            return _scenarios_together(selection.run) if self.is_reordered else selection.run, None
        regrouped = _regrouped(self._as_collected(known))
        given = self._sorted_by_marks(regrouped)
        is_plain = given == regrouped
        place = {test: index for index, test in enumerate(given)}
        places = [place.get(test, -1) for test in chosen]
        is_as_in_full = places == sorted(set(places) - {-1})
        with selection.linker.loading_nothing():
            everything = Selection(known, selection.linker, Options(only_selected=True), {})
            tests = given if is_plain else _scenarios_together(given)
            full = self.planner(everything).full_run(tests, lambda test: is_plain)
        if is_as_in_full:
            running = set(selection.run)
            return [test for test in full.order if test in running], full
        added = selection.run[len(chosen) :]
        tests = place_among(chosen, added, lambda test: place.get(test, 0))
        if any(test.wide_params for test in added):
            tests = _regrouped(tests)
        return _scenarios_together(tests) if self.is_reordered else tests, full

    def _as_collected(self, tests: Sequence[Test]) -> list[Test]:
        """In the order in which a run with no arguments collects them."""
        paths = {path: index for index, path in reversed(list(enumerate(self.finder.suite())))}

        @cache
        def file_order(file: str) -> tuple[int, list[str]]:
            return min(paths.get(path, len(paths)) for path in containers(file)), file.split("/")

        return sorted(tests, key=lambda test: (file_order(test.place.file), self.finder.position(test.item)))

    def _sorted_by_marks(self, tests: list[Test]) -> list[Test]:
        if order_marks_in_force(self._config, "all") != "all":
            return tests
        return sorted(tests, key=lambda test: pytest_order.position(test.item))

    def unshuffled(self, tests: list[Test]) -> list[Test]:
        """In an order that is the same in every job."""
        return self._as_written(tests) if is_shuffled(self._config) else tests

    def _as_written(self, tests: Sequence[Test]) -> list[Test]:
        return sorted(tests, key=lambda test: (test.place.file, self.finder.position(test.item)))

    def is_wholly_selected(self, reference: str) -> bool:
        """Whether the run has all that a reference from rootdir might have been meant to name."""
        config, root = self._config, self._config.rootpath
        places = containers(os.path.normpath(split_path(reference)[0]).replace(os.sep, "/"))
        place = next((place for place in places if os.path.exists(root / place)), ".")
        typed = {relative(config.invocation_params.dir / str(arg), root) for arg in config.args}
        wanted = self.finder.suite() if place == "." else [place]
        is_covered = config.args_source is config.ArgsSource.TESTPATHS or all(
            typed.intersection(containers(one)) for one in wanted
        )
        selected = set(map(id, self.choice.selected))
        inside = (item for item in self.collected if Path(item.path).is_relative_to(root / place))
        return (
            is_covered and not config.getoption("lf", False) and all(id(item) in selected for item in inside)
        )

    def _narrow(self) -> None:
        narrowing = self._brief.narrowing
        if narrowing is None:
            return
        finder, ids = self.finder, set(narrowing.ids)
        if narrowing.overrides_selection:
            for file in sorted({test.partition("::")[0] for test in ids}):
                finder.load(file)
            self.choice.selected = list(finder.items)
        wanted = {
            id(test.item)
            for test in finder.reader.tests(self.choice.selected)
            if test.id in ids
            or (narrowing.paths and any(map(narrowing.paths.__contains__, containers(test.place.file))))
        }
        self.choice.narrow(lambda item: id(item) in wanted)

    def _rounds(self) -> tuple[Selection, list[Test]]:
        finder, choice = self.finder, self.choice
        while True:
            known, gaps = len(finder.items), len(finder.gaps)
            selection, chosen = self._round()
            new, running = finder.items[known:], items_of(selection.run)
            choice.add_unseen(new)
            has_news = choice.vet([*new, *running]) | choice.introduce(running, are_needed=True)
            if not has_news and selection.linker.missing:
                has_news = choice.introduce(finder.items, are_needed=False)
            if not has_news and len(finder.gaps) == gaps:
                return selection, chosen

    def _round(self) -> tuple[Selection, list[Test]]:
        finder = self.finder
        finder.reader = Reader(self._config)
        tests = finder.reader.tests(finder.items)
        chosen = self._chosen(tests)
        linker = Linker(Catalog([*tests, *finder.gaps.values()], finder), self.options, self._in_order)
        selection = Selection(chosen, linker, self.options, self._brief.earlier)
        selection.repeat_lost_work(self.planner(selection).tied_sets)
        selection.spare_doomed_work()
        selection.link_absent()
        return selection, chosen

    def _chosen(self, tests: list[Test]) -> list[Test]:
        """The selected tests. Those of the others that are ruled out are marked so."""
        choice = self.choice
        if self._settings.keep:
            cleanups = {id(test.item) for test in tests if test.is_cleanup}
            choice.narrow(lambda item: id(item) not in cleanups)
        if len(tests) == len(choice.selected) and items_of(tests) == choice.selected:
            return tests
        unselected = {id(test.item): test for test in tests}
        # Before pytest 9, --keep-duplicates may list one item twice.
        chosen = [
            unselected.pop(id(item)) if id(item) in unselected else self.finder.reader.tests([item])[0]
            for item in choice.selected
        ]
        for test in unselected.values():
            by = (
                "--depends-keep"
                if self._settings.keep and test.is_cleanup
                else choice.ruled_out_by(test.item)
            )
            if by:
                test.out = Cause(test.id, RULED_OUT + by)
        return chosen

    def _in_order(self, tests: Sequence[Test]) -> list[Test]:
        """Tests of one file in the order that the hooks have made, if that has them all and is no shuffle."""
        if not self._given and not is_shuffled(self._config):
            self._given = {id(item): index for index, item in enumerate(self.choice.selected)}
        if all(id(test.item) in self._given for test in tests):
            return sorted(tests, key=lambda test: self._given[id(test.item)])
        return self._sorted_by_marks(_regrouped(self._as_written(tests)))

    def _is_reordered(self) -> bool:
        """Whether a plugin has set an order, which then counts for more than keeping files together."""
        given = self._session.items
        if given == self.collected:
            return False
        kept = set(map(id, given))
        return all(
            [item for item in items if id(item) in kept] != given
            for items in (self.collected, reorder_items(self.collected))
        )
