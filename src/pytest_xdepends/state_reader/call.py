"""One call in the code that is being read, with what its arguments may be."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from .effects import (
    NONE,
    WHOLE,
    Values,
)

if TYPE_CHECKING:
    from .frames import Frame


class Call(NamedTuple):
    frame: Frame
    node: ast.Call
    arguments: list[Values]
    keywords: dict[str, Values]

    def key(self, place: int) -> Hashable:
        if place < len(self.node.args):
            return self.frame.constant(self.node.args[place])
        return WHOLE

    def argument(self, place: int | str) -> Values:
        if isinstance(place, str):
            return self.keywords.get(place, NONE)
        if place < len(self.arguments):
            return self.arguments[place]
        return NONE

    @property
    def given(self) -> Values:
        return NONE.union(*self.arguments, *self.keywords.values())

    @property
    def opens_to_write(self) -> bool:
        """Whether an `open` has a mode that writes."""
        modes = [keyword.value for keyword in self.node.keywords if keyword.arg == "mode"]
        for node in [*self.node.args, *modes]:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                letters = set(node.value)
                if letters <= set("rwaxbt+") and letters & set("wax+"):
                    return True
        return False

    @property
    def is_a_request(self) -> bool:
        """Whether a `get` is a client's, and no mapping's."""
        first = self.node.args[0] if self.node.args else None
        if isinstance(first, ast.JoinedStr) and first.values:
            first = first.values[0]
        return bool(self.keywords) or str(getattr(first, "value", "")).startswith(("/", "http"))
