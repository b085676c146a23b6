"""pytest-cases. It turns parameters that stand for fixtures into a *union*.

That is a fixture of its own making, whose parameter is the *alternative* that a case has chosen.

pytest-lazy-fixture and pytest-lazy-fixtures, whose parameters stand for fixtures.

pytest-steps, which makes a case of each step of a test. The steps share a generator or a holder.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...graph.declarations import Test
from ...graph.pairing import Keys
from ...graph.shared_state import Reason, Use

KINDS = ("LazyFixture", "LazyFixtureWrapper", "LazyFixtureCallableWrapper")
MOST_PARTS = 100  # of one parameter
STEP_PARAMETERS = ("________step_name_", "test_step")


def pytest_xdepends_fixture_aliases(params: Mapping[str, Any]) -> list[tuple[str, str]]:
    lazy = [(name, fixture) for name, value in params.items() for fixture in lazy_names(value)]
    return [*lazy, *chosen_fixtures(params)]


def chosen_fixtures(params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the unions and arguments of a case, each with the name of the fixture that it stands for."""
    for name, value in params.items():
        if _is_a(value, "ProductParamAlternative"):
            for argument, part in zip(value.argnames, value.argval, strict=True):
                if _is_a(part, "fixture_ref"):
                    yield argument, part.fixture
        elif _is_a(value, "UnionFixtureAlternative"):
            for argument in (name, *getattr(value, "argnames", ())):
                yield argument, value.alternative_name


def pytest_xdepends_parameters(params: Mapping[str, Any]) -> Mapping[str, object]:
    """Return a case's parameters under the test's own names, as comparable values."""
    if "pytest_cases" not in sys.modules:
        return params
    try:
        return _as_written(params)
    except (AttributeError, TypeError, ValueError):  # a release that has changed its insides
        return params


def _as_written(params: Mapping[str, Any]) -> dict[str, object]:
    """Return the parameters of a case, with those that pytest-cases has wrapped unwrapped."""
    written = {name: _comparable(value, params) for name, value in params.items()}
    for name, value in params.items():
        if _is_a(value, "ProductParamAlternative"):
            for argument, part in zip(value.argnames, value.argval, strict=True):
                written[argument] = _comparable(part, params)
        elif _is_a(value, "ParamAlternative"):
            written.update(dict.fromkeys(value.argnames, written[name]))
    return written


def _comparable(value: Any, params: Mapping[str, Any]) -> object:
    """Return a value that is equal for two of pytest-cases' parameters that mean the same."""
    if _is_a(value, "MultiParamAlternative"):
        return _comparable(params.get(value.alternative_name), params)
    if _is_a(value, "FixtureParamAlternative"):
        return _comparable(value.argval, params)
    if _is_a(value, "SingleParamAlternative"):
        return _plain(value.argval)
    if _is_a(value, "UnionFixtureAlternative"):
        return value.alternative_name, _plain([params.get(value.alternative_name)])
    if _is_a(value, "fixture_ref"):
        return value._id or value.fixture, _plain([params.get(value.fixture)])
    return _plain([value])


def _plain(values: Any) -> object:
    """Return parameter values in a form that can be compared.

    A case function is known by its id, and one value stands for itself.
    """
    found: list[object] = []
    for value in values:
        if _is_a(value, "_LazyTupleItem"):
            value = value.host
        if _is_a(value, "CombinedFixtureParamValue"):
            found.append(_plain(value.argvalues))
        elif _is_a(value, "Lazy"):
            found.append(value.get_id())
        elif _is_a(value, "_Used"):
            found.append(None)
        else:
            found.append(value)
    return found[0] if len(found) == 1 else tuple(found)


def _is_a(value: object, name: str) -> bool:
    return any(
        one.__name__ == name and one.__module__.startswith("pytest_cases") for one in type(value).__mro__
    )


def lazy_names(parameter: object) -> list[str]:
    """Return the fixtures that a parameter stands for, holds or is made from.

    `lf("user.name")` is a part of `user`.
    """
    names, todo = [], [parameter]
    for part in todo:
        inner: list[object] = []
        if type(part).__name__ in KINDS:
            fields = vars(part)
            if isinstance(fields.get("name"), str) and not fields.get("_func"):
                names.append(fields["name"].partition(".")[0])
            inner = [*fields.get("args", ()), *fields.get("kwargs", {}).values()]
        elif type(part) is dict:
            inner = list(part.values())
        elif type(part) is list or type(part) is tuple or type(part) is set:
            inner = list(part)
        todo += inner[: MOST_PARTS - len(todo)]
    return names


def pytest_xdepends_uses(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    return _uses_of_steps(tests)


def _uses_of_steps(tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
    """Yield uses that tie the cases which pytest-steps has made of one test."""
    if "pytest_steps" not in sys.modules:
        return
    keys = Keys()
    for index, test in enumerate(tests):
        if test.params and any(name in test.params for name in STEP_PARAMETERS):
            others = keys.of(test, sorted(set(test.params).difference(STEP_PARAMETERS)))
            reason = Reason("the steps of one test", test.item)
            yield index, Use((test.bare, others), reason, always_ties=True)
