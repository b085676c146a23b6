"""The serial order: the given order, changed no more than dependencies and ties demand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from heapq import heappop, heappush

from ..graph import Edges, components

Path = tuple[Hashable, ...]  # what a test should stay together with, outermost first


def with_ties(paths: list[Path], ties: Sequence[Sequence[int]]) -> list[Path]:
    """Put each tied set into the paths, just below all that its tests have in common."""
    for number, tests in enumerate(ties):
        common = 0
        for keys in zip(*(paths[test] for test in tests), strict=False):
            if len(set(keys)) > 1:
                break
            common += 1
        for test in tests:
            paths[test] = (*paths[test][:common], ("tie", number), *paths[test][common:])
    return paths


def serial_order(edges: Edges, paths: Sequence[Path]) -> list[int]:
    """Order folders, then the files in each, and so on down to tests.

    At each level a unit moves ahead of the first that needs it. Units that need each other cannot
    stay whole, so they are ordered together on the next level.
    """
    size = len(paths)
    order = []
    todo = [(list(range(len(edges))), 0)]
    while todo:
        nodes, level = todo.pop()
        if len(nodes) == 1:
            order += nodes
            continue
        keys = [paths[node][level] if node < size and level < len(paths[node]) else node for node in nodes]
        blocks = _blocks(edges, nodes, keys)
        homes = [paths[block[0]][:level] if block[0] < size else None for block in blocks]
        if len(set(homes) - {None}) > 1:
            blocks = _fewer_moves(edges, blocks, homes)
        todo += [(block, level + 1) for block in reversed(blocks)]
    return [node for node in order if node < size]


def _contract(edges: Edges, units: Sequence[Sequence[int]]) -> list[list[int]]:
    unit_of = {node: unit for unit, nodes in enumerate(units) for node in nodes}
    return [
        sorted({unit_of.get(other, unit) for node in nodes for other, _ in edges[node]} - {unit})
        for unit, nodes in enumerate(units)
    ]


def _blocks(edges: Edges, nodes: list[int], keys: list[Hashable]) -> list[list[int]]:
    by_key: dict[Hashable, list[int]] = defaultdict(list)
    for node, key in zip(nodes, keys, strict=True):
        by_key[key].append(node)
    if len(by_key) == 1:
        return [nodes]
    units = list(by_key.values())
    return [
        sorted(node for unit in knot for node in units[unit]) for knot in components(_contract(edges, units))
    ]


def _fewer_moves(edges: Edges, blocks: list[list[int]], homes: list[Path | None]) -> list[list[int]]:
    """Reorder blocks to stay in one home for as long as it has a block that can go."""
    needs = _contract(edges, blocks)
    waiting = [len(own) for own in needs]
    below: list[list[int]] = [[] for _ in blocks]
    ready: dict[Path | None, list[int]] = defaultdict(list)
    for block, own in enumerate(needs):
        for other in own:
            below[other].append(block)
        if not own:
            ready[homes[block]].append(block)
    placed: dict[int, None] = {}
    # The given order is valid, so its first block that is still open can always go.
    for first, home in enumerate(homes):
        if first in placed:
            continue
        while ready[None] or ready[home]:
            block = heappop(ready[None] or ready[home])
            placed[block] = None
            for other in below[block]:
                waiting[other] -= 1
                if not waiting[other]:
                    heappush(ready[homes[other]], other)
    return [blocks[block] for block in placed]
