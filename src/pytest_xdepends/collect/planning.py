"""The collection hook's work: plan the run, hand the items back to pytest, and report the problems.

Other plugins may still change the items after we have planned them. So there are two steps: making a
`Planning` plans, and `confirm` plans again if need be. Problems are reported only then, and so only once.
"""

from __future__ import annotations

import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pytest

from ..compat import pytest_depends
from ..compat.detection import is_depends_imported, may_call_depends
from ..core.declarations import Test
from ..core.gc import gc_paused
from ..core.plan import Plan
from ..core.planning.closure import Selection
from ..core.planning.planner import Cut, Layout
from ..core.planning.problems import MOST_PROBLEMS, Problem, Problems, abridged
from ..core.text import count
from ..handoff import DependsWarning
from ..internals.pytest import recount
from ..notices import warn
from ..settings import Settings
from . import notes, why
from .checksums import checksums
from .deselection import without
from .extra_files import origin
from .hooks import CollectionHooks
from .own_fixtures import has_wide_reader
from .plan_inputs import PlanInputs
from .pull_in import PullIn, items_of
from .traits import TraitReader


class PlannedSuite(NamedTuple):
    plan: Plan
    items: list[pytest.Item]  # in the plan's order
    # The tests and their selection take most of the memory. Only a dialect that resolves names while
    # tests run needs them.
    resolving: tuple[list[Test], Selection] | None

    def renumbered(self, plan: Plan) -> PlannedSuite:
        """The same items under another worker's plan, which has them in another order."""
        numbers: dict[str, deque[int]] = defaultdict(deque)  # an id may repeat
        for number, test in enumerate(self.plan.tests):
            numbers[test.pytest_id].append(number)
        order = [numbers[test.pytest_id].popleft() for test in plan.tests]
        items = [self.items[number] for number in order]
        if self.resolving is None:
            return PlannedSuite(plan, items, None)
        tests, selection = self.resolving
        return PlannedSuite(plan, items, ([tests[number] for number in order], selection))


class _Unreported(NamedTuple):
    """A planned run whose problems have not been reported yet."""

    suite: PlannedSuite
    errors: list[Problem]
    warnings: list[Problem]
    broken: list[pytest.CollectReport]  # of files that are needed, though pytest has not seen them


