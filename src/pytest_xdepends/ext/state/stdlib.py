"""All that the reader knows of the standard library, whose code it does not follow.

What is not listed reads its arguments, changes none of them, and gives something new. A method's object
counts as its first argument. The methods are also assumed for an object whose type is unknown.
"""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Hashable, Mapping
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import TYPE_CHECKING, NamedTuple

from .effects import (
    NONE,
    PROCESS,
    WHOLE,
    Access,
    Existing,
    Made,
    Method,
    Mutator,
    Part,
    Value,
    Values,
    Varying,
    only,
)
from .objects import ITEMS, class_of, existing, is_a, module_root, root_of

if TYPE_CHECKING:
    from .calls import CallReader
    from .frames import Frame
    from .interpreter import Interpreter
# The settings of the process.
FOLDER, PATCHES, SEED, LOCALE = "current folder", "patches", "random seed", "locale"
ENVIRONMENT, SIGNALS, TIMEOUT, MEDIA_TYPES = "environment", "signal handlers", "socket timeout", "media types"
DIALECTS, DECIMALS = "CSV dialects", "decimal context"
# By module, the setting that its functions depend on. The application may depend on any but the seed.
DEPENDS_ON = {
    **dict.fromkeys(
        "os posix nt genericpath posixpath ntpath pathlib glob shutil io subprocess".split(), FOLDER
    ),
    **dict.fromkeys("importlib sys time datetime".split(), ENVIRONMENT),
    "random": SEED,
    "locale": LOCALE,
    "signal": SIGNALS,
    "socket": TIMEOUT,
    "mimetypes": MEDIA_TYPES,
    "csv": DIALECTS,
    "decimal": DECIMALS,
}
SETTINGS = (FOLDER, PATCHES, LOCALE, ENVIRONMENT, SIGNALS, TIMEOUT, MEDIA_TYPES, DIALECTS, DECIMALS)
# Methods that change their object. The first do not look at what was there, so they read nothing.
BLIND = frozenset(
    "append appendleft extend extendleft insert add update discard clear"
    " write writelines writerow writerows writeheader write_text write_bytes touch mkdir".split()
)
# On a client these are requests, so they count only on the standard library's own types.
ONLY_IN_STDLIB = frozenset(
    "put set rename add_section read_dict read_string remove_section remove_option set_result seek truncate"
    " acquire addHandler setLevel add_argument".split()
)
MUTATORS = BLIND | ONLY_IN_STDLIB
ON_DISK = frozenset("write_text write_bytes touch mkdir unlink rmdir rename open".split())  # of a path
STREAM_READS = frozenset({"read", "readline", "readlines"})
# The methods of plain values and containers, which change no argument.
PLAIN_METHODS = frozenset(name for kind in (str, bytes, int, float, list, dict, set) for name in dir(kind))
(OS_ENVIRON,) = existing(os.environ, "os.environ")
OWN_FOLDER = Made("the current folder")
TARGET = "what is patched"  # the field of a patcher


class Call(NamedTuple):
    """One call in the code that is being read, with what its arguments may be."""

    frame: Frame
    node: ast.Call
    arguments: list[Values]
    keywords: dict[str, Values]

    def key(self, place: int) -> Hashable:
        if place < len(self.node.args):
            return self.frame.constant(self.node.args[place])
        return WHOLE

    def argument(self, place: int | str) -> Values:
        """Return what the argument at this position, or with this keyword, may be."""
        if isinstance(place, str):
            return self.keywords.get(place, NONE)
        if place < len(self.arguments):
            return self.arguments[place]
        return NONE

    @property
    def given(self) -> Values:
        return NONE.union(*self.arguments, *self.keywords.values())

    @property
    def opens_to_write(self) -> bool:
        """Whether an `open` has a mode that writes."""
        modes = [keyword.value for keyword in self.node.keywords if keyword.arg == "mode"]
        for node in [*self.node.args, *modes]:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                letters = set(node.value)
                if letters <= set("rwaxbt+") and letters & set("wax+"):
                    return True
        return False

    @property
    def is_a_request(self) -> bool:
        """Whether a `get` is a client's, and no mapping's."""
        first = self.node.args[0] if self.node.args else None
        if isinstance(first, ast.JoinedStr) and first.values:
            first = first.values[0]
        return bool(self.keywords) or str(getattr(first, "value", "")).startswith(("/", "http"))


