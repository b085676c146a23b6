"""What a call does. The suite's own functions are followed, and a few others are known by name.

Any other function is taken to read all that it is given, to change none of it, and to return something
new. A method with a mutating name, such as `append`, also writes its object.
"""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Hashable, Mapping
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, NamedTuple

import pytest

from .code import file_of
from .effects import (
    BASE_TEMP,
    BLIND,
    MUTATORS,
    NONE,
    ONLY_IN_STDLIB,
    WHOLE,
    Closure,
    Existing,
    Made,
    Method,
    Part,
    Request,
    Value,
    Values,
)
from .objects import BASE_FOLDER, ITEMS, TEMP_FACTORY, class_member, class_of, existing, is_class, root_of

if TYPE_CHECKING:
    from .frames import Frame
    from .interpreter import Interpreter

(ENVIRONMENT,) = existing(os.environ, "os.environ")
KEYED = ("get", "setdefault", "pop")  # a mapping's methods that take a key and give its item
PASSED_THROUGH = ("vars", "iter", "enumerate", "reversed", "Path")  # what these return is their argument


class Call(NamedTuple):
    frame: Frame
    node: ast.Call
    arguments: list[Values]
    keywords: dict[str, Values]

    def key(self, place: int) -> Hashable:
        if place < len(self.node.args):
            return self.frame.key(self.node.args[place])
        return WHOLE

    def argument(self, place: int) -> Values:
        if place < len(self.arguments):
            return self.arguments[place]
        return NONE

    @property
    def opens_to_write(self) -> bool:
        modes = [*self.node.args, *(keyword.value for keyword in self.node.keywords if keyword.arg == "mode")]
        texts = [
            mode.value for mode in modes if isinstance(mode, ast.Constant) and isinstance(mode.value, str)
        ]
        return any(set(text) <= set("rwaxbt+") and set(text) & set("wax+") for text in texts)


