"""The values that tests pass on with `handoff`: their encoding, and which of them a test sees.

A test sees what the tests upstream of it have written. A write *hides* those of the same key that are
upstream of its own writer, so along a chain the latest counts.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath  # as types of values only
from typing import Any

from .edges import CARRIES, dependents, reach
from .plan import Plan

MOST_BYTES = 1024 * 1024  # from one test
MOST_DEPTH = 100
TAG = "__xdepends__"  # the key of an object that stands for something which JSON lacks
PATHS: dict[str, type[PurePath]] = {
    "path": Path,
    "posix path": PurePosixPath,
    "windows path": PureWindowsPath,
}


def encode(value: object) -> str:
    """Return a value as JSON text. The error for anything else never quotes the value: it may be a secret."""
    todo = [(value, 0)]
    least_bytes = 0  # so that a huge value is refused before it is encoded
    while todo:
        part, depth = todo.pop()
        if isinstance(part, (str, dict)):
            least_bytes += len(part)
        else:
            least_bytes += 1
        if least_bytes + len(todo) > MOST_BYTES:
            raise ValueError("it is larger than 1 MiB as JSON")
        if isinstance(part, (list, tuple, dict)) and depth >= MOST_DEPTH:
            raise ValueError(f"it is nested more than {MOST_DEPTH} deep, or holds itself")
        todo += [(inner, depth + 1) for inner in islice(_inner_values(part), MOST_BYTES + 1)]
    return dumps(_tagged(value), ensure_ascii=False, separators=(",", ":"))


def decode(text: str) -> Any:
    """Return a new copy of the value that `encode` has made this text of."""
    return loads(text, object_hook=_untagged if TAG in text else None)


def _inner_values(value: object) -> Iterable[object]:
    """Return the values inside a value. Raises an error unless the value itself is plain data."""
    if isinstance(value, list) or type(value) is tuple:
        return value
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a dict key is not a string")
        return value.values()
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("JSON has no NaN or infinity")
    if value is None or isinstance(value, (str, int, float, PurePath)):
        return ()
    raise TypeError(
        f"{type(value).__name__} is not plain data (dict, list, tuple, str, int, float, bool, Path or None)"
    )


def _tagged(value: object) -> object:
    """Return a value as JSON can hold it, with its tuples and paths marked as such."""
    if isinstance(value, list):
        return list(map(_tagged, value))
    if isinstance(value, tuple):
        return {TAG: "tuple", "value": list(map(_tagged, value))}
    if isinstance(value, PurePath):
        kind = next((name for name, cls in PATHS.items() if isinstance(value, cls)), "path")
        return {TAG: kind, "value": value.as_posix()}
    if isinstance(value, dict) and TAG in value:
        return {TAG: "dict", "value": [[key, _tagged(inner)] for key, inner in value.items()]}
    if isinstance(value, dict):
        return {key: _tagged(inner) for key, inner in value.items()}
    return value


def _untagged(fields: dict[str, Any]) -> object:
    kinds: dict[str, Any] = {"tuple": tuple, "dict": dict, **PATHS}
    if fields.keys() == {TAG, "value"} and str(fields[TAG]) in kinds:
        return kinds[fields[TAG]](fields["value"])
    return fields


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
