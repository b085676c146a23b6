"""pytest-dependency's run-time `depends()`, answered from our verdicts since its own hooks are off."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import NoReturn

import pytest

from ...graph.declarations import Dialect, Test
from ...graph.edges import REQUIRES, reach
from ...graph.references import Resolver
from ...graph.results import FAILING, PASSED, PASSING
from ...graph.selection import Selection
from ...runtime.runner import Runner


class DynamicDependencies:
    """Answers pytest-dependency's `depends()` while a test runs."""

    def __init__(
        self,
        runner: Runner,
        tests: Sequence[Test],
        selection: Selection,
        dialect_for: Callable[[str], Dialect],
    ) -> None:
        of_item = {id(test.item): test for test in tests}
        self._runner = runner
        self._dialect_for = dialect_for
        self._plan = runner.plan
        self._tests = [of_item[id(item)] for item in runner.items]
        self._selection = selection
        self._resolver = Resolver(selection.linker.catalog, loading=False)

    def install(self, config: pytest.Config) -> None:
        """Take the place of its `DependencyManager` for this run."""
        if manager := getattr(sys.modules.get("pytest_dependency"), "DependencyManager", None):

            def get_manager(item: object, scope: str) -> SimpleNamespace:
                return SimpleNamespace(checkDepend=partial(self._check, scope))

            patch = pytest.MonkeyPatch()
            patch.setattr(manager, "getManager", staticmethod(get_manager))
            config.add_cleanup(patch.undo)

    @cached_property
    def _numbers(self) -> dict[Test, int]:
        return {test: number for number, test in enumerate(self._tests)}

    def _check(self, scope: str, names: Iterable[str], node: pytest.Item) -> None:
        """Skip the running test unless all the named tests have passed."""
        __tracebackhide__ = True
        asker = self._runner.test
        assert asker is not None
        test = self._tests[asker]
        if isinstance(names, str):
            names = [names]
        for name in names:
            found = self._resolver.resolve(name, test.place, self._dialect_for(scope))
            known = [self._verdict(asker, other) for other in found] or [self._recorded(name)]
            unknown = None in known and not node.config.getoption("ignore_unknown_dependency")
            if unknown or any(verdict and verdict not in PASSING for verdict in known):
                pytest.skip(f"{test.id} depends on {name}")

    def _verdict(self, asker: int, test: Test) -> str | None:
        """Return what one plain serial run would know of the test by now."""
        plan, other = self._plan, self._numbers.get(test)
        if other is None:
            recorded = self._recorded(test.id)
            in_other_shard = test in self._selection.run
            if in_other_shard and not recorded:
                return _refuse(test.id, "is in another shard")
            return recorded
        if other >= asker:
            moved = plan.strict_batches or plan.tests[other].stage != plan.tests[asker].stage
            if not moved:
                return None
            return _refuse(test.id, "is in a later batch or stage")
        same_file = test.place.file == self._tests[asker].place.file
        if not self._runner.is_worker or (same_file and other in self._runner.verdicts):
            return self._runner.verdicts.get(other)
        needs = reach([asker], lambda node: [up for up, kind in plan.edges[node] if kind in REQUIRES])
        is_sure = other in needs and plan.failed_action != "run"
        if is_sure:
            return PASSED
        return _refuse(test.id, "may run on another worker, or later")

    def _recorded(self, test_id: str) -> str | None:
        earlier = self._selection.earlier.get(test_id)
        if earlier and earlier.verdict in FAILING:
            _refuse(test_id, "failed in an earlier run")  # a skip would let this job exit 0
        return earlier.verdict if earlier else None


def _refuse(test_id: str, why: str) -> NoReturn:
    """Fail the running test, and say how to declare its dependency instead."""
    pytest.fail(
        f"pytest_dependency.depends() names {test_id}, which {why}."
        f" Declare it instead: @pytest.mark.depends(on={test_id!r})",
        pytrace=False,
    )
