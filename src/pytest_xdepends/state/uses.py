"""From tests to their uses of state, which core/planning/ties.py turns into ties."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cache, cached_property
from types import FunctionType

import pytest

from ..compat import combined, pytest_bdd
from ..core.declarations import Location, Test
from ..core.planning.ties import Reason, Use
from ..internals.pytest import fixture_definitions
from ..shared import recipe_of
from .code import SuiteCode, file_of, nested, parameter_names
from .effects import WHOLE, Effect
from .fixtures import (
    Definition,
    Instance,
    fixture_title,
    instance_of,
    late_definitions,
    lazy_parameters,
    local_instances,
    setups,
)
from .interpreter import Interpreter
from .per_process_values import Origins, differs_per_process, per_process_variables
from .prefilter import Prefilter, named_globals

Effects = dict[Effect, Location]
DIFFERS = "which differs in each process"


class StateFinder:
    def __init__(
        self, config: pytest.Config, items: Sequence[pytest.Item], stateful: Collection[str]
    ) -> None:
        """`items` are all that were collected, and `stateful` has the fixtures that the user calls so."""
        self._config = config
        self._items = items
        self._stateful = stateful
        self._containers: dict[int, set[str]] = {}  # by module
        self._setups_write: dict[object, bool] = {}  # by parent
        self._differs_per_process = cache(self._read_for_per_process_value)

    @cached_property
    def _code(self) -> SuiteCode:
        definitions = {
            definition
            for item in self._items
            for found in fixture_definitions(item).values()
            for definition in found
        }
        codes = (getattr(definition.func, "__code__", None) for definition in definitions)
        files = {item.parent.path if item.parent else item.path for item in self._items}
        return SuiteCode(self._config.rootpath, files, {code.co_filename for code in codes if code})

    @cached_property
    def _prefilter(self) -> Prefilter:
        return Prefilter(self._code)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._code)

    @cached_property
    def _per_process(self) -> Origins:
        return per_process_variables(map(file_of, self._code.modules()))

    @cached_property
    def _steps(self) -> pytest_bdd.Steps:
        return {
            item: [layer for step in steps for layer in self._code.layers(step)]
            for item, steps in pytest_bdd.step_functions(self._items).items()
        }

    def __call__(self, tests: Sequence[Test]) -> Iterator[tuple[int, Use]]:
        yield from combined.find_uses(tests)
        with_code = [index for index, test in enumerate(tests) if not _is_inert(test)]
        for index in with_code:
            yield from ((index, use) for use in self._fixture_uses(tests[index]))
            yield from ((index, use) for use in self._named_containers(tests[index]))
        yield from self._seen_uses(
            tests, [index for index in with_code if isinstance(tests[index].item, pytest.Function)]
        )

    def _fixture_uses(self, test: Test) -> Iterator[Use]:
        """Whatever a test does with these fixtures counts, since most keep their state out of sight."""
        item = test.item
        late = late_definitions(item, self._steps.get(item, ()))
        for instance in local_instances(item, late):
            yield Use(instance, Reason(fixture_title(instance.definition), self._where(instance, item)))
        definitions = [*(found[-1] for found in fixture_definitions(item).values() if found), *late]
        for definition in definitions:
            if definition.argname in self._stateful:
                title = f"stateful {fixture_title(definition)}"
            elif self._differs_per_process(definition) and (
                definition in late or self._is_given(definition, test)
            ):
                title = f"{fixture_title(definition)}, {DIFFERS}"
            else:
                continue
            instance = instance_of(definition, item)
            is_declared = definition.argname in self._stateful
            yield Use(instance, Reason(title, self._where(instance, item), is_declared))

    def _is_given(self, definition: Definition, test: Test) -> bool:
        """Whether the test gets a fixture's value, or a fixture that is run for it alone does."""
        fixtures = (one for found in fixture_definitions(test.item).values() for one in found)
        takers = [one.argnames for one in fixtures if one.scope == "function"]
        return any(
            definition.argname in names for names in (*takers, *map(parameter_names, self._layers(test)))
        )

    def _read_for_per_process_value(self, definition: Definition) -> bool:
        if definition.scope not in ("session", "package") or recipe_of(definition):
            return False
        nodes = (self._code.definition(layer.__code__) for layer in self._code.layers(definition.func))
        return any(node and differs_per_process(node) for node in nodes)

    def _where(self, instance: Instance, item: pytest.Item) -> object:
        code = getattr(instance.definition.func, "__code__", None)
        if code and self._code.is_own(code.co_filename):
            return self._code.location(code)
        return instance.node or item

    def _named_containers(self, test: Test) -> Iterator[Use]:
        """Whatever a test does with its module's dict, list or set counts, unless that is a constant."""
        for function in self._layers(test)[-1:]:
            namespace = function.__globals__
            if id(namespace) not in self._containers:
                self._containers[id(namespace)] = {
                    name for name, value in namespace.items() if _may_change(name, value)
                }
            containers = self._containers[id(namespace)]
            if containers and any(
                containers.intersection(code.co_names) for code in nested(function.__code__)
            ):
                for name in sorted(containers.intersection(name for name, _ in named_globals(function))):
                    # It is known by its identity, since other modules may import it.
                    yield Use(id(namespace[name]), Reason(f"module variable {name}", test.item))

    def _layers(self, test: Test) -> list[FunctionType]:
        function = test.function
        if (
            type(function) is FunctionType
            and not function.__closure__
            and not hasattr(function, "__wrapped__")
        ):
            if self._code.owns(function):
                return [function]
        return self._code.layers(function)

    def _may_write(self, test: Test) -> bool:
        prefilter, item = self._prefilter, test.item
        if item.parent not in self._setups_write:
            self._setups_write[item.parent] = prefilter.may_write(
                layer for setup in setups(item) for layer in self._code.layers(setup)
            )
        fixtures = (definition for found in fixture_definitions(item).values() for definition in found)
        return (
            self._setups_write[item.parent]
            or bool(lazy_parameters(item))
            or prefilter.may_write([*self._layers(test), *self._steps.get(item, ())])
            or any(map(prefilter.may_write_through, fixtures))
        )

    def _effects(self, item: pytest.Item) -> Effects:
        return self._interpreter.effects(item, self._steps.get(item, ()))

    def _seen_uses(self, tests: Sequence[Test], indices: Sequence[int]) -> Iterator[tuple[int, Use]]:
        """Read the tests that may write. The others are worth reading only if one of them does, or if a
        variable differs in each process."""
        effects = {
            index: self._effects(tests[index].item) for index in indices if self._may_write(tests[index])
        }
        written: dict[Hashable, set[Hashable]] = defaultdict(set)
        for effect in (effect for own in effects.values() for effect in own if effect.writes):
            written[effect.root.key].add(effect.field)
        per_process = self._per_process if indices else {}
        if not (written or per_process):
            return
        for index in indices:
            item = tests[index].item
            if index in effects:
                own = effects.pop(index)
            else:
                own = self._effects(item)
            for effect, location in sorted(own.items(), key=lambda pair: (pair[1], str(pair[0].field))):
                if effect.root.key in written:
                    yield from (
                        (index, use) for use in _uses(effect, location, item, written[effect.root.key])
                    )
                if effect.field in per_process and effect.root.title.endswith("{}"):  # a module's or class's
                    reason = Reason(f"variable {effect.field}, {DIFFERS}", location)
                    for origin in sorted(per_process[str(effect.field)]):
                        yield index, Use((DIFFERS, origin), reason)


