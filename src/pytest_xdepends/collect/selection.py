"""From pytest's items to the selection: the tests that will run, with all that they need.

Following references collects more files, and hooks may mark those tests in turn. So selecting starts
over until a round finds nothing new. In a full run that is the first.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from ..graph.catalog import Catalog
from ..graph.declarations import Options, Test, containers
from ..graph.edges import ORDER
from ..graph.holders import FixtureUse
from ..graph.linker import Linker
from ..graph.order import place_among
from ..graph.planner import FullRun, Planner, Sources
from ..graph.references import split_path
from ..graph.results import RULED_OUT, Cause
from ..graph.selection import Selection
from ..graph.shared_state import Use
from ..internals.pytest import is_skipped_by_mark
from ..paths import relative
from ..settings import Settings
from . import traits
from .deselection import Deselection, find_selectors
from .extra_files import FileCollector, IgnoredPaths
from .fixtures import instance_of, torn_down, used_fixtures
from .given_order import GivenOrder, is_reordered, regrouped, scenarios_together
from .hooks import CollectionHooks
from .items import ItemReader, Locator, items_of
from .narrowing import Narrower, read_stages
from .plan_inputs import Narrowing, PlanInputs


def _instance_of(test: Test, fixture: str) -> FixtureUse | None:
    """Return the instance of a fixture that a test uses, or None if it lasts for one test only."""
    definition = used_fixtures(test.item).get(fixture)
    if definition is None or definition.scope == "function":
        return None
    instance = instance_of(definition, test.item)
    scope = "."
    if definition.scope == "module":
        scope = test.place.file
    elif definition.scope == "class":
        if instance.node is None:  # outside a class it lasts for one test
            return None
        scope = "::".join(test.place.address.split("::")[:2])
    return FixtureUse(definition, scope, instance.variant)


def _options(config: pytest.Config, settings: Settings, plan_inputs: PlanInputs) -> Options:
    """Return the settings that shape the plan."""
    shard, narrowing = settings.shard, plan_inputs.narrowing
    if narrowing and (narrowing.shard or narrowing.pending is not None):
        shard = None  # what is left to do is not split again
    leaves_out_passes = narrowing or config.getoption("lf", False) or config.getoption("stepwise", False)
    return Options(
        failed_action=settings.failed_action,
        missing_action=settings.missing_action,
        strict_batches=settings.strict_batches,
        same_worker=settings.same_worker,
        only_selected=settings.only_selected,
        with_dependents=settings.with_dependents,
        rules=plan_inputs.rules,
        shard=shard,
        slots=settings.slots,
        services_up=frozenset(plan_inputs.kept.services_up),
        is_second_try=bool(leaves_out_passes) and not settings.cleanup,
        failed_before=frozenset(() if settings.cleanup else plan_inputs.failed_before),
    )


class SelectionBuilder:
    """Builds the selection from pytest's items, and gives its order and a planner for it."""

    def __init__(self, collection: CollectionHooks, settings: Settings, plan_inputs: PlanInputs) -> None:
        self._session = session = collection.session
        self.config = config = session.config
        self.settings = settings
        self.plan_inputs = plan_inputs
        self.sees_declarations = bool(plan_inputs.rules) or collection.sees_declarations(settings.order_marks)
        # A run that is only watched must get no tie, which would take it away from xdist.
        self._wants_ties = self.sees_declarations or settings.changes_run or settings.runs_nothing
        self.change = ""  # that makes the kept results stale
        self.due_cleanups: dict[Test, str] = {}  # which `--depends-keep` cannot put off, with the reasons
        self.collected = collection.collected or []
        self.is_reordered = is_reordered(self.collected, session.items)
        selectors = find_selectors(config, settings.selectors)
        ignored = IgnoredPaths(config, list(selectors.values()))
        self.file_collector = FileCollector(
            session, collection.recorder, [*self.collected, *session.items], ignored
        )
        self.deselection = Deselection(
            collection, self.file_collector, selectors, frozenset(plan_inputs.stepwise_passed)
        )
        self.order = GivenOrder(config, self.file_collector, self.deselection, is_reordered=self.is_reordered)
        self.locate = Locator(config)
        self.options = _options(config, settings, plan_inputs)
        self._sorting = None if settings.order_marks == "none" else self.order.sorting

        narrowing = plan_inputs.narrowing
        known = len(self.file_collector.items)
        self.stages = read_stages(config, settings.stages, self.file_collector)
        self.file_collector.stage_of = self.stages.of_test
        self.narrower = Narrower(self.file_collector, self.deselection, self._linker)
        self.narrower.load_files(narrowing or Narrowing(), plan_inputs.unproven)
        if self.sees_declarations or settings.stages:
            self.narrower.load_cleanups()
        self.deselection.add_unseen(self.file_collector.items[known:])
        if settings.stage:
            self.narrower.to_stages(settings.stage, self.stages)
        if narrowing:
            self.narrower.narrow(narrowing)

    def planner(self, selection: Selection, *, is_final: bool = False) -> Planner:
        """Return a planner for a selection.

        All but the final one decide which tests a job or a shard has, which must be the same in every process
        and on every machine. So only the final one may use the cache, or leave the code to another worker to
        read.
        """
        changed = {
            test: result.changed for test, result in self.plan_inputs.earlier.items() if result.changed
        }
        if is_final or self.settings.keep:
            changed = {**self.plan_inputs.changed, **changed}
        sources = Sources(
            self.locate,
            self.stages,
            instance_of=_instance_of,
            changed=changed,
            is_skipped=lambda test: is_skipped_by_mark(test.item),
            group_of=partial(traits.group_of, mode=self.plan_inputs.mode),
        )
        if self._sorting:
            orderings = partial(self._sorting.orderings, setting=self.settings.order_marks)
            sources = sources._replace(find_orderings=orderings)
        if self._wants_ties:
            sources = sources._replace(find_uses=partial(self._find_uses, selection.linker, is_final))
        return Planner(selection, self.options, sources)

    def _find_uses(
        self,
        linker: Linker,
        is_final: bool,
        tests: Sequence[Test],
        related: Collection[int],
        settled: Collection[str],
    ) -> Iterator[tuple[int, Use]]:
        """Yield each use of state in the process that our plugins find, with its test."""
        reads_code = self.plan_inputs.reads_code or not is_final
        # With no edge, only the ties would tell whether the run needs our scheduler at all.
        reads_code = reads_code or not any(kind != ORDER for test in tests for _, kind in linker.links(test))
        for uses in self.config.hook.pytest_xdepends_uses(
            builder=self, tests=tests, related=related, settled=settled, reads_code=reads_code
        ):
            yield from uses

    def select(self) -> tuple[Selection, list[Test]]:
        """Return the selection, and the tests in it that the user chose."""
        selection, chosen = self._rounds()
        if self.deselection.resume_stepwise_at(self.plan_inputs.stepwise_failed, items_of(selection.run)):
            selection, chosen = self._rounds()
        return selection, chosen

    def arrange(self, selection: Selection, chosen: list[Test]) -> tuple[list[Test], FullRun | None]:
        """Return the tests of the run in their given order, and the full run if they are only part of one.

        That order is the full run's, unless the arguments or a plugin have put the chosen tests in another.
        """
        known = [test for test in selection.linker.catalog.tests if not test.is_uncollected]
        is_whole = len(known) <= len(chosen) and not self.options.shard
        may_have_edges = self._sorting or any(test.declarations for test in known)
        if is_whole or len(selection.run) < 2 or not may_have_edges:
            return self._with_scenarios_together(selection.run), None
        plain = regrouped(self.order.as_collected(known))
        given = self.order.sorted_by_marks(plain)
        with selection.linker.loading_nothing():
            planner = self._planner_of_all(known, selection.linker)
            if given == plain:
                full = planner.full_run(given, may_move=lambda test: True)
            else:
                full = planner.full_run(scenarios_together(given), may_move=lambda test: False)

        place = {test: index for index, test in enumerate(given)}
        places = [place.get(test, -1) for test in chosen]
        is_as_in_full = all(one < other for one, other in pairwise([-1, *places]))
        if is_as_in_full:
            running = set(selection.run)
            return [test for test in full.order if test in running], full
        added = selection.run[len(chosen) :]
        tests = place_among(chosen, added, lambda test: place.get(test, 0))
        if any(test.wide_params for test in added):
            tests = regrouped(tests)
        return self._with_scenarios_together(tests), full

    def _planner_of_all(self, known: list[Test], linker: Linker) -> Planner:
        return self.planner(Selection(known, linker, Options(only_selected=True), earlier={}))

    def _cut_off_ties(self, chosen: list[Test], tests: list[Test]) -> list[Test]:
        """Return the tests that another plugin has left out, though a later one of their tie is selected."""
        passed_over = self.deselection.foreign_selectors
        if not passed_over or self.settings.only_selected or not self.sees_declarations:
            return []
        linker = self._linker(tests)  # of its own, since it remembers what it has not found
        with linker.loading_nothing():
            ties = self._planner_of_all(tests, linker).tied_sets(tests)
        selected, missing = set(chosen), []
        for tie in ties:
            last = max((place for place, test in enumerate(tie) if test in selected), default=0)
            missing += [test for test in tie[:last] if id(test.item) in passed_over and test not in selected]
        return [test for test in missing if not test.out]

    def _with_scenarios_together(self, tests: list[Test]) -> list[Test]:
        if self.is_reordered:
            return scenarios_together(tests)
        return tests

    def is_wholly_selected(self, reference: str) -> bool:
        """Return whether the run has all that a reference from rootdir might have been meant to name."""
        config, root = self.config, self.config.rootpath
        places = containers(os.path.normpath(split_path(reference)[0]).replace(os.sep, "/"))
        place = next((place for place in places if os.path.exists(root / place)), ".")
        typed = {relative(config.invocation_params.dir / str(arg), root) for arg in config.args}
        wanted = self.file_collector.suite() if place == "." else [place]
        if config.getoption("lf", False):
            return False
        if config.args_source is not config.ArgsSource.TESTPATHS:
            if any(typed.isdisjoint(containers(path)) for path in wanted):
                return False
        selected = set(map(id, self.deselection.selected))
        inside = [item for item in self.collected if Path(item.path).is_relative_to(root / place)]
        return all(id(item) in selected for item in inside)

    def _linker(self, tests: list[Test]) -> Linker:
        catalog = Catalog([*tests, *self.file_collector.uncollected.values()], self.file_collector)
        return Linker(catalog, self.options, self.order.within_file, self.order.as_steps)

    def _rounds(self) -> tuple[Selection, list[Test]]:
        """Select again until no more files are collected, and no hook changes the items."""
        file_collector, deselection = self.file_collector, self.deselection
        while True:
            known, uncollected = len(file_collector.items), len(file_collector.uncollected)
            selection, chosen = self._round()
            new, running = file_collector.items[known:], items_of(selection.run)
            deselection.add_unseen(new)
            hooks_ran = deselection.run_missed_hooks([*new, *running])
            extra_hooks_ran = deselection.run_extra_conftest_hooks(running, are_needed=True)
            has_news = hooks_ran or extra_hooks_ran
            if not has_news and selection.linker.missing:
                has_news = deselection.run_extra_conftest_hooks(file_collector.items, are_needed=False)
            if not has_news and len(file_collector.uncollected) == uncollected:
                return selection, chosen

    def _round(self) -> tuple[Selection, list[Test]]:
        """Return the selection among the tests known so far, and the tests that the user chose."""
        file_collector = self.file_collector
        file_collector.reader = ItemReader(self._session)
        tests = file_collector.reader.tests(file_collector.items)
        linker = self._linker(tests)  # first, since a rule may make a test a cleanup
        chosen = self._chosen(tests)
        added = []
        if narrowing := self.plan_inputs.narrowing:
            wanted = set(narrowing.added).difference(test.id for test in chosen)
            added = [test for test in tests if test.id in wanted and not test.out]
        added += [*self._unproven_before(chosen, tests), *self._cut_off_ties(chosen, tests)]
        earlier, kept = self.plan_inputs.earlier, self.plan_inputs.kept
        self.change = (
            self.config.hook.pytest_xdepends_changes(config=self.config, kept=kept, selected=chosen) or ""
        )
        if self.change:
            earlier = {test: result for test, result in earlier.items() if test not in kept.ages}

        def select() -> Selection:
            selection = Selection(chosen, linker, self.options, earlier, added=added)
            selection.complete(self.planner(selection).tied_sets, torn_down)
            return selection

        selection = select()
        if self.settings.keep:
            self.due_cleanups = selection.cleanups_that_cannot_wait(
                self.planner(selection).tied_sets, torn_down
            )
            for test in linker.catalog.cleanups:
                if test not in self.due_cleanups:
                    test.out = Cause(test.id, RULED_OUT + "--depends-keep")
            selection = select()
        return selection, chosen

    def _unproven_before(self, chosen: list[Test], tests: list[Test]) -> list[Test]:
        """Return the tests of earlier stages that had not passed in a stale record.

        They still hold the later ones.
        """
        unproven, stages = set(self.plan_inputs.unproven), self.stages
        if not unproven:
            return []
        of_chosen = set(map(stages.of_test, chosen))
        last = max((place for place, name in enumerate(stages.names) if name in of_chosen), default=0)
        found = [
            test
            for test in tests
            if test.id in unproven or unproven.intersection(containers(test.place.file))
        ]
        found = [test for test in found if test.id not in self.plan_inputs.earlier]
        return [test for test in found if stages.of_test(test) in stages.names[:last] and not test.out]

    def _chosen(self, tests: list[Test]) -> list[Test]:
        """Return the selected tests. Those of the others that are ruled out are marked so."""
        deselection = self.deselection
        if self.settings.keep:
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
            if by := deselection.ruled_out_by(test.item):
                test.out = Cause(test.id, RULED_OUT + by)
        return chosen
