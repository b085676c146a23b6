"""Handoff values: what is one, and which of them a test sees.

A test sees what the tests upstream of it have written. A write *hides* those of the same key that are
upstream of its own writer, so along a chain the latest counts.

Each writer gets a bit, and each node a mask of the writers upstream of it. What stays true: a test reads
only after everything upstream has ended, so a mask never changes once it is known.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from json import dumps, loads  # bound now, because suites mock them
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath  # as types of values only
from typing import Any

from .edges import CARRIES
from .graph import dependents, reach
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
    """A value as JSON text. The error for anything else never quotes the value: it may be a secret."""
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
    """A new copy of the value that `encode` has made this text of."""
    return loads(text, object_hook=_untagged if TAG in text else None)


def _inner_values(value: object) -> Iterable[object]:
    """Raises an error unless the value itself is plain data."""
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
        self._writers: list[int] = []  # by the place of their bits
        self._place: dict[int, int] = {}  # of each writer's bit
        self._by_key: dict[str, int] = defaultdict(int)  # the mask of its writers
        self._masks: dict[int, int] = {}  # by node

    def write(self, node: int, key: str, text: str | None) -> None:
        """Set a value, or remove it if `text` is None."""
        if text is not None:
            self.ever_written.append(text)
        if node not in self._place:
            self._place[node] = len(self._writers)
            self._writers.append(node)
        own = self.written.setdefault(node, {})
        if text is None:
            own.pop(key, None)
            self._by_key[key] &= ~self._bit(node)
        else:
            own[key] = text
            self._by_key[key] |= self._bit(node)

    def forget(self, node: int) -> None:
        for key in list(self.written.get(node, ())):
            self.write(node, key, None)

    def read(self, node: int, key: str, hidden_too: bool) -> list[tuple[str, str]]:
        """The upstream writers of a key, with their values, in serial order."""
        mask = self._upstream(node) & self._by_key.get(key, 0)
        if hidden_too:
            return self._values(self._writers_in(mask), key)
        return self._values(self._unhidden_in(mask), key)

    def read_in_common(
        self, node: int, key: str, hidden_too: bool, readers: Collection[int]
    ) -> list[tuple[str, str]]:
        """As `read`, but only from writers upstream of all the readers, one of which is `node`.

        The others may not be ready yet, so this goes by the graph and not by their masks.
        """
        below = dependents(self._plan.edges, CARRIES)
        found = []
        hidden = 0
        for writer in self._writers_in(self._upstream(node) & self._by_key.get(key, 0)):
            if hidden & self._bit(writer):
                continue
            downstream = reach(below[writer], below.__getitem__)
            if all(reader in downstream for reader in readers):
                found.append(writer)
                if not hidden_too:
                    hidden |= self._upstream(writer)
        return self._values(found, key)

    def keys(self, node: int) -> list[str]:
        upstream = self._upstream(node)
        # It goes through the writers or through the keys, whichever are fewer.
        if upstream.bit_count() < len(self._by_key):
            return sorted({key for writer in self._writers_in(upstream) for key in self.written[writer]})
        return sorted(key for key, writers in self._by_key.items() if writers & upstream)

    def _values(self, writers: Iterable[int], key: str) -> list[tuple[str, str]]:
        return [(self._plan.label(writer), self.written[writer][key]) for writer in sorted(writers)]

    def _bit(self, writer: int) -> int:
        return 1 << self._place[writer]

    def _latest_in(self, mask: int) -> int:
        return self._writers[mask.bit_length() - 1]

    def _writers_in(self, mask: int) -> Iterator[int]:
        """The latest comes first."""
        while mask:
            writer = self._latest_in(mask)
            yield writer
            mask &= ~self._bit(writer)

    def _unhidden_in(self, mask: int) -> list[int]:
        writers = []
        hidden = 0
        while mask:
            writer = self._latest_in(mask)  # on a chain, that hides all the others in one step
            writers.append(writer)
            hidden |= self._upstream(writer)
            mask &= ~(hidden | self._bit(writer))
        return [writer for writer in writers if not hidden & self._bit(writer)]

    def _upstream(self, start: int) -> int:
        """The mask of a node, for which those of its prerequisites are worked out first."""
        todo = [start]
        while todo:
            node = todo.pop()
            if node in self._masks:
                continue
            needs = [other for other, kind in self._plan.edges[node] if kind in CARRIES]
            unknown = [other for other in needs if other not in self._masks]
            if unknown:
                todo += [node, *unknown]
            else:
                self._masks[node] = self._mask_after(needs)
        return self._masks[start]

    def _mask_after(self, nodes: Iterable[int]) -> int:
        mask = 0
        for node in nodes:
            if mask:
                mask |= self._masks[node]
            else:
                mask = self._masks[node]  # the same object, so a chain that writes nothing takes no memory
            if node in self._place:
                mask |= self._bit(node)
        return mask
