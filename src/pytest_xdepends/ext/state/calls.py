"""What a call does. There are three kinds of callee:

- The suite's own functions and classes are followed.
- The standard library's do what stdlib.py says.
- Any other reads all that it is given, and gives something new. It is not taken to change anything, but a
  module variable that it gets is noted as *handed over*. A method with a mutating name, such as `append`,
  writes its object.

A callee that is not followed gives a varying value if it is given one, or if its name speaks of chance.
"""

from __future__ import annotations

import ast
import dataclasses
import re
import sys
from collections.abc import Hashable, Mapping
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

import pytest

from . import stdlib
from .code import MISSING, class_member, file_of
from .effects import (
    BASE_TEMP,
    NONE,
    PROCESS,
    WHOLE,
    Access,
    Closure,
    Existing,
    Made,
    Method,
    Mutator,
    Part,
    Request,
    Value,
    Values,
    Varying,
    only,
)
from .objects import (
    BASE_FOLDER,
    ITEMS,
    RECEIVERS,
    TEMP_FACTORY,
    class_of,
    existing,
    is_a,
    module_root,
    root_of,
)
from .stdlib import OS_ENVIRON, Behaviour, Call, Gives, StandardCalls, is_end_of_patch, is_patcher

if TYPE_CHECKING:
    from .frames import Frame
    from .interpreter import Interpreter

KEYED = ("get", "setdefault", "pop")  # a mapping's methods that take a key and give its item

# These are searched for in `module.name`, and in the callee as it is written.
TEMPORARY = re.compile(r"mk[ds]?temp|Temporary(Directory|File)")
CHANCE = re.compile(
    r"uuid[147]|random|rand(int|range)|fake|unique|secrets\.|token_(hex|urlsafe)|getpid"
    r"|\btime\.(strftime|monotonic)|\btime(_ns)?$|now$"
)


