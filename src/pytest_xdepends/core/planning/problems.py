"""The errors and warnings of a plan, in words, and the tests that they keep from running.

`missing_dependency_action` takes effect here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..declarations import ROOT, Declaration, Locate, Location, Options, Test
from ..edges import KINDS, REQUIRES, Edge
from ..linking.linker import Remark, tests_of
from ..linking.references import Resolver, closest
from ..results import CYCLE, NOT_FOUND, Block, Cause
from ..text import count, some
from .closure import Selection
from .cycles import Knot
from .draft import Draft
from .ties import Reason

MOST_SUGGESTIONS = 10  # each search for a close name reads the whole catalog
MOST_STEPS = 12  # shown of one cycle
MOST_PROBLEMS = 10  # errors shown, and warnings


class Problem(NamedTuple):
    location: Location
    message: str


class Problems:
    def __init__(self, selection: Selection, options: Options, locate: Locate) -> None:
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.advice: list[str] = []  # for the summary
        self.blocks: dict[Test, Block] = {}
        self._selection = selection
        self._linker = selection.linker
        self._options = options
        self._locate = locate
        self._said: set[Remark] = set()
        self._action = "fail" if options.failed_action == "fail" else "skip"
        self._suggestions = 0

    def check_rules(self, is_touched: Callable[[str], bool]) -> None:
        """A rule for no test stops only a run that has all of what its reference might have meant."""
        if self._options.missing_action != "error":
            return
        for remark in self._linker.stray_rules:
            if is_touched(remark.text):
                self._unknown(None, remark)
            else:
                self._say(self.warnings, remark._replace(text=f"{remark.text!r} matches no test"))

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
        """A reference whose tests were all ruled out counts as missing."""
        for target, kind in self._linker.links(test):
            tests = tests_of(target)
            is_left_out = kind in REQUIRES and all(
                other.out and self._selection.cause(other) for other in tests
            )
            if is_left_out and (cause := tests[0].out):
                self.blocks.setdefault(test, Block(cause, "fail"))

    def _error(self, test: Test, remark: Remark) -> None:
        self._say(self.errors, remark)
        self.blocks.setdefault(test, Block(Cause(test.bare, "bad declaration", True), self._action))

    def _missing(self, test: Test, remarks: list[Remark]) -> None:
        actions = {remark: (remark.declaration.dialect or self._options).missing_action for remark in remarks}
        for remark, action in actions.items():
            if action == "error":
                self._unknown(test, remark)
            elif action != "run" and remark not in self._said:
                self._said.add(remark)
                if names := self._closest(test, remark):
                    self.advice.append(f"{remark.text!r} matches no test. Did you mean {' or '.join(names)}?")
        if missing := [remark.text for remark, action in actions.items() if action != "run"]:
            cause = Cause(some(missing), NOT_FOUND, "error" in actions.values())
            if cause.failure:
                action = self._action
            elif "fail" in actions.values():
                action = "fail"
            else:
                action = "skip"
            self.blocks.setdefault(test, Block(cause, action))

    def _closest(self, test: Test | None, remark: Remark) -> list[str]:
        self._suggestions += 1
        if self._suggestions > MOST_SUGGESTIONS:
            return []
        declaration = remark.declaration
        place = declaration.place or (test.place if test else ROOT)
        names = closest(remark.text, place, self._linker.catalog)
        if not declaration.dialect:
            return names
        # A dialect may want a longer name than ours does.
        found = [other for name in names for other in self._linker.resolver.resolve(name, place)[:1]]
        forms = [form for other in found for form in (other.bare.partition("::")[2], other.bare)]
        resolver = Resolver(self._linker.catalog, loading=False)
        usable = [name for name in (*names, *forms) if resolver.resolve(name, place, declaration.dialect)]
        return list(dict.fromkeys(usable))[:1] or [
            f"{other.bare} (which is out of its scope)" for other in found[:1]
        ]

    def _unknown(self, test: Test | None, remark: Remark) -> None:
        if remark in self._said:
            return
        self._said.add(remark)
        asker = ""
        if test and not remark.declaration.rule:
            asker = f" (named by {test.bare})"
        lines = [f"{remark.text!r} matches no test{asker}"]
        if names := self._closest(test, remark):
            lines.append(f"Closest names: {', '.join(names)}")
        lines.append(
            "To go on without it, set --missing-dependency-action (ini missing_dependency_action)"
            " to skip, fail or run."
        )
        self._add(self.errors, remark.declaration, "\n".join(lines))

    def _say(self, problems: list[Problem], remark: Remark) -> None:
        if remark not in self._said:
            self._said.add(remark)
            self._add(problems, *remark)

    def _add(self, problems: list[Problem], declaration: Declaration, text: str) -> None:
        rule = ""
        if declaration.rule:
            rule = f"the rule {declaration.rule!r}: "
        problems.append(Problem(self._locate(declaration.owner), rule + text))

    def add_cut_bond(self, isolated: Test, other: Test, reason: Reason) -> None:
        """Two tests should share a process, but the first is isolated from the second."""
        why = f"{reason.text} at {self._locate(reason.where)}"
        location = self._locate(isolated.item)
        if reason.is_declared:
            text = f"{isolated.bare} is isolated, so it cannot be tied to {other.bare} by {why}"
            self.errors.append(Problem(location, text))
            self.blocks.setdefault(
                isolated, Block(Cause(isolated.bare, "bad declaration", True), self._action)
            )
        else:
            text = (
                f"{isolated.bare} is isolated, so under -n it does not share {why} with {other.bare}."
                " If it need not, give their edge same_worker=False."
            )
            self.warnings.append(Problem(location, text))

    def add_unschedulable(self, tests: Sequence[Test], text: str) -> None:
        """These tests cannot get their locks in any order."""
        self.errors.append(Problem(self._locate(tests[0].item), text))
        for test in tests:
            self.blocks.setdefault(test, Block(Cause(tests[0].bare, "bad declaration", True), self._action))

    def add_knot(self, knot: Knot, draft: Draft) -> None:
        if not knot.tests:
            return  # among tests that are not in the run
        lines = [line for path in knot.paths for line in self._cycle_lines(path, draft)]
        if unshown := len(knot.tests) - len({node for path in knot.paths for node, _ in path}):
            lines.append(f"Further cycles through these tests hold {count(unshown, 'more test')}.")
        if knot.dependents:
            verb = "depends" if knot.dependents == 1 else "depend"
            lines.append(f"{count(knot.dependents, 'other test')} {verb} on this cycle.")
        first = draft.tests[knot.tests[0]]
        self.errors.append(Problem(Location(self._locate(first.item).file), "\n".join(lines)))
        for node in knot.tests:
            self.blocks[draft.tests[node]] = Block(Cause(first.id, CYCLE, True), self._action)

    def _cycle_lines(self, path: list[Edge], draft: Draft) -> list[str]:
        steps = [(draft.tests[node], kind) for node, kind in path[:MOST_STEPS]]
        first, _ = steps[0]
        if len(path) > len(steps):
            more = [f"({len(path) - len(steps)} more)"]
        else:
            more = []
        names = [test.address.partition("::")[2] for test, _ in steps]
        return [
            f"{CYCLE}: {' -> '.join([*names, *more, names[0]])}",
            *(f"  {self._locate(test.item)}: {test.id} {KINDS[kind].cycle_verb}" for test, kind in steps),
            *(f"  {text}" for text in more),
            f"  {self._locate(first.item)}: {first.id}",
        ]


def abridged(problems: Sequence[Problem], noun: str) -> list[Problem]:
    """Each problem once, and only the first few of a long list."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) <= MOST_PROBLEMS:
        return distinct
    location, message = distinct[MOST_PROBLEMS]
    more = f"{count(len(distinct) - MOST_PROBLEMS, f'more {noun}')}, of which this is the first: "
    return [*distinct[:MOST_PROBLEMS], Problem(location, more + message.partition("\n")[0])]
