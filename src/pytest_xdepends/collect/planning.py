"""Planning a run during collection: it hands the items back to pytest, and reports notes and problems.

Other plugins may still change the items after we have planned them. So there are two steps: making a
`Planning` plans, and `confirm` plans again if need be. Problems are reported only then, and so only once.
"""

from __future__ import annotations

import warnings
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import pytest

from ..graph.declarations import Test
from ..graph.edges import CARRIES, gc_paused, reach
from ..graph.linker import Target
from ..graph.plan import Plan, Shard
from ..graph.planner import FullRun, Layout
from ..graph.problems import Problem, Problems, abridged
from ..graph.results import PASSING, RULED_OUT
from ..graph.selection import Selection
from ..graph.text import count, some
from ..handoff import DependsWarning
from ..internals.pytest import recount
from ..settings import Settings
from .deselection import SOMEONE
from .extra_files import BY_HOOK
from .fixtures import has_wide_reader
from .hooks import CollectionHooks
from .items import items_of, origin, without
from .plan_inputs import KeptInputs, PlanInputs
from .selection import SelectionBuilder
from .traits import checksums, make_plan

MOST_REASONS = 5
UNHEEDED_TIES = "xdepends: this suite declares nothing, so its ties hold only with --depends-always"


class PlannedSuite(NamedTuple):
    """A plan with pytest's items."""

    plan: Plan
    items: list[pytest.Item]  # in the plan's order

    def renumbered(self, plan: Plan) -> PlannedSuite:
        """Return the same items under another worker's plan, which may have them in another order."""
        items: dict[str, deque[pytest.Item]] = defaultdict(deque)  # an id may repeat
        for test, item in zip(self.plan.tests, self.items, strict=True):
            items[test.pytest_id].append(item)
        return PlannedSuite(plan, [items[test.pytest_id].popleft() for test in plan.tests])


class NewPlan:
    """A plan that has just been made, with what it was made from. Built-in plugins may add to it."""

    def __init__(
        self, plan: Plan, builder: SelectionBuilder, selection: Selection, layout: Layout, problems: Problems
    ) -> None:
        self.plan = plan
        self.builder = builder
        self.selection = selection
        self.layout = layout
        self.problems = problems
        self.is_needed = False  # even if it constrains nothing


class _Unreported(NamedTuple):
    """A planned run whose problems have not been reported yet."""

    suite: PlannedSuite
    errors: list[Problem]
    warnings: list[Problem]
    broken: list[pytest.CollectReport]  # of files that are needed, though pytest has not seen them


