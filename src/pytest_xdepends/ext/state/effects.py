"""What the reader knows of a value, the reads and writes that it notes, and the uses that those stand for.

A piece of state is a *root*, such as a module, a class or a fixture's value, and one of its fields:
an attribute or a constant key. Deeper levels count as that field, and an unknown one as the WHOLE.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from ...collect.fixtures import Instance, instance_of
from ...graph.declarations import Location, Test
from ...graph.shared_state import Reason, Use
from ...internals.pytest import fixture_definitions, is_built_in
from ...shared import spec_of

WHOLE = None


class Access(Enum):
    """What a test does to a piece of state."""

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
    """An object whose fields are shared state, such as a module, a class or a fixture's value."""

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
    thing: Any = dataclasses.field(compare=False)
    title: str = dataclasses.field(compare=False)
    variable: Variable | None = dataclasses.field(default=None, compare=False)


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
    """A function that is bound to its object."""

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
    """One access to one field of a root, with where the code makes it."""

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
    """Return what tells shared values apart, without naming any made object, so that names cannot nest."""
    found: set[object] = set()
    for value in values:
        if isinstance(value, (Existing, Request)):
            found.add(value)
        elif isinstance(value, (Made, Part, Varying)) and value.root:
            found.add(value.root)
    return frozenset(found)


WRITING = (Access.WRITES, Access.WRITES_FILE)


def may_pass_on(effects: Iterable[Effect]) -> bool:
    return any(effect.access in (*WRITING, Access.DEPENDS) for effect in effects)


def seen_uses(tests: Sequence[Test], effects: Mapping[int, Effects]) -> Iterator[tuple[int, Use]]:
    """Yield each test's uses of state. Reads of what no test writes are left out."""
    effects = {index: _for_case(own, tests[index]) for index, own in effects.items()}
    written: dict[Hashable, set[Hashable]] = defaultdict(set)  # the fields, by root
    handed_over: dict[Hashable, Root] = {}
    in_memory: set[Hashable] = set()  # the roots of which more than files are written
    for own in effects.values():
        for root, field, access, _ in own:
            if access is Access.WRITES:
                written[root.key].add(field)
                in_memory.add(root.key)
            elif access is Access.WRITES_FILE and not (root.fixture and spec_of(root.fixture)):
                written[root.key].add(field)  # every process sees a shared fixture's folder
            elif access is Access.HANDS_OVER:
                handed_over[root.key] = root
    for index, own in sorted(effects.items()):
        item = tests[index].item
        relevant = [
            (location, effect)
            for effect, location in own.items()
            if effect.root.key in written or effect.root.key in handed_over or effect.access is Access.DEPENDS
        ]
        for location, effect in sorted(relevant, key=lambda pair: (pair[0], _sorting_key(pair[1]))):
            root = effect.root
            instance = instance_of(root.fixture, item) if root.fixture else None
            if effect.access is Access.DEPENDS:
                yield (
                    index,
                    Use((root.key, instance), Reason(root.title, root.place or location), is_by_value=True),
                )
                continue
            if root.key in handed_over:
                yield index, _cautious_use(handed_over[root.key], effect, location)
            if root.key in written and effect.access is not Access.HANDS_OVER:
                for use in _meetings(effect, location, instance, written[root.key]):
                    yield index, use._replace(is_by_value=root.key not in in_memory)


def _for_case(effects: Effects, test: Test) -> Effects:
    """Return the effects with the values of this case in place of the keys that are arguments."""
    if not any(isinstance(effect.field, Argument) for effect in effects):
        return effects
    definitions, found = fixture_definitions(test.item), {}
    for effect, location in effects.items():
        if isinstance(effect.field, Argument):
            name = effect.field.name
            value = (test.params or {}).get(name)
            # A fixture of that name may have made something else of it.
            is_direct = all(map(is_built_in, definitions.get(name, ())))
            is_plain = type(value) is str or (type(value) is int and value >= 0)
            effect = effect._replace(field=value if is_direct and is_plain else WHOLE)
        found[effect] = location
    return found


def _sorting_key(effect: Effect) -> tuple[str, str, int]:
    return effect.root.title, str(effect.field), effect.access.value


def _cautious_use(root: Root, effect: Effect, location: Location) -> Use:
    """Return the use of a value that is handed to code which is not followed.

    An object such as a client is handed over by all its users, so that alone ties none of them.
    """
    return Use(
        ("handed over", root.key),
        Reason(root.title, location, is_cautious=True),
        writes=effect.access is Access.HANDS_OVER,
        only_joins=root.variable is Variable.OBJECT,
    )


def _meetings(
    effect: Effect, location: Location, instance: Instance | None, written: set[Hashable]
) -> Iterator[Use]:
    """Yield the uses that one effect stands for.

    A field meets itself and the whole. Pairing each whole with each field would cost their product, so there
    is one key where all writers meet the readers of the whole, and one where all readers meet its writers.
    """
    root, field, writes = effect.root, effect.field, effect.access in WRITING
    reason = Reason(root.title.replace("{}", "*" if field is WHOLE else str(field)), location)
    meetings: list[Hashable] = []
    if field is not WHOLE and field in written:
        meetings.append(("field", field))
    if writes or field is WHOLE:
        meetings.append("whole is read")
    if WHOLE in written and (not writes or field is WHOLE):
        meetings.append("whole is written")
    is_local = bool(instance and instance.node)
    for meeting in meetings:
        yield Use(
            (root.key, instance, meeting), reason, reads=not writes, writes=writes, follows_order=is_local
        )
