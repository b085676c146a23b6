"""Checking the fields of a JSON document. A field is checked for all its holders at once, which is many
times quicker than one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from operator import itemgetter
from typing import Any


class RecordError(Exception):
    """A file is no use as a run record. The message says why, in one line."""


Check = Callable[[list[Any]], bool]  # whether all of these values are sound
REQUIRED = object()


def of(*kinds: type) -> Check:
    return lambda values: set(map(type, values)).issubset(kinds)


def each(is_sound: Callable[[Any], bool]) -> Check:
    return lambda values: all(map(is_sound, values))


def lists(check: Check) -> Check:
    return lambda values: LIST(values) and check(list(chain.from_iterable(values)))


def are_seconds(values: list[Any]) -> bool:
    return of(int, float)(values) and all(0 <= value < 1e12 for value in values)


LIST, TEXT = of(list, tuple), of(str)
TEXTS = lists(TEXT)
COUNTS = each(
    lambda counts: type(counts) is dict and all(type(one) is int and one > 0 for one in counts.values())
)


def column(holders: list[Any], name: str, check: Check, default: object = REQUIRED) -> list[Any]:
    """One field of all the holders."""
    try:
        if default is REQUIRED:
            values = list(map(itemgetter(name), holders))
        else:
            values = [one.get(name, default) for one in holders]
        if check(values):
            return values
    except (KeyError, TypeError, AttributeError):
        pass
    if len(holders) > 1:
        for holder in holders:
            column([holder], name, check, default)  # to name the one at fault
    holder = holders[0]
    where = ""
    if isinstance(holder, dict) and isinstance(holder.get("id"), str):
        where = f" of {holder['id']!r}"
    raise RecordError(f"it is damaged: the field {name!r}{where} is missing or has a wrong value")


def tuples(kind: Any, holders: Iterable[Any], *checks: Check) -> list[Any]:
    """A named tuple from each holder. Its fields past the last check keep their defaults."""
    rows = list(holders)
    columns = [column(rows, name, check) for name, check in zip(kind._fields, checks, strict=False)]
    return list(map(kind, *columns))
