"""Steps that retry. Each must count once, so their reports are withheld until the last attempt is known.

The scheduler knows nothing of this. To it a step that fails and has retries left just takes longer:
within that job the steps run again from the first, up to this one. If an earlier step then fails for
good, its result is revised, which is safe because all that waits for a step waits for the last too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from ..core.edges import blocking_cause
from ..core.plan import Plan, Retry
from ..core.results import ERROR, FAILED, Block, Result
from ..internals.pytest import calls_diverted

REPORTING = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")


class Scenario:
    def __init__(self, plan: Plan, retry: Retry) -> None:
        self.steps = retry.tests
        self.retries_left = retry.times
        self.results: dict[int, Result] = {}  # of this attempt
        self.blocks: dict[int, Block | None] = {}  # that the steps were sent with
        self.withheld: list[tuple[int, Callable[[], object]]] = []
        self._plan = plan
        self._has_teardown_error = False

    def ended(self, step: int, result: Result) -> None:
        self.results[step] = result
        self._has_teardown_error |= result.teardown_error

    @property
    def has_failed(self) -> bool:
        return bool(self.results) and self.results[next(reversed(self.results))].verdict in (FAILED, ERROR)

    @property
    def may_start_over(self) -> bool:
        """That would drop this attempt's reports, and a wide fixture's teardown error must not be lost."""
        return self.retries_left > 0 and not self._has_teardown_error

    @contextmanager
    def withholding(
        self, config: pytest.Config, step: int, read: Callable[[pytest.TestReport], None]
    ) -> Iterator[None]:
        def withhold(arguments: Mapping[str, Any], call: Callable[[], object]) -> None:
            if report := arguments.get("report"):
                call = partial(_as_it_was, report, dict(vars(report)), call)
                read(report)
            self.withheld.append((step, call))

        with calls_diverted(config, REPORTING, withhold):
            yield

    def start_over(self) -> None:
        self.retries_left -= 1
        self.results.clear()
        self.withheld.clear()

    def block(self, step: int) -> Block | None:
        """Whether a step must not run in this attempt."""
        plan = self._plan
        causes = {
            other: cause
            for other, _ in plan.edges[step]
            if other in self.results and (cause := self.results[other].as_cause(plan.label(other)))
        }
        cause = blocking_cause(plan.edges[step], causes)
        if cause and plan.failed_action != "run":
            return Block(cause, plan.failed_action)
        return self.blocks[step]


def _as_it_was(report: pytest.TestReport, fields: Mapping[str, object], call: Callable[[], object]) -> None:
    """Log a report as it was when withheld. A plugin that reruns a test may have changed it since."""
    vars(report).update(fields)
    call()