class Gives(Enum):
    """What a function of the standard library returns."""

    NEW = auto()
    SAME = auto()  # its first argument, or something that passes all on to that
    ITEM = auto()  # an item of its first argument, or another of its arguments
    LIST = auto()  # of the items of its arguments
    ITERATOR = auto()  # the same, but reading uses it up
    ROWS = auto()  # an iterator of tuples, with an item of each argument
    NUMBERED = auto()  # an iterator of pairs: a number or key, and an item
    RESULTS = auto()  # an iterator of what the function that it calls gives
    FUTURE = auto()  # that holds what the function gives
    FUNCTION = auto()  # its first argument, with the others bound
    PATCHER = auto()
    OWN_FOLDER = auto()  # the current folder, to which a test may return


class Calls(Enum):
    """With what it calls a function among its arguments."""

    WITH_NOTHING = auto()
    WITH_THE_REST = auto()  # of its arguments
    WITH_ITEMS = auto()  # of its other arguments
    WITH_ARGS = auto()  # the items of `args=` and `kwargs=`


class Behaviour(NamedTuple):
    """What a function of the standard library does to its arguments and to the process."""

    gives: Gives = Gives.NEW
    calls: Calls = Calls.WITH_NOTHING
    changes: int | str | None = None  # an argument, by its place or keyword
    sets: str = ""  # a setting of the process


def _table(*rows: tuple[str, Behaviour]) -> dict[str, Behaviour]:
    return {name: behaviour for names, behaviour in rows for name in names.split()}


FUNCTIONS = _table(
    (
        "vars Path PurePath fspath closing nullcontext proxy MappingProxyType memoryview",
        Behaviour(Gives.SAME),
    ),
    ("writer DictWriter TextIOWrapper run wait_for create_task ensure_future shield", Behaviour(Gives.SAME)),
    ("next choice getitem", Behaviour(Gives.ITEM)),
    ("min max reduce", Behaviour(Gives.ITEM, Calls.WITH_ITEMS)),
    ("list tuple set frozenset dict deque OrderedDict ChainMap copy sample choices", Behaviour(Gives.LIST)),
    ("sorted nlargest nsmallest", Behaviour(Gives.LIST, Calls.WITH_ITEMS)),
    ("iter reversed chain islice cycle compress merge as_completed", Behaviour(Gives.ITERATOR)),
    ("filter filterfalse takewhile dropwhile", Behaviour(Gives.ITERATOR, Calls.WITH_ITEMS)),
    ("zip zip_longest product", Behaviour(Gives.ROWS)),
    ("enumerate", Behaviour(Gives.NUMBERED)),
    ("map", Behaviour(Gives.RESULTS, Calls.WITH_ITEMS)),
    ("to_thread start_new_thread register call", Behaviour(Gives.NEW, Calls.WITH_THE_REST)),
    ("partial", Behaviour(Gives.FUNCTION, Calls.WITH_THE_REST)),
    ("Thread Timer", Behaviour(Gives.NEW, Calls.WITH_ARGS)),
    ("heappop heappushpop heapreplace", Behaviour(Gives.ITEM, changes=0)),
    ("heappush heapify insort insort_left insort_right shuffle setitem delitem iadd", Behaviour(changes=0)),
    ("redirect_stdout redirect_stderr SubElement", Behaviour(changes=0)),
    ("dump copyfileobj pack_into", Behaviour(changes=1)),
    ("print", Behaviour(changes="file")),
    ("patch patch_object patch_dict patch_multiple", Behaviour(Gives.PATCHER)),
    ("getcwd cwd", Behaviour(Gives.OWN_FOLDER)),
    ("chdir fchdir umask", Behaviour(sets=FOLDER)),
    ("putenv unsetenv tzset addsitedir setrecursionlimit", Behaviour(sets=ENVIRONMENT)),
    ("seed", Behaviour(sets=SEED)),
    ("setlocale", Behaviour(sets=LOCALE)),
    ("signal", Behaviour(sets=SIGNALS)),
    ("setdefaulttimeout", Behaviour(sets=TIMEOUT)),
    ("add_type", Behaviour(sets=MEDIA_TYPES)),
    ("register_dialect", Behaviour(sets=DIALECTS)),
    ("setcontext", Behaviour(sets=DECIMALS)),
)

