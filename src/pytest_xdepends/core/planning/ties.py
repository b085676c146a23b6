"""Which tests must share a process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..declarations import Test
from ..graph import DECLARED, Partition, reach
from ..linking.links import Group, Linker
from .draft import Draft

FIXTURE = "fixture "  # how the reason for a shared fixture starts


class State(NamedTuple):
    """Something in the process that a test uses."""

    key: Hashable
    reason: str
    writes: bool = True
    unconditional: bool = False  # ties its users even with no edge between them


FindState = Callable[[Sequence[Test]], Iterable[tuple[int, State]]]


def find_ties(
    draft: Draft, order: Sequence[int], linker: Linker, mode: str, find_state: FindState
) -> list[tuple[list[int], list[str]]]:
    """The tied sets, each with its reasons. `order` is topological."""
    bonds = [*_by_state(draft, order, linker, mode, find_state), *_by_edge(draft, linker, mode)]
    sets: Partition[int] = Partition()
    for nodes, _ in bonds:
        for node in nodes[1:]:
            sets.merge(nodes[0], node)
    reasons: dict[int, set[str]] = defaultdict(set)
    for nodes, reason in bonds:
        reasons[sets.find(nodes[0])].add(reason)
    return sorted((sorted(tests), sorted(reasons[sets.find(tests[0])])) for tests in sets.sets())


def _by_edge(draft: Draft, linker: Linker, mode: str) -> Iterator[tuple[list[int], str]]:
    said = linker.same_worker
    if mode in ("always", "file"):
        edges = [(test, target) for test in draft.tests for target, _ in linker.links(test)]
    else:
        edges = list(said)
    # The tests of each group in the run: all of them under "", and by file.
    members: dict[object, dict[str, list[int]]] = {}
    for test, target in edges:
        choice = said.get((test, target))
        if choice is False or (choice is None and mode == "never"):
            continue
        if draft.number.get(test, draft.size) >= draft.size:
            continue
        if target not in members:
            members[target] = defaultdict(list)
            for other in target.tests if isinstance(target, Group) else [target]:
                if draft.number[other] < draft.size:
                    members[target][""].append(draft.number[other])
                    members[target][other.place.file].append(draft.number[other])
        others = members[target]["" if choice or mode == "always" else test.place.file]
        if others:
            by_default = (
                "pytest-dependency marks in one file" if mode == "auto" else f"--depends-same-worker={mode}"
            )
            yield [draft.number[test], *others], "same_worker=True" if choice else by_default
            del others[1:]  # they are one set now


def _by_state(
    draft: Draft, order: Sequence[int], linker: Linker, mode: str, find_state: FindState
) -> Iterator[tuple[list[int], str]]:
    users: dict[Hashable, dict[int, State]] = defaultdict(dict)
    for test, state in find_state(draft.tests):
        if state.unconditional or mode != "never":
            users[state.key][test] = state
    shared = [states for states in users.values() if len(states) > 1]
    if not shared:
        return
    untied = {
        (draft.number.get(test), draft.number.get(target))
        for (test, target), choice in linker.same_worker.items()
        if choice is False
    }
    needs = [
        [other for other, kind in own if kind in DECLARED and (node, other) not in untied]
        for node, own in enumerate(draft.edges)
    ]
    rank = {node: position for position, node in enumerate(order)}
    for states in shared:
        first = next(iter(states.values()))
        for tests in [list(states)] if first.unconditional else _related(states, needs, rank):
            if len(tests) > 1 and any(states[test].writes for test in tests):
                yield tests, states[min(tests)].reason


def _related(users: dict[int, State], needs: list[list[int]], rank: dict[int, int]) -> list[list[int]]:
    """The users of one state, in sets that are linked by depending on each other, directly or not."""
    earliest = min(rank[user] for user in users)  # nothing before it can lie between two users
    upstream = reach(users, lambda node: [other for other in needs[node] if rank[other] >= earliest])
    between = set(users)
    sets: Partition[int] = Partition()
    for node in sorted(upstream, key=rank.__getitem__):
        for other in needs[node]:
            if other in between:
                between.add(node)
                sets.merge(other, node)
    return [[node for node in nodes if node in users] for nodes in sets.sets()]
