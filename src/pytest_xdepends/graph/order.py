"""The serial order: the given order, changed no more than dependencies demand.

It orders folders, then the files in each, and so on down to tests. At each level a *block* moves ahead
of the first that needs it, so that its fixtures still run once. Blocks that need each other cannot stay
whole, so they are ordered together on the next level.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

from .declarations import Test, containers
from .edges import Edges, components

Path = tuple[Hashable, ...]  # what a test should stay together with, outermost first
_BEFORE, _SELECTED, _AFTER_IN_FILE, _AFTER_IN_FOLDER = range(4)


def paths_of(tests: Sequence[Test], may_move: Callable[[Test], bool]) -> list[Path]:
    """Return the blocks that each test lies in.

    Each unbroken stretch of a folder, file or class is a block: what was apart stays apart.
    """
    paths: list[Path] = []
    place = ""
    starts: dict[str, int] = {}  # of the stretches that are open
    path: Path = ()
    for index, test in enumerate(tests):
        if not may_move(test):
            paths.append(())
            continue
        if test.place.address != place:
            place = test.place.address
            starts = {address: starts.get(address, index) for address in reversed(containers(place))}
            path = tuple(starts.items())
        paths.append(path)
    return paths


def serial_order(edges: Edges, paths: Sequence[Path]) -> list[int]:
    """Return the tests of an acyclic graph in serial order. `paths` is by test."""
    size = len(paths)

    def key(node: int, level: int) -> Hashable:
        """Return a node's block at this level.

        A join, or a test with nothing to stay with at this level, is a block by itself.
        """
        if node < size and level < len(paths[node]):
            return paths[node][level]
        return node

    def parent(node: int, level: int) -> Path | None:
        if node < size:
            return paths[node][:level]
        return None

    order = []
    todo = [(list(range(len(edges))), 0)]
    while todo:
        nodes, level = todo.pop()
        if len(nodes) == 1:
            order += nodes
            continue
        blocks = _blocks(edges, nodes, [key(node, level) for node in nodes])
        parents = [parent(block[0], level) for block in blocks]
        if len(set(parents) - {None}) > 1:
            blocks = _fewer_moves(edges, blocks, parents)
        todo += [(block, level + 1) for block in reversed(blocks)]
    return [node for node in order if node < size]


def gathered(edges: Edges, serial: Sequence[int], key: Callable[[int], Hashable]) -> list[int]:
    """Return the serial order with the tests of each key moved together, as far as the edges allow."""
    position = {test: place for place, test in enumerate(serial)}
    nodes = [*serial, *range(len(serial), len(edges))]
    order = []
    for block in _blocks(edges, nodes, [key(node) for node in nodes]):
        tests = [node for node in block if node in position]
        order += sorted(tests, key=position.__getitem__)
    return order


def _contract(edges: Edges, pieces: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return, for each piece of the graph, the other pieces that it waits for."""
    piece_of = {node: piece for piece, nodes in enumerate(pieces) for node in nodes}
    needs = []
    for piece, nodes in enumerate(pieces):
        others = set()
        for node in nodes:
            others.update([piece_of[other] for other, _ in edges[node] if other in piece_of])
        needs.append(sorted(others - {piece}))
    return needs


def _blocks(edges: Edges, nodes: list[int], keys: list[Hashable]) -> list[list[int]]:
    """Return the nodes of each key, after those that they need. Keys that need each other make one block."""
    by_key: dict[Hashable, list[int]] = defaultdict(list)
    for node, key in zip(nodes, keys, strict=True):
        by_key[key].append(node)
    if len(by_key) == 1:
        return [nodes]
    pieces = list(by_key.values())
    blocks = []
    for cycle_group in components(_contract(edges, pieces)):
        blocks.append(sorted(node for piece in cycle_group for node in pieces[piece]))
    return blocks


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


class _Spot(NamedTuple):
    """Where a test goes among the selected ones. Spots are sorted."""

    neighbour: int  # the index of a selected test
    side: int
    height: int = 0  # of the folder that it shares with its neighbour; the deepest comes first
    path: Sequence[str] = ()
    position: int = 0  # in its file


def place_among(
    selected: Sequence[Test], added: Sequence[Test], position: Callable[[Test], int]
) -> list[Test]:
    """Return where pulled-in tests go if the selected ones are not in the order of the full run.

    That is next to the selected tests of the same file, else of the closest folder, so that no fixture runs
    twice. `position` gives a test's place within its file.
    """
    if not added:
        return list(selected)
    by_file: dict[str, list[int]] = defaultdict(list)
    for index, test in enumerate(selected):
        by_file[test.place.file].append(index)
    last: dict[str, int] = {}  # by file or folder: the index of its last selected test
    for file, indices in by_file.items():
        for around in containers(file):
            last[around] = max(last.get(around, 0), indices[-1])
    furthest = {}  # by file: how far into it the selection has got at each of its tests there
    for file in {test.place.file for test in added}:
        positions = [position(selected[index]) for index in by_file[file]]
        furthest[file] = list(accumulate(positions, max))

    def spot_of(test: Test) -> _Spot:
        file = test.place.file
        indices = by_file[file]
        if indices:
            before = bisect_right(furthest[file], position(test))
            if before < len(indices):
                return _Spot(indices[before], _BEFORE, position=position(test))
            return _Spot(indices[-1], _AFTER_IN_FILE, position=position(test))
        around = next((around for around in containers(file) if around in last), ".")
        height = 0
        if around != ".":
            height = -len(containers(around))
        neighbour = last.get(around, len(selected))
        return _Spot(neighbour, _AFTER_IN_FOLDER, height, file.split("/"), position(test))

    spots = {test: spot_of(test) for test in added}
    for index, test in enumerate(selected):
        spots[test] = _Spot(index, _SELECTED)
    return sorted(spots, key=spots.__getitem__)
