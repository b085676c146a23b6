"""The serial order: the given order, changed no more than dependencies demand.

It orders folders, then the files in each, and so on down to tests. At each level a *block* moves ahead
of the first that needs it, so that its fixtures still run once. Blocks that need each other cannot stay
whole, so they are ordered together on the next level.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from heapq import heappop, heappush

from ..declarations import Test, containers
from ..edges import Edges
from ..graph import components

Path = tuple[Hashable, ...]  # what a test should stay together with, outermost first


def paths_of(tests: Sequence[Test], may_move: Callable[[Test], bool]) -> list[Path]:
    """Each unbroken stretch of a folder, file or class is a block: what was apart stays apart."""
    paths: list[Path] = []
    place = ""
    starts: dict[str, int] = {}  # of the stretches that are open
    path: Path = ()
    for index, test in enumerate(tests):
        if may_move(test) and test.place.address != place:
            place = test.place.address
            starts = {address: starts.get(address, index) for address in reversed(containers(place))}
            path = tuple(starts.items())
        paths.append(path if may_move(test) else ())
    return paths


def serial_order(edges: Edges, paths: Sequence[Path]) -> list[int]:
    """The tests of an acyclic graph. `paths` is by test."""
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
        parents = [paths[block[0]][:level] if block[0] < size else None for block in blocks]
        if len(set(parents) - {None}) > 1:
            blocks = _fewer_moves(edges, blocks, parents)
        todo += [(block, level + 1) for block in reversed(blocks)]
    return [node for node in order if node < size]


def _contract(edges: Edges, pieces: Sequence[Sequence[int]]) -> list[list[int]]:
    piece_of = {node: piece for piece, nodes in enumerate(pieces) for node in nodes}
    return [
        sorted({piece_of.get(other, piece) for node in nodes for other, _ in edges[node]} - {piece})
        for piece, nodes in enumerate(pieces)
    ]


def _blocks(edges: Edges, nodes: list[int], keys: list[Hashable]) -> list[list[int]]:
    by_key: dict[Hashable, list[int]] = defaultdict(list)
    for node, key in zip(nodes, keys, strict=True):
        by_key[key].append(node)
    if len(by_key) == 1:
        return [nodes]
    pieces = list(by_key.values())
    return [
        sorted(node for piece in knot for node in pieces[piece])
        for knot in components(_contract(edges, pieces))
    ]


def _fewer_moves(edges: Edges, blocks: list[list[int]], parents: list[Path | None]) -> list[list[int]]:
    """Reorder blocks to stay in one parent for as long as it has a block that can go."""
    needs = _contract(edges, blocks)
    waiting = [len(own) for own in needs]
    below: list[list[int]] = [[] for _ in blocks]
    ready: dict[Path | None, list[int]] = defaultdict(list)
    for block, own in enumerate(needs):
        for other in own:
            below[other].append(block)
        if not own:
            ready[parents[block]].append(block)
    placed: dict[int, None] = {}
    # The given order is valid, so its first block that is still open can always go.
    for first, parent in enumerate(parents):
        if first in placed:
            continue
        while ready[None] or ready[parent]:
            block = heappop(ready[None] or ready[parent])
            placed[block] = None
            for other in below[block]:
                waiting[other] -= 1
                if not waiting[other]:
                    heappush(ready[parents[other]], other)
    return [blocks[block] for block in placed]
