"""What loading, storing and passing on do to each kind of value, and which effects that has.

No code of the suite runs here: objects are inspected only through their dictionaries and types.

What stays true: all that one test has put into objects that are not shared is forgotten with that test.
So no object gathers the values of all tests, and reading them is linear.
"""

from __future__ import annotations

import dis
import inspect
import os
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum
from itertools import islice
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from ...graph.edges import reach
from .code import MISSING, SuiteCode, class_member, file_of, nested
from .effects import (
    BASE_TEMP,
    NONE,
    WHOLE,
    Access,
    Argument,
    Closure,
    Existing,
    Made,
    Method,
    Mutator,
    Part,
    Request,
    Root,
    Value,
    Values,
    Variable,
    Varying,
    only,
)

if TYPE_CHECKING:
    from .interpreter import Interpreter

Fields = dict[Hashable, Values]

PLAIN = (str, bytes, int, float, complex, type(None), frozenset, range, Enum)
CODE = (ModuleType, FunctionType, BuiltinFunctionType, MethodType)
CONTAINERS = (dict, list, set)
# Objects of these modules keep nothing that a test could pass on.
STATELESS = (
    "re",
    "logging",
    "datetime",
    "decimal",
    "uuid",
    "typing",
    "string",
    "_pytest",
    "hypothesis",
    "faker",
)
ITEMS = "[]"  # the field that stands for all that a made container holds
ON_DISK = ("rootpath", "rootdir", "inipath", "invocation_params", "cache")  # the same for every worker
DEEPEST = 3  # levels inside a value that code which is not followed is taken to look at
MOST_INSPECTED = 100  # items of a container that exists already
TEMP_FACTORY = Made("tmp_path_factory")
TEMP_PATH = Made("tmp_path")
MONKEYPATCH = Made("monkeypatch", pytest.MonkeyPatch)
RECEIVERS = "self of super()"  # a field of what `super()` gives
BASE_FOLDER = Made("basetemp", Path, BASE_TEMP)


def existing(thing: object, title: str, variable: Variable | None = None) -> Values:
    if issubclass(type(thing), PLAIN):
        return NONE
    return only(Existing(id(thing), thing, title, variable))


def is_data(thing: object) -> bool:
    return not issubclass(type(thing), (*CODE, type))


def variable_kind(name: str, thing: Any) -> Variable | None:
    """Return what kind of state a module's variable may hold, or None for a constant."""
    kind = type(thing)
    if issubclass(kind, CONTAINERS):
        is_constant = name.isupper() and len(thing) > 0  # unless it is seen to be written
        return None if is_constant else Variable.CONTAINER
    is_stateless = issubclass(kind, (tuple, PurePath)) or kind.__module__.partition(".")[0] in STATELESS
    if is_stateless or not is_data(thing):
        return None
    return Variable.OBJECT


def module_root(name: str) -> Root:
    return Root(("module", name), f"{name}.{{}}")


def globals_root(function: FunctionType) -> Root:
    return Root(("module", function.__globals__.get("__name__", "")), "module variable {}")


def class_root(cls: type) -> Root:
    return Root(id(cls), f"class attribute {cls.__name__}.{{}}")


def root_of(value: Value) -> Root | None:
    """Return the shared state that a value is or is a part of, if there is any."""
    if isinstance(value, (Made, Part)):
        return value.root
    if not isinstance(value, Existing):
        return None
    kind = type(value.thing)
    if issubclass(kind, ModuleType):
        return module_root(vars(value.thing).get("__name__", ""))
    if issubclass(kind, type):
        return class_root(value.thing)
    if value.thing is os.environ:
        return Root(value.identity, "os.environ")
    return Root(value.identity, value.title, variable=value.variable)


def class_of(value: Value) -> type | None:
    """Return a value's class, if that is known."""
    if isinstance(value, Existing):
        return type(value.thing)
    if isinstance(value, Made):
        return value.cls
    return None


