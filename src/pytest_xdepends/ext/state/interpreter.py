"""Following calls through the suite's own code, to see which shared state they read and write.

Nothing is run. The reader goes through the syntax tree of each function that a test calls, and keeps for
each variable the values that it may have (effects.py).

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
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ...collect.fixtures import Definition, fixture_title
from ...graph.declarations import Location
from . import stdlib
from .calls import CallReader
from .code import SuiteCode, class_member, closure_of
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
    Root,
    Summary,
    Value,
    Values,
    Varying,
    only,
    origins,
)
from .frames import Frame
from .objects import (
    CODE,
    RECEIVERS,
    Objects,
    class_of,
    existing,
    globals_root,
    is_a,
    named_globals,
    variable_kind,
)
from .protocol import DIFFERS, ProtocolReader, VaryingValues
from .stdlib import is_end_of_patch

DEEPEST = 25  # calls; deeper ones are put off, and what they return stays unknown


class Interpreter:
    """Follows calls, and notes their effects.

    After an error it may hold half-read calls, and must not be used again.
    """

    def __init__(self, code: SuiteCode) -> None:
        self.code = code
        self.objects = Objects(self)
        self.calls = CallReader(self)
        self.tests = ProtocolReader(self)
        self.varying = VaryingValues(self)
        self.closure = cache(closure_of)
        self.layers = cache(code.layers)
        self.maker: Definition | None = None  # the wide fixture that is being read
        self._lasting: dict[Hashable, Summary] = {}
        self._temporary: dict[Hashable, Summary] = {}
        self._stack: list[tuple[Summary, Frame | None]] = []
        self._put_off: list[Callable[[], None]] = []
        self._read_lately: set[tuple[Hashable, Hashable]] = set()
        self._is_overwriting = False

    @contextmanager
    def within(self, summary: Summary, *, maker: Definition | None) -> Iterator[None]:
        """Put this block's effects into a summary. Objects that are made in it belong to `maker`."""
        outer_maker, was_overwriting = self.maker, self._is_overwriting
        self.maker = maker
        self._is_overwriting = False
        self._stack.append((summary, None))
        yield
        self._stack.pop()
        self.maker = outer_maker
        self._is_overwriting = was_overwriting

    def add_callee(self, summary: Summary) -> None:
        caller, _ = self._stack[-1]
        caller.callees[summary] = None

    def read_what_was_put_off(self) -> None:
        while self._put_off:
            self._put_off.pop()()

    def forget_test(self) -> None:
        self._temporary.clear()
        self.objects.forget_test()

    def is_in_temporary_call(self) -> bool:
        return self._stack[-1][0].is_temporary

    # Calls

    def can_follow(self, callee: Value) -> bool:
        return isinstance(callee, Closure) or bool(self._functions(callee))

    def _functions(self, callee: Value) -> list[FunctionType]:
        """Return the suite's own functions that calling this value would run."""
        thing: object = None
        if isinstance(callee, Method):
            thing = callee.function
        elif isinstance(callee, Existing):
            thing = callee.thing
        if type(thing) is FunctionType:
            return self.layers(thing)
        if callable(thing) and not issubclass(type(thing), (type, BuiltinFunctionType)):
            return self.code.layers(thing)
        return []

    def call(self, callee: Value, arguments: Sequence[Values], keywords: Mapping[str, Values]) -> Values:
        """Follow a call into the suite's own code, and return what it may give."""
        if isinstance(callee, Closure):
            return self.enter(callee.frame.function, callee, arguments, keywords)
        if isinstance(callee, Method):
            arguments = [only(callee.receiver), *arguments]
        layers = self._functions(callee)
        result = NONE.union(*(self.enter(layer, None, arguments, keywords) for layer in layers))
        if isinstance(callee, Existing) and hasattr(type(callee.thing), "cache_info"):
            return frozenset(self._cached(callee, value) for value in result)
        return result

    def _cached(self, function: Existing, value: Value) -> Value:
        """Return what a call gives.

        What a function under `functools.cache` makes is shared by all its callers.
        """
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

    def enter(
        self,
        function: FunctionType,
        closure: Closure | None,
        arguments: Sequence[Values],
        keywords: Mapping[str, Values],
        *,
        is_test: bool = False,
    ) -> Values:
        """Add a function's effects to the caller's, and return what it may give.

        It is read once for each set of arguments.
        """
        given = NONE.union(*arguments, *keywords.values(), [closure] if closure else [])
        is_temporary = is_test or any(map(self.objects.is_temporary, given))
        summaries = self._temporary if is_temporary else self._lasting
        key = (closure or function, tuple(arguments), tuple(keywords.items()), self.maker)
        summary = summaries.get(key)
        if summary is None:
            summary = summaries[key] = Summary(is_temporary=is_temporary)
            maker = self.maker

            def read() -> None:
                with self.within(summary, maker=maker):
                    self._read(summary, function, closure, arguments, keywords, is_test=is_test)

            if len(self._stack) < DEEPEST:
                read()
            elif not any(isinstance(one, Closure) for one in given):  # each call makes new ones, for ever
                self._put_off.append(read)
        self.add_callee(summary)
        return summary.result

    def _read(
        self,
        summary: Summary,
        function: FunctionType,
        closure: Closure | None,
        arguments: Sequence[Values],
        keywords: Mapping[str, Values],
        *,
        is_test: bool,
    ) -> None:
        """Read a function's body into a summary."""
        node = closure.node if closure else self.code.definition(function.__code__)
        if node is None:  # made by `exec`, so only its module variables can be seen
            for name, assigns in named_globals(function):
                effect = Effect(globals_root(function), name, Access.WRITES if assigns else Access.READS)
                summary.effects[effect] = self.code.location(function.__code__)
            return
        frame = Frame(self, function, node, closure.frame if closure else None)
        frame.is_test = is_test and not isinstance(node, ast.Lambda)
        self._stack[-1] = (summary, frame)
        frame.take(arguments, keywords)
        frame.run()
        summary.result = frame.result

    def parent_view(self, frame: Frame) -> Values:
        """Return what `super()` gives."""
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

    # Objects

    def made_root(self, site: Hashable) -> Root | None:
        if self.maker is None:
            return None
        return Root((self.maker, site), fixture_title(self.maker), self.maker)

    def make(self, site: Hashable, cls: type | None, given: Values = NONE) -> Made:
        """Return a new object. One that is given other shared state at the same place is another."""
        root = self.made_root(site)
        return Made((site, origins(given)), cls, root, root is None and self.is_in_temporary_call())

    def attribute(self, owner: Value, name: str) -> Values:
        """Return what `owner.name` may be, and note the read. A property is followed."""
        cls = class_of(owner)
        member = class_member(cls, name)
        if type(member) is property and self.can_follow(getter := Method(member.fget, owner)):
            return self.call(getter, [], {})
        found = self.objects.attribute(owner, name) | self.call_special(owner, "__getattr__", [NONE])
        if isinstance(owner, Existing) and is_a(owner, ModuleType):
            return self._of_module(vars(owner.thing), name, found)
        if isinstance(owner, Existing) and is_a(owner, type):
            return found | self.varying.of_attribute(owner.thing, name)
        if name in self.objects.fields(owner) or self.can_follow(Method(member, owner)):
            return found
        if stdlib.changes_its_object(cls, name) or is_end_of_patch(owner, name):
            return only(Mutator(owner, name)) | found
        if cls is None:
            return found
        return found | self.varying.of_attribute(cls, name)

    def _of_module(self, namespace: dict[str, Any], name: str, found: Values) -> Values:
        """Return what a module's variable may be, with more known if the module is the suite's."""
        file, thing = namespace.get("__file__"), namespace.get(name)
        if not (isinstance(file, str) and self.code.is_own(file)):
            return found
        title = f"{namespace['__name__']}.{name}"
        found = existing(thing, title, variable_kind(name, thing)) or found
        return found | self.varying.of_variable(namespace, name, thing)

    def set_attribute(self, owner: Value, name: str, values: Values) -> None:
        member = class_member(class_of(owner), name)
        if type(member) is property:
            self.call(Method(member.fset, owner), [values], {})
        self.objects.store(owner, name, values)

    def use(self, values: Values, *, may_change: bool = False) -> Values:
        """Note that code which is not followed has these values.

        It may read all of them, and call what can be called. Returns what is varying in them, since that goes
        into whatever the code makes of them.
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
        """Note that the current function reads or writes a field of some shared state."""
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
        """Surround a statement that sets something anew, unless it has read that first.

        Call what this gives between the reading and the setting.
        """
        self._read_lately = set()

        def settle() -> None:
            self._is_overwriting = is_certain

        yield settle
        self._is_overwriting = False
