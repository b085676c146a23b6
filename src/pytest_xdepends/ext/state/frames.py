"""Reading one function's syntax tree: its statements in order, and what each expression may be.

Every branch is taken and every loop runs once. An assignment replaces what a variable may be, until the end
of its branch. What is in a branch, or follows a `return` in one, is not certain to run. A value that is
*used*, in any way that is not followed here, is read as a whole.

A method that is named after a class of `ast`, such as `_For`, reads a node of that class.
"""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.util import resolve_name
from types import FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any

from .code import MISSING, class_member
from .effects import NONE, WHOLE, Access, Argument, Closure, Made, Part, Root, Values, only
from .objects import CONTAINERS, ITEMS, class_of, existing, globals_root, is_a, module_root, variable_kind

if TYPE_CHECKING:
    from .interpreter import Interpreter

IN_PLACE = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitOr: "or", ast.BitAnd: "and"}


class Frame:
    """One call. Methods named after a kind of node deal with that kind."""

    def __init__(
        self, interpreter: Interpreter, function: FunctionType, node: Any, outer: Frame | None
    ) -> None:
        self.function = function  # the outermost, which has the module and any real closure
        self.node = node
        self.variables: dict[str, Values] = {}
        self.result: Values = NONE
        self.line: int = node.lineno
        self.is_temporary = interpreter.is_in_temporary_call()
        self.is_test = False
        self._branch_depth = 0
        self._may_have_returned = False
        self._interpreter = interpreter
        self._objects = interpreter.objects
        self._outer = outer
        self._root = interpreter.made_root(self.site(node))  # if a wide fixture's variables outlive it
        self._declared: dict[str, type] = {}  # by `global` or `nonlocal`

    @property
    def is_certain(self) -> bool:
        """Whether the node that is being read runs in every call."""
        return not (self._branch_depth or self._may_have_returned)

    @cached_property
    def _fixed_arguments(self) -> set[str]:
        """Those that nothing in the function binds again."""
        inner = [part for statement in self.node.body for part in ast.walk(statement)]
        bound = {
            part.id for part in inner if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load)
        }
        return {argument.arg for argument in self.node.args.args} - bound

    @contextmanager
    def _branch(self) -> Iterator[None]:
        """Surround code that may not run. Afterwards a variable may still be what it was before."""
        before = dict(self.variables)
        self._branch_depth += 1
        yield
        self._branch_depth -= 1
        for name, values in before.items():
            self.variables[name] |= values

    def _use_branches(self, *branches: Sequence[ast.AST]) -> None:
        for nodes in filter(None, branches):
            with self._branch():
                self._use_all(nodes)

    def site(self, node: Any) -> Hashable:
        return self.function.__code__.co_filename, node.lineno, node.col_offset, node.end_col_offset

    def take(self, arguments: Sequence[Values], keywords: Mapping[str, Values]) -> None:
        """Bind the arguments of a call to the function's parameters."""
        declared: ast.arguments = self.node.args
        names = [one.arg for one in (*declared.posonlyargs, *declared.args)]
        variables = self.variables = dict.fromkeys([*names, *(one.arg for one in declared.kwonlyargs)], NONE)
        if not self._outer:
            self._take_defaults(names)
        variables.update(zip(names, arguments, strict=False))
        spare = {name: values for name, values in keywords.items() if name not in variables}
        variables.update((name, values) for name, values in keywords.items() if name not in spare)
        if rest := declared.vararg:
            variables[rest.arg] = self.container(
                rest, list, [(ITEMS, one) for one in arguments[len(names) :]]
            )
        if rest := declared.kwarg:
            variables[rest.arg] = self.container(rest, dict, list(spare.items()))

    def _take_defaults(self, names: Sequence[str]) -> None:
        """Bind the parameters to their default values, which all calls share."""
        function = self.function
        for name, default in zip(reversed(names), reversed(function.__defaults__ or ()), strict=False):
            qualified = f"{function.__qualname__}.{name}"
            varying = self._interpreter.varying.of_variable(function.__globals__, qualified, default)
            self.variables[name] = existing(default, f"the default of {name}") | varying

    def run(self) -> None:
        if isinstance(self.node, ast.Lambda):
            self.result = self.value(self.node.body)
        else:
            self._use_all(self.node.body)

    def value(self, node: ast.AST) -> Values:
        self.line = getattr(node, "lineno", self.line)
        found: Values | None = getattr(self, f"_{type(node).__name__}", self._other)(node)
        return found or NONE

    def constant(self, node: ast.AST) -> Hashable:
        """Return the text that an expression is, if that is plain to see, else WHOLE.

        Positions in a list shift.
        """
        constant = None
        if isinstance(node, ast.Constant):
            constant = node.value
        elif isinstance(node, ast.Name) and node.id.isupper() and node.id not in self.variables:
            constant = self.function.__globals__.get(node.id)
        return constant if type(constant) is str else WHOLE

    def _key(self, node: ast.AST) -> Hashable:
        """Return the key that a subscript stands for: a constant, a test's argument, or any."""
        if self.is_test and isinstance(node, ast.Name) and node.id in self._fixed_arguments:
            self._interpreter.use(self.value(node))
            return Argument(node.id)
        self._use_all([node])
        return self.constant(node)

    def _use_all(self, nodes: Iterable[ast.AST | None]) -> Values:
        """Read these nodes, and their values as a whole. Returns what is varying in them."""
        varying = NONE
        for node in nodes:
            if node and (values := self.value(node)):
                varying |= self._interpreter.use(values)
        return varying

    def _other(self, node: ast.AST) -> None:
        self._use_all(ast.iter_child_nodes(node))

    def _nothing(self, node: ast.AST) -> None:
        """Pass over a node that can neither be nor touch shared state."""

    _Constant = _Pass = _ClassDef = _Eq = _NotEq = _In = _nothing

    def _Expr(self, node: ast.Expr) -> None:
        self._use_all([node.value])

    # Branches

    def _If(self, node: ast.If | ast.While) -> None:
        self._use_all([node.test])
        self._use_branches(node.body, node.orelse)

    _While = _If

    def _Try(self, node: ast.Try) -> None:
        if node.handlers:
            self._use_branches(node.body, *([handler] for handler in node.handlers), node.orelse)
        else:
            self._use_all(node.body)
        self._use_all(node.finalbody)

    _TryStar = _Try

    def _For(self, node: ast.For | ast.AsyncFor | ast.comprehension) -> None:
        """Read a loop, whose body may not run."""
        items = self.items(self.value(node.iter))
        with self._branch():
            self.assign(node.target, items)
            if isinstance(node, ast.comprehension):
                self._use_all(node.ifs)
            else:
                self._use_all([*node.body, *node.orelse])

    _AsyncFor = _comprehension = _For

    def _Match(self, node: ast.Match) -> None:
        subject = self.value(node.subject)
        self._interpreter.use(subject)
        for case in node.cases:
            with self._branch():
                self._match(case.pattern, subject)
                self._use_all([case.guard, *case.body])

    def _match(self, pattern: ast.pattern, values: Values) -> None:
        """Bind the names in a `case` pattern to the parts of these values."""
        name = getattr(pattern, "name", None) or getattr(pattern, "rest", None)
        if isinstance(pattern, ast.MatchAs):
            if name:
                self._bind(name, values)
            if pattern.pattern:
                self._match(pattern.pattern, values)
            return
        if isinstance(pattern, ast.MatchValue):
            self._use_all([pattern.value])
        elif isinstance(pattern, ast.MatchStar) and name:
            self._bind(name, self.container(pattern, list, [(ITEMS, values)]))
        elif isinstance(pattern, ast.MatchOr):
            for alternative in pattern.patterns:
                self._match(alternative, values)
        elif isinstance(pattern, ast.MatchMapping):
            for key, inner in zip(pattern.keys, pattern.patterns, strict=True):
                self._match(inner, self._subscript(values, self.constant(key)))
            if name:
                self._bind(name, self.container(pattern, dict, [(ITEMS, self.items(values))]))
        elif isinstance(pattern, (ast.MatchSequence, ast.MatchClass)):
            for inner in pattern.patterns:
                self._match(inner, self.items(values))
        if isinstance(pattern, ast.MatchClass):
            for attribute, inner in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True):
                self._match(inner, self._attribute(values, attribute))

    def _BoolOp(self, node: ast.BoolOp) -> Values:
        first, *others = node.values
        values = self.value(first)
        self._interpreter.use(values)
        with self._branch():
            return values.union(*map(self.value, others))

    def _IfExp(self, node: ast.IfExp) -> Values:
        self._use_all([node.test])
        with self._branch():
            return self.value(node.body) | self.value(node.orelse)

    def _Return(self, node: ast.Return | ast.Yield) -> None:
        if node.value:
            self.result |= self.value(node.value)
        # A fixture that yields in a branch has handed out its value there.
        if self._branch_depth:
            self._may_have_returned = True

    _Yield = _Return

    def _YieldFrom(self, node: ast.YieldFrom) -> None:
        self.result |= self.value(node.value)

    # Variables

    def _Name(self, node: ast.Name) -> Values:
        """Return what a name may be, and note the read of a shared variable."""
        name = node.id
        if (frame := self._frame_of(name)) is not None:
            if frame is not self and frame._root:
                self._interpreter.note(frame._root, name, Access.READS)
            return frame.variables[name]
        root, thing = self._outside(name)
        if thing is MISSING and hasattr(builtins, name):
            return existing(getattr(builtins, name), name)
        self._interpreter.note(root, name, Access.READS)
        if thing is MISSING:
            return only(Part(root, name))
        values = existing(thing, f"module variable {name}", variable_kind(name, thing))
        values = values or only(Part(root, name, is_plain=thing is not None))
        return values | self._interpreter.varying.of_variable(self.function.__globals__, name, thing)

    def _frame_of(self, name: str) -> Frame | None:
        """Return the frame in which a name is a local variable, or None if it is in none."""
        if self._declared.get(name) is ast.Global:
            return None
        frame: Frame | None = self
        while frame and name not in frame.variables:
            frame = frame._outer
        return frame

    def _outside(self, name: str) -> tuple[Root, object]:
        """Return where a variable of the module or of a real closure lives, and what it is now."""
        function = self.function
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return Root(id(cell), "variable {}"), self._interpreter.closure(function)[name]
        return globals_root(function), function.__globals__.get(name, MISSING)

    def _Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._declared.update(dict.fromkeys(node.names, type(node)))

    _Nonlocal = _Global

    def _bind(self, name: str, values: Values) -> None:
        """Assign to a name. For a global or nonlocal one, that is a write of shared state."""
        if name not in self._declared:
            self.variables[name] = values
        elif (frame := self._frame_of(name)) is None:
            self._interpreter.note(self._outside(name)[0], name, Access.WRITES)
        elif frame._root:
            self._interpreter.note(frame._root, name, Access.WRITES)

    def assign(self, target: ast.AST, values: Values) -> None:
        """Assign values to a name, an attribute, an item or a tuple of those."""
        if isinstance(target, ast.Name):
            self._bind(target.id, values)
        elif isinstance(target, ast.Attribute):
            for owner in self.value(target.value):
                self._interpreter.set_attribute(owner, target.attr, values)
        elif isinstance(target, ast.Subscript):
            key = self._key(target.slice)
            for owner in self.value(target.value):
                self._objects.store(owner, key, values)
                self._interpreter.call_special(owner, "__setitem__", [NONE, values])
        elif isinstance(target, (ast.Tuple, ast.List)):
            self._unpack(target.elts, values)

    def _unpack(self, targets: list[ast.expr], values: Values) -> None:
        """Assign the items of these values to several targets, as in `a, b = pair`."""
        has_rest = any(isinstance(target, ast.Starred) for target in targets)
        for place, target in enumerate(targets):
            items = NONE
            for value in values:
                has_places = is_a(value, tuple) and not has_rest
                items |= self._objects.item(value, place if has_places else WHOLE)
            if isinstance(target, ast.Starred):
                self.assign(target.value, self.container(target, list, [(ITEMS, items)]))
            else:
                self.assign(target, items)

    def items(self, values: Values) -> Values:
        found = self._objects.items(values)
        for value in values:
            found |= self._objects.items(self._interpreter.call_special(value, "__iter__", []))
        return found

    def _Assign(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> Values:
        if node.value is None:
            return NONE
        with self._interpreter.overwriting(self.is_certain) as settle:
            values = self.value(node.value)
            settle()
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in targets:
                self.assign(target, values)
        return values if isinstance(node, ast.NamedExpr) else NONE

    _AnnAssign = _NamedExpr = _Assign

    def _AugAssign(self, node: ast.AugAssign) -> None:
        """Read `x += y`, which also writes to an object that changes in place."""
        added = self.value(node.value)
        varying = self._interpreter.use(added)
        values = self.value(node.target)
        method = f"__i{IN_PLACE.get(type(node.op), 'add')}__"
        for value in values:
            if cls := class_of(value):
                is_in_place = class_member(cls, method) is not MISSING
            elif isinstance(value, Part):
                is_in_place = not (value.is_plain or _is_text_or_number(node.value))
            else:
                is_in_place = True
            if is_in_place:
                self._objects.touch(value, WHOLE, Access.WRITES)
                self._objects.put(value, ITEMS, self.items(added))
        self.assign(node.target, values | varying)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.value(target)
            self.assign(target, NONE)

    def _withitem(self, node: ast.withitem) -> None:
        values = NONE
        for manager in self.value(node.context_expr):
            entered = NONE
            for name in ("__enter__", "__aenter__"):
                entered |= self._interpreter.call_special(manager, name, [])
            for name in ("__exit__", "__aexit__"):
                self._interpreter.call_special(manager, name, [])
            values |= entered or {manager}
        if node.optional_vars:
            self.assign(node.optional_vars, values)

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._note_import(alias.name)
            self._bind(alias.asname or name, _module(name))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        self._note_import(node.module or "")
        module = imported_module(self.function, node)
        for alias in node.names:
            self._bind(alias.asname or alias.name, self._attribute(module, alias.name))

    def _note_import(self, name: str) -> None:
        if name not in sys.modules and name.partition(".")[0] not in sys.stdlib_module_names:
            self._interpreter.calls.read_import_path()

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._bind(node.name, self._Lambda(node))
        if node.decorator_list:  # which may call it
            self._interpreter.use(self._Lambda(node))

    _AsyncFunctionDef = _FunctionDef

    def _Lambda(self, node: ast.AST) -> Values:
        return only(Closure(node, self))

    # Expressions

    def _Attribute(self, node: ast.Attribute) -> Values:
        return self._attribute(self.value(node.value), node.attr)

    def _attribute(self, owners: Values, name: str) -> Values:
        return NONE.union(*(self._interpreter.attribute(owner, name) for owner in owners))

    def _Subscript(self, node: ast.Subscript) -> Values:
        key, owners = self._key(node.slice), self.value(node.value)
        if isinstance(node.slice, ast.Slice):
            return self._copy(node, owners) | self._interpreter.use(owners)
        place = getattr(node.slice, "value", None)
        if type(place) is int and all(place in self._objects.fields(one) for one in owners):
            key = place  # of a tuple
        return self._subscript(owners, key)

    def _subscript(self, owners: Values, key: Hashable) -> Values:
        """Return what `owner[key]` may be, for each of these owners."""
        found = NONE
        for owner in owners:
            found |= self._objects.item(owner, key)
            found |= self._interpreter.call_special(owner, "__getitem__", [NONE])
        return found

    def _BinOp(self, node: ast.BinOp) -> Values:
        left, right = self.value(node.left), self.value(node.right)
        if isinstance(node.op, ast.Div):  # a file in a folder
            key = self.constant(node.right)
            return self._interpreter.use(right).union(*(self._objects.inside(one, key) for one in left))
        varying = self._interpreter.use(left | right)
        if isinstance(node.op, (ast.Add, ast.BitOr)):
            return self._copy(node, left | right) | varying
        return varying

    def _copy(self, node: ast.AST, values: Values) -> Values:
        """Return a new container with the items of those values that may be containers."""
        sources = frozenset(
            value
            for value in values
            if is_a(value, (*CONTAINERS, tuple)) or (isinstance(value, Part) and not value.is_plain)
        )
        if not sources:
            return NONE
        return self.container(node, list, [(ITEMS, self.items(sources))])

    def _JoinedStr(self, node: ast.AST) -> Values:
        return self._use_all(ast.iter_child_nodes(node))

    _FormattedValue = _UnaryOp = _JoinedStr

    def _Await(self, node: ast.Await) -> Values:
        return self.value(node.value)

    def _Starred(self, node: ast.Starred) -> Values:
        return self.items(self.value(node.value))

    def container(self, node: ast.AST, cls: type, fields: Sequence[tuple[Hashable, Values]]) -> Values:
        """Return a new list, dict or other container that holds these fields."""
        given = NONE.union(*(values for _, values in fields))
        made = self._interpreter.make((self.site(node), cls), cls, given)
        for key, values in fields:
            self._objects.put(made, ITEMS if key is WHOLE else key, values)
        return only(made)

    def _Tuple(self, node: ast.Tuple) -> Values:
        if any(isinstance(element, ast.Starred) for element in node.elts):
            return self._List(node)
        return self.container(node, tuple, list(enumerate(map(self.value, node.elts))))

    def _List(self, node: ast.List | ast.Set | ast.Tuple) -> Values:
        return self.container(node, list, [(ITEMS, self.value(element)) for element in node.elts])

    _Set = _List

    def _Dict(self, node: ast.Dict) -> Values:
        return self.container(node, dict, list(map(self._entry, node.keys, node.values)))

    def _entry(self, key: ast.expr | None, value: ast.expr | None) -> tuple[Hashable, Values]:
        """Read one entry of a dict.

        One that unpacks another dict lacks its key in a display, and its value in a comprehension.
        """
        if key and value:
            return self._key(key), self.value(value)
        other = key or value
        assert other
        return ITEMS, self.items(self.value(other))

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Values:
        self._use_all(node.generators)
        with self._branch():
            if isinstance(node, ast.DictComp):
                return self.container(node, dict, [self._entry(node.key, node.value)])
            cls = GeneratorType if isinstance(node, ast.GeneratorExp) else list
            return self.container(node, cls, [(ITEMS, self.value(node.elt))])

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def _Call(self, node: ast.Call) -> Values:
        return self._interpreter.calls.read(self, node)


def imported_module(function: FunctionType, node: ast.ImportFrom) -> Values:
    """Return the module that a `from ... import` statement names."""
    try:
        name = resolve_name("." * node.level + (node.module or ""), function.__globals__.get("__package__"))
    except ImportError:  # as the statement itself would raise
        return NONE
    return _module(name)


def _module(name: str) -> Values:
    """Return the value for an imported module.

    One that only the test will import is known by its name alone.
    """
    return existing(sys.modules.get(name), name) or only(Made(name, None, module_root(name)))


def _is_text_or_number(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return not isinstance(node.value, bytes)
    return isinstance(node, ast.JoinedStr)
