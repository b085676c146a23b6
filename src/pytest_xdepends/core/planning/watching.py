"""Prerequisites that change something in their process, which no reading of their code has shown.

runtime/changes.py sees that while they run, and the scheduler then keeps their dependents on their worker.
Here planning says which tests are worth watching, and ties those of which an earlier run has seen it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from ..edges import CARRIES
from ..graph import Partition, topological
from ..plan import WATCHED, Plan, Tie
from .bonds import Bond, Reason
from .draft import Draft

MANY = -1  # in place of a test that stands for its unit


def watched_tests(plan: Plan, together: Sequence[Sequence[int]], needed_later: Collection[int]) -> list[int]:
    """The tests with something downstream that is not `together` with them, or that a later run needs."""
    size, untied, isolated = len(plan.tests), set(plan.untied), plan.isolated_tests()
    first_of = {test: tests[0] for tests in together for test in tests}
    below: dict[int, int] = dict.fromkeys(needed_later, MANY)  # by node: the one set that is downstream
    for node in reversed(topological(plan.edges)):
        found = {below[node]} if node in below else set()
        if node < size and node not in isolated:
            found.add(first_of.get(node, node))
        if not found:
            continue
        own = found.pop() if len(found) == 1 else MANY
        for other, kind in plan.edges[node]:
            if kind in CARRIES and (node, other) not in untied and below.setdefault(other, own) != own:
                below[other] = MANY
    return sorted(
        test
        for test, own in below.items()
        if test < size and test not in isolated and own != first_of.get(test, test)
    )


def remembered_bonds(
    draft: Draft, order: Sequence[int], changed: Mapping[str, str], untied: Collection[tuple[int, int]]
) -> Iterator[Bond]:
    """Bind each test in `changed`, which has the name of what it changes, to all that is downstream of it."""
    writers = [
        node for node, test in enumerate(draft.tests) if test.id in changed and node not in draft.isolation
    ]
    if not writers:
        return
    reached = set(writers)
    sets: Partition[int] = Partition()
    for node in order:
        for other, kind in draft.edges[node]:
            if other in reached and kind in CARRIES and (node, other) not in untied:
                reached.add(node)
                sets.merge(other, node)
    for nodes in sets.sets():
        tests = sorted(node for node in nodes if node < draft.size and node not in draft.isolation)
        writer = next(draft.tests[test] for test in tests if draft.tests[test].id in changed)
        yield Bond(tests, Reason(f"a change to {changed[writer.id]}", writer.item, is_watched=True))


def ties_made_while_running(plan: Plan, changed: Mapping[int, str], workers: Sequence[str]) -> list[Tie]:
    """Each test in `changed` with the tests downstream that have stayed on its worker. `workers` is by
    test."""
    untied = set(plan.untied)
    writer_of = {test: test for test in changed}
    followers: dict[int, list[int]] = {test: [] for test in changed}
    for node in topological(plan.edges) if changed else ():
        for other, kind in plan.edges[node]:
            if other in writer_of and kind in CARRIES and (node, other) not in untied:
                writer = writer_of[other]
                if node >= len(plan.tests) or workers[node] == workers[writer]:
                    writer_of[node] = writer
        if node < len(plan.tests) and node in writer_of:
            followers[writer_of[node]].append(node)
    in_units = {test for unit in plan.units if unit.reasons for test in unit.tests}
    return [
        Tie(tests, [f"a change to {changed[writer]} by {plan.tests[writer].id}"], WATCHED)
        for writer, tests in followers.items()
        if len(tests) > 1 and not in_units.issuperset(tests)
    ]
