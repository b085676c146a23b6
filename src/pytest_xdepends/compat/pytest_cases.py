"""pytest-cases. It turns parameters that stand for fixtures into a *union*.

That is a fixture of its own making, whose parameter is the *alternative* that a case has chosen.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any


def chosen_fixtures(params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The unions and arguments of a case, each with the name of the fixture that it stands for."""
    for name, value in params.items():
        if _is_a(value, "ProductParamAlternative"):
            for argument, part in zip(value.argnames, value.argval, strict=True):
                if _is_a(part, "fixture_ref"):
                    yield argument, part.fixture
        elif _is_a(value, "UnionFixtureAlternative"):
            for argument in (name, *getattr(value, "argnames", ())):
                yield argument, value.alternative_name


def as_written(params: Mapping[str, Any]) -> Mapping[str, object]:
    """A case's parameters under the names that the test has given them, with values that can be compared."""
    if "pytest_cases" not in sys.modules:
        return params
    try:
        return _as_written(params)
    except (AttributeError, TypeError, ValueError):  # a release that has changed its insides
        return params


def _as_written(params: Mapping[str, Any]) -> dict[str, object]:
    written = {name: _comparable(value, params) for name, value in params.items()}
    for name, value in params.items():
        if _is_a(value, "ProductParamAlternative"):
            for argument, part in zip(value.argnames, value.argval, strict=True):
                written[argument] = _comparable(part, params)
        elif _is_a(value, "ParamAlternative"):
            written.update(dict.fromkeys(value.argnames, written[name]))
    return written


def _comparable(value: Any, params: Mapping[str, Any]) -> object:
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
    """A case function is known by its id, and one value stands for itself."""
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