class CallReader:
    """Reads one call, and notes its effects."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._objects = interpreter.objects
        self._standard = StandardCalls(interpreter, self)

    def read(self, frame: Frame, node: ast.Call) -> Values:
        """Note what a call in the source reads and writes, and return what it may give."""
        call = Call(frame, node, [], {})
        for place, argument in enumerate(node.args):
            call.arguments.append(self._argument(call, argument, place))
        for keyword in node.keywords:
            self._add_keyword(call, keyword)
        callee = node.func
        if isinstance(callee, ast.Attribute):
            owners = frame.value(callee.value)
            frame.line = node.lineno
            if not owners:
                return self.opaque(call, may_change=callee.attr not in stdlib.PLAIN_METHODS)
            return NONE.union(*(self._method(owner, callee.attr, call) for owner in owners))
        functions = frame.value(callee)
        frame.line = node.lineno
        if not functions:
            return self.opaque(call, may_change=True)
        return NONE.union(*(self.function(function, call) for function in functions))

    def _argument(self, call: Call, node: ast.expr, place: int | str) -> Values:
        """Return what an argument may be.

        Displays that hold nothing shared are all alike, so that a helper is read once for all tests.
        """
        if not isinstance(node, (ast.Dict, ast.List)):
            return call.frame.value(node)
        is_constant = all(isinstance(part, (ast.Constant, ast.Load)) for part in ast.iter_child_nodes(node))
        if not is_constant:
            (display,) = call.frame.value(node)
            if not all(map(_is_own_data, self._objects.reachable(display))):
                return only(display)
        cls = dict if isinstance(node, ast.Dict) else list
        return only(Made((_dotted(call.node.func), place), cls))

    def _add_keyword(self, call: Call, keyword: ast.keyword) -> None:
        """Add a keyword argument to a call, or all that a `**mapping` is known to hold."""
        if keyword.arg:
            call.keywords[keyword.arg] = self._argument(call, keyword.value, keyword.arg)
            return
        for value in call.frame.value(keyword.value):
            call.keywords.update(self._objects.named_fields(value))
            call.keywords[ITEMS] = call.argument(ITEMS) | self._objects.item(value, WHOLE)

    def opaque(self, call: Call, *, may_change: bool, name: str = "", cls: type | None = None) -> Values:
        """Read a call that is not followed."""
        interpreter = self._interpreter
        varying = interpreter.use(call.given, may_change=may_change)
        if any(root_of(value) == BASE_TEMP for value in call.given):  # as a rule, to be written to
            self._objects.touch(BASE_FOLDER, WHOLE, Access.WRITES)
        for text in (name, _dotted(call.node.func)):
            if TEMPORARY.search(text):
                varying |= {interpreter.varying.make(is_folder=True)}
            elif CHANCE.search(text) and not cls:  # a generator of random numbers gives each test new ones
                varying |= {interpreter.varying.make(is_folder=False)}
        return varying | {interpreter.make(call.frame.site(call.node), cls)}

    # Functions and classes

    def function(self, callee: Value, call: Call) -> Values:
        """Note the effects of calling one possible callee, and return what it may give."""
        interpreter = self._interpreter
        if isinstance(callee, Mutator):
            return self._foreign_method(callee.receiver, callee.name, call)
        if interpreter.can_follow(callee):
            return interpreter.call(callee, call.arguments, call.keywords)
        if standard := _standard_name(callee):
            return self._standard.read(callee, *standard, call)
        if isinstance(callee, Existing) and is_a(callee, type):
            return self.construct(callee.thing, call)
        name = ""
        if isinstance(callee, Existing) and type(callee.thing) is FunctionType:
            name = callee.thing.__name__
            self.read_behind_the_scenes(callee.thing.__globals__.get("__name__", ""))
        varying = interpreter.use(only(callee))
        result = interpreter.call_special(callee, "__call__", call.arguments)
        if result:
            return result
        return varying | self.opaque(call, may_change=True, name=name)

    def read_behind_the_scenes(self, name: str) -> None:
        """Note what the code of a module that is not followed may read.

        The application may read its own variables too.
        """
        if stdlib.has_module(name):
            package = name.partition(".")[0].lstrip("_")
            if package in stdlib.DEPENDS_ON:
                self._interpreter.note(PROCESS, stdlib.DEPENDS_ON[package], Access.READS)
            if package == "importlib":
                self.read_import_path()
            if package == "subprocess":
                self._objects.touch(OS_ENVIRON, WHOLE)
            return
        for setting in stdlib.SETTINGS:
            self._interpreter.note(PROCESS, setting, Access.READS)
        module = sys.modules.get(name)
        if type(module) is ModuleType and self._interpreter.code.is_in_project(file_of(module)):
            for value in (OS_ENVIRON, *existing(module, name)):
                self._objects.touch(value, WHOLE)

    def read_import_path(self) -> None:
        self._interpreter.note(PROCESS, stdlib.ENVIRONMENT, Access.READS)
        for value in existing(sys.path, "sys.path") | existing(sys.modules, "sys.modules"):
            self._objects.touch(value, WHOLE)

    def construct(self, cls: type, call: Call) -> Values:
        """Note the effects of calling a class, and return the new object."""
        interpreter = self._interpreter
        made = interpreter.make(call.frame.site(call.node), cls, call.given)
        initializer = Method(class_member(cls, "__init__"), made)
        if interpreter.can_follow(initializer):
            interpreter.call(initializer, call.arguments, call.keywords)
            return only(made)
        is_standard = stdlib.has_module(cls.__module__)
        is_record = is_standard or interpreter.code.owns_class(cls) or bool(_field_names(cls))
        for name, values in self._fields_given(cls, call):
            if not is_record:  # a client is not what it was built with, but it may keep its state in a folder
                values = frozenset(one for one in values if not isinstance(one, Varying) or one.is_folder)
            self._objects.put(made, name, values)
        self.read_behind_the_scenes(cls.__module__)
        result = self.opaque(call, may_change=not is_record, name=cls.__name__, cls=cls)
        interpreter.call_special(made, "__post_init__", [])
        varying = [one for one in result if isinstance(one, Varying)]
        if is_standard and not call.keywords:
            return only(made).union(varying)
        return only(made).union(one for one in varying if one.is_folder and not is_record)

    def _fields_given(self, cls: type, call: Call) -> list[tuple[Hashable, Values]]:
        """Return the fields that a new object may have.

        As a dataclass or a namespace does, an object may keep what it is given under those names.
        """
        names = _field_names(cls)
        given = {**dict(zip(names, call.arguments, strict=False)), **call.keywords}
        if dataclasses.is_dataclass(cls):
            bare = call._replace(arguments=[], keywords={})
            for field in dataclasses.fields(cls):
                if field.name not in given and field.default_factory is not dataclasses.MISSING:
                    (factory,) = existing(field.default_factory, field.name)
                    given[field.name] = self.function(factory, bare)
        fields: list[tuple[Hashable, Values]] = list(given.items())
        if issubclass(cls, tuple):
            fields += [(place, given.get(name, NONE)) for place, name in enumerate(names)]
        return fields

    # Methods

    def _method(self, owner: Value, name: str, call: Call) -> Values:
        """Note the effects of calling a method of one possible owner, and return what it may give."""
        interpreter = self._interpreter
        if isinstance(owner, Request) and name == "getfixturevalue":
            key = call.key(0)
            names = [key] if isinstance(key, str) else owner.named
            return NONE.union(*(interpreter.tests.fixture_by_name(one, owner) for one in names))
        if owner == TEMP_FACTORY:
            if name == "getbasetemp":
                return only(BASE_FOLDER)
            self._objects.touch(BASE_FOLDER, WHOLE, Access.WRITES)
            return self.opaque(call, may_change=False, name=name)
        fields = self._objects.fields(owner)
        if RECEIVERS in fields and name not in fields:  # a method of a base class that is not the suite's
            return NONE.union(*(self._foreign_method(one, name, call) for one in fields[RECEIVERS]))
        cls = class_of(owner)
        if is_a(owner, (type, ModuleType, FunctionType)) or _unimported_module(owner):
            return self._member_of_namespace(owner, name, call)
        if name in fields or not stdlib.changes_its_object(cls, name):
            members = interpreter.attribute(owner, name)
        else:  # taking the method would read the object, which a blind write does not
            members = only(Method(class_member(cls, name), owner))
        own = [one for one in members if isinstance(one, Closure) or interpreter.can_follow(one)]
        if name in fields:
            own += [one for one in members if isinstance(one, Mutator)]
        if own:
            return NONE.union(*(self.function(one, call) for one in own))
        return self._foreign_method(owner, name, call)

    def _member_of_namespace(self, owner: Value, name: str, call: Call) -> Values:
        """Read a call of a function that is reached through its module or class."""
        members = [
            one for one in self._interpreter.attribute(owner, name) if isinstance(one, (Existing, Method))
        ]
        if members:
            return NONE.union(*(self.function(one, call) for one in members))
        module = _unimported_module(owner)
        if isinstance(owner, Existing):
            module = str(getattr(owner.thing, "__module__", None) or owner.thing.__name__)
        if stdlib.has_module(module):
            return self._standard.read(Part(module_root(module), name), module, name, call)
        self.read_behind_the_scenes(module)
        return self.opaque(call, may_change=True)

    def call_unseen(self, method: Mutator) -> None:
        """Read a method that code which is not followed has been given, and will call."""
        if is_end_of_patch(method.receiver, method.name):
            self._interpreter.restore(stdlib.PATCHES)
        else:
            self._objects.touch(method.receiver, WHOLE, Access.WRITES)

    def _foreign_method(self, owner: Value, name: str, call: Call) -> Values:
        """Read a call of a method whose code is not the suite's, by its name and class."""
        objects, cls = self._objects, class_of(owner)
        if is_patcher(owner) and name == "start":
            self._standard.start_patch(owner)
        elif is_end_of_patch(owner, name):
            self._interpreter.restore(stdlib.PATCHES)
        if name in ("joinpath", "join") and call.arguments:
            inside = objects.inside(owner, call.key(0))
            if inside:
                return inside | self._interpreter.use(call.given)
        is_mapping = is_a(owner, Mapping)
        key = call.key(0) if is_mapping and name in KEYED else WHOLE
        if stdlib.changes_its_object(cls, name) or (name == "open" and call.opens_to_write):
            self._change(owner, name, key, call)
        is_known = _is_standard_method(cls, name)
        varying = NONE
        if name not in stdlib.BLIND and key is WHOLE:
            varying = self._read_receiver(owner, name)
        if name in KEYED and (is_mapping or (cls is None and not call.is_a_request)):
            self._interpreter.use(call.argument(0))
            return objects.item(owner, key) | call.argument(1)
        behaviour = stdlib.METHODS.get(name)
        if name == "get" and stdlib.changes_its_object(cls, name):  # of a queue
            behaviour = Behaviour(Gives.ITEM)
        if behaviour and (is_known or cls is None):
            return self._standard.behave(
                behaviour, call._replace(arguments=[only(owner), *call.arguments]), name
            )
        return varying | self.opaque(call, may_change=not is_known)

    def _change(self, owner: Value, name: str, key: Hashable, call: Call) -> None:
        """Note that a method writes to its object, and that the object now holds the arguments."""
        if name in stdlib.ON_DISK:
            self._objects.touch(owner, key, Access.WRITES_FILE)
            return
        with self._interpreter.overwriting(name == "clear" and call.frame.is_certain) as settle:
            settle()
            self._objects.touch(owner, key, Access.WRITES)
        added = NONE.union(*call.arguments)
        if name in ("extend", "extendleft", "update"):
            added = call.frame.items(added)
        self._objects.put(owner, ITEMS if key is WHOLE else key, added.union(*call.keywords.values()))

    def _read_receiver(self, owner: Value, name: str) -> Values:
        """Read the object of a method that is not followed. Returns what is varying in it."""
        cls = class_of(owner)
        if isinstance(owner, Existing) and cls is pytest.Config:  # its methods do not look at our attributes
            return self._interpreter.use(self._objects.attribute(owner, "option"))
        if isinstance(owner, Made) and isinstance(owner.site, type):  # nor do a TestCase's
            return NONE
        may_be_any_method = cls is not None or name not in stdlib.PLAIN_METHODS or name in KEYED
        if may_be_any_method:
            if not is_a(owner, (dict, list, set, tuple)):
                self._objects.hand_over(owner)
            self.read_behind_the_scenes(cls.__module__ if cls else "")
        return self._interpreter.use(only(owner))


