"""What a run takes from earlier ones and leaves for later ones: records, the rules file and the cache.

It is never used on a worker, which may be on another machine. A suite that declares nothing makes one
too, so it imports only what its settings call for.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..notices import warn
from ..record import KEEPING, OWED
from ..settings import Settings

if TYPE_CHECKING:
    from ..collect.plan_inputs import Narrowing, PlanInputs
    from ..core.declarations import Rule
    from ..core.estimates import Durations
    from ..record.code import Code
    from ..record.model import Entry, Record
    from .kept import Kept


class History:
    """What earlier runs have left for this one. Making it raises a UsageError for a file that is no use."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self.notes: list[str] = []
        self._code: Code | None = None
        self._unproven: list[str] = []
        self.rules = self._read_rules()
        self.retried = self._read_retried()
        self.resumed = self._read_resumed()
        if self.retried:
            self.resumed.append(self.retried)
        self._timed = self._read_durations() if settings.durations else None
        self.earlier: dict[str, Entry] = {}
        self.kept: Kept | None = None
        if self.resumed:
            from ..record.model import merge

            self.earlier = merge(entry for record in self.resumed for entry in record.entries())
        if settings.keep or settings.cleanup or self._has_kept_before():
            self.kept = self._open_kept()
            self.earlier = {**self.kept.results(), **self.earlier}

    def _open_kept(self) -> Kept:
        from .keep import KeepingRun
        from .kept import Kept
        from .kept_cleanups import CleanupRun
        from .kept_store import KeptStore

        config, settings = self._config, self._settings
        store = KeptStore(config)
        store.migrate()
        for keeper in store.keepers():
            keeper.end_orphans()
        if not (settings.keep or settings.cleanup):
            return Kept(config, store)
        store.pending.read()
        for message in store.pending.unreadable.values():
            raise pytest.UsageError(message)
        if settings.cleanup:
            return CleanupRun(config, store, settings.only_cleanups)
        return KeepingRun(config, store, self.code(), [record.run for record in self.resumed], self.earlier)

    def code(self) -> Code:
        """The fingerprint of the code when the run began. It is taken only if an option needs it."""
        from ..record.code import Code, code_at

        settings = self._settings
        if not (settings.retry or settings.resume or settings.keep or "save" in settings.outputs):
            return Code()
        self._code = self._code or code_at(self._config.rootpath)
        return self._code

    def _has_kept_before(self) -> bool:
        cache = getattr(self._config, "cache", None)
        if cache is None or not (cache.get(KEEPING, False) or cache.get(OWED, False)):
            return False
        from ..record.cache import keeping_folder

        try:
            return bool(keeping_folder(self._config))
        except pytest.UsageError:  # which must not stop a run that has not asked for it
            return False

    def _read_rules(self) -> list[Rule]:
        settings, config = self._settings, self._config
        path = settings.rules_path
        if path and not (settings.rules_file or os.path.exists(path)):
            path = None
        if not (settings.rules or path):
            return []
        from .. import rule_text

        rules = rule_text.from_configuration(settings.rules, config.inipath, config.rootpath)
        if path:
            rules += rule_text.from_file(path, config.rootpath)
        return rules

    def _read_retried(self) -> Record | None:
        path, wanted = self._settings.retry, self._settings.shard
        if path is None:
            return None
        if not path.exists():
            self.notes.append(f"xdepends: there is no {path.name} to retry yet, so this is the first attempt")
            return None
        record, *others = _records("--depends-retry", [path]).values()
        if others:
            raise pytest.UsageError(
                f"--depends-retry: {path} has several records; merge them with `xdepends report --save`"
            )
        from . import job_retry

        code, root = self.code(), self._config.rootpath
        why = job_retry.why_stale(record, code, root)
        if job_retry.is_of_another_suite(record, code, root):
            why = "it is from another suite"
        if why:
            self.notes.append(f"xdepends: {path.name} is not trusted, so everything runs: {why}")
            return None
        if fault := job_retry.why_all_again(record):
            self.notes.append(f"xdepends: everything runs again, since in {path.name} {fault}")
        if wanted and record.shard and record.shard[:2] != wanted:
            raise pytest.UsageError(
                f"--depends-retry: {path} is of shard {record.shard.which}/{record.shard.total},"
                f" not {wanted[0]}/{wanted[1]}"
            )
        return record

    def _read_resumed(self) -> list[Record]:
        records = _records("--depends-resume", self._settings.resume)
        if not records:
            return []
        from ..core.text import some
        from ..record.model import merge
        from .job_retry import why_stale

        root = self._config.rootpath
        files = {entry.id.partition("::")[0] for record in records.values() for entry in record.entries()}
        if files and not any(os.path.exists(root / file) for file in files):
            warn(
                self._config,
                f"no test in the resumed records is under the rootdir {root}. If that is the"
                " wrong rootdir, write --depends-resume=FILE with the equals sign.",
            )
        reasons = {path: why_stale(record, self.code(), root) for path, record in records.items()}
        for why in filter(None, dict.fromkeys(reasons.values())):
            names = some([path.name for path in records if reasons[path] == why])
            self.notes.append(f"xdepends: not resuming from {names}: {why}")
        stale = merge(entry for path in records if reasons[path] for entry in records[path].entries())
        self._unproven = [test for test, entry in stale.items() if entry.needs_retry]
        return [record for path, record in records.items() if not reasons[path]]

    def durations(self) -> Durations:
        """The cache's, with those of the given records over them."""
        from ..record import cache

        cached, given = cache.durations(self._config), self._given_durations()
        return cached._replace(
            tests={**cached.tests, **given.tests}, fixtures={**cached.fixtures, **given.fixtures}
        )

    def _given_durations(self) -> Durations:
        from ..core.estimates import Durations

        return self._timed or Durations()

    def _read_durations(self) -> Durations:
        from ..record.decoding import RecordError
        from ..record.durations import load_durations

        try:
            return load_durations(self._settings.durations)
        except RecordError as error:
            raise pytest.UsageError(f"--depends-durations: {error}") from None

    def plan_inputs(self, mode: str = "") -> PlanInputs:
        from ..collect.plan_inputs import PlanInputs
        from ..record import cache

        config = self._config
        plan_inputs = PlanInputs(
            self.rules, narrowing=self._narrowing(), changed=cache.changed(config), mode=mode
        )
        if self.earlier:
            from ..core.results import ERROR, FAILED
            from ..record.model import as_earlier

            earlier = {test: as_earlier(entry) for test, entry in self.earlier.items()}
            failed = [test for test, entry in self.earlier.items() if entry.verdict in (FAILED, ERROR)]
            plan_inputs = plan_inputs._replace(earlier=earlier, failed_before=failed)
        if self._settings.stages:
            plan_inputs = plan_inputs._replace(unproven=self._unproven)
        if self.kept:
            plan_inputs = plan_inputs._replace(kept=self.kept.plan_inputs())
        if self._settings.shard:
            plan_inputs = plan_inputs._replace(durations=self._given_durations().tests)
        if config.getoption("stepwise", False):
            if config.getoption("stepwise_reset", False):
                stopped_at = None
            else:
                stopped_at = cache.stepwise_failure(config)
            plan_inputs = plan_inputs._replace(
                stepwise_passed=cache.stepwise_passed(config), stepwise_failed=stopped_at
            )
        if config.getoption("lf", False) or config.getoption("stepwise", False):
            failed = [
                *plan_inputs.failed_before,
                *cache.last_failed(config),
                str(plan_inputs.stepwise_failed),
            ]
            plan_inputs = plan_inputs._replace(failed_before=failed)
        return plan_inputs

    def _narrowing(self) -> Narrowing | None:
        if self.kept and (narrowing := self.kept.narrowing()):
            return narrowing
        if self.retried is None:
            return None
        from . import job_retry

        return job_retry.narrowing(self.retried)


def _records(flag: str, paths: Sequence[Path]) -> dict[Path, Record]:
    if not paths:
        return {}
    from ..record.decoding import RecordError
    from ..record.format import load_all

    try:
        return load_all(paths)
    except RecordError as error:
        raise pytest.UsageError(f"{flag}: {error}") from None
