"""What the reader knows of a value, and what it notes of a test: reads and writes of shared state.

A piece of state is a *root*, such as a module, a class or a fixture's value, and one of its fields:
an attribute or a constant key. Deeper levels count as that field, and an unknown one as the WHOLE.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from ..core.declarations import Location

WHOLE = None


class Access(Enum):
    READS = auto()
    WRITES = auto()
    WRITES_FILE = auto()  # at a path that is in it
    HANDS_OVER = auto()  # to code that is not followed, which may write
    DEPENDS = auto()  # on a value that differs in each process


class Variable(Enum):
    """What a module variable holds, if code that is not followed might change that."""

    CONTAINER = auto()
    OBJECT = auto()


class Argument(NamedTuple):
    """A key that is one of the test's own arguments. Each case may then use a field of its own."""

    name: str


class Root(NamedTuple):
    key: Hashable
    title: str  # how a reason names it; `{}` stands for the field
    fixture: Any = None  # whose value it is part of, so that each instance of that has its own
    variable: Variable | None = None
    place: Location | None = None  # where a varying value is made


BASE_TEMP = Root("basetemp", "the base temporary folder")
PROCESS = Root("process", "the {} of the process")


@dataclass(frozen=True)
class Existing:
    """An object that exists at collection: a module, a class, a function, or what one of those holds."""

    identity: int
    thing: Any = field(compare=False)
    title: str = field(compare=False)
    variable: Variable | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Made:
    """An object that the code makes. It is shared only if it has a root, as when a wide fixture made it."""

    site: Hashable
    cls: type | None = None
    root: Root | None = None
    is_temporary: bool = False  # it is forgotten with the test that is being read


@dataclass(frozen=True)
class Part:
    """Something unknown inside a field of shared state."""

    root: Root
    field: Hashable
    is_plain: bool = False  # it began as a string, a number or the like


@dataclass(frozen=True)
class Varying:
    """Something that chance, the clock or a temporary folder has gone into.

    It has a root once a wide fixture or an import has made it. Each process then has its own.
    """

    root: Root | None = None
    is_folder: bool = False


@dataclass(frozen=True)
class Method:
    function: Any
    receiver: Any  # a value


@dataclass(frozen=True)
class Mutator:
    """A method such as `append`, taken from its object but not called yet."""

    receiver: Any  # a value
    name: str


@dataclass(frozen=True)
class Closure:
    """A function defined inside one that is being read."""

    node: Any
    frame: Any


@dataclass(frozen=True)
class Request:
    """The `request` fixture, or its node, of a test under `parent`."""

    parent: Any
    named: tuple[str, ...] = ()  # the fixtures that the test's parameters name
    aliases: tuple[tuple[str, str], ...] = ()  # arguments and fixtures that stand for another fixture


Value = Existing | Made | Part | Varying | Method | Mutator | Closure | Request
Values = frozenset[Value]  # all that an expression may be; none for what cannot be shared
NONE: Values = frozenset()


class Effect(NamedTuple):
    root: Root
    field: Hashable
    access: Access
    setting: str = ""  # of the process; the write does not count if the test puts that back


Effects = dict[Effect, Location]  # each with one place that has it


class Summary:
    """What one call does. Its effects are its own and those of its callees, which may include itself."""

    def __init__(self, *, is_temporary: bool = False) -> None:
        self.is_temporary = is_temporary
        self.effects: dict[Effect, Location] = {}
        self.overwrites: set[tuple[Hashable, Hashable]] = set()  # roots' keys and fields that it always sets
        self.restores: set[str] = set()  # settings of the process
        self.callees: dict[Summary, None] = {}
        self.result: Values = NONE


def only(value: Value) -> Values:
    return frozenset({value})


def origins(values: Values) -> frozenset[object]:
    """What tells shared values apart, without naming any made object, so that names cannot nest."""
    found: set[object] = set()
    for value in values:
        if isinstance(value, (Existing, Request)):
            found.add(value)
        elif isinstance(value, (Made, Part, Varying)) and value.root:
            found.add(value.root)
    return frozenset(found)
