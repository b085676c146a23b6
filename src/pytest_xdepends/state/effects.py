"""What the reader knows of a value, and what it notes of a test: reads and writes of shared state.

A piece of state is a *root*, such as a module, a class or a fixture's value, and one of its fields:
an attribute or a constant key. Deeper levels count as that field, and an unknown one as the WHOLE.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.declarations import Location

WHOLE = None

# Methods that change their object. The first do not look at what was there, so they read nothing.
BLIND = frozenset(
    "append appendleft extend extendleft insert add update discard clear"
    " write writelines write_text write_bytes touch mkdir".split()
)
MUTATORS = BLIND | frozenset(
    "pop popleft popitem remove setdefault sort reverse rotate subtract move_to_end __setitem__ __setattr__"
    " difference_update intersection_update unlink rmdir rename put put_nowait get_nowait set".split()
)
# On a client these are requests, so they count only on the standard library's own types.
ONLY_IN_STDLIB = frozenset({"put", "set", "rename"})


class Root(NamedTuple):
    key: Hashable
    title: str  # how a reason names it; `{}` stands for the field
    fixture: Any = None  # whose value it is part of, so that each instance of that has its own


BASE_TEMP = Root("basetemp", "the base temporary folder")


@dataclass(frozen=True)
class Existing:
    """An object that exists at collection: a module, a class, a function, or what one of those holds."""

    identity: int
    thing: Any = field(compare=False)
    title: str = field(compare=False)


@dataclass(frozen=True)
class Made:
    """An object that the code makes. It is shared only if it has a root, as when a wide fixture made it."""

    site: Hashable
    cls: type | None = None
    root: Root | None = None


@dataclass(frozen=True)
class Part:
    """Something unknown inside a field of shared state."""

    root: Root
    field: Hashable


@dataclass(frozen=True)
class Method:
    function: Any
    receiver: Any  # a value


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


Value = Existing | Made | Part | Method | Closure | Request
Values = frozenset[Value]  # all that an expression may be; none for what cannot be shared
NONE: Values = frozenset()


class Effect(NamedTuple):
    root: Root
    field: Hashable
    writes: bool


class Summary:
    """What one call does. Its effects are its own and those of its callees, which may include itself."""

    def __init__(self) -> None:
        self.effects: dict[Effect, Location] = {}
        self.overwrites: set[tuple[Hashable, Hashable]] = set()  # roots' keys and fields that it always sets
        self.callees: dict[Summary, None] = {}
        self.result: Values = NONE


def origins(values: Values) -> frozenset[object]:
    """What tells shared values apart, without naming any made object, so that names cannot nest."""
    found = (
        value if isinstance(value, (Existing, Request)) else getattr(value, "root", None) for value in values
    )
    return frozenset(filter(None, found))
