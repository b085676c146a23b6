"""A quick look at compiled code, which spares most tests the reading of their source.

Code *may write* if it has an instruction that stores outside its own variables, or mentions a name that
may: a mutating method, or a function or class of the suite that may write in turn. Names alone decide,
so the answer errs only towards yes, and what the reader then finds is the same on every Python.
"""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from ..core.graph import reach
from .code import SuiteCode, nested
from .effects import MUTATORS
from .fixtures import Definition

_STORED = ("ATTR", "SUBSCR", "SLICE", "GLOBAL", "DEREF")
STORES = frozenset(
    opcode
    for name, opcode in dis.opmap.items()
    if name.startswith("INPLACE_") or (name.startswith(("STORE_", "DELETE_")) and name.endswith(_STORED))
)
BINARY_OP = dis.opmap.get("BINARY_OP", -1)
IN_PLACE = range(13, 26)  # its arguments for `+=` and the like
BUILTIN_WRITERS = {"setattr", "delattr", "next", "open", "getfixturevalue", "getbasetemp", "mktemp", "parent"}


class Prefilter:
    def __init__(self, code: SuiteCode) -> None:
        self._code = code
        self._classes: set[str] = set()  # that write only while an instance is made
        mentioned_by: dict[str, list[str]] = defaultdict(list)
        writers = [*MUTATORS, *BUILTIN_WRITERS]
        for name, function in self._helpers():
            codes = nested(function.__code__)
            if _has_own_closure(function) or any(map(_stores, codes)):
                writers.append(name)
            for other in {other for one in codes for other in one.co_names}:
                mentioned_by[other].append(name)
        self._writers = frozenset(reach(writers, lambda name: mentioned_by.get(name, ())))
        self._fixtures: dict[Definition, bool] = {}

    def _helpers(self) -> Iterator[tuple[str, FunctionType]]:
        """The suite's functions, by each name that reaches them. A class's reaches its special methods."""
        members = [member for module in self._code.modules() for member in list(vars(module).items())]
        seen: set[int] = set()
        for name, member in members:
            kind = type(member)
            if issubclass(kind, type):
                special = [
                    one for base in member.__mro__ for key, one in vars(base).items() if key.startswith("__")
                ]
                members += [(name, method) for method in special if type(method) is FunctionType]
                if not any(
                    self._code.owns(one) and one.__name__ not in ("__init__", "__post_init__")
                    for one in special
                ):
                    self._classes.add(name)
                members += self._class_members(member, seen)
            elif kind is property:
                members += [(name, member.fget), (name, member.fset)]
            elif callable(member) or kind is classmethod:
                if not (name.startswith("test") and kind is FunctionType and not member.__code__.co_names):
                    yield from ((name, layer) for layer in self._code.layers(member))

    @staticmethod
    def _class_members(cls: type, seen: set[int]) -> list[tuple[str, Any]]:
        bases = [base for base in cls.__mro__ if id(base) not in seen and base is not object]
        seen.update(map(id, bases))
        return [member for base in bases for member in vars(base).items() if not member[0].startswith("__")]

    def may_write(self, functions: Iterable[FunctionType]) -> bool:
        for function in functions:
            if function.__closure__ and _has_own_closure(function):
                return True
            for code in nested(function.__code__):
                if not self._writers.isdisjoint(code.co_names) or _stores(code):
                    return True
        return False

    def may_write_through(self, fixture: Definition) -> bool:
        """Whether using a fixture may write: by its own code, or for a wide one by what it hands out."""
        if fixture not in self._fixtures:
            layers = self._code.layers(fixture.func)
            if fixture.scope == "function":
                self._fixtures[fixture] = self.may_write(layers)
            else:
                codes = [nested(layer.__code__) for layer in layers]
                names = {name for own in codes for code in own for name in code.co_names}
                has_inner_function = any(len(own) > 1 for own in codes)
                self._fixtures[fixture] = has_inner_function or bool(
                    names & self._writers - self._classes - MUTATORS
                )
        return self._fixtures[fixture]


def _has_own_closure(function: FunctionType) -> bool:
    """A name in a closure says nothing of what it stands for."""
    return function.__code__.co_freevars not in ((), ("__class__",))


def _stores(code: CodeType) -> bool:
    opcodes = code.co_code[::2]
    if not STORES.isdisjoint(opcodes):
        return True
    steps = zip(opcodes, code.co_code[1::2], strict=True)
    return (
        BINARY_OP >= 0
        and BINARY_OP in opcodes
        and any(op == BINARY_OP and arg in IN_PLACE for op, arg in steps)
    )


def named_globals(function: FunctionType) -> Iterator[tuple[str, bool]]:
    """The module variables that a function names, each with whether it assigns there."""
    for code in nested(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname.endswith("_GLOBAL"):
                yield step.argval, step.opname != "LOAD_GLOBAL"
