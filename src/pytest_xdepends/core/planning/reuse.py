"""Which passes from earlier runs this run may use, and which cleanups it may leave to a later run.

A pass is used only if all that it rests on is unchanged. That is the same for retries, resumed jobs and
`--depends-keep`. The code and the options have been compared before planning, see run/basis.py. The rest
depends on what this run holds:

- the results that it was given, so it is stale once a test upstream is stale or has run again;
- the fixture instances that it was given, which must still be up if this run uses them;
- what it has made, which must not have been cleaned up, nor be about to.

What stays true: all that is downstream of a stale pass is stale.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..declarations import Test
from ..linking.linker import Target
from ..plan import fixture_id
from ..results import PASSING, Earlier, is_cleanup_token, token_name

Downstream = Callable[[Iterable[Target]], Iterable[Target]]  # the given ones, and all that is built on them
# The instances of a test's ordinary wide fixtures that undo something in their teardown, with their names.
TornDown = Callable[[Test], Mapping[Hashable, str]]


class Run(NamedTuple):
    """What the decisions here need to know of the run that is being planned."""

    tests: Collection[Test]
    ties: Sequence[Sequence[Test]]
    cleanups: Mapping[Test, Sequence[Test]]  # by setup
    downstream: Downstream
    torn_down: TornDown


def stale_passes(
    tests: Sequence[Test], run: Run, earlier: Mapping[str, Earlier], services_up: Collection[str]
) -> dict[Test, str]:
    """Return the passes among `tests` that this run cannot use, each with the reason.

    `services_up` has the tokens of the kept services.
    """
    absent = {test: earlier[test.id] for test in tests if test.id in earlier and test not in run.tests}
    passes = {test: result for test, result in absent.items() if result.verdict in PASSING}
    if not passes:
        return {}
    tied = tied_to(run)
    made_anew = _fixtures_of(run.tests, run.torn_down)
    contested = _contested(run.tests)
    cleanups_due = {cleanup.id for test in run.tests for cleanup in run.cleanups.get(test, ())}

    stale = {}
    for test, result in passes.items():
        cleanups = {token_name(token) for token in result.rests_on if is_cleanup_token(token)}
        services = {token_name(token) for token in result.rests_on if not is_cleanup_token(token)}
        still_up = {token_name(token) for token in result.rests_on if token in services_up} - contested
        fixtures = [*_fixtures_of([test], run.torn_down), *sorted(services)]
        lost = [made_anew[one] for one in fixtures if one in made_anew and one not in still_up]
        if result.stale:
            stale[test] = result.stale
        elif test in tied:
            stale[test] = f"it shares state with {tied[test].id}"
        elif lost:
            stale[test] = f"the {lost[0]} is set up anew"
        elif cleanups & cleanups_due:
            stale[test] = f"the cleanup {min(cleanups & cleanups_due)} runs first"

    # A result of this run is newer than every pass, and a recorded one than those of the runs it replaces.
    newer: dict[frozenset[str] | None, list[Test]] = defaultdict(list)
    newer[None] = [test for test in tests if test in run.tests or test in stale]
    for test, result in absent.items():
        if result.replaces:
            newer[frozenset(result.replaces)].append(test)
    for runs, sources in newer.items():
        for other in run.downstream(sources):
            if isinstance(other, Test) and other in passes and (runs is None or passes[other].run in runs):
                stale.setdefault(other, "a test upstream has a newer result")
    return stale


def tied_to(run: Run) -> dict[Test, Test]:
    """Return the tests outside the run that share state in a process with one inside, each with that one."""
    found: dict[Test, Test] = {}
    for tie in run.ties:
        inside = [test for test in tie if test in run.tests]
        if inside:
            found.update((test, inside[0]) for test in tie if test not in run.tests)
    return found


def cleanups_that_cannot_wait(run: Run) -> dict[Test, str]:
    """Return the cleanups that could never pass in a later run, each with the reason."""
    cleanups = [test for test in run.tests if test.is_cleanup]
    others = [test for test in run.tests if not test.is_cleanup]
    kept = {one.key for test in others for one in test.shared if one.is_kept} - _contested(run.tests)
    ending = {one: name for one, name in _fixtures_of(others, run.torn_down).items() if one not in kept}
    tied = {test: tie[0] for tie in run.ties for test in tie[1:]}

    due = {}
    for cleanup in cleanups:
        needed = [ending[one] for one in _fixtures_of([cleanup], run.torn_down) if one in ending]
        if needed:
            due[cleanup] = f"it needs the {needed[0]}, which is not kept"
        elif cleanup in tied:
            due[cleanup] = f"it shares state with {tied[cleanup].id}"
    # What is built on a setup is cleaned up before that setup is.
    while True:
        undone = [setup for setup, own in run.cleanups.items() if not due.keys().isdisjoint(own)]
        below = [test for test in run.downstream(undone) if isinstance(test, Test)]
        inner = {one for test in below for one in (test, *run.cleanups.get(test, ()))}
        news = [cleanup for cleanup in cleanups if cleanup in inner and cleanup not in due]
        if not news:
            return due
        due.update(dict.fromkeys(news, "another cleanup would remove what it needs"))


def _fixtures_of(tests: Iterable[Test], torn_down: TornDown) -> dict[Hashable, str]:
    """The instances that take these tests' work with them when they end. A service goes by its key."""
    found: dict[Hashable, str] = {}
    for test in tests:
        found.update((one.key, f"shared {fixture_id(one.key)}") for one in test.shared)
        found.update(torn_down(test))
    return found


def _contested(tests: Collection[Test]) -> set[str]:
    """The keys of the services that may have to end during the run, for something else to get their lock."""
    services = {instance.key: instance.declaration for test in tests for instance in test.shared}
    others = {declaration for test in tests for declaration in test.declarations} - set(services.values())
    holders = Counter(lock for declaration in (*services.values(), *others) for lock in declaration.locks)
    return {key for key, own in services.items() if any(holders[lock] > 1 for lock in own.locks)}
