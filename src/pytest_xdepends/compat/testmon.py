"""pytest-testmon, which notes the code that each test has run, and passes over it until that changes."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import pytest

RECORDER = "TestmonCollect"


class Testmon:
    """The plugin that keeps testmon's notes true.

    testmon sends its notes in batches, with a teardown report, and the last batch when there
    is no next test. A worker cannot know its last test, and a retry drops reports: `in_batches` is false
    for those."""

    def __init__(self, config: pytest.Config, is_blocked: Callable[[], bool], *, in_batches: bool) -> None:
        self._recorder: Any = config.pluginmanager.getplugin(RECORDER)
        self._is_blocked = is_blocked
        self._in_batches = in_batches
        self._blocked: set[str] = set()
        self._config = config

    def install(self) -> None:
        if self._recorder:
            self._config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "setup":
            if self._is_blocked():
                self._blocked.add(item.nodeid)
            else:
                self._blocked.discard(item.nodeid)
            if not self._in_batches:
                self._recorder.testmon.start_testmon(item.nodeid, None)
        report = yield
        # A blocked test has run none of its code, so no change would ever bring it back.
        notes = getattr(report, "nodes_files_lines", None) or {}
        for nodeid in self._blocked.intersection(notes):
            del notes[nodeid]
        return report
