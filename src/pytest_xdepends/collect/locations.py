"""Where items, classes and modules are written, for messages."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import pytest

from ..core.declarations import Location
from ..paths import relative

MOST_DECORATORS = 40  # lines that are searched below the first


class Locator:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._known: dict[int, Location] = {}
        self._name_of = cache(lambda path: relative(path, config.rootpath))

    def __call__(self, node: Any) -> Location:
        if isinstance(node, Location):
            return node
        if id(node) not in self._known:
            self._known[id(node)] = self._find(node)
        return self._known[id(node)]

    def _find(self, node: Any) -> Location:
        if not hasattr(node, "reportinfo"):
            return Location(self._name_of(node.path))
        path, line, _ = node.reportinfo()
        if isinstance(node, pytest.Module):
            marked = [at for at, text in enumerate(_lines(node.path)) if text.startswith("pytestmark")]
            line = min(marked, default=0)
        if line is None:
            return Location(self._name_of(path))
        return Location(self._name_of(path), line + 1)

    def of_mark(self, owner: object, word: str) -> Location:
        """The very line, among an owner's decorators, that has a word."""
        file, first = self(owner)
        if isinstance(owner, Location):  # a rule's line
            return owner
        lines = _lines(self._config.rootpath / file)[max(first - 1, 0) :][:MOST_DECORATORS]
        for offset, text in enumerate(lines):
            if text.lstrip().startswith(("def ", "async def ", "class ")):
                break
            if word in text:
                return Location(file, first + offset)
        return Location(file, first)

    def of_setting(self, name: str) -> Location:
        path = self._config.inipath
        if path:
            for line, text in enumerate(_lines(path), 1):
                if name in text:
                    return Location(self._name_of(path), line)
        return Location(name)


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    return path.read_text("utf-8", "replace").split("\n")