class Planning:
    """Plans the run when it is made, and puts the planned items into the session.

    `confirm` then gives the suite.
    """

    @gc_paused()
    def __init__(self, collection: CollectionHooks, settings: Settings, plan_inputs: PlanInputs) -> None:
        self._session = collection.session
        self._config = collection.session.config
        self._settings = settings
        self._plan_inputs = plan_inputs
        self._config.hook.pytest_xdepends_planning(config=self._config)
        self._is_needed = False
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
        """Return the suite, planned anew if a plugin has changed the items.

        None if pytest and xdist can run it.
        """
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
            return PlannedSuite(suite.plan._replace(is_watched=True), suite.items)
        return None

    def _correct_counts(self, running: list[pytest.Item]) -> None:
        """Correct the terminal's counts for the tests that were pulled in."""
        collected = self._builder.collected

        def really_left_out(deselected: list[pytest.Item]) -> list[pytest.Item]:
            never_counted = without(deselected, collected)
            return without(deselected, running, never_counted)

        added = without(running, collected, self._announced)
        recount(self._config, len(added), really_left_out)

    def _changes_run(self, plan: Plan) -> bool:
        """Return whether the run needs our plan, or can be left to pytest and xdist."""
        if plan.constrains() or self._settings.changes_run:
            return True
        # With no edge among the selected tests, these still need to know what the others declare.
        needs_marks = self._config.getoption("stepwise", False) or self._is_needed
        return needs_marks and self._builder.sees_declarations

    def _count_marks(self) -> int:
        return sum(len(item.own_markers) for item in self._session.items)

    def _plan(self) -> _Unreported:
        """Select, order and plan the tests, and put their items into the session."""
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

        layout = builder.planner(selection, is_final=True).lay_out(tests, problems, may_move, full)
        new = NewPlan(
            self._describe(layout, selection, problems, pulled), builder, selection, layout, problems
        )
        self._config.hook.pytest_xdepends_planned(new=new)
        plan, self._is_needed = new.plan, new.is_needed
        if self._settings.why:
            from . import why

            report = why.WhyReport(plan, layout.tests, selection, set(chosen) - pulled, builder.locate)
            lines = list(plan.notes)
            for reference in self._settings.why:
                lines += ["", *report.lines(why.find(reference, selection))]
            plan = plan._replace(notes=lines)

        items = items_of(layout.tests)
        self._session.items[:] = items
        suite = PlannedSuite(plan, items)
        return _Unreported(suite, problems.errors, problems.warnings, _broken_files(layout))

    def _find_pulled(self, selection: Selection, chosen: list[Test]) -> set[Test]:
        """Return the tests that were pulled in.

        A second plan starts from the first one's items, where those that were pulled in look chosen.
        """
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
        """Return the tests of this job's shard, and deselect the others."""
        builder = self._builder
        assert builder.options.shard
        from ..graph.shards import choose_shard, shard_notes

        planner, unshuffled = builder.planner(selection), builder.order.unshuffled(tests)
        if full and set(full.order) == set(tests):
            graph = full.graph
        else:
            graph = planner.graph(unshuffled)
        for cycle_group in graph.cycle_groups:  # every shard reports them all
            problems.add_cycle_group(cycle_group, graph.draft)
        shard = choose_shard(planner, graph, unshuffled, builder.options.shard, self._plan_inputs.durations)
        self._shard = shard.shard
        self._other_shards = sorted({test.id for test in tests} - {test.id for test in shard.tests})
        self._shard_notes = list(shard_notes(shard, len(tests)))
        elsewhere = without(items_of(chosen), items_of(shard.tests))
        if elsewhere:
            self._config.hook.pytest_deselected(items=elsewhere)
        own = set(shard.tests)
        return [test for test in tests if test in own]

    def _describe(self, layout: Layout, selection: Selection, problems: Problems, pulled: set[Test]) -> Plan:
        """Return the plan, with all that the process that reports the run must know of the collection."""
        settings, builder, linker = self._settings, self._builder, selection.linker
        listings = []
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
        added_notes = additions(added, selection.selected if settings.with_dependents else ())
        if plan.ties and not (builder.sees_declarations or settings.changes_run):  # the plan is only shown
            listings.append(UNHEEDED_TIES)
        plan = plan._replace(
            failed_action=settings.failed_action,
            checksums=checksums(builder.collected + self._announced, plan, layout.tests),
            shard=self._shard,
            needed_later=needed_later,
            may_be_empty=self._may_be_empty(selection),
            stepwise_resumed=builder.deselection.stepwise_resumed,
            listings=listings,
            notes=[
                *added_notes,
                *reuse(layout, selection, self._plan_inputs.kept),
                *due_cleanups(layout.tests, builder.due_cleanups),
                *self._shard_notes,
            ],
            stale=self._stale(layout, selection),
            stages=builder.stages.names,
            selected_stages=builder.narrower.selected_stages,
            advice=[*removals(layout, builder.deselection.removers), *problems.advice],
        )
        known, narrowing = linker.catalog.tests, self._plan_inputs.narrowing
        if settings.outputs:
            unselected = self._unselected(known, layout.tests)
            plan = plan._replace(has_whole_suite=builder.file_collector.has_whole_suite)
            plan = plan._replace(unselected=unselected, in_other_shards=self._other_shards)
        if narrowing:
            gone = builder.narrower.gone(narrowing.awaited, known)
            plan = plan._replace(gone=gone, shard=self._shard or narrowing.shard)
        return plan

    def _needed_later(self, layout: Layout, selection: Selection) -> list[int]:
        """Return the tests of this run that a test outside it waits for.

        There are none unless a later run may go on from this one.
        """
        if not (self._settings.keep or "save" in self._settings.outputs):
            return []
        linker, running = selection.linker, set(layout.tests)
        outside: list[Target] = [test for test in linker.catalog.tests if test not in running]
        with linker.loading_nothing():
            needed = reach(
                outside, lambda one: [other for other, kind in linker.links(one) if kind in CARRIES]
            )
        return [number for number, test in enumerate(layout.tests) if test in needed]

    def _stale(self, layout: Layout, selection: Selection) -> list[str]:
        """Return the absent tests whose earlier values must not be handed on."""
        if self._settings.cleanup:  # which is there to remove what is stale
            return []
        stale = {test.id for test in selection.stale} | (self._plan_inputs.earlier.keys() - selection.earlier)
        return [join.label for join in layout.joins if join.absent and join.label in stale]

    def _may_be_empty(self, selection: Selection) -> bool:
        """Return whether having no test to run is no mistake, as in an empty shard."""
        narrowing = self._plan_inputs.narrowing
        if narrowing and (narrowing.left_out or narrowing.pending is not None):
            return True
        if self._shard and selection.run:
            return True
        return bool(self._settings.stage and self._builder.collected)

    def _unselected(self, known: Sequence[Test], running: Sequence[Test]) -> list[str]:
        """Return the ids of the tests that pytest has collected, and that this job leaves out."""
        collected = set(map(origin, self._builder.collected))
        ids = {test.id for test in known if not test.is_uncollected and origin(test.item) in collected}
        ids.difference_update(
            (test.id for test in running), self._other_shards, self._builder.narrower.passed_over
        )
        return sorted(ids)

    def _report(self) -> int:
        """Report the problems, and return how many of them are errors."""
        errors = list(self._unreported.errors)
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
    """Return the errors that pytest has yet to report. Several stand-ins may share one."""
    reports = [test.unreported_error for test in layout.blocking if test.unreported_error]
    return list({id(report): report for report in reports}.values())


