"""Following a test through the suite's own code, to see which shared state it reads and writes.

Nothing is run. The reader goes through the syntax tree of the test, of its function-scoped fixtures and
of all that they call, and keeps for each variable the values that it may have (effects.py). A wide
fixture is read too, but only to learn what it hands out: all that it makes is shared state.

    @pytest.fixture(scope="session")
    def bag(): return {}                          # a dict that belongs to `bag`
    def remember(where): where["token"] = 1       # called with that dict: writes ("bag", "token")
    def test_login(bag): remember(bag)

What stays true: a function is read once for each set of arguments, and those sets are finite, since a
made object is known by the place that makes it. So reading ends, even on recursive code.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from types import FunctionType
from typing import Any

from ..core.declarations import Location
from ..core.graph import reach
from ..internals.pytest import fixture_definitions, visible_fixtures
from .calls import Calls
from .code import SuiteCode, closure_of, parameter_names
from .effects import (
    NONE,
    WHOLE,
    Closure,
    Effect,
    Existing,
    Made,
    Method,
    Request,
    Root,
    Summary,
    Value,
    Values,
    origins,
)
from .fixtures import Definition, fixture_title, lazy_parameters, named_by_parameters, setups
from .frames import Frame
from .objects import (
    CODE,
    TEMP_FACTORY,
    TEMP_PATH,
    Objects,
    as_cached,
    class_member,
    class_of,
    existing,
    globals_root,
    test_instance,
)
from .prefilter import named_globals

DEEPEST = 25  # calls; deeper ones are put off, and what they return stays unknown
BUILTIN_FIXTURES = {"tmp_path_factory": TEMP_FACTORY, "tmpdir_factory": TEMP_FACTORY, "tmp_path": TEMP_PATH}


class Interpreter:
    def __init__(self, code: SuiteCode) -> None:
        self.code = code
        self.objects = Objects(self.note)
        self.calls = Calls(self)
        self.closure = cache(closure_of)
        self._layers = cache(code.layers)
        self._summaries: dict[Hashable, Summary] = {}
        self._fixtures: dict[tuple[Definition, Request], Summary] = {}
        self._stack: list[tuple[Summary, Frame | None]] = []
        self._put_off: list[Callable[[], None]] = []
        self._maker: Definition | None = None  # the wide fixture that is being read
        self._read_lately: set[tuple[Hashable, Hashable]] = set()
        self._is_overwriting = False

    def effects(self, item: Any, steps: Sequence[FunctionType]) -> dict[Effect, Location]:
        """What a test does to shared state, with the first place that does each thing.

        `steps` are the functions that a plugin calls for it, with fixtures for arguments.
        """
        request, test = Request(item.parent, named_by_parameters(item)), Summary()
        with self._within(test):
            given = {name: self._fixture(found, request) for name, found in fixture_definitions(item).items()}
            given.update((name, self.fixture_by_name(lazy, request)) for name, lazy in lazy_parameters(item))
            for setup in setups(item):
                self._call_by_names(setup, given, request)
            # What is reset before every test is never left over from another.
            reset = {pair for summary in test.callees for pair in summary.overwrites}
            for step in steps:
                own = {name: self.fixture_by_name(name, request) for name in parameter_names(step)}
                self._call_by_names(step, own, request)
            self._call_by_names(item.function, given, request)
            while self._put_off:
                self._put_off.pop()()
        effects: dict[Effect, Location] = {}
        for summary in reach([test], lambda summary: summary.callees):
            for effect, location in summary.effects.items():
                if effect.writes or reset.isdisjoint(
                    {(effect.root.key, effect.field), (effect.root.key, WHOLE)}
                ):
                    effects.setdefault(effect, location)
        return effects

    @contextmanager
    def _within(self, summary: Summary, frame: Frame | None = None) -> Iterator[None]:
        self._stack.append((summary, frame))
        was_overwriting, self._is_overwriting = self._is_overwriting, False
        try:
            with suppress(RecursionError, ImportError):  # an endless expression, or an import that would fail
                yield
        finally:
            self._is_overwriting = was_overwriting
            self._stack.pop()

    # Fixtures

    def fixture_by_name(self, name: str, request: Request) -> Values:
        if name == "request":
            return frozenset({request})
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
        name = definition.argname
        if name == "pytestconfig":
            return existing(request.parent.config, "request.config")
        if name in BUILTIN_FIXTURES and not self._layers(definition.func):
            return frozenset({BUILTIN_FIXTURES[name]})
        given = {}
        for other in definition.argnames:
            if other == name:
                given[other] = self._fixture(overridden, request)
            else:
                given[other] = self.fixture_by_name(other, request)
        return self._call_by_names(definition.func, given, request) or frozenset({self.make(name, None)})

    def _call_by_names(self, function: object, given: Mapping[str, Values], request: Request) -> Values:
        """Call a test or fixture as pytest does. Each layer of a decorated one is called so too."""
        cls = getattr(request.parent, "cls", None)
        known = {
            "self": test_instance(cls),
            "cls": existing(cls, ""),
            "request": frozenset({request}),
            **given,
        }
        result = NONE
        for layer in self._layers(function):
            names = parameter_names(layer)
            result |= self._enter(layer, None, [], {name: known[name] for name in names if name in known})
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
        if callable(thing) and not issubclass(type(thing), type):
            return self.code.layers(thing)
        return []

    def call(self, callee: Value, arguments: Sequence[Values], keywords: Mapping[str, Values]) -> Values:
        if isinstance(callee, Closure):
            return self._enter(callee.frame.function, callee, arguments, keywords)
        if isinstance(callee, Method):
            arguments = [frozenset({callee.receiver}), *arguments]
        layers = self._functions(callee)
        result = NONE.union(*(self._enter(layer, None, arguments, keywords) for layer in layers))
        return as_cached(callee, result)

    def call_special(self, owner: Value, name: str, arguments: Sequence[Values]) -> Values:
        cls = class_of(owner)
        if not cls:
            return NONE
        return self.call(Method(class_member(cls, name), owner), arguments, {})

    def _enter(
        self,
        function: FunctionType,
        closure: Closure | None,
        arguments: Sequence[Values],
        keywords: Mapping[str, Values],
    ) -> Values:
        key = (closure or function, tuple(arguments), tuple(keywords.items()), self._maker)
        summary = self._summaries.get(key)
        if summary is None:
            summary = self._summaries[key] = Summary()
            maker = self._maker

            def read() -> None:
                outer_maker, self._maker = self._maker, maker
                self._read(summary, function, closure, arguments, keywords)
                self._maker = outer_maker

            if len(self._stack) < DEEPEST:
                read()
            elif not any(
                isinstance(one, Closure) for one in NONE.union({closure}, *arguments, *keywords.values())
            ):
                # Each call makes new closures, so those must end here.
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
        if closure:
            node = closure.node
        else:
            node = self.code.definition(function.__code__)
        if node is None:  # made by `exec`, so only its module variables can be seen
            root = globals_root(function)
            for name, assigns in named_globals(function):
                summary.effects[Effect(root, name, assigns)] = self.code.location(function.__code__)
            return
        frame = Frame(self, function, node, closure.frame if closure else None)
        frame.take(arguments, keywords)
        with self._within(summary, frame):
            frame.run()
        summary.result = frame.result

    def context(self, builtin: str, frame: Frame) -> Values:
        """What `globals()` or `super()` gives."""
        if builtin == "globals":
            return existing(sys.modules.get(frame.function.__globals__.get("__name__", "")), "")
        cls = self.closure(frame.function).get("__class__")
        receivers = next(iter(frame.variables.values()), NONE)
        view = Made((frame.site(frame.node), frozenset(receivers)))
        if isinstance(cls, type):
            for base in reversed(cls.__mro__[1:]):
                for name, member in vars(base).items():
                    if self.code.owns(member):
                        self.objects.put(
                            view, name, frozenset(Method(member, receiver) for receiver in receivers)
                        )
        return frozenset({view})

    # Values

    def made_root(self, site: Hashable) -> Root | None:
        maker = self._maker
        if not maker:
            return None
        return Root((maker, site), fixture_title(maker), maker)

    def make(self, site: Hashable, cls: type | None, given: Values = NONE) -> Made:
        """A new object. One that is given other shared state at the same place is another."""
        return Made((site, origins(given)), cls, self.made_root(site))

    def attribute(self, owner: Value, name: str) -> Values:
        member = class_member(class_of(owner), name)
        if type(member) is property and self.can_follow(getter := Method(member.fget, owner)):
            return self.call(getter, [], {})
        return self.objects.attribute(owner, name) | self.call_special(owner, "__getattr__", [NONE])

    def set_attribute(self, owner: Value, name: str, values: Values) -> None:
        member = class_member(class_of(owner), name)
        if type(member) is property:
            self.call(Method(member.fset, owner), [values], {})
        self.objects.store(owner, name, values)

    def use(self, values: Values) -> None:
        """Code that we do not follow has these: it may read all of them, and call what can be called."""
        for value in values:
            for held in self.objects.reachable(value):
                if self.can_follow(held):
                    self.call(held, [], {})
                elif not (isinstance(held, Existing) and issubclass(type(held.thing), CODE)):
                    self.objects.touch(held, WHOLE, writes=False)

    def note(self, root: Root, field: Hashable, writes: bool) -> None:
        summary, frame = self._stack[-1]
        effect = Effect(root, field, writes)
        if frame and effect not in summary.effects:
            summary.effects[effect] = Location(
                self.code.name_of(frame.function.__code__.co_filename), frame.line
            )
        if not writes:
            self._read_lately.add((root.key, field))
        elif self._is_overwriting and (root.key, field) not in self._read_lately:
            summary.overwrites.add((root.key, field))

    @contextmanager
    def overwriting(self, is_certain: bool) -> Iterator[Callable[[], None]]:
        """Around a statement that sets something anew, unless it has read that first. Call what this gives
        between the reading and the setting."""
        self._read_lately = set()

        def settle() -> None:
            self._is_overwriting = is_certain

        try:
            yield settle
        finally:
            self._is_overwriting = False
