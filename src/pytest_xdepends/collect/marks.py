"""From a `depends` mark to a declaration."""

from __future__ import annotations

import re
from typing import Any

import pytest

from ..core import arguments
from ..core.declarations import Declaration
from ..core.marks import read_arguments

MARK = "depends"
LONE_FUNCTION = (
    "in place of depends(test_a), write depends(on=test_a):"
    " pytest takes a lone function or class as the thing to mark, and the test below can get lost."
)


def read_mark(mark: pytest.Mark, declaration: Declaration, address_of: arguments.AddressOf) -> None:
    if not (mark.args or mark.kwargs):
        _explain_emptiness(declaration)
    read_arguments(declaration, mark.args, mark.kwargs, address_of)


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
