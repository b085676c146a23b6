"""What the plugin keeps in pytest's cache. Only the controller writes, and damage only loses history."""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Mapping
from pathlib import Path
from typing import Any

import pytest

from ..graph.estimates import LEAST, Durations, smooth

DURATIONS = "xdepends/durations"  # {"version": 1, "seconds": {test id: seconds}}
MEASURED = "xdepends/measured"  # the costs of fixtures, and the latest measurements that were odd
STEPWISE = "xdepends/stepwise"  # the node ids that have passed since --sw last started over
CHANGED = "xdepends/changed"  # by test: a variable or fixture that it has left changed in its process
LAST_FAILED = "cache/lastfailed"  # pytest's own


def get_entry(config: pytest.Config, key: str, kind: type) -> Any:
    value = None
    if hasattr(config, "cache"):
        value = config.cache.get(key, None)
    return value if isinstance(value, kind) else kind()


def set_entry(config: pytest.Config, key: str, value: object) -> None:
    is_helper = config.pluginmanager.has_plugin("pytest_xdepends.processes.helper")
    if hasattr(config, "cache") and not is_helper:
        config.cache.set(key, value)


def _seconds(config: pytest.Config, key: str, field: str) -> dict[str, float]:
    """Return the times in one field of a cache entry, without any that are damaged."""
    seconds = get_entry(config, key, dict).get(field)
    if not isinstance(seconds, dict):
        return {}
    return {
        name: value for name, value in seconds.items() if type(value) in (int, float) and 0 <= value < 1e12
    }


def durations(config: pytest.Config) -> Durations:
    return Durations(_seconds(config, DURATIONS, "seconds"), _seconds(config, MEASURED, "fixtures"))


def learn(config: pytest.Config, measured: Durations, unreliable: Container[str]) -> None:
    """Take a run's durations in. Those of tests that were `unreliable` count only if there are no others."""
    if not measured.tests:
        return
    tests, fixtures = map(dict, durations(config))
    last_tests = _seconds(config, MEASURED, "last tests")
    last_fixtures = _seconds(config, MEASURED, "last fixtures")
    _take_in(measured.tests, tests, last_tests, unreliable)
    _take_in(measured.fixtures, fixtures, last_fixtures, unreliable)
    set_entry(config, DURATIONS, {"version": 1, "seconds": tests})
    if fixtures or last_tests or get_entry(config, MEASURED, dict):
        set_entry(
            config, MEASURED, {"fixtures": fixtures, "last tests": last_tests, "last fixtures": last_fixtures}
        )


def _take_in(
    new: Mapping[str, float], expected: dict[str, float], last: dict[str, float], unreliable: Container[str]
) -> None:
    """Update the estimates, and the latest measurements that were odd."""
    for name, seconds in new.items():
        if name not in expected:
            expected[name] = round(seconds, 6)
        elif name not in unreliable:
            previous = last.pop(name, expected[name])
            expected[name] = round(smooth(expected[name], previous, seconds), 6)
            # An ordinary measurement is as good as the estimate, so only an odd one is worth keeping.
            if abs(seconds - expected[name]) > max(LEAST, expected[name] / 10):
                last[name] = round(seconds, 6)


def changed(config: pytest.Config) -> dict[str, str]:
    return {test: name for test, name in get_entry(config, CHANGED, dict).items() if isinstance(name, str)}


def learn_changed(config: pytest.Config, seen: Mapping[str, str]) -> None:
    """Remember what the watched tests have changed.

    `seen` has an empty name for each watched test that has changed nothing.
    """
    before = changed(config)
    after = {test: name for test, name in {**before, **seen}.items() if name}
    if after != before:
        set_entry(config, CHANGED, after)


def folder_before_start(config: pytest.Config) -> Path:
    """Return pytest's cache folder, before pytest has made its cache object."""
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return config.rootpath / ".pytest_cache"
    return config.rootpath / os.path.expandvars(os.path.expanduser(str(config.getini("cache_dir"))))


def stepwise_passed(config: pytest.Config) -> list[str]:
    return [nodeid for nodeid in get_entry(config, STEPWISE, list) if isinstance(nodeid, str)]


def stepwise_failure(config: pytest.Config) -> object:
    """Return where pytest's `--sw` stopped. Before pytest 8.4 the entry is the bare node id."""
    return get_entry(config, "cache/stepwise", dict).get("last_failed") or get_entry(
        config, "cache/stepwise", str
    )


def set_stepwise_passed(config: pytest.Config, nodeids: Collection[str]) -> None:
    set_entry(config, STEPWISE, sorted(nodeids))


def last_failed(config: pytest.Config) -> dict[str, bool]:
    failed: dict[str, bool] = get_entry(config, LAST_FAILED, dict)
    return failed


def add_last_failed(config: pytest.Config, nodeids: Collection[str]) -> None:
    if nodeids:
        set_entry(config, LAST_FAILED, {**last_failed(config), **dict.fromkeys(nodeids, True)})
