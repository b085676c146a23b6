"""Which code is the suite's own, and its syntax trees.

The application and installed packages are left out, since their caches would tie everything. A file is
the suite's own if it is a test file or a conftest, defines a fixture under rootdir, lies beside a test
file or below the folder of one, or has a name such as `helpers` or `tests` in its path. Rootdir itself
is no folder of tests for what lies below it, since that is where the application is.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import pytest

from ...graph.declarations import Location
from ...paths import relative

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

MISSING = object()
HELPERS = re.compile(r"(^|_)(test(s|ing|lib|utils?)?|helpers?|support|fixtures?|pages?|steps?)(_|\.py$|$)")
INSTALLED = re.compile(r"(site|dist)-packages")


class ParsedFile(NamedTuple):
    """The syntax tree of one file, with its functions."""

    statements: list[ast.stmt]
    functions: dict[int, FunctionNode]  # by the first line, which is that of any decorator
    lambdas: dict[int, FunctionNode]  # by line; only those that are assigned


class SuiteCode:
    """Tells which code is the suite's own, and parses that."""

    def __init__(self, root: Path, test_files: Iterable[Path], fixture_files: Iterable[str]) -> None:
        self._root = root
        self._files = set(test_files)
        self._folders = {file.parent for file in self._files}
        self._files.update(Path(file) for file in fixture_files if self.is_in_project(file))
        self.is_own = lru_cache(None)(self._is_own)
        self.name_of = lru_cache(None)(partial(relative, root=root))
        self.source = lru_cache(16)(_read_source)  # a tree takes far more memory than its tests

    def is_in_project(self, file: str) -> bool:
        """Return whether a file is the suite's or the application's."""
        return is_in_project(file, self._root)

    def _is_own(self, file: str) -> bool:
        """Return whether a file holds tests, a conftest or the tests' helpers."""
        path = Path(file)
        if not file:
            return False
        if path in self._files or path.parent in self._folders or path.name == "conftest.py":
            return True
        if not self.is_in_project(file):
            return False
        is_below_tests = any(folder in self._folders and folder != self._root for folder in path.parents)
        return is_below_tests or any(map(HELPERS.search, path.parts[len(self._root.parts) :]))

    def owns(self, function: object) -> bool:
        return type(function) is FunctionType and self.is_own(function.__code__.co_filename)

    def owns_class(self, cls: object) -> bool:
        module = sys.modules.get(cls.__module__) if isinstance(cls, type) else None
        return type(module) is ModuleType and self.is_own(file_of(module))

    def definition(self, code: CodeType) -> FunctionNode | None:
        parsed = self.source(code.co_filename)
        if code.co_name == "<lambda>":
            return parsed.lambdas.get(code.co_firstlineno)
        return parsed.functions.get(code.co_firstlineno)

    def location(self, code: CodeType) -> Location:
        return Location(self.name_of(code.co_filename), code.co_firstlineno)

    def layers(self, function: object) -> list[FunctionType]:
        """Return the suite's own functions in a decorated one, the outermost first."""
        found = [function]
        for layer in found:
            found += [inner for inner in _wrapped(layer) if not any(inner is seen for seen in found)]
        return [layer for layer in found if type(layer) is FunctionType and self.owns(layer)]


def is_in_project(file: str, root: Path) -> bool:
    prefix = os.path.join(os.path.normcase(root), "")
    return os.path.normcase(file).startswith(prefix) and not INSTALLED.search(file, len(prefix))


def class_member(cls: type | None, name: str) -> Any:
    """Return an attribute of a class or its bases, or else `MISSING`. No descriptor runs."""
    if cls is None:
        return MISSING
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return MISSING


def file_of(module: ModuleType) -> str:
    file = vars(module).get("__file__")
    return file if isinstance(file, str) else ""


def _wrapped(function: Any) -> Iterator[object]:
    """Yield the functions that a method, a partial or a decorator's wrapper calls in turn."""
    kind = type(function)
    if kind in (MethodType, staticmethod, classmethod):
        yield function.__func__
    elif kind is partial:
        yield function.func
    elif (inner := inspect.getattr_static(function, "__wrapped__", None) or inner_test(function)) is not None:
        yield inner
    elif kind is FunctionType and function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        # A decorator that does not say what it wraps has it in its closure.
        yield from (value for value in closure_of(function).values() if type(value) is FunctionType)


def closure_of(function: FunctionType) -> dict[str, object]:
    """Return the values of a function's free variables, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # not bound yet
            values[name] = None
    return values


def nested(code: CodeType) -> list[CodeType]:
    """Return a code object and all that are defined inside it."""
    codes = [code]
    for outer in codes:
        for constant in outer.co_consts:
            if type(constant) is CodeType:
                codes.append(constant)
    return codes


def definitions_naming(file: str) -> dict[str, set[str]]:
    """Return, for each word in a module, the top-level functions and classes that have it.

    Any other statement counts as "", unless it only gives a variable a literal value.
    """
    found: dict[str, set[str]] = defaultdict(set)
    lines = linecache.updatecache(file)
    for statement in _parse("".join(lines)).body:
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and _is_literal(statement.value):
            continue
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        for word in re.findall(r"\w+", "".join(lines[first - 1 : statement.end_lineno])):
            found[word].add(getattr(statement, "name", ""))
    return found


def _is_literal(value: ast.expr | None) -> bool:
    return value is None or not any(isinstance(node, ast.Name) for node in ast.walk(value))


def _parse(source: str) -> ast.Module:
    """Return the syntax tree of a text, or an empty one if it does not parse."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has given them already
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _read_source(file: str) -> ParsedFile:
    """Parse a file, and index its functions and lambdas by their first lines."""
    statements = _parse("".join(linecache.updatecache(file))).body
    parsed = ParsedFile(statements, functions={}, lambdas={})
    todo: list[ast.AST] = list(statements)
    for node in todo:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            first_line = min(one.lineno for one in (node, *node.decorator_list))
            parsed.functions[first_line] = node
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            keywords = getattr(node.value, "keywords", ())  # as in `field(default_factory=lambda: ...)`
            for value in (node.value, *(keyword.value for keyword in keywords)):
                if isinstance(value, ast.Lambda):
                    parsed.lambdas[value.lineno] = value
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            todo += getattr(node, block, ())
    return parsed


SETUPS = (
    "setup_function",
    "teardown_function",
    "setup_method",
    "teardown_method",
    "setUp",
    "tearDown",
    "asyncSetUp",
)


def setups(item: Any) -> list[object]:
    """Return the xunit functions that run around a test."""
    cls = getattr(item, "cls", None)
    if cls is None:
        namespace = vars(item.getparent(pytest.Module).obj)
        found = [namespace.get(name) for name in SETUPS]
    else:
        found = [class_member(cls, name) for name in SETUPS]
    return [function for function in found if type(function) is FunctionType]


def inner_test(function: object) -> object:
    return getattr(inspect.getattr_static(function, "hypothesis", None), "inner_test", None)
