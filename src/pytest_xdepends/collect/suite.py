"""The collection hook's work: select, pull in, plan, and hand the result back to pytest."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pytest

from ..core.declarations import Options, Rule, Test
from ..core.garbage import gc_paused
from ..core.linking.catalog import Catalog
from ..core.linking.links import Linker
from ..core.plan import Plan
from ..core.planning.placement import place_among
from ..core.planning.planner import Layout, Planner
from ..core.planning.problems import Problem, Problems
from ..core.planning.selection import Selection
from ..core.verdicts import Cause, Earlier
from ..core.words import count
from ..dialects import pytest_depends as listings
from ..dialects.rivals import is_replaced
from ..public import DependsWarning
from ..pytest_internals import recount, reorder_items
from ..settings import Settings
from .choice import Choice
from .describe import describe
from .finder import Finder
from .reader import Reader, locate
from .stages import read_stages
from .state.fixtures import StateFinder
from .watch import Watch


class Suite(NamedTuple):
    plan: Plan
    items: list[pytest.Item]  # in the plan's order
    # The tests and their selection take most of the memory. Only pytest-dependency's `depends()` needs them.
    resolving: tuple[list[Test], Selection] | None


def _items(tests: Sequence[Test]) -> list[pytest.Item]:
    return [test.item for test in tests]  # type: ignore[misc]


def _without(items: list[pytest.Item], *others: Iterable[pytest.Item]) -> list[pytest.Item]:
    """By identity: items with equal node ids have equal hashes."""
    rest = set(map(id, items))
    if rest:
        rest.difference_update(map(id, chain(*others)))
    return [item for item in items if id(item) in rest]


def plan_suite(watch: Watch, settings: Settings, brief: Mapping[str, Any]) -> Suite | None:
    """Plan the run, or return None if pytest and xdist can be left to run it.

    `brief` is what the controller knows from its own disk; see `Inputs.brief`.
    """
    with gc_paused():
        suite = _Planning(watch, settings, brief).suite()
    config = watch.session.config
    needed = (
        suite.plan.constrains()
        or settings.wants_plan
        or config.getoption("stepwise", False)
        or is_replaced(config, "pytest_dependency")  # its `depends()` may be called from anywhere
    )
    return suite if needed else None


class _Planning:
    def __init__(self, watch: Watch, settings: Settings, brief: Mapping[str, Any]) -> None:
        self._session = session = watch.session
        self._config = session.config
        self._settings = settings
        self._brief = brief
        self._collected = watch.collected or []
        self._reordered = self._was_reordered()
        self._choice = Choice(watch, frozenset(brief.get("stepwise", ())))
        self._finder = Finder(session, watch.recorder, [*self._collected, *session.items])
        self._state = StateFinder()
        self._options = Options(
            settings.failed_action,
            settings.missing_action,
            settings.ignore_unknown,
            settings.strict_batches,
            settings.same_worker,
            settings.only_selected,
            settings.with_dependents,
            [Rule(*rule) for rule in settings.rules],
            settings.shard,
        )
        self._earlier = {
            test: Earlier(verdict, cause and Cause(*cause), *rest)
            for test, (verdict, cause, *rest) in brief.get("earlier", {}).items()
        }
        collected = len(self._finder.items)
        self._stages = read_stages(self._config, settings.stages, self._finder)
        self._choice.add_unseen(self._finder.items[collected:])

    def suite(self) -> Suite:
        selection, chosen = self._select()
        if self._choice.resume_stepwise_at(self._brief.get("stepwise_failed"), _items(selection.run)):
            selection, chosen = self._select()
        added = dict.fromkeys(selection.run[len(chosen) :])
        tests = place_among(chosen, list(added), self._position_in_file())
        problems = Problems(selection, self._options, partial(locate, self._config))
        layout = self._planner(selection).lay_out(
            tests,
            problems,
            lambda test: not self._reordered or test in added,
            self._brief.get("durations", {}),
        )
        planned, scopes = describe(
            self._config, layout, problems, self._state, added, self._brief.get("dist", "")
        )
        items, added_here = _items(layout.tests), [test for test in layout.tests if test in added]
        self._update_session(items, _items(chosen), _items(added_here))
        plan = Plan(
            planned,
            layout.joins,
            layout.edges,
            layout.ties,
            scopes,
            self._options.failed_action,
            self._options.strict_batches,
            errors=self._report(problems, layout),
            empty_shard=bool(tests and not layout.tests),
            stepwise_resumed=self._choice.stepwise_resumed,
            notes=self._notes(selection, layout, added_here, len(tests)),
        )
        return Suite(plan, items, (layout.tests, selection) if "pytest_dependency" in sys.modules else None)

    def _planner(self, selection: Selection) -> Planner:
        return Planner(selection, self._options, self._stages, self._state)

    def _select(self) -> tuple[Selection, list[Test]]:
        """Following references collects more files, and hooks may mark those tests in turn.

        So selecting starts over until a round finds nothing new. In a full run that is the first.
        """
        finder, choice = self._finder, self._choice
        while True:
            items, gaps = len(finder.items), len(finder.gaps)
            finder.reader = Reader(self._config)
            tests = finder.reader.tests(finder.items)
            unselected = {id(test.item): test for test in tests}
            # Before pytest 9, --keep-duplicates may list one item twice.
            chosen = [
                unselected.pop(id(item)) if id(item) in unselected else finder.reader.tests([item])[0]
                for item in choice.selected
            ]
            for test in unselected.values():
                if by := choice.ruled_out_by(test.item):  # type: ignore[arg-type]
                    test.out = Cause(test.id, f"ruled out by {by}")
            linker = Linker(Catalog([*tests, *finder.gaps.values()], finder), self._options)
            selection = Selection(chosen, linker, self._options, self._earlier)
            selection.repeat_lost_work(self._planner(selection).tied_sets)
            selection.link_absent()
            new = finder.items[items:]
            choice.add_unseen(new)
            if not choice.vet([*new, *_items(selection.run)]) and len(finder.gaps) == gaps:
                return selection, chosen

    def _was_reordered(self) -> bool:
        """Whether a plugin has set an order, which then counts for more than keeping files together."""
        kept = set(map(id, self._session.items))

        def matches(items: Sequence[pytest.Item]) -> bool:
            return [item for item in items if id(item) in kept] == self._session.items

        return not (matches(self._collected) or matches(reorder_items(self._collected)))

    def _position_in_file(self) -> Callable[[Test], int]:
        positions: dict[str, dict[int, int]] = {}

        def position(test: Test) -> int:
            if test.place.file not in positions:
                items = self._finder.in_file_order(test.item)  # type: ignore[arg-type]
                positions[test.place.file] = {id(item): index for index, item in enumerate(items)}
            return positions[test.place.file].get(id(test.item), 0)

        return position

    def _update_session(
        self, items: list[pytest.Item], chosen: list[pytest.Item], added: list[pytest.Item]
    ) -> None:
        if self._options.shard and (other_shards := _without(chosen, items)):
            self._config.hook.pytest_deselected(items=other_shards)
        recount(
            self._config,
            len(_without(added, self._collected, self._session.items)),
            lambda deselected: _without(deselected, items, _without(deselected, self._collected)),
        )
        self._session.items[:] = items

    def _report(self, problems: Problems, layout: Layout) -> int:
        """Report the problems, and return how many of them are errors."""
        errors = list(problems.errors)
        for location, message in problems.warnings:
            try:
                file = str(self._config.rootpath / location.file)
                warnings.warn_explicit(message, DependsWarning, file, location.line)
            except DependsWarning:  # which would be an internal error in this hook
                errors.append(Problem(location, f"DependsWarning: {message}"))
        hook = self._config.hook.pytest_collectreport
        # A broken file that a test needs is an error, just as if it had been asked for.
        for report in {id(gap.item): gap.item for gap in layout.absent if gap.is_gap and gap.item}.values():
            hook(report=report)
        # Plain text, equal on every worker: xdist shows equal reports once.
        texts = {f"{place}: {message}" if place.line else message: place.file for place, message in errors}
        for text, file in texts.items():
            hook(report=pytest.CollectReport(file, "failed", text, []))
        return len(texts)

    def _notes(self, selection: Selection, layout: Layout, added: list[Test], total: int) -> list[str]:
        settings = self._settings
        notes: list[str] = []
        if settings.list_names:
            notes += listings.dependency_names(layout.tests, self._config.option.verbose > 1)
        if settings.list_processed:
            notes += listings.processed_dependencies(layout.tests, selection.linker)
        if added:
            downstream = len(set(selection.selected).intersection(added))
            cleanups = sum(test.is_cleanup for test in set(added).difference(selection.selected))
            kinds = {
                "prerequisite": len(added) - downstream - cleanups,
                "dependent": downstream,
                "cleanup": cleanups,
            }
            parts = [count(number, kind) for kind, number in kinds.items() if number]
            notes.append(f"xdepends: added {', '.join(parts)} to the selection")
        if settings.shard:
            share = f"has {len(layout.tests)} of {count(total, 'test')}" if layout.tests else "is empty"
            notes.append(f"xdepends: shard {settings.shard[0]}/{settings.shard[1]} {share}")
        return notes
