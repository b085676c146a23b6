"""What the plugin keeps in pytest's cache. Only the controller writes, and damage only loses history."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import pytest

DURATIONS = "xdepends/durations"  # {"version": 1, "seconds": {test id: seconds}}
STEPWISE = "xdepends/stepwise"  # the node ids that have passed since --sw last started over
LAST_FAILED = "cache/lastfailed"  # pytest's own


def _get(config: pytest.Config, key: str, kind: type) -> Any:
    value = config.cache.get(key, None) if hasattr(config, "cache") else None
    return value if isinstance(value, kind) else kind()


def _set(config: pytest.Config, key: str, value: object) -> None:
    if hasattr(config, "cache"):
        config.cache.set(key, value)


def durations(config: pytest.Config) -> dict[str, float]:
    seconds = _get(config, DURATIONS, dict).get("seconds")
    if not isinstance(seconds, dict):
        return {}
    return {
        test: value for test, value in seconds.items() if type(value) in (int, float) and 0 <= value < 1e12
    }


def add_durations(config: pytest.Config, seconds: Mapping[str, float]) -> None:
    if seconds:
        _set(config, DURATIONS, {"version": 1, "seconds": {**durations(config), **seconds}})


def stepwise_passed(config: pytest.Config) -> list[str]:
    return [nodeid for nodeid in _get(config, STEPWISE, list) if isinstance(nodeid, str)]


def stepwise_failure(config: pytest.Config) -> object:
    """Where pytest's `--sw` stopped. Before pytest 8.4 the entry is the bare node id."""
    return _get(config, "cache/stepwise", dict).get("last_failed") or _get(config, "cache/stepwise", str)


def set_stepwise_passed(config: pytest.Config, nodeids: Collection[str]) -> None:
    _set(config, STEPWISE, sorted(nodeids))


def last_failed(config: pytest.Config) -> dict[str, bool]:
    failed: dict[str, bool] = _get(config, LAST_FAILED, dict)
    return failed


def add_last_failed(config: pytest.Config, nodeids: Collection[str]) -> None:
    if nodeids:
        _set(config, LAST_FAILED, {**last_failed(config), **dict.fromkeys(nodeids, True)})
