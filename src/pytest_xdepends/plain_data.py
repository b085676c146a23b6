"""The values of `handoff` and of shared fixtures, as JSON text.

This module is loaded with the plugin. Loaded by a test, it would bind the `json` that the test has mocked.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import islice
from json import dumps, loads
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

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
