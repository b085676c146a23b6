"""Collecting the files that references name, down from the nodes that pytest has made already.

A second `perform_collect` would make those nodes again, and run their fixtures twice.

A file that cannot or must not be imported gets a *stand-in*, with the custom names that its text shows.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pytest

from ..graph.catalog import FIXTURE, MARKER
from ..graph.declarations import UNREADABLE_NAME, Declaration, Place, Test
from ..graph.results import ERROR, RULED_OUT, SKIPPED, Cause
from ..internals.pytest import collect_one_node, fnmatch_ex, is_ignored, pyarg_path, show_all_to_collection
from ..paths import relative
from .fixtures import used_fixtures
from .hooks import Recorder
from .items import ItemReader, MarkReader, is_file, origin

BY_HOOK = "collect_ignore or a pytest_ignore_collect hook"
STRING = r""""[^"\n]*"|'[^'\n]*'"""
ALIAS = re.compile(r"^(\w+)\s*=\s*(?:\w+\.)?mark\.(depends|dependency)\s*$", re.MULTILINE)
CONSTANT = re.compile(rf"^(\w+)\s*=\s*({STRING})\s*$", re.MULTILINE)
WORD = rf"\w*(?:{STRING})|[\w.]+"  # a string with any prefix, or a dotted name
WORDS = rf"(?:(?:{WORD})\s*,\s*)*(?:{WORD})?"
# One word, or a list, tuple or set of words, with nothing computed from it.
PLAIN_VALUE = re.compile(rf"({WORD}|[\[({{]\s*{WORDS}\s*[\])}}])\s*[,)]")


class IgnoredPaths:
    """Tells which files and folders pytest passes over, and which option or hook makes it do so."""

    def __init__(self, config: pytest.Config, selectors: Sequence[object]) -> None:
        self._config = config
        self._selectors = selectors

    def is_outside_suite(self, path: Path) -> bool:
        """Return whether pytest collects a path only when it is named."""
        if not path.is_dir():
            patterns = self._config.getini("python_files")
            return path.suffix != ".py" or not any(fnmatch_ex(pattern, path) for pattern in patterns)
        patterns = ["__pycache__", *self._config.getini("norecursedirs")]
        if any(fnmatch_ex(pattern, path) for pattern in patterns):
            return True
        return os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")

    def is_ruled_out(self, path: Path, folder: pytest.Collector) -> bool:
        """Return whether anyone but a selector ignores a path."""
        return is_ignored(path, folder, unasked=self._selectors)

    def cause(self, path: Path) -> Cause:
        """Return which option or hook has kept pytest from collecting a path."""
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
        """Return the files at or below a path that pytest would collect, if nobody ignored them."""
        files = [path]
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = sorted(
                name for name in subfolders if not self.is_outside_suite(Path(folder, name))
            )
            files += [Path(folder, name) for name in sorted(names)]
        return (file for file in files if file.is_file() and not self.is_outside_suite(file))


