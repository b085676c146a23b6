"""What loading, storing and passing on do to each kind of value, and which effects that has.

No code of the suite runs here: objects are inspected only through their dictionaries and types.
"""

from __future__ import annotations

import inspect
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import pytest

from .effects import BASE_TEMP, NONE, WHOLE, Existing, Made, Method, Part, Request, Root, Value, Values

Note = Callable[[Root, Hashable, bool], None]  # takes a root, a field and whether it is written

PLAIN = (str, bytes, int, float, complex, type(None), frozenset, range, Enum)
CODE = (ModuleType, FunctionType, BuiltinFunctionType, MethodType)
ITEMS = "[]"  # the field that stands for all that a made container holds
ON_DISK = ("rootpath", "rootdir", "inipath", "invocation_params", "cache")  # the same for every worker
MISSING = object()
TEMP_FACTORY = Made("tmp_path_factory")
TEMP_PATH = Made("tmp_path")
BASE_FOLDER = Made("basetemp", Path, BASE_TEMP)


def existing(thing: object, title: str) -> Values:
    if issubclass(type(thing), PLAIN):
        return NONE
    return frozenset({Existing(id(thing), thing, title)})


def as_cached(callee: Value, result: Values) -> Values:
    """What a function under `functools.cache` makes is shared by all its callers."""
    if not (isinstance(callee, Existing) and hasattr(type(callee.thing), "cache_info")):
        return result
    root = Root(id(callee.thing), f"the cached result of {callee.title}")
    return frozenset(
        Made(one.site, one.cls, root) if isinstance(one, Made) and not one.root else one for one in result
    )


def module_root(name: str) -> Root:
    return Root(("module", name), f"{name}.{{}}")


def globals_root(function: FunctionType) -> Root:
    return module_root(function.__globals__.get("__name__", ""))._replace(title="module variable {}")


def class_root(cls: type) -> Root:
    return Root(id(cls), f"class attribute {cls.__name__}.{{}}")


def root_of(value: Value) -> Root | None:
    if isinstance(value, (Made, Part)):
        return value.root
    if not isinstance(value, Existing):
        return None
    kind = type(value.thing)
    if issubclass(kind, ModuleType):
        return module_root(vars(value.thing).get("__name__", ""))
    if issubclass(kind, type):
        return class_root(value.thing)
    return Root(value.identity, "os.environ" if value.thing is os.environ else value.title)


def class_of(value: Value) -> type | None:
    if isinstance(value, Existing):
        return type(value.thing)
    if isinstance(value, Made):
        return value.cls
    return None


def is_class(value: Value) -> bool:
    return isinstance(value, Existing) and issubclass(type(value.thing), type)


def class_member(cls: type | None, name: str) -> Any:
    if cls is None:
        return MISSING
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


