"""Which files and folders pytest passes over, and on whose word."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from ..core.results import RULED_OUT, Cause
from ..internals.pytest import fnmatch_ex, is_ignored

BY_HOOK = "collect_ignore or a pytest_ignore_collect hook"


class Ignoring:
    def __init__(self, config: pytest.Config, selectors: Sequence[object]) -> None:
        self._config = config
        self._selectors = selectors

    def is_outside_suite(self, path: Path) -> bool:
        """Whether pytest collects a path only when it is named."""
        if not path.is_dir():
            patterns = self._config.getini("python_files")
            return path.suffix != ".py" or not any(fnmatch_ex(pattern, path) for pattern in patterns)
        patterns = ["__pycache__", *self._config.getini("norecursedirs")]
        if any(fnmatch_ex(pattern, path) for pattern in patterns):
            return True
        return os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")

    def is_ruled_out(self, path: Path, folder: pytest.Collector) -> bool:
        """Whether anyone but a selector ignores a path."""
        return is_ignored(path, folder, unasked=self._selectors)

    def cause(self, path: Path) -> Cause:
        here, option = self._config.invocation_params.dir, self._config.option
        paths = [Path(os.path.normpath(here / entry)) for entry in option.ignore or ()]
        patterns = [os.path.normpath(here / entry) for entry in option.ignore_glob or ()]
        if path in paths:
            by = "--ignore"
        elif any(fnmatch.fnmatch(str(path), pattern) for pattern in patterns):
            by = "--ignore-glob"
        elif path.is_dir() and self.is_outside_suite(path):
            by = "norecursedirs"
        else:
            by = BY_HOOK
        return Cause("", RULED_OUT + by)

    def test_files(self, path: Path) -> Iterator[Path]:
        """The files at or below a path that pytest would collect, if nobody ignored them."""
        files = [path]
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(
                name for name in subfolders if not self.is_outside_suite(Path(folder, name))
            )
            files += [Path(folder, name) for name in sorted(names)]
        return (file for file in files if file.is_file() and not self.is_outside_suite(file))
