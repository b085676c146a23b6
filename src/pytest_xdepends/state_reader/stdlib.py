"""All that the reader knows of the standard library, whose code it does not follow.

What is not listed reads its arguments, changes none of them, and gives something new. A method's object
counts as its first argument. The methods are also assumed for an object whose type is unknown.
"""

from __future__ import annotations

import sys
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import NamedTuple


class Gives(Enum):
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
    gives: Gives = Gives.NEW
    calls: Calls = Calls.WITH_NOTHING
    changes: int | str | None = None  # an argument, by its place or keyword
    sets: str = ""  # a setting of the process


# The settings of the process.
FOLDER, PATCHES, SEED, LOCALE = "current folder", "patches", "random seed", "locale"
ENVIRONMENT, SIGNALS, TIMEOUT, MEDIA_TYPES = "environment", "signal handlers", "socket timeout", "media types"
DIALECTS, DECIMALS = "CSV dialects", "decimal context"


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
MUTATORS |= frozenset(
    "pop popleft popitem remove setdefault sort reverse rotate subtract move_to_end __setitem__ __setattr__"
    " difference_update intersection_update unlink rmdir put_nowait get_nowait".split()
)
ON_DISK = frozenset("write_text write_bytes touch mkdir unlink rmdir rename open".split())  # of a path
STREAM_READS = frozenset({"read", "readline", "readlines"})
# The methods of plain values and containers, which change no argument.
PLAIN_METHODS = frozenset(name for kind in (str, bytes, int, float, list, dict, set) for name in dir(kind))


def changes_its_object(cls: type | None, method: str) -> bool:
    if cls is None or not has_module(cls.__module__):
        return method in MUTATORS and method not in ONLY_IN_STDLIB
    if method == "get":
        return cls.__name__.endswith("Queue")
    return method in MUTATORS or (method in STREAM_READS and hasattr(cls, "seek"))


def has_module(name: str) -> bool:
    """pytest counts too, since it changes nothing that it is given, and so does the package `mock`."""
    package = name.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("pytest", "_pytest", "mock")


def name_of(thing: object) -> tuple[str, str] | None:
    """The module and name of a function or class, if it is in the standard library."""
    if type(thing) in (FunctionType, MethodType, BuiltinFunctionType) or issubclass(type(thing), type):
        owner = getattr(thing, "__self__", None)
        if not issubclass(type(owner), type):
            owner = type(owner)
        module = getattr(thing, "__module__", None) or getattr(owner, "__module__", "")
        if isinstance(module, str) and has_module(module):
            return module, getattr(thing, "__name__", "")
    return None
