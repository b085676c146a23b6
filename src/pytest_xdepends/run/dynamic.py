"""pytest-dependency's run-time `depends()`, answered from our verdicts since its own hooks are off."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace

import pytest

from ..collect.suite import Suite
from ..core.graph import ON, reach
from ..core.references import Resolver
from ..core.verdicts import PASSED, PASSING


def answer_dynamic_dependencies(
    config: pytest.Config,
    suite: Suite,
    verdicts: Mapping[int, str],
    current: Callable[[], int | None],
    *,
    parallel: bool,
) -> None:
    manager = getattr(sys.modules.get("pytest_dependency"), "DependencyManager", None)
    if manager is None:
        return
    resolver = Resolver(suite.linker.catalog, loading=False)
    numbers = {test: number for number, test in enumerate(suite.tests)}

    def verdict(asker: int, other: int | None) -> str | None:
        """What a serial run would know of the other test by now."""
        __tracebackhide__ = True
        if other is None or other >= asker:
            return None
        if not parallel or (
            suite.tests[other].place.file == suite.tests[asker].place.file and other in verdicts
        ):
            return verdicts.get(other)
        needs = reach([asker], lambda node: [up for up, kind in suite.plan.edges[node] if kind == ON])
        if other in needs and suite.plan.failed_action != "run":
            return PASSED
        pytest.fail(
            f"pytest_dependency.depends() names {suite.tests[other].id}, which may run on another worker or"
            f" later. Declare it instead: @pytest.mark.depends(on={suite.tests[other].id!r})",
            pytrace=False,
        )

    def check(scope: str, names: Iterable[str]) -> None:
        __tracebackhide__ = True
        asker = current()
        assert asker is not None
        for name in [names] if isinstance(names, str) else names:
            found = resolver.resolve(name, suite.tests[asker].place, scope)
            known = [verdict(asker, numbers.get(test)) for test in found] or [None]
            unknown = None in known and not config.getoption("ignore_unknown_dependency")
            if unknown or any(one and one not in PASSING for one in known):
                pytest.skip(f"{suite.tests[asker].id} depends on {name}")

    def get_manager(item: object, scope: str) -> SimpleNamespace:
        return SimpleNamespace(checkDepend=lambda names, item: check(scope, names))

    patch = pytest.MonkeyPatch()
    patch.setattr(manager, "getManager", staticmethod(get_manager))
    config.add_cleanup(patch.undo)
