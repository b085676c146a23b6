"""Which tests a run holds: the selected ones and what they need.

From the selected tests it follows the links that require a test, and adds the cleanups of all that it
finds. It stops at a test that is ruled out, and at one whose result is known from an earlier run.

An earlier pass is used only if all that it rests on is unchanged. run/retry.py has compared the code and the
options before planning. The rest depends on what this run holds:

- the results that it was given, so it is stale once a test upstream is stale or has run again;
- the fixture instances that it was given, which must still be up if this run uses them;
- what it has made, which must not have been cleaned up, nor be about to.

What stays true: `run` starts with the given tests, in their order. All that is downstream of a stale pass is
stale.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .declarations import Options, Test
from .edges import AFTER, BUILDS_ON, CARRIES, CLEANS_UP, KINDS, ON, REQUIRES, BlockedBy, reach
from .linker import Group, Link, Linker, Target, tests_of
from .plan import fixture_id
from .results import ERROR, FAILED, PASSING, RULED_OUT, Cause, Earlier, is_cleanup_token, token_name

Downstream = Callable[[Iterable[Target]], Iterable[Target]]  # the given ones, and all that is built on them
# The instances of a test's ordinary wide fixtures that undo something in their teardown, with their names.
TornDown = Callable[[Test], Mapping[Hashable, str]]
FindTies = Callable[[list[Test]], Iterable[Sequence[Test]]]


class RunContents(NamedTuple):
    """What the decisions here need to know of the run that is being planned."""

    tests: Collection[Test]
    ties: Sequence[Sequence[Test]]
    cleanups: Mapping[Test, Sequence[Test]]  # by setup
    downstream: Downstream
    torn_down: TornDown


def stale_passes(
    tests: Sequence[Test], run: RunContents, earlier: Mapping[str, Earlier], services_up: Collection[str]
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


def tied_to(run: RunContents) -> dict[Test, Test]:
    """Return the tests outside the run that share state in a process with one inside, each with that one."""
    found: dict[Test, Test] = {}
    for tie in run.ties:
        inside = [test for test in tie if test in run.tests]
        if inside:
            found.update((test, inside[0]) for test in tie if test not in run.tests)
    return found


def cleanups_that_cannot_wait(run: RunContents) -> dict[Test, str]:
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
    """Return the instances that take these tests' work with them when they end. A service goes by its key."""
    found: dict[Hashable, str] = {}
    for test in tests:
        found.update((one.key, f"shared {fixture_id(one.key)}") for one in test.shared)
        found.update(torn_down(test))
    return found


def _contested(tests: Collection[Test]) -> set[str]:
    """Return the keys of the services that may have to end early, to free a lock."""
    services = {instance.key: instance.declaration for test in tests for instance in test.shared}
    others = {declaration for test in tests for declaration in test.declarations} - set(services.values())
    holders = Counter(lock for declaration in (*services.values(), *others) for lock in declaration.locks)
    return {key for key, own in services.items() if any(holders[lock] > 1 for lock in own.locks)}


