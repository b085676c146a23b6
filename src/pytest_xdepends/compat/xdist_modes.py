"""What xdist's `--dist` modes keep together."""

from __future__ import annotations

from ..core.declarations import Test

GROUPING = ("loadscope", "loadfile", "loadgroup")


def group_of(test: Test, mode: str) -> str:
    if mode == "loadgroup":
        marks = test.item.iter_markers("xdist_group")
        return "_".join(
            sorted({str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks})
        )
    return {"loadscope": test.place.address, "loadfile": test.place.file}.get(mode, "")
