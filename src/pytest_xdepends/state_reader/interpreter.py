"""Following a test through the suite's own code, to see which shared state it reads and writes.

Nothing is run. The reader goes through the syntax tree of the test, of its function-scoped fixtures and
of all that they call, and keeps for each variable the values that it may have (effects.py). A wide
fixture is read too, but only to learn what it hands out: all that it makes is shared state.

    @pytest.fixture(scope="session")
    def bag(): return {}                          # a dict that belongs to `bag`
    def remember(where): where["token"] = 1       # called with that dict: writes ("bag", "token")
    def test_login(bag): remember(bag)

What stays true:
- A function is read once for each set of arguments, and those sets are finite, since a made object is
  known by the place that makes it. So reading ends, even on recursive code.
- A call is *temporary* if it is the test itself or is given something that the test has made. It is
  forgotten with the test, so no test costs more because others were read before it.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..core.declarations import Location
from ..core.graph import reach
from ..internals.pytest import fixture_definitions, visible_fixtures
from ..shared import recipe_of
from . import stdlib
from .call_reader import CallReader
from .code import SuiteCode, closure_of, parameter_names
from .effects import (
    NONE,
    WHOLE,
    Access,
    Closure,
    Effect,
    Existing,
    Made,
    Method,
    Mutator,
    Request,
    Root,
    Summary,
    Value,
    Values,
    Varying,
    only,
    origins,
)
from .fixtures import Definition, aliases, fixture_title, named_by_parameters, setups
from .frames import Frame
from .import_time import DIFFERS, ImportFrame, Variables
from .names import named_globals
from .objects import (
    CODE,
    MONKEYPATCH,
    RECEIVERS,
    TEMP_FACTORY,
    TEMP_PATH,
    Objects,
    class_member,
    class_of,
    existing,
    globals_root,
    is_a,
    is_data,
    test_instance,
    variable_kind,
)
from .standard_calls import is_end_of_patch

Effects = dict[Effect, Location]

DEEPEST = 25  # calls; deeper ones are put off, and what they return stays unknown
BUILTIN_FIXTURES = {
    "tmp_path_factory": TEMP_FACTORY,
    "tmpdir_factory": TEMP_FACTORY,
    "tmp_path": TEMP_PATH,
    "monkeypatch": MONKEYPATCH,
}


class Interpreter:
    """After an error it may hold half-read calls, and must not be used again."""

    def __init__(self, code: SuiteCode) -> None:
        self.code = code
        self.objects = Objects(self)
        self.calls = CallReader(self)
        self.closure = cache(closure_of)
        self._layers = cache(code.layers)
        self._lasting: dict[Hashable, Summary] = {}
        self._temporary: dict[Hashable, Summary] = {}
        self._fixtures: dict[tuple[Definition, Request], Summary] = {}
        self._imports: dict[int, Variables] = {}  # by module
        self._stack: list[tuple[Summary, Frame | None]] = []
        self._put_off: list[Callable[[], None]] = []
        self._maker: Definition | None = None  # the wide fixture that is being read
        self._importing: ImportFrame | None = None  # the module that is being read
        self._read_lately: set[tuple[Hashable, Hashable]] = set()
        self._is_overwriting = False
        self._latest: tuple[object, Effects] = (None, {})

    def effects(self, item: Any, steps: Sequence[FunctionType]) -> Effects:
        """What a test does to shared state, with one place that does each thing.

        `steps` are the functions that a plugin calls for it, with fixtures for arguments.
        """
        request = Request(item.parent, named_by_parameters(item), aliases(item))
        fixtures = fixture_definitions(item)
        key = (id(item.function), request, tuple(steps), [*fixtures.items()])
        if key != self._latest[0]:  # the cases of a test are alike
            self._latest = (key, self._sum_up(self._read_test(item, request, steps)))
            self._temporary.clear()
            self.objects.forget_test()
        return self._latest[1]

    def _read_test(self, item: Any, request: Request, steps: Sequence[FunctionType]) -> Summary:
        test = Summary()
        with self._within(test):
            self._read_imports_for(item)
            given = {name: self._fixture(found, request) for name, found in fixture_definitions(item).items()}
            given.update((name, self.fixture_by_name(other, request)) for name, other in request.aliases)
            for setup in setups(item):
                self._call_by_names(setup, given, request)
            test.overwrites = {pair for summary in test.callees for pair in summary.overwrites}
            for step in steps:
                own = {name: self.fixture_by_name(name, request) for name in parameter_names(step)}
                self._call_by_names(step, own, request)
            self._call_by_names(item.function, given, request, is_test=True)
            while self._put_off:
                self._put_off.pop()()
        return test

    def _read_imports_for(self, item: Any) -> None:
        """A test's module and the conftests may have put something that varies into the environment."""
        if not self._imports:
            plugins = item.config.pluginmanager.list_name_plugin()
            for name, plugin in sorted(plugins, key=lambda pair: pair[0]):
                if name.endswith("conftest.py") and plugin:
                    self._read_import(vars(plugin))
        self._read_import(vars(item.module))

    @staticmethod
    def _sum_up(test: Summary) -> Effects:
        summaries = reach([test], lambda summary: summary.callees)
        restored = {setting for summary in summaries for setting in summary.restores}
        effects: Effects = {}
        for summary in summaries:
            for effect, location in summary.effects.items():
                if effect.setting in restored:
                    continue
                # What is reset before every test is never left over from another.
                if test.overwrites and effect.access is Access.READS:
                    if test.overwrites & {(effect.root.key, effect.field), (effect.root.key, WHOLE)}:
                        continue
                # Not the first that was met, since sets of values have no order that all processes share.
                effects[effect] = min(location, effects.get(effect, location))
        return effects

    @contextmanager
    def _within(self, summary: Summary) -> Iterator[None]:
        self._stack.append((summary, None))
        was_overwriting, self._is_overwriting = self._is_overwriting, False
        yield
        self._is_overwriting = was_overwriting
        self._stack.pop()

    def is_in_temporary_call(self) -> bool:
        return self._stack[-1][0].is_temporary

    # Fixtures

    def fixture_by_name(self, name: str, request: Request) -> Values:
        if name == "request":
            return only(request)
        return self._fixture(visible_fixtures(request.parent, name), request)

    def _fixture(self, definitions: Sequence[Definition], request: Request) -> Values:
        """The value of the last definition, which may ask for the one that it overrides."""
        if not definitions:
            return NONE
        definition = definitions[-1]
        summary = self._fixtures.get((definition, request))
        if summary is None:
            summary = self._fixtures[definition, request] = Summary()
            maker = self._maker
            self._maker = None if definition.scope == "function" else definition
            with self._within(summary):
                summary.result = self._read_fixture(definitions, request)
                summary.overwrites = {pair for callee in summary.callees for pair in callee.overwrites}
            self._maker = maker
        if definition.scope == "function":
            self._stack[-1][0].callees[summary] = None
        return summary.result

    def _read_fixture(self, definitions: Sequence[Definition], request: Request) -> Values:
        *overridden, definition = definitions
        name, layers = definition.argname, self._layers(definition.func)
        if name == "pytestconfig":
            return existing(request.parent.config, "request.config")
        if name in BUILTIN_FIXTURES and not layers:
            return only(BUILTIN_FIXTURES[name])
        if recipe_of(definition):  # each process has a copy of one value
            return only(self.make(name, None))
        if not layers and (meant := dict(request.aliases).get(name, name)) != name:
            return self.fixture_by_name(meant, request)
        given = {}
        for other in definition.argnames:
            if other == name:
                given[other] = self._fixture(overridden, request)
            else:
                given[other] = self.fixture_by_name(other, request)
        result = self._call_by_names(definition.func, given, request)
        if result or (layers and _gives_constant(self.code.definition(layers[-1].__code__))):
            return result
        return only(self.make(name, None))

    def _call_by_names(
        self, function: object, given: Mapping[str, Values], request: Request, *, is_test: bool = False
    ) -> Values:
        """Call a test or fixture as pytest does. Each layer of a decorated one is called so too."""
        cls = getattr(request.parent, "cls", None)
        known = {"self": test_instance(cls), "cls": existing(cls, ""), "request": only(request), **given}
        if is_test:
            layers = self.code.layers(function)  # not cached, since each test is read once
        else:
            layers = self._layers(function)
        result = NONE
        for layer in layers:
            keywords = {name: known[name] for name in parameter_names(layer) if name in known}
            result |= self._enter(layer, None, [], keywords, is_test=is_test)
        return result

    # Calls

    def can_follow(self, callee: Value) -> bool:
        return isinstance(callee, Closure) or bool(self._functions(callee))

    def _functions(self, callee: Value) -> list[FunctionType]:
        thing: object = None
        if isinstance(callee, Method):
            thing = callee.function
        elif isinstance(callee, Existing):
            thing = callee.thing
        if type(thing) is FunctionType:
            return self._layers(thing)
        if callable(thing) and not issubclass(type(thing), (type, BuiltinFunctionType)):
            return self.code.layers(thing)
        return []

    def call(self, callee: Value, arguments: Sequence[Values], keywords: Mapping[str, Values]) -> Values:
        if isinstance(callee, Closure):
            return self._enter(callee.frame.function, callee, arguments, keywords)
        if isinstance(callee, Method):
            arguments = [only(callee.receiver), *arguments]
        layers = self._functions(callee)
        result = NONE.union(*(self._enter(layer, None, arguments, keywords) for layer in layers))
        if isinstance(callee, Existing) and hasattr(type(callee.thing), "cache_info"):
            return frozenset(self._cached(callee, value) for value in result)
        return result

    def _cached(self, function: Existing, value: Value) -> Value:
        """What a function under `functools.cache` makes is shared by all its callers."""
        title = f"the cached result of {function.title}"
        if isinstance(value, Varying) and not value.root:
            return Varying(Root(function.identity, f"{title}, {DIFFERS}"), value.is_folder)
        if not isinstance(value, Made) or value.root:
            return value
        shared = Made(value.site, value.cls, Root(function.identity, title))
        for field, held in self.objects.fields(value).items():
            varying = [self._cached(function, one) for one in held if isinstance(one, Varying)]
            if varying:
                self.objects.put(shared, field, frozenset(varying))
        return shared

    def call_special(self, owner: Value, name: str, arguments: Sequence[Values]) -> Values:
        member = class_member(class_of(owner), name)
        if type(member) is not FunctionType:
            return NONE
        return self.call(Method(member, owner), arguments, {})

    def _enter(
        self,
        function: FunctionType,
        closure: Closure | None,
        arguments: Sequence[Values],
        keywords: Mapping[str, Values],
        *,
        is_test: bool = False,
    ) -> Values:
        given = NONE.union(*arguments, *keywords.values(), [closure] if closure else [])
        is_temporary = is_test or any(map(self.objects.is_temporary, given))
        summaries = self._temporary if is_temporary else self._lasting
        key = (closure or function, tuple(arguments), tuple(keywords.items()), self._maker)
        summary = summaries.get(key)
        if summary is None:
            summary = summaries[key] = Summary(is_temporary=is_temporary)
            maker = self._maker

            def read() -> None:
                outer_maker, self._maker = self._maker, maker
                with self._within(summary):
                    self._read(summary, function, closure, arguments, keywords)
                self._maker = outer_maker

            if len(self._stack) < DEEPEST:
                read()
            elif not any(isinstance(one, Closure) for one in given):  # each call makes new ones, for ever
                self._put_off.append(read)
        self._stack[-1][0].callees[summary] = None
        return summary.result

    def _read(
        self,
        summary: Summary,
        function: FunctionType,
        closure: Closure | None,
        arguments: Sequence[Values],
        keywords: Mapping[str, Values],
    ) -> None:
        node = closure.node if closure else self.code.definition(function.__code__)
        if node is None:  # made by `exec`, so only its module variables can be seen
            for name, assigns in named_globals(function):
                effect = Effect(globals_root(function), name, Access.WRITES if assigns else Access.READS)
                summary.effects[effect] = self.code.location(function.__code__)
            return
        frame = Frame(self, function, node, closure.frame if closure else None)
        self._stack[-1] = (summary, frame)
        frame.take(arguments, keywords)
        frame.run()
        summary.result = frame.result

    def parent_view(self, frame: Frame) -> Values:
        """What `super()` gives."""
        cls = self.closure(frame.function).get("__class__")
        receivers = next(iter(frame.variables.values()), NONE)
        view = Made((frame.site(frame.node), receivers), is_temporary=frame.is_temporary)
        self.objects.put(view, RECEIVERS, receivers)
        if isinstance(cls, type):
            for base in reversed(cls.__mro__[1:]):
                for name, member in vars(base).items():
                    if self.code.owns(member):
                        self.objects.put(view, name, frozenset(Method(member, one) for one in receivers))
        return only(view)

    # Values that differ in each process

    def varying(self, *, is_folder: bool) -> Varying:
        if self._maker is None:
            return Varying(None, is_folder)
        title = f"{fixture_title(self._maker)}, {DIFFERS}"
        layers = self._layers(self._maker.func)
        place = self.code.location(layers[-1].__code__) if layers else None
        return Varying(Root((self._maker, DIFFERS), title, self._maker, place=place), is_folder)

    def lasting_varying(self, values: Values, title: str) -> Values:
        """What varies in these, if an import or a wide fixture is being read. `title` names their home."""
        if self._maker is None and self._importing is None:
            return NONE
        place = self._importing.place if self._importing else None
        root = Root((place, title), f"{title}, {DIFFERS}", place=place)
        reached = (one for value in values for one in self.objects.reachable(value))
        return frozenset(
            Varying(one.root or root, one.is_folder) for one in reached if isinstance(one, Varying)
        )

    def varying_variable(self, namespace: dict[str, Any], name: str, thing: object) -> Values:
        if not is_data(thing):
            return NONE
        return self._read_import(namespace).get(name, NONE)

    def varying_in(self, module: Value) -> Variables:
        if isinstance(module, Existing) and is_a(module, ModuleType):
            return self._read_import(vars(module.thing))
        return {}

    def _read_import(self, namespace: dict[str, Any]) -> Variables:
        if id(namespace) not in self._imports:
            found = self._imports[id(namespace)] = {}
            file = namespace.get("__file__")
            if isinstance(file, str) and self.code.is_own(file):
                outer = self._maker, self._importing
                with self._within(Summary()):
                    self._maker, self._importing = None, ImportFrame(self, namespace, found)
                    self._importing.read(self.code.source(file).statements)
                self._maker, self._importing = outer
        return self._imports[id(namespace)]

    def _varying_attribute(self, cls: type, name: str) -> Values:
        base = next((base for base in cls.__mro__ if name in vars(base)), None)
        if base is None or not is_data(vars(base)[name]) or not self.code.owns_class(base):
            return NONE
        return self._read_import(vars(sys.modules[base.__module__])).get(f"{base.__qualname__}.{name}", NONE)

    # Objects

    def made_root(self, site: Hashable) -> Root | None:
        if self._maker is None:
            return None
        return Root((self._maker, site), fixture_title(self._maker), self._maker)

    def make(self, site: Hashable, cls: type | None, given: Values = NONE) -> Made:
        """A new object. One that is given other shared state at the same place is another."""
        root = self.made_root(site)
        return Made((site, origins(given)), cls, root, root is None and self.is_in_temporary_call())

    def attribute(self, owner: Value, name: str) -> Values:
        cls = class_of(owner)
        member = class_member(cls, name)
        if type(member) is property and self.can_follow(getter := Method(member.fget, owner)):
            return self.call(getter, [], {})
        found = self.objects.attribute(owner, name) | self.call_special(owner, "__getattr__", [NONE])
        if isinstance(owner, Existing) and is_a(owner, ModuleType):
            return self._of_module(vars(owner.thing), name, found)
        if isinstance(owner, Existing) and is_a(owner, type):
            return found | self._varying_attribute(owner.thing, name)
        if name in self.objects.fields(owner) or self.can_follow(Method(member, owner)):
            return found
        if stdlib.changes_its_object(cls, name) or is_end_of_patch(owner, name):
            return only(Mutator(owner, name)) | found
        return found | self._varying_attribute(cls, name) if cls else found

    def _of_module(self, namespace: dict[str, Any], name: str, found: Values) -> Values:
        file, thing = namespace.get("__file__"), namespace.get(name)
        if not (isinstance(file, str) and self.code.is_own(file)):
            return found
        title = f"{namespace['__name__']}.{name}"
        found = existing(thing, title, variable_kind(name, thing)) or found
        return found | self.varying_variable(namespace, name, thing)

    def set_attribute(self, owner: Value, name: str, values: Values) -> None:
        member = class_member(class_of(owner), name)
        if type(member) is property:
            self.call(Method(member.fset, owner), [values], {})
        self.objects.store(owner, name, values)

    def use(self, values: Values, *, may_change: bool = False) -> Values:
        """Code that is not followed has these: it may read all of them, and call what can be called.

        Returns what is varying in them, since that goes into whatever the code makes of them.
        """
        varying = NONE
        for value in values:
            for held in self.objects.reachable(value):
                if isinstance(held, Mutator):
                    self.calls.call_unseen(held)
                elif self.can_follow(held):
                    self.call(held, [], {})
                elif not is_a(held, CODE):
                    self.objects.touch(held, WHOLE)
                    if may_change:
                        self.objects.hand_over(held)
                    if isinstance(held, Varying):
                        varying |= {held}
        return varying

    # Effects

    def note(self, root: Root, field: Hashable, access: Access, setting: str = "") -> None:
        summary, frame = self._stack[-1]
        effect = Effect(root, field, access, setting)
        if frame and effect not in summary.effects:
            file = self.code.name_of(frame.function.__code__.co_filename)
            summary.effects[effect] = Location(file, frame.line)
        if access is Access.READS:
            self._read_lately.add((root.key, field))
        elif access is Access.WRITES and self._is_overwriting and (root.key, field) not in self._read_lately:
            summary.overwrites.add((root.key, field))

    def restore(self, setting: str) -> None:
        self._stack[-1][0].restores.add(setting)

    @contextmanager
    def overwriting(self, is_certain: bool) -> Iterator[Callable[[], None]]:
        """Around a statement that sets something anew, unless it has read that first.

        Call what this gives between the reading and the setting.
        """
        self._read_lately = set()

        def settle() -> None:
            self._is_overwriting = is_certain

        yield settle
        self._is_overwriting = False


def _gives_constant(function: ast.AST | None) -> bool:
    results = [node for node in ast.walk(function or ast.Pass()) if isinstance(node, (ast.Return, ast.Yield))]
    return bool(results) and all(isinstance(node.value, (ast.Constant, ast.JoinedStr)) for node in results)
