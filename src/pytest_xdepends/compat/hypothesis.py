"""hypothesis, whose `@given` hides the test function."""

from __future__ import annotations

import inspect


def inner_test(function: object) -> object:
    return getattr(inspect.getattr_static(function, "hypothesis", None), "inner_test", None)
