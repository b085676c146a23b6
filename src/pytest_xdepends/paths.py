"""Paths as references and node ids write them."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from pathlib import Path


def relative(path: str | Path, root: Path) -> str:
    """Return a path as seen from `root`, with forward slashes."""
    try:
        found = os.path.relpath(path, root)  # which ignores the case of a drive letter
    except ValueError:  # another drive has no relative path
        found = os.fspath(path)
    return found.replace(os.path.sep, "/")


def expand(paths: Iterable[Path]) -> list[tuple[Path, bool]]:
    """Return the JSON files in folders and behind patterns, each with whether it was named itself."""
    found: dict[Path, bool] = {}
    for path in paths:
        for match in _matches(path):
            inside = _json_files(match)
            for file in inside:
                found.setdefault(file, False)
            if not inside:
                found[match] = True
    return list(found.items())


def _matches(path: Path) -> list[Path]:
    """Return the paths that a pattern matches.

    A pattern that matches nothing stands for itself, so that the error names it.
    """
    if path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path), recursive=True))) or [path]


def _json_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    return sorted(file for file in folder.rglob("*.json") if file.is_file())
