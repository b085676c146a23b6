"""Which of the values that tests pass on with `handoff` a test sees.

A test sees what the tests upstream of it have written. A write *hides* those of the same key that are
upstream of its own writer, so along a chain the latest counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from .edges import CARRIES, dependents, reach
from .plan import Plan


class Values:
    """What the tests of one run have written."""

    def __init__(self, plan: Plan) -> None:
        self.written: dict[int, dict[str, str]] = {}  # JSON text by node and key
        self.ever_written: list[str] = []  # also what has been replaced or removed since
        self._plan = plan
        # By key and reader, so that each reader in a long chain does not walk back to its start.
        self._nearest: dict[str, dict[int, set[int]]] = defaultdict(dict)

    def write(self, node: int, key: str, text: str | None) -> None:
        """Set a value, or remove it if `text` is None."""
        self._nearest.pop(key, None)
        own = self.written.setdefault(node, {})
        if text is None:
            own.pop(key, None)
        else:
            own[key] = text
            self.ever_written.append(text)

    def forget(self, node: int) -> None:
        """Remove all that a test has written."""
        for key in list(self.written.get(node, ())):
            self.write(node, key, None)

    def read(self, node: int, key: str, hidden_too: bool) -> list[tuple[str, str]]:
        """Return the ids of the upstream writers of a key, with their values, in serial order."""
        if hidden_too:
            return self._values(self._writers(node, key), key)
        return self._values(self._unhidden(self._nearest_writers(node, key)), key)

    def read_in_common(
        self, node: int, key: str, hidden_too: bool, readers: Collection[int]
    ) -> list[tuple[str, str]]:
        """Do as `read`, but count only the writers upstream of all the readers, one of which is `node`."""
        below = dependents(self._plan.edges, CARRIES)
        writers = set()
        for writer in self._writers(node, key):
            if reach(below[writer], below.__getitem__).keys() >= set(readers):
                writers.add(writer)
        return self._values(writers if hidden_too else self._unhidden(writers), key)

    def keys(self, node: int) -> list[str]:
        """Return the keys that the tests upstream of a node have written."""
        return sorted({key for other in self._upstream([node]) for key in self.written.get(other, ())})

    def _values(self, writers: Iterable[int], key: str) -> list[tuple[str, str]]:
        return [(self._plan.label(writer), self.written[writer][key]) for writer in sorted(writers)]

    def _needs(self, node: int) -> list[int]:
        return [other for other, kind in self._plan.edges[node] if kind in CARRIES]

    def _upstream(self, nodes: Iterable[int]) -> Collection[int]:
        return reach([other for node in nodes for other in self._needs(node)], self._needs)

    def _writers(self, node: int, key: str) -> set[int]:
        return {other for other in self._upstream([node]) if key in self.written.get(other, ())}

    def _nearest_writers(self, reader: int, key: str) -> set[int]:
        """Return the first writer of a key on each path upstream."""
        known, found = self._nearest[key], set()

        def step(node: int) -> list[int]:
            if node != reader and key in self.written.get(node, ()):
                found.add(node)
            elif node in known:
                found.update(known[node])
            else:
                return self._needs(node)
            return []

        reach([reader], step)
        known[reader] = found
        return found

    def _unhidden(self, writers: set[int]) -> set[int]:
        if len(writers) < 2:
            return writers
        return writers.difference(self._upstream(writers))
