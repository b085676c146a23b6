"""Paths as references and node ids write them."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from pathlib import Path


def relative(path: str | Path, root: Path) -> str:
    try:
        found = os.path.relpath(path, root)  # which ignores the case of a drive letter
    except ValueError:  # another drive has no relative path
        found = os.fspath(path)
    return found.replace(os.path.sep, "/")


def expand(paths: Iterable[Path]) -> list[tuple[Path, bool]]:
    """The JSON files in folders and behind patterns, each with whether it was named itself."""
    found: dict[Path, bool] = {}
    for path in paths:
        if path.exists():
            matches = []
        else:
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))
        for match in matches or [path]:
            if match.is_dir():
                inside = sorted(file for file in match.rglob("*.json") if file.is_file())
            else:
                inside = []
            found.update((file, found.get(file, False)) for file in inside)
            if not inside:
                found[match] = True
    return list(found.items())
