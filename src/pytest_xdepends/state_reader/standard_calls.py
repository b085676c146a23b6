"""What a call into the standard library does, by the tables in stdlib.py."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Mapping
from types import GeneratorType
from typing import TYPE_CHECKING

from . import stdlib
from .call import Call
from .effects import (
    NONE,
    PROCESS,
    WHOLE,
    Access,
    Existing,
    Made,
    Method,
    Mutator,
    Part,
    Value,
    Values,
    Varying,
    only,
)
from .objects import (
    ITEMS,
    class_of,
    existing,
    is_a,
    module_root,
    root_of,
)
from .stdlib import Behaviour, Calls, Gives

if TYPE_CHECKING:
    from .call_reader import CallReader
    from .interpreter import Interpreter

(ENVIRONMENT,) = existing(os.environ, "os.environ")
OWN_FOLDER = Made("the current folder")
TARGET = "what is patched"  # the field of a patcher


class Patcher:
    """The type of what `mock.patch` gives."""


class StandardCalls:
    def __init__(self, interpreter: Interpreter, reader: CallReader) -> None:
        self._interpreter = interpreter
        self._objects = interpreter.objects
        self._reader = reader

    def read(self, callee: Value, module: str, name: str, call: Call) -> Values:
        cls = callee.thing if isinstance(callee, Existing) and is_a(callee, type) else None
        if module == "builtins" and (result := self._builtin(name, call)) is not None:
            return result
        if name == "getenv":
            return self._objects.item(ENVIRONMENT, call.key(0))
        if name == "_patch_stopall":
            self._interpreter.restore(stdlib.PATCHES)
        if name == "open" and call.opens_to_write:
            for path in call.argument(0):
                self._objects.touch(path, WHOLE, Access.WRITES_FILE)
        behaviour = stdlib.FUNCTIONS.get(name.lstrip("_"))
        if cls and (behaviour is None or behaviour.sets):  # `contextlib.chdir` puts the folder back
            return self._reader.construct(cls, call)
        self._reader.read_behind_the_scenes(module)
        if behaviour is None:
            return self._reader.opaque(call, may_change=False, name=f"{module}.{name}")
        if behaviour.sets == stdlib.FOLDER and OWN_FOLDER in call.argument(0):
            self._interpreter.restore(stdlib.FOLDER)
        elif behaviour.sets:
            self._interpreter.note(PROCESS, behaviour.sets, Access.WRITES, behaviour.sets)
        return self.behave(behaviour, call, f"{module}.{name}", cls)

    def _write_all(self, values: Values) -> None:
        for value in values:
            self._objects.touch(value, WHOLE, Access.WRITES)

    def behave(self, behaviour: Behaviour, call: Call, name: str, cls: type | None = None) -> Values:
        if behaviour.changes is not None:
            self._write_all(call.argument(behaviour.changes))
        if behaviour.gives is Gives.PATCHER:
            return self._patcher(name, call)
        if behaviour.gives is Gives.OWN_FOLDER:
            return only(OWN_FOLDER)
        if behaviour.gives is Gives.SAME and len(call.arguments) == 1:
            return call.argument(0)
        results = NONE
        if behaviour.calls is not Calls.WITH_NOTHING:
            functions = [one for one in call.given if self._is_callable(one)]
            if behaviour.gives is Gives.FUNCTION and (bound := _partial(functions, call)):
                return bound
            results = self._call_back(functions, behaviour.calls, call)
            call = _without(call, functions)
        new = self._reader.opaque(call, may_change=False, name=name)
        varying = frozenset(one for one in new if isinstance(one, Varying))
        if behaviour.gives in (Gives.NEW, Gives.FUNCTION):
            return new
        if behaviour.gives is Gives.SAME:
            return call.argument(0) | varying
        if behaviour.gives is Gives.ITEM:
            return call.frame.items(call.argument(0)).union(*call.arguments[1:], varying)
        collection = self._collection(behaviour.gives, call, results, cls)
        if name.startswith("random."):  # `choices` and `sample`
            return collection | varying
        return collection

    def _collection(self, gives: Gives, call: Call, results: Values, cls: type | None) -> Values:
        frame, node = call.frame, call.node
        columns = [frame.items(values) for values in call.arguments]
        items = NONE.union(*columns)
        if gives in (Gives.RESULTS, Gives.FUTURE):
            items = results
        elif gives is Gives.ROWS:
            items = frame.container(node, tuple, list(enumerate(columns)))
        elif gives is Gives.NUMBERED:
            items = frame.container(node, tuple, [(0, NONE), (1, items)])
        if gives not in (Gives.LIST, Gives.FUTURE):
            return frame.container(node, GeneratorType, [(ITEMS, items)])
        fields: list[tuple[Hashable, Values]] = [(ITEMS, items)] if columns else []
        if cls is None:  # a copy has the type of its original
            cls = next((class_of(one) for one in call.argument(0) if is_a(one, Mapping)), None)
        if cls and issubclass(cls, Mapping):
            fields += call.keywords.items()
        if cls is None or cls is tuple:
            cls = list
        return frame.container(node, cls, fields)

    def _is_callable(self, value: Value) -> bool:
        return isinstance(value, Mutator) or self._interpreter.can_follow(value)

    def _call_back(self, functions: list[Value], calls: Calls, call: Call) -> Values:
        results = NONE
        for function in functions:
            place = next((at for at, values in enumerate(call.arguments) if function in values), -1)
            arguments = call.arguments[place + 1 :]
            keywords = {name: values for name, values in call.keywords.items() if function not in values}
            if calls is Calls.WITH_ITEMS:
                arguments, keywords = list(map(call.frame.items, arguments)), {}
            elif calls is Calls.WITH_ARGS:
                arguments, keywords = self._unpacked(call.argument("args") or call.argument(place + 1), call)
            results |= self._reader.function(function, call._replace(arguments=arguments, keywords=keywords))
        return results

    def _unpacked(self, args: Values, call: Call) -> tuple[list[Values], dict[str, Values]]:
        """The arguments that a thread is to call its target with. A list's places are not known."""
        arguments = [call.frame.items(args)] * len(call.node.args + call.node.keywords) if args else []
        for value in args:
            if is_a(value, tuple) and (fields := self._objects.fields(value)):
                arguments = list(fields.values())
        keywords: dict[str, Values] = {}
        for value in call.argument("kwargs"):
            keywords.update(self._objects.named_fields(value))
        return arguments, keywords

    def _patcher(self, name: str, call: Call) -> Values:
        target, field = call.key(0), call.key(1)
        targets = NONE
        if isinstance(target, str):
            module, _, attribute = target.rpartition(".")
            targets = only(Part(module_root(module), attribute))
            if name.endswith("dict") and module in sys.modules:
                (owner,) = existing(sys.modules[module], module)
                targets = self._interpreter.attribute(owner, attribute)
        for owner in call.argument(0):
            targets |= self._objects.inside(owner, field)
        return call.frame.container(call.node, Patcher, [(TARGET, targets)])

    def start_patch(self, patcher: Value) -> None:
        self._interpreter.note(PROCESS, stdlib.PATCHES, Access.WRITES, stdlib.PATCHES)
        for target in self._objects.fields(patcher).get(TARGET, ()):
            if root := root_of(target):
                field = target.field if isinstance(target, Part) else WHOLE
                self._interpreter.note(root, field, Access.WRITES, stdlib.PATCHES)

    def _builtin(self, name: str, call: Call) -> Values | None:
        """What a built-in function gives that looks inside objects or frames. None for any other."""
        first = call.argument(0)
        if name in ("getattr", "hasattr", "setattr", "delattr"):
            return NONE.union(*(self._by_attribute_name(name, owner, call) for owner in first))
        if name == "type":
            return NONE.union(*(existing(class_of(value), "") for value in first))
        if name == "super":
            return self._interpreter.parent_view(call.frame)
        if name == "globals":
            return existing(sys.modules.get(call.frame.function.__globals__.get("__name__", "")), "")
        if name == "next":
            self._write_all(frozenset(one for one in first if class_of(one) is None))
        return None

    def _by_attribute_name(self, builtin: str, owner: Value, call: Call) -> Values:
        name = call.key(1)
        if builtin in ("setattr", "delattr"):
            self._objects.store(owner, name, call.argument(2))
            return NONE
        if isinstance(name, str):
            return self._interpreter.attribute(owner, name)
        return self._objects.item(owner, WHOLE)


def is_patcher(value: Value) -> bool:
    return getattr(class_of(value), "__name__", "") in ("Patcher", "_patch", "_patch_dict")


def _partial(functions: list[Value], call: Call) -> Values:
    """A function with one positional argument bound is a method of that. With more, it is called at once."""
    if len(call.arguments) == 1 and not NONE.union(*call.keywords.values()):
        return frozenset(functions)
    if len(call.arguments) != 2 or call.keywords:
        return NONE
    things = [one.thing for one in functions if isinstance(one, Existing)]
    return frozenset(Method(thing, receiver) for thing in things for receiver in call.argument(1))


def _without(call: Call, functions: list[Value]) -> Call:
    arguments = [values.difference(functions) for values in call.arguments]
    keywords = {name: values.difference(functions) for name, values in call.keywords.items()}
    return call._replace(arguments=arguments, keywords=keywords)


def is_end_of_patch(owner: Value, name: str) -> bool:
    return name == "stop" and is_patcher(owner)
