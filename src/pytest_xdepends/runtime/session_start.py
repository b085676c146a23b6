"""Setting up the autouse session fixtures on a worker that has to wait for its first test.

Under stock xdist every worker sets them up at the start of the run, and suites rely on that. One that
empties an output folder would otherwise do so after other workers have written to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import pytest

from ..collect.own_fixtures import OWN
from ..collect.services import arguments_of
from ..core.graph import reach
from ..internals.pytest import autouse_names, closest_fixture, request_outside_test, visible_fixtures
from ..shared import recipe_of
from .errors import FAILURES


def set_up_autouse_fixtures(items: Sequence[pytest.Item]) -> None:
    """Those that every test has. pytest keeps an error for the first test, which reports it."""
    samples = list({item.parent: item for item in items}.values())
    if not all(isinstance(item, pytest.Function) for item in samples):
        return
    first = samples[0]
    for name in autouse_names(first):
        definition = visible_fixtures(first, name)[-1]
        if definition.scope != "session":
            continue
        is_seen_by_all = all(closest_fixture(item, name) is definition for item in samples)
        if is_seen_by_all and _is_the_same_for_all(definition, first):
            with suppress(*FAILURES):
                request_outside_test(first, definition, as_argument=True).getfixturevalue(name)


def _is_the_same_for_all(definition: pytest.FixtureDef[object], item: pytest.Item) -> bool:
    params = getattr(getattr(item, "callspec", None), "params", {})
    for one in reach([definition], lambda one: arguments_of(one, item)):
        is_parametrized = one.params or one.argname in params
        if is_parametrized or one.argname in OWN or recipe_of(one):
            return False
    return True
