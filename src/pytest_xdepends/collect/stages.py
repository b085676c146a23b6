"""From `depends_stages` to the stage of each test."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Sequence
from typing import Any

import pytest

from ..core.declarations import Test
from ..core.planning.draft import Stages
from ..core.verdicts import Cause
from .finder import Finder
from .reader import relative


def read_stages(config: pytest.Config, entries: Sequence[str], finder: Finder) -> Stages:
    if not entries:
        return Stages()

    def address(entry: str) -> str | None:
        target = config.rootpath / entry.replace("\\", "/")
        return relative(target, config.rootpath) if os.path.exists(target) else None

    # Spaces separate entries, except in a path that exists.
    paths = {
        name: address(name) for entry in entries for name in ([entry] if address(entry) else entry.split())
    }
    _check_markers(config, [name for name, path in paths.items() if path is None], finder)

    def stage(file: str, marks: Container[str]) -> str:
        for name, path in paths.items():
            if name in marks or (path and (path in (".", file) or file.startswith(f"{path}/"))):
                return name
        return ""

    def stage_of(test: Test) -> str:
        item: Any = test.item
        return stage(test.place.file, {mark.name for mark in item.iter_markers()})

    broken: dict[str, Cause] = {}
    for path, cause in finder.reported_errors():
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        broken.setdefault(stage(cause.id, re.findall(r"\bmark\.(\w+)", text)), cause)
    return Stages(list(paths), stage_of, broken)


def _check_markers(config: pytest.Config, names: Sequence[str], finder: Finder) -> None:
    def unknown() -> list[str]:
        known = {line.partition(":")[0].partition("(")[0].strip() for line in config.getini("markers")}
        if not known.issuperset(names):
            known.update(mark.name for item in finder.items for mark in item.iter_markers())
        return [name for name in names if name not in known]

    if unknown():  # a conftest outside the selection may register it
        for path in finder.suite():
            finder.load(path)
    if missing := unknown():
        raise pytest.UsageError(
            f"depends_stages: {missing[0]!r} is neither a known marker nor an existing path"
        )
