"""What stands in for the reader where that fails: the names that a test's compiled code uses."""

from __future__ import annotations

import dis
from collections.abc import Hashable, Iterable, Iterator
from types import FunctionType, ModuleType

from ..core.graph import reach
from .code import SuiteCode, file_of, nested
from .objects import PLAIN, is_data


def named_globals(function: FunctionType) -> Iterator[tuple[str, bool]]:
    """The module variables that a function names, each with whether it assigns there."""
    for code in nested(function.__code__):
        for step in dis.get_instructions(code):
            if step.opname.endswith("_GLOBAL"):
                yield step.argval, step.opname != "LOAD_GLOBAL"


def shared_names(code: SuiteCode, functions: Iterable[FunctionType]) -> dict[Hashable, str]:
    """The variables, classes and modules of the suite that these functions and their helpers name.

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