def _uses(effect: Effect, location: Location, item: pytest.Item, written: set[Hashable]) -> Iterator[Use]:
    """A field meets itself and the whole. Pairing each whole with each field would cost their product,
    so there is one key where all writers meet the readers of the whole, and one where all readers meet
    its writers."""
    root, field, writes = effect
    instance = instance_of(root.fixture, item) if root.fixture else None
    reason = Reason(root.title.replace("{}", "*" if field is WHOLE else str(field)), location)
    meetings: list[Hashable] = [("field", field)] if field is not WHOLE and field in written else []
    if writes or field is WHOLE:
        meetings.append("whole is read")
    if WHOLE in written and (not writes or field is WHOLE):
        meetings.append("whole is written")
    for meeting in meetings:
        yield Use((root.key, instance, meeting), reason, not writes, writes, bool(instance and instance.node))


def _is_inert(test: Test) -> bool:
    """Whether a test has no fixture and names nothing."""
    function = test.function
    if type(function) is not FunctionType or test.place.cls or fixture_definitions(test.item):
        return False
    code = function.__code__
    return not (code.co_names or code.co_freevars) and len(nested(code)) == 1


def _may_change(name: str, value: object) -> bool:
    if not issubclass(type(value), (dict, list, set)) or name.startswith(("__", "@")) or name == "pytestmark":
        return False
    # Filled and in capitals, it is a constant unless it is seen to be written.
    return not (name.isupper() and value)
