"""The edges that only a parallel run needs, added to a copy of the plan's graph.

What stays true: like every other edge, each makes a test wait for one before it in the serial order.
"""

from __future__ import annotations

from itertools import pairwise

from ..edges import WAITS, Edges
from ..graph import add_batches
from ..plan import Plan


def parallel_edges(plan: Plan) -> Edges:
    edges = list(plan.edges)
    if plan.strict_batches:
        add_batches(edges, [test.batch for test in plan.tests])
    for unit in plan.units:
        for before, test in pairwise(unit.tests):
            edges[test] = [*edges[test], (before, WAITS)]  # a new list, since the plan has the old one
    return edges
