"""The errors and warnings of a plan, in words, and the tests that they keep from running."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..declarations import Declaration, Options, Test
from ..graph import AFTER, CLEANS_UP, ON, STAGE, WAITS
from ..linking.links import Group, Remark
from ..linking.references import ROOT, closest
from ..verdicts import Block, Cause
from ..words import count
from .cycles import Knot
from .draft import Draft
from .selection import Selection

MOST_SUGGESTIONS = 10  # each search for a close name reads the whole catalog

VERBS = {
    ON: "depends on",
    AFTER: "runs after",
    CLEANS_UP: "cleans up after",
    WAITS: "is a cleanup, so it waits for",
    STAGE: "is in a later stage than",
}


class Location(NamedTuple):
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Problem(NamedTuple):
    location: Location
    message: str


Locate = Callable[[object], Location]  # of a test's item or a declaration's owner


class Problems:
    def __init__(self, selection: Selection, options: Options, locate: Locate) -> None:
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.blocks: dict[Test, Block] = {}
        self._selection = selection
        self._linker = linker = selection.linker
        self._options = options
        self._locate = locate
        self._said: set[Remark] = set()
        self._action = "fail" if options.failed_action == "fail" else "skip"
        for remark in linker.empty_rules:
            if options.missing_action == "error":
                self._unknown(None, remark)

    def check(self, test: Test) -> None:
        linker = self._linker
        for declaration in test.declarations:
            for text in declaration.errors:
                self._error(test, Remark(declaration, text))
            for text in declaration.warnings:
                self._say(self.warnings, Remark(declaration, text))
        for remark in linker.errors.get(test, ()):
            self._error(test, remark)
        for remark in linker.warnings.get(test, ()):
            self._say(self.warnings, remark)
        if test in linker.missing:
            self._missing(test, linker.missing[test])
        if self._options.missing_action == "fail":
            self._fail_if_left_out(test)

    def _fail_if_left_out(self, test: Test) -> None:
        """To pytest-depends a reference whose tests were all ruled out is missing."""
        for target, kind in self._linker.links(test):
            tests = target.tests if isinstance(target, Group) else [target]
            if (
                kind == ON
                and all(other.out and self._selection.cause(other) for other in tests)
                and tests[0].out
            ):
                self.blocks.setdefault(test, Block(tests[0].out, "fail"))

    def _error(self, test: Test, remark: Remark) -> None:
        self._say(self.errors, remark)
        self.blocks.setdefault(test, Block(Cause(test.bare, "bad declaration", True), self._action))

    def _missing(self, test: Test, remarks: list[Remark]) -> None:
        options = self._options
        scoped_action = "run" if options.ignore_unknown else "skip"
        actions = [
            scoped_action if remark.declaration.scope else options.missing_action for remark in remarks
        ]
        for remark, action in zip(remarks, actions, strict=True):
            if action == "error":
                self._unknown(test, remark)
        if names := [remark.text for remark, action in zip(remarks, actions, strict=True) if action != "run"]:
            cause = Cause(", ".join(names), "not found", "error" in actions)
            action = self._action if cause.failure else "fail" if "fail" in actions else "skip"
            self.blocks.setdefault(test, Block(cause, action))

    def _unknown(self, test: Test | None, remark: Remark) -> None:
        if remark in self._said:
            return
        self._said.add(remark)
        asker = None if remark.declaration.rule else test
        lines = [f"{remark.text!r} matches no test" + (f" (named by {asker.bare})" if asker else "")]
        if len(self.errors) < MOST_SUGGESTIONS:
            if names := closest(remark.text, asker.place if asker else ROOT, self._linker.catalog):
                lines.append(f"Closest names: {', '.join(names)}")
        lines.append(
            "To go on without it, set --missing-dependency-action (ini missing_dependency_action)"
            " to skip, fail or run."
        )
        self.errors.append(self._problem(remark.declaration, "\n".join(lines)))

    def _say(self, problems: list[Problem], remark: Remark) -> None:
        if remark not in self._said:
            self._said.add(remark)
            problems.append(self._problem(*remark))

    def _problem(self, declaration: Declaration, text: str) -> Problem:
        rule = f"depends_rules entry {declaration.rule!r}: " if declaration.rule else ""
        return Problem(self._locate(declaration.owner), rule + text)

    def add_knot(self, knot: Knot, draft: Draft) -> None:
        if not knot.tests:
            return  # among tests that are not in the run
        lines = []
        for path in knot.paths:
            tests = [draft.tests[node] for node, _ in path]
            names = [test.address.partition("::")[2] for test in (*tests, tests[0])]
            lines.append(f"dependency cycle: {' -> '.join(names)}")
            for test, (_, kind) in zip(tests, path, strict=True):
                lines.append(f"  {self._locate(test.item)}: {test.id} {VERBS[kind]}")
            lines.append(f"  {self._locate(tests[0].item)}: {tests[0].id}")
        if unshown := len(knot.tests) - len({node for path in knot.paths for node, _ in path}):
            lines.append(f"Further cycles through these tests hold {count(unshown, 'more test')}.")
        if knot.dependents:
            verb = "depends" if knot.dependents == 1 else "depend"
            lines.append(f"{count(knot.dependents, 'other test')} {verb} on this cycle.")
        first = draft.tests[knot.tests[0]]
        self.errors.append(Problem(Location(self._locate(first.item).file), "\n".join(lines)))
        for node in knot.tests:
            self.blocks[draft.tests[node]] = Block(Cause(first.id, "dependency cycle", True), self._action)
