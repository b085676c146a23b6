"""Narrowing pytest's selection: to a stage, to what a retry has left, or to the pending cleanups."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence

import pytest

from ..core.declarations import Test
from ..core.linking.linker import Linker
from ..core.planning.stages import Stages
from .deselection import Deselection
from .extra_files import FileCollector
from .plan_inputs import Narrowing


class Narrower:
    def __init__(
        self, file_collector: FileCollector, deselection: Deselection, link: Callable[[list[Test]], Linker]
    ) -> None:
        self.passed_over: set[str] = set()  # by a retry; they belong to the job all the same
        self.selected_stages: list[str] = []
        self._file_collector = file_collector
        self._deselection = deselection
        self._link = link

    def load_files(self, narrowing: Narrowing, unproven: Collection[str]) -> None:
        """What a record names may lie outside the selection."""
        names = [*narrowing.added, *narrowing.awaited, *unproven]
        for cleanup, setups in narrowing.pending or ():
            names += [cleanup, *setups]
        for file in sorted({name.partition("::")[0] for name in names}):
            self._file_collector.load(file)

    def load_cleanups(self) -> None:
        """Collect the other files of the suite that may hold a cleanup of a selected test, as their text
        tells."""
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
        """Tests in no stage go with the first. Cleanups are left out, and then pulled in by their setups."""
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
        tests = self._known_tests()
        if narrowing.pending is None:
            self.passed_over = set(narrowing.left_out)
            self._keep(test for test in tests if test.id not in self.passed_over)
        else:
            self._deselection.selected = list(self._file_collector.items)
            names = self._under_present_names(narrowing.pending, tests)
            self._keep(test for test in tests if test.id in names)

    def gone(self, awaited: Collection[str], tests: Sequence[Test]) -> list[str]:
        """The awaited tests that are not collected this time, and the awaited files that are not broken."""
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
        """A pending cleanup that is not there has been renamed, so its setups' cleanups stand for it."""
        cleanups = self._link(tests).cleanups()
        of_setup = {setup.id: [cleanup.id for cleanup in own] for setup, own in cleanups.items()}
        known, names = {test.id for test in tests}, set()
        for cleanup, setups in pending:
            if cleanup in known:
                names.add(cleanup)
            else:
                names.update(name for setup in setups for name in of_setup.get(setup, ()))
        return names