class FileCollector:
    """Collects further files for the catalog.

    It lives through all rounds of planning, and collects nothing twice.
    """

    def __init__(
        self, session: pytest.Session, recorder: Recorder, items: Iterable[pytest.Item], ignored: IgnoredPaths
    ) -> None:
        self._ignored = ignored
        self.root = session.config.rootpath.as_posix()
        # The conftests and plugins that only our search has loaded, by the folder or file that brought them.
        self.extra_conftests: dict[Path, list[object]] = {}
        self._known = {id(item): item for item in items}
        self.items = list(self._known.values())
        self.uncollected: dict[str, Test] = {}
        self.reader = ItemReader(session)
        self.stage_of: Callable[[Test], str] = lambda test: ""
        self._session = session
        self._config = session.config
        self._root = session.config.rootpath
        self._reports = recorder.reports
        self._reported = set(recorder.reports)
        self._first = list(self.items)
        self._positions: dict[Path, dict[object, int]] = {}
        self._walked: set[object] = set()
        self._collectors: dict[Path, list[pytest.Collector]] = defaultdict(list)
        self._listings: dict[pytest.Collector, dict[Path, list[pytest.Collector]]] = {}
        for node in self._reports:
            if is_file(node) or isinstance(node, pytest.Directory):
                self._remember(node)
        show_all_to_collection(self._config)
        recorder.last_failed_only = False

    def load(self, path: str) -> Sequence[Test]:
        """Collect a file or folder, and return its tests that were not known before."""
        target = Path(os.path.normpath(self._root / path))
        if not os.path.exists(target):
            return ()
        items, uncollected = len(self.items), len(self.uncollected)
        for node in self._locate(target, target):
            self._walk(node)
        tests = self.reader.tests(self.items[items:])
        if len(self.uncollected) > uncollected:
            tests += list(self.uncollected.values())[uncollected:]
        return tests

    def suite(self) -> Sequence[str]:
        return self._suite

    @cached_property
    def _suite(self) -> list[str]:
        """Return the paths that a run with no arguments collects."""
        entries = self._config.getini("testpaths")
        paths = []
        for entry in entries:
            if self._config.getoption("pyargs"):
                paths.append(pyarg_path(self._config, entry))
            else:
                matches = glob.glob(entry, root_dir=self._root, recursive=True)
                paths += [self._root / match for match in sorted(matches)]
        return [relative(path, self._root) for path in paths] or ["."]

    def glob(self, pattern: str) -> Sequence[str]:
        """Return the existing paths that match a pattern. A `*` matches nothing outside the suite."""
        escaped = "*".join(map(glob.escape, pattern.split("*")))
        found = [Path(path) for path in glob.glob(escaped, root_dir=self._root)]
        # What is spelt out may be outside the suite.
        named = len(Path(pattern.partition("*")[0] + "*").parts) - 1

        def in_suite(path: Path) -> bool:
            if "*" not in pattern:
                return True
            for end in range(named + 1, len(path.parts) + 1):
                if self._ignored.is_outside_suite(self._root.joinpath(*path.parts[:end])):
                    return False
            return True

        return sorted(path.as_posix() for path in found if in_suite(path))

    @cached_property
    def _is_given_whole_suite(self) -> bool:
        config = self._config
        typed = {relative(config.invocation_params.dir / str(arg), self._root) for arg in config.args}
        return config.args_source is config.ArgsSource.TESTPATHS or "." in typed or typed >= set(self._suite)

    @property
    def has_whole_suite(self) -> bool:
        """Whether pytest has collected every test of the suite."""
        leaves_out = any(self._config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf"))
        return (
            self._is_given_whole_suite
            and not leaves_out
            and not any(one.failed for one in self._reports.values())
        )

    def uncollected_texts(self, word: str) -> dict[str, str]:
        """Return, by path, the text of each uncollected file of the suite that has this word."""
        if self._is_given_whole_suite:
            return {}
        texts = {}
        for top in self._suite:
            for file in self._ignored.test_files(self._root / top):
                if not any(node in self._reports for node in self._collectors.get(file, ())):
                    with suppress(OSError):
                        if word in (text := file.read_text("utf-8", "replace")):
                            texts[relative(file, self._root)] = text
        return texts

    def traits(self, test: Test, kind: str) -> Iterable[str]:
        if kind == MARKER:
            return [mark.name for mark in test.item.iter_markers()]
        if kind == FIXTURE:
            return used_fixtures(test.item)
        return [self.stage_of(test)]

    def broken(self) -> list[Cause]:
        """Return the files and folders that pytest itself has failed to collect."""
        return [
            _broken(report)._replace(id=relative(node.path, self._root))
            for node, report in self._reports.items()
            if report.failed and node in self._reported
        ]

    def knows(self, item: pytest.Item) -> bool:
        return id(item) in self._known

    def replace(self, old: Iterable[pytest.Item], new: Iterable[pytest.Item]) -> None:
        """Note that a plugin has put items of its own in the place of some."""
        gone = set(map(id, old))
        added = [item for item in new if id(item) not in self._known]
        self._known.update((id(item), item) for item in added)
        self.items = [item for item in self.items if id(item) not in gone] + added

    def _in_file_order(self, item: pytest.Item) -> Iterator[pytest.Item]:
        """Yield all the items of an item's file, as pytest would have collected them."""
        todo: list[pytest.Item | pytest.Collector] = list(reversed(self._collectors[item.path]))
        while todo:
            node = todo.pop()
            if isinstance(node, pytest.Item):
                yield node
            elif node in self._reports:
                todo += reversed(self._reports[node].result)

    def position(self, item: pytest.Item) -> int:
        """Return an item's place in its file as it is written.

        One that replaces another has that one's place.
        """
        if item.path not in self._positions:
            positions = self._positions[item.path] = {}
            for index, other in enumerate(self._in_file_order(item)):
                positions[id(other)] = index
                positions.setdefault(origin(other), index)
        positions = self._positions[item.path]
        return positions.get(id(item), positions.get(origin(item), 0))

    def _remember(self, node: pytest.Collector) -> pytest.Collector:
        """Note a node, and return the first of its type for its path.

        pytest may list a folder more than once.
        """
        for known in self._collectors[node.path]:
            if type(known) is type(node):
                return known
        self._collectors[node.path].append(node)
        return node

    def _collect(self, node: pytest.Collector) -> pytest.CollectReport:
        """Collect a node's children, once, and note the conftests that this loads."""
        if node not in self._reports:
            manager = self._config.pluginmanager
            before = set(map(id, manager.get_plugins()))
            try:
                self._reports[node] = collect_one_node(node)
            except SystemExit as error:  # a script among the tests, which nobody has asked to run
                self._reports[node] = pytest.CollectReport(
                    node.nodeid, "failed", f"E   SystemExit: {error}", []
                )
            if loaded := [plugin for plugin in manager.get_plugins() if id(plugin) not in before]:
                self.extra_conftests.setdefault(node.path, []).extend(loaded)
        return self._reports[node]

    def _listing(self, folder: pytest.Collector) -> dict[Path, list[pytest.Collector]]:
        """Return the collectors in a folder, by path."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for child in self._collect(folder).result:
                if isinstance(child, pytest.Collector):
                    listing[child.path].append(self._remember(child))
        return self._listings[folder]

    def _locate(self, path: Path, target: Path) -> list[pytest.Collector]:
        """Return the nodes for a path. Where the way to it is barred, the target's files become stand-ins."""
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
            if report.passed:
                found = self._passed_over(path, folder, is_named=target.suffix == ".py")
                if found:
                    return found
                cause = self._ignored.cause(path)
            else:
                cause = _broken(report)
            self._add_stand_ins(target, cause, folder)
        return []

    def _passed_over(self, path: Path, folder: pytest.Collector, *, is_named: bool) -> list[pytest.Collector]:
        """Return the nodes for a path that only a selector or a pattern kept pytest from listing."""
        hooks, ignored = folder.ihook, self._ignored
        is_outside = ignored.is_outside_suite(path)
        nodes: Sequence[pytest.Collector | None] = ()
        if is_outside and not is_named:
            return []
        if path.is_dir():
            if ignored.cause(path).word.endswith("norecursedirs") or not ignored.is_ruled_out(path, folder):
                nodes = [hooks.pytest_collect_directory(path=path, parent=folder)]
        elif path.name not in ("conftest.py", "__init__.py") and not ignored.is_ruled_out(path, folder):
            nodes = [hooks.pytest_pycollect_makemodule(module_path=path, parent=folder)]
        return [self._remember(node) for node in nodes if node]

    def _walk(self, top: pytest.Collector) -> None:
        """Collect all below a node, with a stand-in for each part that fails or is skipped."""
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
            if isinstance(node, pytest.Directory):
                todo += reversed(self._children(node, report))
                continue
            if not report.passed:
                self._add_stand_in(self.reader.place(node), node.path, _broken(report), node)
            todo += [child for child in reversed(report.result) if id(child) not in self._known]

    def _children(self, folder: pytest.Directory, report: pytest.CollectReport) -> list[pytest.Collector]:
        """Return what a folder holds. The files that cannot or must not be collected become stand-ins."""
        if not report.passed:
            self._add_stand_ins(folder.path, _broken(report), folder)
            return []
        listing = self._listing(folder)
        children = [child for own in listing.values() for child in own]
        for path in sorted(folder.path.iterdir()):
            if path not in listing and not self._ignored.is_outside_suite(path):
                found = self._passed_over(path, folder, is_named=False)
                children += found
                if not found:
                    self._add_stand_ins(path, self._ignored.cause(path), folder)
        return children

    @cached_property
    def _names(self) -> set[object]:
        return {_full_name(item) for item in self._first}

    def _add_item(self, item: pytest.Item) -> None:
        """Add a collected item, and tell other plugins of it, unless it is known already."""
        self._known[id(item)] = item
        # pytest may have collected the file twice, and then has this test as another object.
        if _full_name(item) not in self._names:
            item.ihook.pytest_itemcollected(item=item)
            self.items.append(item)

    def _add_stand_ins(self, path: Path, cause: Cause, node: pytest.Collector) -> None:
        for file in self._ignored.test_files(path):
            if not self._collectors.get(file):
                address = relative(file, self._root)
                self._add_stand_in(Place(address, address), file, cause, node)

    def _add_stand_in(self, place: Place, file: Path, cause: Cause, node: pytest.Collector) -> None:
        """Add one test that stands for all those of a file or class that was not collected."""
        if place.address in self.uncollected:
            return
        source = ""
        if place.address == place.file:
            source = file.read_text("utf-8", "replace")
        declarations = declared_names(source, self.reader.mark_readers)
        stand_in = Test(place, "", declarations)
        if cause.failure and node not in self._reported:
            stand_in.unreported_error = self._reports[node]
        self.uncollected[place.address] = stand_in
        stand_in.out = cause._replace(id=place.address)


def _full_name(item: pytest.Item) -> object:
    return item.path, item.parent and item.parent.nodeid, item.name


def _broken(report: pytest.CollectReport) -> Cause:
    """Return why a collector has given no tests: it was skipped, or failed to import."""
    if isinstance(report.longrepr, tuple):
        return Cause("", SKIPPED, detail=report.longrepr[2].removeprefix("Skipped: "))
    lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    # Only the exception's name: its text may hold paths, which differ between machines.
    raised = re.match(r"[\w.]+(?=:|$)", lines[-1]) if lines else None
    detail = "failed to import"
    if raised:
        detail += f" with {raised[0]}"
    return Cause("", ERROR, failure=True, detail=detail)


def declared_names(source: str, readers: Mapping[str, MarkReader]) -> list[Declaration]:
    """Return the custom names in the text of a file that cannot be imported."""
    source = re.sub(rf"({STRING})|#.*", r"\1", source)  # without its comments
    markers = {"depends": "depends", "dependency": "dependency", **dict(ALIAS.findall(source))}
    constants = dict(CONSTANT.findall(source))
    declarations = []
    call = rf"\b({'|'.join(markers)})\((?:[^()]|\([^()]*\))*?\bname\s*=\s*"
    for found in re.finditer(call, source):
        declaration = Declaration()
        if markers[found[1]] != "depends" and markers[found[1]] in readers:  # for its dialect
            declaration = readers[markers[found[1]]](declaration, (), {}, repr)
        declaration.names = [UNREADABLE_NAME]
        if value := PLAIN_VALUE.match(source, found.end()):
            declaration.names = [_text_of(constants.get(word, word)) for word in re.findall(WORD, value[1])]
        declarations.append(declaration)
    return declarations


def _text_of(word: str) -> str:
    if word[0] in "\"'":
        return word[1:-1]
    return UNREADABLE_NAME
