"""From rules to declarations on the tests that they name, just as if those had been marked."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from posixpath import normpath

from .catalog import FIXTURE, Catalog, is_trait
from .declarations import ROOT, Declaration, Rule, Test, containers
from .marks import read_arguments
from .references import Resolver, split_path

DEPENDS_ON = "depends on"
RUNS_AFTER = "runs after"
CLEANS_UP = "cleans up"
NAMED = "is named"
LOCKS = "locks"
SHARES = "shares a worker with"
IN_ORDER = "runs in order"
ANY_ORDER = "runs in any order"
AS_STEPS = "runs as steps"
ALONE = "runs alone"
ISOLATED = "runs isolated"
# The argument of the mark that each verb stands for.
KEYWORDS = {
    DEPENDS_ON: "on",
    RUNS_AFTER: "after",
    CLEANS_UP: "cleans_up",
    NAMED: "name",
    LOCKS: "lock",
    SHARES: "same_worker",
    IN_ORDER: "in_order",
    ANY_ORDER: "in_order",
    AS_STEPS: "steps",
    ALONE: "alone",
    ISOLATED: "isolated",
}


def apply_rules(rules: Iterable[Rule], loading: Resolver, peeking: Resolver) -> list[tuple[Declaration, str]]:
    """Give the tests their declarations. Returns each rule that names no test, with that reference."""
    stray = []
    # Names and cleanups go first, since they change what the references of the other rules mean.
    for rule in sorted(rules, key=lambda rule: not _changes_catalog(rule)):
        tests: dict[Test, None] = {}
        references = [rule.left]
        if rule.verb == SHARES:
            references.append(rule.right)
        for reference in references:
            found = _subjects(reference, loading, peeking)
            if found is None:
                stray.append((_declare(rule, peeking.catalog), reference))
            else:
                tests.update({test: None for test in found if not test.is_uncollected})
        for carriers in _split(rule, list(tests)):
            declaration = _declare(rule, peeking.catalog)
            for test in carriers:
                peeking.catalog.declare(test, declaration)
        if _changes_catalog(rule):
            loading.forget()
            peeking.forget()
    return stray


def _arguments(rule: Rule) -> dict[str, object]:
    """Return the arguments of the mark that says the same as a rule."""
    value: object = rule.verb != ANY_ORDER
    if rule.verb == LOCKS:
        value = dict(_slots(part.strip()) for part in rule.right.split(",") if part.strip())
    elif rule.right and rule.verb != SHARES:
        value = rule.right
    return {KEYWORDS[rule.verb]: value, **rule.arguments}


def _slots(text: str) -> tuple[str, int]:
    """Return the name and the number of slots in `name` or `name=2`."""
    if match := re.fullmatch(r"(.*?)\s*=\s*(\d{1,9})", text):
        return match[1], int(match[2])
    return text, 1


def _changes_catalog(rule: Rule) -> bool:
    return not _arguments(rule).keys().isdisjoint(("name", "cleans_up"))


def _subjects(reference: str, loading: Resolver, peeking: Resolver) -> list[Test] | None:
    """Return the tests that a rule applies to, or None for a typo. Files are loaded only to spot one."""
    if is_trait(reference) and reference not in peeking.catalog.names:
        if tests := peeking.catalog.with_trait(reference):  # which has the cleanups too
            return tests
    if tests := peeking.resolve(reference, ROOT):
        return tests
    path, rest = split_path(reference)
    is_collected = rest and path in peeking.catalog.inside
    if not is_collected and peeking.catalog.source.glob(path):
        return []
    return loading.resolve(reference, ROOT) or None


def _split(rule: Rule, tests: Sequence[Test]) -> Iterable[Iterable[Test]]:
    """Return the sets of tests that each get a declaration, as if their class or file had been marked.

    Those are classes if the rule names something inside files, else files.
    """
    arguments = _arguments(rule)
    if arguments.keys().isdisjoint(("in_order", "steps", "isolated")):
        return [tests]
    depth = rule.left.partition("[")[0].count("::") + 1  # the file, and each class that it names
    found: dict[object, list[Test]] = defaultdict(list)
    for test in tests:
        container = tuple(test.place.address.split("::")[:depth])
        has_name = any(rule.left in one.names and not one.inherited for one in test.declarations)
        if "isolated" in arguments and (has_name or len(container) < depth):
            found[test].append(test)  # the rule names the test itself
        else:
            found[container].append(test)
    return found.values()


def _declare(rule: Rule, catalog: Catalog) -> Declaration:
    """Return the declaration that a rule stands for."""
    declaration = Declaration(rule.location, inherited=True)
    declaration.rule, declaration.place = rule.text, ROOT
    path, rest = split_path(rule.left)
    if not is_trait(rule.left) and rule.left not in catalog.names:
        declaration.depth = len(set(containers(normpath(path) + rest.partition("[")[0])))
    read_arguments(declaration, (), _arguments(rule), repr)
    if declaration.ties_all:
        declaration.ties_all = f"the rule {rule.text!r}"
        declaration.ties_across_values = rule.verb == SHARES
    if rule.left.startswith(FIXTURE) and rule.left not in catalog.names:
        declaration.lock_holder = rule.left.removeprefix(FIXTURE)
    return declaration
