"""The files that a run reads and writes, checked before any test runs. Never used on a worker."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..notices import warn
from ..settings import Settings

if TYPE_CHECKING:
    from ..record.model import Entry


class Inputs:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self.earlier: dict[str, Entry] = {}
        self.durations: dict[str, float] = {}
        if settings.resume:
            from ..record.model import merge

            self.earlier = merge(_entries("--depends-resume", settings.resume))
            files = {test.partition("::")[0] for test in self.earlier}
            if files and not any(os.path.exists(config.rootpath / file) for file in files):
                warn(
                    config,
                    f"no test in the resumed records is under the rootdir {config.rootpath}. If that is the"
                    " wrong rootdir, write --depends-resume=FILE with the equals sign.",
                )
        for entry in _entries("--depends-durations", settings.durations):
            if entry.duration is not None:
                # The longest, so that the order of the files does not matter.
                self.durations[entry.id] = max(entry.duration, self.durations.get(entry.id, 0.0))
        if settings.wants_record:
            _check_outputs(settings)

    def brief(self) -> dict[str, Any]:
        """What planning needs from this machine's disk, as JSON data. It holds no handoff value."""
        brief: dict[str, Any] = {"durations": self.durations if self._settings.shard else {}}
        if self.earlier:
            from ..core.verdicts import FAILING, Cause

            brief["earlier"] = {
                test: (
                    entry.verdict,
                    Cause(test, entry.verdict, True, "in an earlier run")
                    if entry.verdict in FAILING
                    else entry.cause,
                    entry.stage,
                    entry.cleaned_up,
                    entry.run,
                    entry.outlives,
                )
                for test, entry in self.earlier.items()
            }
        if self._config.getoption("stepwise", False):
            from ..record.cache import stepwise_failure, stepwise_passed

            brief["stepwise"] = stepwise_passed(self._config)
            if not self._config.getoption("stepwise_reset", False):
                brief["stepwise_failed"] = stepwise_failure(self._config)
        return brief


def _entries(flag: str, paths: Sequence[Path]) -> list[Entry]:
    entries: list[Entry] = []
    for path in paths:
        from ..record.format import RecordError, load

        try:
            record = load(path)
        except RecordError as error:
            raise pytest.UsageError(f"{flag}: cannot use {path}: {error}") from None
        entries += [*record.tests, *record.earlier]
    return entries


def _check_outputs(settings: Settings) -> None:
    from ..record.files import check_writable

    outputs = {"save": settings.save, "graph": settings.graph, "trace": settings.trace, "html": settings.html}
    taken: dict[Path, str] = {}
    for name, path in outputs.items():
        if path is None:
            continue
        if taken.setdefault(path.resolve(), name) != name:
            raise pytest.UsageError(
                f"--depends-{name} and --depends-{taken[path.resolve()]} both name {path}"
            )
        try:
            check_writable(path)
        except OSError as error:
            raise pytest.UsageError(f"--depends-{name}: cannot write {path}: {error.strerror}") from None
