"""From pytest's items to the selection: the tests that will run, with all that they need.

Following references collects more files, and hooks may mark those tests in turn. So selecting starts
over until a round finds nothing new. In a full run that is the first.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest

from ..compat import combined, pytest_order, xdist_modes
from ..compat.detection import order_marks_in_force
from ..compat.selector_plugins import PROBE, find_selectors, is_shuffled
from ..core.declarations import Options, Test, containers
from ..core.linking.catalog import Catalog
from ..core.linking.linker import Linker
from ..core.linking.references import split_path
from ..core.linking.steps import scenarios_by_value
from ..core.planning.closure import Selection
from ..core.planning.full_run import FullRun
from ..core.planning.order import place_among
from ..core.planning.planner import Planner, Sources
from ..core.results import RULED_OUT, Cause
from ..core.text import some
from ..internals.pytest import reorder_items
from ..paths import relative
from ..settings import Settings
from ..state_reader.fixtures import instance_of
from ..state_reader.uses import StateFinder
from .deselection import Deselection
from .extra_files import FileCollector
from .hooks import CollectionHooks
from .ignoring import Ignoring
from .items import ItemReader
from .locations import Locator
from .narrowing import Narrower
from .plan_inputs import PlanInputs
from .services import used_fixtures
from .stages import read_stages


def items_of(tests: Sequence[Test]) -> list[pytest.Item]:
    return [test.item for test in tests]


def _regrouped(tests: Sequence[Test]) -> list[Test]:
    """As pytest puts together the tests that share a value of a wide parameter."""
    if not any(test.wide_params for test in tests):
        return list(tests)
    place = {id(item): index for index, item in enumerate(reorder_items(items_of(tests)))}
    return sorted(tests, key=lambda test: place.get(id(test.item), len(place)))


def _scenarios_together(tests: list[Test]) -> list[Test]:
    """Part the scenarios of a class that a sorting plugin has mixed, which would end their fixtures early."""
    places = {test: (index, 0) for index, test in enumerate(tests)}
    for indices in scenarios_by_value(tests):
        steps = [tests[index] for index in indices]
        if (regrouped := _regrouped(steps)) != steps:
            places.update((step, (indices[0], turn)) for turn, step in enumerate(regrouped))
    return sorted(tests, key=places.__getitem__)


def _instance_of(test: Test, fixture: str) -> Hashable | None:
    definition = used_fixtures(test.item).get(fixture)
    if definition is None or definition.scope == "function":
        return None
    instance = instance_of(definition, test.item)
    if definition.scope == "class" and instance.node is None:  # outside a class it lasts for one test
        return None
    return instance


class PullIn:
    def __init__(self, collection: CollectionHooks, settings: Settings, plan_inputs: PlanInputs) -> None:
        self._session = session = collection.session
        self._config = config = session.config
        self._settings = settings
        self._plan_inputs = plan_inputs
        self._probe: Any = config.pluginmanager.getplugin(PROBE)  # in an experiment
        self.sees_declarations = bool(plan_inputs.rules) or collection.sees_declarations(settings.order_marks)
        # A run that is only watched must get no tie, which would take it away from xdist.
        self._reads_code = self.sees_declarations or settings.changes_run or settings.runs_nothing
        self.unreadable: dict[str, str] = {}  # the tests whose code could not be read, each with the error
        self.collected = collection.collected or []
        self.is_reordered = self._is_reordered()
        selectors = find_selectors(config, settings.selectors)
        ignoring = Ignoring(config, list(selectors.values()))
        self.file_collector = FileCollector(
            session, collection.recorder, [*self.collected, *session.items], ignoring
        )
        self.deselection = Deselection(
            collection, self.file_collector, selectors, frozenset(plan_inputs.stepwise_passed)
        )
        self.locate = Locator(config)
        narrowing = plan_inputs.narrowing
        self.options = Options(
            failed_action=settings.failed_action,
            missing_action=settings.missing_action,
            strict_batches=settings.strict_batches,
            same_worker=settings.same_worker,
            only_selected=settings.only_selected,
            with_dependents=settings.with_dependents,
            rules=self._probe.rules(plan_inputs.rules) if self._probe else plan_inputs.rules,
            shard=None if narrowing and (narrowing.shard or narrowing.owed is not None) else settings.shard,
            slots=settings.slots,
            standing=frozenset(plan_inputs.standing),
        )
        self._order_marks = order_marks_in_force(config, settings.order_marks)
        self._given: dict[int, int] = {}  # each item's place in the order that the hooks have made
        known = len(self.file_collector.items)
        self._stages = read_stages(config, settings.stages, self.file_collector)
        self.file_collector.stage_of = self._stages.of_test
        self.narrower = Narrower(self.file_collector, self.deselection, self._linker)
        if narrowing:
            self.narrower.load_files(narrowing)
        self.deselection.add_unseen(self.file_collector.items[known:])
        if settings.stage:
            self.narrower.to_stages(settings.stage, self._stages)
        if narrowing:
            self.narrower.narrow(narrowing)

    def planner(self, selection: Selection) -> Planner:
        find_orderings = partial(pytest_order.find_orderings, self._config, in_force=self._order_marks)
        sources = Sources(
            self.locate,
            self._stages,
            find_orderings=find_orderings,
            instance_of=_instance_of,
            group_of=partial(xdist_modes.group_of, mode=self._plan_inputs.mode),
        )
        if self._reads_code and self._settings.same_worker == "never":
            sources = sources._replace(find_uses=lambda tests, related: combined.find_uses(tests))
        elif self._reads_code:
            items, stateful = self.file_collector.items, self._settings.stateful_fixtures
            find_uses = StateFinder(self._config, items, stateful, self.unreadable)
            sources = sources._replace(find_uses=find_uses)
        return Planner(selection, self.options, sources)

    def select(self) -> tuple[Selection, list[Test]]:
        """The selection, and the tests in it that the user chose."""
        selection, chosen = self._rounds()
        if self.deselection.resume_stepwise_at(self._plan_inputs.stepwise_failed, items_of(selection.run)):
            selection, chosen = self._rounds()
        return selection, chosen

    def arrange(self, selection: Selection, chosen: list[Test]) -> tuple[list[Test], FullRun | None]:
        """The tests of the run in their given order, and the full run if they are only part of one.

        That order is the full run's, unless the arguments or a plugin have put the chosen tests in another.
        """
        known = [test for test in selection.linker.catalog.tests if not test.is_uncollected]
        is_whole = len(known) <= len(chosen) and not self.options.shard
        may_have_edges = self._order_marks != "none" or any(test.declarations for test in known)
        if is_whole or len(selection.run) < 2 or not may_have_edges:
            return self._mended(selection.run), None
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
        return self._mended(tests), full

    def cut_ties(self, selection: Selection) -> Iterator[str]:
        """A warning for each tie of which another plugin has selected only some tests."""
        known = [test for test in selection.linker.catalog.tests if not test.is_uncollected]
        running = set(selection.run)
        cut_by = {test: self.deselection.foreign_selectors.get(id(test.item)) for test in known}
        if not any(by and test not in running for test, by in cut_by.items()):
            return
        with selection.linker.loading_nothing():
            everything = Selection(known, selection.linker, Options(only_selected=True), {})
            ties = self.planner(everything).tied_sets(known)
        for tie in ties:
            last = max((place for place, test in enumerate(tie) if test in running), default=0)
            if missing := [test for test in tie[:last] if cut_by[test] and test not in running]:
                yield (
                    f"{cut_by[missing[0]]} has selected {tie[last].id} without"
                    f" {some([test.id for test in missing], 3)}, though they share state."
                    " --depends-shard splits a suite without cutting ties."
                )

    def _mended(self, tests: list[Test]) -> list[Test]:
        if self.is_reordered:
            return _scenarios_together(tests)
        return tests

    def _as_collected(self, tests: Sequence[Test]) -> list[Test]:
        """In the order in which a run with no arguments collects them."""
        paths = {path: index for index, path in reversed(list(enumerate(self.file_collector.suite())))}

        @cache
        def file_order(file: str) -> tuple[int, list[str]]:
            return min(paths.get(path, len(paths)) for path in containers(file)), file.split("/")

        return sorted(
            tests, key=lambda test: (file_order(test.place.file), self.file_collector.position(test.item))
        )

    def _sorted_by_marks(self, tests: list[Test]) -> list[Test]:
        if order_marks_in_force(self._config, "all") != "all":
            return tests
        return sorted(tests, key=lambda test: pytest_order.position(test.item))

    def unshuffled(self, tests: list[Test]) -> list[Test]:
        """In an order that is the same in every job."""
        if is_shuffled(self._config):
            return self._as_written(tests)
        return tests

    def _as_written(self, tests: Sequence[Test]) -> list[Test]:
        return sorted(tests, key=lambda test: (test.place.file, self.file_collector.position(test.item)))

    def is_wholly_selected(self, reference: str) -> bool:
        """Whether the run has all that a reference from rootdir might have been meant to name."""
        config, root = self._config, self._config.rootpath
        places = containers(os.path.normpath(split_path(reference)[0]).replace(os.sep, "/"))
        place = next((place for place in places if os.path.exists(root / place)), ".")
        typed = {relative(config.invocation_params.dir / str(arg), root) for arg in config.args}
        wanted = self.file_collector.suite() if place == "." else [place]
        is_covered = config.args_source is config.ArgsSource.TESTPATHS or all(
            typed.intersection(containers(one)) for one in wanted
        )
        selected = set(map(id, self.deselection.selected))
        inside = (item for item in self.collected if Path(item.path).is_relative_to(root / place))
        return (
            is_covered and not config.getoption("lf", False) and all(id(item) in selected for item in inside)
        )

    def _linker(self, tests: list[Test]) -> Linker:
        catalog = Catalog([*tests, *self.file_collector.uncollected.values()], self.file_collector)
        linker = Linker(catalog, self.options, self._in_order)
        if self._probe:
            self._probe.linked(linker, tests)
        return linker

    def _rounds(self) -> tuple[Selection, list[Test]]:
        file_collector, deselection = self.file_collector, self.deselection
        while True:
            known, uncollected = len(file_collector.items), len(file_collector.uncollected)
            selection, chosen = self._round()
            new, running = file_collector.items[known:], items_of(selection.run)
            deselection.add_unseen(new)
            has_news = deselection.vet([*new, *running]) | deselection.introduce(running, are_needed=True)
            if not has_news and selection.linker.missing:
                has_news = deselection.introduce(file_collector.items, are_needed=False)
            if not has_news and len(file_collector.uncollected) == uncollected:
                return selection, chosen

    def _round(self) -> tuple[Selection, list[Test]]:
        file_collector = self.file_collector
        file_collector.reader = ItemReader(self._session)
        tests = file_collector.reader.tests(file_collector.items)
        linker = self._linker(tests)  # first, since a rule may make a test a cleanup
        chosen = self._chosen(tests)
        added = []
        if narrowing := self._plan_inputs.narrowing:
            wanted = set(narrowing.added).difference(test.id for test in chosen)
            added = [test for test in tests if test.id in wanted and not test.out]
        selection = Selection(chosen, linker, self.options, self._plan_inputs.earlier, added=added)
        selection.repeat_lost_work(self.planner(selection).tied_sets)
        selection.spare_doomed_work()
        selection.link_absent()
        return selection, chosen

    def _chosen(self, tests: list[Test]) -> list[Test]:
        """The selected tests. Those of the others that are ruled out are marked so."""
        deselection = self.deselection
        if self._settings.keep:
            cleanups = {id(test.item) for test in tests if test.is_cleanup}
            deselection.narrow(lambda item: id(item) not in cleanups)
        if len(tests) == len(deselection.selected) and items_of(tests) == deselection.selected:
            return tests
        unselected = {id(test.item): test for test in tests}
        chosen = []
        for item in deselection.selected:
            if id(item) in unselected:
                chosen.append(unselected.pop(id(item)))
            else:  # before pytest 9, --keep-duplicates may list one item twice
                chosen += self.file_collector.reader.tests([item])
        for test in unselected.values():
            if self._settings.keep and test.is_cleanup:
                test.out = Cause(test.id, RULED_OUT + "--depends-keep")
            elif by := deselection.ruled_out_by(test.item):
                test.out = Cause(test.id, RULED_OUT + by)
        return chosen

    def _in_order(self, tests: Sequence[Test]) -> list[Test]:
        """Tests of one file in the order that the hooks have made, if that has them all and is no shuffle."""
        if not self._given and not is_shuffled(self._config):
            self._given = {id(item): index for index, item in enumerate(self.deselection.selected)}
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
