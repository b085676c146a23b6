"""The rules for a cause, and how they are added to the rules file without touching the user's lines.

Each rule names a fixture, a folder or a file if it can, so that it covers new tests too.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pytest

from ...collect import rule_text
from ...graph.catalog import FIXTURE
from ...graph.declarations import Location, containers
from ...graph.rules import IN_ORDER, LOCKS, RUNS_AFTER, SHARES
from ...graph.text import bare
from ...paths import relative
from .file_watch import SUBPROCESS, WRITES
from .suite import Suite, file_of
from .trials import Trials

HEADER = "# Rules for pytest-xdepends, one a line. --depends-discover only ever adds to this file.\n"
NEARLY_ALL = 0.75  # of a folder's files or a fixture's users, for a rule to name that


def quoted(reference: str) -> str:
    if re.search(r"[\s#]", reference) and '"' not in reference:
        return f'"{reference}"'
    return reference


def can_name(test: str) -> bool:
    """Return whether a rule with this id would be read back as it was meant.

    A case's id may hold anything.
    """
    line = f"{quoted(test)} {RUNS_AFTER} {quoted(test)}"
    may_start_a_comment = '"' in test and "#" in test
    try:
        rule = rule_text.parse(line, Location(""))
    except pytest.UsageError:
        return False
    return rule.left == rule.right == test and test.isprintable() and not may_start_a_comment


def has_rule(text: str, rule: str) -> bool:
    wanted = " ".join(rule.split())
    return any(f"{' '.join(line.split())} #".startswith(f"{wanted} #") for line in text.splitlines())


def append(path: Path, rules: Sequence[str], evidence: str, command: str) -> None:
    """Add rules under a comment, in the file's own encoding and line ends. No byte that is there changes."""
    comments = [evidence, *([f"To see it: {command}"] if command else [])]
    text = "\n".join(["", *(f"# {' '.join(comment.splitlines())}" for comment in comments), *rules, ""])
    try:
        with path.open("a+b") as file:
            file.seek(0)
            file.write(_encoded(text, like=file.read()))
    except OSError as error:
        raise pytest.UsageError(f"cannot write {path}: {error.strerror}") from None


def _encoded(text: str, like: bytes) -> bytes:
    """Return text to append to a rules file, in that file's encoding and line endings."""
    encoding: str = json.detect_encoding(like)
    written = like.decode(encoding, "replace")
    if encoding in ("utf-16", "utf-32"):  # these would write this machine's byte order, not the file's
        encoding += "-le" if like.startswith(b"\xff") else "-be"
    if not written:
        text = HEADER + text
    elif not written.endswith(("\n", "\r")):
        text = "\n" + text
    if "\r\n" in written:
        text = text.replace("\n", "\r\n")
    return text.encode(encoding.removesuffix("-sig"), "backslashreplace")


def name_of(suite: Suite, test: str) -> str:
    """Return the test's file if that shares a worker as a whole, and else the test."""
    if set(suite.members[file_of(test)]) <= set(suite.unit(test)):
        return quoted(file_of(test))
    return quoted(test if can_name(test) else bare(test))


def for_order(suite: Suite, earlier: Sequence[str], later: str, *, in_memory: bool) -> list[str]:
    """Let a test wait for these, on the same worker if what they leave is in memory."""
    rules = []
    for file in dict.fromkeys(map(file_of, earlier)):
        if file == file_of(later):
            rules.append(f"{quoted(file)} {IN_ORDER}")
        else:
            rules.append(f"{quoted(file_of(later))} {SHARES if in_memory else RUNS_AFTER} {quoted(file)}")
    return rules


def for_readers(suite: Suite, readers: Sequence[str], writer: str) -> list[str]:
    """Let the tests that read a file wait for the one that writes it."""
    earlier = suite.tests[: suite.position[writer] + 1]
    others = [test for test in readers if file_of(test) != file_of(writer)]
    rules = [f"{left} {RUNS_AFTER} {quoted(file_of(writer))}" for left in _cover(suite, others, but=earlier)]
    if len(others) < len(readers):
        rules.append(f"{quoted(file_of(writer))} {IN_ORDER}")
    return rules


