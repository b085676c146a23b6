"""From rules to declarations on the tests that they name, just as if those had been marked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..declarations import ROOT, Declaration, Rule, Test
from .references import Resolver, split_path

DEPENDS_ON, RUNS_AFTER, SHARES = "depends on", "runs after", "shares a worker with"
IN_ORDER, AS_STEPS, ALONE, LOCKS = "runs in order", "runs as steps", "runs alone", "locks"
ISOLATED = "runs isolated"


def apply_rules(rules: Iterable[Rule], loading: Resolver, peeking: Resolver) -> list[tuple[Declaration, str]]:
    """Give the tests their declarations. Returns each rule that names no test, with that reference."""
    stray = []
    for rule in rules:
        tests: dict[Test, None] = {}
        references = [rule.left]
        if rule.verb == SHARES:
            references.append(rule.right)
        for reference in references:
            found = _subjects(reference, loading, peeking)
            if found is None:
                stray.append((_declare(rule), reference))
            tests.update(dict.fromkeys(test for test in found or () if not test.is_uncollected))
        for carriers in _split(rule, list(tests)):
            declaration = _declare(rule)
            for test in carriers:
                test.declarations = (*test.declarations, declaration)
    return stray


def _subjects(reference: str, loading: Resolver, peeking: Resolver) -> list[Test] | None:
    """The tests that a rule applies to, or None for a typo. Files are loaded only to spot one."""
    if tests := peeking.resolve(reference, ROOT):
        return tests
    path, rest = split_path(reference)
    is_collected = rest and path in peeking.catalog.inside
    if not is_collected and peeking.catalog.source.glob(path):
        return []
    return loading.resolve(reference, ROOT) or None


def _split(rule: Rule, tests: Sequence[Test]) -> Iterable[Iterable[Test]]:
    """The sets of tests that each get a declaration, as if their class or file had been marked.

    Those are classes if the rule names something inside files, else files.
    """
    if rule.verb not in (IN_ORDER, AS_STEPS, ISOLATED):
        return [tests]
    names_classes = bool(split_path(rule.left)[1])
    if names_classes:
        depth = rule.left.partition("[")[0].count("::") + 1
    else:
        depth = 1
    found: dict[object, list[Test]] = defaultdict(list)
    for test in tests:
        container = tuple(test.place.address.split("::")[:depth])
        has_name = any(rule.left in one.names and not one.inherited for one in test.declarations)
        if rule.verb == ISOLATED and (has_name or len(container) < depth):
            found[test].append(test)  # the rule names the test itself
        else:
            found[container].append(test)
    return found.values()


def _declare(rule: Rule) -> Declaration:
    declaration = Declaration(rule.location, inherited=True)
    declaration.rule = rule.text
    if rule.verb == DEPENDS_ON:
        declaration.on = (rule.right,)
    elif rule.verb == RUNS_AFTER:
        declaration.after = (rule.right,)
    elif rule.verb == LOCKS:
        declaration.locks = tuple(name.strip() for name in rule.right.split(",") if name.strip())
    elif rule.verb == ALONE:
        declaration.alone = True
    elif rule.verb == ISOLATED:
        declaration.isolated = True
    else:
        declaration.steps, declaration.in_order = rule.verb == AS_STEPS, rule.verb == IN_ORDER
        declaration.ties_across_values = rule.verb == SHARES
        declaration.ties_all = f"the rule {rule.text!r}"
    return declaration
