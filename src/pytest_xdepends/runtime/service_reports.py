"""What a test's reports show of its services: their output is added, and their values are hidden."""

from __future__ import annotations

from collections.abc import Generator
from json import loads  # bound now, because suites mock it

import pytest

from ..core.plan import fixture_id, shared_name
from ..core.secrets import distinctive
from ..internals.pytest import hide_values, requested_names
from .requests import Provided
from .service_setup import added_text, sizes
from .shared_fixtures import SharedFixtures


class ServiceReports:
    """The plugin that knows which services the running test has received. Call `begin` before each."""

    def __init__(self, config: pytest.Config, sharing: SharedFixtures) -> None:
        self._sharing = sharing
        self._received: dict[str, Provided] = {}
        self._sizes: dict[str, int] = {}  # of the logs, when the test began or got the service
        self._seconds = 0.0
        sharing.on_received = self._receive
        config.pluginmanager.register(self)

    def begin(self, test: int) -> None:
        self._sharing.test = test
        self._seconds = self._sharing.seconds
        self._received = {}
        self._sizes = sizes([log for one in self._sharing.received() for log in one.logs])

    def _receive(self, provided: Provided) -> None:
        self._received[provided.service] = provided
        if provided.text is not None:  # of a setup that has failed, all is shown
            self._sizes = sizes(provided.logs) | self._sizes

    @property
    def seconds(self) -> float:
        """That the test has spent on setting services up, or on waiting for them."""
        return self._sharing.seconds - self._seconds

    def tokens(self) -> list[str]:
        return [one.token for one in self._received.values() if one.token]

    def secrets(self) -> list[str]:
        return [distinctive(one.text) for one in self._received.values() if one.text]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "teardown":
            self._received.update((one.service, one) for one in self._sharing.received(requested_names(item)))
        if report.failed and self._received:
            self._hide_values(report)
            for key, provided in self._received.items():
                if text := added_text(provided.logs, self._sizes):
                    report.sections.append((f"Captured output of {fixture_id(key)}", text))
        return report

    def _hide_values(self, report: pytest.TestReport) -> None:
        """pytest prints the arguments of a test that fails, and a shared value may be a secret."""
        names = {shared_name(key).partition("[")[0] for key in self._received}
        texts = [one.text for one in self._received.values() if one.text and distinctive(one.text) != "[]"]
        values = {repr(loads(text))[:20] for text in texts}
        hide_values(report, names, lambda shown: shown[:20] in values)
