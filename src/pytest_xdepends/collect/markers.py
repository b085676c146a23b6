"""From a `depends` or `dependency` mark to a declaration."""

from __future__ import annotations

import inspect
from collections.abc import Callable, KeysView, ValuesView
from difflib import get_close_matches
from enum import Enum
from typing import Any

import pytest

from ..core.declarations import Declaration, ObjectReference, Reference
from ..core.graph import AFTER, CLEANS_UP, ON

KEYWORDS = {
    "depends": ("on", "name", "after", "cleans_up", "per", "same_worker", "lock", "alone"),
    "dependency": ("name", "depends", "scope"),
}
# What the other dialect, and other plugins, call the same thing.
MEANT = {
    "depends": {"depends": "on", "depends_on": "on", "needs": "on", "requires": "on"},
    "dependency": {"on": "depends", "depends_on": "depends"},
}
COLLECTIONS = (list, tuple, set, frozenset, dict, KeysView, ValuesView)
SCOPES = ("session", "package", "module", "class")
NO_ARGUMENTS = (
    "a depends mark has no arguments. If you wrote depends(test_a), write depends(on=test_a):"
    " pytest takes a lone function or class as the thing to mark, and the test below can get lost."
)
REFERENCES = "a reference (a non-empty string, or a test function or class), or a list, tuple or set of them"
NAMES = "a non-empty string, or a list, tuple or set of them"


class MarkReader:
    def __init__(self, address_of: Callable[[Any], str]) -> None:
        self._address_of = address_of

    def read(self, mark: pytest.Mark, owner: object, *, inherited: bool) -> Declaration:
        declaration = Declaration(owner, inherited=inherited)
        kwargs: Any = mark.kwargs
        for keyword, value in kwargs.items():
            if hasattr(value, "__next__") and not isinstance(value, type):  # it can be read only once
                kwargs[keyword] = list(value)
            if keyword not in KEYWORDS[mark.name]:
                declaration.warnings += (_unknown_keyword(mark.name, keyword),)
        if mark.name == "dependency":
            self._read_dependency(mark, declaration)
            return declaration
        if not (mark.args or kwargs):
            declaration.errors += (NO_ARGUMENTS,)
        for value in mark.args:
            self._add_references(declaration, ON, "on", value)
        for keyword, value in kwargs.items():
            if value is None:
                continue
            if keyword in (ON, AFTER, CLEANS_UP):
                self._add_references(declaration, keyword, keyword, value)
            elif keyword == "name":
                declaration.names = _names(declaration, keyword, value)
            elif keyword == "lock":
                declaration.locks = _names(declaration, keyword, value)
            elif keyword == "per":
                # Commas separate names, as they do in `parametrize`.
                names = _names(declaration, keyword, value)
                declaration.per = tuple(
                    part.strip() for name in names for part in name.split(",") if part.strip()
                )
            elif keyword in ("same_worker", "alone"):
                if isinstance(value, bool):
                    setattr(declaration, keyword, value)
                else:
                    _wrong(declaration, keyword, "True or False", value)
        if not (declaration.on or declaration.errors):
            for keyword in ("per", "same_worker"):
                if kwargs.get(keyword) is not None and not (
                    mark.args or kwargs.keys() & {ON, AFTER, CLEANS_UP}
                ):
                    declaration.warnings += (f"{keyword}= does nothing without on= in the same mark",)
        return declaration

    def _read_dependency(self, mark: pytest.Mark, declaration: Declaration) -> None:
        kwargs = mark.kwargs
        declaration.scope = "module"
        if mark.args:
            declaration.warnings += ("dependency() ignores positional arguments; use name= or depends=",)
        if kwargs.get("name"):
            declaration.names = _names(declaration, "name", _as_text(kwargs["name"]))
        if kwargs.get("depends"):
            self._add_references(declaration, ON, "depends", _as_text(kwargs["depends"]))
            if kwargs.get("scope", "module") in SCOPES:
                declaration.scope = kwargs.get("scope", "module")
            else:
                _wrong(declaration, "scope", f"one of {', '.join(SCOPES)}", kwargs["scope"])

    def _add_references(self, declaration: Declaration, kind: str, keyword: str, value: object) -> None:
        references: list[Reference] = []
        for part in _several(value):
            if isinstance(part, str) and part.strip():
                references.append(part if type(part) is str else str.__str__(part))  # an enum's text
            elif inspect.isclass(target := getattr(part, "__func__", part)) or inspect.isfunction(target):
                references.append(ObjectReference(target, self._address_of(target)))
            else:
                _wrong(declaration, keyword, REFERENCES, part)
        if isinstance(value, (set, frozenset)):
            references.sort(key=str)  # every process must see the same order
        setattr(declaration, kind, (*getattr(declaration, kind), *references))


def _several(value: Any) -> Any:
    return value if not isinstance(value, str) and isinstance(value, COLLECTIONS) else (value,)


def _as_text(value: object) -> list[object]:
    """pytest-dependency only compares names, so numbers and enum members work there."""
    parts = _several(value)
    return [
        str(part) if isinstance(part, (int, Enum)) and not isinstance(part, str) else part for part in parts
    ]


def _names(declaration: Declaration, keyword: str, value: object) -> tuple[str, ...]:
    names = []
    for part in _several(value):
        if isinstance(part, str) and part.strip():
            names.append(part)
        else:
            _wrong(declaration, keyword, NAMES, part)
    return tuple(sorted(set(names)))


def _wrong(declaration: Declaration, keyword: str, takes: str, value: object) -> None:
    # A default repr holds an address, which would differ between workers.
    plain = value is None or isinstance(value, (str, bytes, int, float))
    shown = repr(value) if plain else f"a {type(value).__name__}"
    declaration.errors += (f"{keyword}= takes {takes}, not {shown}",)


def _unknown_keyword(marker: str, keyword: str) -> str:
    known = KEYWORDS[marker]
    meant = MEANT[marker].get(keyword) or next(iter(get_close_matches(keyword, known, 1)), None)
    advice = f"did you mean {meant}=?" if meant else f"it takes {', '.join(f'{name}=' for name in known)}"
    return f"{marker}() ignores the unknown keyword {keyword}=; {advice}"