class Calls:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._objects = interpreter.objects

    def read(self, frame: Frame, node: ast.Call) -> Values:
        arguments = [frame.value(argument) for argument in node.args]
        call = Call(
            frame, node, arguments, {word.arg or "**": frame.value(word.value) for word in node.keywords}
        )
        callee = node.func
        if isinstance(callee, ast.Attribute):
            results = [self._method(owner, callee.attr, call) for owner in frame.value(callee.value)]
        elif isinstance(callee, ast.Name) and frame.is_builtin(callee.id):
            return self._builtin(callee.id, call)
        else:
            results = [self._function(function, call) for function in frame.value(callee)]
        frame.line = node.lineno
        if results:
            return NONE.union(*results)
        return self._unknown(call)

    def _unknown(self, call: Call, cls: type | None = None) -> Values:
        for values in (*call.arguments, *call.keywords.values()):
            self._interpreter.use(values)
            for value in values:
                if root_of(value) == BASE_TEMP:  # as a rule, such a path is handed on to be written to
                    self._objects.touch(value, WHOLE, writes=True)
        return frozenset({self._interpreter.make(call.frame.site(call.node), cls)})

    def _function(self, callee: Value, call: Call) -> Values:
        interpreter = self._interpreter
        if isinstance(callee, Existing) and is_class(callee):
            return self._construct(callee.thing, call)
        if interpreter.can_follow(callee):
            return interpreter.call(callee, call.arguments, call.keywords)
        if isinstance(callee, Existing) and callee.thing is os.getenv:
            return self._objects.item(ENVIRONMENT, call.key(0))
        if isinstance(callee, Existing) and type(callee.thing) is FunctionType:
            self._read_behind_the_scenes(callee.thing.__globals__.get("__name__", ""))
        interpreter.use(frozenset({callee}))
        return interpreter.call_special(callee, "__call__", call.arguments) or self._unknown(call)

    def _read_behind_the_scenes(self, name: str) -> None:
        """The application may read its own module and the environment, and a new process the latter."""
        module = sys.modules.get(name)
        is_application = type(module) is ModuleType and self._interpreter.code.is_in_project(file_of(module))
        if is_application or name == "subprocess":
            for value in (ENVIRONMENT, *existing(module, name)):
                self._objects.touch(value, WHOLE, writes=False)

    def _construct(self, cls: type, call: Call) -> Values:
        if cls.__name__ in PASSED_THROUGH and len(call.arguments) == 1:
            return call.argument(0)
        given = NONE.union(*call.arguments, *call.keywords.values())
        made = self._interpreter.make(call.frame.site(call.node), cls, given)
        initializer = Method(class_member(cls, "__init__"), made)
        if self._interpreter.can_follow(initializer):
            self._interpreter.call(initializer, call.arguments, call.keywords)
            return frozenset({made})
        # As a dataclass or a namespace does, it may keep what it is given under those names.
        fields = class_member(cls, "__dataclass_fields__")
        named = zip(fields if isinstance(fields, dict) else (), call.arguments, strict=False)
        for name, values in (*named, *call.keywords.items()):
            self._objects.put(made, name, values)
        self._read_behind_the_scenes(cls.__module__)
        self._unknown(call)
        self._interpreter.call_special(made, "__post_init__", [])
        return frozenset({made})

    def _method(self, owner: Value, name: str, call: Call) -> Values:
        if isinstance(owner, Request) and name == "getfixturevalue":
            key = call.key(0)
            names = [key] if isinstance(key, str) else owner.named
            return NONE.union(*(self._interpreter.fixture_by_name(one, owner) for one in names))
        if owner == TEMP_FACTORY:
            return self._temporary_folder(name, call)
        cls = class_of(owner)
        is_namespace = is_class(owner) or issubclass(cls or object, ModuleType)
        if (
            is_namespace
            or name not in MUTATORS
            or self._interpreter.can_follow(Method(class_member(cls, name), owner))
        ):
            members = [one for one in self._interpreter.attribute(owner, name) if not isinstance(one, Part)]
            followed = [
                one
                for one in members
                if is_namespace or isinstance(one, Closure) or self._interpreter.can_follow(one)
            ]
            if followed or is_namespace:
                if followed:
                    return NONE.union(*(self._function(one, call) for one in followed))
                return self._unknown(call)
        return self._foreign_method(owner, cls, name, call)

    def _temporary_folder(self, name: str, call: Call) -> Values:
        if name == "getbasetemp":
            return frozenset({BASE_FOLDER})
        self._objects.touch(BASE_FOLDER, WHOLE, writes=True)
        return self._unknown(call)

    def _foreign_method(self, owner: Value, cls: type | None, name: str, call: Call) -> Values:
        objects = self._objects
        is_mapping = cls is not None and issubclass(cls, Mapping)
        if is_mapping and name in KEYED:
            key = call.key(0)
        else:
            key = WHOLE
        if name in ("joinpath", "join") and call.arguments:
            return objects.inside(owner, call.key(0)) or self._unknown(call)
        if _mutates(cls, name) or (name == "open" and call.opens_to_write):
            with self._interpreter.overwriting(name == "clear" and call.frame.branch_depth == 0) as settle:
                settle()
                objects.touch(owner, key, writes=True)
            added = NONE if root_of(owner) else NONE.union(*call.arguments)
            objects.put(owner, ITEMS, added)
        if name not in BLIND and key is WHOLE:
            self._read_receiver(owner, cls)
        result = self._unknown(call)
        if (is_mapping or cls is None) and name in KEYED:
            return objects.item(owner, key)
        if is_mapping and name in ("values", "items"):
            return frozenset({owner})
        return result

    def _read_receiver(self, owner: Value, cls: type | None) -> None:
        if isinstance(owner, Existing) and cls is pytest.Config:  # its methods do not look at our attributes
            self._interpreter.use(self._objects.attribute(owner, "option"))
        elif not (isinstance(owner, Made) and isinstance(owner.site, type)):  # nor do a TestCase's
            self._interpreter.use(frozenset({owner}))
            self._read_behind_the_scenes(cls.__module__ if cls else "")

    def _builtin(self, name: str, call: Call) -> Values:
        first = call.argument(0)
        if name in ("getattr", "hasattr", "setattr", "delattr"):
            return NONE.union(*(self._by_attribute_name(name, owner, call) for owner in first))
        if name == "type":
            return NONE.union(*(existing(class_of(value), "") for value in first))
        if name in ("super", "globals"):
            return self._interpreter.context(name, call.frame)
        if name in PASSED_THROUGH:
            return first
        if name == "next" or (name == "open" and call.opens_to_write):
            for value in first:
                if name == "open" or not issubclass(class_of(value) or object, (list, dict, set)):
                    self._objects.touch(value, WHOLE, writes=True)
        return self._unknown(call, {"dict": dict, "list": list, "set": set}.get(name))

    def _by_attribute_name(self, builtin: str, owner: Value, call: Call) -> Values:
        name = call.key(1)
        if builtin in ("setattr", "delattr"):
            self._objects.store(owner, name, call.argument(2))
            return NONE
        if isinstance(name, str):
            return self._interpreter.attribute(owner, name)
        return self._objects.item(owner, WHOLE)


def _mutates(cls: type | None, name: str) -> bool:
    is_stdlib = cls is not None and cls.__module__.partition(".")[0] in sys.stdlib_module_names
    if name == "get":
        return is_stdlib and cls is not None and cls.__name__.endswith("Queue")
    return name in MUTATORS and (is_stdlib or name not in ONLY_IN_STDLIB)
