"""Collecting the files that references name, down from the nodes that pytest has made already.

A second `perform_collect` would make those nodes again, and run their fixtures twice.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import pytest

from ..core.declarations import Place, Test
from ..core.verdicts import ERROR, SKIPPED, Cause
from ..pytest_internals import collect_one_node, fnmatch_ex, pyarg_path
from .gap_names import declared_names
from .reader import Reader, relative
from .watch import Recorder


class Finder:
    """The catalog's source. It lives through all rounds of planning, and collects nothing twice."""

    def __init__(self, session: pytest.Session, recorder: Recorder, items: Iterable[pytest.Item]) -> None:
        self._known = {id(item): item for item in items}
        self.items = list(self._known.values())
        self.gaps: dict[str, Test] = {}
        self.reader = Reader(session.config)
        self._session = session
        self._config = session.config
        self._root = session.config.rootpath
        self._reports = recorder.reports
        self._reported = set(recorder.reports)
        self._first = list(self.items)
        self._walked: set[object] = set()
        self._collectors: dict[Path, list[pytest.Collector]] = defaultdict(list)
        self._listings: dict[pytest.Collector, dict[Path, list[pytest.Collector]]] = {}
        for node in self._reports:
            if isinstance(node, (pytest.File, pytest.Directory)):
                self._remember(node)
        # These would hide the files and tests that did not fail last time.
        for name in ("lfplugin-collwrapper", "lfplugin-collskip"):
            if self._config.pluginmanager.has_plugin(name):
                self._config.pluginmanager.unregister(name=name)
        recorder.last_failed_only = False

    def load(self, path: str) -> Sequence[Test]:
        target = Path(os.path.normpath(self._root / path))
        if not os.path.exists(target):
            return ()
        items, gaps = len(self.items), len(self.gaps)
        for node in self._locate(target, target):
            self._walk(node)
        new_gaps = list(self.gaps.values())[gaps:] if len(self.gaps) > gaps else []
        return [*self.reader.tests(self.items[items:]), *new_gaps]

    def suite(self) -> Sequence[str]:
        return self._suite

    @cached_property
    def _suite(self) -> list[str]:
        entries = self._config.getini("testpaths")
        if self._config.getoption("pyargs"):
            return [relative(pyarg_path(self._config, entry), self._root) for entry in entries] or ["."]
        found = [
            path
            for entry in entries
            for path in sorted(glob.glob(entry, root_dir=self._root, recursive=True))
        ]
        return [relative(self._root / path, self._root) for path in found] or ["."]

    def glob(self, pattern: str) -> Sequence[str]:
        escaped = "*".join(map(glob.escape, pattern.split("*")))
        found = [Path(path) for path in glob.glob(escaped, root_dir=self._root)]
        named = (
            len(Path(pattern.partition("*")[0] + "*").parts) - 1
        )  # what is spelt out may be outside the suite

        def in_suite(path: Path) -> bool:
            ends = range(named + 1, len(path.parts) + 1) if "*" in pattern else ()
            return not any(self._outside_suite(self._root.joinpath(*path.parts[:end])) for end in ends)

        return sorted(path.as_posix() for path in found if in_suite(path))

    def reported_errors(self) -> Iterator[tuple[Path, Cause]]:
        """The files and folders that pytest itself has failed to collect."""
        for node, report in self._reports.items():
            if report.failed and node in self._reported:
                yield node.path, _broken(report)._replace(id=relative(node.path, self._root))

    def in_file_order(self, item: pytest.Item) -> Iterator[pytest.Item]:
        """All the items of an item's file, as pytest would have collected them."""
        todo: list[pytest.Item | pytest.Collector] = list(reversed(self._collectors[item.path]))
        while todo:
            node = todo.pop()
            if isinstance(node, pytest.Item):
                yield node
            elif node in self._reports:
                todo += reversed(self._reports[node].result)

    def _remember(self, node: pytest.Collector) -> pytest.Collector:
        """The one node of its type for its path: pytest may list a folder more than once."""
        for known in self._collectors[node.path]:
            if type(known) is type(node):
                return known
        self._collectors[node.path].append(node)
        return node

    def _collect(self, node: pytest.Collector) -> pytest.CollectReport:
        if node not in self._reports:
            try:
                self._reports[node] = collect_one_node(node)
            except SystemExit as error:  # a script among the tests, which nobody has asked to run
                self._reports[node] = pytest.CollectReport(
                    node.nodeid, "failed", f"E   SystemExit: {error}", []
                )
        return self._reports[node]

    def _listing(self, folder: pytest.Collector) -> dict[Path, list[pytest.Collector]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for child in self._collect(folder).result:
                if isinstance(child, pytest.Collector):
                    listing[child.path].append(self._remember(child))
        return self._listings[folder]

    def _locate(self, path: Path, target: Path) -> list[pytest.Collector]:
        """The nodes for a path. Where the way to it is barred, the target's files become gaps."""
        if self._collectors.get(path):
            return self._collectors[path]
        has_ancestor = self._root in path.parents or any(self._collectors.get(up) for up in path.parents)
        if path.is_dir() and not has_ancestor:
            hooks = self._session.gethookproxy(path.parent)
            top = hooks.pytest_collect_directory(path=path, parent=self._session)
            return [self._remember(top)] if top else []
        for folder in self._locate(path.parent, target):
            if found := self._listing(folder).get(path):
                return found
            report = self._collect(folder)
            if report.passed and target.suffix == ".py" and (named := self._as_if_named(path, folder)):
                return [self._remember(named)]
            self._add_gaps(target, self._ignored(path) if report.passed else _broken(report), folder)
        return []

    def _as_if_named(self, path: Path, folder: pytest.Collector) -> pytest.Collector | None:
        """A file, or a folder on the way to it, that pytest passes over unless it is named."""
        hooks = folder.ihook
        node: pytest.Collector | None = None
        if path.is_dir():
            if self._ignored(path).word.endswith("norecursedirs"):
                node = hooks.pytest_collect_directory(path=path, parent=folder)
        elif path.name not in ("conftest.py", "__init__.py") and self._outside_suite(path):
            if not hooks.pytest_ignore_collect(collection_path=path, config=self._config):
                node = hooks.pytest_pycollect_makemodule(module_path=path, parent=folder)
        return node

    def _walk(self, top: pytest.Collector) -> None:
        todo: list[pytest.Item | pytest.Collector] = [top]
        while todo:
            node = todo.pop()
            if isinstance(node, pytest.Item):
                self._add_item(node)
                continue
            if node in self._walked:
                continue
            self._walked.add(node)
            report = self._collect(node)
            if not isinstance(node, pytest.Directory):
                if not report.passed:
                    self._add_gap(self.reader.place(node), node.path, _broken(report), node)
                todo += [child for child in reversed(report.result) if id(child) not in self._known]
            elif not report.passed:
                self._add_gaps(node.path, _broken(report), node)
            else:
                listing = self._listing(node)
                todo += reversed([child for children in listing.values() for child in children])
                for path in sorted(node.path.iterdir()):
                    if path not in listing and not self._outside_suite(path):
                        self._add_gaps(path, self._ignored(path), node)

    @cached_property
    def _names(self) -> set[object]:
        return {(item.path, item.parent and item.parent.nodeid, item.name) for item in self._first}

    def _add_item(self, item: pytest.Item) -> None:
        self._known[id(item)] = item
        # pytest may have collected the file twice, and then has this test as another object.
        if (item.path, item.parent and item.parent.nodeid, item.name) not in self._names:
            item.ihook.pytest_itemcollected(item=item)
            self.items.append(item)

    def _outside_suite(self, path: Path) -> bool:
        if not path.is_dir():
            patterns = self._config.getini("python_files")
            return path.suffix != ".py" or not any(fnmatch_ex(pattern, path) for pattern in patterns)
        skipped = any(
            fnmatch_ex(pattern, path) for pattern in ("__pycache__", *self._config.getini("norecursedirs"))
        )
        return skipped or os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")

    def _ignored(self, path: Path) -> Cause:
        here, option = self._config.invocation_params.dir, self._config.option
        if any(Path(os.path.normpath(here / entry)) == path for entry in option.ignore or ()):
            by = "--ignore"
        elif any(
            fnmatch.fnmatch(str(path), os.path.normpath(here / entry)) for entry in option.ignore_glob or ()
        ):
            by = "--ignore-glob"
        elif path.is_dir() and self._outside_suite(path):
            by = "norecursedirs"
        else:
            by = "collect_ignore or a pytest_ignore_collect hook"
        return Cause("", f"ruled out by {by}")

    def _add_gaps(self, path: Path, cause: Cause, node: pytest.Collector) -> None:
        files = [path]
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(name for name in subfolders if not self._outside_suite(Path(folder, name)))
            files += [Path(folder, name) for name in sorted(names)]
        for file in files:
            if file.is_file() and not self._outside_suite(file) and not self._collectors.get(file):
                address = relative(file, self._root)
                self._add_gap(Place(address, address), file, cause, node)

    def _add_gap(self, place: Place, file: Path, cause: Cause, node: pytest.Collector) -> None:
        if place.address in self.gaps:
            return
        declarations = declared_names(
            file.read_text("utf-8", "replace") if place.address == place.file else ""
        )
        # The item of a gap is the error that pytest has yet to report, should a test need this file.
        unreported = self._reports[node] if cause.failure and node not in self._reported else None
        gap = self.gaps[place.address] = Test(place, "", declarations, unreported)
        gap.out = cause._replace(id=place.address)


def _broken(report: pytest.CollectReport) -> Cause:
    if isinstance(report.longrepr, tuple):
        return Cause("", SKIPPED, False, report.longrepr[2].removeprefix("Skipped: "))
    lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    # Only the exception's name: its text may hold paths, which differ between machines.
    raised = re.match(r"[\w.]+(?=:|$)", lines[-1]) if lines else None
    return Cause("", ERROR, True, "failed to import" + (f" with {raised[0]}" if raised else ""))
