"""The `incremental` mark from pytest's manual. The suite's own hooks act on it, in one process."""

from __future__ import annotations

from ..core.declarations import Declaration

MARK = "incremental"


def declare(owner: object) -> Declaration:
    declaration = Declaration(owner, inherited=True)
    declaration.in_order = True
    declaration.ties_all = "the incremental mark"
    return declaration
