"""What a test's reports show of its services: their output is added, and their values are hidden."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..graph.plan import fixture_id, shared_name
from ..internals.pytest import hide_values, requested_names
from ..record.masking import Masker
from ..runtime.messages import Provided
from .fixtures import SharedFixtures
from .watch import added_text, sizes


def add_output(report: pytest.TestReport, source: str, text: str) -> None:
    """Add a service's output to a report.

    The terminal shows a section of a failed report, and JUnit takes "stdout" from that of the teardown.
    """
    if text:
        stream = "stdout" if report.when == "teardown" else "output"
        report.sections.append((f"Captured {stream} of {source}", text))


class ServiceReports:
    """The plugin that knows which services the running test has received. Call `begin` before each."""

    def __init__(self, config: pytest.Config, sharing: SharedFixtures) -> None:
        self._sharing = sharing
        self._received: dict[str, Provided] = {}
        self._sizes: dict[str, int] = {}  # of the logs, when the test began or got the service
        self._seconds = 0.0
        self._outputs: dict[str, str] = {}  # by service; they may have ended by the test's teardown
        self._has_failed = False
        sharing.on_received = self._receive
        sharing.on_failure = self._outputs.__setitem__
        config.pluginmanager.register(self)

    def begin(self, test: int) -> None:
        """Start on a new test, and note how long its services' logs are so far."""
        self._sharing.test = test
        self._seconds = self._sharing.seconds
        self._received = {}
        self._outputs.clear()
        self._has_failed = False
        self._sizes = sizes([log for one in self._sharing.received() for log in one.logs])

    def _receive(self, provided: Provided) -> None:
        self._received[provided.service] = provided
        self._sizes = sizes(provided.logs) | self._sizes

    @property
    def seconds(self) -> float:
        """That the test has spent on setting services up, or on waiting for them."""
        return self._sharing.seconds - self._seconds

    def tokens(self) -> list[str]:
        return [one.token for one in self._received.values() if one.token]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "teardown":
            self._received.update((one.service, one) for one in self._sharing.received(requested_names(item)))
        if report.failed:
            self._has_failed = True
            self._hide_values(report)
        if report.failed or (self._has_failed and call.when == "teardown"):
            for key, provided in self._received.items():
                self._outputs[key] = added_text(provided.logs, self._sizes) or self._outputs.get(key, "")
            for key, text in self._outputs.items():
                add_output(report, fixture_id(key), text)
        return report

    def _hide_values(self, report: pytest.TestReport) -> None:
        """Hide the shared values in a traceback.

        pytest prints the arguments of a test that fails, and a shared value may be a secret.
        """
        if not self._received:
            return
        names = {shared_name(key).partition("[")[0] for key in self._received}
        hide_values(report, names, Masker((), [one.text for one in self._received.values() if one.text]))
