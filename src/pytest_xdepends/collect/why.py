"""What `--depends-why` prints: a test's place in the run, each fact with the file and line that say so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import pytest

from ..graph.declarations import ROOT, Declaration, Test
from ..graph.edges import KINDS, ORDER, REQUIRES, tests_behind
from ..graph.linker import Group, Target
from ..graph.plan import Plan
from ..graph.references import closest
from ..graph.selection import Selection
from ..graph.text import count, some
from .items import Locator

MOST_TESTS = 20  # that are explained for one reference, or listed under one heading


def find(reference: str, selection: Selection) -> list[Test]:
    """Return the tests that a reference means from rootdir, or else those with this name in any file."""
    linker = selection.linker
    found = linker.resolver.resolve(reference, ROOT)
    if not found:
        end = f"::{reference}"
        found = [
            test for test in linker.catalog.tests if test.address.endswith(end) or test.bare.endswith(end)
        ]
    if not found:
        message = f"--depends-why: {reference!r} matches no test"
        names = closest(reference, ROOT, linker.catalog)
        if names:
            message += f". Closest names: {', '.join(names)}"
        raise pytest.UsageError(message)
    return found


class WhyReport:
    """Writes the lines of `--depends-why` for the tests of one plan."""

    def __init__(
        self,
        plan: Plan,
        tests: Sequence[Test],
        selection: Selection,
        chosen: Container[Test],
        locate: Locator,
    ) -> None:
        self._plan = plan
        self._selection = selection
        self._chosen = chosen
        self._locate = locate
        self._number = {test: index for index, test in enumerate(tests)}
        self._askers: dict[Target, list[tuple[Test, Declaration, str]]] = defaultdict(list)
        for test in tests:
            for declaration in test.declarations:
                for target, kind in selection.linker.links_by(test, declaration):
                    self._askers[target].append((test, declaration, kind))

    def lines(self, tests: Sequence[Test]) -> Iterator[str]:
        """Yield the report for these tests."""
        for test in tests[:MOST_TESTS]:
            if test.is_uncollected:
                yield test.id
            else:
                yield f"{test.id}  ({self._locate(test.item)})"
            yield f"  {self._presence(test)}"
            yield from _section("waits for", self._needs(test))
            yield from _section("is waited for by", self._dependents(test))
            for line in self._constraints(test):
                yield f"  {line}"
        if len(tests) > MOST_TESTS:
            yield f"and {count(len(tests) - MOST_TESTS, 'more test')}"

    def _asking(self, test: Test) -> list[tuple[Test, Declaration, str]]:
        """Return the tests that wait for this one, each with its declaration and kind of edge."""
        askers = list(self._askers.get(test, ()))
        for target, own in self._askers.items():
            if isinstance(target, Group) and test in target.members:
                askers += own
        return askers

    def _presence(self, test: Test) -> str:
        """Return why a test is in this run, or why it is not."""
        if test not in self._number:
            if self._selection.is_reused(test):
                return "is not in this run: its earlier pass is reused"
            if test.out:
                why = test.out.word
            else:
                why = "it is neither selected nor needed"
            return f"is not in this run: {why}"
        if test in self._chosen:
            return "is in this run because it is selected"
        for asker, declaration, kind in self._asking(test):
            if kind in REQUIRES:
                return f"is pulled in by {asker.id}  ({self._source(declaration, test)})"
        for declaration in test.declarations:
            if declaration.cleans_up:
                setups = some([str(setup) for setup in declaration.cleans_up])
                return f"is pulled in as the cleanup of {setups}  ({self._source(declaration)})"
        if test in self._selection.selected:
            return "is added by --depends-with-dependents"
        return "runs again, since a test that is tied to it runs"

    def _needs(self, test: Test) -> list[str]:
        """Return a line for each thing that a test waits for."""
        lines = []
        for declaration in test.declarations:
            for target, kind in self._selection.linker.links_by(test, declaration):
                if kind != ORDER:  # those that have held are in the plan
                    source = self._source(declaration, target)
                    lines.append(f"{_name(target)}, which {KINDS[kind].demand}  ({source})")
        if test not in self._number:
            return lines
        plan = self._plan
        for other in tests_behind(plan.edges, plan.is_test, self._ordered_after(self._number[test])):
            lines.append(f"{plan.label(other)}, which must end  ({self._order_source(test)})")
        if test.is_cleanup:
            lines.append("all that depends on its setup, as it is a cleanup")
        return lines

    def _ordered_after(self, node: int) -> list[int]:
        return [other for other, kind in self._plan.edges[node] if kind == ORDER]

    def _dependents(self, test: Test) -> list[str]:
        """Return a line for each test that waits for this one."""
        lines = []
        for asker, declaration, _ in self._asking(test):
            lines.append(f"{asker.id}  ({self._source(declaration, test)})")
        if test not in self._number:
            return lines
        node = self._number[test]
        joins = range(len(self._number), len(self._plan.edges))
        with_joins = {node, *(join for join in joins if node in self._ordered_after(join))}
        for other, number in self._number.items():
            if not with_joins.isdisjoint(self._ordered_after(number)):
                lines.append(f"{other.id}  ({self._order_source(other)})")
        return lines

    def _constraints(self, test: Test) -> Iterator[str]:
        """Yield a line for each lock, stage, tie and other constraint of a test."""
        for declaration in test.declarations:
            for lock, slots in declaration.locks.items():
                what = f"the lock {lock}" if slots == 1 else f"{slots} slots of the lock {lock}"
                if declaration.lock_holder:
                    what += f", through the fixture {declaration.lock_holder}"
                yield f"takes {what}  ({self._source(declaration, word='lock')})"
            if declaration.alone:
                yield f"runs alone  ({self._source(declaration, word='alone')})"
            if declaration.isolated is not None:
                verb = "runs" if declaration.isolated else "does not run"
                yield f"{verb} isolated  ({self._source(declaration, word='isolated')})"
            if declaration.retries:
                yield (
                    f"is in a scenario with retries={declaration.retries} "
                    f" ({self._source(declaration, word='retries')})"
                )
        if test not in self._number:
            return
        node = self._number[test]
        planned = self._plan.tests[node]
        if planned.stage:
            yield f"is in the stage {planned.stage}  ({self._locate.of_setting('depends_stages')})"
        for tie in self._plan.ties:
            if node in tie.tests:
                others = [self._plan.label(other) for other in tie.tests if other != node]
                yield f"is tied to {some(others)}  ({tie.kind})"
                for reason in tie.reasons:
                    yield f"  by {reason}"
        for key in planned.shared:
            name, _, place = key.rpartition("@")
            yield f"uses the shared fixture {name}  ({place})"
        if planned.block:
            yield f"is {planned.block}"

    def _source(self, declaration: Declaration, target: Target | None = None, word: str = "") -> str:
        """Return the line of a declaration that has this word, or else that names this target."""
        if declaration.rule:
            return f"{self._locate(declaration.owner)}: {declaration.rule}"
        if not word:
            references = [str(one) for one in (*declaration.on, *declaration.after, *declaration.cleans_up)]
            named = [one for one in references if target and one.rpartition("::")[2] in _name(target)]
            word = [*named, *references, "depend"][0]
        return str(self._locate.of_mark(declaration.owner, word))

    def _order_source(self, test: Test) -> str:
        in_order = [self._source(declaration) for declaration in test.declarations if declaration.in_order]
        if in_order:
            return in_order[0]
        return f"an order mark; see {self._locate.of_mark(test.item, 'order')}"


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    """Yield a title and the first of its lines."""
    if not lines:
        yield f"  {title} no test"
        return
    yield f"  {title}:"
    for line in lines[:MOST_TESTS]:
        yield f"    {line}"
    if len(lines) > MOST_TESTS:
        yield f"    and {len(lines) - MOST_TESTS} more"


def _name(target: Target) -> str:
    if isinstance(target, Test):
        return target.id
    return f"{target.label} ({some([test.id for test in target.tests], 3)})"
