"""From `depends_stages` to the stage of each test."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from typing import Any

import pytest

from ..core.assembly import Stages
from ..core.declarations import Test
from ..core.references import split_path
from .reader import relative


def read_stages(config: pytest.Config, entries: Sequence[str], items: Sequence[pytest.Item]) -> Stages:
    """Markers are known only now: a conftest that collection has loaded may register one."""
    if not entries:
        return Stages()
    markers = {line.partition(":")[0].partition("(")[0].strip() for line in config.getini("markers")}
    if not markers.issuperset(entries):
        markers.update(mark.name for item in items for mark in item.iter_markers())

    def address(entry: str) -> str | None:
        path, rest = split_path(entry)
        target = config.rootpath / posixpath.normpath(path)
        return relative(target, config.rootpath) + rest if os.path.exists(target) else None

    stages: dict[str, str | None] = {}
    for entry in entries:
        # Spaces separate entries, except in a path that exists.
        for name in [entry] if address(entry) else entry.split():
            if stages.setdefault(name, address(name)) is None and name not in markers:
                raise pytest.UsageError(
                    f"depends_stages: {name!r} is neither a known marker nor an existing path"
                )

    def stage_of(test: Test) -> str:
        item: Any = test.item
        marks = {mark.name for mark in item.iter_markers()}
        for name, path in stages.items():
            inside = path and (
                path in (".", test.bare, test.address) or test.address.startswith((f"{path}/", f"{path}::"))
            )
            if name in marks or inside:
                return name
        return ""

    return Stages(list(stages), stage_of)
