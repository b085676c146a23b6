"""The plugin behind `--depends-explain`, `--depends-check` and `--depends-discover`.

They run pytest from outside, in *trials*.

    command.py     reads the options, and explains failures or starts a discovery
    discovery.py   tries a suite in the ways that a parallel run could break it; a check does the same
    causes.py      finds the cause of one failure
    fixes.py       words the rules for a cause, and saves them
    suite.py       knows what the planner makes of the suite under some rules
    trials.py      runs trials, and keeps the log of what they have shown
    processes.py   starts or forks the processes of one trial
    probe.py       runs in those processes, with file_watch.py
"""

from __future__ import annotations

from time import time
from typing import Any

import pytest

from ...internals import check_names
from ...record import LAST_FAILED_RUN


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    commands = ("depends_discover", "depends_check", "depends_explain")
    if not any(map(config.getoption, commands)) or config.option.help:
        return None
    check_names(config=config)
    from .command import run_command

    return run_command(config)


def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config.pluginmanager.has_plugin("dsession"):
        session.config.pluginmanager.register(FailedRunNotes())


class FailedRunNotes:
    """The plugin that leaves what ran before and beside each failure of a parallel run, to explain it
    later."""

    def __init__(self) -> None:
        self._spans: dict[str, list[Any]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if worker := getattr(report, "node", None):
            start = report.start or time()  # the report of a crash has no times
            span = self._spans.setdefault(report.nodeid, [worker.gateway.id, start, start, False])
            span[2:] = max(span[2], report.stop), span[3] or report.failed

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if any(failed for *_, failed in self._spans.values()):
            from ...record.cache import set_entry

            set_entry(session.config, LAST_FAILED_RUN, self._spans)
