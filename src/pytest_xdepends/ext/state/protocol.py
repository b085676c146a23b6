"""Reading a test as pytest would run it: its fixtures, its xunit setups, and then the test itself.

The effects of a function-scoped fixture are the test's own. A wide fixture is read too, but only to learn
what it hands out: all that it makes is shared state.

Some values of wide fixtures, module variables and class attributes *vary*: they differ in each process. No
test writes such a value, yet a dependent needs the very one that its prerequisite had:

    EMAIL = f"{uuid4()}@example.com"      # test_sign_up registers it, and test_log_in logs in with it

A fixture's code is read in any case. A variable's object exists by now, and does not show how it was made.
So the statements that ran on import are read as a function's are, and all that is kept is which names a
varying value went into.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ...collect.fixtures import Definition, aliases, fixture_title, named_by_parameters, parameter_names
from ...graph.declarations import Location
from ...graph.edges import reach
from ...internals.pytest import fixture_definitions, visible_fixtures
from ...shared import spec_of
from .code import setups
from .effects import (
    NONE,
    WHOLE,
    Access,
    Effect,
    Effects,
    Existing,
    Request,
    Root,
    Summary,
    Value,
    Values,
    Varying,
    only,
)
from .frames import Frame, imported_module
from .objects import MONKEYPATCH, TEMP_FACTORY, TEMP_PATH, existing, is_a, is_data, test_instance

if TYPE_CHECKING:
    from .interpreter import Interpreter

BUILTIN_FIXTURES = {
    "tmp_path_factory": TEMP_FACTORY,
    "tmpdir_factory": TEMP_FACTORY,
    "tmp_path": TEMP_PATH,
    "monkeypatch": MONKEYPATCH,
}
DIFFERS = "which differs in each process"
Variables = dict[str, Values]  # by qualified name, such as `TestShop.email`


class ProtocolReader:
    """Reads a test with its fixtures and xunit setups."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._fixtures: dict[tuple[Definition, Request], Summary] = {}
        self._latest_key: object = None
        self._latest_effects: Effects = {}

    def effects(self, item: Any, steps: Sequence[FunctionType]) -> Effects:
        """Return what a test does to shared state.

        `steps` are the functions that a plugin calls for it, with fixtures for arguments.
        """
        request = Request(item.parent, named_by_parameters(item), aliases(item))
        key = (id(item.function), request, tuple(steps), list(fixture_definitions(item).items()))
        if key != self._latest_key:  # the cases of a test are alike
            self._latest_effects = _sum_up(self._read_test(item, request, steps))
            self._latest_key = key
            self._interpreter.forget_test()
        return self._latest_effects

    def _read_test(self, item: Any, request: Request, steps: Sequence[FunctionType]) -> Summary:
        """Return the summary of a test's fixtures, setups, steps and body."""
        test = Summary()
        with self._interpreter.within(test, maker=None):
            self._interpreter.varying.read_imports_for(item)
            given = {name: self._fixture(found, request) for name, found in fixture_definitions(item).items()}
            given.update((name, NONE) for name, _ in request.aliases)
            for name, other in request.aliases:
                given[name] |= self.fixture_by_name(other, request)
            for setup in setups(item):
                self._call_by_names(setup, given, request)
            _adopt_overwrites(test)
            for step in steps:
                own = {name: self.fixture_by_name(name, request) for name in parameter_names(step)}
                self._call_by_names(step, own, request)
            self._call_by_names(item.function, given, request, is_test=True)
            self._interpreter.read_what_was_put_off()
        return test

    def fixture_by_name(self, name: str, request: Request) -> Values:
        if name == "request":
            return only(request)
        return self._fixture(visible_fixtures(request.parent, name), request)

    def _fixture(self, definitions: Sequence[Definition], request: Request) -> Values:
        """Return the value of the last definition, which may ask for the one that it overrides."""
        if not definitions:
            return NONE
        definition = definitions[-1]
        is_wide = definition.scope != "function"
        summary = self._fixtures.get((definition, request))
        if summary is None:
            summary = self._fixtures[definition, request] = Summary()
            with self._interpreter.within(summary, maker=definition if is_wide else None):
                summary.result = self._read_fixture(definitions, request)
            _adopt_overwrites(summary)
        if not is_wide:
            self._interpreter.add_callee(summary)
        return summary.result

    def _read_fixture(self, definitions: Sequence[Definition], request: Request) -> Values:
        """Read the last of these definitions of a fixture, and return what it may give."""
        interpreter = self._interpreter
        *overridden, definition = definitions
        name, layers = definition.argname, interpreter.layers(definition.func)
        if name == "pytestconfig":
            return existing(request.parent.config, "request.config")
        if name in BUILTIN_FIXTURES and not layers:
            return only(BUILTIN_FIXTURES[name])
        if spec_of(definition):  # each process has a copy of one value
            return only(interpreter.make(name, None))
        meant = dict(request.aliases).get(name, name)
        if meant != name and not layers:
            return self.fixture_by_name(meant, request)

        given = {}
        for other in definition.argnames:
            if other == name:
                given[other] = self._fixture(overridden, request)
            else:
                given[other] = self.fixture_by_name(other, request)
        result = self._call_by_names(definition.func, given, request)
        if result:
            return result
        if layers and _gives_constant(interpreter.code.definition(layers[-1].__code__)):
            return NONE
        return only(interpreter.make(name, None))

    def _call_by_names(
        self, function: object, given: Mapping[str, Values], request: Request, *, is_test: bool = False
    ) -> Values:
        """Call a test or fixture as pytest does. Each layer of a decorated one is called so too."""
        cls = getattr(request.parent, "cls", None)
        known = {"self": test_instance(cls), "cls": existing(cls, ""), "request": only(request), **given}
        if is_test:
            layers = self._interpreter.code.layers(function)  # not cached, since each test is read once
        else:
            layers = self._interpreter.layers(function)
        result = NONE
        for layer in layers:
            keywords = {name: known[name] for name in parameter_names(layer) if name in known}
            result |= self._interpreter.enter(layer, None, [], keywords, is_test=is_test)
        return result