def _is_own_data(value: Value) -> bool:
    if isinstance(value, Made):
        return value.is_temporary and value.cls in (dict, list, tuple, None)
    return isinstance(value, Varying) and not value.root


def _standard_name(callee: Value) -> tuple[str, str] | None:
    """Return the module and name of a callee from the standard library, or else None."""
    if isinstance(callee, Existing):
        return stdlib.name_of(callee.thing)
    if isinstance(callee, Method):
        return stdlib.name_of(callee.function)
    if isinstance(callee, Part) and isinstance(callee.root.key, tuple) and callee.root.key[0] == "module":
        module = callee.root.key[1]  # which only the test will import
        if stdlib.has_module(module):
            return module, str(callee.field)
    return None


def _is_standard_method(cls: type | None, name: str) -> bool:
    if cls is None:
        return name in stdlib.PLAIN_METHODS
    base = next((base for base in cls.__mro__ if name in vars(base)), cls)
    return stdlib.has_module(base.__module__)


def _unimported_module(value: Value) -> str:
    if isinstance(value, Made) and isinstance(value.site, str) and value.root == module_root(value.site):
        return value.site
    return ""


def _field_names(cls: type) -> list[str]:
    for member in (class_member(cls, "__dataclass_fields__"), class_member(cls, "_fields")):
        if member is not MISSING and isinstance(member, (dict, tuple)):
            return list(member)
    return []


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
