"""Reading a test as pytest would run it: its fixtures, its xunit setups, and then the test itself.

The effects of a function-scoped fixture are the test's own. A wide fixture is read too, but only to learn
what it hands out: all that it makes is shared state.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ..core.graph import reach
from ..internals.pytest import fixture_definitions, visible_fixtures
from ..shared import recipe_of
from .code import parameter_names
from .effects import NONE, WHOLE, Access, Effect, Effects, Request, Summary, Values, only
from .fixtures import Definition, aliases, named_by_parameters, setups
from .objects import MONKEYPATCH, TEMP_FACTORY, TEMP_PATH, existing, test_instance

if TYPE_CHECKING:
    from .interpreter import Interpreter

BUILTIN_FIXTURES = {
    "tmp_path_factory": TEMP_FACTORY,
    "tmpdir_factory": TEMP_FACTORY,
    "tmp_path": TEMP_PATH,
    "monkeypatch": MONKEYPATCH,
}


class ProtocolReader:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._fixtures: dict[tuple[Definition, Request], Summary] = {}
        self._latest_key: object = None
        self._latest_effects: Effects = {}

    def effects(self, item: Any, steps: Sequence[FunctionType]) -> Effects:
        """What a test does to shared state.

        `steps` are the functions that a plugin calls for it, with fixtures for arguments.
        """
        request = Request(item.parent, named_by_parameters(item), aliases(item))
        key = (id(item.function), request, tuple(steps), list(fixture_definitions(item).items()))
        if key != self._latest_key:  # the cases of a test are alike
            self._latest_effects = _sum_up(self._read_test(item, request, steps))
            self._latest_key = key
            self._interpreter.forget_test()
        return self._latest_effects

    def _read_test(self, item: Any, request: Request, steps: Sequence[FunctionType]) -> Summary:
        test = Summary()
        with self._interpreter.within(test, maker=None):
            self._interpreter.varying.read_imports_for(item)
            given = {name: self._fixture(found, request) for name, found in fixture_definitions(item).items()}
            given.update((name, NONE) for name, _ in request.aliases)
            for name, other in request.aliases:
                given[name] |= self.fixture_by_name(other, request)
            for setup in setups(item):
                self._call_by_names(setup, given, request)
            _adopt_overwrites(test)
            for step in steps:
                own = {name: self.fixture_by_name(name, request) for name in parameter_names(step)}
                self._call_by_names(step, own, request)
            self._call_by_names(item.function, given, request, is_test=True)
            self._interpreter.read_what_was_put_off()
        return test

    def fixture_by_name(self, name: str, request: Request) -> Values:
        if name == "request":
            return only(request)
        return self._fixture(visible_fixtures(request.parent, name), request)

    def _fixture(self, definitions: Sequence[Definition], request: Request) -> Values:
        """The value of the last definition, which may ask for the one that it overrides."""
        if not definitions:
            return NONE
        definition = definitions[-1]
        is_wide = definition.scope != "function"
        summary = self._fixtures.get((definition, request))
        if summary is None:
            summary = self._fixtures[definition, request] = Summary()
            with self._interpreter.within(summary, maker=definition if is_wide else None):
                summary.result = self._read_fixture(definitions, request)
            _adopt_overwrites(summary)
        if not is_wide:
            self._interpreter.add_callee(summary)
        return summary.result

    def _read_fixture(self, definitions: Sequence[Definition], request: Request) -> Values:
        interpreter = self._interpreter
        *overridden, definition = definitions
        name, layers = definition.argname, interpreter.layers(definition.func)
        if name == "pytestconfig":
            return existing(request.parent.config, "request.config")
        if name in BUILTIN_FIXTURES and not layers:
            return only(BUILTIN_FIXTURES[name])
        if recipe_of(definition):  # each process has a copy of one value
            return only(interpreter.make(name, None))
        meant = dict(request.aliases).get(name, name)
        if meant != name and not layers:
            return self.fixture_by_name(meant, request)

        given = {}
        for other in definition.argnames:
            if other == name:
                given[other] = self._fixture(overridden, request)
            else:
                given[other] = self.fixture_by_name(other, request)
        result = self._call_by_names(definition.func, given, request)
        if result:
            return result
        if layers and _gives_constant(interpreter.code.definition(layers[-1].__code__)):
            return NONE
        return only(interpreter.make(name, None))

    def _call_by_names(
        self, function: object, given: Mapping[str, Values], request: Request, *, is_test: bool = False
    ) -> Values:
        """Call a test or fixture as pytest does. Each layer of a decorated one is called so too."""
        cls = getattr(request.parent, "cls", None)
        known = {"self": test_instance(cls), "cls": existing(cls, ""), "request": only(request), **given}
        if is_test:
            layers = self._interpreter.code.layers(function)  # not cached, since each test is read once
        else:
            layers = self._interpreter.layers(function)
        result = NONE
        for layer in layers:
            keywords = {name: known[name] for name in parameter_names(layer) if name in known}
            result |= self._interpreter.enter(layer, None, [], keywords, is_test=is_test)
        return result


def _adopt_overwrites(summary: Summary) -> None:
    """What the calls so far always set, the caller always sets."""
    summary.overwrites = {pair for callee in summary.callees for pair in callee.overwrites}


def _sum_up(test: Summary) -> Effects:
    summaries = reach([test], lambda summary: summary.callees)
    restored = {setting for summary in summaries for setting in summary.restores}
    effects: Effects = {}
    for summary in summaries:
        for effect, location in summary.effects.items():
            if effect.setting in restored or _reads_what_is_reset(effect, test):
                continue
            # Not the first that was met, since sets of values have no order that all processes share.
            effects[effect] = min(location, effects.get(effect, location))
    return effects


def _reads_what_is_reset(effect: Effect, test: Summary) -> bool:
    """What is reset before every test is never left over from another."""
    if not test.overwrites or effect.access is not Access.READS:
        return False
    root = effect.root.key
    return (root, effect.field) in test.overwrites or (root, WHOLE) in test.overwrites


def _gives_constant(function: ast.AST | None) -> bool:
    if function is None:
        return False
    results = [node for node in ast.walk(function) if isinstance(node, (ast.Return, ast.Yield))]
    return bool(results) and all(isinstance(node.value, (ast.Constant, ast.JoinedStr)) for node in results)