def _adopt_overwrites(summary: Summary) -> None:
    """Count what the calls so far always set as always set by their caller too."""
    summary.overwrites = {pair for callee in summary.callees for pair in callee.overwrites}


def _sum_up(test: Summary) -> Effects:
    """Return the effects of a test and of all that it calls, without those that are undone."""
    summaries = reach([test], lambda summary: summary.callees)
    restored = {setting for summary in summaries for setting in summary.restores}
    effects: Effects = {}
    for summary in summaries:
        for effect, location in summary.effects.items():
            if effect.setting in restored or _reads_what_is_reset(effect, test):
                continue
            # Not the first that was met, since sets of values have no order that all processes share.
            effects[effect] = min(location, effects.get(effect, location))
    return effects


def _reads_what_is_reset(effect: Effect, test: Summary) -> bool:
    """Return whether an effect reads something that is reset before every test."""
    if not test.overwrites or effect.access is not Access.READS:
        return False
    root = effect.root.key
    return (root, effect.field) in test.overwrites or (root, WHOLE) in test.overwrites


def _gives_constant(function: ast.AST | None) -> bool:
    if function is None:
        return False
    results = [node for node in ast.walk(function) if isinstance(node, (ast.Return, ast.Yield))]
    return bool(results) and all(isinstance(node.value, (ast.Constant, ast.JoinedStr)) for node in results)


class VaryingValues:
    """Knows which variables and fixtures hold a value that differs in each process."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._imports: dict[int, Variables] = {}  # by module
        self._importing: ImportFrame | None = None  # the module that is being read

    def make(self, *, is_folder: bool) -> Varying:
        """Return a new varying value. It lasts if a wide fixture is being read."""
        maker = self._interpreter.maker
        if maker is None:
            return Varying(None, is_folder)
        layers = self._interpreter.layers(maker.func)
        place = self._interpreter.code.location(layers[-1].__code__) if layers else None
        title = f"{fixture_title(maker)}, {DIFFERS}"
        return Varying(Root((maker, DIFFERS), title, fixture=maker, place=place), is_folder)

    def lasting(self, values: Values, title: str) -> Values:
        """Return what varies in these, if an import or a wide fixture is being read.

        `title` names their home.
        """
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
        """Return what may differ between processes in an attribute of one of the suite's classes."""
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
        """Read what ran on import for a test.

        A test's module and the conftests may have put something that varies into the environment.
        """
        if not self._imports:
            plugins = dict(item.config.pluginmanager.list_name_plugin())
            for name in sorted(plugins):
                if name.endswith("conftest.py") and plugins[name]:
                    self._read_import(vars(plugins[name]))
        self._read_import(vars(item.module))

    def _read_import(self, namespace: dict[str, Any]) -> Variables:
        """Return a module's variables whose values may differ between processes."""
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
        """Note a module's or class's variable, if its value may differ between processes."""
        qualified = self._prefix + name
        if varying := self._interpreter.varying.lasting(values, f"variable {qualified}"):
            self._found[qualified] = self._found.get(qualified, NONE) | varying
            if self._prefix:
                self.variables[name] = self._found[qualified]

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        """Read a function's defaults, which are all that is made of it on import."""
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
