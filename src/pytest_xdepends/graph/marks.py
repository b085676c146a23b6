"""Reading the arguments of a mark or a rule into a declaration, and saying what is wrong with them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, KeysView, Mapping, Sequence, ValuesView
from difflib import get_close_matches
from typing import Any

from .declarations import Declaration, ObjectReference, Reference

REFERENCE_KEYWORDS = ("on", "after", "cleans_up")
FLAGS = ("same_worker", "alone", "isolated", "allow_skipped", "steps", "in_order")
KEYWORDS = (*REFERENCE_KEYWORDS, "name", "per", "lock", "retries", *FLAGS)
MEANT = {"depends": "on", "depends_on": "on", "needs": "on", "requires": "on", "reruns": "retries"}
MOST_SLOTS = 10_000  # that one holder takes of one lock
COLLECTIONS = (list, tuple, set, frozenset, dict, KeysView, ValuesView)
REFERENCES = "a reference (a non-empty string, or a test function or class), or a list, tuple or set of them"
NAMES = "a non-empty string, or a list, tuple or set of them"
AddressOf = Callable[[Any], str]  # where a function or class is defined


def read_arguments(
    declaration: Declaration,
    args: Sequence[object],
    kwargs: Mapping[str, Any],
    address_of: AddressOf,
) -> None:
    """Fill a declaration from the arguments of a mark or rule, with their errors and warnings."""
    check_keywords(declaration, "depends", kwargs, KEYWORDS, MEANT)
    if misplaced := misplaced_references(kwargs, MEANT, "on"):
        declaration.follows = misplaced
    for value in args:
        declaration.on += references(declaration, "on", value, address_of)
    for keyword, value in kwargs.items():
        if value is None:
            continue
        if keyword in REFERENCE_KEYWORDS:
            found = references(declaration, keyword, value, address_of)
            setattr(declaration, keyword, getattr(declaration, keyword) + found)
        else:
            _read_option(declaration, keyword, value)
    if declaration.errors or kwargs.keys() <= {"on", "name"}:
        return
    has_references = bool(args) or any(keyword in kwargs for keyword in REFERENCE_KEYWORDS)
    _combine(declaration, kwargs, has_references=has_references)


def _read_locks(declaration: Declaration, value: object) -> dict[str, int]:
    """Return the slots that `lock=` takes of each lock."""
    locks = names(declaration, "lock", value)
    slots = dict.fromkeys(locks, 1)
    if isinstance(value, dict):
        for name in locks:
            wanted = value[name]
            if type(wanted) is int and 1 <= wanted <= MOST_SLOTS:
                slots[name] = wanted
            else:
                wrong(declaration, "lock", f"from 1 to {MOST_SLOTS} slots of {name}", wanted)
    elif isinstance(value, (list, tuple)):
        for name in locks:
            times = value.count(name)
            if times > 1:
                declaration.warnings += (
                    f"lock= names {name} {times} times, which takes one slot; to take {times},"
                    f" write lock={{{name!r}: {times}}}",
                )
    return slots


def _read_option(declaration: Declaration, keyword: str, value: object) -> None:
    """Check one argument that holds no reference, and store it in the declaration."""
    if keyword == "name":
        declaration.names = names(declaration, keyword, value)
    elif keyword == "lock":
        declaration.locks = _read_locks(declaration, value)
    elif keyword == "per":
        # Commas separate names, as they do in `parametrize`.
        parts = ",".join(names(declaration, keyword, value)).split(",")
        declaration.per = tuple(part.strip() for part in parts if part.strip())
    elif keyword == "retries":
        if type(value) is int and value >= 0:
            declaration.retries = value
        else:
            wrong(declaration, keyword, "a whole number from 0", value)
    elif keyword in FLAGS:
        if isinstance(value, bool):
            setattr(declaration, keyword, value)
        else:
            wrong(declaration, keyword, "True or False", value)


def _combine(declaration: Declaration, kwargs: Mapping[str, object], *, has_references: bool) -> None:
    """Apply what the arguments mean together, and report those that do not go together."""
    together = [keyword for keyword in ("steps", "in_order") if kwargs.get(keyword)]
    if together and not declaration.inherited:
        declaration.errors += (f"{together[0]}=True goes on a class or a module, not on one test",)
        declaration.steps, declaration.in_order = False, None
    if declaration.same_worker and declaration.inherited and not has_references:
        together.append("same_worker")
    if together and declaration.same_worker is not False:
        declaration.ties_all = f"{together[0]}=True"
    if declaration.retries and declaration.steps and declaration.same_worker is False:
        declaration.errors += (
            "steps that retry must share a worker, so retries= excludes same_worker=False",
        )
    if has_references or together:
        return
    for keyword in ("per", "same_worker", "allow_skipped"):
        if kwargs.get(keyword) is not None:
            declaration.warnings += (f"{keyword}= does nothing without on= in the same mark",)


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
    """Return the names under the unknown keywords that were meant to be `right`.

    They order, but skip nothing.
    """
    values = [value for keyword, value in kwargs.items() if meant.get(keyword) == right]
    return tuple(sorted(plain(part) for value in values for part in several(value) if isinstance(part, str)))


def _advice(keyword: str, known: Sequence[str], meant: Mapping[str, str]) -> str:
    """Return what to tell the author of an unknown keyword."""
    if keyword in meant:
        return f"did you mean {meant[keyword]}=?"
    close = get_close_matches(keyword, known, n=1)
    if close:
        return f"did you mean {close[0]}=?"
    return "it takes " + ", ".join(f"{name}=" for name in known)


def several(value: Any) -> Any:
    """Return the items of an argument that takes one value or a collection."""
    if isinstance(value, COLLECTIONS):
        return value
    return (value,)


def references(
    declaration: Declaration, keyword: str, value: object, address_of: AddressOf
) -> tuple[Reference, ...]:
    """Return the references in an argument, and note an error for anything else in it."""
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
    """Return the names in an argument, sorted, and note an error for anything else in it."""
    found = set()
    for part in several(value):
        if isinstance(part, str) and part.strip():
            found.add(plain(part))
        else:
            wrong(declaration, keyword, NAMES, part)
    return tuple(sorted(found))


def plain(text: str) -> str:
    """Return the text of an enum's member, or of any other kind of string."""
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
