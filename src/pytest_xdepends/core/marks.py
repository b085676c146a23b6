"""What the arguments of `depends` mean, in a mark or in a rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from . import arguments
from .declarations import Declaration

REFERENCES = ("on", "after", "cleans_up")
FLAGS = ("same_worker", "alone", "isolated", "allow_skipped", "steps", "in_order")
KEYWORDS = (*REFERENCES, "name", "per", "lock", "retries", *FLAGS)
MEANT = {"depends": "on", "depends_on": "on", "needs": "on", "requires": "on", "reruns": "retries"}
MOST_SLOTS = 10_000  # that one holder takes of one lock


def read_arguments(
    declaration: Declaration,
    args: Sequence[object],
    kwargs: Mapping[str, Any],
    address_of: arguments.AddressOf,
) -> None:
    arguments.check_keywords(declaration, "depends", kwargs, KEYWORDS, MEANT)
    if misplaced := arguments.misplaced_references(kwargs, MEANT, "on"):
        declaration.follows = misplaced
    for value in args:
        declaration.on += arguments.references(declaration, "on", value, address_of)
    for keyword, value in kwargs.items():
        if value is None:
            continue
        if keyword in REFERENCES:
            references = arguments.references(declaration, keyword, value, address_of)
            setattr(declaration, keyword, getattr(declaration, keyword) + references)
        else:
            _read_option(declaration, keyword, value)
    if declaration.errors or kwargs.keys() <= {"on", "name"}:
        return
    has_references = bool(args) or any(keyword in kwargs for keyword in REFERENCES)
    _combine(declaration, kwargs, has_references=has_references)


def _read_locks(declaration: Declaration, value: object) -> dict[str, int]:
    """The slots that `lock=` takes of each lock."""
    names = arguments.names(declaration, "lock", value)
    slots = dict.fromkeys(names, 1)
    if isinstance(value, dict):
        for name in names:
            wanted = value[name]
            if type(wanted) is int and 1 <= wanted <= MOST_SLOTS:
                slots[name] = wanted
            else:
                arguments.wrong(declaration, "lock", f"from 1 to {MOST_SLOTS} slots of {name}", wanted)
    elif isinstance(value, (list, tuple)):
        for name in names:
            times = value.count(name)
            if times > 1:
                declaration.warnings += (
                    f"lock= names {name} {times} times, which takes one slot; to take {times},"
                    f" write lock={{{name!r}: {times}}}",
                )
    return slots


def _read_option(declaration: Declaration, keyword: str, value: object) -> None:
    if keyword == "name":
        declaration.names = arguments.names(declaration, keyword, value)
    elif keyword == "lock":
        declaration.locks = _read_locks(declaration, value)
    elif keyword == "per":
        # Commas separate names, as they do in `parametrize`.
        parts = ",".join(arguments.names(declaration, keyword, value)).split(",")
        declaration.per = tuple(part.strip() for part in parts if part.strip())
    elif keyword == "retries":
        if type(value) is int and value >= 0:
            declaration.retries = value
        else:
            arguments.wrong(declaration, keyword, "a whole number from 0", value)
    elif keyword in FLAGS:
        if isinstance(value, bool):
            setattr(declaration, keyword, value)
        else:
            arguments.wrong(declaration, keyword, "True or False", value)


def _combine(declaration: Declaration, kwargs: Mapping[str, object], *, has_references: bool) -> None:
    """What the arguments mean together."""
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
