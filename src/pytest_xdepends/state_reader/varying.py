"""Which values differ in each process: those of wide fixtures, module variables and class attributes.

No test writes such a value, yet a dependent needs the very one that its prerequisite had:

    EMAIL = f"{uuid4()}@example.com"      # test_sign_up registers it, and test_log_in logs in with it

A fixture's code is read in any case. A variable's object exists by now, and does not show how it was made.
So the statements that ran on import are read as a function's are, and all that is kept is which names a
varying value went into.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..core.declarations import Location
from .effects import NONE, Existing, Root, Summary, Value, Values, Varying
from .fixtures import fixture_title
from .frames import Frame, imported_module
from .objects import is_a, is_data

if TYPE_CHECKING:
    from .interpreter import Interpreter

DIFFERS = "which differs in each process"

Variables = dict[str, Values]  # by qualified name, such as `TestShop.email`


class VaryingValues:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._imports: dict[int, Variables] = {}  # by module
        self._importing: ImportFrame | None = None  # the module that is being read

    def make(self, *, is_folder: bool) -> Varying:
        """A new one. It lasts if a wide fixture is being read."""
        maker = self._interpreter.maker
        if maker is None:
            return Varying(None, is_folder)
        layers = self._interpreter.layers(maker.func)
        place = self._interpreter.code.location(layers[-1].__code__) if layers else None
        title = f"{fixture_title(maker)}, {DIFFERS}"
        return Varying(Root((maker, DIFFERS), title, fixture=maker, place=place), is_folder)

    def lasting(self, values: Values, title: str) -> Values:
        """What varies in these, if an import or a wide fixture is being read. `title` names their home."""
        if self._interpreter.maker is None and self._importing is None:
            return NONE
        place = self._importing.place if self._importing else None
        root = Root((place, title), f"{title}, {DIFFERS}", place=place)
        found = set()
        for value in values:
            for held in self._interpreter.objects.reachable(value):
                if isinstance(held, Varying):
                    found.add(Varying(held.root or root, held.is_folder))
        return frozenset(found)

    def of_variable(self, namespace: dict[str, Any], name: str, thing: object) -> Values:
        if not is_data(thing):
            return NONE
        return self._read_import(namespace).get(name, NONE)

    def of_attribute(self, cls: type, name: str) -> Values:
        base = next((base for base in cls.__mro__ if name in vars(base)), None)
        if base is None or not is_data(vars(base)[name]) or not self._interpreter.code.owns_class(base):
            return NONE
        variables = self._read_import(vars(sys.modules[base.__module__]))
        return variables.get(f"{base.__qualname__}.{name}", NONE)

    def in_module(self, module: Value) -> Variables:
        if isinstance(module, Existing) and is_a(module, ModuleType):
            return self._read_import(vars(module.thing))
        return {}

    def read_imports_for(self, item: Any) -> None:
        """A test's module and the conftests may have put something that varies into the environment."""
        if not self._imports:
            plugins = dict(item.config.pluginmanager.list_name_plugin())
            for name in sorted(plugins):
                if name.endswith("conftest.py") and plugins[name]:
                    self._read_import(vars(plugins[name]))
        self._read_import(vars(item.module))

    def _read_import(self, namespace: dict[str, Any]) -> Variables:
        if id(namespace) in self._imports:
            return self._imports[id(namespace)]
        found = self._imports[id(namespace)] = {}
        file, code = namespace.get("__file__"), self._interpreter.code
        if isinstance(file, str) and code.is_own(file):
            outer = self._importing
            with self._interpreter.within(Summary(), maker=None):
                self._importing = ImportFrame(self._interpreter, namespace, found)
                self._importing.read(code.source(file).statements)
            self._importing = outer
        return found


class ImportFrame(Frame):
    """The body of a module or of a class in it. Its variables stay the real ones."""

    def __init__(
        self, interpreter: Interpreter, namespace: dict[str, Any], found: Variables, prefix: str = ""
    ) -> None:
        function = FunctionType(compile("", namespace["__file__"], "exec"), namespace)
        super().__init__(interpreter, function, ast.parse("lambda: 0", mode="eval").body, None)
        self._found = found
        self._prefix = prefix

    def read(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self.value(statement)

    @property
    def place(self) -> Location:
        return Location(self._interpreter.code.name_of(self.function.__code__.co_filename), self.line)

    def _bind(self, name: str, values: Values) -> None:
        qualified = self._prefix + name
        if varying := self._interpreter.varying.lasting(values, f"variable {qualified}"):
            self._found[qualified] = self._found.get(qualified, NONE) | varying
            if self._prefix:
                self.variables[name] = self._found[qualified]

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        """Only the defaults are made on import."""
        parameters = [*node.args.posonlyargs, *node.args.args]
        for parameter, default in zip(reversed(parameters), reversed(node.args.defaults), strict=False):
            self._bind(f"{node.name}.{parameter.arg}", self.value(default))

    def _ClassDef(self, node: ast.AST) -> None:
        assert isinstance(node, ast.ClassDef)
        namespace = self.function.__globals__
        ImportFrame(self._interpreter, namespace, self._found, f"{self._prefix}{node.name}.").read(node.body)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        for module in imported_module(self.function, node):
            for name, values in list(self._interpreter.varying.in_module(module).items()):
                for alias in node.names:
                    if alias.name in (name, "*"):
                        self._bind(alias.asname or name, values)

    _AsyncFunctionDef = _FunctionDef
    _Import = Frame._nothing