METHODS = _table(
    ("copy values union", Behaviour(Gives.LIST)),
    ("items", Behaviour(Gives.NUMBERED)),
    ("result", Behaviour(Gives.ITEM)),
    ("enter_context", Behaviour(Gives.ITEM)),
    ("pop popleft get_nowait", Behaviour(Gives.ITEM)),
    ("sort", Behaviour(Gives.NEW, Calls.WITH_ITEMS)),
    ("map imap imap_unordered", Behaviour(Gives.RESULTS, Calls.WITH_ITEMS)),
    (
        "submit run_in_executor call_soon call_later callback addCleanup",
        Behaviour(Gives.FUTURE, Calls.WITH_THE_REST),
    ),
    ("apply apply_async", Behaviour(Gives.FUTURE, Calls.WITH_ARGS)),
)


MUTATORS |= frozenset(
    "pop popleft popitem remove setdefault sort reverse rotate subtract move_to_end __setitem__ __setattr__"
    " difference_update intersection_update unlink rmdir put_nowait get_nowait".split()
)


def changes_its_object(cls: type | None, method: str) -> bool:
    """Return whether a method of this name writes to the object that it is called on."""
    if cls is None or not has_module(cls.__module__):
        return method in MUTATORS and method not in ONLY_IN_STDLIB
    if method == "get":
        return cls.__name__.endswith("Queue")
    return method in MUTATORS or (method in STREAM_READS and hasattr(cls, "seek"))


def has_module(name: str) -> bool:
    """Return whether a module counts as the standard library's.

    pytest counts too, since it changes nothing that it is given, and so does the package `mock`.
    """
    package = name.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("pytest", "_pytest", "mock")


def name_of(thing: object) -> tuple[str, str] | None:
    """Return the module and name of a function or class, if it is in the standard library."""
    if type(thing) in (FunctionType, MethodType, BuiltinFunctionType) or issubclass(type(thing), type):
        owner = getattr(thing, "__self__", None)
        if not issubclass(type(owner), type):
            owner = type(owner)
        module = getattr(thing, "__module__", None) or getattr(owner, "__module__", "")
        if isinstance(module, str) and has_module(module):
            return module, getattr(thing, "__name__", "")
    return None


class Patcher:
    """The type of what `mock.patch` gives."""


