"""From tests to their uses of state, which core/planning/shared_state.py turns into ties.

There are five detectors. The first two are cautious, since they see no write:

1. the instances of class and module fixtures, which mostly keep their state out of sight;
2. the module variables that are handed to code which is not followed;
3. the fixtures that the user has called stateful, and the state that other plugins keep;
4. the reads and writes that the interpreter sees;
5. the values that differ in each process, which it sees too.

If the interpreter fails on a test, the names that this test uses are taken as written, out of caution.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from types import FunctionType
from typing import TYPE_CHECKING

import pytest

from ..compat import combined, pytest_bdd
from ..core.declarations import Test
from ..core.planning.bonds import Reason
from ..core.planning.shared_state import Use
from ..internals.pytest import definitions_of, fixture_definitions, taken_fixtures
from .code import SuiteCode, nested
from .fixtures import (
    Instance,
    fixture_title,
    instance_of,
    late_definitions,
    local_instances,
    own_wide_fixtures,
    setups,
)

if TYPE_CHECKING:
    from .effects import Effects
    from .interpreter import Interpreter

Uses = Iterator[tuple[int, Use]]  # each with the number of its test


class StateFinder:
    def __init__(
        self,
        config: pytest.Config,
        items: Sequence[pytest.Item],
        stateful: Collection[str],
        unreadable: dict[str, str],
    ) -> None:
        """`items` are all that were collected, and `stateful` has the fixtures that the user calls so.

        `unreadable` gets the id of each test that cannot be read, with the error.
        """
        self._config = config
        self._items = items
        self._stateful = stateful
        self._unreadable = unreadable
        self._interpreter: Interpreter | None = None

    @cached_property
    def _code(self) -> SuiteCode:
        definitions = {definition for item in self._items for definition in definitions_of(item)}
        codes = (getattr(definition.func, "__code__", None) for definition in definitions)
        files = {(item.parent or item).path for item in self._items}
        return SuiteCode(self._config.rootpath, files, {code.co_filename for code in codes if code})

    @cached_property
    def _steps(self) -> pytest_bdd.Steps:
        return {
            item: [layer for step in steps for layer in self._code.layers(step)]
            for item, steps in pytest_bdd.step_functions(self._items).items()
        }

    def __call__(self, tests: Sequence[Test], related: Collection[int], settled: Collection[str]) -> Uses:
        """`related` are the tests that have an edge or a declared tie. The `settled` files need no
        reading."""
        yield from combined.find_uses(tests)
        with_code = {index: test for index, test in enumerate(tests) if not _is_inert(test)}
        files = {tests[index].place.file for index in related}
        for index, test in with_code.items():
            for use in self._fixture_uses(test):
                files.add(test.place.file)
                yield index, use
        files.difference_update(settled)
        if any(test.place.file in files for test in with_code.values()):
            yield from self._uses_in_code(tests, with_code, related, files)

    def _uses_in_code(
        self, tests: Sequence[Test], with_code: Mapping[int, Test], related: Collection[int], files: set[str]
    ) -> Uses:
        """`files` are those with a related test, or with a fixture that counts."""
        from .seen_uses import may_pass_on, seen_uses  # the reader is slow to import

        # A test of any other file can only join a tie, and only for state that one of these tests writes.
        effects = self._read({index: test for index, test in with_code.items() if test.place.file in files})
        if any(may_pass_on(effects.get(index, ())) for index in related):
            effects |= self._read({index: test for index, test in with_code.items() if index not in effects})
        yield from seen_uses(tests, effects)
        if self._unreadable:
            yield from self._uses_by_name({index: tests[index] for index in effects})

    def _fixture_uses(self, test: Test) -> Iterator[Use]:
        """Whatever a test does with these fixtures counts."""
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
        from .names import shared_names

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
    """Whether a test has no fixture and names nothing."""
    function = test.function
    if type(function) is not FunctionType or test.place.cls or fixture_definitions(test.item):
        return False
    code = function.__code__
    return not (code.co_names or code.co_freevars) and len(nested(code)) == 1