class Planning:
    """Making one plans the run and puts its items into the session. `confirm` then gives the suite."""

    @gc_paused()
    def __init__(self, collection: CollectionHooks, settings: Settings, plan_inputs: PlanInputs) -> None:
        self._session = collection.session
        self._config = collection.session.config
        self._settings = settings
        self._plan_inputs = plan_inputs
        self._pull_in = PullIn(collection, settings, plan_inputs)
        self._announced = list(self._session.items)  # what the terminal has counted
        self._cut: Cut | None = None
        self._shard_notes: list[str] = []
        self._other_shards: list[str] = []
        self._pulled: set[object] = set()
        self._draft = self._plan()
        self._marks = self._count_marks()

    @gc_paused()
    def confirm(self) -> PlannedSuite | None:
        """The suite, planned anew if a plugin has changed the items. None if pytest and xdist can run it."""
        items, planned = self._session.items, self._draft.suite.items
        if items != planned or self._count_marks() != self._marks:
            deselection = self._pull_in.deselection
            deselection.note_changes(planned, items)
            deselection.selected = list(items)
            self._draft = self._plan()
        suite = self._draft.suite
        suite = suite._replace(plan=suite.plan._replace(errors=self._report()))
        self._pull_in.deselection.dismiss_extra_conftests(suite.items)
        collected = self._pull_in.collected
        recount(
            self._config,
            len(without(suite.items, collected, self._announced)),
            lambda deselected: without(deselected, suite.items, without(deselected, collected)),
        )
        if self._changes_run(suite.plan):
            return suite
        if self._settings.wants_plan or has_wide_reader(self._session):
            return PlannedSuite(suite.plan._replace(is_watched=True), suite.items, None)
        return None

    def _changes_run(self, plan: Plan) -> bool:
        if plan.constrains() or self._settings.changes_run:
            return True
        # With no edge among the selected tests, these still need to know what the others declare.
        needs_marks = self._config.getoption("stepwise", False) or may_call_depends(self._config)
        return needs_marks and self._pull_in.sees_declarations

    def _count_marks(self) -> int:
        return sum(len(item.own_markers) for item in self._session.items)

    def _plan(self) -> _Unreported:
        pull_in = self._pull_in
        selection, chosen = pull_in.select()
        tests, full = pull_in.arrange(selection, chosen)
        pulled = self._find_pulled(selection, chosen)
        problems = Problems(selection, pull_in.options, pull_in.locate)
        problems.check_rules(pull_in.is_wholly_selected)
        for test in tests:
            problems.check(test)
        planner = pull_in.planner(selection)
        if pull_in.options.shard and not self._cut:
            tests = self._shard(
                planner.cut(pull_in.unshuffled(tests), problems, self._plan_inputs.durations), tests, chosen
            )
        layout = planner.lay_out(
            tests, problems, lambda test: not pull_in.is_reordered or test in pulled, full
        )
        self._cut_ties = list(pull_in.cut_ties(selection)) if pull_in.deselection.foreign_selectors else []
        plan = self._describe(layout, selection, problems, pulled)
        if self._settings.why:
            explanation = why.WhyReport(plan, layout.tests, selection, set(chosen) - pulled, pull_in.locate)
            lines = [
                line
                for one in self._settings.why
                for line in ["", *explanation.lines(why.find(one, selection))]
            ]
            plan = plan._replace(notes=[*plan.notes, *lines])
        items = self._session.items[:] = items_of(layout.tests)
        broken = {
            id(stand_in.item): stand_in.item
            for stand_in in layout.blocking
            if stand_in.is_uncollected and stand_in.item
        }
        resolving = (layout.tests, selection) if is_depends_imported() else None
        return _Unreported(
            PlannedSuite(plan, items, resolving), problems.errors, problems.warnings, list(broken.values())
        )

    def _find_pulled(self, selection: Selection, chosen: list[Test]) -> set[Test]:
        """A second plan starts from the first one's items, where those that were pulled in look chosen."""
        pulled = set(selection.run[len(chosen) :])
        if self._pulled:
            pulled.update(test for test in chosen if origin(test.item) in self._pulled)
        elif pulled:
            self._pulled = {origin(test.item) for test in pulled} - {origin(test.item) for test in chosen}
        return pulled

    def _shard(self, cut: Cut, tests: list[Test], chosen: list[Test]) -> list[Test]:
        self._cut = cut._replace(tests=[], closing=[])
        self._other_shards = sorted({test.id for test in tests}.difference(test.id for test in cut.tests))
        self._shard_notes = list(notes.shard(cut, len(tests)))
        if other_shards := without(items_of(chosen), items_of(cut.tests)):
            self._config.hook.pytest_deselected(items=other_shards)
        own = set(cut.tests)
        return [test for test in tests if test in own]

    def _describe(self, layout: Layout, selection: Selection, problems: Problems, pulled: set[Test]) -> Plan:
        settings, plan_inputs, linker = self._settings, self._plan_inputs, selection.linker
        listings = list(self._listings(layout.tests, selection))
        if settings.keep:
            owed = list(_owed(layout.tests, selection))
        else:
            owed = []
        untied = {test for (test, _), mark in linker.tie_choices.items() if mark.same_worker is False}
        linker.forget_links()
        plan = TraitReader(self._session, layout, plan_inputs.mode, settings.same_worker).plan(
            problems.blocks, pulled, untied
        )
        if pulled:
            added = [test for test in layout.tests if test in pulled]
        else:
            added = []
        additions = notes.additions(added, selection.selected if settings.with_dependents else ())
        shard = None
        if self._cut:
            shard = self._cut.shard
        elif plan_inputs.narrowing:
            shard = plan_inputs.narrowing.shard
        known, narrowing = linker.catalog.tests, plan_inputs.narrowing
        return plan._replace(
            unselected=self._unselected(known, layout.tests) if settings.outputs else (),
            in_other_shards=self._other_shards if settings.outputs else (),
            gone=self._pull_in.narrower.gone(narrowing.awaited, known) if narrowing else (),
            failed_action=settings.failed_action,
            checksums=checksums(self._pull_in.collected + self._announced, plan, layout.tests),
            owed=owed,
            shard=shard,
            may_be_empty=self._may_be_empty(selection),
            stepwise_resumed=self._pull_in.deselection.stepwise_resumed,
            listings=listings,
            notes=[*additions, *notes.reuse(layout, plan_inputs), *self._shard_notes],
            advice=[*notes.removals(layout, self._pull_in.deselection.removers), *problems.advice],
        )

    def _may_be_empty(self, selection: Selection) -> bool:
        narrowing = self._plan_inputs.narrowing
        if narrowing and (narrowing.left_out or narrowing.owed is not None):
            return True
        return bool((self._cut and selection.run) or (self._settings.stage and self._pull_in.collected))

    def _unselected(self, known: Sequence[Test], running: Sequence[Test]) -> list[str]:
        """Of what pytest has collected itself."""
        collected = set(map(origin, self._pull_in.collected))
        ids = {test.id for test in known if not test.is_uncollected and origin(test.item) in collected}
        ids.difference_update(
            (test.id for test in running), self._other_shards, self._pull_in.narrower.passed_over
        )
        return sorted(ids)

    def _listings(self, tests: Sequence[Test], selection: Selection) -> Iterator[str]:
        if self._settings.list_names:
            yield from pytest_depends.dependency_names(tests, self._config.getoption("verbose", 0) > 1)
        if self._settings.list_processed:
            yield from pytest_depends.processed_dependencies(tests, selection.linker)

    def _report(self) -> int:
        """Report the problems, and return how many of them are errors."""
        errors = list(self._draft.errors)
        for text in self._cut_ties[:MOST_PROBLEMS]:
            warn(self._config, text)
        if unreadable := self._pull_in.unreadable:
            test, error = min(unreadable.items())
            others = f" and {count(len(unreadable) - 1, 'other test')}" if len(unreadable) > 1 else ""
            warn(
                self._config,
                f"cannot read the code of {test}{others} ({error}), so ties go by the names used",
            )
        for location, message in abridged(self._draft.warnings, "warning"):
            try:
                warnings.warn_explicit(
                    message, DependsWarning, str(self._config.rootpath / location.file), location.line
                )
            except DependsWarning:  # which would be an internal error in this hook
                errors.append(Problem(location, f"DependsWarning: {message}"))
        hook = self._config.hook.pytest_collectreport
        # A broken file that a test needs is an error, just as if it had been asked for.
        for report in self._draft.broken:
            hook(report=report)
        errors = abridged(errors, "error")
        for location, message in errors:
            # Plain text, equal on every worker: xdist shows equal reports once.
            text = f"{location}: {message}" if location.line else message
            hook(report=pytest.CollectReport(location.file, "failed", text, [], from_xdepends=True))
        return len(errors)


def _owed(tests: Sequence[Test], selection: Selection) -> Iterator[tuple[str, list[int]]]:
    setups: dict[str, list[int]] = {}
    cleanups = selection.linker.cleanups()
    for index, test in enumerate(tests):
        for cleanup in cleanups.get(test, ()):
            setups.setdefault(cleanup.id, []).append(index)
    yield from setups.items()
