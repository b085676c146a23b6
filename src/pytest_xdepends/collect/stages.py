"""From `depends_stages` to the stage of each test."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence

import pytest

from ..core.declarations import Test, containers
from ..core.planning.stages import Stages
from ..paths import relative
from .extra_files import FileCollector


def read_stages(config: pytest.Config, entries: Sequence[str], file_collector: FileCollector) -> Stages:
    if not entries:
        return Stages()

    def address(entry: str) -> str | None:
        target = config.rootpath / entry.replace("\\", "/")
        if not os.path.exists(target):
            return None
        return relative(target, config.rootpath)

    # Spaces separate entries, except in a path that exists.
    paths: dict[str, str | None] = {}
    for entry in entries:
        names = [entry] if address(entry) else entry.split()
        paths.update((name, address(name)) for name in names)
    _check_markers(config, [name for name, path in paths.items() if path is None], file_collector)
    _check_room(paths, file_collector.suite())

    def stages(file: str, marks: Container[str]) -> Iterator[str]:
        """The stages that match, in order. Of nested paths only the narrowest does."""
        narrowest = next((path for path in containers(file) if path in paths.values()), "")
        for name, path in paths.items():
            if path == narrowest or name in marks:
                yield name

    def of_test(test: Test) -> str:
        return next(stages(test.place.file, {mark.name for mark in test.item.iter_markers()}), "")

    def of_file(name: str) -> list[str]:
        """Its tests are not known, so its text has to tell. A folder stands for all that is in it."""
        top = config.rootpath / name
        files = [top] if top.is_file() else sorted(top.rglob("*.py"))
        found = list(stages(name, ()))
        for file in files:
            marks = re.findall(r"\bmark\.(\w+)", file.read_text("utf-8", "replace"))
            found += stages(relative(file, config.rootpath), marks)
        return found

    return Stages(list(paths), of_test, of_file, file_collector.broken())


def _check_room(paths: Mapping[str, str | None], suite: Sequence[str]) -> None:
    """Refuse a stage that can hold no test. `paths` has None for a marker."""
    names: dict[str, str] = {}  # of the stages so far, by path
    for name, path in paths.items():
        if path in names:
            raise pytest.UsageError(
                f"depends_stages: {name!r} can hold no test, since it is the same path as {names[path]!r}"
            )
        if path is not None:
            names[path] = name
            continue
        around = [next((names[one] for one in containers(top) if one in names), "") for top in suite]
        later = [other for other in paths.values() if other is not None and other not in names]
        if all(around) and not later:
            raise pytest.UsageError(
                f"depends_stages: {name!r} can hold no test, since {around[0]!r} comes first and takes"
                " them all. Move those tests to a folder, and name that folder as the stage."
            )


def _check_markers(config: pytest.Config, names: Sequence[str], file_collector: FileCollector) -> None:
    def unknown() -> list[str]:
        known = {line.partition(":")[0].partition("(")[0].strip() for line in config.getini("markers")}
        if not known.issuperset(names):
            known.update(mark.name for item in file_collector.items for mark in item.iter_markers())
        return [name for name in names if name not in known]

    if unknown():  # a conftest outside the selection may register it
        for path in file_collector.suite():
            file_collector.load(path)
    if missing := unknown():
        raise pytest.UsageError(
            f"depends_stages: {missing[0]!r} is neither a known marker nor an existing path"
        )
