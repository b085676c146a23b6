"""What xdist's `--dist` modes keep together."""

from __future__ import annotations

import pytest

from ..core.declarations import Test

GROUPING = ("loadscope", "loadfile", "loadgroup")


def group_of(test: Test, mode: str) -> str:
    if mode == "loadgroup":
        marks = test.item.iter_markers("xdist_group")
        return "_".join(sorted(set(map(_group_name, marks))))
    return {"loadscope": test.place.address, "loadfile": test.place.file}.get(mode, "")


def _group_name(mark: pytest.Mark) -> str:
    if mark.args:
        return str(mark.args[0])
    return str(mark.kwargs.get("name", "default"))
