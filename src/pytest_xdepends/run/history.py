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
    from ..record.model import Entry, Record
    from .job_retry import Origin
    from .keep import Kept


class History:
    """What earlier runs have left for this one. Making it raises a UsageError for a file that is no use."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self.notes: list[str] = []
        self._origin: Origin | None = None
        self.rules = self._read_rules()
        self.retried = self._read_retried()
        self.resumed = _records("--depends-resume", settings.resume)
        if self.retried:
            self.resumed.append(self.retried)
        self._timed = _records("--depends-durations", settings.durations)
        self.earlier: dict[str, Entry] = {}
        self.kept: Kept | None = None
        if self.resumed:
            self._resume()
        if settings.keep or settings.cleanup or self._has_kept_before():
            from .keep import Kept

            self.kept = Kept(config, settings)
            self.earlier = {**self.kept.entries, **self.earlier}

    def origin(self) -> Origin:
        from .job_retry import Origin, origin_of

        if not (self._settings.retry or "save" in self._settings.outputs):
            return Origin("", "")
        self._origin = self._origin or origin_of(self._config.rootpath)
        return self._origin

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
        record, *others = _records("--depends-retry", [path])
        if others:
            raise pytest.UsageError(
                f"--depends-retry: {path} has several records; merge them with `xdepends report --save`"
            )
        from . import job_retry

        if why := job_retry.why_untrusted(record, self.origin(), self._config.rootpath):
            self.notes.append(f"xdepends: {path.name} is not trusted, so everything runs: {why}")
            return None
        if why := job_retry.why_all_again(record):
            self.notes.append(f"xdepends: everything runs again, since in {path.name} {why}")
        if wanted and record.shard and record.shard[:2] != wanted:
            raise pytest.UsageError(
                f"--depends-retry: {path} is of shard {record.shard.which}/{record.shard.total},"
                f" not {wanted[0]}/{wanted[1]}"
            )
        return record

    def _resume(self) -> None:
        from ..record.model import merge

        root = self._config.rootpath
        self.earlier = merge(entry for record in self.resumed for entry in record.entries())
        files = {test.partition("::")[0] for test in self.earlier}
        if files and not any(os.path.exists(root / file) for file in files):
            warn(
                self._config,
                f"no test in the resumed records is under the rootdir {root}. If that is the"
                " wrong rootdir, write --depends-resume=FILE with the equals sign.",
            )

    def durations(self) -> Durations:
        """The cache's, with those of the given records over them."""
        from ..record import cache

        cached, given = cache.durations(self._config), self._given_durations()
        return cached._replace(
            tests={**cached.tests, **given.tests}, fixtures={**cached.fixtures, **given.fixtures}
        )

    def _given_durations(self) -> Durations:
        from .learning import measured

        return measured(entry for record in self._timed for entry in (*record.entries(), *record.fixtures))

    def plan_inputs(self, mode: str = "") -> PlanInputs:
        from ..collect.plan_inputs import PlanInputs

        config = self._config
        plan_inputs = PlanInputs(self.rules, narrowing=self._narrowing(), mode=mode)
        if self.earlier:
            from ..record.model import as_earlier

            earlier = {test: as_earlier(entry) for test, entry in self.earlier.items()}
            plan_inputs = plan_inputs._replace(earlier=earlier)
        if self.kept:
            plan_inputs = plan_inputs._replace(ages=self.kept.ages(), standing=self.kept.standing())
        if self._settings.shard:
            plan_inputs = plan_inputs._replace(durations=self._given_durations().tests)
        if config.getoption("stepwise", False):
            from ..record import cache

            if config.getoption("stepwise_reset", False):
                failed = None
            else:
                failed = cache.stepwise_failure(config)
            plan_inputs = plan_inputs._replace(
                stepwise_passed=cache.stepwise_passed(config), stepwise_failed=failed
            )
        return plan_inputs

    def _narrowing(self) -> Narrowing | None:
        if self.kept and self._settings.cleanup:
            return self.kept.narrowing()
        if self.retried is None:
            return None
        from .job_retry import narrowing

        return narrowing(self.retried)


def _records(flag: str, paths: Sequence[Path]) -> list[Record]:
    if not paths:
        return []
    from ..record.checks import RecordError
    from ..record.format import load_all

    try:
        return list(load_all(paths).values())
    except RecordError as error:
        raise pytest.UsageError(f"{flag}: {error}") from None
