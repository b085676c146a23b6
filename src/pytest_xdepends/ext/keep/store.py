"""The folder in pytest's cache where `--depends-keep` leaves things for later runs.

kept.json    the results, as a run record            owed/      the pending cleanups, see pending.py
basis.json   the code and options that they are of   keepers/   the kept services, see keeper.py
kept.lock    held while those two are changed        running/   what the runs that are going on use
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from json import dumps, loads  # bound now, because suites mock them
from typing import NamedTuple

import pytest

from ...notices import WaitNotices
from ...processes.waiting import Limit, is_locked, locked, take_lock
from ...record import OWED, cache
from ...record.added_options import AddedOptions
from ...record.code import Code
from ...record.decoding import RecordError, from_json
from ...record.files import write_atomically
from ...record.format import load, save
from ...record.model import Entry, Record
from ...run.retry import Basis
from .keeper import Keeper, all_in, keeping_folder
from .pending import Pending, PendingFiles


class Usage(NamedTuple):
    """What a run that is going on uses, and no other may end."""

    run: str
    process: int
    options: AddedOptions
    services: Sequence[str]  # keys
    cleanups: Sequence[str]  # the tokens of those that would undo the results that it reuses

    def covers(self, pending: Pending) -> bool:
        return pending.run == self.run or pending.token in self.cleanups


class KeptStore:
    """Reads and writes the kept things in pytest's cache."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = keeping_folder(config)
        self._running = self._folder / "running"
        self._own_run = ""
        self.say_waiting = WaitNotices(config)
        self.keepers_folder = self._folder / "keepers"
        self.pending = PendingFiles(self._folder)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self._folder / "kept.lock", self._limit())

    def _limit(self) -> Limit:
        limit = Limit(f"another run, which has locked {self._folder}", self.say_waiting, grace=0)
        limit.process = 0
        return limit

    def keepers(self) -> list[Keeper]:
        return all_in(self.keepers_folder)

    def migrate(self) -> None:
        """Release 0.2.0 kept a list of cleanups in the cache, and their values among the results."""
        if cleanups := [test for test in cache.get_entry(self._config, OWED, list) if isinstance(test, str)]:
            values = {test: entry.handoff for test, entry in self.results().items()}
            for cleanup in cleanups:
                self.pending.write(Pending(cleanup, [], "earlier", values, made=time.time()))
            cache.set_entry(self._config, OWED, [])

    def results(self) -> dict[str, Entry]:
        """Return the kept results, by test. An entry's `end` counts from the epoch."""
        path = self._folder / "kept.json"
        try:
            if path.exists():
                return {entry.id: entry for entry in load(path).earlier}
        except RecordError as error:
            raise pytest.UsageError(
                f"cannot use the kept results in {path}: {error}. Deleting the file forgets them."
            ) from None
        return {}

    def save_results(self, entries: Mapping[str, Entry]) -> None:
        """Replace the kept results with these."""
        path = self._folder / "kept.json"
        if entries:
            record = Record(run="", started="", workers=[], tests=[], joins=[], edges=[])
            save(record._replace(earlier=list(entries.values())), path)
        else:
            path.unlink(missing_ok=True)

    def basis(self) -> Basis | None:
        """Return the code and options that the kept things are of.

        None, for a missing or damaged file, makes them all stale.
        """
        with suppress(OSError, ValueError, TypeError, AttributeError):
            (commit, suite, files), options, resumed, tests = loads(
                (self._folder / "basis.json").read_bytes()
            )
            code = Code(str(commit), str(suite), dict(files))
            return Basis(code, from_json(AddedOptions, options), list(resumed), dict(tests))
        return None

    def save_basis(self, basis: Basis) -> None:
        write_atomically(self._folder / "basis.json", dumps(basis), private=True)

    def announce(self, usage: Usage) -> None:
        """Tell other runs what this one uses, until its process ends."""
        self._own_run = usage.run
        path = self._running / f"{usage.run}.json"
        write_atomically(path, dumps(usage), private=True)
        lock = take_lock(path.with_suffix(".lock"), self._limit())

        def withdraw() -> None:
            lock.release()
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)

        self._config.add_cleanup(withdraw)

    def usages(self) -> list[Usage]:
        """Return what the other runs that are going on use."""
        found = []
        for path in self._running.glob("*.json"):
            if path.stem != self._own_run and is_locked(path.with_suffix(".lock")):
                with suppress(OSError):  # it has just ended
                    run, process, options, services, cleanups = loads(path.read_bytes())
                    found.append(Usage(run, process, from_json(AddedOptions, options), services, cleanups))
        return found
