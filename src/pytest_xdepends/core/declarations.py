"""What a suite and its settings say, before any reference is resolved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .verdicts import Cause


class ObjectReference(NamedTuple):
    """A test function or class given as itself, and the address where it was defined."""

    target: object
    address: str

    def __str__(self) -> str:
        return self.address


Reference = str | ObjectReference

UNREADABLE_NAME = ""  # in a file that was not imported, so it may be any name


class Declaration:
    """One mark or rule. Tests that share a mark share this object."""

    __slots__ = (
        "after",
        "alone",
        "cleans_up",
        "errors",
        "inherited",
        "locks",
        "names",
        "on",
        "owner",
        "per",
        "rule",
        "same_worker",
        "scope",
        "warnings",
    )

    def __init__(self, owner: object = None, *, inherited: bool = False) -> None:
        self.owner = owner  # whatever tells the adapter where it was written
        self.inherited = inherited  # from a class, a module or a rule
        self.on: tuple[Reference, ...] = ()
        self.after: tuple[Reference, ...] = ()
        self.cleans_up: tuple[Reference, ...] = ()
        self.names: Sequence[str] = ()
        self.per: Sequence[str] = ()
        self.locks: Sequence[str] = ()
        self.alone = False
        self.same_worker: bool | None = None
        self.scope = ""  # set on pytest-dependency's marks alone
        self.rule = ""
        self.errors: tuple[str, ...] = ()
        self.warnings: tuple[str, ...] = ()


class Place(NamedTuple):
    """A file or class that holds tests. Paths are relative to rootdir, with forward slashes."""

    address: str
    file: str
    base: str = ""  # what node ids here are relative to: not rootdir, if the file is outside it
    package: str = ""
    cls: object = None


class Test:
    """A collected test, or a gap: a stand-in for tests that could not or must not be collected."""

    __test__ = False
    __slots__ = (
        "address",
        "bare",
        "declarations",
        "function",
        "id",
        "is_cleanup",
        "is_gap",
        "item",
        "out",
        "params",
        "place",
    )

    def __init__(
        self, place: Place, name: str, declarations: Sequence[Declaration] = (), item: object = None
    ) -> None:
        self.place = place
        self.address = f"{place.address}::{name}" if name else place.address
        self.bare = f"{place.address}::{name.partition('[')[0]}" if "[" in name else self.address
        self.id = self.address
        self.declarations = declarations
        self.item = item
        self.function: object = None
        self.params: Mapping[str, object] | None = None
        self.is_cleanup = False
        self.is_gap = not name
        self.out: Cause | None = None  # why it cannot be pulled in

    def __repr__(self) -> str:
        return f"<Test {self.id}>"


class Rule(NamedTuple):
    line: str
    dependents: str
    prerequisites: str


class Options(NamedTuple):
    """The settings that shape a plan."""

    failed_action: str = "skip"
    missing_action: str = "error"
    ignore_unknown: bool = False
    strict_batches: bool = False
    same_worker: str = "auto"
    only_selected: bool = False
    with_dependents: bool = False
    rules: Sequence[Rule] = ()
    shard: tuple[int, int] | None = None


def containers(address: str) -> list[str]:
    """The address of a class or file, then of each class, file and folder around it, up to "."."""
    file, *classes = address.split("::")
    folders = file.split("/")
    found = ["::".join([file, *classes[:depth]]) for depth in range(len(classes), -1, -1)]
    found += ["/".join(folders[:depth]) for depth in range(len(folders) - 1, 0, -1)]
    return found if folders[0] == ".." else [*found, "."]