class Objects:
    def __init__(self, note: Note) -> None:
        self._note = note
        self._fields: dict[Made, dict[Hashable, Values]] = defaultdict(dict)  # all that was ever stored

    def touch(self, value: Value, field: Hashable, *, writes: bool) -> None:
        if root := root_of(value):
            self._note(root, value.field if isinstance(value, Part) else field, writes)

    def store(self, value: Value, field: Hashable, stored: Values) -> None:
        self.touch(value, field, writes=True)
        self.put(value, field, stored)

    def put(self, value: Value, field: Hashable, stored: Values) -> None:
        """Remember what a made object holds. What tests put into a shared one is known by its field alone."""
        if isinstance(value, Made) and (value.root is None or all(map(_is_lasting, stored))):
            fields = self._fields[value]
            fields[field] = fields.get(field, NONE) | stored

    def item(self, value: Value, key: Hashable) -> Values:
        """`value[key]`, or with WHOLE any of its items."""
        self.touch(value, key, writes=False)
        if isinstance(value, Made):
            fields = self._fields.get(value, {})
        else:
            fields = {}
        if key is WHOLE:
            held = NONE.union(*fields.values())
        else:
            held = fields.get(key) or fields.get(ITEMS, NONE) | fields.get(WHOLE, NONE)
        return held | self.inside(value, key)

    def inside(self, value: Value, field: Hashable) -> Values:
        if isinstance(value, Part):
            return frozenset({value})
        root = root_of(value)
        if not root:
            return NONE
        return frozenset({Part(root, field)})

    def attribute(self, value: Value, name: str) -> Values:
        if isinstance(value, Request):
            return _of_request(value, name)
        if value == TEMP_PATH and name == "parent":
            return frozenset({BASE_FOLDER})
        if value == BASE_FOLDER and name == "parent":
            return NONE  # all workers have that folder in common
        if isinstance(value, Existing) and is_class(value):
            cls = value.thing
        else:
            cls = class_of(value)
        if cls is pytest.Config and name in ON_DISK:
            return NONE
        if name == "__class__" and cls:
            return existing(cls, "")
        if name == "__dict__":
            return frozenset({value})
        self.touch(value, name, writes=False)
        if cls:
            for base in cls.__mro__[:-1]:
                self._note(class_root(base), name, False)
        if isinstance(value, Made) and name in self._fields[value]:
            return self._fields[value][name] or self.inside(value, name)
        return self._found(value, cls, name) or self._unknown_attribute(value, name)

    def _unknown_attribute(self, value: Value, name: str) -> Values:
        if isinstance(value, Made) and isinstance(value.site, type):  # a test's `self`, so it is the class's
            return frozenset({Part(class_root(value.site), name)})
        return self.inside(value, name)

    def _found(self, value: Value, cls: type | None, name: str) -> Values:
        member = class_member(cls, name)
        if isinstance(value, Existing):
            found = inspect.getattr_static(value.thing, name, member)
        else:
            found = member
        if found is MISSING or (found is member and type(found).__name__.endswith("descriptor")):
            return NONE
        if found is member and cls and (bound := _bound(found, value, cls)):
            return bound
        root = root_of(value)
        if found is member and cls:
            root = class_root(cls)
        return existing(found, root.title.replace("{}", name) if root else name)

    def reachable(self, value: Value) -> Iterator[Value]:
        """A value and what it holds, all of which code that we cannot read may look at."""
        found = {value: 0}
        todo = [value]
        for one in todo:
            yield one
            if found[one] < 3:
                for inner in self._held(one):
                    if inner not in found:
                        found[inner] = found[one] + 1
                        todo.append(inner)

    def _held(self, value: Value) -> Values:
        if isinstance(value, Made):
            return NONE.union(*self._fields.get(value, {}).values())
        if not isinstance(value, Existing) or issubclass(type(value.thing), (*CODE, type)):
            return NONE
        try:
            attributes = object.__getattribute__(value.thing, "__dict__")
        except AttributeError:
            return NONE
        held = (one for one in attributes.values() if issubclass(type(one), (dict, list, set)))
        return NONE.union(*(existing(one, value.title) for one in held))


def _is_lasting(value: Value) -> bool:
    return not isinstance(value, Made) or value.root is not None


def _bound(member: Any, receiver: Value, cls: type) -> Values:
    if type(member) is classmethod:
        return frozenset(Method(member.__func__, one) for one in existing(cls, ""))
    if type(member) is staticmethod:
        return existing(member.__func__, "")
    if type(member) is FunctionType and not is_class(receiver):
        return frozenset({Method(member, receiver)})
    return NONE


def test_instance(cls: type | None) -> Values:
    """The `self` of a test. It is new for each test, so only what it finds in its class is shared."""
    return frozenset({Made(cls, cls)}) if cls else NONE


def _of_request(request: Request, name: str) -> Values:
    parent = request.parent
    if name == "node":
        return frozenset({request})
    if name == "instance":
        return test_instance(getattr(parent, "cls", None))
    if name == "parent":
        return existing(parent, "request.node.parent")
    if name in ("config", "session", "cls", "module"):
        return existing(getattr(parent, name, None), f"request.{name}")
    return NONE