def is_a(value: Value, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(class_of(value) or object, kinds)


class Objects:
    """Knows what each value holds, and notes the effects of loading and storing."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._note = interpreter.note
        self._lasting: dict[Value, Fields] = {}  # all that was ever stored
        self._temporary: dict[Made, Fields] = {}  # the same, with what this test has stored

    def forget_test(self) -> None:
        self._temporary.clear()

    def is_temporary(self, value: Value) -> bool:
        """Return whether a value lasts no longer than the test that is being read."""
        if isinstance(value, Made):
            return value.is_temporary or value in self._temporary
        if isinstance(value, (Method, Mutator)):
            return self.is_temporary(value.receiver)
        return isinstance(value, Closure) and value.frame.is_temporary

    def fields(self, value: Value) -> Fields:
        if not isinstance(value, Made):
            return self._lasting.get(value, {})
        return self._temporary.get(value) or self._lasting.get(value, {})

    def named_fields(self, value: Value) -> dict[str, Values]:
        """Return what `**value` passes on."""
        return {name: held for name, held in self.fields(value).items() if isinstance(name, str)}

    def touch(self, value: Value, field: Hashable, access: Access = Access.READS) -> None:
        """Note a read or write of one field of a value, if the value is shared state."""
        if isinstance(value, Varying):
            if value.root:
                self._note(value.root, WHOLE, Access.DEPENDS)
        elif isinstance(value, Part):
            self._note(value.root, value.field, access)
        elif root := root_of(value):
            self._note(root, field, access)

    def hand_over(self, value: Value) -> None:
        """Note that code which is not followed has this value, and may change it."""
        root = root_of(value)
        if root and root.variable and not (isinstance(value, Part) and value.is_plain):
            self._note(root, WHOLE, Access.HANDS_OVER)

    def store(self, value: Value, field: Hashable, stored: Values) -> None:
        self.touch(value, field, Access.WRITES)
        self.put(value, field, stored)

    def put(self, value: Value, field: Hashable, stored: Values) -> None:
        """Remember what a made object holds. What tests put into a shared one is known by its field alone."""
        if isinstance(field, Argument):
            field = WHOLE
        if isinstance(value, Existing):
            self._keep_varying(value, field, stored)
        if not isinstance(value, Made):
            return
        if value.root:
            if any(self.is_temporary(one) or (isinstance(one, Made) and not one.root) for one in stored):
                stored = only(Part(value.root, field))
            fields = self._lasting.setdefault(value, {})
        elif self._interpreter.is_in_temporary_call() or self.is_temporary(value):
            if value not in self._temporary:
                self._temporary[value] = dict(self._lasting.get(value, {}))
            fields = self._temporary[value]
        else:
            fields = self._lasting.setdefault(value, {})
        fields[field] = fields.get(field, NONE) | stored

    def _keep_varying(self, value: Existing, field: Hashable, stored: Values) -> None:
        """Remember the varying values that an import or a wide fixture puts into an existing object."""
        if varying := self._interpreter.varying.lasting(stored, value.title.removeprefix("module ")):
            fields = self._lasting.setdefault(value, {})
            fields[field] = fields.get(field, NONE) | varying

    def item(self, value: Value, key: Hashable) -> Values:
        """Return `value[key]`, or with WHOLE any of its items."""
        self.touch(value, key)
        fields, field = self.fields(value), key
        if isinstance(key, Argument):
            key = WHOLE
        if key is WHOLE:
            held = NONE.union(*fields.values())
            is_plain = bool(fields) and not held
        elif key in fields:
            held = fields[key]
            is_plain = not held
        else:
            held = fields.get(ITEMS, NONE) | fields.get(WHOLE, NONE)
            is_plain = ITEMS in fields and not held
        if isinstance(value, Existing):
            real = _real_items(value.thing, key)
            held = held.union(*(existing(item, value.title) for item in real))
            is_plain = bool(real) and all(issubclass(type(item), PLAIN) for item in real)
        return held | self.inside(value, field, is_plain=is_plain)

    def items(self, values: Values) -> Values:
        """Return what going through these gives. That uses up an iterator."""
        for value in values:
            if class_member(class_of(value), "__next__") is not MISSING:
                self.touch(value, WHOLE, Access.WRITES)
        return NONE.union(*(self.item(value, WHOLE) for value in values))

    def inside(self, value: Value, field: Hashable, *, is_plain: bool = False) -> Values:
        """Return a value that stands for an unknown part of this one."""
        if isinstance(value, (Part, Varying)):
            return only(value)
        if root := root_of(value):
            return only(Part(root, field, is_plain))
        return NONE

    def attribute(self, value: Value, name: str) -> Values:
        """Return what a stored attribute of a value may be, and note the read."""
        if isinstance(value, Request):
            return _of_request(value, name)
        if value == TEMP_PATH and name == "parent":
            return only(BASE_FOLDER)
        if value == BASE_FOLDER and name == "parent":
            return NONE  # all workers have that folder in common
        cls = class_of(value)
        if isinstance(value, Existing) and is_a(value, type):
            cls = value.thing
        if cls is pytest.Config and name in ON_DISK:
            return NONE
        if name == "__class__" and cls:
            return existing(cls, "")
        if name == "__dict__":
            return only(value)
        self.touch(value, name)
        if cls:
            for base in cls.__mro__[:-1]:
                self._note(class_root(base), name, Access.READS)
        fields = self.fields(value)
        if name in fields:
            return fields[name] or self.inside(value, name, is_plain=True)
        return self._found(value, cls, name)

    def _found(self, value: Value, cls: type | None, name: str) -> Values:
        """Return an attribute that no code which was followed has set."""
        member = found = class_member(cls, name)
        if isinstance(value, Existing):
            found = inspect.getattr_static(value.thing, name, member)
        is_inherited = cls is not None and found is member
        if is_inherited and type(found).__name__.endswith("descriptor"):
            found = MISSING
        if cls and is_inherited and (bound := _bound(found, value, cls)):
            return bound
        if found is not MISSING and not issubclass(type(found), PLAIN):
            root = class_root(cls) if cls and is_inherited else root_of(value)
            if root is None:
                return existing(found, name)
            kind = variable_kind(name, found) if root.variable else None
            return existing(found, root.title.replace("{}", name), kind)
        is_plain = found is not MISSING
        if isinstance(value, Made) and isinstance(value.site, type):  # a test's `self`, so it is the class's
            return only(Part(class_root(value.site), name, is_plain))
        return self.inside(value, name, is_plain=is_plain)

    def reachable(self, value: Value) -> Iterator[Value]:
        """Yield a value and what it holds, all of which code that is not followed may look at."""
        depths = {value: 0}
        todo = [value]
        for one in todo:
            yield one
            if depths[one] < DEEPEST:
                for inner in self._held(one):
                    if inner not in depths:
                        depths[inner] = depths[one] + 1
                        todo.append(inner)

    def _held(self, value: Value) -> Values:
        """Return the values that an object is known to hold in its fields."""
        if isinstance(value, Made):
            return NONE.union(*self.fields(value).values())
        if not isinstance(value, Existing) or not is_data(value.thing):
            return NONE
        varying = NONE.union(*self.fields(value).values())
        try:
            attributes = object.__getattribute__(value.thing, "__dict__")
        except AttributeError:
            return varying
        held = (one for one in attributes.values() if issubclass(type(one), CONTAINERS))
        return varying.union(*(existing(one, value.title) for one in held))


def _real_items(container: Any, key: Hashable) -> list[object]:
    """Return the first few items of an existing container, or the one with this key."""
    if type(container) not in (*CONTAINERS, tuple):
        return []
    items = container
    if type(container) is dict:
        items = [container[key]] if key in container else container.values()
    return list(islice(items, MOST_INSPECTED))


def _bound(member: Any, receiver: Value, cls: type) -> Values:
    """Return a class's function as it is when reached through `receiver`: bound, or static."""
    if type(member) is classmethod:
        return frozenset(Method(member.__func__, one) for one in existing(cls, ""))
    if type(member) is staticmethod:
        return existing(member.__func__, "")
    if type(member) is FunctionType and not is_a(receiver, type):
        return only(Method(member, receiver))
    return NONE


def test_instance(cls: type | None) -> Values:
    """Return the `self` of a test. It is new for each test, so only what it finds in its class is shared."""
    return only(Made(cls, cls)) if cls else NONE


def _of_request(request: Request, name: str) -> Values:
    """Return what an attribute of pytest's `request` is."""
    parent = request.parent
    if name == "node":
        return only(request)
    if name == "instance":
        return test_instance(getattr(parent, "cls", None))
    if name == "parent":
        return existing(parent, "request.node.parent")
    if name in ("config", "session", "cls", "module"):
        return existing(getattr(parent, name, None), f"request.{name}")
    return NONE


def named_globals(function: FunctionType) -> Iterator[tuple[str, bool]]:
    """Yield the module variables that a function names, each with whether it assigns there."""
    for code in nested(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname.endswith("_GLOBAL"):
                yield step.argval, step.opname != "LOAD_GLOBAL"


def shared_names(code: SuiteCode, functions: Iterable[FunctionType]) -> dict[Hashable, str]:
    """Return the variables, classes and modules of the suite that these functions and their helpers name.

    Each has a key that is the same wherever it is named.
    """
    found: dict[Hashable, str] = {}

    def visit(function: FunctionType) -> Iterator[FunctionType]:
        namespace = function.__globals__
        for name, assigns in named_globals(function):
            thing = namespace.get(name)
            if assigns or (name in namespace and issubclass(type(thing), PLAIN)):
                found[id(namespace), name] = name
            elif type(thing) is ModuleType:
                if code.is_in_project(file_of(thing)) or thing.__name__ == "os":
                    found[id(thing)] = name
            elif layers := code.layers(thing):
                yield from layers
            elif name in namespace and (is_data(thing) or code.owns_class(thing)):
                found[id(thing)] = name

    reach(functions, visit)
    return found
