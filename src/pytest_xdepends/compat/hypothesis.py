"""hypothesis, whose `@given` hides the test function."""

from __future__ import annotations

import inspect
import sys
from typing import Any


def inner_test(function: object) -> object:
    return getattr(inspect.getattr_static(function, "hypothesis", None), "inner_test", None)


def allow_our_fixtures(request: Any) -> None:
    """hypothesis refuses function-scoped fixtures, which it cannot reset. Ours need no reset."""
    function = getattr(request.function, "__func__", request.function)
    settings = getattr(function, "_hypothesis_internal_use_settings", None)
    if settings is None:
        return
    from ..internals.pytest import closest_fixture

    for name in inspect.signature(function).parameters.keys() - {"handoff", "lock_slots"}:
        definition = closest_fixture(request.node, name)
        if definition and definition.scope == "function":
            return  # the check is right about that one
    hypothesis = sys.modules["hypothesis"]
    checks = {*settings.suppress_health_check, hypothesis.HealthCheck.function_scoped_fixture}
    function._hypothesis_internal_use_settings = hypothesis.settings(settings, suppress_health_check=checks)
