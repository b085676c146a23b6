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

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import FunctionType
from typing import TYPE_CHECKING

import pytest

from ..compat import combined, pytest_bdd
from ..core.declarations import Location, Test
from ..core.planning.bonds import Reason
from ..core.planning.shared_state import Use
from ..internals.pytest import fixture_definitions, taken_fixtures
from .code import SuiteCode, nested
from .effects import WHOLE, Access, Effect, Effects, Root, Variable
from .fixtures import (
    Instance,
    definitions_of,
    fixture_title,
    instance_of,
    late_definitions,
    local_instances,
    own_wide_fixtures,
    setups,
)
from .names import shared_names

if TYPE_CHECKING:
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

    def __call__(self, tests: Sequence[Test], related: Collection[int]) -> Uses:
        """`related` are the tests that have an edge or a declared tie."""
        yield from combined.find_uses(tests)
        with_code = {index: test for index, test in enumerate(tests) if not _is_inert(test)}
        files = {tests[index].place.file for index in related}
        for index, test in with_code.items():
            for use in self._fixture_uses(test):
                files.add(test.place.file)
                yield index, use
        # A test of any other file can only join a tie, and only for state that one of these tests writes.
        effects = self._read({index: test for index, test in with_code.items() if test.place.file in files})
        if any(_may_pass_on(effects.get(index, ())) for index in related):
            effects |= self._read({index: test for index, test in with_code.items() if index not in effects})
        yield from _seen_uses(tests, effects)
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
        if not tests:
            return {}
        from .interpreter import Interpreter  # which is slow to import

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


def _may_pass_on(effects: Iterable[Effect]) -> bool:
    return any(effect.access in (Access.WRITES, Access.DEPENDS) for effect in effects)


def _seen_uses(tests: Sequence[Test], effects: Mapping[int, Effects]) -> Uses:
    written: dict[Hashable, set[Hashable]] = defaultdict(set)  # the fields, by root
    handed_over: dict[Hashable, Root] = {}
    for own in effects.values():
        for root, field, access, _ in own:
            if access is Access.WRITES:
                written[root.key].add(field)
            elif access is Access.HANDS_OVER:
                handed_over[root.key] = root
    for index, own in sorted(effects.items()):
        item = tests[index].item
        relevant = [
            (location, effect)
            for effect, location in own.items()
            if effect.root.key in written or effect.root.key in handed_over or effect.access is Access.DEPENDS
        ]
        for location, effect in sorted(relevant, key=lambda pair: (pair[0], _sorting_key(pair[1]))):
            root = effect.root
            instance = instance_of(root.fixture, item) if root.fixture else None
            if effect.access is Access.DEPENDS:
                yield index, Use((root.key, instance), Reason(root.title, root.place or location))
                continue
            if root.key in handed_over:
                yield index, _cautious_use(handed_over[root.key], effect, location)
            if root.key in written and effect.access is not Access.HANDS_OVER:
                for use in _meetings(effect, location, instance, written[root.key]):
                    yield index, use


def _sorting_key(effect: Effect) -> tuple[str, str, int]:
    return effect.root.title, str(effect.field), effect.access.value


def _cautious_use(root: Root, effect: Effect, location: Location) -> Use:
    """An object such as a client is handed over by all its users, so that alone ties none of them."""
    return Use(
        ("handed over", root.key),
        Reason(root.title, location, is_cautious=True),
        writes=effect.access is Access.HANDS_OVER,
        only_joins=root.variable is Variable.OBJECT,
    )


def _meetings(
    effect: Effect, location: Location, instance: Instance | None, written: set[Hashable]
) -> Iterator[Use]:
    """A field meets itself and the whole. Pairing each whole with each field would cost their product,
    so there is one key where all writers meet the readers of the whole, and one where all readers meet
    its writers."""
    root, field, writes = effect.root, effect.field, effect.access is Access.WRITES
    reason = Reason(root.title.replace("{}", "*" if field is WHOLE else str(field)), location)
    meetings: list[Hashable] = []
    if field is not WHOLE and field in written:
        meetings.append(("field", field))
    if writes or field is WHOLE:
        meetings.append("whole is read")
    if WHOLE in written and (not writes or field is WHOLE):
        meetings.append("whole is written")
    is_local = bool(instance and instance.node)
    for meeting in meetings:
        yield Use(
            (root.key, instance, meeting), reason, reads=not writes, writes=writes, follows_order=is_local
        )


def _is_inert(test: Test) -> bool:
    """Whether a test has no fixture and names nothing."""
    function = test.function
    if type(function) is not FunctionType or test.place.cls or fixture_definitions(test.item):
        return False
    code = function.__code__
    return not (code.co_names or code.co_freevars) and len(nested(code)) == 1
