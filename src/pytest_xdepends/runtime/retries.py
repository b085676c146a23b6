"""Tests that retry, where a plain one is a scenario of one step.

Each must count once, so their reports are withheld until the last attempt is known.

The scheduler knows nothing of this. To it a step that fails and has retries left just takes longer:
within that job the steps run again from the first, up to this one. If an earlier step then fails for
good, its result is revised, which is safe because all that waits for a step waits for the last too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest

from ..graph.edges import blocking_cause
from ..graph.plan import Plan, Retry
from ..graph.results import ERROR, FAILED, FAILING, PASSING, Block, Result

REPORTING = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")
INTERACTING = "pytest_exception_interact"  # from which an IDE learns of a failure, and `--pdb` too


class RetryState:
    """The attempts of one scenario, or of one plain test, that may retry."""

    def __init__(self, plan: Plan, retry: Retry) -> None:
        self.steps = retry.tests
        self.retries_left = retry.times
        self.results: dict[int, Result] = {}  # of this attempt
        self.blocks: dict[int, Block | None] = {}  # that the steps were sent with
        self.withheld: list[tuple[int, Callable[[], object]]] = []
        self.is_scenario = retry.is_scenario
        self._plan = plan
        # By step: the failures of its earlier attempts, and the result and reports of the latest of them.
        self._failed_attempts: dict[int, list[str]] = defaultdict(list)
        self._still_failed: dict[int, tuple[Result, list[Callable[[], object]]]] = {}
        self._failed: dict[int, Result] = {}  # by step: its last failed attempt
        self._has_teardown_error = False

    def ended(self, step: int, result: Result) -> Result:
        """Take the result of a step, and return the one that counts.

        Only a pass clears a failure, so a skip brings that back.
        """
        if result.teardown_error:
            self._has_teardown_error = True
        if step in self._still_failed and _says_nothing(result):
            result, calls = self._still_failed[step]
            self.withheld = [(other, call) for other, call in self.withheld if other != step]
            self.withheld += [(step, call) for call in calls]
            self.retries_left = 0
        else:
            if result.verdict in PASSING:
                self._still_failed.pop(step, None)
            if earlier := self._failed_attempts[step]:
                result = result._replace(failed_attempts=[*earlier, *result.failed_attempts])
                if not result.traceback:
                    result = result._replace(
                        traceback=self._failed[step].traceback, output=self._failed[step].output
                    )
        self.results[step] = result
        return result

    @property
    def has_failed(self) -> bool:
        """Whether the latest step has."""
        if not self.results:
            return False
        latest = next(reversed(self.results.values()))
        return latest.verdict in (FAILED, ERROR)

    @property
    def may_start_over(self) -> bool:
        """Whether a retry is left and may be used.

        It may not after a wide fixture's teardown error, which would be lost with this attempt's reports.
        """
        return self.retries_left > 0 and not self._has_teardown_error

    @contextmanager
    def withholding(
        self, session: pytest.Session, step: int, read: Callable[[pytest.TestReport], None]
    ) -> Iterator[None]:
        """Hold back the reports of a step that runs in this block. `read` sees each at once."""

        def withhold(hook: Callable[..., object], **arguments: Any) -> None:
            call: Callable[[], object] = partial(hook, **arguments)
            if "node" not in arguments and (report := arguments.get("report")):
                call = partial(_log_unchanged, report, dict(vars(report)), call)
                read(report)
            self.withheld.append((step, call))

        names = REPORTING if session.config.getoption("usepdb", False) else (*REPORTING, INTERACTING)
        hooks_for = session.gethookproxy
        # pytest and the plugins that rerun tests all report through `item.ihook`, which comes from here.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                session, "gethookproxy", lambda path: _DivertedHooks(hooks_for(path), names, withhold)
            )
            yield

    def start_over(self) -> None:
        """Use up one retry: keep the failures of this attempt, and drop its results and reports."""
        self.retries_left -= 1
        for step, result in self.results.items():
            if result.verdict in (FAILED, ERROR):
                self._failed_attempts[step] = [*result.failed_attempts, result.reason or result.verdict]
                self._failed[step] = result
                self._still_failed[step] = result, [call for own, call in self.withheld if own == step]
        self.results.clear()
        self.withheld.clear()

    def block(self, step: int) -> Block | None:
        """Return why a step must not run in this attempt, if it must not."""
        plan = self._plan
        causes = {}
        for other, _ in plan.edges[step]:
            if other in self.results and (cause := self.results[other].as_cause(plan.label(other))):
                causes[other] = cause
        cause = blocking_cause(plan.edges[step], causes)
        if cause and plan.failed_action != "run":
            return Block(cause, plan.failed_action)
        return self.blocks[step]


def _says_nothing(result: Result) -> bool:
    """Return whether a result is neither a pass nor a failure, nor blocked by one."""
    if result.verdict in PASSING or result.verdict in FAILING or result.teardown_error:
        return False
    return not (result.cause and result.cause.failure)


class _DivertedHooks:
    """Stands in for a node's hooks, and hands the calls of some to a function."""

    def __init__(self, hooks: object, names: Sequence[str], divert: Callable[..., None]) -> None:
        self._hooks = hooks
        self._names = names
        self._divert = divert

    def __getattr__(self, name: str) -> Any:
        hook = getattr(self._hooks, name)
        return partial(self._divert, hook) if name in self._names else hook


def _log_unchanged(
    report: pytest.TestReport, fields: Mapping[str, object], call: Callable[[], object]
) -> None:
    """Log a report as it was when withheld. A plugin that reruns a test may have changed it since."""
    vars(report).update(fields)
    call()
