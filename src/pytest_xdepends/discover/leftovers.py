"""The files that a run creates or changes. They are only looked at, never deleted or restored."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..paths import relative

MOST_FILES = 200_000
PASSED_OVER = {
    "__pycache__",
    "node_modules",
    "site-packages",
    ".git",
    ".hg",
    ".tox",
    ".venv",
    ".pytest_cache",
    ".hypothesis",
}

Snapshot = Mapping[str, tuple[int, int]]


def snapshot(root: Path) -> Snapshot:
    found: dict[str, tuple[int, int]] = {}
    for folder, subfolders, names in os.walk(root):
        if len(found) < MOST_FILES:
            subfolders[:] = sorted(set(subfolders) - PASSED_OVER)
        else:
            subfolders[:] = []
        for name in names:
            with suppress(OSError):
                status = os.stat(path := os.path.join(folder, name))
                found[path] = (status.st_mtime_ns, status.st_size)
    return found


def changed(before: Snapshot, root: Path) -> list[str]:
    return sorted(
        relative(path, root) for path, status in snapshot(root).items() if before.get(path) != status
    )
