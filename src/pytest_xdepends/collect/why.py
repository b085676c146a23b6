"""What `--depends-why` prints: a test's place in the run, each fact with the file and line that say so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import pytest

from ..core.declarations import ROOT, Declaration, Test
from ..core.edges import KINDS, ORDER, REQUIRES
from ..core.graph import tests_behind
from ..core.linking.groups import Group
from ..core.linking.linker import Target
from ..core.linking.references import closest
from ..core.plan import Plan
from ..core.planning.closure import Selection
from ..core.text import count, some
from .locations import Locator

MOST_TESTS = 20  # that are explained for one reference, or listed under one heading


def find(reference: str, selection: Selection) -> list[Test]:
    """A reference from rootdir, or else the name of a test in any file."""
    linker = selection.linker
    found = linker.resolver.resolve(reference, ROOT) or [
        test
        for test in linker.catalog.tests
        if test.address.endswith(f"::{reference}") or test.bare.endswith(f"::{reference}")
    ]
    if not found:
        names = closest(reference, ROOT, linker.catalog)
        raise pytest.UsageError(
            f"--depends-why: {reference!r} matches no test"
            + (f". Closest names: {', '.join(names)}" if names else "")
        )
    return found


class WhyReport:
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
        for test in tests[:MOST_TESTS]:
            if not test.is_uncollected:
                yield f"{test.id}  ({self._locate(test.item)})"
            else:
                yield test.id
            yield f"  {self._presence(test)}"
            sections = {"waits for": self._needs(test), "is waited for by": self._dependents(test)}
            for title, lines in sections.items():
                if lines:
                    yield f"  {title}:"
                else:
                    yield f"  {title} no test"
                yield from (f"    {line}" for line in lines[:MOST_TESTS])
                if len(lines) > MOST_TESTS:
                    yield f"    and {len(lines) - MOST_TESTS} more"
            yield from (f"  {line}" for line in self._constraints(test))
        if len(tests) > MOST_TESTS:
            yield f"and {count(len(tests) - MOST_TESTS, 'more test')}"

    def _asking(self, test: Test) -> list[tuple[Test, Declaration, str]]:
        groups = [target for target in self._askers if isinstance(target, Group) and test in target.members]
        return [one for target in list[Target]([test, *groups]) for one in self._askers.get(target, ())]

    def _presence(self, test: Test) -> str:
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
        for declaration in (one for one in test.declarations if one.cleans_up):
            return (
                f"is pulled in as the cleanup of {some(list(map(str, declaration.cleans_up)))} "
                f" ({self._source(declaration)})"
            )
        is_dependent = test in self._selection.selected
        if not is_dependent:
            return "runs again, since a test that is tied to it runs"
        return "is added by --depends-with-dependents"

    def _needs(self, test: Test) -> list[str]:
        lines = [
            f"{_name(target)}, which {KINDS[kind].demand}  ({self._source(declaration, target)})"
            for declaration in test.declarations
            for target, kind in self._selection.linker.links_by(test, declaration)
            if kind != ORDER  # those that have held are in the plan
        ]
        if (node := self._number.get(test)) is not None:
            plan = self._plan
            before = tests_behind(
                plan.edges, plan.is_test, [other for other, kind in plan.edges[node] if kind == ORDER]
            )
            lines += [
                f"{plan.label(other)}, which must end  ({self._order_source(test)})" for other in before
            ]
            if test.is_cleanup:
                lines.append("all that depends on its setup, as it is a cleanup")
        return lines

    def _dependents(self, test: Test) -> list[str]:
        lines = [
            f"{asker.id}  ({self._source(declaration, test)})" for asker, declaration, _ in self._asking(test)
        ]
        edges, node = self._plan.edges, self._number.get(test)
        sources = {
            node,
            *(join for join in range(len(self._number), len(edges)) if (node, ORDER) in edges[join]),
        }
        later = [
            other
            for other, at in self._number.items()
            if any(kind == ORDER and up in sources for up, kind in edges[at])
        ]
        return lines + [f"{other.id}  ({self._order_source(other)})" for other in later]

    def _constraints(self, test: Test) -> Iterator[str]:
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
        if (node := self._number.get(test)) is None:
            return
        planned = self._plan.tests[node]
        if planned.stage:
            yield f"is in the stage {planned.stage}  ({self._locate.of_setting('depends_stages')})"
        for tie in (tie for tie in self._plan.ties if node in tie.tests):
            others = [self._plan.label(other) for other in tie.tests if other != node]
            yield f"is tied to {some(others)}  ({tie.kind})"
            yield from (f"  by {reason}" for reason in tie.reasons)
        yield from ("uses the shared fixture {}  ({})".format(*key.rsplit("@", 1)) for key in planned.shared)
        if planned.block:
            yield f"is {planned.block}"

    def _source(self, declaration: Declaration, target: Target | None = None, word: str = "depend") -> str:
        if declaration.rule:
            return f"{self._locate(declaration.owner)}: {declaration.rule}"
        references = [str(one) for one in (*declaration.on, *declaration.after, *declaration.cleans_up)]
        named = [one for one in references if target and one.rpartition("::")[2] in _name(target)]
        if word == "depend":
            word = next(iter(named or references), word)
        return str(self._locate.of_mark(declaration.owner, word))

    def _order_source(self, test: Test) -> str:
        in_order = [self._source(declaration) for declaration in test.declarations if declaration.in_order]
        if in_order:
            return in_order[0]
        return f"an order mark; see {self._locate.of_mark(test.item, 'order')}"


def _name(target: Target) -> str:
    if isinstance(target, Test):
        return target.id
    return f"{target.label} ({some([test.id for test in target.tests], 3)})"
