"""Reading the stages, and narrowing pytest's selection to a stage, a retry or the pending cleanups."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence

import pytest

from ..graph.declarations import Test, containers
from ..graph.features import Stages
from ..graph.linker import Linker
from ..paths import relative
from .deselection import Deselection
from .extra_files import FileCollector
from .plan_inputs import Narrowing


class Narrower:
    """Narrows pytest's selection to a stage, to what a retry has left, or to the pending cleanups."""

    def __init__(
        self, file_collector: FileCollector, deselection: Deselection, link: Callable[[list[Test]], Linker]
    ) -> None:
        self.passed_over: set[str] = set()  # by a retry; they belong to the job all the same
        self.selected_stages: list[str] = []
        self._file_collector = file_collector
        self._deselection = deselection
        self._link = link

    def load_files(self, narrowing: Narrowing, unproven: Collection[str]) -> None:
        """Collect the files of the tests that a record names, which may lie outside the selection."""
        names = [*narrowing.added, *narrowing.awaited, *unproven]
        for cleanup, setups in narrowing.pending or ():
            names += [cleanup, *setups]
        for file in sorted({name.partition("::")[0] for name in names}):
            self._file_collector.load(file)

    def load_cleanups(self) -> None:
        """Collect the other files whose text suggests that they hold a cleanup of a selected test."""
        texts = self._file_collector.uncollected_texts("cleans_up")
        if not texts:
            return
        names = set()
        for test in self._file_collector.reader.tests(self._deselection.selected):
            names.update([test.bare.rpartition("::")[2], test.place.file.rpartition("/")[2]])
            names.update(name for declaration in test.declarations for name in declaration.names)
        for file, text in texts.items():
            if any(name in text for name in names):
                self._file_collector.load(file)

    def to_stages(self, typed: Sequence[str], stages: Stages) -> None:
        """Deselect the tests of other stages.

        Tests in no stage go with the first. Cleanups are left out, and then pulled in by their setups.
        """
        names = {os.path.normpath(name): name for name in stages.names}
        wanted = set()
        for name in typed:
            if os.path.normpath(name) not in names:
                known = ", ".join(stages.names) or "there are none, since depends_stages is not set"
                raise pytest.UsageError(f"--depends-stage: {name!r} is not one of the stages: {known}")
            wanted.add(names[os.path.normpath(name)])
        self.selected_stages = sorted(wanted)
        tests = self._known_tests()
        self._link(tests)  # a rule may make a test a cleanup
        self._keep(
            test
            for test in tests
            if not test.is_cleanup and (stages.of_test(test) or stages.names[0]) in wanted
        )

    def narrow(self, narrowing: Narrowing) -> None:
        """Select only what a retry has left to do, or only the pending cleanups."""
        tests = self._known_tests()
        if narrowing.pending is None:
            self.passed_over = set(narrowing.left_out)
            self._keep(test for test in tests if test.id not in self.passed_over)
        else:
            self._deselection.selected = list(self._file_collector.items)
            names = self._under_present_names(narrowing.pending, tests)
            self._keep(test for test in tests if test.id in names)

    def gone(self, awaited: Collection[str], tests: Sequence[Test]) -> list[str]:
        """Return the tests and files that a retry was to run again, but that no longer exist."""
        present = {test.id for test in tests}
        # Nobody knows what is in a file that was not collected.
        unknown = [test.address for test in tests if test.is_uncollected]
        unknown += [cause.id for cause in self._file_collector.broken()]
        inside = tuple(f"{address}{separator}" for address in unknown for separator in ("::", "/"))
        return [
            name
            for name in awaited
            if name not in present and name not in unknown and not name.startswith(inside)
        ]

    def _known_tests(self) -> list[Test]:
        return self._file_collector.reader.tests(self._file_collector.items)

    def _keep(self, tests: Iterable[Test]) -> None:
        wanted = {id(test.item) for test in tests}
        self._deselection.narrow(lambda item: id(item) in wanted)

    def _under_present_names(
        self, pending: Sequence[tuple[str, Sequence[str]]], tests: list[Test]
    ) -> set[str]:
        """Return the ids of the pending cleanups.

        For one that has been renamed, take the cleanups that its setups have now.
        """
        cleanups = self._link(tests).cleanups()
        of_setup = {setup.id: [cleanup.id for cleanup in own] for setup, own in cleanups.items()}
        known, names = {test.id for test in tests}, set()
        for cleanup, setups in pending:
            if cleanup in known:
                names.add(cleanup)
            else:
                names.update(name for setup in setups for name in of_setup.get(setup, ()))
        return names


def read_stages(config: pytest.Config, entries: Sequence[str], file_collector: FileCollector) -> Stages:
    """Return the stages of `depends_stages`, each a marker or a path. A bad one is a usage error."""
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
        """Yield the stages that match, in order. Of nested paths only the narrowest does."""
        narrowest = next((path for path in containers(file) if path in paths.values()), "")
        for name, path in paths.items():
            if path == narrowest or name in marks:
                yield name

    def of_test(test: Test) -> str:
        return next(stages(test.place.file, {mark.name for mark in test.item.iter_markers()}), "")

    def of_file(name: str) -> list[str]:
        """Return the stages that the tests of an uncollected file or folder may be in, as far as its text
        tells.
        """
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
    """Raise a usage error if a stage's name is no marker that the suite knows."""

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
