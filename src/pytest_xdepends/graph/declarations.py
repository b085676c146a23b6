"""What a suite and its settings say, before any reference is resolved.

Marks, rules and other plugins' marks all end as declarations, so planning knows only this one kind.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .results import Cause


class Location(NamedTuple):
    """A file, and a line in it if that is known."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}"
        return self.file


class ObjectReference(NamedTuple):
    """A test function or class given as itself, and the address where it was defined."""

    target: object
    address: str

    def __str__(self) -> str:
        return self.address


Reference = str | ObjectReference

NARROWEST = 1000  # the depth of a declaration on single tests
UNREADABLE_NAME = ""  # in a file that was not imported, so it may be any name


class Place(NamedTuple):
    """A file or class that holds tests. Paths are relative to rootdir, with forward slashes."""

    address: str
    file: str
    base: str = ""  # what node ids here are relative to: not rootdir, if the file is outside it
    package: str = ""
    cls: object = None
    params: Sequence[str] = ()  # the names that a mark here, or further out, parametrizes


ROOT = Place("", "")  # where rules ask from


class Dialect(NamedTuple):
    """How the references and names in another plugin's mark differ from ours."""

    find: Callable[[Any, str, Place], list[Test]]  # given the Resolver; its names count only locally
    missing_action: str
    ties_in_file: str  # the reason for tying its edges inside one file


class Declaration:
    """One mark or rule. Tests that share a mark share this object.

    Most say little, so what is not said stays in the class and takes no memory.
    """

    __slots__ = ("__dict__", "on", "owner")

    inherited = False  # from a class, a module or a rule
    after: tuple[Reference, ...] = ()
    cleans_up: tuple[Reference, ...] = ()
    follows: tuple[Reference, ...] = ()  # like `after`, but it may name nothing, and gives way in a cycle
    only_orders = False  # it stands for an outer mark of a dialect
    allow_skipped = False
    names: Sequence[str] = ()
    per: tuple[str, ...] | None = None  # empty: not even by wide parameters
    locks: Mapping[str, int] = {}  # the slots that it takes of each
    lock_holder = ""  # the name of a fixture that holds these locks while it is up, in place of the test
    alone = False
    isolated: bool | None = None  # the tests that inherit it share one process
    same_worker: bool | None = None  # of its edges
    # The next four speak of all the tests that carry this declaration.
    steps = False
    retries = 0
    in_order: bool | None = None  # False exempts them from a wider declaration
    ties_all = ""  # the reason
    ties_across_values = False  # even those that share no instance of a wide fixture
    dialect: Dialect | None = None
    rule = ""  # the rule's text
    depth = NARROWEST  # of the folder, file or class that it is on, with 1 for rootdir
    place: Place | None = None  # where its references are read from, if not from the test
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __init__(self, owner: object = None, *, inherited: bool = False) -> None:
        self.owner = owner  # a Location, or whatever tells the adapter where it was written
        self.on: tuple[Reference, ...] = ()
        if inherited:
            self.inherited = True


class SharedInstance(NamedTuple):
    """A shared fixture with one set of parameters, as a test needs it."""

    key: str  # see plan.py
    fixture: str  # the key without the parameters
    name: str
    needs: Sequence[str]  # the keys of those that it is built on
    declaration: Declaration  # its `on=` and `lock=`, which all its users carry
    is_eager: bool = False
    is_kept: bool = False
    definition: str = ""  # see plan.py
    session_fixtures: Sequence[str] = ()  # the ordinary ones that it is built on


class Test:
    """A collected test, or a stand-in for tests that could not or must not be collected.

    Its `address` is its node id as seen from rootdir, and `bare` is the same without the id of its case.
    """

    __test__ = False
    __slots__ = ("__dict__", "address", "bare", "declarations", "function", "id", "item", "place")

    params: Mapping[str, object] | None = None
    wide_params: Sequence[str] = ()  # those of class scope or wider
    shared: Sequence[SharedInstance] = ()  # each after those that it needs
    is_cleanup = False
    is_uncollected = False
    out: Cause | None = None  # why it cannot be pulled in
    unreported_error: Any = None  # of a stand-in: pytest's to report, should a test need the file

    def __init__(
        self,
        place: Place,
        name: str,
        declarations: Sequence[Declaration] = (),
        item: Any = None,
        nodeid: str = "",
    ) -> None:
        self.place = place
        if name:
            self.address = f"{place.address}::{name}"
        else:
            self.address = place.address
            self.is_uncollected = True
        if self.address == nodeid:
            self.address = nodeid  # one string serves both, which saves memory
        if "[" in name:
            self.bare = f"{place.address}::{name.partition('[')[0]}"
        else:
            self.bare = self.address
        self.id = self.address
        self.declarations = declarations
        self.item = item
        self.function: object = None

    def __repr__(self) -> str:
        return f"<Test {self.id}>"


class Rule(NamedTuple):
    """`left verb right`, as in `tests/api depends on tests/test_db.py`."""

    left: str
    verb: str
    right: str
    text: str
    location: Location
    arguments: Mapping[str, object] = {}  # further ones of the mark, after `with`


class Options(NamedTuple):
    """The settings that shape a plan."""

    failed_action: str = "skip"
    missing_action: str = "error"
    strict_batches: bool = False
    same_worker: str = "auto"
    only_selected: bool = False
    with_dependents: bool = False
    rules: Sequence[Rule] = ()
    shard: tuple[int, int] | None = None
    slots: Mapping[str, int] = {}  # of the locks with more than one
    services_up: Collection[str] = ()  # the tokens of the kept shared fixtures that can be used
    is_second_try: bool = False  # a retry, `--lf` or `--sw`, which leave out what has passed
    failed_before: Collection[str] = ()  # the ids of the tests that have failed in the run before


Locate = Callable[[object], Location]  # of a test's item or a declaration's owner


def containers(address: str) -> list[str]:
    """Return the address of a class or file, then of each class, file and folder around it, up to "."."""
    found = [address]
    while "::" in address:
        address = address.rpartition("::")[0]
        found.append(address)
    while "/" in address:
        address = address.rpartition("/")[0]
        found.append(address)
    if address != "..":  # which is outside rootdir
        found.append(".")
    return found
