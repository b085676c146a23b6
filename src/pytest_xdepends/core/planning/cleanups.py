"""Cleanups as edges: each waits for all that is downstream of its setup, inner cleanups included.

An edge to each of those tests would cost the square of a chain with many cleanups. So every node
downstream of a setup gets one join, which ends when all below that node has ended.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import chain

from ..declarations import Test
from ..edges import BUILDS_ON, REQUIRES, WAITS
from ..graph import dependents, reach, setups_of
from ..plan import Join
from .draft import Draft


def add_cleanups(draft: Draft) -> None:
    setups = {node: _setups(draft, node) for node, test in enumerate(draft.tests) if test.is_cleanup}
    if not setups:
        return
    below = []  # by node: what is built on it, other than cleanups
    for own in dependents(draft.edges, BUILDS_ON):
        below.append([node for node in own if node not in setups])
    cleaned_by, required = _place_cleanups(draft, setups, below)
    for node, cleanup in required:
        below[node].append(cleanup)

    def step(node: int) -> list[int]:
        if node in setups and node not in cleaned_by:
            return []
        return below[node]

    drained = {}  # by node: the join that ends when all below it has ended
    for node in reach(chain.from_iterable(setups.values()), step):
        if step(node):
            drained[node] = draft.add_join(Join(""), (), WAITS)
    for node, join in drained.items():
        for other in below[node]:
            ends = [other, *cleaned_by.get(other, ())]
            if other in drained:
                ends.append(drained[other])
            draft.edges[join] += [(end, WAITS) for end in ends]
    for cleanup, own in setups.items():
        draft.edges[cleanup] += [(drained[setup], WAITS) for setup in own if setup in drained]


def _setups(draft: Draft, cleanup: int) -> list[int]:
    return setups_of(draft.edges, lambda node: isinstance(draft.targets[node], Test), [cleanup])


def _place_cleanups(
    draft: Draft, setups: dict[int, list[int]], below: list[list[int]]
) -> tuple[dict[int, list[int]], list[tuple[int, int]]]:
    """The cleanups of each setup, and each node that a cleanup requires, with that cleanup.

    Neither counts where it lies downstream of the cleanup's own setups, or it would wait for itself.
    """
    cleaned_by: dict[int, list[int]] = defaultdict(list)
    required: list[tuple[int, int]] = []
    for cleanup, own in setups.items():
        needs = [other for other, kind in draft.edges[cleanup] if kind in REQUIRES]
        inner: dict[int, None] = {}  # what is downstream of its setups
        if len(own) > 1 or needs:
            inner = reach(chain.from_iterable(below[setup] for setup in own), below.__getitem__)
        for setup in own:
            if setup not in inner:
                cleaned_by[setup].append(cleanup)
        required += [(other, cleanup) for other in needs if other not in inner and other not in own]
    return cleaned_by, required