class StandardCalls:
    """Reads the calls into the standard library."""

    def __init__(self, interpreter: Interpreter, reader: CallReader) -> None:
        self._interpreter = interpreter
        self._objects = interpreter.objects
        self._reader = reader

    def read(self, callee: Value, module: str, name: str, call: Call) -> Values:
        """Note the effects of calling a function of the standard library, and return what it may give."""
        cls = callee.thing if isinstance(callee, Existing) and is_a(callee, type) else None
        if module == "builtins" and (result := self._builtin(name, call)) is not None:
            return result
        if name == "getenv":
            return self._objects.item(OS_ENVIRON, call.key(0))
        if name == "_patch_stopall":
            self._interpreter.restore(PATCHES)
        if name == "open" and call.opens_to_write:
            for path in call.argument(0):
                self._objects.touch(path, WHOLE, Access.WRITES_FILE)
        behaviour = FUNCTIONS.get(name.lstrip("_"))
        if cls and (behaviour is None or behaviour.sets):  # `contextlib.chdir` puts the folder back
            return self._reader.construct(cls, call)
        self._reader.read_behind_the_scenes(module)
        if behaviour is None:
            return self._reader.opaque(call, may_change=False, name=f"{module}.{name}")
        if behaviour.sets == FOLDER and OWN_FOLDER in call.argument(0):
            self._interpreter.restore(FOLDER)
        elif behaviour.sets:
            self._interpreter.note(PROCESS, behaviour.sets, Access.WRITES, behaviour.sets)
        return self.behave(behaviour, call, f"{module}.{name}", cls)

    def _write_all(self, values: Values) -> None:
        for value in values:
            self._objects.touch(value, WHOLE, Access.WRITES)

    def behave(self, behaviour: Behaviour, call: Call, name: str, cls: type | None = None) -> Values:
        """Apply a row of the tables above to a call: note its writes, and return what it may give."""
        if behaviour.changes is not None:
            self._write_all(call.argument(behaviour.changes))
        if behaviour.gives is Gives.PATCHER:
            return self._patcher(name, call)
        if behaviour.gives is Gives.OWN_FOLDER:
            return only(OWN_FOLDER)
        if behaviour.gives is Gives.SAME and len(call.arguments) == 1:
            return call.argument(0)
        results = NONE
        if behaviour.calls is not Calls.WITH_NOTHING:
            functions = [one for one in call.given if self._is_callable(one)]
            if behaviour.gives is Gives.FUNCTION and (bound := _partial(functions, call)):
                return bound
            results = self._call_back(functions, behaviour.calls, call)
            call = _without(call, functions)
        new = self._reader.opaque(call, may_change=False, name=name)
        varying = frozenset(one for one in new if isinstance(one, Varying))
        if behaviour.gives in (Gives.NEW, Gives.FUNCTION):
            return new
        if behaviour.gives is Gives.SAME:
            return call.argument(0) | varying
        if behaviour.gives is Gives.ITEM:
            return call.frame.items(call.argument(0)).union(*call.arguments[1:], varying)
        collection = self._collection(behaviour.gives, call, results, cls)
        if name.startswith("random."):  # `choices` and `sample`
            return collection | varying
        return collection

    def _collection(self, gives: Gives, call: Call, results: Values, cls: type | None) -> Values:
        """Return the list, iterator or future that a call such as `zip` or `map` gives."""
        frame, node = call.frame, call.node
        columns = [frame.items(values) for values in call.arguments]
        items = NONE.union(*columns)
        if gives in (Gives.RESULTS, Gives.FUTURE):
            items = results
        elif gives is Gives.ROWS:
            items = frame.container(node, tuple, list(enumerate(columns)))
        elif gives is Gives.NUMBERED:
            items = frame.container(node, tuple, [(0, NONE), (1, items)])
        if gives not in (Gives.LIST, Gives.FUTURE):
            return frame.container(node, GeneratorType, [(ITEMS, items)])
        fields: list[tuple[Hashable, Values]] = [(ITEMS, items)] if columns else []
        if cls is None:  # a copy has the type of its original
            cls = next((class_of(one) for one in call.argument(0) if is_a(one, Mapping)), None)
        if cls and issubclass(cls, Mapping):
            fields += call.keywords.items()
        if cls is None or cls is tuple:
            cls = list
        return frame.container(node, cls, fields)

    def _is_callable(self, value: Value) -> bool:
        return isinstance(value, Mutator) or self._interpreter.can_follow(value)

    def _call_back(self, functions: list[Value], calls: Calls, call: Call) -> Values:
        """Read the calls that a standard function makes of the functions that it is given."""
        results = NONE
        for function in functions:
            place = next((at for at, values in enumerate(call.arguments) if function in values), -1)
            arguments = call.arguments[place + 1 :]
            keywords = {name: values for name, values in call.keywords.items() if function not in values}
            if calls is Calls.WITH_ITEMS:
                arguments, keywords = list(map(call.frame.items, arguments)), {}
            elif calls is Calls.WITH_ARGS:
                arguments, keywords = self._unpacked(call.argument("args") or call.argument(place + 1), call)
            results |= self._reader.function(function, call._replace(arguments=arguments, keywords=keywords))
        return results

    def _unpacked(self, args: Values, call: Call) -> tuple[list[Values], dict[str, Values]]:
        """Return the arguments that a thread is to call its target with. A list's places are not known."""
        arguments = [call.frame.items(args)] * len(call.node.args + call.node.keywords) if args else []
        for value in args:
            if is_a(value, tuple) and (fields := self._objects.fields(value)):
                arguments = list(fields.values())
        keywords: dict[str, Values] = {}
        for value in call.argument("kwargs"):
            keywords.update(self._objects.named_fields(value))
        return arguments, keywords

    def _patcher(self, name: str, call: Call) -> Values:
        """Return the object that `mock.patch` gives, which knows its target."""
        target, field = call.key(0), call.key(1)
        targets = NONE
        if isinstance(target, str):
            module, _, attribute = target.rpartition(".")
            targets = only(Part(module_root(module), attribute))
            if name.endswith("dict") and module in sys.modules:
                (owner,) = existing(sys.modules[module], module)
                targets = self._interpreter.attribute(owner, attribute)
        for owner in call.argument(0):
            targets |= self._objects.inside(owner, field)
        return call.frame.container(call.node, Patcher, [(TARGET, targets)])

    def start_patch(self, patcher: Value) -> None:
        """Note that starting a patch writes to its target, until the patch is stopped."""
        self._interpreter.note(PROCESS, PATCHES, Access.WRITES, PATCHES)
        for target in self._objects.fields(patcher).get(TARGET, ()):
            if root := root_of(target):
                field = target.field if isinstance(target, Part) else WHOLE
                self._interpreter.note(root, field, Access.WRITES, PATCHES)

    def _builtin(self, name: str, call: Call) -> Values | None:
        """Return what a built-in function gives that looks inside objects or frames. None for any other."""
        first = call.argument(0)
        if name in ("getattr", "hasattr", "setattr", "delattr"):
            return NONE.union(*(self._by_attribute_name(name, owner, call) for owner in first))
        if name == "type":
            return NONE.union(*(existing(class_of(value), "") for value in first))
        if name == "super":
            return self._interpreter.parent_view(call.frame)
        if name == "globals":
            return existing(sys.modules.get(call.frame.function.__globals__.get("__name__", "")), "")
        if name == "next":
            self._write_all(frozenset(one for one in first if class_of(one) is None))
        return None

    def _by_attribute_name(self, builtin: str, owner: Value, call: Call) -> Values:
        """Read `getattr`, `setattr` and their like as the access that they stand for."""
        name = call.key(1)
        if builtin in ("setattr", "delattr"):
            self._objects.store(owner, name, call.argument(2))
            return NONE
        if isinstance(name, str):
            return self._interpreter.attribute(owner, name)
        return self._objects.item(owner, WHOLE)


def is_patcher(value: Value) -> bool:
    return getattr(class_of(value), "__name__", "") in ("Patcher", "_patch", "_patch_dict")


def _partial(functions: list[Value], call: Call) -> Values:
    """Return what `functools.partial` gives.

    A function with one positional argument bound is a method of that. With more, it is called at once.
    """
    if len(call.arguments) == 1 and not NONE.union(*call.keywords.values()):
        return frozenset(functions)
    if len(call.arguments) != 2 or call.keywords:
        return NONE
    things = [one.thing for one in functions if isinstance(one, Existing)]
    return frozenset(Method(thing, receiver) for thing in things for receiver in call.argument(1))


def _without(call: Call, functions: list[Value]) -> Call:
    arguments = [values.difference(functions) for values in call.arguments]
    keywords = {name: values.difference(functions) for name, values in call.keywords.items()}
    return call._replace(arguments=arguments, keywords=keywords)


def is_end_of_patch(owner: Value, name: str) -> bool:
    return name == "stop" and is_patcher(owner)