def additions(added: Sequence[Test], with_dependents: Collection[Test]) -> Iterator[str]:
    """Yield a line on the tests that were added to the selection.

    `with_dependents` is the selection as `--depends-with-dependents` has widened it.
    """
    dependents = set(with_dependents)
    kinds = {"prerequisite": 0, "dependent": 0, "cleanup": 0}
    for test in added:
        if test in dependents:
            kinds["dependent"] += 1
        elif test.is_cleanup:
            kinds["cleanup"] += 1
        else:
            kinds["prerequisite"] += 1
    parts = [count(number, kind) for kind, number in kinds.items() if number]
    if parts:
        yield f"xdepends: added {', '.join(parts)} to the selection"


def reuse(layout: Layout, selection: Selection, kept: KeptInputs) -> Iterator[str]:
    """Yield lines on which earlier results are used, and why others are not."""
    stale = {test.id: reason for test, reason in selection.stale.items()}
    absent = {join.label for join in layout.joins if join.absent} - stale.keys()
    reused = [test for test in kept.ages if test in absent and test in selection.earlier]
    reused = [test for test in reused if selection.earlier[test].verdict in PASSING]
    if reused:
        oldest = kept.ages[reused[0]]
        yield f"xdepends: reusing {count(len(reused), 'kept result')}, up to {oldest} old: {some(reused)}"
    again = {test: selection.stale[test] for test in layout.tests if test in selection.stale}
    yield from _by_reason(again, "running again")


def due_cleanups(tests: Sequence[Test], due: Mapping[Test, str]) -> Iterator[str]:
    yield from _by_reason({test: due[test] for test in tests if test in due}, "cleaning up in this run")


def _by_reason(reasons: Mapping[Test, str], what: str) -> Iterator[str]:
    """Yield one line for each reason, with some of the tests that have it."""
    tests: dict[str, list[str]] = defaultdict(list)
    for test, reason in reasons.items():
        tests[reason].append(test.id)
    for reason in list(tests)[:MOST_REASONS]:
        yield f"xdepends: {what}, because {reason}: {some(tests[reason], 3)}"


def removals(layout: Layout, removers: Collection[str]) -> Iterator[str]:
    """Yield a hint where an unknown plugin or conftest has removed prerequisites."""
    for by in sorted({*removers, BY_HOOK}):
        removed = [test.id for test in layout.blocking if test.out and test.out.word == RULED_OUT + by]
        if removed:
            name = "its name" if by in (SOMEONE, BY_HOOK) else by
            yield (
                f"Selected tests did not run only because {by} removed {some(removed, 3)}."
                f" If that only chooses among tests, add {name} to depends_selectors,"
                " and prerequisites will be pulled in."
                " --missing-dependency-action=run goes on without them."
            )
