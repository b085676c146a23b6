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

from ..compat import pytest_depends, pytest_django
from ..compat.detection import is_depends_imported, may_call_depends
from ..core.declarations import Test
from ..core.edges import CARRIES
from ..core.gc import gc_paused
from ..core.graph import reach
from ..core.linking.linker import Target
from ..core.plan import Deferred, Plan, Shard
from ..core.planning.planner import FullRun, Layout
from ..core.planning.problems import Problem, Problems, abridged
from ..core.planning.pull_in import Selection
from ..core.planning.watching import watched_tests
from ..core.text import count
from ..handoff import DependsWarning
from ..internals.pytest import is_skipped_by_mark, recount
from ..notices import warn
from ..settings import Settings
from . import notes, why
from .checksums import checksums
from .hooks import CollectionHooks
from .items import items_of, origin, without
from .own_fixtures import has_wide_reader
from .plan_inputs import PlanInputs
from .selection_builder import SelectionBuilder
from .traits import make_plan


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
        self._builder = SelectionBuilder(collection, settings, plan_inputs)
        self._announced = list(self._session.items)  # what the terminal has counted
        self._shard: Shard | None = None  # it is chosen once, even if the run is planned twice
        self._shard_notes: list[str] = []
        self._other_shards: list[str] = []
        self._pulled: set[object] = set()
        self._unreported = self._plan()
        self._marks = self._count_marks()

    @gc_paused()
    def confirm(self) -> PlannedSuite | None:
        """The suite, planned anew if a plugin has changed the items. None if pytest and xdist can run it."""
        items, planned = self._session.items, self._unreported.suite.items
        if items != planned or self._count_marks() != self._marks:
            deselection = self._builder.deselection
            deselection.note_changes(planned, items)
            deselection.selected = list(items)
            self._unreported = self._plan()
        suite = self._unreported.suite
        suite = suite._replace(plan=suite.plan._replace(errors=self._report()))
        self._builder.deselection.dismiss_extra_conftests(suite.items)
        self._correct_counts(suite.items)
        if self._changes_run(suite.plan):
            return suite
        if self._settings.wants_plan or has_wide_reader(self._session):
            return PlannedSuite(suite.plan._replace(is_watched=True), suite.items, None)
        return None

    def _correct_counts(self, running: list[pytest.Item]) -> None:
        """The terminal has counted what pytest collected and deselected, and no more."""
        collected = self._builder.collected

        def really_left_out(deselected: list[pytest.Item]) -> list[pytest.Item]:
            never_counted = without(deselected, collected)
            return without(deselected, running, never_counted)

        added = without(running, collected, self._announced)
        recount(self._config, len(added), really_left_out)

    def _changes_run(self, plan: Plan) -> bool:
        if plan.constrains() or self._settings.changes_run:
            return True
        # With no edge among the selected tests, these still need to know what the others declare.
        needs_marks = self._config.getoption("stepwise", False) or may_call_depends(self._config)
        return needs_marks and self._builder.sees_declarations

    def _count_marks(self) -> int:
        return sum(len(item.own_markers) for item in self._session.items)

    def _plan(self) -> _Unreported:
        builder = self._builder
        selection, chosen = builder.select()
        tests, full = builder.arrange(selection, chosen)
        pulled = self._find_pulled(selection, chosen)
        problems = Problems(selection, builder.options, builder.locate)
        problems.check_rules(builder.is_wholly_selected)
        for test in tests:
            problems.check(test)
        if builder.options.shard and self._shard is None:
            tests = self._own_shard(selection, tests, full, chosen, problems)

        def may_move(test: Test) -> bool:
            return test in pulled or not builder.is_reordered

        layout = builder.planner(selection, uses_cache=True).lay_out(tests, problems, may_move, full)
        for test, text in pytest_django.flushes_too_early(layout.tests, layout.stage):
            problems.warnings.append(Problem(builder.locate(test.item), text))
        plan = self._describe(layout, selection, problems, pulled)
        if self._settings.why:
            report = why.WhyReport(plan, layout.tests, selection, set(chosen) - pulled, builder.locate)
            lines = list(plan.notes)
            for reference in self._settings.why:
                lines += ["", *report.lines(why.find(reference, selection))]
            plan = plan._replace(notes=lines)

        items = items_of(layout.tests)
        self._session.items[:] = items
        resolving = (layout.tests, selection) if is_depends_imported() else None
        suite = PlannedSuite(plan, items, resolving)
        return _Unreported(suite, problems.errors, problems.warnings, _broken_files(layout))

    def _find_pulled(self, selection: Selection, chosen: list[Test]) -> set[Test]:
        """A second plan starts from the first one's items, where those that were pulled in look chosen."""
        pulled = set(selection.run[len(chosen) :])
        if self._pulled:
            pulled.update(test for test in chosen if origin(test.item) in self._pulled)
        elif pulled:
            self._pulled = {origin(test.item) for test in pulled} - {origin(test.item) for test in chosen}
        return pulled

    def _own_shard(
        self,
        selection: Selection,
        tests: list[Test],
        full: FullRun | None,
        chosen: list[Test],
        problems: Problems,
    ) -> list[Test]:
        builder = self._builder
        assert builder.options.shard
        from ..core.planning.shard_choice import choose_shard

        planner, unshuffled = builder.planner(selection), builder.order.unshuffled(tests)
        if full and set(full.order) == set(tests):
            graph = full.graph
        else:
            graph = planner.graph(unshuffled)
        for knot in graph.knots:  # every shard reports them all
            problems.add_knot(knot, graph.draft)
        shard = choose_shard(planner, graph, unshuffled, builder.options.shard, self._plan_inputs.durations)
        self._shard = shard.shard
        self._other_shards = sorted({test.id for test in tests} - {test.id for test in shard.tests})
        self._shard_notes = list(notes.shard(shard, len(tests)))
        elsewhere = without(items_of(chosen), items_of(shard.tests))
        if elsewhere:
            self._config.hook.pytest_deselected(items=elsewhere)
        own = set(shard.tests)
        return [test for test in tests if test in own]

    def _describe(self, layout: Layout, selection: Selection, problems: Problems, pulled: set[Test]) -> Plan:
        """The plan, with all that the process that reports the run must know of the collection."""
        settings, builder, linker = self._settings, self._builder, selection.linker
        listings = list(self._listings(layout.tests, selection))
        untied = {test for (test, _), mark in linker.tie_choices.items() if mark.same_worker is False}
        needed_later = self._needed_later(layout, selection)
        linker.forget_links()
        plan = make_plan(
            self._session,
            layout,
            mode=self._plan_inputs.mode,
            same_worker=settings.same_worker,
            blocks=problems.blocks,
            pulled=pulled,
            untied=untied,
        )

        added = [test for test in layout.tests if test in pulled]
        additions = notes.additions(added, selection.selected if settings.with_dependents else ())
        if plan.ties and not (builder.sees_declarations or settings.changes_run):  # the plan is only shown
            listings.append(notes.UNHEEDED_TIES)
        plan = plan._replace(
            failed_action=settings.failed_action,
            checksums=checksums(builder.collected + self._announced, plan, layout.tests),
            shard=self._shard,
            may_be_empty=self._may_be_empty(selection),
            stepwise_resumed=builder.deselection.stepwise_resumed,
            listings=listings,
            notes=[
                *additions,
                *notes.reuse(layout, selection, self._plan_inputs.kept),
                *notes.due_cleanups(layout.tests, builder.due_cleanups),
                *self._shard_notes,
            ],
            stale=self._stale(layout, selection),
            stages=builder.stages.names,
            selected_stages=builder.narrower.selected_stages,
            advice=[*notes.removals(layout, builder.deselection.removers), *problems.advice],
        )
        known, narrowing = linker.catalog.tests, self._plan_inputs.narrowing
        if settings.keep:
            plan = plan._replace(deferred=_deferred(layout.tests, selection), change=builder.change)
        plan = plan._replace(watched_tests=self._watched_tests(plan, needed_later))
        if settings.outputs:
            unselected = self._unselected(known, layout.tests)
            plan = plan._replace(
                needed_later=needed_later, has_whole_suite=builder.file_collector.has_whole_suite
            )
            plan = plan._replace(unselected=unselected, in_other_shards=self._other_shards)
        if narrowing:
            gone = builder.narrower.gone(narrowing.awaited, known)
            plan = plan._replace(gone=gone, shard=self._shard or narrowing.shard)
        return plan

    def _needed_later(self, layout: Layout, selection: Selection) -> list[int]:
        """The tests of this run that a known test outside it waits for, if a later run may go on from this
        one."""
        if not (self._settings.keep or "save" in self._settings.outputs):
            return []
        linker, running = selection.linker, set(layout.tests)
        outside: list[Target] = [test for test in linker.catalog.tests if test not in running]
        with linker.loading_nothing():
            needed = reach(
                outside, lambda one: [other for other, kind in linker.links(one) if kind in CARRIES]
            )
        return [number for number, test in enumerate(layout.tests) if test in needed]

    def _watched_tests(self, plan: Plan, needed_later: Sequence[int]) -> list[int]:
        settings = self._settings
        is_stored = settings.keep or "save" in settings.outputs
        is_parallel = self._plan_inputs.mode not in ("", "each")
        if settings.same_worker == "never" or not (is_stored or is_parallel):
            return []
        # A plain chain is on one worker in this run, but a later run may have only its end.
        together = [tie.tests for tie in plan.ties] if is_stored else [unit.tests for unit in plan.units]
        watched = set(watched_tests(plan, together, needed_later))
        # Those that are tied for what they have changed before, to see whether they still do.
        known = self._plan_inputs.changed.keys() | {
            test for test, one in self._plan_inputs.earlier.items() if one.changed
        }
        watched.update(number for number, test in enumerate(plan.tests) if test.id in known)
        return sorted(watched)

    def _stale(self, layout: Layout, selection: Selection) -> list[str]:
        """The absent tests whose earlier values must not be handed on."""
        if self._settings.cleanup:  # which is there to remove what is stale
            return []
        stale = {test.id for test in selection.stale} | (self._plan_inputs.earlier.keys() - selection.earlier)
        return [join.label for join in layout.joins if join.absent and join.label in stale]

    def _may_be_empty(self, selection: Selection) -> bool:
        narrowing = self._plan_inputs.narrowing
        if narrowing and (narrowing.left_out or narrowing.pending is not None):
            return True
        if self._shard and selection.run:
            return True
        return bool(self._settings.stage and self._builder.collected)

    def _unselected(self, known: Sequence[Test], running: Sequence[Test]) -> list[str]:
        """The ids of the tests that pytest itself has collected, and that are in no part of this job."""
        collected = set(map(origin, self._builder.collected))
        ids = {test.id for test in known if not test.is_uncollected and origin(test.item) in collected}
        ids.difference_update(
            (test.id for test in running), self._other_shards, self._builder.narrower.passed_over
        )
        return sorted(ids)

    def _listings(self, tests: Sequence[Test], selection: Selection) -> Iterator[str]:
        if self._settings.list_names:
            yield from pytest_depends.dependency_names(tests, self._config.getoption("verbose", 0) > 1)
        if self._settings.list_processed:
            yield from pytest_depends.processed_dependencies(tests, selection.linker)

    def _report(self) -> int:
        """Report the problems, and return how many of them are errors."""
        errors = list(self._unreported.errors)
        if unreadable := self._builder.unreadable:
            test, error = min(unreadable.items())
            if len(unreadable) > 1:
                test += f" and {count(len(unreadable) - 1, 'other test')}"
            warn(self._config, f"cannot read the code of {test} ({error}), so ties go by the names used")
        for location, message in abridged(self._unreported.warnings, "warning"):
            try:
                warnings.warn_explicit(
                    message, DependsWarning, str(self._config.rootpath / location.file), location.line
                )
            except DependsWarning:  # which would be an internal error in this hook
                errors.append(Problem(location, f"DependsWarning: {message}"))
        hook = self._config.hook.pytest_collectreport
        # A broken file that a test needs is an error, just as if it had been asked for.
        for report in self._unreported.broken:
            hook(report=report)
        errors = abridged(errors, "error")
        for location, message in errors:
            # Plain text, equal on every worker: xdist shows equal reports once.
            text = f"{location}: {message}" if location.line else message
            hook(report=pytest.CollectReport(location.file, "failed", text, [], from_xdepends=True))
        return len(errors)


def _broken_files(layout: Layout) -> list[pytest.CollectReport]:
    """The errors that pytest has yet to report. Several stand-ins may share one."""
    reports = [test.unreported_error for test in layout.blocking if test.unreported_error]
    return list({id(report): report for report in reports}.values())


def _deferred(tests: Sequence[Test], selection: Selection) -> list[Deferred]:
    """The cleanups of these tests that are not among them."""
    setups: dict[Test, list[int]] = defaultdict(list)
    cleanups, running = selection.linker.cleanups(), set(tests)
    for index, test in enumerate(tests):
        for cleanup in cleanups.get(test, ()):
            if cleanup not in running and not is_skipped_by_mark(cleanup.item):
                setups[cleanup].append(index)
    deferred = []
    for cleanup, own in setups.items():
        of_setups = {instance.key for setup in own for instance in tests[setup].shared}
        services = [instance.key for instance in cleanup.shared if instance.key in of_setups]
        deferred.append(Deferred(cleanup.id, own, services))
    return deferred
