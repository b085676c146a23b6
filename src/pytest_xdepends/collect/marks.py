"""From a `depends` mark to a declaration."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pytest

from ..core import arguments
from ..core.declarations import Declaration

MARK = "depends"
REFERENCES = ("on", "after", "cleans_up")
FLAGS = ("same_worker", "alone", "isolated", "allow_skipped", "steps", "in_order")
KEYWORDS = (*REFERENCES, "name", "per", "lock", "retries", *FLAGS)
MEANT = {"depends": "on", "depends_on": "on", "needs": "on", "requires": "on", "reruns": "retries"}
LONE_FUNCTION = (
    "in place of depends(test_a), write depends(on=test_a):"
    " pytest takes a lone function or class as the thing to mark, and the test below can get lost."
)


def read_mark(mark: pytest.Mark, declaration: Declaration, address_of: arguments.AddressOf) -> None:
    kwargs = mark.kwargs
    arguments.check_keywords(declaration, MARK, kwargs, KEYWORDS, MEANT)
    if not (mark.args or kwargs):
        _explain_emptiness(declaration)
    for value in mark.args:
        declaration.on += arguments.references(declaration, "on", value, address_of)
    for keyword, value in kwargs.items():
        if value is None:
            continue
        if keyword in REFERENCES:
            references = arguments.references(declaration, keyword, value, address_of)
            setattr(declaration, keyword, getattr(declaration, keyword) + references)
        else:
            _read_option(declaration, keyword, value)
    if not declaration.errors and not kwargs.keys() <= {"on", "name"}:
        _combine(declaration, kwargs, has_references=bool(mark.args or kwargs.keys() & set(REFERENCES)))


def _explain_emptiness(declaration: Declaration) -> None:
    """`@depends(test_a)` leaves an empty mark on `test_a`, and that must not pass, since it loses a test."""
    node: Any = declaration.owner
    name = re.escape(getattr(node, "originalname", node.name))
    source = ""
    if node.path.is_file():
        source = node.path.read_text("utf-8", "replace")
    if re.search(rf"^\s*@[\w.]*depends\(\s*(\w+\.)*{name}\s*,?\s*\)", source, re.MULTILINE):
        declaration.errors += (LONE_FUNCTION,)
    else:
        declaration.warnings += ("a depends mark with no arguments does nothing",)


def _read_option(declaration: Declaration, keyword: str, value: object) -> None:
    if keyword == "name":
        declaration.names = arguments.names(declaration, keyword, value)
    elif keyword == "lock":
        declaration.locks = arguments.names(declaration, keyword, value)
    elif keyword == "per":
        # Commas separate names, as they do in `parametrize`.
        parts = (
            part.strip() for name in arguments.names(declaration, keyword, value) for part in name.split(",")
        )
        declaration.per = tuple(filter(None, parts))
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
        declaration.steps = declaration.in_order = False
    if declaration.retries and not declaration.steps:
        declaration.errors += ("retries= needs steps=True in the same mark",)
        declaration.retries = 0
    if declaration.same_worker and declaration.inherited and not has_references:
        together.append("same_worker")
    if together and declaration.same_worker is not False:
        declaration.ties_all = f"{together[0]}=True"
    if declaration.retries and declaration.same_worker is False:
        declaration.errors += (
            "steps that retry must share a worker, so retries= excludes same_worker=False",
        )
    if has_references or together:
        return
    for keyword in ("per", "same_worker", "allow_skipped"):
        if kwargs.get(keyword) is not None:
            declaration.warnings += (f"{keyword}= does nothing without on= in the same mark",)
