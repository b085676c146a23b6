"""What `--depends-keep` remembers: the tests that passed, the values of all that started, and the
cleanups that are owed. The results are a run record in pytest's cache folder."""

from __future__ import annotations

import time
from collections.abc import Sequence

import pytest

from ..core.results import NOT_RUN, PASSED, PASSING
from ..record import cache
from ..record.checks import RecordError
from ..record.format import load, save
from ..record.model import Entry, Record
from .ledger import Ledger

UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


class Kept:
    """In the kept entries, `end` is the time since the epoch."""

    def __init__(self, config: pytest.Config) -> None:
        if not hasattr(config, "cache"):
            raise pytest.UsageError(
                "--depends-keep and --depends-cleanup need pytest's cache, which is switched off"
            )
        self._config = config
        self._path = config.cache.mkdir("xdepends") / "kept.json"
        self.owed = cache.owed_cleanups(config)
        try:
            if self._path.exists():
                self.entries = {entry.id: entry for entry in load(self._path).earlier}
            else:
                self.entries = {}
        except RecordError as error:
            raise pytest.UsageError(
                f"cannot use the kept results in {self._path}: {error}. --cache-clear forgets them."
            ) from None

    def ages(self) -> dict[str, str]:
        passes = sorted(
            (entry for entry in self.entries.values() if entry.verdict == PASSED), key=lambda entry: entry.end
        )
        return {entry.id: _age(time.time() - entry.end) for entry in passes}

    def keep(self, ledger: Ledger, results: Sequence[Entry]) -> list[str]:
        """Take in a run with `--depends-keep`. Returns the setups that it has run over an owed cleanup."""
        doubled = [
            results[setup].id
            for cleanup, setups in ledger.plan.owed
            for setup in setups
            if cleanup in self.owed
            and results[setup].id in self.entries
            and results[setup].duration is not None
        ]
        for entry in results:
            if entry.duration is not None:
                # What did not pass is to run again, but its cleanup may need its values.
                verdict = PASSED if entry.verdict in PASSING else NOT_RUN
                self.entries[entry.id] = Entry(
                    entry.id, verdict, end=time.time(), handoff=entry.handoff, run=entry.run
                )
        started = [
            cleanup
            for cleanup, setups in ledger.plan.owed
            if any(results[setup].duration is not None for setup in setups)
        ]
        self._save(list(self.entries.values()), {*self.owed, *started})
        return list(dict.fromkeys(doubled))

    def forget(self, results: Sequence[Entry]) -> None:
        """Take in a run with `--depends-cleanup`. A cleanup that did not get to run is still owed."""
        owed = {entry.id for entry in results if entry.verdict == NOT_RUN}.intersection(self.owed)
        entries = []
        if owed:
            entries = [entry._replace(verdict=NOT_RUN) for entry in self.entries.values()]
        self._save(entries, owed)

    def _save(self, entries: list[Entry], owed: set[str]) -> None:
        self.owed = sorted(owed)
        cache.set_owed_cleanups(self._config, owed)
        if entries:
            save(
                Record(run="", started="", workers=[], tests=[], joins=[], edges=[], earlier=entries),
                self._path,
            )
        else:
            self._path.unlink(missing_ok=True)


def _age(seconds: float) -> str:
    size, unit = next((one for one in UNITS if seconds >= 2 * one[0]), UNITS[-1])
    return f"{max(0, int(seconds // size))} {unit}"
