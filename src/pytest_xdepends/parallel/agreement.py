"""Whether two workers have collected the same tests and the same graph."""

from __future__ import annotations

from collections import Counter

from ..core.plan import Plan
from ..core.words import some
from .messages import unpack
from .peer import Peer

ADVICE = "Every worker needs the same files, and collection must not depend on chance, time or the machine."


def disagreement(one: Peer, other: Peer) -> str | None:
    # Equal plans are nearly always equal as bytes too, but pickle does not promise that.
    if one.plan == other.plan or (one.plan and other.plan and unpack(one.plan) == unpack(other.plan)):
        return None
    return f"workers {one.name} and {other.name} disagree about {_difference(one, other)}\n{ADVICE}"


def _difference(one: Peer, other: Peer) -> str:
    ids, other_ids = Counter(one.ids), Counter(other.ids)
    if ids != other_ids:
        only = {one.name: ids - other_ids, other.name: other_ids - ids}
        return "the tests: " + "; ".join(
            f"only {name} has {some(list(own))}" for name, own in only.items() if own
        )
    if one.plan is None or other.plan is None:
        return f"the graph: only {(one if one.plan else other).name} found dependencies"
    needs, other_needs = _needs(unpack(one.plan)), _needs(unpack(other.plan))
    if differing := [test for test in needs if needs[test] != other_needs.get(test)]:
        return f"the graph: what these tests wait for differs: {some(differing)}"
    return (
        "the order of the tests"
        if one.ids != other.ids
        else "the graph: its groups, ties, locks or errors differ"
    )


def _needs(plan: Plan) -> dict[str, set[tuple[str, str]]]:
    edges = zip(plan.tests, plan.edges, strict=False)
    return {test.id: {(plan.label(other), kind) for other, kind in own} for test, own in edges}
