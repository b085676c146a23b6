"""What a selection keeps of the full run: the order of its tests, and their waits through absent ones.

If `c` runs after `b` and `b` after `a`, then `c` waits for `a` in a run without `b` too. So the graph of
all known tests is drawn as well, and each part of it that leads from one selected test to another through
an absent one is copied as a *bridge*: joins that only order.

What stays true: a bridge blocks nothing and pulls in nothing, and it gives way where it would make a cycle.
"""

from __future__ import annotations

from ..edges import CARRIES, ORDER, STAGE, WAITS
from ..graph import dependents, reach
from ..plan import Join
from .draft import Draft


def add_bridges(draft: Draft, full: Draft) -> bool:
    """Copy the bridges into the draft. Returns whether there are any."""
    present = {node: draft.number[test] for node, test in enumerate(full.tests) if draft.runs(test)}
    edges = [[edge for edge in own if edge[1] != STAGE] for own in full.edges]
    below = dependents(edges)

    def up(node: int) -> list[int]:
        return [other for other, _ in edges[node] if other not in present]

    def down(node: int) -> list[int]:
        return [other for other in below[node] if other not in present]

    between = reach(present, up).keys() & reach(present, down).keys()
    # The absent tests that keep their edges are in the draft already.
    absent = []
    for node, test in enumerate(full.tests):
        if node in between and node not in present and not draft.selection.keeps_edges(test):
            absent.append(node)
    # A cleanup's join waits for an absent test and, through further joins, for all that is built on it.
    on_bridge = between & reach(reach(absent, down), up).keys()
    joins = {node: draft.add_join(Join(""), (), ORDER) for node in sorted(on_bridge)}
    number = present | joins
    for node, own in number.items():
        for other, kind in edges[node]:
            if other in joins or (other in present and node in joins):
                draft.edges[own].append((number[other], ORDER if kind in CARRIES else WAITS))
    return bool(joins)
