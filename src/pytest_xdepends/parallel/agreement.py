"""Whether two workers have collected the same tests and the same graph. Their order may differ."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from ..graph.plan import Plan
from ..graph.text import some
from .encoding import decode_plan
from .greeting import Collected

FROM_TIES = ("ties", "units", "holders", "untied", "watched_tests")  # fields of a plan
ADVICE = "Every worker needs the same files, and collection must not depend on chance, time or the machine."
SORT_THEM = "That happens if parametrize is given a set, and would lose cases. Give it a sorted list."
USUAL_CAUSES = (
    "The usual cause is a parameter that differs in each process, such as a random number, a UUID, the time,"
    " a temporary path or an object's address: give such cases fixed ids with ids=.\n"
    "Otherwise the workers see different files, or a conftest selects tests by the machine or the worker."
)
_decoded = lru_cache(maxsize=2)(decode_plan)  # most workers send the same


def disagreement(one: Collected, other: Collected) -> str | None:
    """Return a message on how two workers' collections differ, or None if they agree."""
    if one.plan == other.plan:
        return None
    difference = _of_tests(one, other) or _of_graphs(one, other)
    if not difference:
        return None
    return f"workers {one.worker} and {other.worker} disagree about {difference}"


def _of_tests(one: Collected, other: Collected) -> str | None:
    """Return which tests only one of two workers has, or None if they have the same."""
    ids, other_ids = Counter(one.ids), Counter(other.ids)
    if ids == other_ids:
        return None
    only = {one.worker: ids - other_ids, other.worker: other_ids - ids}
    lines = [f"  only {name} has {some(list(own))}" for name, own in only.items() if own]
    return "\n".join(["the tests:", *lines, USUAL_CAUSES])


def _of_graphs(one: Collected, other: Collected) -> str | None:
    """Return how the plans of two workers differ, or None if that does not matter."""
    if one.plan is None or other.plan is None:
        finder = one if one.plan else other
        return f"the graph: only {finder.worker} found dependencies\n{ADVICE}"
    plan, other_plan = _decoded(one.plan), _decoded(other.plan)
    if plan.is_watched != other_plan.is_watched:
        finder = other if plan.is_watched else one
        return f"the graph: only {finder.worker} found dependencies\n{ADVICE}"
    sums, other_sums = plan.checksums, other_plan.checksums
    if sums.values == other_sums.values and sums.cases != other_sums.cases:
        return f"the cases of an isolated test: equal ids stand for different values\n{SORT_THEM}"
    # Only one worker reads the code, and its ties will count.
    from_ties = {name: getattr(other_plan, name) for name in FROM_TIES}
    if plan._replace(checksums=other_sums, **from_ties) == other_plan:
        return None
    if sums.order != other_sums.order and plan.errors == other_plan.errors:
        return None  # steps and ties follow from the order, and the first worker's will count
    needs, other_needs = _needs(plan), _needs(other_plan)
    if differing := [test for test in needs if needs[test] != other_needs.get(test)]:
        return f"the graph: what these tests wait for differs: {some(differing)}\n{ADVICE}"
    return f"the graph: its stages, locks, fixtures or errors differ\n{ADVICE}"


def _needs(plan: Plan) -> dict[str, set[tuple[str, str]]]:
    edges = zip(plan.tests, plan.edges, strict=False)
    return {test.id: {(plan.label(other), kind) for other, kind in own} for test, own in edges}
