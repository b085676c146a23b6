"""The errors and warnings of a plan, in words, and the tests that they keep from running.

`missing_dependency_action` takes effect here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .declarations import ROOT, Declaration, Dialect, Locate, Location, Options, Place, Test
from .draft import CycleGroup, Draft
from .edges import KINDS, REQUIRES, Edge
from .linker import Remark, tests_of
from .references import Resolver, closest
from .results import CYCLE, NOT_FOUND, Block, Cause
from .selection import Selection
from .shared_state import Reason
from .text import count, some

MOST_SUGGESTIONS = 10  # each search for a close name reads the whole catalog
MOST_STEPS = 12  # shown of one cycle
MOST_PROBLEMS = 10  # errors shown, and warnings


class Problem(NamedTuple):
    """An error or a warning, with its place in the suite."""

    location: Location
    message: str


class Problems:
    """Collects the errors and warnings of a plan, and blocks the tests that have an error."""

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
        """Report the rules that name no test.

        One is an error only if the run has all that its reference might have meant.
        """
        if self._options.missing_action != "error":
            return
        for remark in self._linker.stray_rules:
            if is_touched(remark.text):
                self._unknown(None, remark)
            else:
                self._say(self.warnings, remark._replace(text=f"{remark.text!r} matches no test"))

    def check(self, test: Test) -> None:
        """Report what is wrong with a test's declarations, and block the test if need be."""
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
        """Block a test as failed if one of its references names only tests that were ruled out."""
        for target, kind in self._linker.links(test):
            tests = tests_of(target)
            cause = tests[0].out
            if kind in REQUIRES and cause and all(map(self._is_left_out, tests)):
                self.blocks.setdefault(test, Block(cause, "fail"))

    def _is_left_out(self, test: Test) -> bool:
        return test.out is not None and self._selection.cause(test) is not None

    def _error(self, test: Test, remark: Remark) -> None:
        self._say(self.errors, remark)
        self._block_for_declaration(test, of=test)

    def _block_for_declaration(self, test: Test, *, of: Test) -> None:
        cause = Cause(of.bare, "bad declaration", failure=True)
        self.blocks.setdefault(test, Block(cause, self._action))

    def _missing(self, test: Test, remarks: list[Remark]) -> None:
        """Report the references of a test that match nothing, and block it as the settings say."""
        missing, actions = [], set()
        for remark in dict.fromkeys(remarks):
            action = self._options.missing_action
            if remark.declaration.dialect:
                action = remark.declaration.dialect.missing_action
            if action == "run":
                continue
            missing.append(remark.text)
            actions.add(action)
            if action == "error":
                self._unknown(test, remark)
            else:
                self._suggest(test, remark)
        if not missing:
            return
        cause = Cause(some(missing), NOT_FOUND, failure="error" in actions)
        if cause.failure:
            action = self._action
        elif "fail" in actions:
            action = "fail"
        else:
            action = "skip"
        self.blocks.setdefault(test, Block(cause, action))

    def _suggest(self, test: Test, remark: Remark) -> None:
        """Note close names for a missing reference, for the summary."""
        if remark in self._said:
            return
        self._said.add(remark)
        names = self._closest(test, remark)
        if names:
            self.advice.append(f"{remark.text!r} matches no test. Did you mean {' or '.join(names)}?")

    def _closest(self, test: Test | None, remark: Remark) -> list[str]:
        """Return the names that a missing reference may have meant."""
        self._suggestions += 1
        if self._suggestions > MOST_SUGGESTIONS:
            return []
        declaration = remark.declaration
        if declaration.place:
            place = declaration.place
        elif test:
            place = test.place
        else:
            place = ROOT
        names = closest(remark.text, place, self._linker.catalog)
        if declaration.dialect:
            return self._in_dialect(names, place, declaration.dialect)
        return names

    def _in_dialect(self, names: list[str], place: Place, dialect: Dialect) -> list[str]:
        """Return one of these suggestions, spelled as another plugin's mark would take it.

        That plugin may want a longer name than we do.
        """
        meant: list[Test] = []
        for name in names:
            meant += self._linker.resolver.resolve(name, place)[:1]
        forms = list(names)
        for test in meant:
            forms += [test.bare.partition("::")[2], test.bare]
        resolver = Resolver(self._linker.catalog, loading=False)
        for form in forms:
            if resolver.resolve(form, place, dialect):
                return [form]
        if meant:
            return [f"{meant[0].bare} (which is out of its scope)"]
        return []

    def _unknown(self, test: Test | None, remark: Remark) -> None:
        """Report a reference that matches no test as an error, once."""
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
        """Report that two tests should share a process, though the first is isolated from the second."""
        why = f"{reason.text} at {self._locate(reason.where)}"
        location = self._locate(isolated.item)
        if reason.is_declared:
            text = f"{isolated.bare} is isolated, so it cannot be tied to {other.bare} by {why}"
            self.errors.append(Problem(location, text))
            self._block_for_declaration(isolated, of=isolated)
        else:
            text = (
                f"{isolated.bare} is isolated, so under -n it does not share {why} with {other.bare}."
                " If it need not, give their edge same_worker=False."
            )
            self.warnings.append(Problem(location, text))

    def add_unschedulable(self, tests: Sequence[Test], text: str) -> None:
        """Report and block tests that cannot get their locks in any order."""
        self.errors.append(Problem(self._locate(tests[0].item), text))
        for test in tests:
            self._block_for_declaration(test, of=tests[0])

    def add_cycle_group(self, cycle_group: CycleGroup, draft: Draft) -> None:
        """Report a group of cycles as one error, and block its tests."""
        if not cycle_group.tests:
            return  # among tests that are not in the run
        lines = []
        unshown = set(cycle_group.tests)
        for path in cycle_group.paths:
            lines += self._cycle_lines(path, draft)
            unshown.difference_update(node for node, _ in path)
        if unshown:
            lines.append(f"Further cycles through these tests hold {count(len(unshown), 'more test')}.")
        if cycle_group.dependents:
            verb = "depends" if cycle_group.dependents == 1 else "depend"
            lines.append(f"{count(cycle_group.dependents, 'other test')} {verb} on this cycle.")
        first = draft.tests[cycle_group.tests[0]]
        self.errors.append(Problem(Location(self._locate(first.item).file), "\n".join(lines)))
        for node in cycle_group.tests:
            self.blocks[draft.tests[node]] = Block(Cause(first.id, CYCLE, failure=True), self._action)

    def _cycle_lines(self, path: list[Edge], draft: Draft) -> list[str]:
        """Return the lines that show one cycle, with the place of each test."""
        names, lines = [], []
        for node, kind in path[:MOST_STEPS]:
            test = draft.tests[node]
            names.append(test.address.partition("::")[2])
            lines.append(f"  {self._locate(test.item)}: {test.id} {KINDS[kind].cycle_verb}")
        if len(path) > MOST_STEPS:
            more = f"({len(path) - MOST_STEPS} more)"
            names.append(more)
            lines.append(f"  {more}")
        first = draft.tests[path[0][0]]
        names.append(names[0])
        lines.append(f"  {self._locate(first.item)}: {first.id}")
        return [f"{CYCLE}: {' -> '.join(names)}", *lines]


def abridged(problems: Sequence[Problem], noun: str) -> list[Problem]:
    """Return each problem once, and only the first few of a long list."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) <= MOST_PROBLEMS:
        return distinct
    location, message = distinct[MOST_PROBLEMS]
    more = f"{count(len(distinct) - MOST_PROBLEMS, f'more {noun}')}, of which this is the first: "
    return [*distinct[:MOST_PROBLEMS], Problem(location, more + message.partition("\n")[0])]
