"""What a run takes from earlier ones: records, rules and the cache.

It is never used on a worker, which may be on another machine.
"""

from __future__ import annotations

from typing import Protocol

import pytest

from ..collect.plan_inputs import KeptInputs, Narrowing, PlanInputs
from ..graph.declarations import Rule
from ..graph.estimates import Durations
from ..graph.plan import Plan
from ..graph.results import ERROR, FAILED
from ..record import cache
from ..record.code import Code, code_at
from ..record.model import Entry, Record, as_earlier
from ..settings import Settings


class EarlierRuns(Protocol):
    """What earlier runs have left for this one, besides their records."""

    def results(self) -> dict[str, Entry]:
        """Return the results that this run may go on from, by test."""

    def plan_inputs(self) -> KeptInputs:
        """Return what planning needs to know of those."""

    def narrowing(self) -> Narrowing | None:
        """Return how the selection is to be changed, if at all."""

    def notes(self, plan: Plan) -> list[str]:
        """Return lines to print after collection."""


class History:
    """What earlier runs have left for this one. Making it raises a UsageError for a file that is no use."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self.settings = settings
        self.notes: list[str] = []
        self._code: Code | None = None
        self._unproven: list[str] = []
        self.rules = self._read_rules()
        self.retried: Record | None = None
        self.resumed: list[Record] = []  # with the retried one
        self.earlier: dict[str, Entry] = {}
        self._narrowing: Narrowing | None = None
        self._given_durations = Durations()
        if settings.retry or settings.resume or settings.durations:
            self._read_records()
        self.kept: EarlierRuns | None = config.hook.pytest_xdepends_earlier_runs(config=config, history=self)
        if self.kept:
            self.earlier = {**self.kept.results(), **self.earlier}

    def code(self) -> Code:
        """Return the fingerprint of the code when the run began. It is taken only if an option needs it."""
        settings = self.settings
        if not (settings.retry or settings.resume or settings.keep or "save" in settings.outputs):
            return Code()
        self._code = self._code or code_at(self._config.rootpath)
        return self._code

    def _read_rules(self) -> list[Rule]:
        """Return the rules in the configuration and in the rules file."""
        settings, config = self.settings, self._config
        path = settings.rules_path if settings.has_rules_file else None
        if not (settings.rules or path):
            return []
        from ..collect import rule_text

        rules = rule_text.from_configuration(settings.rules, config.inipath, config.rootpath)
        if path:
            rules += rule_text.from_file(path, config.rootpath)
        return rules

    def _read_records(self) -> None:
        """Read the records that options name, and keep those that can be trusted."""
        from . import retry

        settings = self.settings
        if settings.retry:
            self.retried = retry.read_retried(self._config, settings, self.code(), self.notes.append)
        if settings.resume:
            self.resumed, self._unproven = retry.read_resumed(
                self._config, settings, self.code(), self.notes.append
            )
        if self.retried:
            self.resumed.append(self.retried)
            self._narrowing = retry.narrowing(self.retried)
        self.earlier = retry.results_of(self.resumed)
        self._given_durations = retry.read_durations(settings.durations)

    def durations(self) -> Durations:
        """Return the cache's durations, with those of the given files over them."""
        cached, given = cache.durations(self._config), self._given_durations
        return Durations({**cached.tests, **given.tests}, {**cached.fixtures, **given.fixtures})

    def plan_inputs(self, mode: str = "") -> PlanInputs:
        """Return all that a process needs from this one's disk in order to plan. `mode` is xdist's."""
        config, kept = self._config, self.kept
        inputs = PlanInputs(
            self.rules,
            earlier={test: as_earlier(entry) for test, entry in self.earlier.items()},
            narrowing=(kept and kept.narrowing()) or self._narrowing,
            kept=kept.plan_inputs() if kept else KeptInputs(),
            unproven=self._unproven if self.settings.stages else (),
            changed=cache.changed(config),
            durations=self._given_durations.tests if self.settings.shard else {},
            mode=mode,
        )
        failed = [test for test, entry in self.earlier.items() if entry.verdict in (FAILED, ERROR)]
        if config.getoption("stepwise", False):
            stopped_at = None if config.getoption("stepwise_reset", False) else cache.stepwise_failure(config)
            inputs = inputs._replace(
                stepwise_passed=cache.stepwise_passed(config), stepwise_failed=stopped_at
            )
            failed.append(str(stopped_at))
        if config.getoption("lf", False) or config.getoption("stepwise", False):
            failed += cache.last_failed(config)
        return inputs._replace(failed_before=failed)
