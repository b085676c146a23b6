"""The plan: all that running a suite takes, as plain data that can cross to another machine.

Stages, cleanups, scenarios and other plugins' marks have become edges, joins, units
and locks. Tests are numbered in serial order, and every edge makes a test wait for an earlier one.

Running alone is a lock too, with endless slots: a scenario takes one of them and an `alone` holder takes
all, so neither starts in the middle of the other. Plain tests keep clear of it by the scheduler's own rule.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from .edges import CARRIES, Edges, dependents
from .results import Block, Cause

SESSION = 0  # the outermost scope

# The kinds of tie, as the plan and the summary put them.
SEEN = "seen or declared"
WATCHED = "seen as the test ran; same_worker=False or --depends-same-worker=never cuts it"
CAUTIOUS = "out of caution; --depends-same-worker=seen cuts it"
ALONE = "\0alone"  # no lock that a user has named
ENDLESS = 10**9
LENT_BY = " of the shared fixture "


def shared_name(key: str) -> str:
    """Return a service's name and parameters, which is its key up to the `@`."""
    return key.rpartition("@")[0]


def fixture_id(key: str) -> str:
    """Return what stands for a service where a test would have its id."""
    return f"fixture {shared_name(key)}"


class Planned(NamedTuple):
    """A test in the plan. Where a number stands for a set of tests, 0 means that it is in none."""

    id: str
    batch: int = 1
    scope: int = SESSION  # its class or file, as an index into Plan.scopes
    stage: str = ""
    locks: Sequence[str] = ()  # sorted; the names of those that it holds, or its scenario or fixtures
    alone: bool = False
    cleanup: bool = False  # it still starts after the run has been stopped
    pulled: bool = False
    nodeid: str = ""  # pytest's, where a plugin has rewritten it
    block: Block | None = None
    fixture_group: int = 0  # the users of its wide fixtures, as an index into Plan.fixture_groups
    shared: Sequence[str] = ()  # the keys of the services that it needs

    @property
    def pytest_id(self) -> str:
        return self.nodeid or self.id


class Join(NamedTuple):
    """A node that runs no test: a group, a stage, a service, or a test that is not in this run."""

    label: str
    absent: bool = False
    cause: Cause | None = None
    is_checkpoint: bool = False  # it also waits for the teardown of the fixtures that its tests left up


class Tie(NamedTuple):
    """Tests that share state in a process, and so lose it if that process dies."""

    tests: Sequence[int]
    reasons: Sequence[str]
    kind: str = ""  # SEEN, WATCHED or CAUTIOUS
    seen_parts: Sequence[Sequence[int]] = ()  # the ties that are left of a cautious one without the caution


class Unit(NamedTuple):
    """Tests that must share a worker: ties, xdist's groups and plain chains, merged where they meet."""

    tests: Sequence[int]
    reasons: Sequence[str] = ()  # a plain chain has none
    is_isolated: bool = False  # its process runs nothing else
    # The tests that the worker goes straight on to, since one on the way would end the unit's fixtures.
    held_for: Collection[int] = ()
    ties: Sequence[int] = ()  # indices into Plan.ties, if nothing else but plain chains holds it together


class Holder(NamedTuple):
    """What holds locks from the start of its first test to the end of its last: a test, a scenario, or the
    instance of a fixture with its users."""

    tests: Sequence[int]
    locks: Mapping[str, int] = {}  # the slots that it takes of each
    alone: bool = False
    is_scenario: bool = False  # or tests that run in order; no `alone` test may come between them
    fixtures: Sequence[str] = ()  # the names of the wide fixtures that end with it
    service: str = ""  # the key of the service that ends with it


class Service(NamedTuple):
    """A shared fixture with one set of parameters."""

    key: str
    fixture: str  # the key without the parameters
    node: int  # its join, which waits for its prerequisites
    first_user: int
    needs: Sequence[str] = ()  # the keys of those that it is built on
    locks: Sequence[str] = ()
    is_eager: bool = False
    is_kept: bool = False
    group: str = ""  # the same for all that are built on one session fixture; empty if it is the only one
    definition: str = ""  # a digest of its function and of its `watch=`, if it has that


class Deferred(NamedTuple):
    """A cleanup that `--depends-keep` leaves to a later run."""

    cleanup: str
    setups: Sequence[int]
    services: Sequence[str]  # the keys of those that it has in common with its setups


class FixtureGroup(NamedTuple):
    """Tests that would rather share a worker, since they use the same instances of wide fixtures."""

    label: str = ""  # names it in the history of fixture costs
    scope: int = SESSION  # the outermost scope of those fixtures
    is_parametrized: bool = False  # such fixtures tend to be costly
    fixtures: Sequence[str] = ()  # the suite's own class and module fixtures: a name, `@`, and its place


class Retry(NamedTuple):
    """Tests that run again from the first when one of them fails."""

    tests: Sequence[int]
    times: int
    is_scenario: bool = True  # else it is one plain test, which keeps its class and module fixtures


class Shard(NamedTuple):
    """One of the parts into which a run is split."""

    which: int  # from 1
    total: int
    cut: str  # a digest of what decided the split, equal in all shards of one pipeline


class Checksums(NamedTuple):
    """Sums by which two workers' collections are compared."""

    order: int = 0  # of the ids as pytest gave them
    values: int = 0  # of the parameters of the isolated tests, in any order
    cases: int = 0  # the same, with the id that each has


