"""Handoff values: what is one, which of them a test sees, and whether a message gives one away."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from json import dumps, loads  # bound now, because suites mock it

from .edges import CARRIES
from .graph import dependents, reach
from .plan import Plan

MOST_BYTES = 1024 * 1024  # from one test
MOST_DEPTH = 100
TELLTALE = 8  # characters of a string that give it away, since pytest shortens long ones
COMMON = re.compile(
    r"\b[a-z][a-z0-9+]*://|@?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?/?"
    r"|\b(?:postgres(?:ql)?|database|password|username|rabbitmq|chromium|testuser)\b",
    re.IGNORECASE,
)


def encode(value: object) -> str:
    """A value as JSON text. The error for anything else never quotes the value: it may be a secret."""
    todo = [(value, 0)]
    room = MOST_BYTES
    while todo:
        part, depth = todo.pop()
        room -= len(part) if isinstance(part, (str, list, dict)) else 1
        if room < 0:
            raise ValueError("it is larger than 1 MiB as JSON")
        if isinstance(part, (list, dict)) and depth >= MOST_DEPTH:
            raise ValueError(f"it is nested more than {MOST_DEPTH} deep, or holds itself")
        if isinstance(part, dict):
            if not all(isinstance(key, str) for key in part):
                raise TypeError("a dict key is not a string")
            todo += [(inner, depth + 1) for inner in part.values()]
        elif isinstance(part, list):
            todo += [(inner, depth + 1) for inner in part]
            room += len(part) - 1  # each is counted on its own
        elif isinstance(part, float) and not math.isfinite(part):
            raise ValueError("JSON has no NaN or infinity")
        elif part is not None and not isinstance(part, (str, int, float)):
            raise TypeError(
                f"{type(part).__name__} is not JSON data (dict, list, str, int, float, bool or None)"
            )
    return dumps(value, ensure_ascii=False, separators=(",", ":"))


def reveals(message: str, texts: Iterable[str]) -> bool:
    """Whether a message shows any part of these encoded values. In doubt it does."""
    message = message.casefold()
    pieces = {message[start : start + TELLTALE] for start in range(len(message))}
    for part in (part.casefold() for text in texts for part in _parts(loads(text))):
        for form in {part, repr(part)[1:-1], ascii(part)[1:-1]}:
            if len(form) >= TELLTALE:
                if any(form[start : start + TELLTALE] in pieces for start in range(len(form) - TELLTALE + 1)):
                    return True
            elif form in message and (
                len(form) > 3 or re.search(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", message)
            ):
                return True
    return False


def distinctive(text: str) -> str:
    """An encoded value without the parts that are too short or too common to give anything away."""
    pieces = (piece for part in _parts(loads(text), keys_too=False) for piece in COMMON.split(part))
    return dumps([piece for piece in pieces if len(piece) >= TELLTALE])


def _parts(value: object, *, keys_too: bool = True) -> Iterator[str]:
    todo = [value]
    for part in todo:
        if isinstance(part, dict):
            todo += [*part.values(), *(key for key in part if keys_too and len(key) >= TELLTALE)]
        elif isinstance(part, list):
            todo += part
        elif part not in (None, ""):
            yield str(part)


class Values:
    """Each writer gets a bit, and each node a mask of the writers upstream of it.

    A test reads only after everything upstream has ended, so a mask never changes once it is known.
    """

    def __init__(self, plan: Plan) -> None:
        self.written: dict[int, dict[str, str]] = {}  # JSON text by node and key
        self._plan = plan
        self._writers: list[int] = []
        self._bit: dict[int, int] = {}
        self._by_key: dict[str, int] = defaultdict(int)
        self._masks: dict[int, int] = {}

    def write(self, node: int, key: str, text: str | None) -> None:
        """Set a value, or remove it if `text` is None."""
        if node not in self._bit:
            self._bit[node] = len(self._writers)
            self._writers.append(node)
        own = self.written.setdefault(node, {})
        if (key in own) != (text is not None):
            self._by_key[key] ^= 1 << self._bit[node]
        if text is None:
            own.pop(key, None)
        else:
            own[key] = text

    def forget(self, node: int) -> None:
        for key in list(self.written.get(node, ())):
            self.write(node, key, None)

    def read(self, node: int, key: str, hidden_too: bool) -> list[tuple[str, str]]:
        """The upstream writers of a key, with their values, in serial order."""
        found = self._visible(self._upstream(node) & self._by_key.get(key, 0), hidden_too)
        return [(self._plan.label(writer), self.written[writer][key]) for writer in sorted(found)]

    def read_in_common(
        self, node: int, key: str, hidden_too: bool, readers: Collection[int]
    ) -> list[tuple[str, str]]:
        """As `read`, but only from writers upstream of all the readers, one of which is `node`.

        The others may not be ready yet, so this goes by the graph and not by their masks.
        """
        below = dependents(self._plan.edges, CARRIES)
        found: list[int] = []
        mask = self._upstream(node) & self._by_key.get(key, 0)
        for writer in self._visible(mask, hidden_too=True):
            is_hidden = not hidden_too and any(
                self._upstream(later) >> self._bit[writer] & 1 for later in found
            )
            if not is_hidden and reach(below[writer], below.__getitem__).keys() >= set(readers):
                found.append(writer)
        return [(self._plan.label(writer), self.written[writer][key]) for writer in sorted(found)]

    def keys(self, node: int) -> list[str]:
        upstream = self._upstream(node)
        if upstream.bit_count() < len(self._by_key):
            return sorted({key for writer in self._visible(upstream, True) for key in self.written[writer]})
        return sorted(key for key, writers in self._by_key.items() if writers & upstream)

    def _visible(self, mask: int, hidden_too: bool) -> list[int]:
        bits = []
        hidden = 0
        while mask:
            # The latest writer first: on a chain it hides all the others in one step.
            bits.append(mask.bit_length() - 1)
            if not hidden_too:
                hidden |= self._upstream(self._writers[bits[-1]])
            mask &= ~(hidden | 1 << bits[-1])
        return [self._writers[bit] for bit in bits if not hidden >> bit & 1]

    def _upstream(self, start: int) -> int:
        masks, edges = self._masks, self._plan.edges
        todo = [start]
        while todo:
            node = todo.pop()
            if node in masks:
                continue
            needs = [other for other, kind in edges[node] if kind in CARRIES]
            if unknown := [other for other in needs if other not in masks]:
                todo += [node, *unknown]
                continue
            mask = 0
            for other in needs:
                mask = mask | masks[other] if mask else masks[other]  # shared where nothing is added
                if other in self._bit:
                    mask |= 1 << self._bit[other]
            masks[node] = mask
        return masks[start]