def for_resource(trials: Trials, suite: Suite, resource: str, users: Collection[str]) -> list[str]:
    """Return rules that give a resource one lock.

    A wide fixture that uses it must hold the lock itself, while it is up.
    """
    holders = {
        fixture: None
        for name, own in trials.uses.items()
        if name == resource or name.startswith(resource + os.sep)
        for test, fixture in own
        if fixture in suite.fixtures.get(test, ()) and suite.fixtures[test][fixture].may_lock
    }
    rest = [test for test in users if holders.keys().isdisjoint(suite.fixtures[test])]
    name = re.sub(r"[^\w.-]+", "-", shown(trials, resource)).strip("-")
    return [f"{left} {LOCKS} {name}" for left in (*(FIXTURE + one for one in holders), *_cover(suite, rest))]


def for_clash(trials: Trials, suite: Suite, one: str, other: str) -> tuple[list[str], str]:
    """Lock what two tests that have clashed have in common. Return the rules, and what that is."""
    both = set(suite.unit(one)), set(suite.unit(other))
    common = {
        resource: users
        for resource, users in trials.users(suite).items()
        if not any(unit.isdisjoint(users) for unit in both)
    }
    by_kind = sorted(common, key=lambda name: not any(use & WRITES for use in common[name].values()))
    if resource := next((name for name in by_kind if name != SUBPROCESS), ""):
        return for_resource(trials, suite, resource, common[resource]), shown(trials, resource)
    fixtures = {
        name: fixture for name, fixture in suite.fixtures[one].items() if name in suite.fixtures[other]
    }

    def likelihood(name: str) -> tuple[bool, bool, int]:
        return not fixtures[name].is_autouse, fixtures[name].scope != "function", len(suite.users[name])

    usable = [name for name, fixture in fixtures.items() if fixture.may_lock or fixture.scope == "shared"]
    if name := max(usable, key=likelihood, default=""):
        lefts = [FIXTURE + name] if fixtures[name].may_lock else _cover(suite, suite.users[name])
        return [f"{left} {LOCKS} {name}" for left in lefts], f"the fixture {name}"
    if SUBPROCESS in common:
        return for_resource(trials, suite, SUBPROCESS, common[SUBPROCESS]), "what their subprocesses use"
    return [f"{left} {LOCKS} unseen" for left in _cover(suite, [one, other])], ""


def shown(trials: Trials, resource: str) -> str:
    if Path(resource).is_relative_to(trials.root):
        return relative(resource, trials.root)
    return os.path.basename(resource)


def _cover(suite: Suite, tests: Collection[str], but: Collection[str] = ()) -> list[str]:
    """Return references that name these tests, few others, and none of `but`."""
    files = list(dict.fromkeys(map(file_of, suite.sorted(tests))))
    if len(files) < 2:
        return list(map(quoted, files))
    first, *others = tests
    for name, fixture in suite.fixtures[first].items():
        users = suite.users[name]
        is_common = fixture.may_lock and all(name in suite.fixtures[test] for test in others)
        if is_common and len(tests) >= NEARLY_ALL * len(users) and set(users).isdisjoint(but):
            return [FIXTURE + name]
    around = {test: containers(file_of(test)) for test in suite.tests}
    references: dict[str, None] = {}
    for file in files:
        widest = file
        for folder in containers(file)[1:]:
            inside = {file_of(test) for test in suite.tests if folder in around[test]}
            named = inside.intersection(files)
            is_new = len(named) > sum(widest in containers(other) for other in named)
            if is_new and len(named) >= NEARLY_ALL * len(inside) and inside.isdisjoint(map(file_of, but)):
                widest = folder
        references[quoted(widest)] = None
    return list(references)
