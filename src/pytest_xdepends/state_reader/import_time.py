"""Which module variables and class attributes differ in each process.

No test writes such a value, yet a dependent needs the very one that its prerequisite had:

    EMAIL = f"{uuid4()}@example.com"      # test_sign_up registers it, and test_log_in logs in with it

Their objects exist by now, and do not show how they were made. So the statements that ran on import are
read as a function's are, and all that is kept is which names a varying value went into.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ..core.declarations import Location
from .effects import NONE, Values
from .frames import Frame, imported_module

if TYPE_CHECKING:
    from .interpreter import Interpreter

DIFFERS = "which differs in each process"

Variables = dict[str, Values]  # by qualified name, such as `TestShop.email`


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
        if varying := self._interpreter.lasting_varying(values, f"variable {qualified}"):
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
            for name, values in list(self._interpreter.varying_in(module).items()):
                for alias in node.names:
                    if alias.name in (name, "*"):
                        self._bind(alias.asname or name, values)

    _AsyncFunctionDef = _FunctionDef
    _Import = Frame._nothing