class Plan(NamedTuple):
    """The tests of a run in serial order, with their graph and all else that running them takes."""

    tests: Sequence[Planned] = ()  # in serial order
    joins: Sequence[Join] = ()
    edges: Edges = []  # noqa: RUF012
    ties: Sequence[Tie] = ()
    units: Sequence[Unit] = ()
    holders: Sequence[Holder] = ()  # by their first tests
    services: Sequence[Service] = ()  # each after those that it needs
    scopes: Sequence[int] = (SESSION,)  # each scope's parent
    fixture_groups: Sequence[FixtureGroup] = (FixtureGroup(),)
    dividers: Sequence[int] = ()  # a ready test before one of these starts ahead of the tests from there on
    retries: Sequence[Retry] = ()
    failed_action: str = "skip"
    strict_batches: bool = False
    shares_fixtures: bool = False  # the suite has a shared fixture, which any test might ask for
    is_watched: bool = False  # it declares nothing, so pytest and xdist run it, and we only take notes
    checksums: Checksums = Checksums()
    errors: int = 0
    cycles: Sequence[tuple[int, int]] = ()  # the edges that were cut: a test, and what it waited for
    watched_tests: Sequence[int] = ()  # prerequisites whose changes to their process are looked for
    stores_changes: bool = False  # for a later run, which may have only a part of these tests
    untied: Sequence[tuple[int, int]] = ()  # edges with `same_worker=False`: a test, and what it waits for
    has_whole_suite: bool = False  # all of it was collected, whatever was then selected
    needed_later: Sequence[int] = ()  # the tests that one outside the run waits for, where a record is wanted
    deferred: Sequence[Deferred] = ()
    change: str = ""  # in the code or the options, which makes all that `--depends-keep` has left stale
    stale: Sequence[str] = ()  # absent tests whose earlier values must not be handed on
    stages: Sequence[str] = ()  # all that are configured
    selected_stages: Sequence[str] = ()  # by `--depends-stage`
    shard: Shard | None = None
    unselected: Sequence[str] = ()  # collected and left out; only where a record is wanted
    in_other_shards: Sequence[str] = ()
    gone: Sequence[str] = ()  # tests and files that a retry was to run again, but has not collected
    may_be_empty: bool = False  # having no test is no mistake: an empty shard, or nothing to retry
    stepwise_resumed: bool = False
    listings: Sequence[str] = ()  # lines to print before the count of collected tests
    notes: Sequence[str] = ()  # lines to print after collection
    advice: Sequence[str] = ()  # lines to print below the blocked tests

    def label(self, node: int) -> str:
        size = len(self.tests)
        if node < size:
            return self.tests[node].id
        return self.joins[node - size].label

    def is_test(self, node: int) -> bool:
        """Return whether a node is a test, in this run or not."""
        size = len(self.tests)
        return node < size or self.joins[node - size].absent

    def is_inside(self, test: int, scope: int) -> bool:
        around = self.tests[test].scope
        while around not in (scope, SESSION):
            around = self.scopes[around]
        return around == scope

    @property
    def keeps_session(self) -> bool:
        """Whether a worker may need its session fixtures even after the last test has been sent."""
        return self.needs_orderly_stop or bool(self.retries)

    @property
    def needs_orderly_stop(self) -> bool:
        """Whether something has to run after a stop: a cleanup, or the teardown of a shared fixture."""
        return self.shares_fixtures or any(test.cleanup for test in self.tests)

    @property
    def has_isolated(self) -> bool:
        return any(unit.is_isolated for unit in self.units)

    def isolated_tests(self) -> set[int]:
        return {test for unit in self.units if unit.is_isolated for test in unit.tests}

    def constrains(self) -> bool:
        """Return whether there is anything here that pytest or xdist alone would get wrong."""
        return bool(
            self.errors
            or self.ties
            or self.shares_fixtures
            or self.retries
            or self.has_isolated
            or self.holders
            or any(self.edges)
            or any(test.block for test in self.tests)
        )


def state_dependents(plan: Plan) -> list[list[int]]:
    """Return, by node, the dependents that may need the state which it leaves in its process."""
    untied = set(plan.untied)
    edges = [[edge for edge in own if (node, edge[0]) not in untied] for node, own in enumerate(plan.edges)]
    return dependents(edges, CARRIES)


def demand(holder: Holder) -> Mapping[str, int]:
    """Return the slots that a holder takes of each lock, with the lock for running alone."""
    if holder.alone:
        return {**holder.locks, ALONE: ENDLESS}
    if holder.is_scenario:
        return {**holder.locks, ALONE: 1}
    return holder.locks


def size(lock: str, slots: Mapping[str, int]) -> int:
    """Return how many slots a lock has."""
    if lock == ALONE:
        return ENDLESS
    return slots.get(lock, 1)


def total_demand(holders: Iterable[Holder]) -> Counter[str]:
    total: Counter[str] = Counter()
    for holder in holders:
        total.update(demand(holder))
    return total


def contended(holders: Iterable[Holder], slots: Mapping[str, int]) -> set[str]:
    """Return the locks that cannot serve all their holders at once."""
    return {lock for lock, wanted in total_demand(holders).items() if wanted > size(lock, slots)}


def lent_lock(lock: str, service: str) -> str:
    """Return the name of the lock on which the borrowers of a service's slots take turns."""
    return f"{lock}{LENT_BY}{shared_name(service)}"


def declared_name(lock: str) -> str:
    """Return the name that the user has given to a lock, whether or not it is lent."""
    return lock.partition(LENT_BY)[0]
