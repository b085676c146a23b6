"""Reading one function's syntax tree: its statements in order, and what each expression may be.

Every branch is taken and every loop runs once. An assignment replaces what a variable may be, but inside
a branch it adds to that. A value that is *used*, in any way that is not followed here, is read as a whole.
"""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib.util import resolve_name
from types import FunctionType
from typing import TYPE_CHECKING, Any

from .code import Definition
from .effects import NONE, WHOLE, Closure, Made, Root, Values, origins
from .objects import ITEMS, MISSING, class_of, existing, globals_root, module_root

if TYPE_CHECKING:
    from .interpreter import Interpreter

BRANCHES = (ast.If, ast.While, ast.Match, ast.ExceptHandler)


class Frame:
    """One call. Methods named after a kind of node deal with that kind."""

    def __init__(
        self, interpreter: Interpreter, function: FunctionType, node: Definition, outer: Frame | None
    ) -> None:
        self.function = function  # the outermost, which has the module and any real closure
        self.node = node
        self.variables: dict[str, Values] = {}
        self.result: Values = NONE
        self.line = node.lineno
        self.branch_depth = 0
        self._interpreter = interpreter
        self._objects = interpreter.objects
        self._outer = outer
        self._root = interpreter.made_root(self.site(node))  # if a wide fixture's variables outlive it
        self._declared: dict[str, type] = {}  # by `global` or `nonlocal`

    def site(self, node: Any) -> Hashable:
        return self.function.__code__.co_filename, node.lineno, node.col_offset

    def take(self, arguments: Sequence[Values], keywords: Mapping[str, Values]) -> None:
        declared: ast.arguments = self.node.args
        names = [one.arg for one in (*declared.posonlyargs, *declared.args)]
        variables = self.variables = dict.fromkeys([*names, *(one.arg for one in declared.kwonlyargs)], NONE)
        defaults = () if self._outer else self.function.__defaults__ or ()
        for name, default in zip(reversed(names), reversed(defaults), strict=False):
            variables[name] = existing(default, f"the default of {name}")
        variables.update(zip(names, arguments, strict=False))
        spare = NONE.union(
            *arguments[len(names) :], *(own for name, own in keywords.items() if name not in variables)
        )
        variables.update((name, own) for name, own in keywords.items() if name in variables)
        for rest in filter(None, (declared.vararg, declared.kwarg)):
            made = Made((self.site(rest), origins(spare)), list)
            self._objects.put(made, WHOLE, spare)
            variables[rest.arg] = frozenset({made})

    def run(self) -> None:
        if isinstance(self.node, ast.Lambda):
            self.result = self.value(self.node.body)
        else:
            self._read_all(self.node.body)

    def value(self, node: ast.AST) -> Values:
        self.line = getattr(node, "lineno", self.line)
        found: Values | None = getattr(self, f"_{type(node).__name__}", self._other)(node)
        return found or NONE

    def use(self, node: ast.AST) -> None:
        self._interpreter.use(self.value(node))

    def key(self, node: ast.AST) -> Hashable:
        """The text or number that an expression is, if that is plain to see, else WHOLE."""
        constant = node.value if isinstance(node, ast.Constant) else None
        if isinstance(node, ast.Name) and node.id not in self.variables:
            constant = None
            if node.id.isupper():
                constant = self.function.__globals__.get(node.id)
        self.use(node)
        return constant if type(constant) is str else WHOLE  # positions in a list shift

    def _read_all(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self.use(node)

    def _other(self, node: ast.AST) -> None:
        outer_depth = self.branch_depth
        if isinstance(node, BRANCHES):
            self.branch_depth += 1
        self._read_all(ast.iter_child_nodes(node))
        self.branch_depth = outer_depth

    def _nothing(self, node: ast.AST) -> None:
        """Whether a node can neither be nor touch shared state."""

    _Constant = _Pass = _ClassDef = _nothing

    # Variables

    def _Name(self, node: ast.Name) -> Values:
        name = node.id
        if (frame := self._frame_of(name)) is not None:
            if frame is not self and frame._root:
                self._interpreter.note(frame._root, name, False)
            return frame.variables[name]
        root, thing = self._outside(name)
        if thing is MISSING and hasattr(builtins, name):
            return NONE
        self._interpreter.note(root, name, False)
        if thing is MISSING:
            known = NONE
        else:
            known = existing(thing, f"module variable {name}")
        return known or self._objects.inside(Made(name, None, root), name)

    def _frame_of(self, name: str) -> Frame | None:
        frame: Frame | None = None if self._declared.get(name) is ast.Global else self
        while frame and name not in frame.variables:
            frame = frame._outer
        return frame

    def _outside(self, name: str) -> tuple[Root, object]:
        """Where a variable of the module or of a real closure lives, and what it is now."""
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return Root(id(cell), "variable {}"), self._interpreter.closure(function)[name]
        root = globals_root(function)
        return root, function.__globals__.get(name, MISSING)

    def is_builtin(self, name: str) -> bool:
        return self._frame_of(name) is None and self._outside(name)[1] is MISSING

    def _Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._declared.update(dict.fromkeys(node.names, type(node)))

    _Nonlocal = _Global

    def _bind(self, name: str, values: Values) -> None:
        if name not in self._declared:
            if self.branch_depth:
                self.variables[name] = values | self.variables.get(name, NONE)
            else:
                self.variables[name] = values
        elif (frame := self._frame_of(name)) is None:
            self._interpreter.note(self._outside(name)[0], name, True)
        elif frame._root:
            self._interpreter.note(frame._root, name, True)

    def assign(self, target: ast.AST, values: Values) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, values)
        elif isinstance(target, ast.Attribute):
            for owner in self.value(target.value):
                self._interpreter.set_attribute(owner, target.attr, values)
        elif isinstance(target, ast.Subscript):
            key = self.key(target.slice)
            for owner in self.value(target.value):
                self._objects.store(owner, key, values)
                self._interpreter.call_special(owner, "__setitem__", [NONE, values])
        elif isinstance(target, (ast.Tuple, ast.List)):
            self._unpack(target.elts, values)

    def _unpack(self, targets: list[ast.expr], values: Values) -> None:
        has_rest = any(isinstance(target, ast.Starred) for target in targets)
        for place, target in enumerate(targets):
            items = (
                self._objects.item(one, place if class_of(one) is tuple and not has_rest else WHOLE)
                for one in values
            )
            self.assign(target.value if isinstance(target, ast.Starred) else target, NONE.union(*items))

    def _items(self, values: Values) -> Values:
        return NONE.union(*(self._objects.item(value, WHOLE) for value in values))

    def _Assign(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> Values:
        if node.value is None:
            return NONE
        with self._interpreter.overwriting(self.branch_depth == 0) as settle:
            values = self.value(node.value)
            settle()
            if isinstance(node, ast.Assign):
                targets = node.targets
            else:
                targets = [node.target]
            for target in targets:
                self.assign(target, values)
        if not isinstance(node, ast.NamedExpr):
            return NONE
        return values

    _AnnAssign = _NamedExpr = _Assign

    def _AugAssign(self, node: ast.AugAssign) -> None:
        self.use(node.value)
        values = self.value(node.target)
        for value in values:
            if issubclass(class_of(value) or object, (list, set, dict)):  # which change in place
                self._objects.touch(value, WHOLE, writes=True)
        self.assign(node.target, values)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.value(target)
            self.assign(target, NONE)

    def _For(self, node: ast.For | ast.AsyncFor | ast.comprehension) -> None:
        items = self._items(self.value(node.iter))
        self.branch_depth += 1
        self.assign(node.target, items)
        self._read_all(node.ifs if isinstance(node, ast.comprehension) else [*node.body, *node.orelse])
        self.branch_depth -= 1

    _AsyncFor = _comprehension = _For

    def _withitem(self, node: ast.withitem) -> None:
        values = NONE
        for manager in self.value(node.context_expr):
            entered = NONE.union(
                *(self._interpreter.call_special(manager, name, []) for name in ("__enter__", "__aenter__"))
            )
            for name in ("__exit__", "__aexit__"):
                self._interpreter.call_special(manager, name, [])
            values |= entered or {manager}
        if node.optional_vars:
            self.assign(node.optional_vars, values)

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._bind(alias.asname or name, _module(name))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        package = self.function.__globals__.get("__package__")
        if package or not node.level:
            (module,) = _module(resolve_name("." * node.level + (node.module or ""), package))
            for alias in node.names:
                self._bind(alias.asname or alias.name, self._objects.attribute(module, alias.name))

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._bind(node.name, self._Lambda(node))
        if node.decorator_list:  # which may call it
            self._interpreter.use(self._Lambda(node))

    _AsyncFunctionDef = _FunctionDef

    def _Lambda(self, node: Definition) -> Values:
        return frozenset({Closure(node, self)})

    def _Return(self, node: ast.Return | ast.Yield | ast.YieldFrom) -> None:
        if node.value:
            self.result |= self.value(node.value)

    _Yield = _YieldFrom = _Return

    # Expressions

    def _Attribute(self, node: ast.Attribute) -> Values:
        return NONE.union(
            *(self._interpreter.attribute(owner, node.attr) for owner in self.value(node.value))
        )

    def _Subscript(self, node: ast.Subscript) -> Values:
        key, found = self.key(node.slice), NONE
        for owner in self.value(node.value):
            found |= self._objects.item(owner, key) | self._interpreter.call_special(
                owner, "__getitem__", [NONE]
            )
        # a slice is a copy
        if isinstance(node.slice, ast.Slice):
            return NONE
        return found

    def _BinOp(self, node: ast.BinOp) -> Values:
        if not isinstance(node.op, ast.Div):
            self._read_all([node.left, node.right])
            return NONE
        key = self.key(node.right)  # a file in a folder
        return NONE.union(*(self._objects.inside(folder, key) for folder in self.value(node.left)))

    def _BoolOp(self, node: ast.BoolOp | ast.IfExp) -> Values:
        values = NONE.union(*map(self.value, ast.iter_child_nodes(node)))
        self._interpreter.use(values)
        return values

    _IfExp = _BoolOp

    def _Await(self, node: ast.Await) -> Values:
        return self.value(node.value)

    def _Starred(self, node: ast.Starred) -> Values:
        return self._items(self.value(node.value))

    def _container(self, node: ast.AST, cls: type, fields: Iterable[tuple[Hashable, Values]]) -> Values:
        made = self._interpreter.make(self.site(node), cls)
        for key, values in fields:
            self._objects.put(made, ITEMS if key is WHOLE else key, values)
        return frozenset({made})

    def _Tuple(self, node: ast.Tuple) -> Values:
        return self._container(node, tuple, enumerate(map(self.value, node.elts)))

    def _List(self, node: ast.List | ast.Set) -> Values:
        return self._container(node, list, [(ITEMS, self.value(element)) for element in node.elts])

    _Set = _List

    def _Dict(self, node: ast.Dict) -> Values:
        fields = [
            (self.key(key), self.value(value)) if key else (ITEMS, self._items(self.value(value)))
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        return self._container(node, dict, fields)

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Values:
        self._read_all(node.generators)
        if isinstance(node, ast.DictComp):
            return self._container(node, dict, [(self.key(node.key), self.value(node.value))])
        return self._container(node, list, [(ITEMS, self.value(node.elt))])

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def _Call(self, node: ast.Call) -> Values:
        return self._interpreter.calls.read(self, node)


def _module(name: str) -> Values:
    """One that only the test will import is known by its name alone."""
    return existing(sys.modules.get(name), name) or frozenset({Made(name, None, module_root(name))})
