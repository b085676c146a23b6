"""The options that the suite and its plugins have added to pytest, such as `--env`, with their values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pytest

from ..internals.pytest import added_arguments, added_settings
from ..options import OPTIONS


class Value(NamedTuple):
    """The value of one option."""

    words: Sequence[str]  # that give it on a command line
    is_default: bool


AddedOptions = Mapping[str, Value]  # by flag
AS_PARSED = pytest.StashKey[AddedOptions]()


def added_options(config: pytest.Config) -> AddedOptions:
    """Return the values as they were at the first call.

    That should come before plugins are configured, since some then put a random value in a default's place.
    """
    if AS_PARSED in config.stash:
        return config.stash[AS_PARSED]
    ours = {option.name for option in OPTIONS}
    found = {}
    for argument in added_arguments(config):
        if argument.dest not in ours:
            flag, attributes = max(argument.names(), key=len), argument.attrs()
            value = getattr(config.option, argument.dest, None)
            words = _words(flag, value, attributes)
            found[flag] = Value(words, words == _words(flag, attributes.get("default"), attributes))
    settings = added_settings(config) - ours
    for override in config.getoption("override_ini") or ():
        name = override.partition("=")[0]
        if name in settings:
            found[f"-o {name}"] = Value(["-o", override], is_default=False)
    config.stash[AS_PARSED] = found
    return found


def _words(flag: str, value: object, attributes: Mapping[str, Any]) -> list[str]:
    """Return the words of a command line that would give an option this value."""
    action = attributes.get("action")  # pytest 9 has the constant instead
    if action in ("store_true", "store_false"):
        return [flag] if value is (action == "store_true") else []
    if action == "store_const" or attributes.get("nargs") == 0:
        if attributes.get("const") is not None:
            return [flag] if value == attributes["const"] else []
        if isinstance(value, int):  # a count
            return [flag] * value
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        # Each once, since a command that repeats one from `addopts` means the same.
        return list(dict.fromkeys(word for one in value for word in _words(flag, one, {})))
    if value is True:
        return [flag]
    return [f"{flag}={re.sub(r' at 0x[0-9a-fA-F]+', '', str(value))}"]


def changed_options(then: AddedOptions, now: AddedOptions) -> list[str]:
    """Return the flags whose values differ.

    A conftest that one run has not loaded counts with its defaults.
    """
    changed = []
    for flag in sorted(then.keys() | now.keys()):
        if flag in then and flag in now:
            if list(then[flag].words) != list(now[flag].words):
                changed.append(flag)
        elif not (then.get(flag) or now[flag]).is_default:
            changed.append(flag)
    return changed


def words_to_restore(then: AddedOptions, now: AddedOptions) -> list[str]:
    """Return what a command needs in order to have the earlier values."""
    changed = changed_options(then, now)
    return [
        word
        for flag, value in then.items()
        if flag in changed or not value.is_default
        for word in value.words
    ]