class Selection:
    """The tests that will run, in `run`, and what is known of those that will not."""

    def __init__(
        self,
        selected: Sequence[Test],
        linker: Linker,
        options: Options,
        earlier: Mapping[str, Earlier],
        *,
        added: Sequence[Test] = (),
    ) -> None:
        """The `added` tests are pulled in whether or not a selected one needs them."""
        self.linker = linker
        self.earlier = earlier
        self._options = options
        self.stale: dict[Test, str] = {}  # the earlier passes that are of no use, each with the reason
        self._has_dropped_values = any(result.lacks_values for result in earlier.values())
        self._lacking: dict[Target, bool] = {}
        self._sure_to_be_blocked: set[Target] = set()  # sure to be blocked
        if options.with_dependents:
            self.selected = self._with_dependents(selected)
        else:
            self.selected = list(selected)
        self._roots = [*self.selected, *added]
        self._repeated = self._repeated_cleanups()
        self._roots = list(dict.fromkeys([*self._roots, *self._seen_by_failed_cleanups()]))
        self.run = self._closure(self._roots, self._is_pulled)

    def complete(self, find_ties: FindTies, torn_down: TornDown = lambda test: {}) -> None:
        """Correct the run for earlier results, and for what is sure to be blocked.

        `find_ties` needs a planner, which needs this object, so this cannot be done from the start.
        """
        self._repeat_stale_passes(find_ties, torn_down)
        self._drop_needless_prerequisites()
        self._link_absent()

    def _repeated_cleanups(self) -> set[Test]:
        """Return the selected cleanups that are tried again, and so need their setups.

        Any other may be selected by itself, to remove what an earlier run has left.
        """
        options = self._options
        cleanups = [test for test in self._roots if test.is_cleanup and not options.only_selected]
        return {test for test in cleanups if options.is_second_try or test.id in options.failed_before}

    def _seen_by_failed_cleanups(self) -> list[Test]:
        """Return the setups of the cleanups that have failed, and the tests that were built on those.

        Any of them may have left what the cleanup has failed on.
        """
        failed = [test for test in self._repeated if test.id in self._options.failed_before]
        if not failed:
            return []
        setups = [setup for test in failed for setup, kind in self.linker.links(test) if kind == CLEANS_UP]
        if not self.earlier:
            self.linker.catalog.load_suite()
        known = [test for test in self.linker.catalog.tests if not test.out]
        if self.earlier:
            known = list(filter(self.is_reused, known))
        members = [test for setup in setups if isinstance(setup, Group) for test in setup.tests]
        below = set(self._downstream_among(known)([*setups, *members]))
        found = [test for test in known if test in below]
        self.stale.update((test, "a cleanup after it has failed") for test in found if self.is_reused(test))
        return found

    def _repeat_stale_passes(self, find_ties: FindTies, torn_down: TornDown) -> None:
        """Pull in the earlier passes that are needed but stale. That may make more of them stale."""
        if not self.earlier or self._options.only_selected:
            return

        def admits(test: Test) -> bool:
            return self.is_reused(test) or self._is_pulled(test)

        needed = self._closure(self._roots, admits)
        # With those that they only run after, whose values reach them too.
        starts: list[Target] = list(needed)
        upstream = [test for test in reach(starts, self._recorded_before) if isinstance(test, Test)]
        if self._options.is_second_try:  # where those belong to the job
            upstream = needed = self._closure(upstream, admits)
        ties = list(find_ties([test for test in needed if not test.is_uncollected]))
        downstream = self._downstream_among(upstream)
        roots = self._roots
        while True:
            self.run = self._closure(roots, self._is_pulled)
            run = RunContents(dict.fromkeys(self.run), ties, self.linker.cleanups(), downstream, torn_down)
            found = stale_passes(upstream, run, self.earlier, self._options.services_up)
            news = {test: reason for test, reason in found.items() if test not in self.stale}
            self.stale.update(news)
            tied = [test for test in tied_to(run) if not test.out]
            if not (news or tied):
                return
            roots = [*self.run, *tied]

    def _recorded_before(self, target: Target) -> list[Target]:
        """Return what a target is built on: groups, and tests with an earlier result."""
        others = (other for other, kind in self.linker.links(target) if kind in BUILDS_ON)
        return [other for other in others if isinstance(other, Group) or other.id in self.earlier]

    def cleanups_that_cannot_wait(self, find_ties: FindTies, torn_down: TornDown) -> dict[Test, str]:
        """Return the cleanups that `--depends-keep` cannot leave to a later run, with the reasons."""
        tests = [test for test in self.run if not test.is_uncollected]
        if not any(test.is_cleanup for test in tests):
            return {}
        ties, downstream = list(find_ties(tests)), self._downstream_among(tests)
        return cleanups_that_cannot_wait(
            RunContents(tests, ties, self.linker.cleanups(), downstream, torn_down)
        )

    def _drop_needless_prerequisites(self) -> None:
        """Pull in nothing for the sake of a test that is known to be blocked before anything runs."""
        has_pulled_in = len(self.run) > len(self.selected)
        if not has_pulled_in or self._options.failed_action == "run" or self.stale:
            return
        below: dict[Target, list[Target]] = defaultdict(list)
        running: set[Target] = set(self.run)
        for target in reach(running, self._groups):
            for other, kind in self.links(target):
                if KINDS[kind].blocked_by is BlockedBy.ALL:
                    below[other].append(target)
        absent = [test for test in below if isinstance(test, Test) and test not in running]
        causes: list[Target] = [test for test in absent if self.cause(test)]
        self._sure_to_be_blocked = set(reach(causes, below.__getitem__))
        if self._sure_to_be_blocked:
            self.run = self._closure(self._roots, self._is_pulled)

    def _link_absent(self) -> None:
        """Link the absent tests that the run waits for, so that the files they name are loaded."""
        if len(self.run) > 1 or self.earlier or self._options.only_selected:
            running: list[Target] = list(self.run)
            reach(running, lambda target: [other for other, _ in self.linker.links(target)])

    def links(self, target: Target) -> Sequence[Link]:
        """Return what a test or group waits for.

        A group leaves out the tests that were ruled out, unless that is all of them.
        """
        links = self.linker.links(target)
        if isinstance(target, Group) and any(test.out for test in target.tests):
            allowed = [test for test in target.tests if not self._is_ruled_out(test)]
            if allowed:
                return [(test, ON) for test in allowed]
        return links

    def keeps_edges(self, absent: Target) -> bool:
        """Return whether verdicts, and not only order, pass through something that is not in the run."""
        return isinstance(absent, Group) or self._options.only_selected or absent.id in self.earlier

    def cause(self, absent: Test) -> Cause | None:
        """Return why the dependents of a test that is not in the run are blocked, if they are."""
        if self._has_failed(absent):
            return self.earlier[absent.id].cause
        if self._options.only_selected or self.is_reused(absent) or not absent.out:
            return None
        # A test that is ruled out counts as missing, for that setting.
        if absent.out.failure or self._options.missing_action != "run":
            return absent.out
        return None

    def is_reused(self, test: Test) -> bool:
        """Return whether an earlier run's pass stands for a test that is not in the run."""
        if test.id not in self.earlier or test in self.stale:
            return False
        return self.earlier[test.id].verdict in PASSING

    def _has_failed(self, test: Test) -> bool:
        if test.id not in self.earlier or test.is_uncollected:
            return False
        return self.earlier[test.id].verdict in (FAILED, ERROR)

    def _is_ruled_out(self, test: Test) -> bool:
        if test.out is None:
            return False
        return test.out.word.startswith(RULED_OUT) and self.cause(test) == test.out

    def _is_pulled(self, test: Test) -> bool:
        return not (test.out or self.is_reused(test) or self._has_failed(test))

    def _closure(self, roots: Iterable[Test], admits: Callable[[Test], bool]) -> list[Test]:
        """Return the roots, then all that they need and that is admitted, with the cleanups of those."""
        found: dict[Target, None] = dict.fromkeys(roots)
        todo = list(found)
        while todo:
            for target in todo:
                for other in self._needs(target, found):
                    if other in found or self._options.only_selected:
                        continue
                    if target in self._sure_to_be_blocked and other not in self._sure_to_be_blocked:
                        continue
                    if isinstance(other, Group) or admits(other):
                        found[other] = None
                        todo.append(other)
            # Linking has loaded the setups' files, where their cleanups are looked for.
            todo = list(dict.fromkeys(self._cleanups(found)))
            found.update(dict.fromkeys(todo))
        return [target for target in found if isinstance(target, Test)]

    def _needs(self, target: Target, found: Mapping[Target, None]) -> Iterator[Target]:
        """Yield what a target requires. The caller may add each to `found` before it asks for the next."""
        for other, kind in self.linker.links(target):
            if kind not in REQUIRES and not self._is_repeated_with(target, other, kind):
                continue
            yield other
            # A test that depends on a cleanup needs it to have something to undo.
            if isinstance(other, Test) and other in found:
                for setup, setup_kind in self.linker.links(other):
                    if setup_kind == CLEANS_UP:
                        yield setup

    def _is_repeated_with(self, target: Target, other: Target, kind: str) -> bool:
        """Return whether a second try, or a lack of values, needs a test that is not pulled in."""
        if kind in CARRIES and self._lacks_values(other):
            return True
        if kind == CLEANS_UP:
            return target in self._repeated
        if kind == AFTER and self._options.is_second_try:
            return any(test in self.stale for test in tests_of(other))
        return False

    def _lacks_values(self, target: Target) -> bool:
        """Return whether the earlier results lack a `handoff` value from here or upstream."""
        if self._has_dropped_values and target not in self._lacking:
            upstream = [test for test in reach([target], self._recorded_before) if isinstance(test, Test)]
            results = filter(None, (self.earlier.get(test.id) for test in upstream))
            self._lacking[target] = any(result.lacks_values for result in results)
        return self._lacking.get(target, False)

    def _cleanups(self, found: Mapping[Target, None]) -> Iterator[Test]:
        """Yield the cleanups that these still lack."""
        if self._options.only_selected:
            return
        for setup, cleanups in self.linker.cleanups().items():
            if setup in found:
                for cleanup in cleanups:
                    if cleanup not in found and not cleanup.out:
                        yield cleanup

    def _with_dependents(self, selected: Sequence[Test]) -> list[Test]:
        self.linker.catalog.load_suite()
        allowed = [test for test in self.linker.catalog.tests if not test.out]
        return [target for target in self._downstream_among(allowed)(selected) if isinstance(target, Test)]

    def _groups(self, target: Target) -> list[Target]:
        return [other for other, _ in self.linker.links(target) if isinstance(other, Group)]

    def _downstream_among(self, targets: Iterable[Target]) -> Downstream:
        """Return a function that gives all that is built on some tests, among these targets."""
        dependents: dict[Target, list[Target]] = defaultdict(list)
        for target in reach(targets, self._groups):
            for other, kind in self.linker.links(target):
                if kind in BUILDS_ON:
                    dependents[other].append(target)
        return lambda starts: reach(starts, dependents.__getitem__)
