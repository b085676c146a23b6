"""From tests to their uses of state, which graph/shared_state.py turns into ties.

There are five detectors. The first two are cautious, since they see no write:

1. the instances of class and module fixtures, which mostly keep their state out of sight;
2. the module variables that are handed to code which is not followed;
3. the fixtures that the user has called stateful, and the state that other plugins keep;
4. the reads and writes that the interpreter sees;
5. the values that differ in each process, which it sees too.

If the interpreter fails on a test, the names that this test uses are taken as written, out of caution.

pytest-bdd's tests are empty, so their step functions are read in their place.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from ...collect.fixtures import (
    Instance,
    fixture_title,
    instance_of,
    late_definitions,
    local_instances,
    own_wide_fixtures,
)
from ...graph.declarations import Test
from ...graph.shared_state import Reason, Use
from ...graph.text import count
from ...internals.pytest import (
    all_fixture_definitions,
    definitions_of,
    fixture_definitions,
    taken_fixtures,
    visible_fixtures,
)
from ...notices import warn
from .code import SuiteCode, nested, setups

if TYPE_CHECKING:
    from .effects import Effects
    from .interpreter import Interpreter

Uses = Iterator[tuple[int, Use]]  # each with the number of its test
HAS_WARNED = pytest.StashKey[bool]()
Steps = dict[pytest.Item, list[FunctionType]]


class StateFinder:
    """Finds each test's uses of state."""

    def __init__(
        self, config: pytest.Config, items: Sequence[pytest.Item], stateful: Collection[str]
    ) -> None:
        """`items` are all that were collected, and `stateful` has the fixtures that the user calls so."""
        self._config = config
        self._items = items
        self._stateful = stateful
        self._unreadable: dict[str, str] = {}  # the tests whose code cannot be read, each with the error
        self._interpreter: Interpreter | None = None

    @cached_property
    def _code(self) -> SuiteCode:
        definitions = {definition for item in self._items for definition in definitions_of(item)}
        codes = (getattr(definition.func, "__code__", None) for definition in definitions)
        files = {(item.parent or item).path for item in self._items}
        return SuiteCode(self._config.rootpath, files, {code.co_filename for code in codes if code})

    @cached_property
    def _steps(self) -> Steps:
        return {
            item: [layer for step in steps for layer in self._code.layers(step)]
            for item, steps in step_functions(self._items).items()
        }

    def uses(
        self, tests: Sequence[Test], related: Collection[int], settled: Collection[str], *, reads_code: bool
    ) -> Uses:
        """Yield each test's uses of state. `pytest_xdepends_uses` describes the arguments."""
        with_code = {index: test for index, test in enumerate(tests) if not _is_inert(test)}
        files = {tests[index].place.file for index in related}
        for index, test in with_code.items():
            for use in self._fixture_uses(test):
                files.add(test.place.file)
                yield index, use
        files.difference_update(settled)
        if reads_code and any(test.place.file in files for test in with_code.values()):
            yield from self._uses_in_code(tests, with_code, related, files)

    def _uses_in_code(
        self, tests: Sequence[Test], with_code: Mapping[int, Test], related: Collection[int], files: set[str]
    ) -> Uses:
        """Yield the uses that reading the code shows.

        `files` are those with a related test, or with a fixture that counts.
        """
        from .effects import may_pass_on, seen_uses

        # A test of any other file can only join a tie, and only for state that one of these tests writes.
        effects = self._read({index: test for index, test in with_code.items() if test.place.file in files})
        if any(may_pass_on(effects.get(index, ())) for index in related):
            effects |= self._read({index: test for index, test in with_code.items() if index not in effects})
        yield from seen_uses(tests, effects)
        if self._unreadable:
            self._warn_of_unreadable()
            yield from self._uses_by_name({index: tests[index] for index in effects})

    def _warn_of_unreadable(self) -> None:
        """Warn once of the tests whose code could not be read."""
        if HAS_WARNED not in self._config.stash:
            self._config.stash[HAS_WARNED] = True
            test, error = min(self._unreadable.items())
            if len(self._unreadable) > 1:
                test += f" and {count(len(self._unreadable) - 1, 'other test')}"
            warn(self._config, f"cannot read the code of {test} ({error}), so ties go by the names used")

    def _fixture_uses(self, test: Test) -> Iterator[Use]:
        """Yield the uses of a test's class, module and stateful fixtures, whatever it does with them."""
        item = test.item
        late = late_definitions(item, self._steps.get(item, ()))
        for instance in local_instances(item, late):
            title = fixture_title(instance.definition)
            yield Use(instance, Reason(title, self._where(instance, item), is_cautious=True))
        for definition in [*taken_fixtures(item), *late]:
            if definition.argname in self._stateful:
                instance = instance_of(definition, item)
                title = f"stateful {fixture_title(definition)}"
                reason = Reason(title, self._where(instance, item), is_declared=True)
                yield Use(("stateful", instance), reason)

    def _where(self, instance: Instance, item: pytest.Item) -> object:
        code = getattr(instance.definition.func, "__code__", None)
        if code and self._code.is_own(code.co_filename):
            return self._code.location(code)
        return instance.node or item

    def _read(self, tests: Mapping[int, Test]) -> dict[int, Effects]:
        """Return what each test's code reads and writes. One that cannot be read is noted."""
        from .interpreter import Interpreter

        effects: dict[int, Effects] = {}
        for index, test in tests.items():
            if not isinstance(test.item, pytest.Function):
                continue
            self._interpreter = self._interpreter or Interpreter(self._code)
            try:
                effects[index] = self._interpreter.tests.effects(test.item, self._steps.get(test.item, ()))
            except Exception as error:  # such as syntax of a later Python, or an object that bites
                effects[index] = {}
                self._unreadable[test.id] = type(error).__name__
                self._interpreter = None
        return effects

    def _uses_by_name(self, tests: Mapping[int, Test]) -> Uses:
        """Yield cautious uses that tie an unreadable test to the tests that use the same names."""
        from .objects import shared_names

        for index, test in tests.items():
            item = test.item
            functions = [test.function, *setups(item)]
            functions += [one.func for one in definitions_of(item) if one.scope == "function"]
            names = shared_names(self._code, [layer for one in functions for layer in self._code.layers(one)])
            names.update((instance_of(one, item), one.argname) for one in own_wide_fixtures(item))
            if test.place.cls:
                names[id(test.place.cls)] = "self"
            for key, name in names.items():
                reason = Reason(f"the name {name} in code that cannot be read", item, is_cautious=True)
                # An unreadable test may write the name for any other, and may need what any other writes.
                if test.id in self._unreadable:
                    yield index, Use(("name", key), reason)
                    yield index, Use(("needed", key), reason, writes=False)
                else:
                    yield index, Use(("name", key), reason, writes=False)
                    yield index, Use(("needed", key), reason, reads=False)


def _is_inert(test: Test) -> bool:
    """Return whether a test has no fixture and names nothing."""
    function = test.function
    if type(function) is not FunctionType or test.place.cls or fixture_definitions(test.item):
        return False
    code = function.__code__
    return not (code.co_names or code.co_freevars) and len(nested(code)) == 1


def step_functions(items: Sequence[pytest.Item]) -> Steps:
    """Return, for each scenario, the functions that may stand for its steps."""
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
