"""Reading the arguments of a mark into a declaration, and saying what is wrong with them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, KeysView, Mapping, Sequence, ValuesView
from difflib import get_close_matches
from typing import Any

from .declarations import Declaration, ObjectReference, Reference

COLLECTIONS = (list, tuple, set, frozenset, dict, KeysView, ValuesView)
REFERENCES = "a reference (a non-empty string, or a test function or class), or a list, tuple or set of them"
NAMES = "a non-empty string, or a list, tuple or set of them"

AddressOf = Callable[[Any], str]  # where a function or class is defined


def check_keywords(
    declaration: Declaration, marker: str, kwargs: Any, known: Sequence[str], meant: Mapping[str, str]
) -> None:
    """Warn of unknown keywords. `meant` has what other plugins call the same things.

    An iterator among the values is replaced by a list, since it can be read only once.
    """
    for keyword, value in kwargs.items():
        if hasattr(value, "__next__") and not isinstance(value, type):
            kwargs[keyword] = list(value)
        if keyword not in known:
            advice = _advice(keyword, known, meant)
            is_edge = meant.get(keyword) in ("on", "depends")
            effect = "only orders by" if is_edge else "ignores"
            declaration.warnings += (f"{marker}() {effect} the unknown keyword {keyword}=; {advice}",)


def misplaced_references(
    kwargs: Mapping[str, object], meant: Mapping[str, str], right: str
) -> tuple[str, ...]:
    """The names under the unknown keywords that were meant to be `right`. They order, but skip nothing."""
    values = [value for keyword, value in kwargs.items() if meant.get(keyword) == right]
    return tuple(sorted(plain(part) for value in values for part in several(value) if isinstance(part, str)))


def _advice(keyword: str, known: Sequence[str], meant: Mapping[str, str]) -> str:
    if keyword in meant:
        return f"did you mean {meant[keyword]}=?"
    close = get_close_matches(keyword, known, n=1)
    if close:
        return f"did you mean {close[0]}=?"
    return "it takes " + ", ".join(f"{name}=" for name in known)


def several(value: Any) -> Any:
    """The items of an argument that takes one value or a collection."""
    if isinstance(value, COLLECTIONS):
        return value
    return (value,)


def references(
    declaration: Declaration, keyword: str, value: object, address_of: AddressOf
) -> tuple[Reference, ...]:
    found: list[Reference] = []
    for part in several(value):
        if isinstance(part, str) and part.strip():
            found.append(plain(part))
            continue
        target = getattr(part, "__func__", part)  # a method stands for its function
        if inspect.isclass(target) or inspect.isfunction(target):
            found.append(ObjectReference(target, address_of(target)))
        else:
            wrong(declaration, keyword, REFERENCES, part)
    if isinstance(value, (set, frozenset)):
        found.sort(key=str)  # every process must see the same order
    return tuple(found)


def names(declaration: Declaration, keyword: str, value: object) -> tuple[str, ...]:
    found = set()
    for part in several(value):
        if isinstance(part, str) and part.strip():
            found.add(plain(part))
        else:
            wrong(declaration, keyword, NAMES, part)
    return tuple(sorted(found))


def plain(text: str) -> str:
    """The text of an enum's member, or of any other kind of string."""
    if type(text) is str:
        return text
    return str.__str__(text)


def wrong(declaration: Declaration, keyword: str, takes: str, value: object) -> None:
    """Note that an argument has a value of the wrong kind."""
    if value is None or isinstance(value, (str, bytes, int, float)):
        shown = repr(value)
    else:
        shown = f"a {type(value).__name__}"  # a default repr has an address, which differs between workers
    declaration.errors += (f"{keyword}= takes {takes}, not {shown}",)
