"""What every run does about the things that `--depends-keep` has left: it reminds, and uses none of them.

keep.py and kept_cleanups.py add what runs with `--depends-keep` and `--depends-cleanup` do.
"""

from __future__ import annotations

import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pytest

from ..collect.plan_inputs import KeptInputs, Narrowing
from ..core.plan import Plan
from ..core.results import PASSED
from ..core.text import some
from ..record.added_options import added_options, words_to_restore
from ..record.model import Entry
from .kept_store import KeptStore
from .ledger import Ledger
from .pending import Pending


class Kept:
    def __init__(self, config: pytest.Config, store: KeptStore) -> None:
        self._config = config
        self._store = store

    def results(self) -> dict[str, Entry]:
        """The earlier results that this run may go on from."""
        return {}

    def plan_inputs(self) -> KeptInputs:
        return KeptInputs()

    def narrowing(self) -> Narrowing | None:
        return None

    def notes(self, plan: Plan) -> list[str]:
        """Lines to print after collection."""
        return []

    def begin(self, ledger: Ledger) -> None:
        """Prepare for the first test."""
        with suppress(OSError, pytest.UsageError), self._store.locked():  # for `--depends-keep` to report
            self._forget_results([test.id for test in ledger.plan.tests])

    def _forget_results(self, tests: Sequence[str]) -> None:
        """Make the results of tests that are about to run again stale, with all that was built on them."""
        entries = self._store.results()
        runs = sorted({entry.run for entry in entries.values()})
        if again := entries.keys() & tests:
            entries.update((test, Entry(test, end=time.time(), replaces=runs)) for test in again)
            self._store.save_results(entries)
        for keeper in self._store.keepers():
            if prerequisites := set(keeper.read("order").get("prerequisites", ())).intersection(tests):
                keeper.mark_stale(f"its prerequisite {min(prerequisites)} has a newer result")

    def end(self, ledger: Ledger, *, is_interrupted: bool) -> None:
        """Note the pending cleanups whose work this run may have done, since it had the same values."""
        cleanups = self._store.pending.read()
        results = {entry.id: entry for entry in ledger.results("")[0]} if cleanups else {}
        for pending in cleanups:
            if not all(test in results for test in (pending.cleanup, *pending.setups)):
                continue
            is_same = all(results[setup].handoff == pending.values.get(setup, {}) for setup in pending.setups)
            if (
                is_same
                and results[pending.cleanup].verdict == PASSED
                and pending.fits(added_options(self._config))
            ):
                with suppress(OSError):
                    self._store.pending.write(pending._replace(has_run_since=True))

    def reminders(self) -> Iterator[str]:
        """Lines for the end of the run."""
        by_command = defaultdict(list)
        for pending in self._store.pending.read():
            by_command[self._command_for(pending)].append(pending.cleanup)
        for command, names in by_command.items():
            yield f"xdepends: cleanups are pending: {some(names, 3)}. To run them: {command}"
        for message in self._store.pending.unreadable.values():
            yield f"xdepends: {message}"
        alive = [keeper for keeper in self._store.keepers() if keeper.is_alive()]
        if names := sorted(keeper.name.removeprefix("fixture ") for keeper in alive):
            yield f"xdepends: kept shared fixtures are up; --depends-cleanup tears them down: {some(names)}"

    def _command_for(self, pending: Pending) -> str:
        """The command that runs a cleanup under the options that its setup had."""
        then, now = pending.options or {}, added_options(self._config)
        words = ["pytest", "--depends-cleanup", *words_to_restore(then, now)]
        if not now.keys() >= then.keys():  # a conftest adds some, and only this path loads it
            words.append(pending.cleanup.partition("::")[0])
        if sys.platform == "win32":
            return subprocess.list2cmdline(words)
        return shlex.join(words)
