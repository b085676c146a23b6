"""pytest-bdd, whose tests are empty: the code is in step functions, which it looks up as a test runs."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import pytest

from ..internals.pytest import all_fixture_definitions, visible_fixtures

Steps = dict[pytest.Item, list[FunctionType]]


def step_functions(items: Sequence[pytest.Item]) -> Steps:
    """For each scenario, the functions that may stand for its steps."""
    scenarios = getattr(sys.modules.get("pytest_bdd.scenario"), "scenario_wrapper_template_registry", None)
    contexts = getattr(sys.modules.get("pytest_bdd.steps"), "step_function_context_registry", None)
    if not (items and scenarios and contexts):
        return {}
    scenarios, contexts = dict(scenarios), dict(contexts)
    definitions = [one for one in all_fixture_definitions(items[0].session) if one.func in contexts]
    matches: dict[tuple[str, str], list[Any]] = {}
    found: Steps = defaultdict(list)
    for item in items:
        if not isinstance(item, pytest.Function) or item.obj not in scenarios:
            continue
        example: object = {}
        if hasattr(item, "callspec"):
            example = item.callspec.params.get("_pytest_bdd_example", {})
        for step in scenarios[item.obj].render(example).steps:
            key = (step.type, step.name)
            if key not in matches:
                matches[key] = [one for one in definitions if _fits(contexts[one.func], step)]
            for definition in matches[key]:
                if definition in visible_fixtures(item, definition.argname):
                    found[item].append(contexts[definition.func].step_func)
    return dict(found)


def _fits(context: Any, step: Any) -> bool:
    try:
        return context.type in (None, step.type) and bool(context.parser.is_matching(step.name))
    except Exception:  # the suite's own parser, whose error belongs to the test
        return False
